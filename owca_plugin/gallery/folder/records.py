"""The manifest's record of each face that was filed, which tells a deleted face from a new one."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from owca_plugin.face import Box, Face
from owca_plugin.gallery.folder.copy import PORTRAIT_SIDE, Photo, file_hash, pixel_hash
from owca_plugin.gallery.folder.manifest import Manifest, Notes


@dataclass(eq=False, kw_only=True)
class FiledFace:
    """A face is known by its photo's pixels and its centre, which any detector finds again."""

    photo: str
    """The hash of its photo. A forgotten face that only the cache knew has its own key here."""
    source: str
    """The hash under which the cache held that photo or video."""
    time: float | None = None
    x: float = 0
    y: float = 0
    """Both are 0 if the record stands for the whole photo, as with no detector."""
    face: str | None = None
    """Its key in the cache."""
    folder: str = ""
    """The marker of the folder that it was last seen in, or a location that has no marker."""
    file: str | None = None
    """Its copy's name within that folder, while it has one. Not every face is copied."""
    copy: str | None = None
    """The hash of its copy's pixels."""
    original: str | None = None
    is_portrait: bool = False
    is_forgotten: bool = False

    @property
    def is_whole_photo(self) -> bool:
        return not (self.x or self.y)

    def notes(self) -> Notes:
        return {f"{self.source} {self.time} {self.x:g} {self.y:g}": dict(vars(self))}

    def gap_to(self, face: Face, photo: Photo) -> float:
        """How far this face is from the recorded one, in face sizes. 0.5 is the face's edge."""
        if self.is_whole_photo or not face.box:
            return 0.5
        is_in_portrait = self.is_portrait and self.copy == photo.key
        point = (PORTRAIT_SIDE / 2,) * 2 if is_in_portrait else (self.x, self.y)
        return math.dist(point, centre(face.box)) / face.size


def centre(box: Box | None) -> tuple[float, float]:
    left, top, right, bottom = box or (0, 0, 0, 0)
    return (left + right) / 2, (top + bottom) / 2


