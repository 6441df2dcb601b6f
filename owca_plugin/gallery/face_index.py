"""All of a gallery's faces as the guide sees them, and the ones that a selfie may show."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from owca_plugin.face import Face, Floats, Ints
from owca_plugin.guide.vectors import Space, Vectors
from owca_plugin.oracle.eq5_bound import Block
from owca_plugin.oracle.requests import Asking, Rank
from owca_plugin.oracle.traits import Guide

Loader: TypeAlias = Callable[[Sequence[str]], dict[str, Face]]
"""Gives the faces with these ids, ready to be ranked. It leaves out any that can't be."""

_FACES_AT_ONCE = 2000
_REACH = 0.95
"""Times the guide's threshold, which is meant for one pair and not for a crowd."""
_USUAL_FACES, _SHRINKAGE = 2000, 0.033
"""Beyond so many faces, a reach that is shorter by this share lets in 1/e as many strangers."""
_FARTHEST = 1.4
"""Times the reach. No face that is farther from the selfie is near the mean of its matches."""


class Candidate(NamedTuple):
    """A stored face, and how far the guide puts it from the selfie."""

    id: str
    guide_distance: float


def reach_among(faces: int, guide_threshold: float) -> float:
    """The largest distance by the guide that is worth a call. Each face is a chance of a match."""
    crowding = _SHRINKAGE * math.log(max(faces / _USUAL_FACES, 1))
    return guide_threshold * round(_REACH - crowding, 3)


class FaceIndex:
    """Holds only ids and one matrix, so a face takes little more room than its vector.

    It has no lock of its own.
    """

    def __init__(self) -> None:
        self._ids: list[str] = []
        self._rows: Vectors | None = None
        self._guide: Guide | None = None
        self._indices: dict[str, int] = {}
        self._waiting: dict[str, None] = {}
        """Vectors are only at hand within a `Rank`, so new faces get their rows there."""
        self._unrankable: set[str] = set()
        self._contents = 0
        """Stands for the ids in a recording's keys, in whatever order they came."""

    def __len__(self) -> int:
        return len(self._ids) + len(self._waiting) + len(self._unrankable)

    def __contains__(self, id: str) -> bool:
        return id in self._indices or id in self._waiting or id in self._unrankable

    def ids(self) -> Iterable[str]:
        return itertools.chain(self._ids, self._waiting, self._unrankable)

    def add(self, id: str) -> None:
        if id not in self:
            self._contents ^= int(id, 16)
        if id not in self._indices:
            self._unrankable.discard(id)
            self._waiting[id] = None

    def remove(self, id: str) -> None:
        if id not in self:
            return
        self._contents ^= int(id, 16)
        self._waiting.pop(id, None)
        self._unrankable.discard(id)
        if (index := self._indices.pop(id, None)) is not None and self._rows is not None:
            last, rows = len(self._ids) - 1, self._rows
            if (moved := self._ids.pop()) != id:
                self._ids[index], self._indices[moved] = moved, index
                rows[[index]] = rows[[last]]
            rows[[last]] = rows[[last]] - rows[[last]]  # no copy of an erased vector stays

    def within(
        self, block: Block, selfie: Face, reach: float, load: Loader
    ) -> Asking[list[Candidate]]:
        """The faces within reach of the selfie, or of the mean of the selfie and those faces.

        The mean has less of one picture's pose and light, so it finds the person's unusual views.
        """

        def choose(query: Vectors, rows: Vectors, distances: Floats) -> Ints:
            near = np.flatnonzero(distances <= _FARTHEST * reach)
            if not (matches := distances[near] <= reach).any():
                return near[matches]
            total = query + rows[near].weighted_sums(matches[None].astype(rows.dtype))
            mean = (total / np.array([1.0 + matches.sum()])).prepared()
            return np.asarray(near[matches | (mean.between(rows[near])[0] <= reach)])

        return self._ranked(block, f"within {reach:.6g}", selfie, load, choose)

    def nearest(
        self, block: Block, selfie: Face, count: int, load: Loader
    ) -> Asking[list[Candidate]]:
        def choose(query: Vectors, rows: Vectors, distances: Floats) -> Ints:
            last = min(count, len(distances)) - 1
            return np.flatnonzero(distances <= np.partition(distances, last)[last])

        return self._ranked(block, f"nearest {count}", selfie, load, choose)

    def _ranked(
        self,
        block: Block,
        topic: str,
        selfie: Face,
        load: Loader,
        choose: Callable[[Vectors, Vectors, Floats], Ints],
    ) -> Asking[list[Candidate]]:
        def rank(space: Space) -> list[tuple[float, str]]:
            if block.traits.guide != self._guide:  # not every guide can see every kind of selfie
                self._waiting = dict.fromkeys(self.ids())
                self._ids, self._rows, self._indices, self._unrankable = [], None, {}, set()
                self._guide = block.traits.guide
            self._catch_up(space, load)
            if self._rows is None or not self._ids:
                return []
            query, rows = space.vectors([selfie]), self._rows[: len(self._ids)]
            distances = query.between(rows)[0]
            chosen = choose(query, rows, distances)
            ids = (self._ids[index] for index in chosen.tolist())
            return sorted(zip(space.rounded(distances[chosen]).tolist(), ids, strict=True))

        ranking = yield Rank(block, f"stored faces {self._contents:x} {topic}", [selfie], rank)
        return [Candidate(id, guide_distance) for guide_distance, id in ranking]

    def _catch_up(self, space: Space, load: Loader) -> None:
        waiting = list(self._waiting)
        for start in range(0, len(waiting), _FACES_AT_ONCE):
            ids = waiting[start : start + _FACES_AT_ONCE]
            if faces := load(ids):
                self._append(list(faces), space.vectors(list(faces.values())))
            self._unrankable.update(id for id in ids if id not in faces)
            for id in ids:
                del self._waiting[id]
        self._waiting = {}  # an emptied dict keeps its size

    def _append(self, ids: list[str], vectors: Vectors) -> None:
        start, end = len(self._ids), len(self._ids) + len(ids)
        if self._rows is None or end > len(self._rows):
            room = start + len(self._waiting)
            grown = (vectors[:1] - vectors[:1])[np.zeros(room + room // 8, int)]
            if self._rows is not None:
                grown[:start] = self._rows[:start]
            self._rows = grown
        self._rows[start:end] = vectors
        self._indices.update(zip(ids, range(start, end), strict=True))
        self._ids += ids
