"""A gallery in the tables of a database, which any number of processes can share.

Each change raises the gallery's version, and stamps the rows that it touches with that. So one
small query tells a process whether it is up to date, and a second what it has missed. The row of
an erased face stays for that purpose, with nothing in it but a hash.
"""

from __future__ import annotations

import json
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np
import orjson

from owca_plugin.errors import InputError
from owca_plugin.face import Face, FacePixels, Landmarks, Retention, digest
from owca_plugin.gallery.storage.base import Changes, Entry, Storage
from owca_plugin.gallery.storage.portrait import Portrait, encode_portrait
from owca_plugin.oracle.stores.embeddings import decoded, encoded

T = TypeVar("T")
Query: TypeAlias = Callable[..., list[tuple[Any, ...]]]
"""Gives the rows of a statement, with a value for each `?` in it. `= ANY(?)` takes a list."""

FORMAT = 1
TABLES = """
CREATE TABLE owca_galleries (gallery text PRIMARY KEY, generation text NOT NULL,
    version bigint NOT NULL, evidence text NOT NULL);
CREATE TABLE owca_faces (face text PRIMARY KEY, gallery text NOT NULL, version bigint NOT NULL,
    photo text, person text, details text, portrait bytea);
CREATE INDEX owca_faces_by_version ON owca_faces (gallery, version);
CREATE INDEX owca_faces_by_photo ON owca_faces (photo);
CREATE INDEX owca_faces_by_person ON owca_faces (person) WHERE person IS NOT NULL;
CREATE TABLE owca_erased (picture text, photo text, box text, gallery text NOT NULL,
    PRIMARY KEY (picture, photo, box));
CREATE INDEX owca_erased_by_photo ON owca_erased (photo)"""
"""Each value of face, photo, person and picture starts with its gallery's hash. So one column's
index finds a row, even while the planner has no statistics of a table that has just been filled."""

# It also locks the gallery's row, so changes commit in the order of their versions.
_NEXT_VERSION = """INSERT INTO owca_galleries VALUES (?, ?, 1, '') ON CONFLICT (gallery)
    DO UPDATE SET version = owca_galleries.version + 1 RETURNING version"""
_INSERT = """INSERT INTO owca_faces VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (face)
    DO UPDATE SET version = excluded.version, photo = excluded.photo, person = excluded.person,
        details = excluded.details, portrait = excluded.portrait
    WHERE owca_faces.details IS NULL"""
_ERASE = """UPDATE owca_faces
    SET version = ?, photo = NULL, person = NULL, details = NULL, portrait = NULL WHERE """
_SELECT = "SELECT face, photo, person, details FROM owca_faces WHERE details IS NOT NULL AND "
_IDS_AT_ONCE = 2000


class Engine(Protocol):
    """A database that has `TABLES`. Its methods raise `StoreError`."""

    def read(self, statement: str, *values: object) -> list[tuple[Any, ...]]: ...

    def write(self, work: Callable[[Query], T]) -> T:
        """Run `work` in a transaction. It may be run again, if its connection is lost."""


