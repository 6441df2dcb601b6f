"""Turns a camera's tracks into visits.

The tracker starts a new track whenever it is in doubt, as when a head turns or the light changes.
A visit goes on through those breaks, as long as the person is seen again soon. A new track is
compared with the visit's first and best views, and never with its latest, which may already show
the next person.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

from owca_plugin.face import Face
from owca_plugin.guide.naming_rule import is_turned_away
from owca_plugin.live.tracker import (
    MOST_DRIFT,
    MOST_IF_UNCLEAR,
    Moment,
    OpenTrack,
    Tracker,
    moved,
    relative_distances,
)
from owca_plugin.oracle.eq5_bound import Block
from owca_plugin.oracle.requests import Asking

_SETTLING_SECONDS = 0.55
"""How long to wait for a good view before a visit starts without one."""
_LONGEST_PAUSE = 8.0
"""A camera may take this many seconds over a frame, as one that serves stills does. Nobody leaves
between two such frames if both show them."""
_MOST_AFTER_JUMP = 0.8
"""The share of the guide's same-person distance within which a face that appears abruptly goes on
with a visit. It is strict, since a wrong join gives a wrong name, and a split costs only a call."""
_TAKEN_SECONDS, _TAKEN_SHIFT = 1.0, 1.5
"""A visitor has left once someone else has stood this long within so many face sizes of them."""
_MUCH_BETTER, _MOST_TRIES = 1.3, 3
"""An unnamed visit gets another call only for a face this many times as good, and few in all."""


class View(NamedTuple):
    """A face, with what it is good for. Better views compare as larger by `rank`."""

    face: Face
    is_sound: bool

    @property
    def is_good(self) -> bool:
        return self.is_sound and not is_turned_away(self.face)

    @property
    def rank(self) -> tuple[bool, bool, float]:
        return self.is_sound, self.is_good, self.face.quality

    def is_much_better_than(self, other: View) -> bool:
        if self.rank[:2] != other.rank[:2]:
            return self.rank > other.rank
        return self.face.quality > _MUCH_BETTER * other.face.quality


@dataclass(eq=False)
class Visit:
    """One person's stay in front of the camera."""

    number: int
    start: float
    first: View
    """Its first good view, or its first of any kind until then."""
    best: View
    last: Face
    end: float
    tried: list[View] = field(default_factory=list)

    def add(self, view: View) -> bool:
        """Take in a view, and say whether it is worth a try at naming the visitor."""
        if view.is_good and not self.first.is_good:
            self.first = view
        self.best = max(self.best, view, key=lambda each: each.rank)
        is_better = not self.tried or view.is_much_better_than(self.tried[-1])
        # The last try is kept for a good view, since only that can show a stranger to be one.
        tries = _MOST_TRIES if view.is_good else _MOST_TRIES - 1
        if is_worth_a_try := view.is_sound and is_better and len(self.tried) < tries:
            self.tried.append(view)
        return is_worth_a_try


class VisitChanges(NamedTuple):
    """What a sample brought, in the order in which it is to be told."""

    left: list[Visit]
    arrived: list[Visit]
    to_name: list[tuple[Visit, Face]]
    """Faces that are worth a call, unless their visit has a name by then."""


@dataclass
class _TrackState:
    """What is known of a track that is being followed."""

    best: View
    began_with_jump: bool
    waiting_since: float
    """When it began, or when it last fitted a visit."""
    visit: Visit | None = None


