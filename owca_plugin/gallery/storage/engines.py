"""The two databases that can hold a gallery's tables: PostgreSQL, and SQLite in a folder."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from owca_plugin.errors import StoreError
from owca_plugin.gallery.storage.sql import FORMAT, TABLES, Query

if TYPE_CHECKING:
    from owca_plugin.postgres import Connection

T = TypeVar("T")

_PATIENCE = 60
"""Seconds to wait for another process's change to a SQLite file."""
# A machine that vanishes in mid-change loses its connection, so that it can't lock a gallery.
_GIVE_UP_IF_IDLE = "SET LOCAL idle_in_transaction_session_timeout = '30s'"


class PostgresEngine:
    """It borrows the process's connections, so a gallery has none of its own."""

    def __init__(self, address: str) -> None:
        from owca_plugin.postgres import Database

        self._database = Database(address)
        self.location = self._database.location

    def read(self, statement: str, *values: object) -> list[tuple[Any, ...]]:
        return self._run(lambda connection: _ask_postgres(connection, statement, *values))

    def write(self, work: Callable[[Query], T]) -> T:
        def in_transaction(connection: Connection) -> T:
            with connection.transaction():
                connection.execute(_GIVE_UP_IF_IDLE)
                return work(partial(_ask_postgres, connection))

        return self._run(in_transaction)

    def _run(self, work: Callable[[Connection], T]) -> T:
        self._database.create_tables("gallery", FORMAT, TABLES)
        return self._database.run(work)


def _ask_postgres(connection: Connection, statement: str, *values: object) -> list[tuple[Any, ...]]:
    cursor = connection.execute(statement.replace("?", "%s"), values)
    return cursor.fetchall() if cursor.description else []


class SqliteEngine:
    """The first change makes the file. No connection outlasts its work, so it can be forked."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def read(self, statement: str, *values: object) -> list[tuple[Any, ...]]:
        if not self.path.exists():
            return []
        with self._connect() as connection:
            return _ask_sqlite(connection, statement, *values) if self._is_made(connection) else []

    def write(self, work: Callable[[Query], T]) -> T:
        with self._connect() as connection, connection:
            connection.execute("PRAGMA secure_delete = ON")  # what is erased is overwritten
            connection.execute("BEGIN IMMEDIATE")
            if not self._is_made(connection):
                for statement in [*TABLES.split(";"), f"PRAGMA user_version = {FORMAT}"]:
                    connection.execute(statement)
            return work(partial(_ask_sqlite, connection))

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            connection = sqlite3.connect(self.path, timeout=_PATIENCE, isolation_level=None)
            with closing(connection):
                yield connection
        except (sqlite3.Error, OSError) as error:
            raise StoreError(f"can't use {self.path}: {error}") from None

    def _is_made(self, connection: sqlite3.Connection) -> bool:
        ((found,),) = connection.execute("PRAGMA user_version")
        if found not in (0, FORMAT):
            raise StoreError(
                f"{self.path} has format {found}, from a newer owca than this one "
                f"(format {FORMAT}): upgrade owca"
            )
        return bool(found)


def _ask_sqlite(
    connection: sqlite3.Connection, statement: str, *values: object
) -> list[tuple[Any, ...]]:
    statement = statement.replace("= ANY(?)", "IN (SELECT value FROM json_each(?))")
    plain = [json.dumps(value) if isinstance(value, list) else value for value in values]
    return connection.execute(statement, plain).fetchall()
