"""What the report on a selection shows."""

from __future__ import annotations

import heapq
from typing import TYPE_CHECKING, Any

import numpy as np

from owca_plugin.output import charts
from owca_plugin.output.thumbnails import thumbnails
from owca_plugin.output.tiles import MOST_CARDS, Row, Tile, faces_of, share_room
from owca_plugin.output.words import what_was_read

if TYPE_CHECKING:
    from owca_plugin.selection.result import Cluster, Member, Selection

_MOST_PAIRS = 12


def view(result: Selection) -> dict[str, Any]:
    """The values that select.html needs."""
    members = result.members
    shared = sorted(
        (c for c in result.clusters if len(c.members) > 1), key=lambda c: -len(c.members)
    )
    cards = [_row(cluster) for cluster in shared[:MOST_CARDS]]
    singles = {why: Row(list(map(Tile, faces))) for why, faces in result.kept_alone().items()}
    farthest = heapq.nlargest(_MOST_PAIRS, members, key=lambda member: member.distance or 0)
    pairs = [Row([Tile(m.behind, "kept"), _dropped(m)]) for m in farthest if m.behind]
    share_room([*cards, *singles.values()])
    return {
        "read": what_was_read(member.face for member in members),
        "faces": len(members),
        "cards": cards,
        "uncarded": len(shared) - len(cards),
        "singles": singles,
        "pairs": pairs,
        "scatter": _scatter(members),
        "pictures": thumbnails(faces_of([*cards, *singles.values(), *pairs])),
    }


def _row(cluster: Cluster) -> Row:
    dropped = sorted((m for m in cluster.members if m.behind), key=lambda m: -(m.distance or 0))
    return Row([Tile(cluster.kept, "kept"), *map(_dropped, dropped)])


def _dropped(member: Member) -> Tile:
    return Tile(
        member.face, note=f"distance {member.distance:.3g}" if member.checked else "not checked"
    )


def _scatter(members: list[Member]) -> charts.Svg | None:
    vectors = [member.face.vector for member in members]
    if not members or any(vector is None or len(vector) != 2 for vector in vectors):
        return None
    place = {member.face: i for i, member in enumerate(members)}
    centres = [place[member.behind or member.face] for member in members]
    return charts.scatter(np.array(vectors, float), np.array(centres))
