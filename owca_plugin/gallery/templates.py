"""Finds the enrolled people whom a face is near, by the guide, and applies the naming rule."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from owca_plugin.face import Face, Floats, Ints
from owca_plugin.guide import naming_rule
from owca_plugin.guide.neighbours import Index
from owca_plugin.guide.vectors import Space, Vectors

_ATYPICAL = 0.6
"""Times the threshold. A picture this far from its template needs to be found in its own right."""
_PEOPLE_AT_ONCE = 128
_PAIRS_OF_A_PERSON = 3


class Nearby(NamedTuple):
    """A person near a query. A recording holds it, so it has only numbers."""

    person: int
    doubt: float
    pairs: list[tuple[int, int]]
    """The indices of a face of the query and a picture of the person, nearest first."""
    typical_pair: tuple[int, int]
    """The same for the person's most typical picture."""


class Templates:
    """An index of people, who go by numbers. A person whose pictures change gets a new number.

    Args:
        people: Each person's pictures. It is read at each search, and new numbers come last.
        threshold: The guide's own, for one person.
        is_plain: True to go by the nearest picture alone, as a user's own threshold asks.
    """

    def __init__(self, people: dict[int, list[Face]], threshold: float, *, is_plain: bool) -> None:
        self.threshold, self._people, self._is_plain = threshold, people, is_plain
        self._templates, self._atypical_pictures = _OwnedRows(), _OwnedRows()
        self._newest = -1
        self._removed: list[int] = []
        self._loaded: dict[int, _Person] = {}

    def remove(self, person: int) -> None:
        if person <= self._newest:
            self._removed.append(person)
            self._loaded.pop(person, None)

    def nearby(self, space: Space, queries: Sequence[Sequence[Face]]) -> list[list[Nearby]]:
        """For each query, all who may be the one, likeliest first, or else the nearest person."""
        self._apply_changes(space)
        rows = space.vectors([face for query in queries for face in query])
        by_template, to_templates = self._templates.nearest(rows, 1 + naming_rule.RIVALS)
        by_picture, to_pictures = self._atypical_pictures.nearest(rows, 1)
        found = []
        for start, stop in itertools.pairwise(itertools.accumulate(map(len, queries), initial=0)):
            own = slice(start, stop)
            pull = naming_rule.pull_of_rivals(to_templates[own].mean(axis=0), self.threshold)
            reach = math.inf if self._is_plain else naming_rule.DOUBTFUL * self.threshold - pull
            people = {
                *by_template[own, :1].ravel().tolist(),
                *by_template[own][to_templates[own] <= reach].tolist(),
                *by_picture[own][to_pictures[own] <= reach].tolist(),
            }
            judged = [self._judge(space, rows[own], person, pull) for person in people]
            judged.sort(key=lambda each: (each[0], each[1].person))
            in_reach = [each for _, each in judged if each.doubt <= naming_rule.DOUBTFUL]
            found.append(in_reach or [each for _, each in judged[:1]])
        return found

    def _judge(
        self, space: Space, faces: Vectors, number: int, pull: float
    ) -> tuple[float, Nearby]:
        person = self._loaded.get(number) or self._load(space, number)
        to_pictures = faces.between(person.pictures)
        if self._is_plain:
            distance, doubt = float(to_pictures.min()), 0.0
        else:
            to_template = faces.between(person.template)[:, 0]
            distance = naming_rule.distance_to_person(to_template, to_pictures)
            doubt = round(naming_rule.doubt(distance, pull, self.threshold), 4)
        order = np.argsort(to_pictures, axis=None, kind="stable")[:_PAIRS_OF_A_PERSON]
        pairs = [divmod(cell, len(person.pictures)) for cell in order.tolist()]
        typical_pair = int(to_pictures[:, person.typical].argmin()), person.typical
        return distance, Nearby(number, doubt, pairs, typical_pair)

    def _load(self, space: Space, number: int) -> _Person:
        pictures = space.vectors(self._people[number])
        template = naming_rule.template(pictures)
        # Two pictures are always equally typical, and then the clearer one is the better choice.
        flaws = -np.array([face.quality for face in self._people[number]])
        typical = int(np.lexsort((flaws, pictures.between(template)[:, 0].round(4)))[0])
        self._loaded[number] = _Person(pictures, template, typical)
        return self._loaded[number]

    def _apply_changes(self, space: Space) -> None:
        """Vectors are only at hand within a `Rank`, so changes are taken in there."""
        if self._removed:
            self._templates.remove(self._removed)
            self._atypical_pictures.remove(self._removed)
            self._removed = []
        newest_first = reversed(self._people)
        new = list(itertools.takewhile(lambda number: number > self._newest, newest_first))[::-1]
        for start in range(0, len(new), _PEOPLE_AT_ONCE):
            self._add(space, np.array(new[start : start + _PEOPLE_AT_ONCE]))

    def _add(self, space: Space, numbers: Ints) -> None:
        people = [self._people[number] for number in numbers.tolist()]
        pictures = space.vectors([face for faces in people for face in faces])
        sizes = np.array([len(faces) for faces in people])
        owners = np.repeat(np.arange(len(people)), sizes)
        is_atypical = np.ones(len(owners), bool)  # no template stands for it
        if not self._is_plain:
            weights = (np.arange(len(people))[:, None] == owners) / sizes[:, None]
            templates = pictures.weighted_sums(weights.astype(pictures.dtype)).prepared()
            self._templates.add(templates, numbers)
            is_atypical = pictures.along(templates[owners]) > _ATYPICAL * self.threshold
        self._atypical_pictures.add(pictures[is_atypical], numbers[owners[is_atypical]])
        self._newest = int(numbers[-1])


class _Person(NamedTuple):
    pictures: Vectors
    template: Vectors
    typical: int


class _OwnedRows:
    """An index whose rows each belong to a person."""

    def __init__(self) -> None:
        self._index, self._owners = Index(), np.empty(0, int)

    def add(self, rows: Vectors, owners: Ints) -> None:
        if len(rows):
            self._index.add(rows)
            self._owners = np.concatenate([self._owners, owners])

    def remove(self, people: list[int]) -> None:
        for row in np.flatnonzero(np.isin(self._owners, people))[::-1].tolist():
            self._index.remove(row)
            self._owners[row], self._owners = self._owners[-1], self._owners[:-1]

    def nearest(self, queries: Vectors, count: int) -> tuple[Ints, Floats]:
        """The owners of each query's nearest rows, and the distances."""
        if not len(self._owners):
            return np.empty((len(queries), 0), int), np.empty((len(queries), 0))
        rows, distances = self._index.nearest(queries, count)
        return self._owners[rows], distances
