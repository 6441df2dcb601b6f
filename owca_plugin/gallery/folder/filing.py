"""Adds a grouping to a gallery, without undoing anything that the user has done there."""

from __future__ import annotations

import itertools
import json
import os
import uuid
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from owca_plugin.face import Face, Track, digest
from owca_plugin.files import DRAFTS, is_same, real_path
from owca_plugin.gallery.folder.copy import Copy, Photo, copy_of, variants
from owca_plugin.gallery.folder.index import (
    DELETED,
    FORGOTTEN,
    FolderIdentity,
    GalleryIndex,
    commonest,
    folder_note,
    is_person,
)
from owca_plugin.gallery.folder.layout import (
    MARKER,
    NUMBERED,
    UNSORTED,
    can_name_a_folder,
    composed,
    is_unnamed,
    make_person_folder,
    marker_of,
    person_folders,
)
from owca_plugin.gallery.folder.manifest import FORMAT, Manifest

if TYPE_CHECKING:
    from owca_plugin.grouping.result import Grouping, Person

DEFAULT_MIN_SIZE = 2
LASTING = 1.0
"""Seconds of video that earn a folder. A false detection or a glimpse lasts a frame or two."""


class Filer:
    """One run's additions to a gallery."""

    def __init__(
        self, manifest: Manifest, result: Grouping, min_size: int, only_best: bool, portraits: bool
    ) -> None:
        self._manifest, self._result = manifest, result
        self._min_size, self._only_best, self._portraits = min_size, only_best, portraits
        self._is_from_here = bool(result.gallery and is_same(Path(result.gallery), manifest.folder))
        self._seen: dict[str, FolderIdentity] = result.gallery_folders if self._is_from_here else {}
        """The folders that the result's names stood for when it was made."""
        faces = [face for person in result.people for t in person.tracks for face in t.faces]
        self._index = GalleryIndex(manifest, faces)
        if self._name_numbered_folders():
            self._index = GalleryIndex(manifest, faces)
        self._folders = _PersonFolders(self._index)
        self._held: set[tuple[str, str]] = set()
        """The location and hash of each of this result's pictures that is in the gallery."""

    def file(self) -> int:
        """Name the people, copy what is new, and count the result's pictures that are there."""
        index, result = self._index, self._result
        now = {name: index.name_of(folder) for name, folder in self._seen.items()}
        self._explain_pictures(now)
        for name in set(filter(is_person, index.locations.values())) & {*index.listing.folders}:
            with suppress(PermissionError, FileNotFoundError):  # a marker only helps to find it
                self._folders.open(name)
        self._manifest.drop_missing_files()
        index.save()
        for person in result.people:
            self._file_person(person, now)
        index.records.save()
        for name in index.spare_copies():
            self._manifest.remove_unchanged(name)
        result.gallery = str(real_path(index.root))
        result.gallery_folders = self._folders.identities()
        return len(self._held)

    def _name_numbered_folders(self) -> bool:
        """Give `person-002` the name that its person's photos turned out to carry."""
        is_renamed = False
        for name, seen in self._seen.items():
            old = self._index.name_of(seen)
            if old and old == seen.name and is_unnamed(old) and self._is_free(name):
                for folder in self._index.listing.folders.get(old, ()):
                    folder.rename(folder.with_name(name))
                    is_renamed = True
        return is_renamed

    def _is_free(self, name: str) -> bool:
        """Whether it can name a new folder. Another gallery's number means nothing here."""
        is_plain = can_name_a_folder(name) and not is_unnamed(name)
        is_taken = name in self._index.listing.files or os.path.lexists(self._index.root / name)
        return is_plain and not is_taken

    def _explain_pictures(self, now: dict[str, str | None]) -> None:
        """Note which face the user meant, for each picture that they put in a folder themselves."""
        shown: defaultdict[str, dict[str, tuple[Face, Person]]] = defaultdict(dict)
        for person in self._result.people:
            for face in (face for track in person.tracks for face in track.faces):
                shown[Photo.of(face).key][face.key] = face, person
        for key, names in self._index.unexplained.items():
            for name, (face, person) in itertools.product(names, shown[key].values()):
                if len(shown[key]) == 1 or now.get(person.name or "") == name:
                    self._index.explain(face, name)

    def _file_person(self, person: Person, now: dict[str, str | None]) -> None:
        tracks = [*person.tracks, *(person.earlier if self._is_from_here else ())]
        locations = {track: self._index.location_of_track(track) for track in tracks}
        locations = {t: each for t, each in locations.items() if each not in (DELETED, FORGOTTEN)}
        if person.name in now and now[person.name] is None:
            self._note_as_deleted([t for t, location in locations.items() if location is None])
            locations = {}
        person.name = self._name_for(person, locations, now) if locations else None
        faces = [
            (face, location if location and is_person(location) else person.name or UNSORTED)
            for track, location in locations.items()
            for face in track.faces
        ]
        best = set(person.best)
        # Copies first: a face that has none is found again by its folder's pictures.
        for face, location in faces:
            if face in best or (face.time is None and not self._only_best):
                self._copy(face, location)
        for face, location in faces:
            self._note_without_copy(face, location)
        person.name = person.name and self._folders.present_name(person.name)

    def _name_for(
        self, person: Person, locations: dict[Track, str | None], now: dict[str, str | None]
    ) -> str | None:
        if person.name in now:
            return now[person.name]
        if name := commonest(Counter(filter(is_person, locations.values()))):
            return name
        if name := composed(person.name or ""):
            is_known = not is_unnamed(name) and self._folders.has(name)
            if is_known or self._is_free(name):
                return name
        return self._folders.next_number() if self._earns_a_folder(list(locations)) else None

    def _earns_a_folder(self, tracks: list[Track]) -> bool:
        # Times are rounded to milliseconds, and their difference is not exact.
        if any(round((track.end or 0) - (track.start or 0), 3) >= LASTING for track in tracks):
            return True
        videos = [track for track in tracks if track.faces[0].time is not None]
        stills = [face for track in tracks for face in track.faces if face.time is None]
        find = self._index.records.find
        photos = {r.photo if (r := find(face)) else Photo.of(face).key for face in stills}
        return len(videos) + len(photos) >= self._min_size

    def _copy(self, face: Face, location: str) -> None:
        index = self._index
        record, old = index.records.find(face), index.location_of(face)
        if old in (DELETED, FORGOTTEN):
            return
        if record and record.copy and old and (old != UNSORTED or location == UNSORTED):
            self._held.add((old, record.copy))
            return
        is_portrait = index.records.is_portrait(Photo.of(face).key)  # its original has gone
        wants_portrait = (self._portraits or location == UNSORTED) and not is_portrait
        if not (copy := copy_of(face, portrait=wants_portrait)):
            return
        copy = copy._replace(is_portrait=copy.is_portrait or is_portrait)
        record = index.records.find_or_add(face)
        if old == UNSORTED and record.is_portrait and record.file:
            self._folders.release(record.file)  # the portrait is about to go
        index.records.set_copy(record, copy.key, is_portrait=copy.is_portrait)
        index.locations[record] = location
        while location not in index.pictures[copy.key]:
            if not (opened := self._folders.open(location)):
                record.folder = index.locations[record] = DELETED
                return
            folder, marker = opened
            path = self._folders.new_path(folder, copy)
            notes = {"faces": replace(record, folder=marker, file=path.name).notes()}
            if location == UNSORTED:  # only there is a copy ever removed
                notes["files"] = {f"{UNSORTED}/{path.name}": copy.note()}
            try:
                self._manifest.write(path, copy.data, notes, copy.modified)
                index.pictures[copy.key][location] = path
            except FileNotFoundError:
                if folder.is_dir():  # else the user has just renamed it, and `open` will find it
                    raise
        record.folder = self._folders.marker(location)
        record.file = index.pictures[copy.key][location].name
        self._held.add((location, copy.key))

    def _note_without_copy(self, face: Face, location: str) -> None:
        """Remember the face, so that deleting its folder is for good."""
        index = self._index
        record, old = index.records.find(face), index.location_of(face)
        is_settled = (record and record.copy) or old in (DELETED, FORGOTTEN)
        if not is_settled and (marker := self._folders.marker(location)):
            record = index.records.find_or_add(face)
            record.folder, index.locations[record] = marker, location

    def _note_as_deleted(self, tracks: list[Track]) -> None:
        """Their person's folder went during the run, and must not come back under a number."""
        for face in (face for track in tracks for face in track.faces):
            record = self._index.records.find_or_add(face)
            record.folder = self._index.locations[record] = DELETED


