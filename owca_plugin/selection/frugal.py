"""The default strategy: it remembers kept faces, and proves each drop in few calls."""

from __future__ import annotations

import math

from cachetools import FIFOCache

from owca_plugin.face import Face
from owca_plugin.oracle.requests import Asking
from owca_plugin.oracle.traits import OracleTraits
from owca_plugin.selection.cutoff import Cutoff
from owca_plugin.selection.decisions import Decisions, Strategy
from owca_plugin.selection.guided import Guided
from owca_plugin.selection.result import Member
from owca_plugin.selection.sweeps import Sweeps
from owca_plugin.selection.unguided import Unguided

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
        return CopiesFollow(Sweeps(threshold, remember), remember)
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
