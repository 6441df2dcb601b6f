"""An audit: the guide raises suspicions, and the provider's distances settle each of them."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

from owca_plugin.face import Face
from owca_plugin.gallery.result import Misfiled, SamePerson
from owca_plugin.gallery.suspicions import MARGIN, Split, Survey, Suspect, likelier_subjects
from owca_plugin.guide.thresholds import measured_threshold
from owca_plugin.guide.vectors import Space
from owca_plugin.oracle.eq5_bound import Block
from owca_plugin.oracle.requests import Asking, CapSpent, Compare, Embed, Rank, together


class Check:
    """One face against a few others, in one round, so that it may take a single call."""

    def __init__(self, block: Block, face: Face, others: list[Face]) -> None:
        self.face, self.others, self._block = face, others, block
        self.distances: dict[Face, float] = {}
        """It lacks the faces that the provider can't see, and all of them until it has run."""

    def confirm(self) -> Asking[None]:
        pairs = [(self.face, other) for other in self.others]
        if self._block.affordable(pairs) == len(pairs):
            answers = yield Compare(self._block, pairs)
            if not any(isinstance(each, CapSpent) for each in answers):
                measured = zip(self.others, answers, strict=True)
                self.distances = {f: each for f, each in measured if isinstance(each, float)}


class Auditing:
    """One audit's suspicions, and what the provider's answers make of them.

    Args:
        blocks: Those in which the faces have their places.
        owners: One face of each picture, with its folder's name, folder by folder.
        bystanders: The other clear faces in those pictures, each with the face that it is beside.
        threshold: The user's own, if they gave one.
    """

    def __init__(
        self,
        blocks: list[Block],
        owners: Mapping[Face, str],
        bystanders: Mapping[Face, Face],
        threshold: float | None,
    ) -> None:
        self._blocks, self._bystanders, self._threshold = blocks, bystanders, threshold
        self.owners = dict(owners)
        self.left_out: dict[Face, str] = {}
        """The faces that can't be trusted, each with the reason."""
        self._suspects: dict[Check, Suspect] = {}
        self._splits: list[Check] = []
        self._is_planned = False

    def check(self) -> Asking[None]:
        for block in self._blocks:
            self.left_out |= (yield Embed(block, block.faces)).unusable()
        if self._blocks[0].unanswered.cap:  # the guide can't survey faces that it hasn't seen
            return
        self.owners = {f: name for f, name in self.owners.items() if f not in self.left_out}
        if self.owners:
            yield from self._plan()
        self._is_planned = True
        checks = [*self._suspects, *self._splits]
        yield from together((check.confirm() for check in checks), len(checks))

    def same_person(self, threshold: float) -> list[SamePerson]:
        """Closest first. Each pair has its folders in the gallery's order."""
        indices, found = {face: index for index, face in enumerate(self.owners)}, []
        for check in (each for each in self._splits if each.distances):
            nearest = min(check.distances, key=check.distances.__getitem__)
            if (distance := check.distances[nearest]) <= threshold:
                a, b = sorted([check.face, nearest], key=indices.__getitem__)
                found.append(SamePerson((self.owners[a], self.owners[b]), (a, b), distance))
        return sorted(found, key=lambda pair: pair.distance)

    def misfiled(self, threshold: float, same: list[SamePerson]) -> list[Misfiled]:
        """A face that matches another folder of the same person is not misfiled."""
        pairs = {frozenset(pair.names) for pair in same}
        return [
            entry
            for entry, suspect in self._odd(threshold)
            if (entry.likely or suspect.faction is None) and {entry.name, entry.likely} not in pairs
        ]

    def mixed(self, threshold: float) -> dict[str, list[Face]]:
        """The folders in which several people are left once the misfiled faces are gone."""
        odd = [(entry, s.faction) for entry, s in self._odd(threshold) if s.faction is not None]
        gone = {(entry.name, faction) for entry, faction in odd if entry.likely}
        left: dict[str, dict[int, Face]] = {}
        for entry, faction in odd:
            if (entry.name, faction) not in gone:
                left.setdefault(entry.name, {}).setdefault(faction, entry.face)
        return {name: list(faces.values()) for name, faces in left.items() if len(faces) > 1}

    def undecided(self) -> list[Face]:
        if not self._is_planned:
            return list(self.owners)
        unmeasured = [check for check in self._suspects if check.others[0] not in check.distances]
        unmeasured += [check for check in self._splits if not check.distances]
        return list(dict.fromkeys(check.face for check in unmeasured))

    def _plan(self) -> Asking[None]:
        """A check for each of the guide's suspicions. It is charged to its picture's block."""
        block, names = self._blocks[0], list(self.owners.values())
        block_of = {face: each for each in self._blocks for face in each.faces}
        blocks = [block_of[face] for face in self.owners]
        threshold = yield from self._threshold_of_guide(block)
        pictures = yield from self._pictures(block, threshold)
        faces = [*(own[0] for own in pictures), *(face for own in pictures for face in own[1:])]
        beside = [number for number, own in enumerate(pictures) for _ in own[1:]]
        sizes = list(Counter(names).values())

        def survey(space: Space) -> tuple[list[Suspect], list[Split]]:
            found = Survey(space, faces, sizes, beside, threshold)
            return found.suspects(), found.splits()

        def new_check(picture: int, face: int, others: list[int]) -> Check:
            return Check(blocks[picture], faces[face], [faces[each] for each in others])

        topic = f"suspicions {threshold:.6g} {sizes} {beside}"
        suspects, splits = yield Rank(block, topic, faces, survey)
        judged = faces[: len(pictures)]
        for each in (Suspect(*fields) for fields in suspects):
            others = [each.own] if each.rival is None else [each.own, each.rival]
            self._suspects[new_check(each.picture, each.face, others)] = each
            judged[each.picture] = faces[each.face]
        self._splits = [new_check(face, face, others) for face, others in splits]
        self.owners = dict(zip(judged, names, strict=True))

    def _threshold_of_guide(self, block: Block) -> Asking[float]:
        guide = block.traits.guide
        if block.traits.is_own_guide and self._threshold is not None:
            return self._threshold
        if guide and guide.thresholds:
            return guide.thresholds.same_person
        return (yield from measured_threshold(block, self.owners))

    def _pictures(self, block: Block, threshold: float) -> Asking[list[list[Face]]]:
        """The faces of each picture, led by the one that stands for it."""
        pictures = {face: [face] for face in self.owners}
        bystanders = [face for face, beside in self._bystanders.items() if beside in pictures]
        if not bystanders or block.traits.pays_per_face:  # each might cost a call
            return list(pictures.values())
        for face in bystanders:
            pictures[self._bystanders[face]].append(face)
        by_name = itertools.groupby(pictures.values(), lambda faces: self.owners[faces[0]])
        folders = [list(own) for _, own in by_name]
        topic = f"subjects {threshold:.6g} {[list(map(len, own)) for own in folders]}"
        choose = partial(likelier_subjects, folders=folders, threshold=threshold)
        chosen = yield Rank(block, topic, list(itertools.chain(*pictures.values())), choose)
        for faces, index in zip(pictures.values(), itertools.chain(*chosen), strict=True):
            faces.insert(0, faces.pop(index))
        return list(pictures.values())

    def _odd(self, threshold: float) -> Iterator[tuple[Misfiled, Suspect]]:
        """The suspects that are far from their folder, or match another one clearly better."""
        margin = MARGIN * threshold
        for check, suspect in self._suspects.items():
            usual, rival = check.others[0], check.others[-1]
            if usual not in check.distances:
                continue
            entry = Misfiled(check.face, self.owners[check.face], usual, check.distances[usual])
            distance = math.inf if rival is usual else check.distances.get(rival, math.inf)
            if is_matched := distance <= threshold and distance < entry.distance:
                likely = self.owners[rival]
                entry = replace(entry, likely=likely, likely_face=rival, likely_distance=distance)
            is_far = suspect.is_far and entry.distance > threshold + margin
            if is_far or (is_matched and entry.distance > distance + margin):
                yield entry, suspect
