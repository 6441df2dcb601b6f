"""The frugal strategy with no guide: try the people seen last, and read the misses as clues."""

from __future__ import annotations

from typing import TypeAlias

from owca_plugin.face import Face
from owca_plugin.oracle.requests import Asking, compare
from owca_plugin.selection.decisions import Decisions
from owca_plugin.selection.result import Member

_MOST_PEOPLE, _MOST_VIEWS = 8, 4

# Looking past the last person seen pays when people take turns, and not in a sorted or a widely
# shuffled input. So each such call costs one credit, and each find earns some back.
_FIRST_CREDIT, _MOST_CREDIT, _CREDIT_FOR_A_FIND, _CREDIT_FOR_A_FACE = 15.0, 100.0, 10.0, 0.02

Views: TypeAlias = list[Face]
"""Kept faces that seem to be one person's, the last one matched first."""


class Unguided:
    """A miss within `same_person` suggests that another view of that person may match."""

    def __init__(self, threshold: float, same_person: float, remember: float) -> None:
        self.forgotten = 0
        self._threshold, self._same_person, self._remember = threshold, same_person, remember
        self._people: list[Views] = []
        self._credit = _FIRST_CREDIT

    def decide(self, decisions: Decisions, faces: list[Face]) -> Asking[None]:
        people = [list(views) for views in self._people]  # a failed block changes nothing
        for still_to_come, face in zip(reversed(range(len(faces))), faces, strict=True):
            self._credit = min(_MOST_CREDIT, self._credit + _CREDIT_FOR_A_FACE)
            views, member = yield from self._search(decisions, face, people, still_to_come)
            decisions.placed[face], kept = member, member.behind or face
            if decisions.block.sees(face):
                others = [other for other in people if other is not views]
                people = [[kept, *(f for f in views if f is not kept)][:_MOST_VIEWS], *others]
            visible = (list(filter(decisions.block.sees, views)) for views in people)
            people = list(filter(None, visible))[:_MOST_PEOPLE]
        self._keep_the_latest(people)

    def _search(
        self, decisions: Decisions, face: Face, people: list[Views], reserved: int
    ) -> Asking[tuple[Views, Member]]:
        """The views of the face's person, which are none for a new one, and the decision on it."""
        block = decisions.block
        for depth, views in enumerate(people):
            if depth and self._credit < 1:
                break
            is_same_person = False
            for kept in views:
                can_ask = block.remaining > reserved and block.affordable([(face, kept)])
                if not (can_ask and decisions.block.sees(face)):
                    break
                (distance,) = yield from compare(decisions.block, [(face, kept)])
                if depth and not is_same_person:
                    self._credit += _CREDIT_FOR_A_FIND if distance <= self._same_person else -1
                if distance <= self._threshold:
                    return views, Member(face, kept, distance)
                is_same_person |= distance <= self._same_person
                if not is_same_person:
                    break
            if is_same_person:
                return views, Member(face)
        return [], Member(face)

    def _keep_the_latest(self, people: list[Views]) -> None:
        self._people, room = [], self._remember
        for views in people:
            if count := int(max(0, min(room, len(views)))):
                self._people.append(views[:count])
            self.forgotten += len(views) - count
            room -= len(views)
