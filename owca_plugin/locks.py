"""Locks by key that hold against other processes, and end when their process dies.

On a disk, each is a POSIX lock on one byte of an empty file. A forked child doesn't inherit it, and
the file exists only while somebody has or awaits a lock.
"""

from __future__ import annotations

import hashlib
import os
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from weakref import WeakValueDictionary

from owca_plugin.forks import PerProcess

if os.name == "posix":
    import fcntl

PATIENCE = 60.0
"""Seconds to wait for a lock, twice a request's usual time-out. Its holder may be suspended."""

_IN_USE = 0
"""Every process that has a lock file open holds a shared lock on this byte."""


def keep_trying(attempt: Callable[[], bool], seconds: float) -> bool:
    """Repeat `attempt`, with growing pauses, until it succeeds or the time is up."""
    deadline, pause = time.monotonic() + seconds, 0.0005
    while not attempt():
        if time.monotonic() >= deadline:
            return False
        time.sleep(pause)
        pause = min(2 * pause, 0.01)
    return True


def lock_number(key: str) -> int:
    """A number above 0 that serves as a file's offset and as a database's lock."""
    return 1 + int.from_bytes(hashlib.blake2b(key.encode(), digest_size=7).digest())


class SharedLocks(ABC):
    """One process's locks in a system that tells processes apart, but not their threads."""

    def __init__(self) -> None:
        self._owners: dict[int, int] = {}
        """The thread that holds each lock."""
        self._users = 0
        # Re-entrant, because the garbage collector may save a recording in the middle of a step.
        self._guard = threading.RLock()

    @contextmanager
    def hold(self, keys: Iterable[str], patience: float = PATIENCE) -> Iterator[bool]:
        """Wait for these keys. It gives False if another holder outlasted `patience`."""
        thread = threading.get_ident()
        held: list[int] = []
        with self._guard:
            self._users += 1
            # One order for everybody rules out deadlock.
            wanted = sorted(n for n in set(map(lock_number, keys)) if self._owners.get(n) != thread)

        def take_the_rest() -> bool:
            with self._guard:
                rest = wanted[len(held) :]
                if rest and self._owners.keys().isdisjoint(rest):
                    taken = rest[: self._take(rest)]
                    self._owners.update(dict.fromkeys(taken, thread))
                    held.extend(taken)
            return len(held) == len(wanted)

        try:
            yield keep_trying(take_the_rest, patience)
        finally:
            with self._guard:
                self._users -= 1
                for number in held:
                    del self._owners[number]
                self._release(held, is_last=not self._users)

    @abstractmethod
    def _take(self, numbers: list[int]) -> int:
        """Take these in order, up to the first that another process holds, and count them."""

    @abstractmethod
    def _release(self, numbers: list[int], *, is_last: bool) -> None:
        """`is_last` says that no thread has or awaits a lock any more."""


class _LockFile(SharedLocks):
    """One process's only handle on a lock file, since closing any handle drops all its locks."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path
        self._descriptor: int | None = None

    def _take(self, numbers: list[int]) -> int:
        if os.name == "posix":
            with suppress(OSError):
                if not self._open():
                    return 0
                refused = (i for i, n in enumerate(numbers) if not self._try(fcntl.LOCK_EX, n))
                return next(refused, len(numbers))
        return len(numbers)

    def _release(self, numbers: list[int], *, is_last: bool) -> None:
        if self._descriptor is not None:
            with suppress(OSError):
                for number in numbers:
                    self._try(fcntl.LOCK_UN, number)
            if is_last:
                self._close()

    def _open(self) -> bool:
        if self._descriptor is None:
            self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            if not (self._try(fcntl.LOCK_SH, _IN_USE) and self._is_linked()):
                self._close()  # its last user is removing it
        return self._descriptor is not None

    def _close(self) -> None:
        assert self._descriptor is not None
        with suppress(OSError):
            # Letting go first means that of two processes that leave together, one is last.
            self._try(fcntl.LOCK_UN, _IN_USE)
            if self._try(fcntl.LOCK_EX, _IN_USE) and self._is_linked():
                self._path.unlink()
        os.close(self._descriptor)
        self._descriptor = None

    def _is_linked(self) -> bool:
        assert self._descriptor is not None
        return os.fstat(self._descriptor).st_nlink > 0

    def _try(self, operation: int, byte: int) -> bool:
        assert self._descriptor is not None
        # Never blocking: with threads, the system's deadlock detection gives false alarms.
        flags = operation if operation == fcntl.LOCK_UN else operation | fcntl.LOCK_NB
        try:
            fcntl.lockf(self._descriptor, flags, 1, byte)
        except (BlockingIOError, PermissionError):
            return False
        return True


_files: PerProcess[WeakValueDictionary[Path, _LockFile]] = PerProcess(WeakValueDictionary)
_files_guard = PerProcess(threading.RLock)


def file_lock(
    path: Path, keys: Iterable[str], patience: float = PATIENCE
) -> AbstractContextManager[bool]:
    """Hold `keys` against other threads and processes that use the lock file at the real `path`.

    It gives False if another holder outlasted `patience`. On Windows, and where the file can't be
    locked, it holds only against the threads of this process.
    """
    with _files_guard.get():
        return _files.get().setdefault(path, _LockFile(path)).hold(keys, patience)
