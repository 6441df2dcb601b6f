"""The one interface to every kind of store: one component's answers, by key."""

from __future__ import annotations

from collections import OrderedDict
from contextlib import AbstractContextManager, nullcontext
from typing import Protocol, TypeAlias

from owca_plugin.forks import KeyedLocks, Lock

Answer: TypeAlias = float | str

MEMORY_ANSWERS = 500_000


class AnswerStore(Protocol):
    """One component's answers. Every store is safe with threads and across a fork."""

    def get(self, key: str) -> Answer | None: ...

    def put(self, key: str, answer: Answer) -> None: ...

    def lock(self, *keys: str) -> AbstractContextManager[object]:
        """Make the threads and processes that share this store and lock one of these keys wait.

        Hold it while looking for the answers once more, buying them and putting them here.
        """


class NoStore(AnswerStore):
    """Keeps nothing, so there is nothing to wait for."""

    def get(self, key: str) -> Answer | None:
        return None

    def put(self, key: str, answer: Answer) -> None:
        pass

    def lock(self, *keys: str) -> AbstractContextManager[object]:
        return nullcontext()


class MemoryStore(AnswerStore):
    """Holds the latest answers, so that a stream without a cache stays in bounded memory."""

    def __init__(self, size: int = MEMORY_ANSWERS) -> None:
        # Each step on an OrderedDict is atomic, so a fork never sees half of one.
        self._answers: OrderedDict[str, Answer] = OrderedDict()
        self._size, self._changing, self._locks = size, Lock(), KeyedLocks()

    def get(self, key: str) -> Answer | None:
        return self._answers.get(key)

    def put(self, key: str, answer: Answer) -> None:
        with self._changing:
            self._answers[key] = answer
            while len(self._answers) > self._size:
                self._answers.popitem(last=False)

    def lock(self, *keys: str) -> AbstractContextManager[object]:
        return self._locks.hold(*keys)


class ReadThrough(AnswerStore):
    """A store that also gives the answers of the one behind it, and never writes to that."""

    def __init__(self, front: AnswerStore, behind: AnswerStore) -> None:
        self._front, self._behind = front, behind

    def get(self, key: str) -> Answer | None:
        answer = self._front.get(key)
        return self._behind.get(key) if answer is None else answer

    def put(self, key: str, answer: Answer) -> None:
        self._front.put(key, answer)

    def lock(self, *keys: str) -> AbstractContextManager[object]:
        return self._front.lock(*keys)
