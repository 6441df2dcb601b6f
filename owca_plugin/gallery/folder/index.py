"""Where each face that was filed in a gallery is now, after whatever its user has done there.

The manifest says only which faces were filed, so that a deleted picture isn't taken for a new one.
Where they are comes from the folders, by the pictures' contents.
"""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from owca_plugin.face import Box, Face, Track
from owca_plugin.gallery.folder.copy import Copy
from owca_plugin.gallery.folder.layout import MARKER, UNSORTED, files_in, marker_of, person_folders
from owca_plugin.gallery.folder.managed import (
    ManagedFolder,
    Notes,
    checked,
    hash_of,
    reading_manifest,
)

REMOVED = ""
"""The place of a face whose picture the user deleted, or took from its person to `unsorted`."""

NUMBERED = re.compile(r"person-([0-9]{1,9})")
"""The name of a folder that the user hasn't renamed."""


@dataclass(frozen=True)
class Filing:
    """A note that one face was filed. It goes by its centre, which any detector finds again."""

    key: str
    """The hash of its photo or video."""
    time: float | None
    x: float
    y: float
    face: str | None
    """Its own key, with the detector that found it."""
    home: str
    """The marker of the folder that it was filed in, `UNSORTED`, or "" if the folder had none."""
    file: str | None
    """The name of its copy within that folder. Not every face is copied."""
    hash: str | None
    original: str | None

    @property
    def id(self) -> str:
        return f"{self.key} {self.time} {self.x:g} {self.y:g}"

    def notes(self) -> Notes:
        return {self.id: asdict(self)}


def centre(box: Box | None) -> tuple[float, float]:
    left, top, right, bottom = box or (0, 0, 0, 0)
    return (left + right) / 2, (top + bottom) / 2


