"""Locks and resources that stay sound when a process forks, or when their owner is pickled."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Generic, TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")


class PerProcess(Generic[T]):
    """A value that each process makes for itself on first use, such as a socket or a thread pool.

    A child never touches its parent's value, not even to close it. `make` must be cheap, since
    two threads may both call it, and picklable if the owner is to be pickled.
    """

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._by_process: dict[int, T] = {}

    def get(self) -> T:
        try:
            return self._by_process[os.getpid()]
        except KeyError:
            return self._by_process.setdefault(os.getpid(), self._make())

    def take(self) -> T | None:
        """Remove this process's value, if it has one, so that the caller can close it."""
        return self._by_process.pop(os.getpid(), None)

    def __reduce__(self) -> tuple[Any, ...]:
        return PerProcess, (self._make,)


class Lock:
    """A thread lock that a child process finds free, whoever held it at the fork."""

    def __init__(self) -> None:
        self._lock = PerProcess(threading.Lock)

    def __enter__(self) -> None:
        self._lock.get().acquire()

    def __exit__(self, *error: object) -> None:
        self._lock.get().release()

    def __reduce__(self) -> tuple[Any, ...]:
        return Lock, ()


class KeyedLocks:
    """A lock for each key, so that threads that want the same answer pay for it once."""

    def __init__(self) -> None:
        self._locks: PerProcess[WeakValueDictionary[str, Lock]] = PerProcess(WeakValueDictionary)
        self._guard = Lock()

    @contextmanager
    def hold(self, *keys: str) -> Iterator[None]:
        with self._guard:
            # One order for all threads rules out deadlock.
            locks = [self._locks.get().setdefault(key, Lock()) for key in sorted(set(keys))]
        with ExitStack() as held:
            for lock in locks:
                held.enter_context(lock)
            yield
