"""Mends a JPEG that lacks only its end, as some phones and interrupted transfers leave it."""

from __future__ import annotations

import contextlib
import io
import itertools
import re

import numpy as np
from PIL.JpegImagePlugin import JpegImageFile

_END = b"\xff\xd9"
_START_OF_SCAN = 0xDA
# Inside a scan, 0xFF is followed by 0 or by the number of a restart. Anything else is a marker.
_MARKER = re.compile(rb"\xff([^\x00\xd0-\xd7\xff])")
_BLOCK_ROWS = 16
_MOST_MISSING = 0.1
"""The share of its rows that a picture may lack, beside the row of blocks in which it ends."""


def mended(data: bytes) -> bytes | None:
    """The file with its end marker in place, or None if more than its very end is missing."""
    header = JpegImageFile(io.BytesIO(data))
    # A download that stopped may be padded to its full length.
    body, scans = _through_last_scan(data.rstrip(b"\x00\xff"), len(header.getbands()))
    if not scans:
        return None
    if body.endswith(_END):
        return body
    # Where there are several scans, the earlier ones have already drawn every row.
    missing = _missing_rows(body) if scans == 1 else 0
    return body + _END if missing <= _BLOCK_ROWS + _MOST_MISSING * header.height else None


def _through_last_scan(data: bytes, channels: int) -> tuple[bytes, int]:
    """The file without any trailer, and its number of scans: 0 if the last one never begins."""
    finished: set[tuple[int, int]] = set()  # a channel, and one of its 64 coefficients
    position, scans = 2, 0
    while marker := _MARKER.search(data, position):
        if marker[0] == _END:
            return data[: marker.end()], scans
        if len(finished) >= 64 * channels:
            return data[: marker.start()], scans
        position = marker.end() + int.from_bytes(data[marker.end() : marker.end() + 2])
        if marker[1][0] == _START_OF_SCAN and position <= len(data):
            scans += 1
            *selectors, first, last, bits = data[marker.end() + 3 : position]
            if not bits & 0x0F:  # the scan holds the lowest bit
                finished.update(itertools.product(selectors[::2], range(first, last + 1)))
    return data, scans if len(finished) >= 64 * channels else 0


def _missing_rows(body: bytes) -> float:
    """Rows without data stay black if the file just stops, and turn grey if it has its marker."""
    stopped, closed = JpegImageFile(io.BytesIO(body)), JpegImageFile(io.BytesIO(body + _END))
    height = closed.height
    for image in (stopped, closed):
        image.draft(None, (1, 1))
    with contextlib.suppress(OSError):
        stopped.load()
    stopped.tile = []  # keep what was decoded
    differs = np.asarray(stopped) != np.asarray(closed)
    return float(differs.reshape(len(differs), -1).any(axis=1).mean()) * height
