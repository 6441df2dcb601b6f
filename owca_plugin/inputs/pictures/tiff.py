"""The pages of a TIFF, which may also hold previews and masks, in any order."""

from __future__ import annotations

import io
import struct
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from PIL.TiffImagePlugin import ImageFileDirectory_v2

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_HEADER_BYTES, _CANON = 16, b"CR\x02"
_NEW_KIND, _OLD_KIND, _CHILDREN = 254, 255, 330  # NewSubfileType, SubfileType and SubIFDs
_PREVIEW_OR_MASK, _OLD_PREVIEW = 0b101, 2
_PHOTOMETRIC, _SENSOR_DATA = 262, (32803, 34892)  # a colour filter array, and DNG's linear RAW


def pages(data: bytes) -> list[int | None]:
    """Where each full-size page starts. None is the picture that the file opens at.

    Any other file has that one picture.
    """
    return _full_size_pages(data) or [None]


def is_camera_raw(data: bytes) -> bool:
    """Most RAW files are TIFFs, in which a decoder finds nothing but previews."""
    if not data.startswith(SIGNATURES) or len(data) < _HEADER_BYTES:
        return False
    tags, _ = _links(data, _first_start(data))
    only_previews = bool(tags.get(_CHILDREN)) and not _full_size_pages(data)
    return only_previews or tags.get(_PHOTOMETRIC) in _SENSOR_DATA or data[8:11] == _CANON


def _full_size_pages(data: bytes) -> list[int | None]:
    if not data.startswith(SIGNATURES) or len(data) < _HEADER_BYTES:
        return []
    first = _first_start(data)
    found: list[int | None] = []
    waiting, seen = [first], {0}
    while waiting:
        if (start := waiting.pop()) in seen:
            continue
        seen.add(start)
        tags, following = _links(data, start)
        waiting.append(following)
        if tags.get(_NEW_KIND, 0) & _PREVIEW_OR_MASK or tags.get(_OLD_KIND) == _OLD_PREVIEW:
            waiting += reversed(tags.get(_CHILDREN, ()))
        else:
            found.append(None if start == first else start)
    return found


def opening_at(data: bytes, page: int | None) -> bytes:
    """The same file, made to open at one of its `pages`."""
    if page is None:
        return data
    pointer = _pointer(data)
    return b"".join(
        [data[: pointer.size], pointer.pack(page), memoryview(data)[2 * pointer.size :]]
    )


def directory(data: bytes, page: int | None) -> ImageFileDirectory_v2:
    """The tags of one of the file's `pages`."""
    from PIL.TiffImagePlugin import ImageFileDirectory_v2

    tags, file = ImageFileDirectory_v2(data[: 2 * _pointer(data).size]), io.BytesIO(data)
    if file.seek(page or _first_start(data)) < len(data):
        tags.load(file)
    return tags


def _pointer(data: bytes) -> struct.Struct:
    """The header ends with a pointer to the first page, which takes 8 bytes in a BigTIFF."""
    return struct.Struct(("<" if data[:2] == b"II" else ">") + ("Q" if b"+" in data[2:4] else "L"))


def _first_start(data: bytes) -> int:
    return int(_pointer(data).unpack_from(data, _pointer(data).size)[0])


def _links(data: bytes, start: int) -> tuple[dict[int, Any], int]:
    """A page's kind and children, and where the next page starts."""
    try:
        found = directory(data, start)
        children = found.get(_CHILDREN, ())
        kinds = _NEW_KIND, _OLD_KIND, _PHOTOMETRIC
        tags: dict[int, Any] = {tag: int(found.get(tag, 0)) for tag in kinds}
        tags[_CHILDREN] = [
            int(c) for c in (children if isinstance(children, tuple) else [children])
        ]
    except (SyntaxError, ValueError, TypeError, OverflowError, struct.error):
        return {}, 0  # it counts as a page, so that decoding it reports the damage
    return tags, _following(data, start)


def _following(data: bytes, start: int) -> int:
    """A directory has a count, that many tags, and a pointer to the next one, or else 0."""
    pointer = _pointer(data)
    count_size, tag_size = (8, 20) if pointer.size == 8 else (2, 12)
    count = int.from_bytes(
        data[start : start + count_size], "little" if data[:2] == b"II" else "big"
    )
    end = start + count_size + count * tag_size
    return int(pointer.unpack_from(data, end)[0]) if end + pointer.size <= len(data) else 0
