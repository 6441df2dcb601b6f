"""The frugal strategy with a guide: plan on the guide's distances, prove each drop with a call."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from owca_plugin.face import Face, Floats
from owca_plugin.oracle.block import Block
from owca_plugin.oracle.guide import Guide
from owca_plugin.oracle.rounds import Rounds
from owca_plugin.selection.memory import Memory
from owca_plugin.selection.reach import Reach
from owca_plugin.selection.result import Member
from owca_plugin.selection.strategy import Placed

_TRIES = 3
"""The most calls that one face is worth."""

Candidates = dict[Face, list[tuple[Face, float]]]
"""For each open face, the kept faces that it hasn't tried, with their guide distances."""


class Guided:
    def __init__(self, threshold: float, guide: Guide, reach: Reach, remember: int) -> None:
        self._threshold, self._guide, self._reach = threshold, guide, reach
        self._memory = Memory(guide, remember)

    def __call__(self, block: Block, faces: list[Face], placed: Placed) -> Rounds:
        nearest = self._memory.nearest(faces, 1 if self._guide.exact else _TRIES, block.ledger)
        open_faces: Candidates = dict(zip(faces, nearest, strict=True))
        founded: list[Face] = []
        among = _Among(self._guide, block, faces)
        for turn in range(_TRIES):
            limit = self._reach.limit
            if turn == 0 and not any(c and c[0][1] <= limit for c in nearest):
                limit = self._limit_for_a_probe(nearest, among)
            founded += among.cover(open_faces, limit)
            asks = [(face, *untried.pop(0)) for face, untried in open_faces.items()]
            asks = asks[: block.remaining]
            if not asks:
                break
            distances = yield [(face, kept) for face, kept, _ in asks]
            for (face, kept, guess), distance in zip(asks, distances, strict=True):
                self._reach.learn(guess, distance)
                if distance <= self._threshold:
                    placed[face] = Member(face, kept, distance)
                    if kept in founded:
                        placed[kept] = Member(kept)
                    self._memory.use(kept)
                    del open_faces[face]
                elif face.key in block.faceless:
                    del open_faces[face]
                elif kept.key in block.faceless:
                    self._memory.forget(kept)
            if not open_faces:
                break
        founded += open_faces
        placed |= {face: Member(face) for face in founded}
        self._memory.remember([face for face in founded if face.key not in block.faceless])

    def _limit_for_a_probe(self, nearest: list[list[tuple[Face, float]]], among: _Among) -> float:
        """With nothing in reach, stretch to the one closest pair: the reach may be too short."""
        closest = min([among.closest(), *(found[0][1] for found in nearest if found)])
        limit = self._reach.limit
        return closest if closest > limit and self._reach.is_worth_a_probe(closest) else limit


class _Among:
    """The guide's distances within one block, computed only if some face must be kept."""

    def __init__(self, guide: Guide, block: Block, faces: list[Face]) -> None:
        self._guide, self._block, self._faces = guide, block, faces
        self._matrix: Floats | None = None

    @property
    def matrix(self) -> Floats:
        if self._matrix is None:
            count = len(self._faces)
            self._matrix = self._guide.between(self._faces, self._faces)
            np.fill_diagonal(self._matrix, np.inf)
            self._block.ledger.add(guide_distances=count * (count - 1) // 2)
        return self._matrix

    def closest(self) -> float:
        return float(self.matrix.min())

    def cover(self, open_faces: Candidates, limit: float) -> Iterator[Face]:
        """Take centres out of `open_faces` until each of the rest has a candidate in reach."""
        lacking = {f for f, untried in open_faces.items() if not untried or untried[0][1] > limit}
        if not lacking:
            return
        uncovered = np.array([face in lacking for face in self._faces])
        in_reach = (self.matrix <= limit) & np.isfinite(self.matrix)
        # The face that covers most wins, and a closer face counts for more, as in Eq. 1.
        worth = np.where(in_reach, 1 - 0.5 * np.minimum(self.matrix, limit) / (limit + 1e-12), 0)
        has_company = in_reach.any(axis=1)
        alone, uncovered = uncovered & ~has_company, uncovered & has_company
        for place in np.flatnonzero(alone).tolist():
            del open_faces[self._faces[place]]
            yield self._faces[place]
        while uncovered.any():
            place = int(np.where(uncovered, worth @ uncovered, -1).argmax())
            centre = self._faces[place]
            del open_faces[centre]
            uncovered &= ~in_reach[place]
            uncovered[place] = False
            for other in np.flatnonzero(in_reach[place]).tolist():
                if (untried := open_faces.get(self._faces[other])) is not None:
                    untried.append((centre, float(self.matrix[place, other])))
                    untried.sort(key=lambda candidate: candidate[1])
            yield centre
