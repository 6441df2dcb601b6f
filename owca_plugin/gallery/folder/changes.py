"""A gallery's folder as a `Gallery` uses it: what has changed there, and the pictures it adds."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any, TypeAlias

from owca_plugin.errors import InputError, UsageError
from owca_plugin.face import Face, Skipped, digest
from owca_plugin.files import write_atomically
from owca_plugin.gallery.folder.copy import file_hash, jpeg
from owca_plugin.gallery.folder.layout import (
    composed,
    list_gallery,
    make_person_folder,
)
from owca_plugin.gallery.folder.manifest import Manifest
from owca_plugin.gallery.folder.records import FiledFaces
from owca_plugin.inputs import origins
from owca_plugin.inputs.pictures.identity import pixel_key
from owca_plugin.inputs.sources import source_of

Versions: TypeAlias = dict[Path, tuple[int, ...]]
"""For each file, numbers that change whenever it does."""

ADDED = "added-"
"""Starts the name of each picture that `Gallery.add` writes."""
_SUFFIXES = {rb"\xff\xd8\xff": ".jpg", rb"\x89PNG": ".png", rb"RIFF....WEBP": ".webp"}


class GalleryFolder:
    """Remembers what it has seen, so that only the people who changed are read again."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.skipped: list[Skipped] = []
        """What `changes` last found unreadable, or in no person's folder."""
        self._seen: dict[str, Versions] = {}

    def changes(self) -> dict[str, Versions]:
        """The files of each person who changed since `accept`. One who is gone has none."""
        if self._seen:
            self.path.stat()  # a disk that has gone must not make everybody a stranger
        listing = list_gallery(self.path)
        self.skipped = listing.unreadable + listing.loose
        now = {name: {p: _version(p) for p in own} for name, own in listing.files.items()}
        gone: dict[str, Versions] = {name: {} for name in self._seen if name not in now}
        return {n: files for n, files in (now | gone).items() if files != self._seen.get(n, {})}

    def accept(self, changes: dict[str, Versions]) -> None:
        self._seen = {name: files for name, files in (self._seen | changes).items() if files}

    def place_for(self, name: str, content: bytes) -> Path:
        """Where a new picture goes. Their folder may spell the name in another form of Unicode."""
        folders = sorted(self.path.glob("*")) if not name.isascii() else ()
        folder = next((each for each in folders if composed(each.name) == name), self.path / name)
        return folder / f"{ADDED}{digest(content)[:16]}{_suffix(content)}"

    def write(self, path: Path, content: bytes, face: Face | None = None) -> None:
        """Add a picture. If its `face` was once forgotten, it no longer is."""
        if not path.parent.exists():
            make_person_folder(self.path, path.parent.name)
        if not os.path.lexists(path):
            write_atomically(path, content)
        elif file_hash(path) != digest(content):
            raise UsageError(f"{path} is in the way, and has been changed: rename it")
        self._seen.setdefault(composed(path.parent.name), {})[path] = _version(path)
        if face and FiledFaces(Manifest(self.path)).revive(pixel_key(content), face):
            with Manifest.editing(self.path) as manifest:
                records = FiledFaces(manifest)
                records.revive(pixel_key(content), face)
                records.save()


def file_content(picture: Any) -> bytes | None:
    """What to write for a picture: its own bytes, if any viewer opens them. None for a vector."""
    if isinstance(picture, Face):
        return jpeg(picture.cutout().portrait(), subsampling=0) if picture.origin else None
    source = source_of(picture, "the picture")
    if source.kind == "row":
        return None
    if source.kind != "picture":
        raise InputError(f"{source.name} is not a picture")
    is_file = isinstance(source.content, Path)
    content = origins.read_file(source.content) if is_file else source.content
    if isinstance(content, bytes) and _suffix(content):
        return content
    return jpeg(origins.picture_of(content).image, subsampling=0)


def _suffix(content: bytes) -> str | None:
    return next((s for start, s in _SUFFIXES.items() if re.match(start, content, re.DOTALL)), None)


def _version(path: Path) -> tuple[int, ...]:
    try:
        status = path.stat()
    except OSError:  # it has just been moved
        return ()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
