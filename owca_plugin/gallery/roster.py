"""The enrolled faces, and the few of them that a query is worth comparing with."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from owca_plugin.face import Face, digest
from owca_plugin.gallery.templates import Nearby, Templates
from owca_plugin.guide.naming_rule import DOUBTFUL
from owca_plugin.guide.thresholds import measured_threshold
from owca_plugin.guide.vectors import Space
from owca_plugin.oracle.eq5_bound import Block, eq5_bound
from owca_plugin.oracle.requests import Asking, Rank
from owca_plugin.oracle.traits import Guide

_MOST_CANDIDATES = 5
"""It caps what one face can cost."""
_FEWEST_TO_MEASURE = 30
"""Fewer people say too little about the scale of a guide that states no threshold."""
_SLACK = 1.1
"""Such a guide's threshold is only an estimate, so the provider gets more of the say."""
_FEWEST_TO_DOUBT, _ENOUGH_TO_DOUBT, _MISFIT = 5, 100, 1.2
"""If most of so many people are within this many thresholds of each other, the threshold is
another model's. On the built-in models, they are about 1.7 apart."""


class Candidate(NamedTuple):
    """A face of the query, and an enrolled face that it may match."""

    face: Face
    enrolled: Face
    name: str
    doubt: float = 0.0
    """The naming rule's, about this person. It is 0 where the provider decides alone."""


class Shortlist(NamedTuple):
    """What to ask the provider about one query."""

    tries: list[list[Candidate]]
    """Each is asked only if those before it gave no name."""
    is_complete: bool = True
    """False if someone who isn't on it could still be the one."""
    typical: Candidate | None = None
    """If the guide proposes one person and no other, their most typical picture."""


