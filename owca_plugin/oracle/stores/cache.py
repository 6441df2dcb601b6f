"""The cache: paid and free answers and the month's counts, in a folder or in PostgreSQL."""

from __future__ import annotations

import functools
import itertools
import logging
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import platformdirs

from owca_plugin.errors import StoreError
from owca_plugin.face import KEY_LENGTH, Floats
from owca_plugin.files import PathLike, is_database_address, local_path
from owca_plugin.oracle.stores.answer_store import Answer, AnswerStore, NoStore
from owca_plugin.oracle.stores.embeddings import decoded, is_embedding
from owca_plugin.oracle.stores.table import FORMAT, Row, Table
from owca_plugin.oracle.stores.validity import FIRST_MODEL, moved_key
from owca_plugin.plugins.contracts import Secret

logger = logging.getLogger(__name__)

# Seconds to wait for a lock or a server. A paid answer is worth the longer wait.
_FREE_PATIENCE, _PAID_PATIENCE = 2, 15
_ROWS_AT_ONCE = 1000
_PHOTO_KEYS = "photos-"
"""Under this fingerprint lie the keys by which photos are known, which answer no question."""


def cache_address(given: PathLike | None) -> Path | str:
    """The absolute folder or the database that is meant. It may have a password in it."""
    # Not the user's cache folder: cleaners empty that, and answers here were paid for.
    name = given or os.environ.get("OWCA_CACHE") or platformdirs.user_data_path("owca") / "cache"
    if is_database_address(name):
        return Secret(name)
    return local_path(name, "`cache` must be a folder or a postgresql:// address")


def open_cache(given: PathLike | None = None) -> Cache:
    """The cache at this folder or address, or the default one. Nothing is touched before use."""
    address = cache_address(given)
    if isinstance(address, Path):
        from owca_plugin.oracle.stores.disk import DiskTable

        return Cache(
            str(address),
            free=DiskTable(address / "free", _FREE_PATIENCE, is_expendable=True),
            paid=DiskTable(address / "paid", _PAID_PATIENCE, is_expendable=False),
        )
    from owca_plugin.oracle.stores.postgres import PostgresTable
    from owca_plugin.postgres import Database

    database = Database(address)
    return Cache(
        database.location,
        free=PostgresTable(database, _FREE_PATIENCE, paid=False),
        paid=PostgresTable(database, _PAID_PATIENCE, paid=True),
    )


def this_month() -> str:
    return f"{datetime.now(UTC):%Y-%m}"


def account_counter(counter: str, account: str | None) -> str:
    """The name under which one account's share of a provider's calls is counted."""
    return counter if account is None else f"{counter}\n{account}"


