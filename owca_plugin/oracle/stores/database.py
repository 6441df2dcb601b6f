"""One SQLite file of keys and plain values, shared by threads, processes and forked children."""

from __future__ import annotations

import os
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakSet

from owca_plugin.errors import StoreError
from owca_plugin.forks import PerProcess
from owca_plugin.oracle.stores.purchase_lock import keep_trying

T = TypeVar("T")

FORMAT = 1
_FORMAT_KEY = "#format"

# Format 1 has the layout of the diskcache library. `raw` and `mode` are 1 for a key and a value
# that are stored as they are. Any other row would be a pickle, and is never read.
_TABLE = """CREATE TABLE IF NOT EXISTS Cache (
    rowid INTEGER PRIMARY KEY, key BLOB, raw INTEGER, store_time REAL, expire_time REAL,
    access_time REAL, access_count INTEGER DEFAULT 0, tag BLOB, size INTEGER DEFAULT 0,
    mode INTEGER DEFAULT 0, filename TEXT, value BLOB)"""
_INDEX = "CREATE UNIQUE INDEX IF NOT EXISTS Cache_key_raw ON Cache(key, raw)"
_GET = "SELECT value FROM Cache WHERE key = ? AND raw = 1 AND mode = 1"
_PUT = """INSERT INTO Cache (key, raw, mode, value) VALUES (?, 1, 1, ?)
    ON CONFLICT (key, raw) DO UPDATE SET mode = 1, value = excluded.value"""

_REST = 60.0
"""Seconds for which a database that stayed locked is tried without waiting."""