class Roster:
    """Who is enrolled, and by which faces. It has no lock of its own.

    Args:
        threshold: The provider's largest distance that gives a name.
        is_default: False if the user gave it, so that it is a plain limit.
    """

    def __init__(self, threshold: float, *, is_default: bool) -> None:
        self.threshold, self.is_default = threshold, is_default
        self.people: dict[str, list[Face]] = {}
        self.owners: dict[Face, str] = {}
        self._numbers: dict[str, int] = {}
        self._names: dict[int, str] = {}
        self._pictures: dict[int, list[Face]] = {}
        self._changes = 0
        self._history = ""  # stands for the contents in a recording's keys
        self._guide: Guide | None = None
        self._templates: Templates | None = None
        self._fitted: float | None = None
        self._fitted_among = 0

    def enrol(self, name: str, faces: Sequence[Face]) -> list[Face]:
        """Let these be all of the person's faces, and return the new ones. None removes them."""
        distinct = list({face.key: face for face in reversed(faces)}.values())[::-1]
        if distinct == self.people.get(name, []):
            return []
        new = [face for face in distinct if face not in self.owners]
        for face in self.people.pop(name, ()):
            if self.owners.get(face) == name:
                del self.owners[face]
        if (number := self._numbers.pop(name, None)) is not None:
            del self._pictures[number], self._names[number]
            if self._templates:
                self._templates.remove(number)
        self._changes += 1
        change = [self._history, str(number), *(face.key for face in distinct)]
        self._history = digest(" ".join(change).encode())
        if distinct:
            self.owners |= dict.fromkeys(distinct, name)
            self.people[name] = self._pictures[self._changes] = distinct
            self._numbers[name], self._names[self._changes] = self._changes, name
        return new

    def drop(self, face: Face) -> None:
        if name := self.owners.get(face):
            self.enrol(name, [other for other in self.people[name] if other is not face])

    def shortlists(self, block: Block, queries: list[list[Face]]) -> Asking[list[Shortlist]]:
        """One for each query, which is one face or the best few of a track."""
        if not (self.people and (guide := block.traits.guide)):
            return [self._everyone(faces[0], _allowance(block)) for faces in queries]
        templates = yield from self._templates_by(guide, block)
        topic = f"people {templates.threshold:.6g} {list(map(len, queries))} {self._history}"
        faces = [face for query in queries for face in query]
        found = yield Rank(block, topic, faces, lambda space: templates.nearby(space, queries))
        return [
            self._shortlist(block, query, [Nearby(*fields) for fields in people], templates)
            for query, people in zip(queries, found, strict=True)
        ]

    def _shortlist(
        self, block: Block, query: list[Face], people: list[Nearby], templates: Templates
    ) -> Shortlist:
        def candidate(person: Nearby, pair: tuple[int, int]) -> Candidate:
            enrolled = self._pictures[person.person][pair[1]]
            return Candidate(query[pair[0]], enrolled, self._names[person.person], person.doubt)

        if block.traits.is_own_guide:  # its ranking is the last word, and measuring is free
            return Shortlist([[candidate(people[0], people[0].pairs[0])]])
        people = [person for person in people if person.doubt <= DOUBTFUL]
        by_person = ([candidate(person, pair) for pair in person.pairs] for person in people)
        wanted = _in_turns(by_person)[:_MOST_CANDIDATES]
        candidates = wanted[: _allowance(block)]
        # If several people pass the rule, the provider measures them all, and the nearest wins.
        passing = max(1, sum(person.doubt <= 1 for person in people))
        if not (has_scale := math.isfinite(templates.threshold)):
            passing = min(passing, 2)  # everyone passes, so only the runner-up is a check
        tries = [candidates[:passing], *([each] for each in candidates[passing:])]
        is_proposed = candidates and passing == 1 and has_scale
        typical = candidate(people[0], people[0].typical_pair) if is_proposed else None
        return Shortlist([each for each in tries if each], candidates == wanted, typical)

    def _everyone(self, face: Face, room: int) -> Shortlist:
        """Trying only some of the people would cost much, and could name a look-alike."""
        if len(self.people) > room:
            return Shortlist([], is_complete=False)
        tries, left = [], room
        for pictures in itertools.zip_longest(*self.people.values()):
            named = zip(pictures, self.people, strict=True)
            if not (turn := [Candidate(face, each, name) for each, name in named if each][:left]):
                break
            tries.append(turn)
            left -= len(turn)
        return Shortlist(tries, len(self.owners) <= room)

    def _templates_by(self, guide: Guide, block: Block) -> Asking[Templates]:
        is_plain = guide.is_provider and not self.is_default
        threshold = self.threshold if is_plain else (yield from self._threshold_of(guide, block))
        if guide.is_provider:
            self.threshold = threshold
        if not (self._templates and (guide, threshold) == (self._guide, self._templates.threshold)):
            self._guide = guide
            self._templates = Templates(self._pictures, threshold, is_plain=is_plain)
        return self._templates

    def _threshold_of(self, guide: Guide, block: Block) -> Asking[float]:
        """The guide's default, unless it has none, or the gallery's rows are another model's.

        Then it is fitted to the gallery, and again whenever that has doubled.
        """
        default = guide.thresholds.same_person if guide.thresholds else math.inf
        if guide.thresholds and block.faces[0].vector is None:
            return default
        fewest = _FEWEST_TO_DOUBT if guide.thresholds else _FEWEST_TO_MEASURE
        if len(self.people) >= fewest and len(self.owners) >= 2 * self._fitted_among:
            self._fitted = None
            if not guide.thresholds:
                self._fitted = _SLACK * (yield from measured_threshold(block, self.owners))
            elif (yield from self._typical_gap(block)) < _MISFIT * default:
                self._fitted = min(default, (yield from measured_threshold(block, self.owners)))
            self._fitted_among = len(self.owners)
        return self._fitted or default

    def _typical_gap(self, block: Block) -> Asking[float]:
        """The median distance between two of the people."""
        faces = [own[0] for own in itertools.islice(self.people.values(), _ENOUGH_TO_DOUBT)]

        def median(space: Space) -> float:
            return float(np.median(space.between(faces, faces)[np.triu_indices(len(faces), 1)]))

        return float((yield Rank(block, "typical gap", faces, median)))


def _in_turns(by_person: Iterable[list[Candidate]]) -> list[Candidate]:
    """Everyone's first, then everyone's second, so that nobody's pictures crowd out the others."""
    return [each for turn in itertools.zip_longest(*by_person) for each in turn if each]


def _allowance(block: Block) -> int:
    """The distances that one face or track earns. No query takes from another's share."""
    return eq5_bound(1, block.traits.block_size) - block.traits.pays_when_comparing