class Cache:
    """Two tables, so that free answers can go without touching paid ones."""

    def __init__(self, location: str, *, free: Table, paid: Table) -> None:
        self.location = location
        """The folder, or the database's address without its password."""
        self._free, self._paid = free, paid
        self._unsaved: dict[tuple[str, str], Answer] = {}
        """Paid answers that arrived while the cache couldn't be written."""
        self._has_warned = False

    def answers(
        self, fingerprint: str, *, paid: bool, spare: AnswerStore | None = None
    ) -> AnswerStore:
        """`spare` takes the free answers that a fault keeps out of the cache."""
        if paid:
            return _PaidAnswers(self._paid, fingerprint, self._unsaved)
        return _FreeAnswers(self._free, fingerprint, spare or NoStore(), self._warn_once)

    def check(self) -> None:
        """Raise `StoreError` now if paid answers and counts can't be kept."""
        self._paid.open()

    def spend(self, month: str, caps: Mapping[str, int | None], calls: int = 1) -> str | None:
        """Add to each of these counters, or else name one that has reached its cap."""
        _save(self._unsaved, self._paid)
        full: list[str] = []

        def add(notes: list[int | None], now: float) -> list[int] | None:
            counts = dict(zip(caps, (note or 0 for note in notes), strict=True))
            full[:] = [
                name for name, cap in caps.items() if cap is not None and counts[name] >= cap
            ]
            return None if full else [max(0, count + calls) for count in counts.values()]

        self._paid.update_notes([f"spend/{month}/{name}" for name in caps], add)
        return full[0] if full else None

    def spent(self, month: str, counter: str) -> int:
        return int(self._paid.note(f"spend/{month}/{counter}") or 0)

    def counter_of(self, month: str, name: str, variant: str, *, reserve: bool) -> str:
        """The name under which one of the providers that share `name` is counted.

        The month's first to spend keeps the plain name, and with it what an earlier release
        counted there.
        """
        note = f"first/{month}/{name}"
        if reserve:
            self._paid.update_notes([note], lambda noted, _: [variant] if None in noted else None)
        is_first = self._paid.note(note) in (None, variant)
        return name if is_first else f"{name} ({variant or 'no fingerprint'})"

    def take_turn(self, name: str, gap: float) -> float:
        """Note a request's start and give 0, or else the seconds until `gap` after the last one."""
        wait = [0.0]

        def note_start(notes: list[float | None], now: float) -> list[float] | None:
            since = now - (notes[0] or 0)
            wait[0] = gap - since if 0 <= since < gap else 0  # a clock may be set back
            return None if wait[0] else [now]

        self._paid.update_notes([f"last start/{name}"], note_start)
        return wait[0]

    def summary(self) -> dict[str, Any]:
        month = this_month()
        spent: dict[str, int] = {}
        accounts: dict[str, dict[str, int]] = {}
        for counter, calls in self._paid.notes(f"spend/{month}/").items():
            provider, _, account = counter.partition("\n")
            (accounts.setdefault(account, {}) if account else spent)[provider] = calls
        return {
            "folder": self.location,
            "format": FORMAT,
            "bytes": self._paid.size() + self._free.size(),
            "paid_answers": self._paid.count(_PHOTO_KEYS),
            "free_answers": self._free.count(_PHOTO_KEYS),
            "month": month,
            "spent": spent,
            "accounts": accounts,
        }

    def clear(self, *, paid: bool) -> int:
        """Delete one table's answers for good, and count them. The month's counts stay."""
        table, count = self._paid if paid else self._free, 0
        with suppress(StoreError):  # a damaged table may yet be cleared
            count = table.count(_PHOTO_KEYS)
        table.clear()
        return count

    def answers_about(self, hashes: Collection[str]) -> list[tuple[str, Answer]]:
        """Every free answer whose key starts with one of these content hashes, with that key."""
        return [(row.key, row.answer) for row in self._free.rows(set(hashes))]

    def embeddings(self, fingerprint: str, *, paid: bool) -> Iterator[tuple[str, Floats]]:
        """Each vector that one model has stored, with its face's key."""
        for row in (self._paid if paid else self._free).rows():
            is_wanted = row.fingerprint == fingerprint and is_embedding(row.answer)
            if is_wanted and (embedding := decoded(str(row.answer))):
                yield row.key.partition("/")[0], embedding.vector

    def erase_embeddings(self, face_keys: Collection[str]) -> int:
        """Delete every model's embeddings of these faces for good, and count them."""
        faces, erased = set(face_keys), 0
        for table in (self._free, self._paid):
            found = table.rows({key[:KEY_LENGTH] for key in faces})
            rows = [r for r in found if is_embedding(r.answer) and r.key.partition("/")[0] in faces]
            table.erase(rows)
            erased += len(rows)
        return erased

    def copy_paid_answers(self, source: Cache) -> int:
        """Add the paid answers of `source` that this cache lacks, and count them."""

        @functools.cache
        def first_models(fingerprint: str) -> list[Answer | None]:
            return [each._paid.get(fingerprint, FIRST_MODEL) for each in (source, self)]

        rows = (
            Row(fingerprint, moved_key(key, *first_models(fingerprint)), answer)
            for fingerprint, key, answer in source._paid.rows()
        )
        copied = 0
        while batch := list(itertools.islice(rows, _ROWS_AT_ONCE)):
            copied += sum(not each.startswith(_PHOTO_KEYS) for each in self._paid.add(batch))
        return copied

    def close(self) -> None:
        with suppress(StoreError):  # it was raised when the answer first couldn't be written
            _save(self._unsaved, self._paid)
        self._free.close()
        self._paid.close()

    def _warn_once(self, fault: StoreError) -> None:
        """Free answers can be computed again, so a fault with them is only worth one line."""
        if not self._has_warned:
            logger.warning("%s, and this run goes on without it", fault)
        self._has_warned = True


class _PaidAnswers(AnswerStore):
    """A fault stops the run. An answer that couldn't be written is tried again before any call."""

    def __init__(
        self, table: Table, fingerprint: str, unsaved: dict[tuple[str, str], Answer]
    ) -> None:
        self._table, self._fingerprint, self._unsaved = table, fingerprint, unsaved

    def get(self, key: str) -> Answer | None:
        _save(self._unsaved, self._table)
        return self._table.get(self._fingerprint, key)

    def put(self, key: str, answer: Answer) -> None:
        try:
            self._table.put([Row(self._fingerprint, key, answer)])
        except StoreError:
            self._unsaved[self._fingerprint, key] = answer
            raise

    def lock(self, *keys: str) -> AbstractContextManager[object]:
        return self._table.lock(f"{self._fingerprint}/{key}" for key in keys)


class _FreeAnswers(AnswerStore):
    """After a fault, the run goes on as it would without a cache."""

    def __init__(
        self, table: Table, fingerprint: str, spare: AnswerStore, warn: Callable[[StoreError], None]
    ) -> None:
        self._table, self._fingerprint, self._spare, self._warn = table, fingerprint, spare, warn

    def get(self, key: str) -> Answer | None:
        if (answer := self._spare.get(key)) is None:
            try:
                return self._table.get(self._fingerprint, key)
            except StoreError as fault:
                self._warn(fault)
        return answer

    def put(self, key: str, answer: Answer) -> None:
        try:
            self._table.put([Row(self._fingerprint, key, answer)])
        except StoreError as fault:
            self._warn(fault)
            self._spare.put(key, answer)

    @contextmanager
    def lock(self, *keys: str) -> Iterator[None]:
        with ExitStack() as held:
            try:
                held.enter_context(self._table.lock(f"{self._fingerprint}/{key}" for key in keys))
            except StoreError as fault:
                self._warn(fault)
            yield


def _save(unsaved: dict[tuple[str, str], Answer], table: Table) -> None:
    if unsaved and (rows := [Row(*where, answer) for where, answer in unsaved.copy().items()]):
        table.put(rows)
        for row in rows:
            unsaved.pop(row[:2], None)
