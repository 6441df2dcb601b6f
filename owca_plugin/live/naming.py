"""Asks who a visitor is, in threads of its own, so that a slow provider never holds up a camera."""

from __future__ import annotations

import logging
import queue
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from owca_plugin.errors import OwcaError, UsageError
from owca_plugin.face import Face
from owca_plugin.gallery.folder.layout import is_unnamed
from owca_plugin.guide.naming_rule import is_turned_away

if TYPE_CHECKING:
    from PIL import Image

    from owca_plugin.gallery.gallery import Gallery
    from owca_plugin.live.feed import Feed

_log = logging.getLogger(__name__)

_THREADS = 4
_MOST_WAITING = 64
"""Requests for a provider that is slow or stuck. Each holds a face's pixels."""
_STOPPING_PATIENCE = 2.0
"""Seconds that a call may take once the watch has been told to stop."""


class Verdict(NamedTuple):
    """Who a visitor is, in the fields of an `Event`. A stranger has neither name nor reason."""

    name: str | None = None
    distance: float | None = None
    checked: bool | None = None
    unnamed: bool = False
    reason: str | None = None


_TOO_SLOW = Verdict(reason="the provider is too slow to answer")
_TOO_MANY = Verdict(reason="too many faces are waiting for the provider")


def by_gallery(gallery: Gallery) -> Callable[[Face], Verdict]:
    def ask(face: Face) -> Verdict:
        match = gallery.identify(face)
        if match.stopped:
            raise OwcaError(match.reason)
        if match.name is None:
            return Verdict(reason=match.reason)
        distance = match.columns()["distance"]
        return Verdict(match.name, distance, match.checked, is_unnamed(match.name))

    return ask


def by_function(identify: Callable[[Image.Image], str | None]) -> Callable[[Face], Verdict]:
    if not callable(identify):
        raise UsageError(f"identify must be a function, not a {type(identify).__name__}")

    def ask(face: Face) -> Verdict:
        name = identify(face.cutout().portrait())
        if not isinstance(name, str | None):
            raise TypeError(f"identify must return a name or None, not a {type(name).__name__}")
        if name is None and is_turned_away(face):
            return Verdict(reason="the head is turned too far to tell")
        return Verdict(name)

    return ask


@dataclass(eq=False)
class NameRequest:
    """One try at naming a visit. It is sent only if the tries before it gave no name."""

    face: Face
    seen_at: float
    """Seconds into the stream."""
    earlier: NameRequest | None
    asked_at: float = field(default_factory=time.monotonic)
    is_abandoned: bool = False
    answer: Verdict = _TOO_SLOW
    answered: threading.Event = field(default_factory=threading.Event)

    @property
    def best(self) -> NameRequest:
        """The latest try that decided anything, or else this one."""
        earlier = self.earlier and self.earlier.best
        return earlier if earlier and self.answer.reason and not earlier.answer.reason else self

    @property
    def has_name(self) -> bool:
        return self.best.answer.name is not None

    def abandon(self) -> None:
        """Nobody would hear the answer, so don't pay for it."""
        self.is_abandoned = True
        if self.earlier:
            self.earlier.abandon()


class Namer:
    """Sends requests to `ask`, and says when one has been waited for long enough.

    Only a camera sheds work. A file or pipe waits for the provider, unless that has stopped.
    """

    def __init__(self, ask: Callable[[Face], Verdict], patience: float, feed: Feed) -> None:
        self._ask, self._patience, self._feed = ask, patience, feed
        self._waiting: queue.SimpleQueue[NameRequest | None] = queue.SimpleQueue()
        self._progress_at, self._is_hurried = 0.0, False
        self._last_warning = ""

    def start(self) -> None:
        for _ in range(_THREADS):  # daemons, since a call that hangs must not block the exit
            threading.Thread(target=self._work, name="owca-naming", daemon=True).start()

    def close(self) -> None:
        self._patience = 0
        for _ in range(_THREADS):
            self._waiting.put(None)

    def hurry(self) -> None:
        self._patience, self._is_hurried = min(self._patience, _STOPPING_PATIENCE), True

    @property
    def is_full(self) -> bool:
        """Whether the reading must wait, because it is faster than a working provider."""
        return self._waiting.qsize() >= _MOST_WAITING and self._is_worth_waiting_for

    def put(self, face: Face, seen_at: float, earlier: NameRequest | None) -> NameRequest:
        request = NameRequest(face, seen_at, earlier)
        self._progress_at = self._progress_at if self._waiting.qsize() else request.asked_at
        if self._waiting.qsize() < _MOST_WAITING or self._is_worth_waiting_for:
            self._waiting.put(request)
        else:
            request.answer = self._warn_once(_TOO_MANY)
            request.answered.set()
        return request

    def is_settled(self, request: NameRequest) -> bool:
        """Whether it has its answer, or the time for one is up."""
        if request.answered.is_set() or request.has_name:
            return True
        is_late = time.monotonic() - request.asked_at >= self._patience
        if is_given_up := is_late and not self._is_worth_waiting_for:
            self._warn_once(_TOO_SLOW)
        return is_given_up

    @property
    def _is_worth_waiting_for(self) -> bool:
        """A file's requests come in a rush, so their time runs only while no answer comes."""
        is_working = time.monotonic() - self._progress_at < self._patience
        return is_working and not (self._feed.is_camera or self._is_hurried)

    def _work(self) -> None:
        while request := self._waiting.get():
            if request.earlier:
                request.earlier.answered.wait()
            if not (request.has_name or request.is_abandoned):
                request.answer = self._answer(request.face)
            self._progress_at = time.monotonic()
            request.answered.set()

    def _answer(self, face: Face) -> Verdict:
        try:
            answer = self._ask(face)
        except Exception as error:  # a camera outlives any one failure of its provider
            if isinstance(error, OwcaError):
                return self._warn_once(Verdict(reason=str(error)))
            # Another's text may hold a key, and events travel further than the log.
            failure = Verdict(reason=f"the lookup failed with {type(error).__name__}")
            return self._warn_once(failure, f": {error}")
        self._last_warning = ""
        return answer

    def _warn_once(self, verdict: Verdict, detail: str = "") -> Verdict:
        """Warn once for each spell of trouble. A doubtful face is no trouble."""
        if (cause := f"{verdict.reason}{detail}") != self._last_warning:
            self._last_warning = cause
            _log.warning("visits stay undecided: %s", cause, extra={"may_repeat": True})
        return verdict