class FiledFaces:
    """A manifest's records, found by the faces of the originals or of their copies."""

    def __init__(self, manifest: Manifest) -> None:
        self.manifest, self._is_upgraded = manifest, not manifest.has_file_hashes
        self._records = [FiledFace(**fields) for fields in manifest.notes["faces"].values()]
        self._build_lookups()

    def __iter__(self) -> Iterator[FiledFace]:
        return iter(self._records)

    def of_picture(self, key: str) -> list[FiledFace]:
        """Those that have this picture as their original or as their copy."""
        return [*self.by_photo.get(key, ()), *self.by_copy.get(key, ())]

    def find(self, face: Face) -> FiledFace | None:
        photo = Photo.of(face)
        records = list(self._by_moment.get((face.key, None), ()))
        for key in photo.hashes:
            records += self._by_moment.get((key, face.time), ())
            for copied in self.by_copy.get(key, ()):
                beside = self._by_moment[copied.photo, copied.time]
                records += [copied] if copied.is_portrait else beside
        nearest = min(records, key=lambda record: record.gap_to(face, photo), default=None)
        return nearest if nearest and nearest.gap_to(face, photo) <= 0.5 else None

    def find_or_add(self, face: Face) -> FiledFace:
        record = self.find(face)
        if record and not (record.is_forgotten and record.is_whole_photo and face.box):
            return record
        photo, (x, y) = Photo.of(face), centre(face.box)
        record = FiledFace(photo=photo.key, source=photo.cache_key, time=face.time, x=x, y=y)
        record.face, record.original = face.key, str(photo.path) if photo.path else None
        return self.add(record)

    def add(self, record: FiledFace) -> FiledFace:
        self._records.append(record)
        self._enter(record)
        return record

    def set_copy(self, record: FiledFace, key: str, *, is_portrait: bool) -> None:
        if record.copy:
            self.by_copy[record.copy].remove(record)
        record.copy, record.is_portrait = key, is_portrait
        self.by_copy[key].append(record)

    def revive(self, key: str, face: Face) -> bool:
        """Drop the record that this face of that photo was forgotten, if there is one."""
        photo = Photo(key, key, key, None)
        records = self.by_photo[key] + self.by_photo[face.key]
        lifted = [r for r in records if r.is_forgotten and r.gap_to(face, photo) <= 0.5]
        self._records = [record for record in self._records if record not in lifted]
        self._build_lookups()
        return bool(lifted)

    def is_withheld(self, face: Face) -> bool:
        """Whether nothing may be stored about a face, as it is or may be a forgotten person's."""
        if record := self.find(face):
            return record.is_forgotten
        photo = Photo.of(face)
        sources = {*photo.hashes, *(record.photo for record in self.by_copy.get(photo.key, ()))}
        # Only some of a video's faces have a record, and a portrait's margin may show anybody.
        return bool(sources & self._videos_of_the_forgotten) or self.is_portrait(photo.key)

    def is_portrait(self, key: str) -> bool:
        return any(record.is_portrait for record in self.by_copy.get(key, ()))

    def follow(self, faces: Iterable[Face]) -> None:
        """Learn from a run's inputs which originals were moved, or had their files rewritten."""
        photos: defaultdict[Photo, list[Face]] = defaultdict(list)
        for face in faces:
            photos[Photo.of(face)].append(face)
        by_path = {r.original: r.photo for r in self._records if r.photo == r.source}
        keys = {key: photo.key for photo in photos for key in photo.hashes}
        given = set(keys)
        for photo, own in photos.items():
            old = by_path.get(str(photo.path))
            if old and old not in given and self._is_rewritten(old, photo, own):
                keys[old] = photo.key
        self._rekey(keys)
        for photo in photos:
            for record in self.by_photo.get(photo.key, ()):
                if photo.path and record.original and not Path(record.original).exists():
                    record.original = str(photo.path)

    def upgrade_originals(self) -> None:
        """Format 1 has the hashes of files. Those files that are unchanged give their pixels'."""
        if self._is_upgraded:
            return
        paths = {Path(record.original) for record in self._records if record.original}
        if any(record.is_forgotten for record in self._records):
            # Their paths were erased, but their files, or exiftool's backups, lie among the rest.
            folders = {path.parent for path in paths}
            paths |= {path for folder in folders for path in folder.glob("*")}
        self.rekey_files(paths)
        self._is_upgraded = True

    def rekey_files(self, paths: Iterable[Path]) -> None:
        known = self.by_photo.keys() | self.by_copy.keys()
        files = {file: path for path in paths if (file := file_hash(path)) and file in known}
        self._rekey({file: pixel_hash(path) or file for file, path in files.items()})

    def _rekey(self, keys: dict[str, str]) -> None:
        """Replace the hashes of files, as format 1 has them, with those of their pixels."""
        for record in self._records:
            record.photo = keys.get(record.photo, record.photo)
            record.copy = record.copy and keys.get(record.copy, record.copy)
        self._build_lookups()

    def save(self) -> None:
        self.manifest.notes["faces"] = {k: v for r in self._records for k, v in r.notes().items()}
        self.manifest.has_file_hashes = not self._is_upgraded
        self.manifest.save()

    def _is_rewritten(self, old: str, photo: Photo, faces: list[Face]) -> bool:
        """What is known only by its file is the same if its path and its faces' positions are."""
        if photo.key in self.by_photo or photo.file_key in self.by_photo:
            return False
        # Detectors differ a little between releases. A fixed camera's videos differ by no more.
        slack = 0 if faces[0].time is not None else 1 / 8
        return all(
            any(face.time == record.time and record.gap_to(face, photo) <= slack for face in faces)
            for record in self.by_photo[old]
        )

    def _build_lookups(self) -> None:
        self.by_photo: defaultdict[str, list[FiledFace]] = defaultdict(list)
        self.by_copy: defaultdict[str, list[FiledFace]] = defaultdict(list)
        self._by_moment: defaultdict[tuple[str, float | None], list[FiledFace]] = defaultdict(list)
        self._videos_of_the_forgotten: set[str] = set()
        for record in self._records:
            self._enter(record)

    def _enter(self, record: FiledFace) -> None:
        self.by_photo[record.photo].append(record)
        self._by_moment[record.photo, record.time].append(record)
        if record.copy:
            self.by_copy[record.copy].append(record)
        if record.is_forgotten and record.time is not None:
            self._videos_of_the_forgotten.add(record.photo)
