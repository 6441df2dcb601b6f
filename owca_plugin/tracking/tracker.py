"""Follows faces through a video. In doubt it starts a new track: grouping can rejoin two tracks,
but nothing can part two people in one."""

from __future__ import annotations

import math
from typing import NamedTuple, Protocol

import numpy as np

from owca_plugin.asking import Asking, Embed, Rank
from owca_plugin.blocks import Block
from owca_plugin.face import Box, Face, Track

MOST_FACES = 64
"""A track keeps no more than this, however long it runs."""

_MUCH_BETTER = 1.3
_LONGEST_GAP = 1.5
"""Seconds for which a face may go unseen."""
_STEP, _POOR_STEP, _DRIFT = 0.8, 1.3, 1.15
"""Shares of the guide's same-person distance: from a track's last trusted face, the same when
either face is poor, and from its best, which stops a cross-fade."""
_SAME_PERSON = 0.25
"""For a guide that has no thresholds of its own."""


class Moment(Protocol):
    """What the reader knows of a frame."""

    @property
    def time(self) -> float: ...

    @property
    def after_cut(self) -> bool: ...

    def jumped(self, box: Box) -> bool:
        """Whether the picture inside the box changed abruptly since the previous frame."""


class _Option(NamedTuple):
    cost: float
    face: Face
    trail: _Trail


class _Trail:
    def __init__(self, track: Track, poor: bool) -> None:
        self.track = track
        self.last = self.reference = self.anchor = track.faces[0]
        self.trusted = not poor
        self._stride = 1

    def extend(self, face: Face, poor: bool) -> None:
        self.last, self.track.end = face, face.time
        if not self.trusted or (not poor and face.quality > _MUCH_BETTER * self.anchor.quality):
            self.anchor = face
        if not (poor and self.trusted):
            self.reference, self.trusted = face, not poor
        self._keep(face)

    def _keep(self, face: Face) -> None:
        """Keep the first face, and the best of each `stride` after it."""
        faces = self.track.faces
        if (self.track.length - 1) % self._stride:
            faces[-1] = _better(faces[-1], face)
        else:
            if len(faces) == MOST_FACES - 1:
                faces[1:] = map(_better, faces[1::2], faces[2::2])
                self._stride *= 2
            faces.append(face)
        self.track.length += 1


class Tracker:
    """Follows the faces of one video, by their place and, if there is a free guide, their look."""

    def __init__(self, source: str, fps: float) -> None:
        self.tracks: list[Track] = []
        self._source = source
        self._longest_gap = max(_LONGEST_GAP, 1.5 / fps)
        self._trails: list[_Trail] = []
        self._together: set[tuple[str, ...]] = set()

    def pass_time(self, moment: Moment) -> None:
        """End the tracks that have gone unseen for too long, or all of them at a cut."""
        since = math.inf if moment.after_cut else moment.time - self._longest_gap
        self._trails = [trail for trail in self._trails if (trail.last.time or 0) >= since]

    def see(self, block: Block, faces: list[Face], moment: Moment) -> Asking[None]:
        """Take a frame's faces, after `pass_time`."""
        sound = set((yield Embed(block, faces)).sound)
        if block.terms.guide:
            options = yield from self._options_by_look(block, faces, sound)
        else:
            options = self._options_by_place(faces, moment)
        trails: dict[Face, _Trail] = {}
        for _, face, trail in sorted(options, key=lambda option: option.cost):
            if face not in trails and trail not in trails.values():
                trails[face] = trail
                trail.extend(face, face not in sound)
        for face in faces:
            if face not in trails:
                trails[face] = self._start(face, moment.time, face not in sound)
        mark = tuple(sorted(trail.track.id for trail in trails.values()))
        if len(mark) > 1 and mark not in self._together:
            self._together.add(mark)
            for trail in trails.values():
                trail.track.scenes += (mark,)

    def _start(self, face: Face, time: float, poor: bool) -> _Trail:
        name = f"{self._source}#{len(self.tracks) + 1}"
        trail = _Trail(Track(name, self._source, [face], start=time, end=time), poor)
        self._trails.append(trail)
        self.tracks.append(trail.track)
        return trail

    def _options_by_look(
        self, block: Block, faces: list[Face], sound: set[Face]
    ) -> Asking[list[_Option]]:
        earlier = [face for trail in self._trails for face in (trail.reference, trail.anchor)]
        if not (earlier and (guide := block.terms.guide)):
            return []
        topic = f"between {len(faces)}"
        guesses = yield Rank(block, topic, faces + earlier, lambda s: s.between(faces, earlier))
        same_person = guide.thresholds.same_person if guide.thresholds else _SAME_PERSON
        options = []
        for face, row in zip(faces, (np.asarray(guesses) / same_person).tolist(), strict=True):
            for trail, step, drift in zip(self._trails, row[::2], row[1::2], strict=True):
                moved = _moved(trail.last, face)
                if trail.trusted and face in sound:
                    fits = step <= _STEP and drift <= _DRIFT and moved <= 2
                else:
                    fits = step <= _POOR_STEP and moved <= 0.6
                if fits:
                    options.append(_Option(step + 0.1 * moved, face, trail))
        return options

    def _options_by_place(self, faces: list[Face], moment: Moment) -> list[_Option]:
        return [
            _Option(moved, face, trail)
            for face in faces
            for trail in self._trails
            if (moved := _moved(trail.last, face)) <= 0.6
            and not (face.box and moment.jumped(face.box))
        ]


def _better(a: Face, b: Face) -> Face:
    return b if b.quality > a.quality else a


def _moved(before: Face, after: Face) -> float:
    """The shift of the box and its change of scale, in face sizes."""
    if not before.box or not after.box:
        return 0.0
    left, top, right, bottom = (b - a for a, b in zip(before.box, after.box, strict=True))
    shift = math.hypot(left + right, top + bottom) / 2 + abs(after.size - before.size)
    return shift / max(before.size, after.size, 1)
