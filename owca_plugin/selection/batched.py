"""The frugal strategy on a whole collection, for a provider that compares many faces in a call.

It works in waves. Each wave keeps the faces that the guide puts near the most others, and compares
each with its neighbours in one call. Those that match are dropped, and the rest go on to the next
wave. Faces are taken in the order of their content's hashes, so the input's order doesn't matter.
"""

from __future__ import annotations

import bisect
import heapq
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from owca_plugin.face import Face
from owca_plugin.guide.memory import Neighbour
from owca_plugin.guide.neighbours import Neighbours, NeighbourSearch, nearest_earlier
from owca_plugin.guide.vectors import Space
from owca_plugin.oracle.eq5_bound import Block, eq5_bound
from owca_plugin.oracle.requests import Asking, Rank, compare, together
from owca_plugin.selection.cutoff import WaveCutoff
from owca_plugin.selection.decisions import Decisions
from owca_plugin.selection.result import Member

_CANDIDATES = 4
"""How many of a wave's kept faces one face notes as its candidates."""
_CALLS_A_ROUND = 16
"""Rounds are small, so that a face which one round drops takes no room in the next."""


@dataclass(slots=True)
class _Open:
    """What is known of a face that is neither dropped nor kept yet."""

    tries: int
    candidates: list[Neighbour] = field(default_factory=list)
    """The kept faces that it hasn't tried, nearest first."""

    def has_a_candidate(self, limit: float) -> bool:
        return bool(self.tries and self.candidates and self.candidates[0].guide_distance <= limit)


class _Try(NamedTuple):
    face: Face
    kept: Face
    guide_distance: float


