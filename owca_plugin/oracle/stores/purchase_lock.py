"""Claims on keys, so that the processes that share a store don't buy the same answer.

A claim is a POSIX lock on one byte of an empty file. The system releases it when its process dies,
and a forked child doesn't inherit it. The file exists only while somebody has or awaits a claim.
"""

from __future__ import annotations

import hashlib
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from owca_plugin.forks import PerProcess

if os.name == "posix":
    import fcntl

PATIENCE = 60.0
"""Seconds to wait for a claim, twice a request's usual time-out. Its holder may be suspended."""

_IN_USE = 0
"""Every process that has the file open holds a shared lock on this byte."""


def keep_trying(attempt: Callable[[], bool], seconds: float) -> bool:
    """Repeat `attempt`, with growing pauses, until it succeeds or the time is up."""
    deadline, pause = time.monotonic() + seconds, 0.0005
    while not attempt():
        if time.monotonic() >= deadline:
            return False
        time.sleep(pause)
        pause = min(2 * pause, 0.01)
    return True


class _LockFile:
    """One process's only handle on a lock file, since closing any handle drops all its locks."""

    def __init__(self, path: Path) -> None:
        self.path, self.users = path, 0
        self.owners: dict[int, int] = {}
        """The thread that holds each byte. The system tells only processes apart."""
        self._descriptor: int | None = None

    def lock(self, byte: int) -> bool:
        if byte in self.owners or not (self._open() and self._try(fcntl.LOCK_EX, byte)):
            return False
        self.owners[byte] = threading.get_ident()
        return True

    def unlock(self, byte: int) -> None:
        del self.owners[byte]
        self._try(fcntl.LOCK_UN, byte)

    def close(self) -> None:
        if self._descriptor is not None:
            with suppress(OSError):
                # Letting go first means that of two processes that leave together, one is last.
                self._try(fcntl.LOCK_UN, _IN_USE)
                if self._try(fcntl.LOCK_EX, _IN_USE) and self._is_linked():
                    self.path.unlink()
            os.close(self._descriptor)
            self._descriptor = None

    def _open(self) -> bool:
        if self._descriptor is None:
            self._descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            if not (self._try(fcntl.LOCK_SH, _IN_USE) and self._is_linked()):
                self.close()  # its last user is removing it
        return self._descriptor is not None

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


_files: PerProcess[dict[Path, _LockFile]] = PerProcess(dict)
# Re-entrant, because the garbage collector may save a recording in the middle of another claim.
_guard = PerProcess(threading.RLock)


@contextmanager
def claim(path: Path, keys: Iterable[str]) -> Iterator[None]:
    """Hold `keys` against other threads and processes that use the lock file at the real `path`.

    Where the file can't be locked, or after `PATIENCE`, the caller goes on without the claim.
    """
    files, guard = _files.get(), _guard.get()
    with guard:
        file = files.setdefault(path, _LockFile(path))
        file.users += 1
    # One order for everybody rules out deadlock.
    wanted = sorted({_byte(key) for key in keys}, reverse=True)
    held: list[int] = []

    def take_the_rest() -> bool:
        with guard:
            while wanted:
                if file.owners.get(wanted[-1]) != threading.get_ident():
                    if not file.lock(wanted[-1]):
                        return False
                    held.append(wanted[-1])
                wanted.pop()
        return True

    try:
        if os.name == "posix":
            with suppress(OSError):
                keep_trying(take_the_rest, PATIENCE)
        yield
    finally:
        with guard:
            for byte in held:
                file.unlock(byte)
            file.users -= 1
            if not file.users:
                files.pop(path).close()


def _byte(key: str) -> int:
    return 1 + int.from_bytes(hashlib.blake2b(key.encode(), digest_size=7).digest())
