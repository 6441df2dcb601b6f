"""Turns a camera's tracks into visits.

The tracker starts a new track whenever it is in doubt, as when a head turns or the light changes.
A visit goes on through those breaks, as long as the person is seen again soon.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

from owca_plugin.face import Face
from owca_plugin.live.tracker import Moment, Tracker, Trail, moved, unlikeness
from owca_plugin.oracle.eq5_bound import Block
from owca_plugin.oracle.requests import Asking

_FACING = 0.3
"""A face is good if it is sound and turned less than this, which is about 30 degrees."""
_PATIENCE = 0.55
"""Seconds to wait for a good face before a visit starts without one."""
_AFTER_JUMP = 0.8
"""The share of the guide's same-person distance within which a face that appears abruptly goes on
with a visit. It is strict, since a wrong join gives a wrong name, and a split costs only a call."""
_SAME_PLACE, _UNCLEAR_LIKENESS = 1.0, 1.3
"""Without good faces to compare, a track goes on with a visit that was within this many face
sizes, unless the picture there jumped and the guide's distance is over this share."""
_TAKEN_SECONDS, _TAKEN_PLACE = 1.0, 1.5
"""A visitor has left once someone else has stood this long within so many face sizes of them."""
_MUCH_BETTER, _MOST_TRIES = 1.3, 3
"""An unnamed visit gets another call only for a face this many times as good, and few in all."""


class View(NamedTuple):
    """A face, with what it is good for. Better views compare as larger by `rank`."""

    face: Face
    is_sound: bool

    @property
    def is_good(self) -> bool:
        return self.is_sound and self.face.turned < _FACING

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


class News(NamedTuple):
    """What a sample brought, in the order in which it is to be told."""

    left: list[Visit]
    arrived: list[Visit]
    to_name: list[tuple[Visit, Face]]
    """Faces that are worth a call, unless their visit has a name by then."""


@dataclass
class _Lead:
    """What is known of a track that is being followed."""

    best: View
    began_with_jump: bool
    visit: Visit | None = None


class Visits:
    """Follows who is in front of one camera. It holds nothing about those who have left."""

    def __init__(self, fps: float, gap: float) -> None:
        self._tracker = Tracker("camera", fps, keeps_tracks=False)
        self.gap = max(gap, 1.5 / fps)
        # One sighting may be the detector's mistake, but a slow sampling can't wait for two.
        self._least_sightings = 2 if fps > 2 else 1
        self._leads: dict[Trail, _Lead] = {}
        self._open: list[Visit] = []
        self._count = 0

    def pass_time(self, moment: Moment) -> News:
        self._tracker.pass_time(moment)
        self._leads = {t: lead for t, lead in self._leads.items() if t in self._tracker.trails}
        left = [visit for visit in self._open if self._is_over(visit, moment.time)]
        self._open = [visit for visit in self._open if visit not in left]
        return News(left, [], [])

    def end_all(self) -> News:
        """The stream has stopped."""
        left, self._open, self._leads, self._tracker.trails = self._open, [], {}, []
        return News(left, [], [])

    def see(self, block: Block, faces: list[Face], moment: Moment) -> Asking[News]:
        """Take a sample's faces, after `pass_time`."""
        news = News([], [], [])
        trails = yield from self._tracker.see(block, faces, moment)
        leads = [self._lead(trail, moment) for trail in trails]
        for trail, lead in zip(trails, leads, strict=True):
            if lead.visit not in self._open:
                lead.visit = None
            if not lead.visit and trail.track.length >= self._least_sightings:
                taken = [other.visit for other in leads]
                yield from self._place(block, trail, lead, taken, news)
            if visit := lead.visit:
                visit.last, visit.end = trail.last, moment.time
                self._show(visit, lead.best, news)
        return news

    def _is_over(self, visit: Visit, now: float) -> bool:
        return now - visit.end > self.gap or any(
            other.start > visit.end
            and other.end - other.start >= _TAKEN_SECONDS
            and moved(visit.last, other.last) <= _TAKEN_PLACE
            for other in self._open
        )

    def _lead(self, trail: Trail, moment: Moment) -> _Lead:
        view = View(trail.last, trail.is_sound)
        if trail not in self._leads:
            self._leads[trail] = _Lead(view, bool(view.face.box and moment.jumped(view.face.box)))
        lead = self._leads[trail]
        lead.best = max(lead.best, view, key=lambda each: each.rank)
        return lead

    def _place(
        self, block: Block, trail: Trail, lead: _Lead, taken: list[Visit | None], news: News
    ) -> Asking[None]:
        """Find the visit that a track goes on with, or start one, or wait for a better view."""
        start, now = trail.track.start or 0.0, trail.track.end or 0.0
        options = []
        for visit in self._open:
            if visit not in taken and (cost := (yield from _cost(block, trail, lead, visit))) <= 1:
                options.append((cost, visit.number, visit))
        if options and lead.best.is_good:
            lead.visit = min(options)[-1]
            for other in self._leads.values():
                if other is not lead and other.visit is lead.visit:
                    other.visit = None  # if that track comes back, it must be placed again
        elif options:
            # It keeps the visit open, but may yet turn out to be someone else.
            visit = min(options)[-1]
            visit.last, visit.end, lead.began_with_jump = trail.last, now, False
        elif lead.best.is_good or now - start >= _PATIENCE:
            self._count += 1
            lead.visit = Visit(self._count, start, lead.best, lead.best, trail.last, now)
            self._open.append(lead.visit)
            news.arrived.append(lead.visit)

    def _show(self, visit: Visit, view: View, news: News) -> None:
        if view.is_good and not visit.first.is_good:
            visit.first = view
        visit.best = max(visit.best, view, key=lambda each: each.rank)
        is_better = not visit.tried or view.is_much_better_than(visit.tried[-1])
        if view.is_sound and is_better and len(visit.tried) < _MOST_TRIES:
            visit.tried.append(view)
            news.to_name.append((visit, view.face))


def _cost(block: Block, trail: Trail, lead: _Lead, visit: Visit) -> Asking[float]:
    """How badly a track fits a visit. Up to 1, they are taken for the same person."""
    shift = moved(visit.last, trail.last) / _SAME_PLACE
    is_clear = block.traits.guide and lead.best.is_good and visit.best.is_good
    # With clear faces, the last one is left out: a cross-fade leads by small steps to anyone.
    views = [visit.first.face, visit.best.face, *([] if is_clear else [visit.last])]
    shares = yield from unlikeness(block, [lead.best.face], views)
    nearest = min(shares[0]) if shares else math.inf
    if is_clear:
        if lead.began_with_jump:
            return fmean(shares[0]) / _AFTER_JUMP
        # A visit that has only just begun may have had nothing but a half-covered face.
        is_young = visit.end - visit.start < _PATIENCE and shift <= 1
        return nearest / _UNCLEAR_LIKENESS if is_young else fmean(shares[0])
    is_unbroken = not lead.best.is_good or (trail.track.start or 0) - visit.end < _PATIENCE
    is_smooth = is_unbroken and not lead.began_with_jump
    return shift if is_smooth or nearest <= _UNCLEAR_LIKENESS else math.inf
