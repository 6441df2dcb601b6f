"""Where a face's pixels come from when someone needs them again."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from owca_plugin.errors import InputError
from owca_plugin.face import Box, Face, Landmarks, digest, file_digest
from owca_plugin.inputs.pictures import kinds, tiff
from owca_plugin.inputs.pictures.identity import pixel_key
from owca_plugin.inputs.pictures.limits import MAX_FILE_BYTES
from owca_plugin.inputs.video.samples import Moment, VideoFile

if TYPE_CHECKING:
    from owca_plugin.inputs.pictures.cutout import Cutout, PackedCutout
    from owca_plugin.inputs.pictures.picture import Picture

_SMALL_PICTURE_BYTES = 200_000


def read_file(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError("the file is over the limit of 1 GB for a picture")
        return path.read_bytes()
    except OSError as error:
        raise InputError(str(error.strerror)) from None


def snapshot(content: Any) -> Any:
    """Bytes, or an array of our own: a camera loop may write its next frame over this one."""
    if isinstance(content, Path):
        return read_file(content)
    if isinstance(content, bytes):
        return content
    return np.array(
        content if isinstance(content, np.ndarray) else picture_of(content).image, order="C"
    )


def key_of(content: Any) -> str:
    """The hash of a snapshot."""
    if isinstance(content, bytes):
        return digest(content)
    return digest(f"{digest(content.reshape(-1).data)}{content.shape}{content.dtype}".encode())


def current_key(picture: Any) -> str | None:
    """The hash of a file or an array as it is now. Other pictures can't change, and have none."""
    if isinstance(picture, np.ndarray):
        return key_of(np.ascontiguousarray(picture)) if picture.dtype != object else None
    if isinstance(picture, str | os.PathLike) and os.path.isfile(picture):  # noqa: PTH113
        with contextlib.suppress(InputError):
            return key_of_file(Path(picture))
    return None


def key_of_file(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return file_digest(file)
    except OSError as error:
        raise InputError(str(error.strerror)) from None


def pixel_key_of_file(path: Path) -> str:
    """The hash of a photo's pixels. A video or any other file gives its plain hash."""
    try:
        with path.open("rb") as file:
            header = file.read(kinds.HEADER_BYTES)
            is_small = os.fstat(file.fileno()).st_size <= MAX_FILE_BYTES
            if is_small and kinds.may_be_picture(header) and not kinds.is_video(header):
                return pixel_key(header + file.read())
    except OSError as error:
        raise InputError(str(error.strerror)) from None
    return key_of_file(path)


def face_key(picture_key: str, box: Box) -> str:
    """The key of the face in this box of a photo or frame."""
    return digest(f"{picture_key}{box}".encode())


def is_large_in_memory(origin: PictureOrigin | None) -> bool:
    return isinstance(origin, InMemory) and byte_size(origin.picture) > _SMALL_PICTURE_BYTES


def as_cutouts(
    origin: InMemory, faces: list[Face], made: Sequence[Cutout] = (), *, quick: bool = False
) -> list[Face]:
    """Let faces hold their own pixels alone, so that remembering one doesn't pin a large frame."""
    if not (faces and faces[0].landmarks and is_large_in_memory(origin)):
        return faces
    from owca_plugin.inputs.pictures.cutout import Cutout

    def cut_out(picture: Picture) -> list[Cutout]:
        return [Cutout(picture, face.landmarks) for face in faces]

    made = made or picture_of(origin.picture, quick=quick).use(cut_out)
    return [replace(face, origin=cutout) for face, cutout in zip(faces, made, strict=True)]


def holding_pixels(face: Face) -> Face:
    """The same face, which gives a provider the same pixels after its file has gone or changed.

    It costs one decode. A face whose file has gone already is returned as it is.
    """
    from owca_plugin.inputs.pictures.cutout import Cutout, PackedCutout

    origin = face.origin
    if isinstance(origin, Cutout):
        return replace(face, origin=PackedCutout(origin))
    if not isinstance(origin, PhotoFile | Page | VideoFrame) or origin.held:
        return face
    try:
        held = PackedCutout(origin.cutout(face.landmarks))
    except InputError:
        return face
    return replace(face, origin=replace(origin, held=held))


def byte_size(content: Any) -> int:
    return len(content) if isinstance(content, bytes) else int(content.nbytes)


def picture_of(content: Any, *, is_frame: bool = False, quick: bool = False) -> Picture:
    from owca_plugin.inputs.pictures.picture import Picture, from_array

    image = from_array(content) if isinstance(content, np.ndarray) else content
    return Picture(image, is_frame=is_frame, quick=quick)


@dataclass(frozen=True, slots=True)
class PictureOrigin:
    """A whole picture, from which a face is cut out each time that its pixels are needed."""

    held: PackedCutout | None = field(default=None, kw_only=True, compare=False, repr=False)
    """The pixels of the one face that has this origin, if they are to outlast the file."""

    def content(self) -> Any:
        raise NotImplementedError

    def cutout(self, landmarks: Landmarks | None) -> Cutout:
        from owca_plugin.inputs.pictures.cutout import Cutout

        if self.held:
            return self.held.cutout(landmarks)
        return picture_of(self.content()).use(lambda picture: Cutout(picture, landmarks))


@dataclass(frozen=True, slots=True)
class InMemory(PictureOrigin):
    """A picture that was given as bytes or as an array."""

    picture: Any

    def content(self) -> Any:
        return self.picture


@dataclass(frozen=True, slots=True)
class PhotoFile(PictureOrigin):
    """A photo on disk. It is read again when needed, and refused if its pixels have changed."""

    path: Path
    key: str
    """The hash of the whole file, when it was read."""
    start: int | None = None
    """Where the picture started then, in a TIFF that opens at another one."""
    pixels: str = ""
    """Its `pixel_key`, which no cache and no metadata changes."""
    first_key: str = ""
    """The hash that its faces' keys come from."""
    page: int = 1

    def content(self) -> bytes:
        data = self.file()
        return tiff.opening_at(data, tiff.pages(data)[self.page - 1] if self.start else None)

    def file(self) -> bytes:
        data = read_file(self.path)
        if digest(data) != self.key and pixel_key(data) != self.pixels:
            raise InputError("the file changed after it was read")
        return data


@dataclass(frozen=True, slots=True)
class Page(PictureOrigin):
    """One of a TIFF's several pages, for which the whole file can't stand."""

    photo: PhotoFile

    @property
    def number(self) -> int:
        return self.photo.page

    def content(self) -> bytes:
        return self.photo.content()


@dataclass(frozen=True, slots=True)
class VideoFrame(PictureOrigin):
    """One frame of a video on disk."""

    video: VideoFile
    moment: Moment

    @property
    def path(self) -> Path:
        return self.video.path

    @property
    def key(self) -> str:
        return self.video.key

    def content(self) -> Any:
        return self.video.frame_at(self.moment)
