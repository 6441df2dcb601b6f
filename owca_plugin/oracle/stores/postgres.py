"""A cache's table in PostgreSQL, which any number of machines can share."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

from owca_plugin.oracle.stores.answer_store import Answer
from owca_plugin.oracle.stores.table import FORMAT, Change, Row
from owca_plugin.postgres import Connection, Database, Rollback

# Answers and notes are JSON, which keeps numbers exact. The key comes first in the index, so that
# what is known about one picture can be found without a scan.
_ANSWERS = """(key text COLLATE "C", fingerprint text COLLATE "C", answer text NOT NULL,
    PRIMARY KEY (key, fingerprint))"""
_TABLES = f"""CREATE TABLE owca_paid_answers {_ANSWERS}; CREATE TABLE owca_free_answers {_ANSWERS};
    CREATE TABLE owca_notes (name text COLLATE "C" PRIMARY KEY, value text)"""
# It adds the missing notes and locks them all, in one order. A machine that vanishes meanwhile
# loses its connection, so that it can't stop everybody's calls.
_LOCK_NOTES = """INSERT INTO owca_notes SELECT name FROM unnest(%s::text[]) AS name,
        set_config('idle_in_transaction_session_timeout', '10s', true) ORDER BY name
    ON CONFLICT (name) DO UPDATE SET value = owca_notes.value
    RETURNING name, value, extract(epoch FROM clock_timestamp())::float8"""
_SET_NOTES = """UPDATE owca_notes SET value = new.value
    FROM unnest(%s::text[], %s::text[]) AS new (name, value) WHERE owca_notes.name = new.name"""
_ROWS_AT_ONCE = 5000


class PostgresTable:
    """`patience` is the seconds to wait for a server that has gone away."""

    def __init__(self, database: Database, patience: float, *, paid: bool) -> None:
        self._database, self._patience = database, patience
        self._name = "owca_paid_answers" if paid else "owca_free_answers"
        # A free answer isn't worth waiting for the server's disk.
        self._no_waiting = "" if paid else ", set_config('synchronous_commit', 'off', true)"

    def open(self) -> None:
        self._database.create_tables("cache", FORMAT, _TABLES, self._patience)

    def get(self, fingerprint: str, key: str) -> Answer | None:
        found = self._query(
            f"SELECT answer FROM {self._name} WHERE key = %s AND fingerprint = %s", key, fingerprint
        )
        return json.loads(found[0][0]) if found else None

    def put(self, rows: Sequence[Row]) -> None:
        self._insert(rows, "DO UPDATE SET answer = excluded.answer")

    def add(self, rows: Sequence[Row]) -> list[str]:
        return [added for (added,) in self._insert(rows, "DO NOTHING RETURNING fingerprint")]

    def lock(self, keys: Iterable[str]) -> AbstractContextManager[object]:
        return self._database.lock(keys)

    def rows(self, hashes: Collection[str] | None = None) -> Iterator[Row]:
        found = self._every_row() if hashes is None else self._rows_about(hashes)
        return (Row(fingerprint, key, json.loads(answer)) for key, fingerprint, answer in found)

    def erase(self, rows: Sequence[Row]) -> None:
        self._query(
            f"""DELETE FROM {self._name}
            WHERE (key, fingerprint) IN (SELECT * FROM unnest(%s::text[], %s::text[]))""",
            [row.key for row in rows],
            [row.fingerprint for row in rows],
        )

    def clear(self) -> None:
        self._query(f"TRUNCATE {self._name}")

    def note(self, name: str) -> Any:
        found = self._query("SELECT value FROM owca_notes WHERE name = %s", name)
        return json.loads(found[0][0]) if found else None

    def notes(self, prefix: str) -> dict[str, Any]:
        found = self._query(
            "SELECT name, value FROM owca_notes WHERE name >= %s AND name < %s ORDER BY name",
            prefix,
            prefix + "\U0010ffff",
        )
        return {name.removeprefix(prefix): json.loads(value) for name, value in found}

    def update_notes(self, names: Sequence[str], change: Change) -> None:
        def update(connection: Connection) -> None:
            with connection.transaction():
                found = connection.execute(_LOCK_NOTES, [list(names)]).fetchall()
                notes = {name: json.loads(value or "null") for name, value, _ in found}
                values = change([notes[name] for name in names], found[-1][2])
                if values is None:
                    raise Rollback  # which needn't wait for the server's disk
                connection.execute(_SET_NOTES, [list(names), list(map(json.dumps, values))])

        self.open()
        self._database.run(update, self._patience)

    def count(self, leaving_out: str) -> int:
        query = f"SELECT count(*) FROM {self._name} WHERE NOT starts_with(fingerprint, %s)"
        return int(self._query(query, leaving_out)[0][0])

    def size(self) -> int:
        return int(self._query("SELECT pg_total_relation_size(%s::text)", self._name)[0][0])

    def close(self) -> None:
        """The connections belong to the process, and serve its other caches and galleries."""

    def _insert(self, rows: Sequence[Row], on_conflict: str) -> list[tuple[Any, ...]]:
        return self._query(
            f"""INSERT INTO {self._name} SELECT new.*
            FROM unnest(%s::text[], %s::text[], %s::text[]) AS new {self._no_waiting}
            ON CONFLICT (key, fingerprint) {on_conflict}""",
            [row.key for row in rows],
            [row.fingerprint for row in rows],
            [json.dumps(row.answer) for row in rows],
        )

    def _rows_about(self, hashes: Collection[str]) -> list[tuple[Any, ...]]:
        return self._query(
            f"""SELECT key, fingerprint, answer FROM unnest(%s::text[]) AS hash
            JOIN {self._name} ON key >= hash AND key < hash || '~'""",
            list(hashes),
        )

    def _every_row(self) -> Iterator[tuple[Any, ...]]:
        after: Sequence[str] = ("", "")
        while page := self._query(
            f"""SELECT key, fingerprint, answer FROM {self._name}
            WHERE (key, fingerprint) > (%s, %s) ORDER BY key, fingerprint LIMIT {_ROWS_AT_ONCE}""",
            *after,
        ):
            yield from page
            after = page[-1][:2]

    def _query(self, statement: str, *values: object) -> list[tuple[Any, ...]]:
        self.open()
        return self._database.query(statement, values or None, self._patience)
