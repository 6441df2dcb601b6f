"""The frugal strategy with no guide: try the people seen last, and read the misses as clues."""

from __future__ import annotations

from collections.abc import Generator, Sequence

from owca_plugin.face import Face
from owca_plugin.oracle.block import Block, Pair
from owca_plugin.oracle.rounds import Rounds
from owca_plugin.selection.result import Member
from owca_plugin.selection.strategy import Placed

_FAMILIES, _FAMILY_SIZE = 8, 4

# Looking past the last person seen pays when people take turns, and not in a sorted or a widely
# shuffled input. So each such call costs one credit, and each find earns some back.
_FIRST_CREDIT, _MOST_CREDIT, _CREDIT_FOR_A_FIND, _CREDIT_FOR_A_FACE = 15.0, 100.0, 10.0, 0.02

Family = list[Face]
"""Kept faces that seem to be one person's, the last one matched first."""


class Unguided:
    def __init__(self, threshold: float, kinship: float, remember: int) -> None:
        """A miss within `kinship` suggests another view of the same person."""
        self._threshold, self._kinship, self._remember = threshold, kinship, remember
        self._families: list[Family] = []
        self._credit = _FIRST_CREDIT

    def __call__(self, block: Block, faces: list[Face], placed: Placed) -> Rounds:
        families = [list(family) for family in self._families]  # a failed block changes nothing
        for still_to_come, face in zip(reversed(range(len(faces))), faces, strict=True):
            self._credit = min(_MOST_CREDIT, self._credit + _CREDIT_FOR_A_FACE)
            family, placed[face] = yield from self._search(block, face, families, still_to_come)
            kept = placed[face].behind or face
            if face.key not in block.faceless:
                others = [other for other in families if other is not family]
                families = [[kept, *(f for f in family if f is not kept)][:_FAMILY_SIZE], *others]
            families = _without(families, block.faceless)[:_FAMILIES]
        self._families = _first(families, self._remember)

    def _search(
        self, block: Block, face: Face, families: list[Family], reserved: int
    ) -> Generator[Sequence[Pair], list[float], tuple[Family, Member]]:
        """The face's family, which is empty for a new person, and the decision on it."""
        for depth, family in enumerate(families):
            if depth and self._credit < 1:
                break
            is_kin = False
            for kept in family:
                if block.remaining <= reserved or face.key in block.faceless:
                    break
                (distance,) = yield [(face, kept)]
                if depth and not is_kin:
                    self._credit += _CREDIT_FOR_A_FIND if distance <= self._kinship else -1
                if distance <= self._threshold:
                    return family, Member(face, kept, distance)
                is_kin |= distance <= self._kinship
                if not is_kin:
                    break
            if is_kin:
                return family, Member(face)
        return [], Member(face)


def _without(families: list[Family], faceless: dict[str, str]) -> list[Family]:
    remaining = ([face for face in family if face.key not in faceless] for family in families)
    return [family for family in remaining if family]


def _first(families: list[Family], count: int) -> list[Family]:
    kept = []
    for family in families:
        if count > 0:
            kept.append(family[:count])
        count -= len(family)
    return kept
