"""What the report on a grouping shows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from owca_plugin.face import Track
from owca_plugin.output.thumbnails import heat_map, thumbnails
from owca_plugin.output.tiles import MOST_CARDS, Row, Tile, faces_of, share_room
from owca_plugin.output.words import what_was_read

if TYPE_CHECKING:
    from owca_plugin.grouping.result import Area, Grouping, Person

UNSURE = 0.2
"""A track with a lower sureness is marked. Of LFW's photos that is 7%, and half of the mistakes."""

_MOST_VIEWS, _FACES_OF_A_VIEW = 40, 10
_ON_TRUST = "not checked by the provider"


class Span(NamedTuple):
    """A track on its video's timeline, in percent of that."""

    track: Track
    left: float
    width: float


@dataclass
class Card:
    """One person."""

    title: str
    seen_in: str
    row: Row
    unsure: int
    unchecked: int
    timelines: dict[str, list[Span]]


def view(result: Grouping) -> dict[str, Any]:
    """The values that group.html needs."""
    tracks = [track for person in result.people for track in person.tracks]
    ends: dict[str, float] = {}
    for track in tracks:
        ends[track.source] = max(ends.get(track.source, 0.1), track.end or 0)
    numbers, once, poor = [], Row([]), Row([])
    for number, person in enumerate(result.people, 1):
        first, *others = person.tracks
        if others or person.name or first.start is not None or len(first.faces) > 1:
            numbers.append(number)
        else:
            (poor if first in result.poor else once).tiles.append(Tile(first.faces[0]))
    cards = [_card(result, number, ends) for number in numbers[:MOST_CARDS]]
    rows = [*(card.row for card in cards), once, poor]
    share_room(rows)
    person_of = {track: n for n, person in enumerate(result.people) for track in person.tracks}
    views = [_view_row(area, person_of) for area in result.codebook[:_MOST_VIEWS]]
    return {
        "read": what_was_read(face for track in tracks for face in track.faces),
        "faces": sum(track.length for track in tracks),
        "cards": cards,
        "uncarded": len(numbers) - len(cards),
        "unsure": sum(card.unsure for card in cards),
        "once": once,
        "poor": poor,
        "views": views,
        "matrix": heat_map(result.weights.values) if len(result.weights.tracks) > 1 else None,
        "pictures": thumbnails(faces_of([*rows, *views])),
    }


def _card(result: Grouping, number: int, ends: dict[str, float]) -> Card:
    person = result.people[number - 1]
    tiles = _tiles(person, result.unchecked)
    return Card(
        title=person.name or result.label(number).capitalize(),
        seen_in=what_was_read(tile.face for tile in tiles),
        row=Row(tiles),
        unsure=sum(tile.mark == "unsure" for tile in tiles),
        unchecked=sum(track in result.unchecked for track in person.tracks),
        timelines=_timelines(person.tracks, ends),
    )


def _tiles(person: Person, unchecked: set[Track]) -> list[Tile]:
    """The best face to compare with, and then the others from the least sure to the surest."""
    by_sureness = sorted(zip(person.sureness, person.tracks, strict=True), key=lambda pair: pair[0])
    tiles = [
        Tile(face, "unsure" if sureness < UNSURE else "", _ON_TRUST if track in unchecked else "")
        for sureness, track in by_sureness
        for face in track.faces
    ]
    return sorted(tiles, key=lambda tile: tile.face not in person.best[:1])


def _timelines(tracks: list[Track], ends: dict[str, float]) -> dict[str, list[Span]]:
    timelines: dict[str, list[Span]] = {}
    for track in tracks:
        if track.start is not None and track.end is not None:
            scale = 100 / ends[track.source]
            left, width = track.start * scale, (track.end - track.start) * scale
            timelines.setdefault(track.source, []).append(Span(track, left, width))
    return timelines


def _view_row(area: Area, person_of: dict[Track, int]) -> Row:
    """An entry of the view codebook, with the faces marked that went to another person."""
    owner = person_of.get(area.tracks[0])
    tiles = [Tile(area.faces[0], "kept")] + [
        Tile(face, "" if person_of.get(track) == owner else "unsure")
        for face, track in zip(area.faces[1:_FACES_OF_A_VIEW], area.tracks[1:], strict=False)
    ]
    return Row(tiles, len(area.faces) - len(tiles))