class _PersonFolders:
    """The folders to write to. The user may rename or delete one at any moment."""

    def __init__(self, index: GalleryIndex) -> None:
        self._index, self._root, self._manifest = index, index.root, index.manifest
        self._paths = {name: folders[0] for name, folders in index.listing.folders.items()}
        self._markers = {name: index.marker_of(name) for name in self._paths}
        self._gone: set[str] = set()
        self._taken = {
            composed(path.name).casefold(): key
            for key, paths in index.pictures.items()
            for path in paths.values()
        }
        names = [*self._paths, *(note["name"] for note in self._manifest.notes["folders"].values())]
        # A number is never used twice, so that no new person is mistaken for a deleted one.
        used = [int(match[1]) for name in names if (match := NUMBERED.fullmatch(name))]
        self._numbers = itertools.count(max(used, default=0) + 1)

    def has(self, name: str) -> bool:
        return name in self._paths or name in self._index.listing.files

    def next_number(self) -> str:
        names = (f"person-{number:03}" for number in self._numbers)
        return next(name for name in names if not os.path.lexists(self._root / name))

    def marker(self, name: str) -> str:
        return UNSORTED if name == UNSORTED else self._markers.get(name) or ""

    def present_name(self, name: str) -> str | None:
        if name in self._gone:
            return None
        return composed(self._paths[name].name) if name in self._paths else name

    def identities(self) -> dict[str, FolderIdentity]:
        """For a result that is copied here again."""
        pictures = defaultdict(set)
        for key, holders in self._index.pictures.items():
            if len(holders) == 1:
                pictures[next(iter(holders))].add(key)
        return {
            now: FolderIdentity(now, self._markers.get(name), frozenset(pictures[name]))
            for name in {**self._index.listing.files, **self._paths}
            if (now := self.present_name(name))
        }

    def open(self, name: str) -> tuple[Path, str] | None:
        """Its path and marker. It is made if it is new, and gives None if it has been deleted."""
        if name == UNSORTED:
            (self._root / UNSORTED).mkdir(exist_ok=True)
            return self._root / UNSORTED, UNSORTED
        if name not in self._paths:
            self._paths[name] = make_person_folder(self._root, name)
        if name not in self._gone and not self._follow(name):
            self._gone.add(name)
        if name in self._gone:
            return None
        if not self._markers.get(name):
            content = json.dumps({"format": FORMAT, "id": uuid.uuid4().hex}).encode()
            notes = {"folders": {digest(content): folder_note(name)}}
            self._manifest.write(self._paths[name] / MARKER, content, notes)
            self._markers[name] = digest(content)
        return self._paths[name], self.marker(name)

    def new_path(self, folder: Path, copy: Copy) -> Path:
        """No subfolder, and no name that another picture has, so that any two folders can merge."""
        for name in variants(copy.name.replace("/", "_").lstrip(".")):
            is_free = self._taken.setdefault(composed(name).casefold(), copy.key) == copy.key
            if is_free and not os.path.lexists(folder / name):
                break
        return folder / name

    def release(self, file_name: str) -> None:
        self._taken.pop(composed(file_name).casefold(), None)

    def _follow(self, name: str) -> bool:
        path, marker = self._paths[name], self._markers.get(name)
        if path.is_dir() and (not marker or marker_of(path) == marker):
            return True
        for folder in person_folders(self._root) if marker else ():
            if any(marker_of(each.parent) == marker for each in folder.rglob(MARKER)):
                self._paths[name], self._markers[name] = folder, marker_of(folder)
                for draft in folder.rglob(DRAFTS):  # one that was being written went along
                    draft.unlink()
                return True
        return False
