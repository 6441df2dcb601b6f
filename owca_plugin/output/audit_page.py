"""What the report on an audit shows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from owca_plugin.output.thumbnails import thumbnails
from owca_plugin.output.tiles import MOST_CARDS, Row, Tile, faces_of, share_room

if TYPE_CHECKING:
    from owca_plugin.gallery.result import Audit, Misfiled


def view(result: Audit) -> dict[str, Any]:
    """The values that audit.html needs. Each card is a heading and a row."""
    same = [(" and ".join(pair.names), pair.faces) for pair in result.same_person]
    cards = {
        "misfiled": [_card(entry) for entry in result.misfiled],
        "same": [(heading, Row(list(map(Tile, faces)))) for heading, faces in same],
        "mixed": [(name, Row(list(map(Tile, faces)))) for name, faces in result.mixed.items()],
    }
    cards = {kind: each[:MOST_CARDS] for kind, each in cards.items()}
    undecided = Row([Tile(face) for face in result.undecided])
    rows = [*(row for each in cards.values() for _, row in each), undecided]
    share_room(rows)
    return {"cards": cards, "undecided": undecided, "pictures": thumbnails(faces_of(rows))}


def _card(entry: Misfiled) -> tuple[str, Row]:
    tiles = [Tile(entry.face, "unsure"), Tile(entry.usual, note=f"distance {entry.distance:.3g}")]
    if entry.likely_face:
        tiles.append(Tile(entry.likely_face, "kept", f"distance {entry.likely_distance:.3g}"))
    return f"{entry.face.source} looks like {entry.likely or 'nobody in the gallery'}", Row(tiles)
