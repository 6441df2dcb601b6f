"""What may be forgotten: plainly one person in a gallery, so that no slip deletes the originals."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from owca_plugin.errors import StoreError, UsageError
from owca_plugin.face import Retention
from owca_plugin.files import real_path
from owca_plugin.gallery.folder.changes import ADDED
from owca_plugin.gallery.folder.layout import list_gallery, marker_of
from owca_plugin.gallery.folder.manifest import Manifest, has_manifest
from owca_plugin.gallery.folder.records import FiledFaces
from owca_plugin.gallery.subjects import SAMPLE, shows_one_person
from owca_plugin.inputs.reader import Reading
from owca_plugin.inputs.sources import source_within
from owca_plugin.oracle.oracle import Oracle
from owca_plugin.run import Run

_LEVELS = 3
"""How far up to look for a gallery: from `photos/2019/May/Ann`, it finds one beside `photos`."""


def check_are_people(root: Path, names: Iterable[str], oracle: Oracle) -> None:
    """Raise `UsageError` unless each of these names is plainly one person in the gallery."""
    evidence = _Evidence(root, oracle)
    for name in names:
        if doubt := evidence.doubt_about(name):
            raise UsageError(
                f"{root / name} is not a person, as {doubt}: name one person's folder in a gallery"
            )


def is_picture(path: Path) -> bool:
    """exiftool's backup of a picture is one too."""
    is_backup = re.search(r"\.(jpe?g|png|heic|tiff?|webp)_original$", path.name, re.IGNORECASE)
    return bool(is_backup) or source_within(path.parent, path).kind == "picture"


class _Evidence:
    """What a folder shows of being a gallery, and each of its subfolders of being a person."""

    def __init__(self, root: Path, oracle: Oracle) -> None:
        self._root, self._oracle, self._listing = root, oracle, list_gallery(root)

    def doubt_about(self, name: str) -> str | None:
        folders = self._listing.folders.get(name, [])
        inside = (Path(parent) for folder in folders for parent, _, _ in os.walk(folder))
        if has_manifest(self._root / name) or any(map(has_manifest, inside)):
            return "it is a gallery, or holds one"
        if name not in self._listing.files:
            return f"{self._root} has no person named {name!r}"
        if any(map(marker_of, folders)):
            return None
        pictures = list(filter(is_picture, files := self._listing.files[name]))
        if not pictures:
            return "it holds no picture" if files else self._doubt_about_root
        if all(picture.name.startswith(ADDED) for picture in pictures):
            return None
        return self._doubt_about_root or self._doubt_about_pictures(pictures)

    @cached_property
    def _doubt_about_root(self) -> str | None:
        root = self._root
        if has_manifest(root):
            return None
        if any(map(marker_of, [root, *root.parents])):
            return "it is part of a person's folder"
        have_pictures = [any(map(is_picture, own)) for own in self._listing.files.values() if own]
        if 2 * sum(have_pictures) <= len(have_pictures) or any(map(has_manifest, root.iterdir())):
            return f"{root} holds more than people's folders"
        if gallery := _gallery_filled_from(real_path(root)):
            return f"{root} holds the originals of the gallery {gallery}"
        return None

    def _doubt_about_pictures(self, pictures: list[Path]) -> str | None:
        run, step = Run(self._oracle), math.ceil(len(pictures) / SAMPLE)
        sources = [source_within(self._root, picture) for picture in pictures[::step]]
        faces = run.reader(Retention.NOTHING).faces(sources, Reading())
        photos = [[face for face in faces if face.source == source.name] for source in sources]
        block = run.reading_block(faces[0]) if faces else None
        if block and not block.traits.guide:
            return "there is no guide to tell whether its pictures show the same face"
        if not (block and run.drive(shows_one_person(block, photos))):
            return "its pictures don't plainly show the same face"
        return None


def _gallery_filled_from(folder: Path) -> Path | None:
    """Originals that are sorted by person look like a gallery. Only a manifest tells them apart."""
    nearby = (each for parent in folder.parents[:_LEVELS] for each in parent.glob("*"))
    for gallery in filter(has_manifest, nearby):
        with suppress(StoreError, OSError):
            originals = {record.original for record in FiledFaces(Manifest(gallery))}
            parents = {Path(original).parent for original in originals if original}
            if any(real_path(parent).is_relative_to(folder) for parent in parents):
                return gallery
    return None
