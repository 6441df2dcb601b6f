"""The one interface to a store: a shelf holds one component's answers, by key."""

from __future__ import annotations

import threading
from typing import Protocol, TypeAlias

from cachetools import FIFOCache

Answer: TypeAlias = float | str

MEMORY_ANSWERS = 500_000


class Shelf(Protocol):
    def get(self, key: str) -> Answer | None: ...

    def put(self, key: str, answer: Answer) -> None: ...


class MemoryShelf:
    """Holds the latest answers, so that a stream without a cache stays in bounded memory."""

    def __init__(self, size: int = MEMORY_ANSWERS) -> None:
        self._answers: FIFOCache[str, Answer] = FIFOCache(size)
        self._lock = threading.Lock()

    def get(self, key: str) -> Answer | None:
        with self._lock:
            return self._answers.get(key)

    def put(self, key: str, answer: Answer) -> None:
        with self._lock:
            self._answers[key] = answer


class NoShelf:
    def get(self, key: str) -> Answer | None:
        return None

    def put(self, key: str, answer: Answer) -> None:
        pass
