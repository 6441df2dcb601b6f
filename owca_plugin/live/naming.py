"""Asks who a visitor is, in threads of its own, so that a slow provider never holds up a camera."""

from __future__ import annotations

import logging
import queue
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from owca_plugin.errors import OwcaError
from owca_plugin.face import Face

_log = logging.getLogger(__name__)

_THREADS = 4
_MOST_WAITING = 64
"""Questions for a provider that is stuck. Each holds a face's pixels."""


class Naming(NamedTuple):
    """Who a visitor is. A stranger has no name and isn't undecided."""

    name: str | None
    undecided: bool


UNDECIDED = Naming(None, undecided=True)


@dataclass(eq=False)
class Question:
    """One try at naming a visit. It is put only if the tries before it gave no name."""

    face: Face
    earlier: Question | None
    asked_at: float = field(default_factory=time.monotonic)
    is_abandoned: bool = False
    answer: Naming = UNDECIDED
    answered: threading.Event = field(default_factory=threading.Event)

    @property
    def naming(self) -> Naming:
        """The best answer so far, from this try or an earlier one."""
        return self.earlier.naming if self.earlier and self.answer.undecided else self.answer


class Namer:
    """Puts questions to `ask`, and says when one has been waited for long enough."""

    def __init__(self, ask: Callable[[Face], Naming], patience: float, *, is_live: bool) -> None:
        self._ask, self._patience, self._is_live = ask, patience, is_live
        self._waiting: queue.SimpleQueue[Question | None] = queue.SimpleQueue()
        self._progress_at = 0.0
        self._last_complaint = ""

    def start(self) -> None:
        for _ in range(_THREADS):  # daemons, since a call that hangs must not block the exit
            threading.Thread(target=self._work, name="owca-naming", daemon=True).start()

    def close(self) -> None:
        self._patience = 0
        for _ in range(_THREADS):
            self._waiting.put(None)

    def hurry(self, seconds: float) -> None:
        self._patience, self._is_live = min(self._patience, seconds), True

    @property
    def is_full(self) -> bool:
        """Whether a file must wait, because it is read faster than a working provider answers."""
        is_working = time.monotonic() - self._progress_at < self._patience
        return not self._is_live and is_working and self._waiting.qsize() >= _MOST_WAITING - 16

    def put(self, face: Face, earlier: Question | None) -> Question:
        question = Question(face, earlier)
        self._progress_at = self._progress_at if self._waiting.qsize() else question.asked_at
        if self._waiting.qsize() < _MOST_WAITING:
            self._waiting.put(question)
        else:
            question.answered.set()
        return question

    def is_settled(self, question: Question) -> bool:
        """Whether it has its answer, or the time for one is up.

        A file's questions come in a rush, so their time runs only while no answer comes.
        """
        since = question.asked_at if self._is_live else max(question.asked_at, self._progress_at)
        if question.answered.is_set() or question.naming.name is not None:
            return True
        if is_late := time.monotonic() - since >= self._patience:
            self._complain("the provider is too slow to answer")
        return is_late

    def _work(self) -> None:
        while question := self._waiting.get():
            if question.earlier:
                question.earlier.answered.wait()
            if question.naming.name is None and not question.is_abandoned:
                question.answer = self._answer(question.face)
            self._progress_at = time.monotonic()
            question.answered.set()

    def _answer(self, face: Face) -> Naming:
        try:
            answer = self._ask(face)
        except Exception as error:  # a camera outlives any one failure of its provider
            is_ours = isinstance(error, OwcaError)
            self._complain(str(error) if is_ours else f"{type(error).__name__}: {error}")
            return UNDECIDED
        self._last_complaint = ""
        return answer

    def _complain(self, cause: str) -> None:
        """Once for each spell of trouble."""
        if cause != self._last_complaint:
            self._last_complaint = cause
            _log.warning("visits stay undecided: %s", cause, extra={"may_repeat": True})
