"""Knows a photo or video by its pixels, without decoding them, so that its metadata may change.

What is hashed is the coded image, what a decoder needs to read it, and which way is up.
"""

from __future__ import annotations

import hashlib
import io
import re
import struct
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO, TypeAlias

from owca_plugin.errors import InputError
from owca_plugin.face import KEY_LENGTH, digest
from owca_plugin.inputs.pictures import heif, jpeg, kinds, tiff

Parts: TypeAlias = Iterator[bytes | memoryview]

_PNG = b"\x89PNG\r\n\x1a\n"
_PNG_PIXELS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
_PNG_METADATA = (b"eXIf", b"tEXt", b"zTXt", b"iTXt")
_WEBP_PIXELS = (b"VP8 ", b"VP8L", b"ALPH", b"ANIM", b"ANMF")
_JPEG_METADATA = {*range(0xE0, 0xF0), 0xFE}  # the applications' segments, and comments
_JPEG_EXIF_OR_XMP, _UPRIGHT = 0xE1, bytes([1])
_JPEG_END = re.compile(jpeg.END)  # twice as fast as bytes.find
_TIFF_LAYOUT = (256, 257, 258, 259, 262, 266, 277, 284, 317, 320, 322, 323, 338, 339, 347, 530)
"""The tags that say how a page's strips or tiles are to be decoded."""
_TIFF_STRIPS, _TIFF_TILES = (273, 279), (324, 325)  # their offsets and their lengths
_MP4_PARENTS = (b"moov", b"trak", b"edts", b"mdia", b"minf", b"stbl")
_MP4_LAYOUT = (b"elst", b"stsd", b"stts", b"ctts", b"stsz")
"""The boxes that say how a track's samples are decoded, and which are shown when."""
_MP4_MATRIX_AND_SIZE = 44
"""The last bytes of a track's header. The first hold its dates."""
_BYTES_AT_ONCE = 1 << 20


def pixel_key(data: bytes) -> str:
    """A hash that a rating, a date or a caption leaves as it is, but a new orientation doesn't.

    A damaged file, or one that is no JPEG, PNG, TIFF, WebP, HEIC or AVIF, gives its plain hash.
    """
    if not (parts_of := _parser_for(data)):
        return digest(data)
    hashed = hashlib.sha256(parts_of.__name__.encode())
    try:
        for part in parts_of(data):
            hashed.update(part)
    except (InputError, ValueError, LookupError, TypeError, struct.error):
        return digest(data)
    return hashed.hexdigest()[:KEY_LENGTH]


def video_key(path: Path) -> str | None:
    """The same for an MP4 or QuickTime video. It is None for any other file, or a damaged one."""
    samples, layout, seen = hashlib.sha256(), hashlib.sha256(), set()
    try:
        with path.open("rb") as file:
            if (header := file.read(kinds.HEADER_BYTES))[4:8] != b"ftyp":
                return None
            for kind, start, end in _boxes(file) if kinds.is_video(header) else ():
                seen.add(kind)
                if kind in (b"mdat", b"tkhd", *_MP4_LAYOUT):
                    file.seek(max(start, end - _MP4_MATRIX_AND_SIZE) if kind == b"tkhd" else start)
                    while part := file.read(min(end - file.tell(), _BYTES_AT_ONCE)):
                        (samples if kind == b"mdat" else layout).update(part)
    except (OSError, ValueError, struct.error):
        return None
    return digest(samples.digest() + layout.digest()) if seen >= {b"mdat", b"stsd"} else None


def _boxes(file: BinaryIO) -> Iterator[tuple[bytes, int, int]]:
    """Each box's kind, and where its content starts and ends. A parent gives its children."""
    position, size = 0, file.seek(0, io.SEEK_END)
    while position < size:
        file.seek(position)
        length, kind = struct.unpack(">I4s", file.read(8))
        length = struct.unpack(">Q", file.read(8))[0] if length == 1 else length or size - position
        start, end = file.tell(), position + length
        if not start <= end <= size:
            raise ValueError("a box is cut short")
        yield kind, start, end
        position = start if kind in _MP4_PARENTS else end


def _parser_for(data: bytes) -> Callable[[bytes], Parts] | None:
    if data.startswith(jpeg.START):
        return _jpeg
    if data.startswith(_PNG):
        return _png
    if data.startswith(tiff.SIGNATURES):
        return _tiff
    if (data[:4], data[8:12]) == (b"RIFF", b"WEBP"):
        return _webp
    return heif.coded_image if data[4:8] == b"ftyp" else None


def _jpeg(data: bytes) -> Parts:
    """What follows the end marker, such as a phone's depth map or film, is left out too."""
    has_orientation = False
    for kind, start, end in jpeg.segments(data):
        has_orientation |= kind == _JPEG_EXIF_OR_XMP
        if kind == jpeg.START_OF_SCAN:
            yield _orientation(data) if has_orientation else _UPRIGHT
            last = _JPEG_END.search(data, end)
            yield memoryview(data)[start : last.start() if last else None]
            return
        if kind not in _JPEG_METADATA:
            yield data[start:end]
        elif data[start + 4 : start + 9] == b"Adobe":
            yield data[start + 15 : start + 16]  # its colour transform
    raise ValueError("the file has no scan")


def _png(data: bytes) -> Parts:
    metadata, position = [], len(_PNG)
    while True:
        length, kind = struct.unpack_from(">I4s", data, position)
        chunk = memoryview(data)[position : position + length + 12]
        position += length + 12
        if kind in _PNG_PIXELS:
            # Only the data of the IDATs counts, since a program may divide it up anew.
            yield chunk[8:-4] if kind == b"IDAT" else chunk
        elif kind in _PNG_METADATA:
            metadata.append(chunk)
        if kind == b"IEND":
            break
    # Pillow decodes a PNG to reach its metadata, so that is given to it around a single pixel.
    header = _png_chunk(b"IHDR", struct.pack(">IIB4x", 1, 1, 8))
    pixel = _png_chunk(b"IDAT", zlib.compress(bytes(2))) + _png_chunk(b"IEND", b"")
    yield _orientation(b"".join([_PNG, header, *metadata, pixel]))


def _png_chunk(kind: bytes, body: bytes) -> bytes:
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def _webp(data: bytes) -> Parts:
    yield _orientation(data)
    position, end = 12, 8 + int.from_bytes(data[4:8], "little")
    while position < end:
        kind, length = struct.unpack_from("<4sI", data, position)
        if kind in _WEBP_PIXELS:
            yield memoryview(data)[position : position + 8 + length]
        position += 8 + length + length % 2


def _tiff(data: bytes) -> Parts:
    for page in tiff.pages(data):
        tags = tiff.directory(data, page)
        yield _orientation(tiff.opening_at(data, page))
        yield repr([tags.get(tag) for tag in _TIFF_LAYOUT]).encode()
        starts, lengths = (tags[tag] for tag in (_TIFF_TILES if 324 in tags else _TIFF_STRIPS))
        if sum(lengths) > len(data):
            raise ValueError("the strips overlap, or some are missing")
        for start, length in zip(starts, lengths, strict=True):
            yield memoryview(data)[start : start + length]


def _orientation(data: bytes) -> bytes:
    from owca_plugin.inputs.pictures.picture import decoding, open_header, orientation

    with decoding():
        return bytes([orientation(open_header(io.BytesIO(data)))])
