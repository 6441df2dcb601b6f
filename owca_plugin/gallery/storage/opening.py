"""Chooses a gallery's storage from the place that the user names."""

from __future__ import annotations

import json
import logging
from functools import partial
from pathlib import Path
from urllib.parse import quote

from owca_plugin.face import Face, Loaded, Retention
from owca_plugin.files import PathLike, is_database_address, local_path, real_path
from owca_plugin.gallery.enrolment import read_gallery
from owca_plugin.gallery.storage.base import Storage
from owca_plugin.gallery.storage.engines import PostgresEngine, SqliteEngine
from owca_plugin.gallery.storage.folder import PHOTOS, FolderStorage
from owca_plugin.gallery.storage.memory import MemoryStorage
from owca_plugin.gallery.storage.sql import SqlStorage
from owca_plugin.inputs.reader import Reading
from owca_plugin.oracle.oracle import Oracle
from owca_plugin.run import Run

logger = logging.getLogger(__name__)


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


def lasting_name(where: PathLike | None, name: str | None, oracle: Oracle) -> str | None:
    """What tells a gallery from the others that use a cache. One in memory has no such name."""
    if where is None:
        return None
    place = "database" if is_database_address(where) else str(real_path(gallery_path(where)))
    return json.dumps([place, oracle.account, name])


def gallery_path(where: PathLike) -> Path:
    return local_path(where, "a gallery must be a folder, a table or a postgresql:// address")


def stored_retention(oracle: Oracle) -> Retention:
    """A gallery keeps the free vectors itself. The cache sees that paid ones are bought once."""
    return Retention.EVERYTHING if oracle.distances.pays_per_face else Retention.DISTANCES


def _free_models(oracle: Oracle) -> list[str]:
    embedders = (each.provider for each in oracle.distances.free_embeddings(oracle.ledger))
    return [fingerprint for each in embedders if (fingerprint := each.fingerprint())]


def _as_folder_name(text: str) -> str:
    """No two texts give the same name, even where case is ignored, and none leaves its parent."""
    escaped = (f"%{ord(c):02X}" if c == "." or "A" <= c <= "Z" else quote(c, safe="") for c in text)
    return "".join(escaped)
