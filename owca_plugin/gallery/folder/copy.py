"""The file that stands for a face in a folder: its photo, its frame, or a small portrait."""

from __future__ import annotations

import functools
import io
import itertools
import logging
import os
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, NamedTuple

from owca_plugin.errors import InputError, NoFace
from owca_plugin.face import KEY_LENGTH, Face, digest
from owca_plugin.gallery.folder.layout import LONGEST_NAME
from owca_plugin.inputs import origins
from owca_plugin.inputs.origins import Page, PhotoFile, PictureOrigin, VideoFrame
from owca_plugin.inputs.pictures.identity import pixel_key, video_key

if TYPE_CHECKING:
    from PIL import Image

logger = logging.getLogger(__name__)

PORTRAIT_SIDE = 288
"""Pixels, as `Cutout.portrait` gives them. The face is at the centre."""
_PORTRAIT_BYTES = 30_000


class Photo(NamedTuple):
    """The photo, page or video that a face was found in."""

    key: str
    """The hash of its pixels, which no rating or caption changes."""
    file_key: str
    """The hash of its file, by which format 1 of the manifest knew it."""
    cache_key: str
    """The hash under which the cache holds its faces."""
    path: Path | None

    @property
    def hashes(self) -> list[str]:
        """Those by which a manifest may know it. The cache's is of the file as it once was."""
        return list(dict.fromkeys((self.key, self.file_key, self.cache_key)))

    @classmethod
    def of(cls, face: Face) -> Photo:
        origin = face.origin
        if isinstance(origin, PhotoFile):
            return cls(origin.pixels, origin.key, origin.first_key, origin.path)
        if isinstance(origin, Page):
            file, page = origin.photo, f"@page{origin.number}"
            old = f"{file.key}@{file.start}"
            return cls(file.pixels + page, old, file.first_key + page, file.path)
        if isinstance(origin, VideoFrame):
            return cls(origin.video.pixels, origin.key, origin.video.first_key, origin.path)
        return cls(face.key, face.key, face.key, None)


class Copy(NamedTuple):
    """A file that is still to be written."""

    photo: Photo
    name: str
    data: bytes
    key: str
    """The hash of its pixels."""
    modified: float | None
    """The date of the file that it is a whole copy of."""
    is_portrait: bool

    def note(self) -> dict[str, str | None]:
        """Its record in a manifest's `files`."""
        path = str(self.photo.path) if self.photo.path else None
        return {"name": self.name, "key": self.photo.key, "hash": digest(self.data), "from": path}


def copy_of(face: Face, *, portrait: bool = False) -> Copy | None:
    """None, with a warning, if the original has changed or gone since it was read."""
    origin, name, modified = face.origin, name_of_copy(face), None
    try:
        if portrait or not isinstance(origin, PictureOrigin):
            data, portrait = _small_jpeg(face.cutout().portrait()), True
            if face.id.startswith(face.source) and face.origin and Photo.of(face).path:
                name = f"{os.path.splitext(face.source)[0]}{face.id[len(face.source) :]}.jpg"  # noqa: PTH122
        elif isinstance(origin, PhotoFile):
            data, modified = origin.file(), origin.path.stat().st_mtime
        else:
            data = jpeg(origins.picture_of(origin.content()).image)
    except (InputError, NoFace, OSError) as error:
        logger.warning("%s was not copied: %s", name, error)
        return None
    return Copy(Photo.of(face), name, data, pixel_key(data), modified, portrait)


def name_of_copy(face: Face) -> str:
    return face.source if isinstance(face.origin, PhotoFile) else f"{face.id}.jpg"


def jpeg(image: Image.Image, quality: int = 95, **options: int) -> bytes:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality, **options)
    return file.getvalue()


def variants(name: str) -> Iterator[str]:
    """`a.jpg`, `a~2.jpg`, `a~3.jpg` and so on, each cut to a length that can be written."""
    stem, ending = PurePosixPath(name).stem, PurePosixPath(name).suffix
    if len(ending) > 10:  # no file type, but the rest of a name with a dot in it
        stem, ending = name, ""
    for number in itertools.count(1):
        tail = f"~{number}{ending}" if number > 1 else ending
        room = LONGEST_NAME - len(os.fsencode(tail))
        yield os.fsencode(stem)[:room].decode(errors="ignore") + tail


def is_original(path: Path, photo_key: str) -> bool:
    """Whether this file still holds that photo or video."""
    key = photo_key[:KEY_LENGTH]
    return key == pixel_hash(path) or key == file_hash(path)


def file_hash(path: Path) -> str | None:
    """None if it isn't a readable file. An unchanged file is read only once."""
    return _hash(origins.key_of_file, path)


def pixel_hash(path: Path) -> str | None:
    """The same, of its pixels alone."""
    return _hash(_pixel_key_of_file, path)


def _pixel_key_of_file(path: Path) -> str:
    return video_key(path) or origins.pixel_key_of_file(path)


def _hash(function: Callable[[Path], str], path: Path) -> str | None:
    try:
        status = path.stat()
        version = status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns
        return _remembered(function, path, version) if path.is_file() else None
    except (OSError, ValueError, InputError):
        return None


@functools.lru_cache(100_000)
def _remembered(function: Callable[[Path], str], path: Path, version: tuple[int, ...]) -> str:
    return function(path)


def _small_jpeg(portrait: Image.Image) -> bytes:
    image = portrait.copy()
    image.thumbnail((PORTRAIT_SIDE, PORTRAIT_SIDE))  # with no detector, it is the whole picture
    for quality in range(90, 0, -10):
        if len(data := jpeg(image, quality, optimize=True)) <= _PORTRAIT_BYTES:
            break
    return data
