"""The enrolled faces, and the few of them that a query is worth comparing with."""

from __future__ import annotations

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from owca_plugin.face import Face, Floats
from owca_plugin.gallery import limits
from owca_plugin.guide.memory import Memory
from owca_plugin.guide.vectors import Space
from owca_plugin.oracle.eq5_bound import Block, eq5_bound
from owca_plugin.oracle.requests import Asking, Rank

_NEIGHBOURS = 10
_MOST_CANDIDATES, _MOST_OF_A_PERSON = 5, 3
"""These cap what one face can cost, and leave room on its shortlist for a second person."""
_EDGE, _MOST_TO_AVERAGE = (0.93, 1.05), 20
"""The edge is in shares of the reach."""
_FEWEST_TO_MEASURE = 30
"""Fewer people say too little about the scale of a guide that states no threshold."""


class Candidate(NamedTuple):
    """A face of the query, and an enrolled face that it may match."""

    face: Face
    enrolled: Face
    name: str
    guide_distance: float
    """The guide's distance. With no guide, 0 for a person's first photo, 1 for the next, ..."""


class Shortlist(NamedTuple):
    """What to ask the provider about one query, likeliest first."""

    candidates: list[Candidate]
    margin: float = 0.0
    """Another person whose guess is within this of a match's must be measured too."""
    is_complete: bool = True
    """False if someone who isn't on it could still be the one."""


class Roster:
    """Who is enrolled, and by which faces. It has no lock of its own."""

    def __init__(self) -> None:
        self.people: dict[str, list[Face]] = {}
        self.owners: dict[Face, str] = {}
        self._memory = Memory()
        self._measured, self._measured_among = math.inf, 0

    def enrol(self, name: str, faces: Sequence[Face]) -> list[Face]:
        """Let these be all of the person's faces, and return the new ones. None removes them."""
        distinct = list({face.key: face for face in reversed(faces)}.values())[::-1]
        kept = set(distinct)
        for face in self.people.pop(name, ()):
            if face not in kept:
                del self.owners[face]
                self._memory.forget(face)
        if new := [face for face in distinct if face not in self.owners]:
            self.owners |= dict.fromkeys(new, name)
            self._memory.remember(new)
        if distinct:
            self.people[name] = distinct
        return new

    def drop(self, face: Face) -> None:
        if name := self.owners.get(face):
            self.enrol(name, [other for other in self.people[name] if other is not face])

    def shortlists(self, block: Block, queries: list[list[Face]]) -> Asking[list[Shortlist]]:
        """One for each query, which is one face or the best few of a track."""
        if not (guide := block.traits.guide):
            return [self._everyone(faces[0], _allowance(block)) for faces in queries]
        # A provider that guides itself has the last word, and measuring its nearest is free.
        count, most = (1, 1) if guide.is_provider else (_NEIGHBOURS, _MOST_CANDIDATES)
        reach = math.inf if guide.is_provider else (yield from self._reach(block))
        faces = [face for query in queries for face in query]
        nearest = yield from self._memory.nearest(block, faces, count)
        near = [
            Candidate(face, enrolled, self.owners[enrolled], guide_distance)
            for face, neighbours in zip(faces, nearest, strict=True)
            for enrolled, guide_distance in neighbours
            if guide_distance <= _EDGE[1] * reach
        ]
        by_face = defaultdict(list)
        for candidate in (yield from self._worth_a_call(block, near, reach)):
            by_face[candidate.face].append(candidate)
        lists = [_varied([c for face in query for c in by_face[face]])[:most] for query in queries]
        room, margin = _allowance(block), limits.CLOSE_CALL * reach
        return [Shortlist(each[:room], margin, len(each) <= room) for each in lists]

    def _worth_a_call(
        self, block: Block, near: list[Candidate], reach: float
    ) -> Asking[list[Candidate]]:
        """At the edge of the reach, a person's average face is a better judge than one photo."""
        doubtful = [each for each in near if each.guide_distance > _EDGE[0] * reach]
        groups = [[each.face, *self.people[each.name][:_MOST_TO_AVERAGE]] for each in doubtful]
        if not groups:
            return near

        def to_averages(space: Space) -> Floats:
            rows = [space.vectors(group) for group in groups]
            distances = [own[:1].along(own[1:].mean().prepared()) for own in rows]
            return space.rounded(np.concatenate(distances))

        topic = f"averages {[len(group) for group in groups]}"
        guide_distances = yield Rank(block, topic, list(itertools.chain(*groups)), to_averages)
        far = {
            each
            for each, guide_distance in zip(doubtful, guide_distances, strict=True)
            if guide_distance > reach
        }
        return [each for each in near if each not in far]

    def _everyone(self, face: Face, room: int) -> Shortlist:
        """Trying only some of the people would cost much, and could name a look-alike."""
        if len(self.people) > room:
            return Shortlist([], is_complete=False)
        candidates = (
            Candidate(face, enrolled, self.owners[enrolled], turn)
            for turn, faces in enumerate(itertools.zip_longest(*self.people.values()))
            for enrolled in faces
            if enrolled
        )
        return Shortlist(list(itertools.islice(candidates, room)), 0, len(self.owners) <= room)

    def _reach(self, block: Block) -> Asking[float]:
        guide, size = block.traits.guide, len(self.owners)
        if guide and guide.thresholds:
            return limits.reach(guide.thresholds.same_person, size)
        if len(self.people) >= _FEWEST_TO_MEASURE and size >= 2 * self._measured_among:
            self._measured = yield from limits.measured_threshold(block, self.owners)
            self._measured_among = size
        return limits.reach(self._measured, size)


def _varied(candidates: list[Candidate]) -> list[Candidate]:
    """Nearest first, without letting one person's many photos crowd out the others."""
    listed: Counter[str] = Counter()
    kept = []
    for candidate in sorted(
        dict.fromkeys(candidates), key=lambda candidate: candidate.guide_distance
    ):
        listed[candidate.name] += 1
        if listed[candidate.name] <= _MOST_OF_A_PERSON:
            kept.append(candidate)
    return kept


def _allowance(block: Block) -> int:
    """The distances that one face or track earns. No query takes from another's share."""
    return eq5_bound(1, block.traits.block_size) - block.traits.pays_when_comparing