class Places:
    """A gallery as it is now. A place is a person's folder name, `UNSORTED` or `REMOVED`."""

    def __init__(self, root: ManagedFolder) -> None:
        self.root = root
        self.people = (
            [path.name for path in person_folders(root.path)] if root.path.is_dir() else []
        )
        self.pictures: defaultdict[str, dict[str, Path]] = defaultdict(dict)
        """For each hash, the file that has it in each folder."""
        self.unexplained: dict[str, list[str]] = {}
        """For each hash, the people who have that picture for a face that no note tells."""
        self.places: dict[Filing, str] = {}
        self._folders = {UNSORTED: UNSORTED}
        """The present name of each home."""
        # Of two folders with one picture or marker, the one that the user named wins.
        for name in [*sorted(self.people, key=lambda n: bool(NUMBERED.fullmatch(n))), UNSORTED]:
            self._scan(name)
        filings = [Filing(**record) for record in root.notes["faces"].values()]
        self._by_moment: defaultdict[tuple[str, float | None], list[Filing]] = defaultdict(list)
        self.by_copy: defaultdict[str | None, list[Filing]] = defaultdict(list)
        """By the hash of the copy, or under None."""
        for filing in filings:
            self._by_moment[filing.key, filing.time].append(filing)
            self.by_copy[filing.hash].append(filing)
        self._place_all()

    def filing_of(self, face: Face) -> Filing | None:
        """The note on a face of an input, or of a copy in the gallery."""

        def gap(filing: Filing) -> float:
            return math.dist((filing.x, filing.y), centre(face.box))

        key = Copy.of(face).key
        filings = self._by_moment.get((key, face.time)) or self.by_copy.get(key, [])
        if not (nearest := min(filings, key=gap, default=None)):
            return None
        is_unlocated = not (face.box and (nearest.x or nearest.y))  # as with no detector
        return nearest if is_unlocated or gap(nearest) <= face.size / 2 else None

    def of_track(self, track: Track) -> str | None:
        """Where most of its faces are, or None if it is new. Pictures of a person count first."""
        filings = [filing for filing in map(self.filing_of, track.faces) if filing]
        in_persons = [filing for filing in filings if is_person(self.places[filing])]
        voters = [filing for filing in in_persons if filing.hash] or in_persons or filings
        votes = Counter(self.places[filing] for filing in voters)
        if UNSORTED in votes and all(self.places[f] == REMOVED for f in filings if f.hash):
            return REMOVED
        return max(votes, key=votes.__getitem__, default=None)

    def filing_for(self, face: Face, home: str, file: str | None, hash: str | None) -> Filing:
        """A note that takes the place of the face's old one, if it has one."""
        if old := self.filing_of(face):
            return replace(old, home=home, file=file, hash=hash)
        copy = Copy.of(face)
        original = str(copy.original) if copy.original else None
        return Filing(copy.key, face.time, *centre(face.box), face.key, home, file, hash, original)

    def explain(self, face: Face, name: str) -> None:
        """Take this face as the one for which the user put its picture in that person's folder."""
        key, old = Copy.of(face).key, self.filing_of(face)
        place = self.places[old] if old else REMOVED
        if is_person(place) and not (NUMBERED.fullmatch(place) and not NUMBERED.fullmatch(name)):
            return  # the picture is in two folders for one face, and only a name beats a number
        folder = self.root.path / name
        file = self.pictures[key][name].relative_to(folder).as_posix()
        filing = self.filing_for(face, marker_of(folder) or "", file, key)
        for index in (self._by_moment[filing.key, filing.time], self.by_copy[key]):
            index[:] = [*(each for each in index if each != old), filing]
        self.places[filing] = name
        self.root.notes["faces"] |= filing.notes()

    def _scan(self, name: str) -> None:
        folder = self.root.path / name
        for path in files_in(folder):
            if content_hash := hash_of(path):
                self.pictures[content_hash].setdefault(name, path)
        # A folder that was dragged into another has been merged with it.
        for marker in folder.rglob(MARKER) if name != UNSORTED else ():
            if home := marker_of(marker.parent):
                self._folders.setdefault(home, name)
                if home not in self.root.notes["folders"]:
                    self._import(marker, home)

    def _import(self, marker: Path, home: str) -> None:
        """The first release listed each folder's faces and files in its marker."""
        with reading_manifest(marker) as fields:
            copies = checked("files", fields.get("files", {}))
            by_key = defaultdict(list)
            for name, copy in copies.items():
                by_key[copy["key"]].append(name)
            for key, time, x, y in fields.get("faces", ()):
                names = [n for n in by_key[key] if time is None or f"@{time:.3f}" in n]
                copy = copies[names[0]] if names else {}
                original = copies[by_key[key][0]]["from"] if by_key[key] else None
                file = names[0] if names else None
                filing = Filing(key, time, x, y, None, home, file, copy.get("hash"), original)
                self.root.notes["faces"] |= checked("faces", filing.notes())
        self.root.notes["folders"][home] = folder_note(marker.parent.name)

    def _place_all(self) -> None:
        for content_hash in {*self.pictures, *self.by_copy}:
            if content_hash:
                self._place_picture(content_hash, self.by_copy.get(content_hash, []))
        # A face without a copy goes wherever its folder's pictures went.
        went: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for filing, place in self.places.items():
            if place != REMOVED:
                went[filing.home][place] += 1
        for filing in self.by_copy.get(None, ()):
            votes, home = went[filing.home], self._folders.get(filing.home)
            usual = home if home in votes or home == UNSORTED else None
            self.places[filing] = usual or max(votes, key=votes.__getitem__, default=REMOVED)

    def _place_picture(self, content_hash: str, filings: list[Filing]) -> None:
        holders = self.pictures.get(content_hash, {})
        for filing in filings:
            home = self._folders.get(filing.home, REMOVED)
            is_there = home in holders or (home and self._is_retouched(filing, home))
            self.places[filing] = home if is_there else REMOVED
        taken = {self.places[filing] for filing in filings}
        others = [name for name in holders if name not in taken and name != UNSORTED]
        # A note with no file is what is left of a person who was forgotten.
        gone = [filing for filing in filings if self.places[filing] == REMOVED and filing.file]
        if others and len(gone) == 1:
            self.places[gone[0]] = others.pop(0)
        if others:
            self.unexplained[content_hash] = others

    def _is_retouched(self, filing: Filing, home: str) -> bool:
        """Whether its copy is still there under its name, though with other bytes."""
        found = filing.file and hash_of(self.root.path / home / filing.file)
        return bool(found) and found not in self.by_copy


def is_person(place: str | None) -> bool:
    return place not in (None, REMOVED, UNSORTED)


def folder_note(name: str) -> dict[str, str]:
    """Only a number is kept, so that it isn't used again. A name must go with its folder."""
    return {"name": name if NUMBERED.fullmatch(name) else ""}
