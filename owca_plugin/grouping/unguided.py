"""Grouping on plain distances, with no guide: the codebook's prototypes are real faces."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from owca_plugin.face import Ints
from owca_plugin.grouping import vq_faces
from owca_plugin.grouping.confirm import Confirmer
from owca_plugin.grouping.plan import Plan
from owca_plugin.grouping.settings import Constraints, Settings
from owca_plugin.grouping.tracks import NumberedTracks
from owca_plugin.oracle.eq5_bound import Block, eq5_bound
from owca_plugin.oracle.requests import Asking

_NEAR_MISS = 1.25
"""Within this many thresholds, a miss is more likely another view than another person."""
_SECOND_LOOKS = 3


@dataclass(eq=False)
class _Group:
    label: int
    size: int = 0
    marks: set[Hashable] = field(default_factory=set)
    areas: list[list[int]] = field(default_factory=list)
    """The largest first. An area's first face is its prototype."""


class _Meeting(NamedTuple):
    distance: float
    face: int
    group: _Group
    area: list[int]


class Codebook:
    """Takes each track once, as it arrives, and asks only what its blocks allow."""

    def __init__(
        self,
        numbered: NumberedTracks,
        confirmer: Confirmer,
        settings: Settings,
        threshold: float,
        radius: float,
    ) -> None:
        self.cut_short: set[int] = set()
        """The tracks that the bound stopped from meeting everyone."""
        self._numbered, self._confirmer, self._settings = numbered, confirmer, settings
        self._threshold, self._radius = threshold, radius
        self._labels: list[int] = []
        self._groups: dict[int, _Group] = {}  # by label, in the order in which they were last seen
        self._areas: list[list[int]] = []
        self._lengths: dict[int, float] = {}  # from each face to its prototype

    def extend(self) -> Asking[None]:
        """Take in the tracks that are new."""
        constraints = self._numbered.constraints()
        marks = _marks_by_track(constraints)
        for track in range(len(self._labels), len(self._numbered.entries)):
            label = int(constraints.starts[track])
            if self._settings.proximity == "paper":
                yield from self._tessellate(track)
            else:
                label = yield from self._assign(track, label, marks[track])
            self._labels.append(label)

    def plan(self, constraints: Constraints) -> Plan:
        """The groups that the distances so far suggest."""
        numbered, settings, owners = self._numbered, self._settings, self._numbered.owners
        depths = np.zeros(len(owners))
        depths[list(self._lengths)] = np.array([*self._lengths.values()]) / (self._radius or 1)
        labels = np.array(self._labels, int)
        plan = Plan(labels, np.empty((0, 2), int), self._threshold)
        plan.areas = vq_faces.shared_areas(self._areas, depths, owners)
        if self._confirmer.stopped or not len(
            labels
        ):  # the paper's method needs all of its answers
            return plan
        if settings.is_literal:
            if settings.proximity == "paper":
                proximities = vq_faces.mahalanobis(
                    vq_faces.memberships(plan.areas, depths**2, owners)
                )
            else:
                proximities = self._confirmer.matrix(np.arange(len(labels)))
            labels, plan.cost, plan.sigma = vq_faces.solve(
                proximities, self._threshold, constraints, settings
            )
            plan.links = np.array(numbered.firsts)[
                np.column_stack([np.arange(len(labels)), labels])
            ]
        elif settings.people:
            labels = self._join_nearest(constraints, labels, settings.people)
        plan.labels = labels
        return plan

    def _tessellate(self, track: int) -> Asking[None]:
        """Section 2.1: each face goes to the nearest prototype within R, or becomes one."""
        # One of each face's distances is left for the link that will prove its track's place.
        most = max(1, eq5_bound(1, self._settings.block_size) - 1)
        position = self._numbered.entries[track].position
        for offset, face in enumerate(self._numbered.faces_of(track)):
            if len(self._areas) > most:
                self.cut_short.add(track)
            areas, block = (
                self._areas[:most],
                self._numbered.block_at(position + offset * (position >= 0)),
            )
            pairs = [(face, area[0]) for area in areas if self._is_seen(area[0])]
            yield from self._confirmer.ask(
                {block: [p for p in pairs if self._confirmer.recall(*p) is None]}
            )
            met = [(d, a) for a in areas if (d := self._confirmer.recall(face, a[0])) is not None]
            distance, area = min(met, default=(np.inf, []))
            if self._is_seen(face):
                area = self._settle(face, area, distance)
                self._areas.insert(0, self._areas.pop(self._areas.index(area)))

    def _assign(self, track: int, start: int, marks: set[Hashable]) -> Asking[int]:
        """Join the track to the nearest group that one of its faces is linked to, or start one."""
        is_known, nearest = self._numbered.entries[track].name is not None, None
        while faces := [face for face in self._numbered.faces_of(track) if self._is_seen(face)]:
            if not is_known:
                nearest = yield from self._meet(track, faces, marks)
            if self._is_seen(faces[0]):
                break
        else:
            return track
        if nearest is None or nearest.distance > self._threshold:
            nearest = _Meeting(np.inf, faces[0], self._groups.get(start) or _Group(start), [])
        group, area = nearest.group, self._settle(nearest.face, nearest.area, nearest.distance)
        group.areas = sorted(group.areas + [area] * (len(area) == 1), key=len, reverse=True)
        group.marks |= marks
        group.size += 1
        self._groups[group.label] = self._groups.pop(group.label, group)
        return group.label

    def _meet(self, track: int, faces: list[int], marks: set[Hashable]) -> Asking[_Meeting | None]:
        """Try each group's main view. After a near miss, try its other views, and this track's."""
        met = []
        for group in reversed(self._groups.values()):
            if not self._block_with_room(track):
                self.cut_short.add(track)
                break
            if area := self._main_view(group, marks):
                met.append((yield from self._measure(track, faces[0], group, area)))
                if met[-1].distance <= self._radius or not self._is_seen(faces[0]):
                    break
        nearest = min(met, key=lambda meeting: meeting.distance, default=None)
        if nearest and nearest.distance <= self._threshold:
            # A person's second faces in collages mustn't draw their other photos away.
            for group in self._always_beside(nearest.group):
                if area := self._main_view(group, marks):
                    meeting = yield from self._measure(track, faces[0], group, area)
                    if meeting.distance <= self._threshold:
                        return meeting
        if nearest and self._threshold < nearest.distance <= _NEAR_MISS * self._threshold:
            others = [(faces[0], area) for area in nearest.group.areas[1 : _SECOND_LOOKS + 1]]
            for face, area in others + [(face, nearest.area) for face in faces[1:_SECOND_LOOKS]]:
                meeting = yield from self._measure(track, face, nearest.group, area)
                if meeting.distance <= self._threshold:
                    return meeting
        return nearest

    def _always_beside(self, group: _Group) -> list[_Group]:
        """The larger groups without which this one has never been seen."""
        others = self._groups.values() if len(group.marks) >= group.size else ()
        return [
            g for g in others if g.size > group.size and len(g.marks & group.marks) >= group.size
        ]

    def _main_view(self, group: _Group, marks: set[Hashable]) -> list[int] | None:
        """None if the group was seen together with the track that has these marks."""
        areas = (area for area in group.areas if self._is_seen(area[0]))
        return next(areas, None) if marks.isdisjoint(group.marks) else None

    def _measure(self, track: int, face: int, group: _Group, area: list[int]) -> Asking[_Meeting]:
        if self._confirmer.recall(face, area[0]) is None and (
            block := self._block_with_room(track)
        ):
            yield from self._confirmer.ask({block: [(face, area[0])]})
        distance = self._confirmer.recall(face, area[0])
        return _Meeting(np.inf if distance is None else distance, face, group, area)

    def _block_with_room(self, track: int) -> Block | None:
        """One of the track's blocks that has more left than a distance for each later face."""
        entry, size = self._numbered.entries[track], self._settings.block_size
        end = entry.position + len(entry.track.faces)
        for start in range(entry.position - entry.position % size, end, size):
            block = self._numbered.block_at(start)
            if block.remaining > max(0, start + block.ledger.faces - end):
                return block
        return None

    def _settle(self, face: int, area: list[int], distance: float) -> list[int]:
        if distance > self._radius:
            area, distance = [], 0.0
            self._areas.append(area)
        area.append(face)
        self._lengths[face] = distance
        return area

    def _is_seen(self, face: int) -> bool:
        return self._numbered.faces[face].key not in self._numbered.faceless

    def _join_nearest(self, constraints: Constraints, found: Ints, people: int) -> Ints:
        """Join along measured links until so many are left: first those inside the found groups."""
        from scipy.cluster.hierarchy import DisjointSet

        measured, marks = self._confirmer.measured, _marks_by_track(constraints)
        ends = constraints.starts[self._numbered.owners[measured.faces]]
        joined = DisjointSet(constraints.starts.tolist())
        order = np.lexsort((measured.distances, found[ends[:, 0]] != found[ends[:, 1]]))
        for first, second in ends[order].tolist():
            a, b = joined[first], joined[second]
            if joined.n_subsets > people and marks[a].isdisjoint(marks[b]) and joined.merge(a, b):
                marks[joined[a]] = marks[a] | marks[b]
        return np.array([joined[start] for start in constraints.starts.tolist()])


def _marks_by_track(constraints: Constraints) -> list[set[Hashable]]:
    marks: list[set[Hashable]] = [set() for _ in constraints.starts]
    for track, mark in zip(constraints.marked.tolist(), constraints.marks.tolist(), strict=True):
        marks[track].add(mark)
    return marks
