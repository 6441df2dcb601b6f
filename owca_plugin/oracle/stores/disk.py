"""A cache's table in a folder, on diskcache: private, never evicting and never unpickling."""

from __future__ import annotations

import itertools
import os
import re
import sqlite3
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

import diskcache

from owca_plugin.errors import StoreError
from owca_plugin.face import KEY_LENGTH
from owca_plugin.files import real_path
from owca_plugin.forks import PerProcess
from owca_plugin.locks import file_lock, keep_trying
from owca_plugin.oracle.stores.answer_store import Answer
from owca_plugin.oracle.stores.disk_threads import SharedCache, is_locked
from owca_plugin.oracle.stores.table import FORMAT, Change, Row

T = TypeVar("T")

_NOTE = "#"
_FORMAT_KEY = "#format"
_UNWIPED_KEY = "#unwiped"
"""Set from a deletion until its traces are wiped, so that a retry finishes what a crash left."""
# A component's name may have a slash in it, but its fingerprint ends in a hash.
_ANSWER_KEY = re.compile(r"(?!#)(.*?-[0-9a-f]{16})/(.*)", re.DOTALL)
_SETTINGS = {
    "eviction_policy": "none",
    "cull_limit": 0,
    "statistics": 0,
    # SQLite's own defaults. Any other auto_vacuum would make each new connection write.
    "sqlite_auto_vacuum": 0,
    "sqlite_cache_size": -2000,
    "sqlite_mmap_size": 0,
}
_REST = 60.0
"""Seconds for which a database that stayed locked is tried without waiting."""


class _Damaged(StoreError):
    """The file is no sound SQLite database."""


class _PlainValues(diskcache.Disk):  # type: ignore[misc]
    """Keeps text and numbers in the database itself. Any other row reads as missing."""

    def get(self, key: Any, raw: bool) -> str:
        return key if raw and isinstance(key, str) else ""

    def store(self, value: Answer, read: bool, key: Any = None) -> tuple[int, int, None, Answer]:
        return 0, diskcache.core.MODE_RAW, None, value

    def fetch(self, mode: int, filename: Any, value: Any, read: bool) -> Answer | None:
        is_plain = mode == diskcache.core.MODE_RAW and isinstance(value, int | float | str)
        return value if is_plain else None

    def remove(self, file_path: str) -> None:
        """We store no value in a file, so a file that a row names is not ours to delete."""