class SqlStorage(Storage):
    """One gallery among those of a database.

    Args:
        owner: Tells it from the others.
        models: Gives the fingerprints of the models whose vectors are worth keeping.
        retention: What the cache may hold about its faces.
    """

    def __init__(
        self,
        engine: Engine,
        owner: tuple[str | None, ...],
        models: Callable[[], list[str]],
        retention: Retention,
    ) -> None:
        self._engine, self._models, self._retention = engine, models, retention
        self._gallery = _gallery_hash(owner)
        self._generation, self._version = "", 0
        """A gallery that is cleared begins a new generation, and counts its versions anew."""
        self._ids: set[str] = set()

    def changes(self) -> Changes:
        statement = "SELECT generation, version FROM owca_galleries WHERE gallery = ?"
        generation, version = next(iter(self._engine.read(statement, self._gallery)), ("", 0))
        if (generation, version) == (self._generation, self._version):
            return Changes([], [], [])
        # A lower version means that a backup was restored.
        is_anew = generation != self._generation or version < self._version
        rows = self._engine.read(
            """SELECT substr(face, ?), photo IS NOT NULL, person IS NOT NULL FROM owca_faces
            WHERE gallery = ? AND version > ? ORDER BY version, face""",
            len(self._gallery) + 1,
            self._gallery,
            0 if is_anew else self._version,
        )
        removed = list(self._ids) if is_anew else [id for id, exists, _ in rows if not exists]
        unnamed = [id for id, exists, is_named in rows if exists and not is_named]
        named = self.get([id for id, _, is_named in rows if is_named])
        self._ids.difference_update(removed)
        self._ids.update(unnamed, named)
        self._generation, self._version = generation, version
        return Changes(removed, unnamed, list(named.values()))

    def get(self, ids: Sequence[str]) -> dict[str, Entry]:
        found: dict[str, Entry] = {}
        for start in range(0, len(ids), _IDS_AT_ONCE):
            rows = [self._own(id) for id in ids[start : start + _IDS_AT_ONCE]]
            found |= self._select("face = ANY(?)", rows)
        return {id: found[id] for id in ids if id in found}

    def with_key(self, key: str) -> list[Entry]:
        return list(self._select("photo = ?", self._own(key)).values())

    def enrol(self, name: str, face: Face, picture: Any) -> Face:
        row = self._row(entry := Entry.named(name, face))
        self._change(lambda query, version: self._insert(query, version, row))
        return entry.face

    def put_photo(self, key: str, entries: Sequence[Entry]) -> list[Entry]:
        rows = {entry: self._row(entry) for entry in entries}

        def put(query: Query, version: int) -> list[Entry]:
            picture = self._own(entries[0].picture if entries else "")
            notes = query("SELECT box FROM owca_erased WHERE picture = ?", picture)
            erased = [json.loads(box) for (box,) in notes]
            kept = [entry for entry in entries if not entry.is_among(erased)]
            # The faces that are there already stay as they are, so that a retry costs no room.
            same = [rows[entry][0] for entry in kept]
            others = "photo = ? AND person IS NULL AND NOT face = ANY(?)"
            query(_ERASE + others, version, self._own(key), same)
            for entry in kept:
                self._insert(query, version, rows[entry])
            return kept

        return self._change(put)

    def erase_unnamed(self, entries: Sequence[Entry]) -> None:
        def erase(query: Query, version: int) -> None:
            for entry in entries:
                query(_ERASE + "face = ?", version, self._own(entry.id))
                note = self._own(entry.picture), self._own(entry.key), json.dumps(entry.face.box)
                statement = "INSERT INTO owca_erased VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"
                query(statement, *note, self._gallery)

        if entries:
            self._change(erase)

    def remove_person(self, name: str) -> list[Path]:
        self._change(lambda query, version: query(_ERASE + "person = ?", version, self._own(name)))
        return []

    def remove_photo(self, key: str) -> None:
        def remove(query: Query, version: int) -> None:
            query(_ERASE + "photo = ?", version, self._own(key))
            query("DELETE FROM owca_erased WHERE photo = ?", self._own(key))

        if self._exists():
            self._change(remove)

    def clear(self) -> None:
        def clear(query: Query, version: int) -> None:
            for table in ("owca_faces", "owca_erased", "owca_galleries"):
                query(f"DELETE FROM {table} WHERE gallery = ?", self._gallery)

        if self._exists():
            self._change(clear)

    def keep_embeddings(self, entries: Sequence[Entry]) -> None:
        """The other models' vectors stay, for the machines that still use those."""
        models = self._models()
        changed = {
            self._own(entry.id): _details(entry, [*origin.models, *models])
            for entry in entries
            if isinstance(origin := entry.face.origin, _StoredPortrait)
            if any(each not in origin.models for each in models if each in entry.face.embeddings)
        }

        def update(query: Query, version: int) -> None:
            statement = "UPDATE owca_faces SET details = ? WHERE face = ? AND details IS NOT NULL"
            for row, details in changed.items():
                query(statement, details, row)

        if changed:
            self._change(update)

    def _exists(self) -> bool:
        statement = "SELECT 1 FROM owca_galleries WHERE gallery = ?"
        return bool(self._engine.read(statement, self._gallery))

    def _change(self, work: Callable[[Query, int], T]) -> T:
        def versioned(query: Query) -> T:
            return work(query, query(_NEXT_VERSION, self._gallery, uuid.uuid4().hex)[0][0])

        return self._engine.write(versioned)

    def _own(self, text: str) -> str:
        return self._gallery + text

    def _row(self, entry: Entry) -> tuple[Any, ...]:
        person = None if entry.name is None else self._own(entry.name)
        details, portrait = _details(entry, self._models()), encode_portrait(entry.face)
        return self._own(entry.id), self._own(entry.key), person, details, portrait

    def _insert(self, query: Query, version: int, row: tuple[Any, ...]) -> None:
        query(_INSERT, row[0], self._gallery, version, *row[1:])

    def _select(self, condition: str, value: object) -> dict[str, Entry]:
        entries, start = {}, len(self._gallery)
        for row, photo, person, text in self._engine.read(_SELECT + condition, value):
            details = orjson.loads(text)
            embeddings = {model: decoded(each) for model, each in details["embeddings"].items()}
            vector, box, landmarks = details["vector"], details["box"], details["landmarks"]
            face = Face(
                id=details["id"],
                key=details["key"],
                source=photo[start:],
                vector=None if vector is None else np.array(vector),
                box=box and tuple(box),
                landmarks=landmarks and tuple(landmarks),
                sharpness=details["sharpness"],
                origin=None if vector else _StoredPortrait(self._engine, row, tuple(embeddings)),
                retention=self._retention,
                embeddings={model: each for model, each in embeddings.items() if each},
            )
            entries[row[start:]] = Entry(face, person and person[start:], details["picture"])
        return entries


