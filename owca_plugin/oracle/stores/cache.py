"""The cache on disk: private, never evicting and never unpickling."""

from __future__ import annotations

import logging
import os
import re
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import platformdirs

from owca_plugin.errors import StoreError
from owca_plugin.oracle.stores.answer_store import Answer
from owca_plugin.oracle.stores.database import FORMAT, Database, is_locked
from owca_plugin.oracle.stores.purchase_lock import claim

logger = logging.getLogger(__name__)

_SPEND_PREFIX = "#spend/"
_FINGERPRINT = re.compile(r"^.*?-[0-9a-f]{16}/")
_FAULTS = (OSError, sqlite3.Error)


def default_folder() -> Path:
    # Not the user's cache folder: cleaners empty that, and answers here were paid for.
    return Path(os.environ.get("OWCA_CACHE") or platformdirs.user_data_path("owca") / "cache")


def this_month() -> str:
    return f"{datetime.now(UTC):%Y-%m}"


class Cache:
    """Two databases in one folder, so that free answers can go without touching paid ones."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        # Our own writes take under a millisecond. A paid answer is worth a longer wait.
        self._free = Database(folder / "free", patience=2)
        self._paid = Database(folder / "paid", patience=15)
        self._warned = False

    def open(self, *, paid: bool) -> None:
        """Raise `StoreError` now if the database can't be used."""
        with self._explaining_faults():
            self._database(paid).open()

    def shelf(self, fingerprint: str, *, paid: bool) -> CacheStore | None:
        """None if free answers can't be kept, which needn't stop a run."""
        try:
            self._database(paid).open()
        except _FAULTS as error:
            self.meet(error, paid=paid)
            return None
        return CacheStore(self, self._database(paid), fingerprint, paid)

    def spend(self, provider: str, limit: int | None, attempts: int = 1) -> bool:
        """Count attempts against this UTC month, unless `limit` is already reached."""
        with self._explaining_faults():
            key = f"{_SPEND_PREFIX}{this_month()}/{provider}"
            return self._paid.add_up_to(key, attempts, limit)

    def summary(self) -> dict[str, Any]:
        month = this_month()
        with self._explaining_faults():
            return {
                "folder": str(self.folder),
                "format": FORMAT,
                "bytes": self._paid.size() + self._free.size(),
                "paid_answers": self._paid.count_answers(),
                "free_answers": self._free.count_answers(),
                "month": month,
                "spent": self._paid.counters(f"{_SPEND_PREFIX}{month}/"),
            }

    def clear(self, *, paid: bool) -> int:
        """Delete one database's answers for good, and count them. The month's spend stays."""
        with self._explaining_faults():
            try:
                return self._database(paid).erase(lambda key, answer: True)
            except sqlite3.DatabaseError as error:
                if paid or not _is_damage(error):
                    raise
            self._free.discard()  # damaged, and it holds nothing to spare
            return 0

    def free_answers(self, is_wanted: Callable[[str], bool]) -> list[tuple[str, Answer]]:
        """The keys that are wanted, from every free shelf, with their answers."""
        with self._explaining_faults():
            rows = self._free.find(lambda key: is_wanted(_key_on_shelf(key)))
        return [(_key_on_shelf(key), answer) for key, answer in rows]

    def erase(self, is_doomed: Callable[[str, Answer], bool]) -> int:
        """Delete such keys and answers from every shelf for good, and count them."""
        with self._explaining_faults():
            return sum(
                database.erase(lambda key, answer: is_doomed(_key_on_shelf(key), answer))
                for database in (self._free, self._paid)
            )

    def close(self) -> None:
        self._free.close()
        self._paid.close()

    def meet(self, error: Exception, *, paid: bool) -> None:
        """Free answers can be computed again, so a fault with them is only worth one line."""
        if paid:
            raise self._fault(error) from None
        if not self._warned:
            logger.warning("%s, and this run goes on without it", self._fault(error))
        self._warned = True

    def _database(self, paid: bool) -> Database:
        return self._paid if paid else self._free

    @contextmanager
    def _explaining_faults(self) -> Iterator[None]:
        try:
            yield
        except _FAULTS as error:
            raise self._fault(error) from None

    def _fault(self, error: Exception) -> StoreError:
        mend = "move it aside" if _is_damage(error) else "free some space, mend its permissions"
        if is_locked(error):
            mend = "close the program that has locked it"
        return StoreError(
            f"can't use the cache in {self.folder} ({error}): {mend}, or name another cache; "
            "the answers in it are untouched"
        )


class CacheStore:
    """The answers in a cache that have one fingerprint."""

    def __init__(self, cache: Cache, database: Database, fingerprint: str, paid: bool) -> None:
        self._cache, self._database, self._paid = cache, database, paid
        self._prefix = f"{fingerprint}/"
        self._claims = database.file.parent.resolve() / "claims.lock"

    def get(self, key: str) -> Answer | None:
        try:
            answer: Answer | None = self._database.get(self._prefix + key)
        except _FAULTS as error:
            self._cache.meet(error, paid=self._paid)
            return None
        return answer

    def put(self, key: str, answer: Answer) -> None:
        try:
            self._database.put(self._prefix + key, answer)
        except _FAULTS as error:
            self._cache.meet(error, paid=self._paid)

    def claim(self, *keys: str) -> AbstractContextManager[None]:
        return claim(self._claims, [self._prefix + key for key in keys])


def _key_on_shelf(key: str) -> str:
    """What follows the fingerprint, whose name may have a slash in it, but which ends in a hash."""
    return _FINGERPRINT.sub("", key, count=1)


def _is_damage(error: Exception) -> bool:
    """Every other fault has a subclass of its own."""
    return type(error) is sqlite3.DatabaseError