class Visits:
    """Follows who is in front of one camera. It holds nothing about those who have left."""

    def __init__(self, fps: float, gap: float) -> None:
        self._tracker = Tracker("camera", fps, keeps_tracks=False)
        self.gap = max(gap, 1.5 / fps)
        self._time, self._step, self._usual_step = -math.inf, 1 / fps, 1 / fps
        self._states: dict[OpenTrack, _TrackState] = {}
        self._open: list[Visit] = []
        self._count = 0

    def pass_time(self, moment: Moment) -> VisitChanges:
        pause, self._time = moment.time - self._time, moment.time
        self._step = max(self._usual_step, pause if pause <= _LONGEST_PAUSE else 0)
        self._tracker.pass_time(moment, self._step)
        self._states = {each: self._states[each] for each in self._tracker.open_tracks}
        left = [visit for visit in self._open if self._is_over(visit, moment.time)]
        self._open = [visit for visit in self._open if visit not in left]
        return VisitChanges(left, [], [])

    def end_all(self) -> VisitChanges:
        """The stream has stopped."""
        left, self._open, self._states, self._tracker.open_tracks = self._open, [], {}, []
        return VisitChanges(left, [], [])

    def see(self, block: Block, faces: list[Face], moment: Moment) -> Asking[VisitChanges]:
        """Take a sample's faces, after `pass_time`."""
        changes = VisitChanges([], [], [])
        followed = yield from self._tracker.see(block, faces, moment)
        states = [self._state_of(each, moment) for each in followed]
        # One sighting may be the detector's mistake, but a slow sampling can't wait for two.
        least_sightings = 2 if self._step < 0.5 else 1
        for each, state in zip(followed, states, strict=True):
            if state.visit not in self._open:
                state.visit = None
            if not state.visit and each.track.length >= least_sightings:
                taken = [other.visit for other in states]
                yield from self._assign(block, each, state, taken, changes)
            if visit := state.visit:
                visit.last, visit.end = each.last, moment.time
                if visit.add(state.best):
                    changes.to_name.append((visit, state.best.face))
        return changes

    def _is_over(self, visit: Visit, now: float) -> bool:
        return now - visit.end > max(self.gap, 1.5 * self._step) or any(
            other.start > visit.end
            and other.end - other.start >= _TAKEN_SECONDS
            and moved(visit.last, other.last) <= _TAKEN_SHIFT
            for other in self._open
        )

    def _state_of(self, followed: OpenTrack, moment: Moment) -> _TrackState:
        view = View(followed.last, followed.is_sound)
        if followed not in self._states:
            has_jumped = bool(view.face.box and moment.jumped(view.face.box))
            self._states[followed] = _TrackState(view, has_jumped, moment.time)
        state = self._states[followed]
        state.best = max(state.best, view, key=lambda each: each.rank)
        return state

    def _assign(
        self,
        block: Block,
        followed: OpenTrack,
        state: _TrackState,
        taken: list[Visit | None],
        changes: VisitChanges,
    ) -> Asking[None]:
        """Find the visit that a track goes on with, or start one, or wait for a better view."""
        start, now = followed.track.start or 0.0, followed.track.end or 0.0
        fitting = []
        for visit in self._open:
            if visit not in taken:
                cost = yield from _cost(block, followed, state, visit)
                fitting += [(cost, visit.number, visit)] if cost <= 1 else []
        if fitting and state.best.is_good:
            state.visit = min(fitting)[-1]
            for other in self._states.values():
                if other is not state and other.visit is state.visit:
                    other.visit = None  # if that track comes back, it must be assigned again
        elif fitting:
            # It keeps the visit open, but may yet turn out to be someone else.
            visit = min(fitting)[-1]
            visit.last, visit.end = followed.last, now
            state.began_with_jump, state.waiting_since = False, now
        elif state.best.is_good or now - state.waiting_since >= _SETTLING_SECONDS:
            self._count += 1
            state.visit = Visit(self._count, start, state.best, state.best, followed.last, now)
            self._open.append(state.visit)
            changes.arrived.append(state.visit)


def _cost(block: Block, followed: OpenTrack, state: _TrackState, visit: Visit) -> Asking[float]:
    """How badly a track fits a visit. Up to 1, they are taken for the same person."""
    view = state.best if state.best.is_good else View(followed.last, followed.is_sound)
    rows = yield from relative_distances(block, [view.face], [visit.first.face, visit.best.face])
    shares, shift = rows[0] if rows else [math.inf], moved(visit.last, followed.last)
    if rows and view.is_good and visit.best.is_good:
        if state.began_with_jump:
            return fmean(shares) / _MOST_AFTER_JUMP
        # A visit that has only just begun may have had nothing but a half-covered face.
        is_young = visit.end - visit.start < _SETTLING_SECONDS and shift <= 1
        return min(shares) / MOST_IF_UNCLEAR if is_young else max(shares) / MOST_DRIFT
    # Where looks say nothing, only a face that takes over at once and smoothly is the same.
    can_compare = rows and view.is_sound and visit.best.is_sound
    is_unbroken = (followed.track.start or 0) - visit.end < _SETTLING_SECONDS
    is_smooth = not can_compare and is_unbroken and not state.began_with_jump
    return shift if is_smooth or min(shares) <= MOST_IF_UNCLEAR else math.inf
