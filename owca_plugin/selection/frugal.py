"""The default strategy: it remembers kept faces, and proves each drop in few calls."""

from __future__ import annotations

from cachetools import FIFOCache

from owca_plugin.face import Face
from owca_plugin.oracle.block import Block
from owca_plugin.oracle.oracle import Oracle
from owca_plugin.oracle.rounds import Rounds
from owca_plugin.selection.guided import Guided
from owca_plugin.selection.reach import Reach
from owca_plugin.selection.result import Member
from owca_plugin.selection.strategy import Placed, Strategy
from owca_plugin.selection.unguided import Unguided


class Frugal:
    def __init__(self, oracle: Oracle, first: Face, threshold: float, remember: int) -> None:
        """The first face shows whether the oracle has a guide for this kind of input."""
        self._guide = guide = oracle.guide_for(first)
        self._match: Strategy
        if guide:
            self._match = Guided(threshold, guide, Reach(guide, threshold), remember)
        else:
            known = oracle.provider.thresholds
            kinship = max(known.same_person, threshold) if known else 2.5 * threshold
            self._match = Unguided(threshold, kinship, remember)
        # A second copy of a face follows the first at no cost. An exact guide gets there unaided.
        self._spots_copies = not (guide and guide.exact)
        self._earlier: FIFOCache[str, Member] = FIFOCache(max(1, remember))
        self._remembers = remember > 0

    def __call__(self, block: Block, faces: list[Face], placed: Placed) -> Rounds:
        if self._guide:
            self._guide.admit(block)
            faces = [face for face in faces if face.key not in block.faceless]
        if not self._spots_copies:
            if faces:
                yield from self._match(block, faces, placed)
            return
        firsts = {face.key: face for face in reversed(faces) if face.key not in self._earlier}
        if new := [face for face in faces if firsts.get(face.key) is face]:
            yield from self._match(block, new, placed)
        for face in faces:
            if face not in placed and face.key not in block.faceless:
                first = placed[firsts[face.key]] if face.key in firsts else self._earlier[face.key]
                placed[face] = Member(face, first.behind or first.face, first.distance)
        if self._remembers:
            self._earlier.update({f.key: placed[f] for f in new if f.key not in block.faceless})
