"""The default strategy: it remembers kept faces, and proves each drop in few calls.

With a guide, it plans on the guide's distances and pays only to confirm. `unguided.py` has the way
without one, and `batched.py` the way for a provider that compares many faces in a call.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
from cachetools import FIFOCache

from owca_plugin.face import Face, Floats
from owca_plugin.guide.memory import Memory, Neighbour
from owca_plugin.oracle.eq5_bound import Block
from owca_plugin.oracle.requests import TRUSTED, Asking, Confirm, guide_distances_between
from owca_plugin.oracle.traits import OracleTraits
from owca_plugin.selection.cutoff import MOST_TRIES, Cutoff
from owca_plugin.selection.decisions import Decisions, Strategy
from owca_plugin.selection.result import Member
from owca_plugin.selection.unguided import Unguided, UnguidedBatches

_SAME_PERSON_TIMES = 2.5
"""The same-person distance as a multiple of the threshold, for a provider that gives none."""


def frugal(traits: OracleTraits, threshold: float, remember: float, ceiling: float) -> Strategy:
    """The strategy that suits these terms, for blocks that are decided one after another.

    Args:
        remember: How many kept faces later ones are matched against. It may be infinite.
        ceiling: The largest guide distance at which a pair may be proposed.
    """
    if traits.guide:
        guided = Guided(threshold, Cutoff(traits.guide, threshold, ceiling), remember)
        # A provider that is its own guide finds a second copy at no cost anyway.
        return guided if traits.guide.is_provider else CopiesFollow(guided, remember)
    if traits.faces_per_call > 1:
        return CopiesFollow(UnguidedBatches(threshold, remember), remember)
    known = traits.thresholds
    same_person = max(known.same_person, threshold) if known else _SAME_PERSON_TIMES * threshold
    return CopiesFollow(Unguided(threshold, same_person, remember), remember)


class CopiesFollow:
    """Wraps a strategy, so that a second copy of a face follows the first with no call."""

    def __init__(self, strategy: Strategy, remember: float) -> None:
        self._strategy, self._remembers = strategy, remember > 0
        self._earlier = FIFOCache[str, Member](max(1, remember)) if remember < math.inf else {}

    @property
    def forgotten(self) -> int:
        return self._strategy.forgotten

    def decide(self, decisions: Decisions, faces: list[Face]) -> Asking[None]:
        placed = decisions.placed
        firsts = {face.key: face for face in reversed(faces) if face.key not in self._earlier}
        if new := [face for face in faces if firsts.get(face.key) is face]:
            yield from self._strategy.decide(decisions, new)
        for face in faces:
            if face not in placed and decisions.block.sees(face):
                first = placed[firsts[face.key]] if face.key in firsts else self._earlier[face.key]
                placed[face] = Member(face, first.behind or first.face, first.distance)
        if self._remembers:
            self._earlier.update(
                {face.key: placed[face] for face in new if decisions.block.sees(face)}
            )


Candidates: TypeAlias = dict[Face, list[Neighbour]]
"""For each face that is still open, the kept faces that it hasn't tried, nearest first."""


