"""The one interface to a store: a shelf holds one component's answers, by key."""

from __future__ import annotations

from collections import OrderedDict
from contextlib import AbstractContextManager, nullcontext
from typing import Protocol, TypeAlias

from owca_plugin.forks import Lock

Answer: TypeAlias = float | str

MEMORY_ANSWERS = 500_000


class AnswerStore(Protocol):
    """One component's answers. Every shelf is safe with threads and across a fork."""

    def get(self, key: str) -> Answer | None: ...

    def put(self, key: str, answer: Answer) -> None: ...

    def claim(self, *keys: str) -> AbstractContextManager[None]:
        """Make other processes that claim one of these keys wait.

        Hold it while looking for the answers once more, buying them and putting them here.
        """


class NoStore:
    """Keeps nothing."""

    def get(self, key: str) -> Answer | None:
        return None

    def put(self, key: str, answer: Answer) -> None:
        pass

    def claim(self, *keys: str) -> AbstractContextManager[None]:
        return nullcontext()


class MemoryStore(NoStore):
    """Holds the latest answers, so that a stream without a cache stays in bounded memory."""

    def __init__(self, size: int = MEMORY_ANSWERS) -> None:
        # Each step on an OrderedDict is atomic, so a fork never sees half of one.
        self._answers: OrderedDict[str, Answer] = OrderedDict()
        self._size, self._lock = size, Lock()

    def get(self, key: str) -> Answer | None:
        return self._answers.get(key)

    def put(self, key: str, answer: Answer) -> None:
        with self._lock:
            self._answers[key] = answer
            while len(self._answers) > self._size:
                self._answers.popitem(last=False)
