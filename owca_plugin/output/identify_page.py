"""What the report on an identification shows."""

from __future__ import annotations

import heapq
from typing import TYPE_CHECKING, Any

from owca_plugin.output.thumbnails import thumbnails
from owca_plugin.output.tiles import MOST_CARDS, Row, Tile, faces_of, share_room
from owca_plugin.output.words import what_was_read

if TYPE_CHECKING:
    from owca_plugin.gallery.result import Identification, Match

_MOST_PAIRS = 12


def view(result: Identification) -> dict[str, Any]:
    """The values that identify.html needs."""
    people = result.by_name()
    cards = {name: _row(people[name]) for name in list(people)[:MOST_CARDS]}
    unnamed = [match for match in result.matches if match.name is None]
    strangers = Row([_tile(match) for match in unnamed if not match.undecided])
    undecided = Row([_tile(match) for match in unnamed if match.undecided])
    named = (match for matches in people.values() for match in matches if match.checked)
    pairs = [(m.name, _row([m])) for m in heapq.nlargest(_MOST_PAIRS, named, key=_distance)]
    rows = [*cards.values(), strangers, undecided]
    share_room(rows)
    return {
        "read": what_was_read(match.face for match in result.matches),
        "counts": result.counts,
        "unchecked": sum(match.checked is False for match in result.matches),
        "cards": cards,
        "uncarded": len(people) - len(cards),
        "pairs": pairs,
        "strangers": strangers,
        "undecided": undecided,
        "pictures": thumbnails(faces_of([*rows, *(row for _, row in pairs)])),
    }


def _row(matches: list[Match]) -> Row:
    """One of the person's gallery pictures, and then their matches, the least alike first."""
    matches = sorted(matches, key=_distance, reverse=True)
    enrolled = [Tile(matches[0].enrolled, "kept", "in the gallery")] if matches[0].enrolled else []
    return Row([*enrolled, *map(_tile, matches)])


def _tile(match: Match) -> Tile:
    if match.checked is False:
        return Tile(match.face, note="not checked by the provider")
    distance = "" if match.distance is None else f"distance {match.distance:.3g}"
    return Tile(match.face, note=(match.reason or distance).replace("`", ""))


def _distance(match: Match) -> float:
    return match.distance or 0.0
