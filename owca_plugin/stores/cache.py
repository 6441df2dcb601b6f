"""The cache on disk: private, never evicting and never unpickling."""

from __future__ import annotations

import logging
import os
import shutil
import sqlite3
import threading
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import diskcache
import platformdirs

from owca_plugin.errors import StoreError
from owca_plugin.stores.shelf import Answer

logger = logging.getLogger(__name__)

FORMAT = 1
_FORMAT_KEY = "#format"
_SPEND_PREFIX = "#spend/"
_FAULTS = (OSError, sqlite3.Error, diskcache.Timeout)


def default_folder() -> Path:
    # Not the user's cache folder: cleaners empty that, and answers here were paid for.
    return Path(os.environ.get("OWCA_CACHE") or platformdirs.user_data_path("owca") / "cache")


def this_month() -> str:
    return f"{datetime.now(UTC):%Y-%m}"


class _PlainDisk(diskcache.Disk):  # type: ignore[misc]
    """Keeps strings and numbers in their rows, and reads anything else as absent."""

    def store(self, value: Any, read: bool, key: Any = None) -> tuple[int, int, None, Any]:
        return 0, diskcache.core.MODE_RAW, None, value

    def fetch(self, mode: int, filename: Any, value: Any, read: bool) -> Any:
        return value if mode == diskcache.core.MODE_RAW else None

    def get(self, key: Any, raw: bool) -> Any:
        return key if raw else ""


class Cache:
    """Two databases in one folder, so that free answers can go without touching paid ones."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._databases: dict[bool, diskcache.Cache] = {}
        self._opening = threading.Lock()
        self._warned = False

    def open(self, *, paid: bool) -> diskcache.Cache:
        try:
            return self._open(paid)
        except _FAULTS as error:
            raise self.fault(error) from None

    def shelf(self, fingerprint: str, *, paid: bool) -> CacheShelf | None:
        """None if free answers can't be kept, which needn't stop a run."""
        try:
            return CacheShelf(self, self._open(paid), fingerprint, paid)
        except _FAULTS as error:
            self.meet(error, paid=paid)
            return None

    def spend(self, provider: str, limit: int | None, attempts: int = 1) -> bool:
        """Count attempts against this UTC month, unless `limit` is already reached."""
        database, key = self.open(paid=True), f"{_SPEND_PREFIX}{this_month()}/{provider}"
        try:
            with database.transact(retry=True):
                spent = database.get(key) or 0
                allowed = limit is None or spent < limit
                if allowed:
                    database.set(key, max(0, spent + attempts))
        except _FAULTS as error:
            raise self.fault(error) from None
        return allowed

    def summary(self) -> dict[str, Any]:
        paid, month = self.open(paid=True), this_month()
        prefix = f"{_SPEND_PREFIX}{month}/"
        try:
            counters = [key for key in paid if key.startswith("#")]
            return {
                "folder": str(self.folder),
                "format": FORMAT,
                "bytes": paid.volume() + self.open(paid=False).volume(),
                "paid_answers": len(paid) - len(counters),
                "free_answers": len(self.open(paid=False)) - 1,
                "month": month,
                "spent": {
                    k.removeprefix(prefix): paid[k] for k in counters if k.startswith(prefix)
                },
            }
        except _FAULTS as error:
            raise self.fault(error) from None

    def clear(self, *, paid: bool) -> int:
        """Delete one database's answers for good, and count them. The month's spend stays."""
        try:
            database = self._open(paid)
            with database.transact(retry=True):
                counters = {key: database[key] for key in database if key.startswith("#")}
                removed: int = database.clear() - len(counters)
                for key, value in counters.items():
                    database.set(key, value)
            database.close()  # which empties SQLite's log of the deleted embeddings too
        except _FAULTS as error:
            if paid or type(error) is not sqlite3.DatabaseError:
                raise self.fault(error) from None
            shutil.rmtree(self.folder / "free")  # damaged, and it holds nothing to spare
            return 0
        return removed

    def close(self) -> None:
        for database in self._databases.values():
            database.close()

    def fault(self, error: Exception) -> StoreError:
        is_damage = type(error) is sqlite3.DatabaseError
        mend = "move it aside" if is_damage else "free some space, mend its permissions"
        return StoreError(
            f"can't use the cache in {self.folder} ({error}): {mend}, or name another with "
            "--cache; the answers in it are untouched"
        )

    def meet(self, error: Exception, *, paid: bool) -> None:
        """Free answers can be computed again, so a fault with them is only worth one line."""
        if paid:
            raise self.fault(error) from None
        if not self._warned:
            logger.warning("%s", self.fault(error))
        self._warned = True

    def _open(self, paid: bool) -> diskcache.Cache:
        with self._opening:
            if paid not in self._databases:
                self._databases[paid] = self._connect(self.folder / ("paid" if paid else "free"))
            return self._databases[paid]

    def _connect(self, folder: Path) -> diskcache.Cache:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
        # SQLite gives its side files the database's mode. Opening an existing database here
        # would drop the locks that this process holds on it.
        if not (file := folder / diskcache.core.DBNAME).exists():
            file.touch(mode=0o600)
        database = diskcache.Cache(folder, disk=_PlainDisk, eviction_policy="none", cull_limit=0)
        database.add(_FORMAT_KEY, FORMAT, retry=True)
        if (found := database.get(_FORMAT_KEY)) != FORMAT:
            raise StoreError(
                f"the cache in {self.folder} has format {found}, from a newer owca than this one "
                f"(format {FORMAT}): upgrade owca, or name another cache with --cache"
            )
        return database


class CacheShelf:
    def __init__(self, cache: Cache, database: diskcache.Cache, fingerprint: str, paid: bool):
        self._cache, self._database, self._paid = cache, database, paid
        self._prefix = f"{fingerprint}/"

    def get(self, key: str) -> Answer | None:
        try:
            answer: Answer | None = self._database.get(self._prefix + key)
        except _FAULTS as error:
            self._cache.meet(error, paid=self._paid)
            return None
        return answer

    def put(self, key: str, answer: Answer) -> None:
        try:
            self._database.set(self._prefix + key, answer, retry=True)
        except _FAULTS as error:
            self._cache.meet(error, paid=self._paid)
