"""Makes the result's people of the confirmed groups, each with their best few faces."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from owca_plugin.face import Floats, Ints
from owca_plugin.grouping.confirm import Measured
from owca_plugin.grouping.prototypes import Prototypes, TrackVectors
from owca_plugin.grouping.result import Link, Person
from owca_plugin.grouping.tracks import NumberedTracks, best_first
from owca_plugin.oracle.requests import Asking

_SHOWN_TRACKS = 200
_SHORTLIST = 40
"""The varied faces are picked among this many good ones, since that compares all their pairs."""


class Review(NamedTuple):
    """What the guide, or else the links, say about the confirmed groups."""

    best: list[list[int]]
    """The numbers of each group's best faces."""
    distances: Floats
    """From each track to the rest of its group."""
    matrix: Floats | None
    """The distances between the tracks to show, if the guide's are the provider's."""


def review(
    numbered: NumberedTracks, labels: Ints, links: Measured, count: int, threshold: float
) -> Asking[Review]:
    """`labels` count from 0 without a gap, and each group gets up to `count` best faces."""
    if not numbered.traits.guide:
        distances = np.full(len(labels), np.inf)
        np.minimum.at(distances, numbered.owners[links.faces], links.distances[:, None])
        distances[np.isinf(distances)] = 0
        return Review(_best_faces(numbered, labels, count, None, threshold), distances, None)

    def by_guide(tracks: TrackVectors) -> Any:
        shown = tracks.prototypes.take(tracks_to_show(labels))
        return (
            _best_faces(numbered, labels, count, tracks, threshold),
            tracks.prototypes.to_the_rest(labels).round(4),
            shown.between() if numbered.traits.is_own_guide else None,
        )

    best, distances, matrix = yield numbered.rank(f"review {count} {threshold}", [labels], by_guide)
    return Review(best, np.asarray(distances), matrix)


def people_of(
    numbered: NumberedTracks, labels: Ints, links: Measured, reviewed: Review, threshold: float
) -> dict[int, Person]:
    """Each person who has new tracks, by the position of the first."""
    faces, positions = numbered.faces, dict[int, int]()
    people = [Person([], [faces[face] for face in best], []) for best in reviewed.best]
    sureness = np.clip(1 - reviewed.distances / max(threshold, 1e-12), 0, 1).round(3).tolist()
    for entry, label, sure in zip(numbered.entries, labels.tolist(), sureness, strict=True):
        person = people[label]
        if entry.name is not None:
            person.name = entry.name
        if not entry.is_enrolled:
            positions.setdefault(label, entry.position)
            person.tracks.append(entry.track)
            person.sureness.append(sure)
    columns = labels[numbered.owners[links.faces[:, 0]]], *links.faces.T, links.distances
    for label, a, b, distance in zip(*(column.tolist() for column in columns), strict=True):
        link = Link(faces[a], faces[b], None if math.isnan(distance) else distance)
        people[label].links.append(link)
    return {position: people[label] for label, position in positions.items()}


def add_lone_tracks(people: dict[int, Person], numbered: NumberedTracks, count: int) -> None:
    """A track that was compared with no other is a person, unless it came with a name."""
    named = {person.name: person for person in people.values()}
    for entry in [*numbered.alone, *numbered.waiting]:
        if entry.is_enrolled:
            continue
        if entry.name is not None and entry.name in named:
            named[entry.name].tracks.append(entry.track)
            named[entry.name].sureness.append(0.0)
        else:
            best = best_first(numbered.seen(entry.track.faces))[:count]
            person = Person([entry.track], best, [1.0], name=entry.name)
            people[entry.position] = named[entry.name] = person


def tracks_to_show(labels: Ints) -> Ints:
    """A sample of the tracks of the largest groups, group by group."""
    largest = (-np.bincount(labels)).argsort(kind="stable").argsort()[labels]
    tracks = largest.argsort(kind="stable")[: (largest < _SHOWN_TRACKS // 4).sum()]
    return tracks[:: math.ceil(len(tracks) / _SHOWN_TRACKS)]


def _best_faces(
    numbered: NumberedTracks,
    labels: Ints,
    count: int,
    tracks: TrackVectors | None,
    threshold: float,
) -> list[list[int]]:
    """The numbers of each group's faces that are sharp, large and unlike each other.

    With the guide's `tracks`, a face that is beyond the threshold from the rest of its group is a
    stray, such as a misfiled picture, and is passed over.
    """
    faces, owners = numbered.faces, numbered.owners
    groups, qualities = labels[owners], np.array([face.quality for face in faces])
    is_stray = np.zeros(len(faces), bool)
    if tracks:
        is_stray = Prototypes.of_rows(tracks.rows).to_the_rest(groups) > threshold
    is_new = np.array([not entry.is_enrolled for entry in numbered.entries])[owners]
    if numbered.faceless:
        is_new &= [face.key not in numbered.faceless for face in faces]
    # Taking the tracks in turn keeps one long, sharp track from filling the shortlist.
    turns = np.arange(len(faces)) - np.array(numbered.firsts)[owners]
    order = np.lexsort((-qualities, turns, is_stray, groups))
    order = order[is_new[order]]
    sizes = np.bincount(groups[order], minlength=groups.max() + 1)
    usable = np.bincount(groups[order[~is_stray[order]]], minlength=len(sizes))
    starts = sizes.cumsum() - sizes
    ends = starts + np.minimum(sizes, np.maximum(usable, 1))
    best, numbers = [], order.tolist()
    for start, end in zip(starts.tolist(), ends.tolist(), strict=True):
        shortlist = numbers[start:end]
        if len(shortlist) > 1:
            distinct = {faces[number].key: number for number in reversed(shortlist)}
            shortlist = [number for number in shortlist if distinct[faces[number].key] == number]
        if tracks and len(shortlist) > count:
            rows = tracks.rows[shortlist := shortlist[: max(_SHORTLIST, count)]]
            varied = _varied(rows.between(rows), qualities[shortlist], count)
            shortlist = [shortlist[index] for index in varied]
        best.append(shortlist[:count])
    return best


def _varied(distances: Floats, qualities: Floats, count: int) -> list[int]:
    # Beyond the typical distance, a face is not more varied but only harder.
    novelty = np.minimum(distances / (distances.mean() + 1e-9), 1) + 1e-3
    qualities = qualities + 1e-6
    chosen = [int((qualities / (distances.mean(axis=1) + 1e-9) ** 0.25).argmax())]
    while len(chosen) < count:
        worth = qualities * novelty[chosen].min(axis=0)
        worth[chosen] = -1
        chosen.append(int(worth.argmax()))
    return chosen
