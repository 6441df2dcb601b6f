"""Chooses the faces of a collection that lie near the most others, by the guide's distances."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from owca_plugin.face import Face
from owca_plugin.guide.memory import Neighbour
from owca_plugin.guide.neighbours import Neighbours, NeighbourSearch, nearest_earlier
from owca_plugin.guide.vectors import Space
from owca_plugin.oracle.eq5_bound import Block
from owca_plugin.oracle.requests import Asking, Rank

_NEIGHBOURS = 20
"""How many neighbours the graph holds for a face, so that it grows in step with the faces."""


class Graph:
    """Each face's nearest neighbours."""

    def __init__(self, found: list[tuple[Face, Neighbour]]) -> None:
        self._near: dict[Face, list[Neighbour]] = defaultdict(list)
        for face, neighbour in found:
            if neighbour.face is not face:
                self._near[face].append(neighbour)
        self.linked = list(self._near)
        """The faces that have a neighbour."""
        self.crowded = [face for face in self.linked if len(self._near[face]) >= _NEIGHBOURS]
        """Those that may have more neighbours than the graph holds."""

    @classmethod
    def of(cls, block: Block, faces: Sequence[Face], within: float) -> Asking[Graph]:
        return cls((yield from links(block, faces, faces, _NEIGHBOURS + 1, within)))

    def near(self, face: Face) -> list[Neighbour]:
        return self._near.get(face, [])

    def centres(self, among: set[Face], spent: set[Face], limit: float, most: int) -> list[Face]:
        """A greedy cover of these faces, best first. `spent` faces can cover, but need no cover."""
        uncovered = set(among)

        def covered_by(face: Face) -> list[Neighbour]:
            near = (each for each in self._near[face] if each.guide_distance <= limit)
            return [each for each in near if each.face in uncovered and each.face not in spent]

        def worth(face: Face) -> float:
            """A closer face counts for more, as in Eq. 1."""
            return sum(1 - 0.5 * each.guide_distance / (limit + 1e-12) for each in covered_by(face))

        queue = sorted((-worth(f), index) for index, f in enumerate(self.linked) if f in among)
        centres: list[Face] = []
        while queue and queue[0][0] < 0 and len(centres) < most:
            queued, index = heapq.heappop(queue)
            if (face := self.linked[index]) not in uncovered:
                continue
            if worth(face) < -queued:  # a better centre has taken some of its neighbours since
                heapq.heappush(queue, (-worth(face), index))
                continue
            uncovered -= {face, *(each.face for each in covered_by(face))}
            centres.append(face)
        return centres


def links(
    block: Block, faces: Sequence[Face], others: Sequence[Face], count: int, within: float
) -> Asking[list[tuple[Face, Neighbour]]]:
    """Each face with each of its `count` nearest `others` that lie within a guide distance."""

    def search(space: Space) -> Neighbours:
        return NeighbourSearch().nearest(space.vectors(faces), space.vectors(others), count, within)

    topic = f"{count} within {within} of {len(faces)}"
    found = yield from _found(block, topic, [*faces, *others], search)
    return [
        (faces[query], Neighbour(others[index], guide_distance))
        for query, index, guide_distance in found
    ]


def apart(block: Block, faces: Sequence[Face], limit: float) -> Asking[list[Face]]:
    """Without the faces that are near an earlier one, which in a crowd the graph can't show."""

    def search(space: Space) -> Neighbours:
        return nearest_earlier(space.vectors(faces), 1, limit)

    found = yield from _found(block, f"earlier within {limit}", faces, search)
    needless = {query for query, _, _ in found}
    return [face for index, face in enumerate(faces) if index not in needless]


def _found(
    block: Block, topic: str, faces: Sequence[Face], search: Callable[[Space], Neighbours]
) -> Asking[list[tuple[int, int, float]]]:
    """The query, the index and the distance of each neighbour that a search finds."""

    def compute(space: Space) -> Any:
        found = search(space)
        return *found.pairs(), space.rounded(found.distances[found.indices >= 0])

    ranking = yield Rank(block, topic, faces, compute)
    return list(zip(*(np.asarray(column).tolist() for column in ranking), strict=True))
