"""A Gate in front of any function that identifies a face."""

from __future__ import annotations

import inspect
import logging
import threading
import time
from collections.abc import Callable, Mapping, Set
from typing import Any, Generic, TypeVar

import numpy as np

from owca_plugin.errors import InputError, NoFace, UsageError, require_at_least
from owca_plugin.face import Face, digest
from owca_plugin.gating.recent import DEFAULT_REMEMBER, Recent
from owca_plugin.oracle.ledger import Ledger
from owca_plugin.oracle.oracle import Oracle, ProviderLike, as_oracle

logger = logging.getLogger(__name__)

A = TypeVar("A")


def looks_unknown(answer: Any) -> bool:
    """None, anything empty, the word "unknown", or a dict or tuple that holds either."""
    if isinstance(answer, Mapping | tuple | list) and answer:
        parts = answer.values() if isinstance(answer, Mapping) else answer
        return any(map(looks_unknown, parts))
    if isinstance(answer, str):
        return answer.strip().lower() in ("", "unknown")
    return answer is None or answer is False or (isinstance(answer, Mapping | tuple | list))


class Gate(Generic[A]):
    """Call it as you would call `identify`. It is no liveness check.

    A face within `threshold` of one that the backend answered lately gets that answer again, if
    the other arguments are equal too. Any other picture goes to the backend at once.

    >>> gate = Gate(lambda point: f"near {point[0]}", "euclidean", threshold=1)
    >>> gate([0.0]), gate([0.8]), gate([1.6])
    ('near 0.0', 'near 0.0', 'near 1.6')

    Args:
        identify: Takes a picture of one face first, then any other arguments.
        oracle: What measures the faces. Its cache is not used.
        ttl, unknown_ttl: For how many seconds a name, and an unknown, are reused.
        is_unknown: Tells which answers are unknowns.
        remember: The most answers to hold.
        clock: The source of time, in seconds.
    """

    def __init__(
        self,
        identify: Callable[..., A],
        oracle: Oracle | ProviderLike | None = None,
        *,
        threshold: float | None = None,
        ttl: float = 60.0,
        unknown_ttl: float = 1.0,
        is_unknown: Callable[[A], bool] = looks_unknown,
        remember: int = DEFAULT_REMEMBER,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        require_at_least(0, ttl=ttl, unknown_ttl=unknown_ttl)
        if inspect.iscoroutinefunction(identify):
            raise UsageError("a Gate blocks, so give it a plain function, and call it in a thread")
        self.reused = self.forwarded = 0
        self._identify, self._is_unknown = identify, is_unknown
        self._ttl, self._unknown_ttl = ttl, min(ttl, unknown_ttl)
        self._recent = Recent(as_oracle(oracle), threshold, remember, clock)
        self._lock = threading.Lock()

    @property
    def ledger(self) -> Ledger:
        """The oracle's work. The backend's is in `forwarded`."""
        return self._recent.oracle.ledger

    def __call__(self, picture: Any, /, *args: Any, **kwargs: Any) -> A:
        try:
            context = _frozen((args, kwargs))
        except TypeError:
            context, faces = None, []
        else:
            faces = self._one_face(picture)
        with self._recent.turn(faces, context) as turn:
            with self._lock:
                self.reused += bool(turn.reused)
                self.forwarded += not turn.reused
            if turn.reused:
                reused: A = _copied(turn.reused[0].answer)
                return reused
            answer = self._identify(picture, *args, **kwargs)
            if turn.waiting and not _is_error(answer) and self._still_shows(picture, faces[0]):
                seconds = self._unknown_ttl if self._is_unknown(answer) else self._ttl
                turn.keep(0, _copied(answer), seconds)
            return answer

    def forget(self) -> None:
        """Call this when the backend's people change."""
        self._recent.forget()

    def _one_face(self, picture: Any) -> list[Face]:
        """With several faces, there is no telling which one the backend will name."""
        try:
            position = picture.tell() if hasattr(picture, "read") else None
            try:
                faces = self._recent.oracle.reader.faces_in(picture, "the picture")
            finally:
                if position is not None:
                    picture.seek(position)
        except (InputError, NoFace, OSError):
            return []
        except UsageError as error:  # such as a URL, which the backend may well take
            logger.warning("the Gate forwards what it can't read: %s", error)
            return []
        return faces if len(faces) == 1 else []

    def _still_shows(self, picture: Any, face: Face) -> bool:
        """A camera may have written over a file or an array before the backend read it."""
        can_change = isinstance(picture, str | np.ndarray) or hasattr(picture, "__fspath__")
        return not can_change or [now.key for now in self._one_face(picture)] == [face.key]


def _is_error(answer: Any) -> bool:
    """An error that was returned and not raised: an exception, an HTTP reply, or its JSON."""
    if isinstance(answer, Mapping):
        is_compreface_error = {"message", "code"} <= answer.keys()
        return is_compreface_error or any(answer.get(key) for key in ("error", "error_message"))
    status = getattr(answer, "status_code", None)
    return isinstance(answer, BaseException) or (isinstance(status, int) and status >= 400)


def _copied(answer: Any) -> Any:
    """So that a caller who edits a dict or list doesn't edit the next caller's."""
    if type(answer) is dict:
        return {key: _copied(item) for key, item in answer.items()}
    return type(answer)(map(_copied, answer)) if type(answer) in (list, tuple) else answer


def _frozen(value: Any) -> Any:
    """A key that later changes to the value can't alter. TypeError if there can be none."""
    if isinstance(value, Mapping):
        return frozenset((key, _frozen(item)) for key, item in value.items())
    if isinstance(value, list | tuple):
        return type(value), tuple(map(_frozen, value))
    if isinstance(value, Set):
        return type(value), frozenset(value)
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype, digest(value.tobytes())
    hash(value)
    return type(value), value