class Database:
    """Opens on first use. Its methods raise `OSError` and `sqlite3.Error`."""

    def __init__(self, folder: Path, patience: float) -> None:
        self.file = folder / "cache.db"
        self._patience = patience
        """Seconds to wait for another process's lock."""
        self._impatient_until = 0.0
        self._handle = PerProcess(_Handle)

    def open(self) -> None:
        self._run(lambda connection: None)

    def get(self, key: str) -> Any:
        return self._run(lambda connection: _get(connection, key))

    def put(self, key: str, value: float | str) -> None:
        self._write(lambda connection: connection.execute(_PUT, (key, value)))

    def add_up_to(self, key: str, amount: int, limit: int | None) -> bool:
        """Add to a counter, unless it has reached `limit`."""

        def add(connection: sqlite3.Connection) -> bool:
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                count = _get(connection, key) or 0
                if allowed := limit is None or count < limit:
                    connection.execute(_PUT, (key, max(0, count + amount)))
            return allowed

        return self._write(add)

    def counters(self, prefix: str) -> dict[str, int]:
        query = "SELECT key, value FROM Cache WHERE key GLOB ? AND mode = 1"
        rows = self._run(lambda connection: connection.execute(query, (f"{prefix}*",)).fetchall())
        return {key.removeprefix(prefix): value for key, value in rows}

    def count_answers(self) -> int:
        """Keys that start with # are the cache's own notes, and no answers."""
        query = "SELECT count(*) FROM Cache WHERE key NOT GLOB '#*'"
        return int(self._run(lambda connection: connection.execute(query).fetchone()[0]))

    def find(self, is_wanted: Callable[[str], bool]) -> list[tuple[str, Any]]:
        """The keys that are wanted, with their values."""

        def scan(connection: sqlite3.Connection) -> list[tuple[str, Any]]:
            connection.create_function("wanted", 1, is_wanted)
            query = "SELECT key, value FROM Cache WHERE raw = 1 AND mode = 1 AND wanted(key)"
            return connection.execute(query).fetchall()

        return self._run(scan)

    def size(self) -> int:
        query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return int(self._run(lambda connection: connection.execute(query).fetchone()[0]))

    def erase(self, is_doomed: Callable[[str, Any], bool]) -> int:
        """Delete such keys and answers, leaving no trace in the files, and count them."""

        def delete(connection: sqlite3.Connection) -> int:
            connection.create_function("doomed", 2, is_doomed)
            query = "DELETE FROM Cache WHERE key NOT GLOB '#*' AND doomed(key, value)"
            return connection.execute(query).rowcount

        def empty_the_log(connection: sqlite3.Connection) -> None:
            if connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                error = sqlite3.OperationalError("database is locked")
                error.sqlite_errorcode = sqlite3.SQLITE_BUSY
                raise error

        erased = self._write(delete)
        # Pages keep stale copies of rows that were moved or deleted, until the file is rebuilt.
        self._write(lambda connection: connection.execute("VACUUM"))
        self._write(empty_the_log)
        return erased

    def discard(self) -> None:
        """Delete the database's own files."""
        self.close()
        for ending in ("", "-wal", "-shm", "-journal"):
            self.file.with_name(self.file.name + ending).unlink(missing_ok=True)

    def close(self) -> None:
        self._handle.get().close()

    def _write(self, work: Callable[[sqlite3.Connection], T]) -> T:
        result = self._run(work)
        self._impatient_until = 0.0
        return result

    def _run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Waits here and not inside SQLite, where it would hold up readers, forks and Ctrl-C."""
        handle = self._handle.get()
        outcome: Any = None

        def attempt() -> bool:
            nonlocal outcome
            try:
                with handle.lock:
                    handle.connection = handle.connection or self._connect()
                    outcome = work(handle.connection)
            except sqlite3.OperationalError as error:
                if not is_locked(error):
                    raise
                outcome = error
                return False
            return True

        if attempt():
            return outcome  # type: ignore[no-any-return]
        if time.monotonic() >= self._impatient_until:
            if keep_trying(attempt, self._patience):
                return outcome  # type: ignore[no-any-return]
            self._impatient_until = time.monotonic() + _REST
        raise outcome

    def _connect(self) -> sqlite3.Connection:
        self.file.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.file.parent.mkdir(mode=0o700, exist_ok=True)
        # SQLite gives its side files the database's mode. Opening an existing database here
        # would drop the locks that this process holds on it.
        if not self.file.exists():
            self.file.touch(mode=0o600)
        connection = sqlite3.connect(self.file, 0, isolation_level=None, check_same_thread=False)
        try:
            self._prepare(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _prepare(self, connection: sqlite3.Connection) -> None:
        """A database that is ready isn't written to, so it opens while another process writes."""
        for statement in ("PRAGMA journal_mode = WAL", "PRAGMA synchronous = NORMAL"):
            connection.execute(statement)
        connection.execute(_TABLE)
        connection.execute(_INDEX)
        if (found := _get(connection, _FORMAT_KEY)) is None:
            connection.execute(_PUT, (_FORMAT_KEY, FORMAT))
        elif found != FORMAT:
            raise StoreError(
                f"the cache in {self.file.parent.parent} has format {found}, from a newer owca "
                f"than this one (format {FORMAT}): upgrade owca, or name another cache"
            )


def is_locked(error: Exception) -> bool:
    """Whether another process is in the way. The upper bits of the code only say how."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY


def _get(connection: sqlite3.Connection, key: str) -> Any:
    rows = connection.execute(_GET, (key,)).fetchall()
    return rows[0][0] if rows else None


class _Handle:
    """A process's connection to one database, which its threads use in turn."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.connection: sqlite3.Connection | None = None
        with _registering.get():
            _handles.get().add(self)

    def close(self) -> None:
        with self.lock:
            if self.connection:
                self.connection.close()
            self.connection = None

    def __del__(self) -> None:
        self.close()


_handles: PerProcess[WeakSet[_Handle]] = PerProcess(WeakSet)
_registering = PerProcess(threading.RLock)
_forking = threading.local()


def _close_for_fork() -> None:
    """SQLite notes its file locks for the whole process, so a child would take them for its own.

    It could then write to a log that its parent deletes. So no connection is open at a fork.
    """
    _forking.held = held = ExitStack()
    held.enter_context(_registering.get())
    for handle in list(_handles.get()):
        held.enter_context(handle.lock)
        handle.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_close_for_fork,
        after_in_parent=lambda: _forking.held.close(),
        after_in_child=lambda: _forking.held.close(),
    )
