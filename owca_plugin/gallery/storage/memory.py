"""A gallery that lasts as long as its process."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from owca_plugin.face import Box, Face
from owca_plugin.forks import Lock
from owca_plugin.gallery.storage.base import Changes, Entry, Storage
from owca_plugin.gallery.storage.portrait import Portrait, encode_portrait
from owca_plugin.inputs.origins import holding_pixels


class MemoryStorage(Storage):
    """It also mirrors the people of a folder or a table."""

    def __init__(self) -> None:
        self._entries: dict[str, Entry] = {}
        self._by_key: dict[str, dict[str, Entry]] = {}
        self._by_name: dict[str, dict[str, Entry]] = {}
        self._erased: dict[str, list[tuple[str, Box | None]]] = {}
        """For each hash of a photo's pixels, the key and box of each face that was erased."""
        self._added: dict[str, Entry] = {}
        self._removed: list[str] = []
        self._lock = Lock()

    def changes(self) -> Changes:
        with self._lock:
            added, removed, self._added, self._removed = self._added, self._removed, {}, []
        unnamed = [id for id, entry in added.items() if entry.name is None]
        return Changes(removed, unnamed, [each for each in added.values() if each.name is not None])

    def get(self, ids: Sequence[str]) -> dict[str, Entry]:
        with self._lock:
            return {id: self._entries[id] for id in ids if id in self._entries}

    def with_key(self, key: str) -> list[Entry]:
        with self._lock:
            return list(self._by_key.get(key, {}).values())

    def people(self) -> dict[str, list[Face]]:
        with self._lock:
            return {name: [e.face for e in own.values()] for name, own in self._by_name.items()}

    def set_people(self, people: Mapping[str, Sequence[Face]]) -> None:
        """Let these be all of their faces. It is one change, so that nobody sees half a rename."""
        with self._lock:
            for name, faces in people.items():
                self._remove(self._by_name.get(name, ()))
                self._add(Entry(face, name) for face in faces)

    def enrol(self, name: str, face: Face, picture: Any) -> Face:
        entry = Entry.named(name, holding_pixels(face))  # an upload is often deleted soon after
        self.mirror(entry)
        return entry.face

    def mirror(self, entry: Entry) -> None:
        """Add a face whose pixels are kept elsewhere."""
        with self._lock:
            self._add([entry])

    def put_photo(self, key: str, entries: Sequence[Entry]) -> list[Entry]:
        entries = [replace(entry, face=_as_portrait(entry.face)) for entry in entries]
        with self._lock:
            kept = [
                entry
                for entry in entries
                if not entry.is_among([box for _, box in self._erased.get(entry.picture, ())])
            ]
            self._remove(id for id, old in self._by_key.get(key, {}).items() if old.name is None)
            self._add(kept)
        return kept

    def erase_unnamed(self, entries: Sequence[Entry]) -> None:
        with self._lock:
            for entry in entries:
                self._erased.setdefault(entry.picture, []).append((entry.key, entry.face.box))
            self._remove(entry.id for entry in entries)

    def remove_person(self, name: str) -> list[Path]:
        self.set_people({name: []})
        return []

    def remove_photo(self, key: str) -> None:
        with self._lock:
            self._remove(self._by_key.get(key, ()))
            left = {p: [n for n in notes if n[0] != key] for p, notes in self._erased.items()}
            self._erased = {picture: notes for picture, notes in left.items() if notes}

    def clear(self) -> None:
        with self._lock:
            self._remove(self._entries)
            self._erased.clear()

    def _add(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            if (id := entry.id) not in self._entries:
                self._entries[id] = self._added[id] = entry
                for groups, label in self._groups_of(entry):
                    groups.setdefault(label, {})[id] = entry

    def _remove(self, ids: Iterable[str]) -> None:
        for id in list(ids):
            if entry := self._entries.pop(id, None):
                self._added.pop(id, None)
                self._removed.append(id)
                for groups, label in self._groups_of(entry):
                    del groups[label][id]
                    if not groups[label]:
                        del groups[label]

    def _groups_of(self, entry: Entry) -> list[tuple[dict[str, dict[str, Entry]], str]]:
        by_name = [] if entry.name is None else [(self._by_name, entry.name)]
        return [(self._by_key, entry.key), *by_name]


def _as_portrait(face: Face) -> Face:
    data = encode_portrait(face)
    return replace(face, origin=Portrait(data)) if data else face
