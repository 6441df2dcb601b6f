"""Grouping with neither vectors nor a guide: a codebook of medoids, built from measured pairs."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from owca_plugin.blocks import Block
from owca_plugin.face import Face
from owca_plugin.grouping.driven import Driven
from owca_plugin.grouping.links import Link
from owca_plugin.grouping.partition import Apart

_MEDOID_OF = 3
_NEAR_MISS = 1.25
_SECOND_LOOKS = 3


@dataclass(eq=False)
class MedoidArea:
    members: list[tuple[int, Face]]
    """Each with its track."""
    weights: list[float] = field(default_factory=lambda: [0.0])
    """For the first few members, the sum of their distances to each other."""

    @property
    def medoid(self) -> tuple[int, Face]:
        return self.members[self.weights.index(min(self.weights))]


@dataclass(eq=False)
class _Person:
    areas: list[MedoidArea] = field(default_factory=list)
    tracks: set[int] = field(default_factory=set)


class Allowance:
    """The asks that one track may make, from the blocks that hold its faces."""

    def __init__(self, oracle: Driven, shares: list[tuple[Block, int]]) -> None:
        """Each block comes with the number of asks to leave for the tracks after this one."""
        self._oracle, self._shares = oracle, shares

    def ask(self, a: Face, b: Face) -> float | None:
        for block, reserved in self._shares:
            if block.remaining > reserved:
                return self._oracle.measure([(block, (a, b))])[0]
        return None

    def is_faceless(self, face: Face) -> bool:
        return face.key in self._oracle.faceless


class Medoids:
    def __init__(self, threshold: float, radius: float, apart: Apart) -> None:
        self.links: list[Link] = []
        self.cut_short = 0
        """Tracks that Eq. 5 stopped from meeting every known person."""
        self._threshold, self._radius, self._apart = threshold, radius, apart
        self._people: list[_Person] = []  # the last one seen comes first

    @property
    def areas(self) -> list[MedoidArea]:
        return [area for person in self._people for area in person.areas]

    def add(self, track: int, faces: list[Face], allowance: Allowance) -> None:
        """`faces` come best first."""
        while True:
            met = self._meet(track, faces[0], allowance)
            if not allowance.is_faceless(faces[0]):
                break
            if not (faces := faces[1:]):
                return
        met.sort(key=lambda meeting: meeting[0])
        if met and met[0][0] > self._threshold:
            met = sorted(met + self._look_again(met, faces, allowance), key=lambda m: m[0])
        self.links += [
            Link(track, area.medoid[0], distance, place == 0 and distance <= self._threshold)
            for place, (distance, _, area, _) in enumerate(met)
        ]
        if met and met[0][0] <= self._threshold:
            distance, person, area, face = met[0]
            self._people.remove(person)
        else:
            distance, person, area, face = math.inf, _Person(), MedoidArea([]), faces[0]
        if distance <= self._radius:
            self._grow(area, track, face, distance, allowance)
        else:
            person.areas.append(MedoidArea([(track, face)]))
        person.areas.sort(key=lambda each: -len(each.members))
        person.tracks.add(track)
        self._people.insert(0, person)

    def _meet(
        self, track: int, face: Face, allowance: Allowance
    ) -> list[tuple[float, _Person, MedoidArea, Face]]:
        """Measure the face against each person's largest area, until one takes it."""
        met = []
        for person in list(self._people):
            if person.tracks & self._apart.get(track, set()):
                continue
            distance = allowance.ask(face, person.areas[0].medoid[1])
            if distance is None:
                self.cut_short += 1
            elif distance < math.inf:
                met.append((distance, person, person.areas[0], face))
            elif allowance.is_faceless(person.areas[0].medoid[1]):
                self._people.remove(person)
            if distance is None or distance <= self._radius or allowance.is_faceless(face):
                break
        return met

    def _look_again(
        self,
        met: list[tuple[float, _Person, MedoidArea, Face]],
        faces: list[Face],
        allowance: Allowance,
    ) -> list[tuple[float, _Person, MedoidArea, Face]]:
        """After a near miss, try that person's other views, and this track's."""
        missed_by, person, first_area, first_face = met[0]
        if missed_by > _NEAR_MISS * self._threshold:
            return []
        pairs = [(first_face, area) for area in person.areas[1 : _SECOND_LOOKS + 1]]
        pairs += [(face, first_area) for face in faces[1:_SECOND_LOOKS]]
        for face, area in pairs:
            distance = allowance.ask(face, area.medoid[1])
            if distance is not None and distance <= self._threshold:
                return [(distance, person, area, face)]
        return []

    def _grow(
        self, area: MedoidArea, track: int, face: Face, to_medoid: float, allowance: Allowance
    ) -> None:
        if len(area.members) == len(area.weights) < _MEDOID_OF:
            medoid = area.medoid[1]
            asked = [to_medoid if f is medoid else allowance.ask(face, f) for _, f in area.members]
            distances = [d for d in asked if d is not None and d < math.inf]
            if len(distances) == len(asked):
                area.weights = [
                    *map(sum, zip(area.weights, distances, strict=True)),
                    sum(distances),
                ]
        area.members.append((track, face))
