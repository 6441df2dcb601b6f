"""Adds a grouping to a gallery, without undoing anything that the user has done there."""

from __future__ import annotations

import itertools
import json
import os
import uuid
from collections import Counter, defaultdict
from pathlib import Path
from typing import TYPE_CHECKING

from owca_plugin.face import Face, Track, digest
from owca_plugin.files import is_same, real_path
from owca_plugin.gallery.folder.copy import Copy
from owca_plugin.gallery.folder.index import NUMBERED, REMOVED, Places, folder_note, is_person
from owca_plugin.gallery.folder.layout import MARKER, UNSORTED, is_person_name, marker_of
from owca_plugin.gallery.folder.managed import FORMAT, ManagedFolder

if TYPE_CHECKING:
    from owca_plugin.grouping.result import Grouping, Person

DEFAULT_MIN_SIZE = 2
LASTING = 1.0
"""Seconds of video that earn a folder. A false detection or a glimpse lasts a frame or two."""


class Filer:
    """One run's additions to a gallery."""

    def __init__(self, root: ManagedFolder, min_size: int, only_best: bool) -> None:
        self._root, self._min_size, self._only_best = root, min_size, only_best
        self._places = Places(root)
        self._markers: dict[str, bytes] = {}
        """Those that are still to be written, by folder."""
        self._homes = {UNSORTED: UNSORTED}
        self._held: set[tuple[str, str | None]] = set()
        """The folder and hash of each of this result's pictures that is in the gallery."""
        names = [*self._places.people, *(note["name"] for note in root.notes["folders"].values())]
        # A number is never used twice, so that no new person is mistaken for a deleted one.
        used = [int(match[1]) for name in names if (match := NUMBERED.fullmatch(name))]
        self._numbers = itertools.count(max(used, default=0) + 1)

    def file(self, result: Grouping) -> int:
        """Name the people, copy what is new, and count the result's pictures that are there."""
        is_named = result.gallery is not None and is_same(Path(result.gallery), self._root.path)
        result.gallery = str(real_path(self._root.path))
        self._explain_pictures(result.people, is_named)
        for person in result.people:
            self._file_person(person, is_named)
        self._tidy_unsorted()
        return len(self._held)

    def _explain_pictures(self, people: list[Person], is_named: bool) -> None:
        """Note which face the user meant, for each picture that they put in a folder themselves."""
        shown: defaultdict[str, dict[str, tuple[Face, Person]]] = defaultdict(dict)
        for person in people:
            for face in (face for track in person.tracks for face in track.faces):
                shown[Copy.of(face).key][face.key] = face, person
        for key, names in self._places.unexplained.items():
            for name, (face, person) in itertools.product(names, shown[key].values()):
                if len(shown[key]) == 1 or (is_named and person.name == name):
                    self._places.explain(face, name)

    def _file_person(self, person: Person, is_named: bool) -> None:
        tracks = [*person.tracks, *(person.earlier if is_named else ())]
        places = {track: self._places.of_track(track) for track in tracks}
        places = {track: place for track, place in places.items() if place != REMOVED}
        if not (is_named and person.name in self._places.people):
            votes = Counter(filter(is_person, places.values()))
            person.name = max(votes, key=votes.__getitem__, default=self._usable(person.name))
        if not places:
            person.name = None  # the user deleted them
        elif person.name is None and self._earns_a_folder(list(places)):
            names = (f"person-{number:03}" for number in self._numbers)
            person.name = next(n for n in names if not os.path.lexists(self._root.path / n))
        faces = [
            (face, place if place and is_person(place) else person.name or UNSORTED)
            for track, place in places.items()
            for face in track.faces
        ]
        best = set(person.best)
        # Copies first: a face that has none is found again by its folder's pictures.
        for face, folder in faces:
            if face in best or (face.time is None and not self._only_best):
                self._copy(face, folder)
        for face, folder in faces:
            self._note(face, folder)

    def _usable(self, name: str | None) -> str | None:
        """A known person's name can be their folder's. Another gallery's number means nothing."""
        if not name or NUMBERED.fullmatch(name) or not is_person_name(name):
            return None
        return (
            name
            if name in self._places.people or not os.path.lexists(self._root.path / name)
            else None
        )

    def _earns_a_folder(self, tracks: list[Track]) -> bool:
        # Times are rounded to milliseconds, and their difference is not exact.
        if any(round((track.end or 0) - (track.start or 0), 3) >= LASTING for track in tracks):
            return True
        videos = [track for track in tracks if track.faces[0].time is not None]
        stills = [face for track in tracks for face in track.faces if face.time is None]
        photos = {(self._places.filing_of(face) or Copy.of(face)).key for face in stills}
        return len(videos) + len(photos) >= self._min_size

    def _copy(self, face: Face, folder: str) -> None:
        if old := self._places.filing_of(face):
            if (place := self._places.places[old]) == REMOVED:
                return
            if old.hash and (place != UNSORTED or folder == UNSORTED):
                self._held.add((place, old.hash))
                return
        copy = Copy.of(face)
        if (data := copy.content()) is None:
            return
        content_hash, top = digest(data), self._root.path / folder
        holders = self._places.pictures[content_hash]
        path = holders.get(folder) or self._root.free_path(top, copy.name, content_hash)
        file = path.relative_to(top).as_posix()
        filing = self._places.filing_for(face, self._home(folder), file, content_hash)
        if folder in holders:
            self._root.notes["faces"] |= filing.notes()
        else:
            # Only in `unsorted` is a copy ever removed, so only there must we know our own.
            ours = {f"{UNSORTED}/{file}": copy.note(content_hash)} if folder == UNSORTED else {}
            self._root.write(path, data, {"faces": filing.notes(), "files": ours})
            holders[folder] = path
        self._mark(folder)
        self._held.add((folder, content_hash))

    def _note(self, face: Face, folder: str) -> None:
        """Remember a face that has no copy, so that deleting its folder is for good."""
        filing = self._places.filing_for(face, self._home(folder), None, None)
        old, noted = self._places.filing_of(face), self._root.notes["faces"].get(filing.id)
        is_settled = (noted and noted["hash"]) or (old and self._places.places[old] == REMOVED)
        if not is_settled and (self._root.path / folder).is_dir():
            self._root.notes["faces"] |= filing.notes()
            self._mark(folder)

    def _home(self, folder: str) -> str:
        if folder not in self._homes:
            if not (home := marker_of(self._root.path / folder)):
                marker = json.dumps({"format": FORMAT, "id": uuid.uuid4().hex}).encode()
                self._markers[folder], home = marker, digest(marker)
            self._homes[folder] = home
        return self._homes[folder]

    def _mark(self, folder: str) -> None:
        if marker := self._markers.pop(folder, None):
            notes = {"folders": {self._homes[folder]: folder_note(folder)}}
            self._root.write(self._root.path / folder / MARKER, marker, notes)

    def _tidy_unsorted(self) -> None:
        """Take out our copy of a picture once everybody in it has a folder."""
        files, faces = self._root.notes["files"], self._root.notes["faces"]
        waiting = {note["hash"] for note in faces.values() if note["home"] == UNSORTED}
        for name, note in list(files.items()):
            is_filed = any(map(is_person, self._places.pictures.get(note["hash"], ())))
            is_spare = is_filed and name.startswith(f"{UNSORTED}/") and note["hash"] not in waiting
            if is_spare and self._root.remove_unchanged(self._root.path / name, note["hash"]):
                del files[name]
