"""The boxes of a HEIC or AVIF file, whose images and metadata are items side by side."""

from __future__ import annotations

import io
import struct
from collections.abc import Iterator

_METADATA_ITEMS = (b"Exif", b"mime", b"uri ")
_DESCRIBES = b"cdsc"
"""The reference from a metadata item to its image."""


def coded_image(data: bytes) -> Iterator[bytes | memoryview]:
    """The image items, how they fit together, and their properties, such as a rotation."""
    file = memoryview(data)
    top = dict(_boxes(file))
    if b"moov" in top:
        raise ValueError("a sequence keeps its pictures outside the items")
    meta = dict(_boxes(top[b"meta"][4:]))
    yield from (meta[b"pitm"], meta[b"iprp"])
    yield from (
        body for kind, body in _boxes(meta.get(b"iref", file[:0])[4:]) if kind != _DESCRIBES
    )
    kinds, room = dict(_item_kinds(meta[b"iinf"])), len(data)
    for item, is_in_meta, start, length in sorted(_extents(meta[b"iloc"]), key=lambda e: e[0]):
        if kinds[item] not in _METADATA_ITEMS:
            if not length or (room := room - length) < 0:
                raise ValueError("the items overlap, or have no stated end")
            yield (meta[b"idat"] if is_in_meta else file)[start : start + length]


def _boxes(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    """The kind and body of each box."""
    while len(data) >= 8:
        size, kind = struct.unpack_from(">I4s", data)
        body = 16 if size == 1 else 8
        size = int.from_bytes(data[8:16]) if size == 1 else size or len(data)
        yield kind, data[body:size]
        data = data[max(size, body) :]


def _item_kinds(box: memoryview) -> Iterator[tuple[int, bytes]]:
    for _, entry in _boxes(box[8 if box[0] else 6 :]):
        yield struct.unpack_from(">4xH2x4s" if entry[0] == 2 else ">4xI2x4s", entry)


def _extents(box: memoryview) -> Iterator[tuple[int, bool, int, int]]:
    """Each piece of an item: the item, whether it is in the `idat` box, its start and length."""
    stream = io.BytesIO(box)

    def take(size: int) -> int:
        if len(field := stream.read(size)) < size:
            raise ValueError("the list of items is cut short")
        return int.from_bytes(field)

    version = take(4) >> 24
    (start_size, length_size), (base_size, index_size) = divmod(take(1), 16), divmod(take(1), 16)
    if not length_size:
        raise ValueError("the items have no stated end")
    number_size = 4 if version == 2 else 2
    for _ in range(take(number_size)):
        item, method = take(number_size), take(2 if version else 0) & 15
        take(2)  # the data reference
        base = take(base_size)
        for _ in range(take(2)):
            take(index_size if version else 0)
            yield item, method == 1, base + take(start_size), take(length_size)
