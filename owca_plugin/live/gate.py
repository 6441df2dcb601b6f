"""`Gate`: it stands in front of any function that identifies a face."""

from __future__ import annotations

import inspect
import logging
import math
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Set, Sized
from concurrent.futures import Future
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar, cast

import numpy as np

from owca_plugin.errors import InputError, NoFace, UsageError, require_at_least
from owca_plugin.face import digest
from owca_plugin.forks import Lock
from owca_plugin.inputs.origins import current_key
from owca_plugin.live.recent import DEFAULT_REMEMBER, Attempt, KeptAnswer
from owca_plugin.live.recent_answers import RecentAnswers
from owca_plugin.oracle.oracle import Oracle, ProviderLike, as_oracle
from owca_plugin.threads import in_thread

logger = logging.getLogger(__name__)

A = TypeVar("A")
_NAME_FIELDS = (
    *("name", "subject", "person", "identity", "label", "user", "person_id", "user_id"),
    *("full_name", "display_name", "person_name", "user_name"),
)
_ERROR_FIELDS = ("error", "error_message")


def looks_unknown(answer: Any) -> bool:
    """Whether an answer names nobody: it is None, False, NaN, empty or the word "unknown".

    A dict or object with a field such as `name` or `subject` is judged by that field alone, and a
    tuple that starts with text by that text. Any other dict or list is unknown if any part is.
    """
    if isinstance(answer, np.generic | np.ndarray) and not answer.ndim:
        answer = answer.item()
    if isinstance(answer, str):
        return answer.strip().lower() in ("", "unknown")
    if isinstance(answer, Sized) and not len(answer):  # such as deepface's table of matches
        return True
    if isinstance(answer, Mapping):
        return _fields_look_unknown(answer)
    for name in _NAME_FIELDS:
        if hasattr(answer, name):
            return looks_unknown(getattr(answer, name))
    if isinstance(answer, tuple) and isinstance(answer[0], str):
        return looks_unknown(answer[0])
    if isinstance(answer, tuple | list):
        return any(map(looks_unknown, answer))
    return answer is None or answer is False or (isinstance(answer, float) and math.isnan(answer))


def _fields_look_unknown(answer: Mapping[Any, Any]) -> bool:
    """An empty error field says that all went well, and nothing about who was found."""
    fields = {_plain(key): value for key, value in answer.items() if key not in _ERROR_FIELDS}
    for name in map(_plain, _NAME_FIELDS):
        if name in fields:
            return looks_unknown(fields[name])
    return looks_unknown(list(fields.values()))


def _plain(field: object) -> str:
    """The same for `user_id`, `userId` and `UserID`."""
    return str(field).replace("_", "").lower()