class DiskTable:
    """One diskcache folder, shared by threads, processes and forked children.

    Args:
        patience: Seconds to wait for another process's lock.
        is_expendable: Whether `clear` may delete a damaged database.
    """

    def __init__(self, folder: Path, patience: float, *, is_expendable: bool) -> None:
        self._folder, self._file = folder, folder / "cache.db"
        self._patience, self._is_expendable = patience, is_expendable
        self._impatient_until = 0.0
        self._handle = PerProcess(partial(SharedCache, partial(_open, self._file)))

    def open(self) -> None:
        self._run(lambda cache: None)

    def get(self, fingerprint: str, key: str) -> Answer | None:
        answer: Answer | None = self._run(lambda cache: cache.get(f"{fingerprint}/{key}"))
        return answer

    def put(self, rows: Sequence[Row]) -> None:
        # Each `set` is a transaction, and one more around it would only take time.
        self._run(lambda cache: [cache.set(f"{f}/{key}", answer) for f, key, answer in rows])
        self._impatient_until = 0.0

    def add(self, rows: Sequence[Row]) -> list[str]:
        return self._write(
            lambda cache: [f for f, key, new in rows if cache.add(f"{f}/{key}", new)]
        )

    def lock(self, keys: Iterable[str]) -> AbstractContextManager[object]:
        # diskcache's own locks outlive a process that dies.
        return file_lock(self._lock_file, keys)

    def rows(self, hashes: Collection[str] | None = None) -> Iterator[Row]:
        def find(cache: diskcache.Cache) -> list[tuple[str, str]]:
            keys = (found.groups() for key in cache if (found := _ANSWER_KEY.fullmatch(key)))
            return [(f, key) for f, key in keys if hashes is None or key[:KEY_LENGTH] in hashes]

        for fingerprint, key in self._run(find):
            if (answer := self.get(fingerprint, key)) is not None:
                yield Row(fingerprint, key, answer)

    def erase(self, rows: Sequence[Row]) -> None:
        def delete(cache: diskcache.Cache) -> None:
            for fingerprint, key, _ in rows:
                cache.pop(f"{fingerprint}/{key}")
            cache.set(_UNWIPED_KEY, 1)

        if rows:
            self._write(delete)
        if rows or self._run(lambda cache: cache.get(_UNWIPED_KEY)):
            self._run(lambda cache: _wipe_deleted_rows(self._file))
            self._write(lambda cache: cache.pop(_UNWIPED_KEY))

    def clear(self) -> None:
        def clear_answers(cache: diskcache.Cache) -> None:
            notes = _starting_with(cache, _NOTE)
            cache.clear()
            for key, value in (notes | {_UNWIPED_KEY: 1}).items():
                cache.set(key, value)

        try:
            self._write(clear_answers)
            self.erase([])
        except _Damaged:
            if not self._is_expendable:
                raise
            with self._explaining_faults():
                for ending in ("", "-wal", "-shm", "-journal"):
                    self._file.with_name(self._file.name + ending).unlink(missing_ok=True)

    def note(self, name: str) -> Any:
        return self._run(lambda cache: cache.get(_NOTE + name))

    def notes(self, prefix: str) -> dict[str, Any]:
        found = self._run(lambda cache: _starting_with(cache, _NOTE + prefix))
        return {key.removeprefix(_NOTE + prefix): value for key, value in found.items()}

    def update_notes(self, names: Sequence[str], change: Change) -> None:
        def update(cache: diskcache.Cache) -> None:
            values = change([cache.get(_NOTE + name) for name in names], time.time())
            for name, value in zip(names, values or (), strict=False):
                cache.set(_NOTE + name, value)

        self._write(update)

    def count(self, leaving_out: str) -> int:
        # `len` is wrong for a file that owca 0.2.0 has written to.
        others = (_NOTE, leaving_out)
        return self._run(lambda cache: sum(not key.startswith(others) for key in cache))

    def size(self) -> int:
        return int(self._run(lambda cache: cache.volume()))

    def close(self) -> None:
        self._handle.get().close()

    @cached_property
    def _lock_file(self) -> Path:
        self.open()  # a file in a folder that isn't there yet would lock nobody out
        return real_path(self._folder) / "claims.lock"

    def _write(self, work: Callable[[diskcache.Cache], T]) -> T:
        def transact(cache: diskcache.Cache) -> T:
            with cache.transact():
                return work(cache)

        result = self._run(transact)
        self._impatient_until = 0.0
        return result

    def _run(self, work: Callable[[diskcache.Cache], T]) -> T:
        """Waits here and not inside SQLite, where it would hold up readers, forks and Ctrl-C."""
        handle = self._handle.get()
        try:
            return handle.run(work)
        except (OSError, sqlite3.Error) as error:
            if not is_locked(error) or time.monotonic() < self._impatient_until:
                raise self._fault(error) from None
        outcome: list[T] = []

        def attempt() -> bool:
            try:
                outcome.append(handle.run(work))
            except sqlite3.Error as error:
                if not is_locked(error):
                    raise
            return bool(outcome)

        with self._explaining_faults():
            if keep_trying(attempt, self._patience):
                return outcome[0]
            self._impatient_until = time.monotonic() + _REST
            return handle.run(work)

    @contextmanager
    def _explaining_faults(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            raise self._fault(error) from None

    def _fault(self, error: Exception) -> StoreError:
        is_damage = type(error) is sqlite3.DatabaseError  # every other fault has a subclass
        mend = "move it aside" if is_damage else "free some space, mend its permissions"
        if is_locked(error):
            mend = "close the program that has locked it"
        return (_Damaged if is_damage else StoreError)(
            f"can't use the cache in {self._folder.parent} ({error}): {mend}, or name another "
            "cache; the answers in it are untouched"
        )


def _open(file: Path) -> diskcache.Cache:
    file.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    file.parent.mkdir(mode=0o700, exist_ok=True)
    # SQLite gives its side files the database's mode. Opening an existing database here would
    # drop the locks that this process holds on it.
    if not file.exists():
        file.touch(mode=0o600)
    with closing(sqlite3.connect(file, timeout=0, isolation_level=None)) as probe:
        # diskcache writes as it opens, and would wait a whole minute for a lock.
        probe.executescript("PRAGMA journal_mode = WAL; BEGIN IMMEDIATE; ROLLBACK")
        with _literal_name(str(file.parent)) as name:
            cache = diskcache.Cache(name, timeout=0, disk=_PlainValues, **_SETTINGS)
    with ExitStack() as on_fault:
        on_fault.callback(cache.close)
        if (found := cache.get(_FORMAT_KEY)) is None:
            cache.set(_FORMAT_KEY, FORMAT, retry=True)
        elif found != FORMAT:
            raise StoreError(
                f"the cache in {file.parent.parent} has format {found}, from a newer owca than "
                f"this one (format {FORMAT}): upgrade owca, or name another cache"
            )
        on_fault.pop_all()
    return cache


@contextmanager
def _literal_name(folder: str) -> Iterator[str]:
    """diskcache expands variables in a folder's name, but not those in a variable's value."""
    if os.path.expandvars(folder) == folder:
        yield folder
        return
    variable = f"OWCA_FOLDER_{threading.get_ident()}"
    os.environ[variable] = folder
    try:
        yield f"${{{variable}}}"
    finally:
        del os.environ[variable]


def _starting_with(cache: diskcache.Cache, prefix: str) -> dict[str, Any]:
    """Keys come in order, and notes sort before nearly every answer."""
    first = itertools.takewhile(lambda key: key[: len(prefix)] <= prefix, cache.iterkeys())
    return {key: cache.get(key) for key in first if key.startswith(prefix)}


def _wipe_deleted_rows(file: Path) -> None:
    """The file and its log keep copies of deleted rows until they are rebuilt.

    diskcache's `check(fix=True)` would rebuild it, but also deletes any other file in the folder.
    """
    with closing(sqlite3.connect(file, timeout=0, isolation_level=None)) as connection:
        connection.execute("VACUUM")
        if connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
            error = sqlite3.OperationalError("database is locked")
            error.sqlite_errorcode = sqlite3.SQLITE_BUSY
            raise error
