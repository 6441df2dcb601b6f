"""Faces as a report shows them, and how the room on a page is shared out."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from owca_plugin.face import Face

MOST_FACES, MOST_CARDS = 20_000, 5000
"""A page with this many takes about 50 MB, which a browser still opens in seconds."""


class Tile(NamedTuple):
    """One face on a page."""

    face: Face
    mark: Literal["", "kept", "unsure"] = ""
    note: str = ""
    """Follows the face's name."""


@dataclass
class Row:
    """Tiles that belong together, such as a person's. The most telling come first."""

    tiles: list[Tile]
    left_out: int = 0
    """How many more there was no room for."""


def share_room(rows: Sequence[Row]) -> None:
    """Cut the longest rows to one length, so that all rows together have at most MOST_FACES."""
    lengths = [len(row.tiles) for row in rows]

    def needed(longest: int) -> int:
        return sum(min(length, longest) for length in lengths)

    longest = max(1, bisect_right(range(1, MOST_FACES + 1), MOST_FACES, key=needed))
    for row in rows:
        row.tiles, row.left_out = row.tiles[:longest], row.left_out + len(row.tiles[longest:])


def faces_of(rows: Iterable[Row]) -> list[Face]:
    return [tile.face for row in rows for tile in row.tiles]