@dataclass(frozen=True)
class _Call:
    picture: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class Gate(Generic[A]):
    """Spares a backend the faces that it has just seen. Call it as you would call `identify`.

    A face within `threshold` of one that the backend answered lately gets that answer again, if
    the other arguments are equal too. Any other picture goes to the backend at once. If `identify`
    returns an awaitable, so does the Gate. It is no liveness check.

    >>> gate = Gate(lambda point: f"near {point[0]}", "euclidean", threshold=1)
    >>> gate([0.0]), gate([0.8]), gate([1.6])
    ('near 0.0', 'near 0.0', 'near 1.6')

    Args:
        identify: Takes a picture of one face first, then any other arguments.
        oracle: What measures the faces. Its caps and recording apply, and its cache is not used.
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
        is_unknown: Callable[[Any], bool] = looks_unknown,
        remember: int = DEFAULT_REMEMBER,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        require_at_least(0, ttl=ttl, unknown_ttl=unknown_ttl)
        self._answers = RecentAnswers(as_oracle(oracle), threshold, remember, clock)
        self.reused = self.forwarded = 0
        self.ledger = self._answers.ledger
        """The oracle's work for this Gate. The backend's calls are in `forwarded`."""
        self._identify, self._is_unknown = identify, is_unknown
        self._ttl, self._unknown_ttl = ttl, min(ttl, unknown_ttl)
        self._is_async = True if inspect.iscoroutinefunction(identify) else None
        self._first_look: Future[None] | None = None
        self._lock = Lock()

    def __call__(self, picture: Any, /, *args: Any, **kwargs: Any) -> A:
        call = _Call(picture, args, kwargs)
        if self._is_async:
            return cast(A, self._call_async(call))
        if self._is_async is None and _in_an_event_loop():
            return self._call_first(call)
        return self._call(call, current_key(picture), partial(self._forward, call))

    def forget(self) -> None:
        """Call this when the backend's people change."""
        self._answers.forget()

    def _call(self, call: _Call, key: str | None, forward: Callable[[], A]) -> A:
        with self._attempt(call) as attempt:
            if reused := attempt.reusable():
                return cast(A, self._reuse(reused))
            answer = forward()
            self._is_async = inspect.isawaitable(answer)
            if not inspect.isawaitable(answer):
                self._keep(attempt, answer, call, key)
                return answer
        return cast(A, self._call_async(call, answer))

    def _call_first(self, call: _Call) -> A:
        """Only its answer shows whether a function is async, and a loop mustn't wait till then.

        The first picture goes to the backend anyway, so it goes before it is looked at.
        """
        key, position = current_key(call.picture), _position(call.picture)
        answer = self._forward(call)
        self._is_async = inspect.isawaitable(answer)
        if inspect.isawaitable(answer):
            return cast(A, self._call_async(call, answer))
        if position is None:  # a file that the backend has read may be closed by now
            with self._attempt(call) as attempt:
                self._keep(attempt, answer, call, key)
        return answer

    async def _call_async(self, call: _Call, started: Awaitable[Any] | None = None) -> Any:
        async with self._in_order(is_first=started is not None):
            key, attempt = await in_thread(
                lambda: (current_key(call.picture), self._attempt(call)),
                undo=lambda looked: looked[1].end(),
            )
        with attempt:
            if not started and (reused := await attempt.areusable()):
                return self._reuse(reused)
            answer = await (started or cast(Awaitable[Any], self._forward(call)))
            await in_thread(partial(self._keep, attempt, answer, call, key))
            return answer

    @asynccontextmanager
    async def _in_order(self, *, is_first: bool) -> AsyncIterator[None]:
        """Later pictures are looked at after the first, which is already with the backend.

        A look-alike that overtook it would find no answer to wait for, and be paid for as well.
        """
        import asyncio

        if not is_first:
            if pending := self._first_look:
                await asyncio.wait([asyncio.wrap_future(pending)])
            yield
            return
        look = self._first_look = Future[None]()
        try:
            yield
        finally:
            self._first_look = None
            look.set_result(None)

    def _attempt(self, call: _Call) -> Attempt:
        """With several faces, there is no telling which one the backend will name."""
        faces, context, position = [], None, _position(call.picture)
        try:
            context = _frozen((call.args, call.kwargs))
            if position is not None or not hasattr(call.picture, "read"):
                faces = self._answers.faces_in(call.picture)
        except (InputError, NoFace, OSError, TypeError):
            pass
        except UsageError as error:  # such as a URL, which the backend may well take
            logger.warning("the Gate forwards what it can't read: %s", error)
        if position is not None:
            call.picture.seek(position)
        return self._answers.attempt(faces if len(faces) == 1 else [], context)

    def _forward(self, call: _Call) -> A:
        with self._lock:
            self.forwarded += 1
        return self._identify(call.picture, *call.args, **call.kwargs)

    def _reuse(self, entries: list[KeptAnswer]) -> Any:
        with self._lock:
            self.reused += 1
        return _copied(entries[0].answer)

    def _keep(self, attempt: Attempt, answer: Any, call: _Call, key: str | None) -> None:
        """A camera may have written over a file or an array before the backend read it."""
        if attempt.claimed and not _is_no_answer(answer) and current_key(call.picture) == key:
            seconds = self._unknown_ttl if self._is_unknown(answer) else self._ttl
            attempt.keep(0, _copied(answer), seconds)


def _in_an_event_loop() -> bool:
    try:
        return "asyncio" in sys.modules and bool(sys.modules["asyncio"].get_running_loop())
    except RuntimeError:
        return False


def _position(picture: Any) -> int | None:
    """Where an open file is at, if it can be put back there after reading."""
    try:
        return int(picture.tell()) if picture.seekable() else None
    except (AttributeError, OSError, ValueError):
        return None


def _is_no_answer(answer: Any) -> bool:
    """A returned error, a gallery's undecided match, or an iterator, which one caller uses up."""
    if isinstance(answer, Mapping):
        is_compreface_error = {"message", "code"} <= answer.keys()
        return is_compreface_error or any(answer.get(key) for key in _ERROR_FIELDS)
    status = getattr(answer, "status_code", None)
    is_error = isinstance(answer, BaseException) or (isinstance(status, int) and status >= 400)
    return is_error or isinstance(answer, Iterator) or getattr(answer, "undecided", None) is True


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
