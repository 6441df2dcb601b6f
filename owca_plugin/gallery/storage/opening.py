"""Chooses a gallery's storage from the place that the user names."""

from __future__ import annotations

import json
import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import quote

from owca_plugin.face import Face, Loaded, Retention, digest
from owca_plugin.files import PathLike, is_database_address, local_path, real_path
from owca_plugin.gallery.enrolment import read_gallery
from owca_plugin.gallery.storage.base import Storage
from owca_plugin.gallery.storage.engines import PostgresEngine, SqliteEngine
from owca_plugin.gallery.storage.folder import PHOTOS, FolderStorage
from owca_plugin.gallery.storage.memory import MemoryStorage
from owca_plugin.gallery.storage.sql import EvidenceColumn, SqlStorage
from owca_plugin.inputs.reader import Reading
from owca_plugin.oracle.oracle import Oracle
from owca_plugin.oracle.stores.answer_store import AnswerStore, NoStore
from owca_plugin.oracle.stores.evidence import EvidenceStore
from owca_plugin.run import Run

logger = logging.getLogger(__name__)

_LONGEST_NAME = 127
"""A gallery's name and its account's must fit the 255 bytes of a folder's name together."""


def open_storage(
    where: PathLike | None,
    name: str | None,
    oracle: Oracle,
    reading: Reading,
    refresh_every: float | None,
) -> tuple[Storage, Loaded[Face]]:
    """The storage, with what it took to read the files of a folder or a table."""
    in_tables = partial(
        SqlStorage, models=partial(_free_models, oracle), retention=stored_retention(oracle)
    )
    nothing: Loaded[Face] = Loaded()
    nothing.ledger = oracle.new_ledger()
    if where is None:
        return MemoryStorage(), nothing
    if is_database_address(where):
        return in_tables(PostgresEngine(str(where)), (oracle.account, name)), nothing
    if (path := gallery_path(where)).is_file():
        found, table = read_gallery(path, Run(oracle), reading), MemoryStorage()
        table.set_people(found.people)
        return table, found.read
    if name is not None:
        path /= "@".join(_as_folder_name(part) for part in (name, oracle.account) if part)
    elif not path.exists():
        logger.warning("the gallery %s doesn't exist yet, so it knows nobody", path)
    unnamed = in_tables(SqliteEngine(path / PHOTOS), ())
    folder = FolderStorage(path, unnamed, oracle, reading, refresh_every)
    return folder, folder.look(reading)


def open_evidence(where: PathLike | None, name: str | None, oracle: Oracle) -> EvidenceStore:
    """A database keeps its galleries' evidence. A folder may be read-only, so the cache does."""
    if is_database_address(where):
        return EvidenceStore(EvidenceColumn(PostgresEngine(str(where)), (oracle.account, name)))
    if where is None or not oracle.stores.settings["cache"]:
        return EvidenceStore()
    gallery = json.dumps([str(real_path(gallery_path(where))), oracle.account, name])
    return EvidenceStore(_TextInCache(oracle, digest(gallery.encode())))


def gallery_path(where: PathLike) -> Path:
    return local_path(where, "a gallery must be a folder, a table or a postgresql:// address")


def stored_retention(oracle: Oracle) -> Retention:
    """A gallery keeps the free vectors itself. The cache sees that paid ones are bought once."""
    return Retention.EVERYTHING if oracle.distances.pays_per_face else Retention.DISTANCES


@dataclass(frozen=True, slots=True)
class _TextInCache:
    oracle: Oracle
    key: str

    def read(self) -> str:
        return str(self._store().get(self.key) or "")

    def update(self, change: Callable[[str], str]) -> None:
        with self._store().lock(self.key):
            self._store().put(self.key, change(self.read()))

    def _store(self) -> AnswerStore:
        cache = self.oracle.stores.cache  # there is none while a recording is replayed
        return cache.answers("agreement", paid=True) if cache else NoStore()


def _free_models(oracle: Oracle) -> list[str]:
    embedders = (each.provider for each in oracle.distances.free_embeddings(oracle.ledger))
    return [fingerprint for each in embedders if (fingerprint := each.fingerprint())]


def _as_folder_name(text: str) -> str:
    """No two texts give the same name, even where case is ignored, and none leaves its parent."""
    escaped = (f"%{ord(c):02X}" if c == "." or "A" <= c <= "Z" else quote(c, safe="") for c in text)
    name = "".join(escaped)
    return name if len(name) <= _LONGEST_NAME else f"{name[:80]}+{digest(name.encode())}"