class Guided:
    """Tries each face against its nearest kept faces, and covers the rest with new kept faces."""

    def __init__(self, threshold: float, cutoff: Cutoff, remember: float) -> None:
        self._threshold, self._cutoff = threshold, cutoff
        self._memory = Memory(remember)

    @property
    def forgotten(self) -> int:
        return self._memory.forgotten

    def decide(self, decisions: Decisions, faces: list[Face]) -> Asking[None]:
        block, cutoff = decisions.block, self._cutoff
        nearest = yield from self._memory.nearest(block, faces, cutoff.candidates)
        open_faces: Candidates = dict(zip(faces, nearest, strict=True))
        founded: list[Face] = []
        within: Floats | None = None
        for turn in range(MOST_TRIES):
            limit = cutoff.limit
            if lacking := _without_a_candidate(open_faces, limit):
                if within is None:
                    within = yield from _distances_within(block, faces)
                if turn == 0 and len(lacking) == len(faces):
                    limit = self._limit_for_a_probe(nearest, within)
                founded += _cover(faces, within, open_faces, limit)
            if not (yield from self._try_nearest(decisions, open_faces, founded)):
                break
        founded += open_faces
        decisions.placed |= {face: Member(face) for face in founded}
        self._memory.remember([face for face in founded if decisions.block.sees(face)])

    def _try_nearest(
        self, decisions: Decisions, open_faces: Candidates, founded: list[Face]
    ) -> Asking[bool]:
        """One call for each open face. Returns whether another turn could decide more."""
        tries = [(face, untried.pop(0)) for face, untried in open_faces.items()]
        pairs = [(face, kept.face) for face, kept in tries]
        block, limit = decisions.block, self._cutoff.limit
        pairs = pairs[: block.affordable(pairs)]
        doubts = [kept.guide_distance / limit if limit else math.inf for _, kept in tries]
        request = Confirm(block, pairs, "drop", self._threshold, doubts[: len(pairs)])
        answers = (yield request) if pairs else []
        for (face, (kept, guide_distance)), answer in zip(tries, answers, strict=False):
            distance = answer if isinstance(answer, float) else math.inf
            self._cutoff.learn(guide_distance, distance)
            if answer is TRUSTED or distance <= self._threshold:
                decisions.placed[face] = Member(face, kept, None if answer is TRUSTED else distance)
                if kept in founded:
                    decisions.placed[kept] = Member(kept)
                self._memory.use(kept)
                del open_faces[face]
            elif not block.sees(face):
                del open_faces[face]
            elif not block.sees(kept):
                self._memory.forget(kept)
        return bool(answers and open_faces)

    def _limit_for_a_probe(self, nearest: list[list[Neighbour]], within: Floats) -> float:
        """With no candidate at all, stretch to the one closest pair: the limit may be too low."""
        closest = min(
            [float(within.min()), *(found[0].guide_distance for found in nearest if found)]
        )
        limit = self._cutoff.limit
        return closest if closest > limit and self._cutoff.is_worth_a_probe(closest) else limit


def _distances_within(block: Block, faces: list[Face]) -> Asking[Floats]:
    """The guide's distances among a block's faces, with each face infinitely far from itself."""
    within = yield from guide_distances_between(block, faces, faces)
    np.fill_diagonal(within, np.inf)
    return within


def _without_a_candidate(open_faces: Candidates, limit: float) -> set[Face]:
    return {
        face
        for face, untried in open_faces.items()
        if not untried or untried[0].guide_distance > limit
    }


def _cover(
    faces: list[Face], within: Floats, open_faces: Candidates, limit: float
) -> Iterator[Face]:
    """Take faces to keep out of `open_faces`, until each of the rest has a candidate."""
    lacking = _without_a_candidate(open_faces, limit)
    uncovered = np.array([face in lacking for face in faces])
    is_near = (within <= limit) & np.isfinite(within)
    # The face that covers most wins, and a closer face counts for more, as in Eq. 1.
    worth = np.where(is_near, 1 - 0.5 * np.minimum(within, limit) / (limit + 1e-12), 0)
    has_company = is_near.any(axis=1)
    alone, uncovered = uncovered & ~has_company, uncovered & has_company
    for index in np.flatnonzero(alone).tolist():
        del open_faces[faces[index]]
        yield faces[index]
    while uncovered.any():
        index = int(np.where(uncovered, worth @ uncovered, -1).argmax())
        del open_faces[faces[index]]
        uncovered &= ~is_near[index]
        uncovered[index] = False
        for other in np.flatnonzero(is_near[index]).tolist():
            if (untried := open_faces.get(faces[other])) is not None:
                untried.append(Neighbour(faces[index], float(within[index, other])))
                untried.sort(key=lambda candidate: candidate.guide_distance)
        yield faces[index]
