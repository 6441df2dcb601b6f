"""Where each face that was filed in a gallery is now, after whatever its user has done there.

The manifest says only which faces were filed. Where they are comes from the folders, by the
pictures' pixels.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, TypeVar

from owca_plugin.face import Face, Track
from owca_plugin.gallery.folder.copy import Photo, pixel_hash
from owca_plugin.gallery.folder.layout import (
    MARKER,
    UNSORTED,
    files_in,
    is_unnamed,
    list_gallery,
    marker_of,
)
from owca_plugin.gallery.folder.manifest import Manifest, reading_notes
from owca_plugin.gallery.folder.records import FiledFace, FiledFaces

T = TypeVar("T")

DELETED = "/deleted"
"""The location of a face whose picture the user deleted, or took from its person to `unsorted`."""
FORGOTTEN = "/forgotten"


class FolderIdentity(NamedTuple):
    """What finds a person's folder again after it has been renamed or merged."""

    name: str
    marker: str | None
    pictures: frozenset[str]
    """Those that no other folder has."""


class GalleryIndex:
    """A gallery as it is now. A location is a person's name, `UNSORTED`, `DELETED` or `FORGOTTEN`.

    Args:
        inputs: The faces that a run has read, which lead to originals that were moved or edited.
            With None, no original is looked at.
    """

    def __init__(self, manifest: Manifest, inputs: Iterable[Face] | None = None) -> None:
        self.manifest, self.root = manifest, manifest.folder
        self._scan_all()
        while not self.listing.is_current():  # a folder that was renamed would seem deleted
            self._scan_all()
        self.records = FiledFaces(manifest)
        self._upgrade_copies()
        if inputs is not None:
            self.records.upgrade_originals()
            self.records.follow(inputs)
        self.locations: dict[FiledFace, str] = {}
        self.unexplained: dict[str, list[str]] = {}
        """For each picture, the people who have it for a face that no record tells."""
        self._locate_all()

    def location_of(self, face: Face) -> str | None:
        """None if the face was never filed."""
        record = self.records.find(face)
        return self.locations.get(record) if record else None

    def location_of_track(self, track: Track) -> str | None:
        """Where most of its faces are, or None if it is new. Pictures of a person count first."""
        records = [r for r in map(self.records.find, track.faces) if r and r in self.locations]
        with_people = [record for record in records if is_person(self.locations[record])]
        voters = [r for r in with_people if r.copy] or with_people
        voters = voters or [r for r in records if r.copy] or records
        votes = Counter(self.locations[record] for record in voters)
        return UNSORTED if UNSORTED in votes else commonest(votes)

    def explain(self, face: Face, name: str) -> None:
        """Take this face as the one for which the user put its picture in that person's folder."""
        key, location = Photo.of(face).key, self.location_of(face)
        if name not in self.unexplained.get(key, ()):
            return
        if location and is_person(location) and (is_unnamed(name) or not is_unnamed(location)):
            return  # the picture is in two folders for one face, and only a name beats a number
        record = self.records.find_or_add(face)
        self.records.set_copy(record, key, is_portrait=record.is_portrait and record.copy == key)
        record.is_forgotten = False
        self.locations[record] = name

    def identity_of(self, name: str) -> FolderIdentity:
        own = frozenset(key for key in self._keys[name] if len(self.pictures[key]) == 1)
        return FolderIdentity(name, self.marker_of(name), own)

    def name_of(self, folder: FolderIdentity) -> str | None:
        """Whose that folder's pictures are now, or None if it was deleted or forgotten."""
        gone = (key for key in folder.pictures if key not in self.pictures)
        if any(record.is_forgotten for key in gone for record in self.records.of_picture(key)):
            return None
        votes = Counter(
            n for k in folder.pictures for n in self.pictures.get(k, ()) if is_person(n)
        )
        name = self._names.get(folder.marker or "", folder.name)
        stays = name in votes or (not folder.pictures and name in self.listing.files)
        return name if stays else commonest(votes)

    def marker_of(self, name: str) -> str | None:
        folders = self.listing.folders.get(name)
        return marker_of(folders[0]) if folders else None

    def spare_copies(self) -> list[str]:
        """The pictures that owca put in `unsorted`, and whose faces have all got a folder since."""
        waiting = {record.copy for record in self.records if record.folder == UNSORTED}
        ours = (name for name in self.manifest.notes["files"] if name.startswith(f"{UNSORTED}/"))
        return [name for name in ours if pixel_hash(self.root / name) not in waiting]

    def save(self) -> None:
        """Note where the faces are, so that the user's next edits are read against that."""
        markers = {name: self.marker_of(name) for name in self.listing.files}
        for record, location in self.locations.items():
            if location == DELETED and not self.listing.unreadable:
                record.file = None
            elif is_person(location):
                record.folder = markers[location] or record.folder
                if path := self.pictures.get(record.copy or "", {}).get(location):
                    parts = path.relative_to(self.root).parts
                    record.file = "/".join(parts[1:] or parts)
        self.records.save()

    def _scan_all(self) -> None:
        self.listing = list_gallery(self.root)
        self.unsorted = list(files_in(self.root / UNSORTED))
        self.pictures: defaultdict[str, dict[str, Path]] = defaultdict(dict)
        """By the hash of its pixels, the file that each person, or `unsorted`, has of a picture."""
        self._keys: dict[str, frozenset[str]] = {}
        self._names = {UNSORTED: UNSORTED}
        """By marker, the person whose folder has it now."""
        # Of two folders with one picture or marker, the one that the user named wins.
        for name in sorted(self.listing.files, key=is_unnamed):
            self._scan(name, self.listing.files[name])
        self._scan(UNSORTED, self.unsorted)

    def _scan(self, name: str, files: list[Path]) -> None:
        keys = {key: path for path in reversed(files) if (key := pixel_hash(path))}
        for key, path in keys.items():
            self.pictures[key][name] = path
        self._keys[name] = frozenset(keys)
        for folder in self.listing.folders.get(name, ()):
            # A folder that was dragged into another has been merged with it.
            for path in folder.rglob(MARKER):
                if marker := marker_of(path.parent):
                    self._names.setdefault(marker, name)
                    if marker not in self.manifest.notes["folders"]:
                        _import_marker(self.manifest, path, marker)

    def _upgrade_copies(self) -> None:
        """Format 1 knew the copies by the hashes of their files."""
        if any(record.photo == record.source for record in self.records):
            unknown = (own for key, own in self.pictures.items() if key not in self.records.by_copy)
            self.records.rekey_files({path for own in unknown for path in own.values()})

    def _locate_all(self) -> None:
        self.locations |= {record: FORGOTTEN for record in self.records if record.is_forgotten}
        for key in [*self.records.by_copy]:
            for record in self.records.by_copy[key][:]:
                self._follow_retouching(record)
        for key in {**self.pictures, **self.records.by_copy}:
            self._locate_picture(key)
        # A face without a copy goes wherever its folder's pictures went.
        went: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for record, location in self.locations.items():
            if location not in (DELETED, FORGOTTEN):
                went[record.folder][location] += 1
        for record in self.records:
            if record not in self.locations:
                votes, name = went[record.folder], self._names.get(record.folder)
                stays = name in votes or name == UNSORTED
                self.locations[record] = (name if stays else commonest(votes)) or DELETED

    def _follow_retouching(self, record: FiledFace) -> None:
        """A copy that keeps its name, though with other pixels, stands for the same face."""
        name = self._names.get(record.folder)
        if not (name and record.file) or name in self.pictures.get(record.copy or "", ()):
            return
        folders = self.listing.folders.get(name) or [self.root / UNSORTED]
        key = pixel_hash(folders[0] / record.file)
        if key and all(other.photo == record.photo for other in self.records.by_copy.get(key, ())):
            self.records.set_copy(record, key, is_portrait=False)

    def _locate_picture(self, key: str) -> None:
        holders = self.pictures.get(key, {})
        records = [r for r in self.records.by_copy.get(key, ()) if not r.is_forgotten]
        for record in records:
            name = self._names.get(record.folder, DELETED)
            self.locations[record] = name if name in holders else DELETED
        taken = {self.locations[record] for record in records}
        others = [name for name in holders if name not in taken and name != UNSORTED]
        if self.records.is_portrait(key):  # it shows one face, so any move or copy of it names that
            moved = [record for record in records if not is_person(self.locations[record])]
        else:
            # Of several faces, one whose copy an earlier run saw deleted is not the one that moved.
            missing = (record for record in records if self.locations[record] == DELETED)
            moved = [r for r in missing if r.file or len(self.records.by_photo[r.photo]) == 1]
            moved = moved if len(moved) == 1 else []
        if others and moved:
            self.locations |= dict.fromkeys(moved, others.pop(0))
        if others:
            self.unexplained[key] = others


def is_person(location: str | None) -> bool:
    return location not in (None, DELETED, FORGOTTEN, UNSORTED)


def folder_note(name: str) -> dict[str, str]:
    """Only a number is kept, so that it isn't used again. A name must go with its folder."""
    return {"name": name if is_unnamed(name) else ""}


def commonest(votes: Counter[T]) -> T | None:
    return max(votes, key=votes.__getitem__, default=None)


def _import_marker(manifest: Manifest, path: Path, marker: str) -> None:
    """owca 0.1.0 listed each folder's faces and files in its marker."""
    with reading_notes(path) as fields:
        copies, names = fields.get("files", {}), defaultdict(list)
        for name, copy in copies.items():
            names[copy["key"]].append(name)
        for key, time, x, y in fields.get("faces", ()):
            record = FiledFace(photo=key, source=key, time=time, x=x, y=y, folder=marker)
            for name in names[key]:
                record.original = copies[name]["from"]
                if not record.file and (time is None or f"@{time:.3f}" in name):
                    record.file, record.copy = name, copies[name]["hash"]
            manifest.take({"faces": record.notes()})
    manifest.notes["folders"][marker] = folder_note(path.parent.name)
