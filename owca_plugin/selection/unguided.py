"""The frugal strategy with no guide, which tries each face against the faces kept most recently."""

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
    """Tries the people seen last. After a miss within `same_person`, it tries their other views."""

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


_RECENT_FACES = 32


class UnguidedBatches:
    """For a provider that takes many faces in a call: each kept face meets all the open ones."""

    def __init__(self, threshold: float, remember: float) -> None:
        self._threshold, self._remember = threshold, int(min(remember, _RECENT_FACES))
        self._recent: list[Face] = []
        self.forgotten = 0
        """Always 0: it never looks further back than the last few faces, whatever it may hold."""

    def decide(self, decisions: Decisions, faces: list[Face]) -> Asking[None]:
        block, open_faces = decisions.block, list(faces)
        useful: list[Face] = []
        for kept in self._recent:
            # Half of the bound is saved for the faces that this block keeps.
            if block.remaining - len(open_faces) < block.ledger.bound / 2:
                break
            if (yield from self._compare_with_all(decisions, kept, open_faces)):
                useful.append(kept)
        while open_faces:
            kept = open_faces.pop(0)
            yield from self._compare_with_all(decisions, kept, open_faces)
            decisions.placed[kept] = Member(kept)
            useful.append(kept)
        latest = dict.fromkeys([*reversed(useful), *self._recent])
        self._recent = [face for face in latest if decisions.block.sees(face)][: self._remember]

    def _compare_with_all(
        self, decisions: Decisions, kept: Face, open_faces: list[Face]
    ) -> Asking[bool]:
        """Take the faces that match out of `open_faces`, and return whether there were any."""
        pairs = [(face, kept) for face in open_faces[: decisions.block.remaining]]
        distances = yield from compare(decisions.block, pairs)
        for (face, _), distance in zip(pairs, distances, strict=True):
            if distance <= self._threshold:
                decisions.placed[face] = Member(face, kept, distance)
        open_faces[:] = [
            f for f in open_faces if f not in decisions.placed and decisions.block.sees(f)
        ]
        return any(distance <= self._threshold for distance in distances)
