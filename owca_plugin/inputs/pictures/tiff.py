"""The pages of a TIFF, which may also hold previews and masks, in any order."""

from __future__ import annotations

import io
import struct
from typing import Any

_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_NEW_KIND, _OLD_KIND, _CHILDREN = 254, 255, 330  # NewSubfileType, SubfileType and SubIFDs
_PREVIEW_OR_MASK, _OLD_PREVIEW = 0b101, 2


def pages(data: bytes) -> list[int | None]:
    """Where each full-size page starts. None is the picture that the file opens at.

    Any other file has that one picture.
    """
    if not data.startswith(_SIGNATURES):
        return [None]
    try:
        (first,) = _pointer(data).unpack_from(data, _pointer(data).size)
    except struct.error:
        return [None]
    found: list[int | None] = []
    waiting, seen = [first], {0}
    while waiting:
        if (start := waiting.pop()) in seen:
            continue
        seen.add(start)
        tags, following = _directory(data, start)
        waiting.append(following)
        if tags.get(_NEW_KIND, 0) & _PREVIEW_OR_MASK or tags.get(_OLD_KIND) == _OLD_PREVIEW:
            waiting += reversed(tags.get(_CHILDREN, ()))
        else:
            found.append(None if start == first else start)
    return found or [None]


def opening_at(data: bytes, page: int | None) -> bytes:
    """The same file, made to open at one of its `pages`."""
    if page is None:
        return data
    pointer = _pointer(data)
    return b"".join(
        [data[: pointer.size], pointer.pack(page), memoryview(data)[2 * pointer.size :]]
    )


def _pointer(data: bytes) -> struct.Struct:
    """The header ends with a pointer to the first page, which takes 8 bytes in a BigTIFF."""
    return struct.Struct(("<" if data[:2] == b"II" else ">") + ("Q" if b"+" in data[2:4] else "L"))


def _directory(data: bytes, start: int) -> tuple[dict[int, Any], int]:
    """A page's kind and children, and where the next page starts."""
    from PIL.TiffImagePlugin import ImageFileDirectory_v2

    try:
        directory = ImageFileDirectory_v2(data[: 2 * _pointer(data).size])
        file = io.BytesIO(data)
        file.seek(start)
        directory.next = 0
        if start < len(data):
            directory.load(file)
        children = directory.get(_CHILDREN, ())
        tags: dict[int, Any] = {tag: int(directory.get(tag, 0)) for tag in (_NEW_KIND, _OLD_KIND)}
        tags[_CHILDREN] = [
            int(c) for c in (children if isinstance(children, tuple) else [children])
        ]
    except (SyntaxError, ValueError, TypeError, OverflowError, struct.error):
        return {}, 0  # it counts as a page, so that decoding it reports the damage
    return tags, directory.next
