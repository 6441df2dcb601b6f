"""The segments of a JPEG file, which are found without decoding it."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

START, END = b"\xff\xd8", b"\xff\xd9"
START_OF_SCAN = 0xDA
_STARTS_OF_FRAME = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
# Inside a scan, 0xFF is followed by 0 or by the number of a restart. Anything else is a marker.
_MARKER = re.compile(rb"\xff([^\x00\xd0-\xd7\xff])")


class Segment(NamedTuple):
    """A marker and its parameters. A scan's data lies between its segment and the next."""

    kind: int
    start: int
    end: int


def segments(data: bytes) -> Iterator[Segment]:
    """Each segment after the file's start, through its end marker if it has one."""
    position = len(START)
    while marker := _MARKER.search(data, position):
        if marker[0] == END:
            yield Segment(END[1], *marker.span())
            return
        position = marker.end() + int.from_bytes(data[marker.end() : marker.end() + 2])
        yield Segment(marker[1][0], marker.start(), position)


def closed(data: bytes) -> bytes | None:
    """The file with an end marker after its last scan, or None if that scan never begins.

    Some phones leave the marker out, and a download that stopped may be padded to its full length.
    """
    data = data.rstrip(b"\x00\xff")
    finished: set[tuple[int, int]] = set()  # a channel, and one of its 64 coefficients
    coefficients = None
    for kind, start, end in segments(data):
        if kind == END[1] or len(finished) == coefficients:
            return data[:start] + END
        if end > len(data):
            break
        if kind in _STARTS_OF_FRAME:
            coefficients = 64 * data[start + 9]
        elif kind == START_OF_SCAN:
            *selectors, first, last, bits = data[start + 5 : end]
            if not bits & 0x0F:  # the scan holds the lowest bit
                finished.update(itertools.product(selectors[::2], range(first, last + 1)))
    return data + END if len(finished) == coefficients else None