class EvidenceColumn:
    """The evidence for `agreement`, in its gallery's own row."""

    def __init__(self, engine: Engine, owner: tuple[str | None, ...]) -> None:
        self._engine, self._gallery = engine, _gallery_hash(owner)

    def read(self) -> str:
        statement = "SELECT evidence FROM owca_galleries WHERE gallery = ?"
        return "".join(text for (text,) in self._engine.read(statement, self._gallery))

    def update(self, change: Callable[[str], str]) -> None:
        """A gallery that was cleared just now has no row, and gets none."""

        def rewrite(query: Query) -> None:
            lock = "SELECT evidence FROM owca_galleries WHERE gallery = ? FOR UPDATE"
            for (text,) in query(lock, self._gallery):
                statement = "UPDATE owca_galleries SET evidence = ? WHERE gallery = ?"
                query(statement, change(text), self._gallery)

        self._engine.write(rewrite)


@dataclass(frozen=True, slots=True)
class _StoredPortrait:
    """Fetches a face's pixels when a provider needs them."""

    engine: Engine
    row: str
    models: tuple[str, ...]
    """Those whose vectors the row held when it was read."""

    def cutout(self, landmarks: Landmarks | None) -> FacePixels:
        statement = "SELECT portrait FROM owca_faces WHERE face = ? AND portrait IS NOT NULL"
        if not (found := self.engine.read(statement, self.row)):
            raise InputError("the face has been removed from its gallery")
        return Portrait(found[0][0]).cutout(landmarks)


def _gallery_hash(owner: tuple[str | None, ...]) -> str:
    return digest(json.dumps(owner).encode())[:24]


def _details(entry: Entry, models: Sequence[str]) -> str:
    face = entry.face
    details = {
        "id": face.id,
        "key": face.key,
        "picture": entry.picture,
        "box": face.box,
        "landmarks": face.landmarks,
        "sharpness": face.sharpness,
        "vector": None if face.vector is None else face.vector.tolist(),
        "embeddings": {m: encoded(face.embeddings[m]) for m in models if m in face.embeddings},
    }
    return json.dumps(details, separators=(",", ":"))