class BatchedThinning:
    """Decides all the blocks of one collection together. Each face's block pays for its tries."""

    def __init__(self, blocks: Sequence[Decisions], threshold: float, cutoff: WaveCutoff) -> None:
        self._blocks, self._threshold, self._cutoff = blocks, threshold, cutoff
        self._block = blocks[0].block  # the guide's free work is counted here
        self._blocks_of = {
            face: decisions for decisions in blocks for face in decisions.block.faces
        }
        self._copies: dict[str, list[Face]] = defaultdict(list)
        self._open: dict[Face, _Open] = {}
        self._decided = 0

    def decide(self, on_decided: Callable[[int], None]) -> Asking[None]:
        """`on_decided` is called with the number of faces that were decided since its last call."""
        yield from together(map(self._admit, self._blocks), len(self._blocks))
        for copies in self._copies.values():
            copies.sort(key=lambda face: face.id)
        faces = [self._copies[key][0] for key in sorted(self._copies)]
        # Every face gets the same share of the bound, so that its block's size doesn't matter.
        self._open = {face: _Open(eq5_bound(1, self._block.traits.block_size)) for face in faces}
        crowded = faces
        while len(crowded) > 1:
            graph = yield from NeighbourGraph.of(self._block, crowded, self._cutoff.horizon)
            before = len(self._open)
            while (yield from self._wave(graph, on_decided)):
                pass
            # In a crowd, a face may have had no room in the graph for the neighbours that are left.
            crowded = [f for f in graph.crowded if f in self._open and len(self._open) < before]
        for face in faces:
            if face not in self._blocks_of[face].placed:
                self._place(face)
        on_decided(len(self._blocks_of) - self._decided)

    def _admit(self, decisions: Decisions) -> Asking[None]:
        for face in (yield from decisions.sound_faces()):
            self._copies[face.key].append(face)

    def _wave(self, graph: NeighbourGraph, on_decided: Callable[[int], None]) -> Asking[bool]:
        """Returns whether it found anything to do."""
        limit, most = self._cutoff.limit, self._cutoff.wave_size
        if not (kept := self._choose(graph, limit, most)) and not self._calls(limit):
            if (probe := self._cutoff.probe(self._nearest_untried(graph))) is None:
                return False
            limit, kept = probe.limit, self._choose(graph, *probe)
        if kept:
            yield from self._keep((yield from apart(self._block, kept, limit)), graph)
        calls = self._calls(limit)
        for start in range(0, len(calls), _CALLS_A_ROUND):
            before = len(self._open)
            yield from self._ask(calls[start : start + _CALLS_A_ROUND])
            self._decided += before - len(self._open)
            on_decided(before - len(self._open))
        self._cutoff.end_wave(len(calls))
        return bool(kept or calls)

    def _choose(self, graph: NeighbourGraph, limit: float, most: int) -> list[Face]:
        """The faces to keep next, for those that have no candidate yet."""
        lacking = {f: state for f, state in self._open.items() if not state.has_a_candidate(limit)}
        spent = {face for face, state in lacking.items() if not state.tries}
        return graph.centres(set(lacking), spent, limit, most)

    def _nearest_untried(self, graph: NeighbourGraph) -> Iterator[float]:
        for face, state in self._open.items():
            if state.tries:
                yield from (candidate.guide_distance for candidate in state.candidates[:1])
                yield from (
                    guide_distance
                    for other, guide_distance in graph.near(face)
                    if other in self._open
                )

    def _keep(self, kept: list[Face], graph: NeighbourGraph) -> Asking[None]:
        """Make these faces candidates for the open faces near them."""
        for face in kept:
            del self._open[face]
        if faces := [face for face in graph.linked if face in self._open]:
            found = yield from nearest_among(
                self._block, faces, kept, _CANDIDATES, self._cutoff.horizon
            )
            for face, near in found:
                bisect.insort(
                    self._open[face].candidates, near, key=lambda each: each.guide_distance
                )

    def _calls(self, limit: float) -> list[list[_Try]]:
        """Each face tries its nearest candidate, and less likely tries fill the spare places."""
        size = self._block.traits.faces_per_call
        by_kept: dict[Face, list[_Try]] = defaultdict(list)
        unlikely: list[_Try] = []
        for face, state in self._open.items():
            tries = [_Try(face, *candidate) for candidate in state.candidates]
            if is_likely := state.has_a_candidate(limit):
                by_kept[tries[0].kept].append(tries[0])
            unlikely += tries[is_likely : state.tries]
        for each in sorted(unlikely, key=lambda each: each.guide_distance):
            if len(by_kept.get(each.kept, ())) % size:
                by_kept[each.kept].append(each)
        return [own[at : at + size] for own in by_kept.values() for at in range(0, len(own), size)]

    def _ask(self, calls: list[list[_Try]]) -> Asking[None]:
        by_block: dict[Decisions, list[_Try]] = defaultdict(list)
        for each in (each for call in calls for each in call if each.face in self._open):
            state = self._open[each.face]
            state.tries -= 1
            state.candidates = [c for c in state.candidates if c.face is not each.kept]
            if self._block.sees(each.kept):
                by_block[self._blocks_of[each.face]].append(each)
        answers: dict[_Try, float] = {}

        def measure(decisions: Decisions) -> Asking[None]:
            distances = yield from compare(
                decisions.block, [(t.face, t.kept) for t in by_block[decisions]]
            )
            answers.update(zip(by_block[decisions], distances, strict=True))

        yield from together(map(measure, by_block), len(by_block))
        # A face that matches several kept faces goes behind the nearest.
        for each in sorted(answers, key=lambda each: (answers[each], each.kept.key)):
            self._settle(each, answers[each])

    def _settle(self, tried: _Try, distance: float) -> None:
        self._cutoff.learn(tried.guide_distance, distance)
        if not self._block.sees(tried.face):
            self._open.pop(tried.face, None)
        elif distance <= self._threshold and tried.face in self._open:
            del self._open[tried.face]
            self._place(tried.kept)
            self._place(tried.face, tried.kept, distance)

    def _place(self, face: Face, behind: Face | None = None, distance: float = 0.0) -> None:
        """Second copies of a face follow it with no call."""
        self._blocks_of[face].placed[face] = Member(face, behind, distance)
        for copy in self._copies[face.key][1:]:
            self._blocks_of[copy].placed[copy] = Member(copy, behind or face, distance)


_NEIGHBOURS = 20
"""How many neighbours the graph holds for a face, so that it grows in step with the faces."""


class NeighbourGraph:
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
    def of(cls, block: Block, faces: Sequence[Face], within: float) -> Asking[NeighbourGraph]:
        return cls((yield from nearest_among(block, faces, faces, _NEIGHBOURS + 1, within)))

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


def nearest_among(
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
