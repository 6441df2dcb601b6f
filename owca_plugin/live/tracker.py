"""Follows faces through a video. In doubt it starts a new track: grouping can rejoin two tracks,
but nothing can part two people in one."""

from __future__ import annotations

import math
from typing import NamedTuple, Protocol

from owca_plugin.face import Box, Face, Track
from owca_plugin.oracle.eq5_bound import Block
from owca_plugin.oracle.requests import Asking, Embed, guide_distances_between

MOST_FACES = 64
"""A track keeps no more than this, however long it runs."""

_MUCH_BETTER = 1.3
"""A face must be this many times as good to become the anchor, or a cross-fade could move it."""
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
    trail: Trail


class Trail:
    """A track that is still being followed."""

    def __init__(self, track: Track, is_sound: bool) -> None:
        self.track = track
        self.last = self.reference = self.anchor = track.faces[0]
        self.is_sound = self.trusted = is_sound
        """Whether its last face is sound, and whether any has been."""
        self._faces_seen, self._stride = 1, 1

    def extend(self, face: Face, is_sound: bool, time: float) -> None:
        self.track.end = time
        self.track.length += 1
        if face is self.last:
            return
        self.last, self.is_sound = face, is_sound
        if not self.trusted or (is_sound and face.quality > _MUCH_BETTER * self.anchor.quality):
            self.anchor = face
        if is_sound or not self.trusted:
            self.reference, self.trusted = face, is_sound
        self._keep(face)

    def _keep(self, face: Face) -> None:
        """Keep the first face, and the best of each `stride` after it."""
        faces = self.track.faces
        if (self._faces_seen - 1) % self._stride:
            faces[-1] = _better(faces[-1], face)
        else:
            if len(faces) == MOST_FACES - 1:
                faces[1:] = map(_better, faces[1::2], faces[2::2])
                self._stride *= 2
            faces.append(face)
        self._faces_seen += 1


class Tracker:
    """Follows the faces of one video, by their place and, if there is a free guide, their look.

    Args:
        keeps_tracks: False for a camera, whose finished tracks would fill the memory.
    """

    def __init__(self, source: str, fps: float, *, keeps_tracks: bool = True) -> None:
        self.tracks: list[Track] = []
        self.trails: list[Trail] = []
        self._source, self._keeps_tracks = source, keeps_tracks
        self._longest_gap = max(_LONGEST_GAP, 1.5 / fps)
        self._together: set[tuple[str, ...]] = set()

    def pass_time(self, moment: Moment) -> None:
        """End the tracks that have gone unseen for too long, or all of them at a cut."""
        since = math.inf if moment.after_cut else moment.time - self._longest_gap
        self.trails = [trail for trail in self.trails if (trail.track.end or 0) >= since]

    def see(self, block: Block, faces: list[Face], moment: Moment) -> Asking[list[Trail]]:
        """Take a frame's faces, after `pass_time`, and return the trail of each.

        The reader gives the very same face again if it hasn't changed, which needs no matching.
        """
        trails = {trail.last: trail for trail in self.trails if trail.last in faces}
        sound = {face for face, trail in trails.items() if trail.is_sound}
        if new := [face for face in faces if face not in trails]:
            sound.update((yield Embed(block, new)).sound)
            free = [trail for trail in self.trails if trail.last not in trails]
            if block.traits.guide:
                options = yield from _options_by_look(block, new, free, sound)
            else:
                options = _options_by_place(new, free, moment)
            # The surest pair goes first. An optimal assignment would give it up for two doubtful.
            for _, face, trail in sorted(options, key=lambda option: option.cost):
                if face not in trails and trail not in trails.values():
                    trails[face] = trail
        for face in faces:
            if face in trails:
                trails[face].extend(face, face in sound, moment.time)
            else:
                trails[face] = self._start(face, moment.time, face in sound)
        self._mark_together(list(trails.values()))
        return [trails[face] for face in faces]

    def _start(self, face: Face, time: float, is_sound: bool) -> Trail:
        name = f"{self._source}#{len(self.tracks) + 1}"
        self.trails.append(Trail(Track(name, self._source, [face], start=time, end=time), is_sound))
        if self._keeps_tracks:
            self.tracks.append(self.trails[-1].track)
        return self.trails[-1]

    def _mark_together(self, trails: list[Trail]) -> None:
        mark = tuple(sorted(trail.track.id for trail in trails))
        if self._keeps_tracks and len(mark) > 1 and mark not in self._together:
            self._together.add(mark)
            for trail in trails:
                trail.track.seen_with += (mark,)


def unlikeness(block: Block, faces: list[Face], earlier: list[Face]) -> Asking[list[list[float]]]:
    """The guide's distances as shares of its same-person distance: a row for each face.

    There are no rows without a guide, or without earlier faces.
    """
    if not (earlier and (guide := block.traits.guide)):
        return []
    guide_distances = yield from guide_distances_between(block, faces, earlier)
    same_person = guide.thresholds.same_person if guide.thresholds else _SAME_PERSON
    shares: list[list[float]] = (guide_distances / same_person).tolist()
    return shares


def _options_by_look(
    block: Block, faces: list[Face], trails: list[Trail], sound: set[Face]
) -> Asking[list[_Option]]:
    earlier = [face for trail in trails for face in (trail.reference, trail.anchor)]
    options = []
    for face, row in zip(faces, (yield from unlikeness(block, faces, earlier)), strict=False):
        for trail, step, drift in zip(trails, row[::2], row[1::2], strict=True):
            shift = moved(trail.last, face)
            if trail.trusted and face in sound:
                fits = step <= _STEP and drift <= _DRIFT and shift <= 2
            else:
                fits = step <= _POOR_STEP and shift <= 0.6
            if fits:
                options.append(_Option(step + 0.1 * shift, face, trail))
    return options


def _options_by_place(faces: list[Face], trails: list[Trail], moment: Moment) -> list[_Option]:
    return [
        _Option(shift, face, trail)
        for face in faces
        for trail in trails
        if (shift := moved(trail.last, face)) <= 0.6 and not (face.box and moment.jumped(face.box))
    ]


def _better(a: Face, b: Face) -> Face:
    return b if b.quality > a.quality else a


def moved(before: Face, after: Face) -> float:
    """The shift of the box and its change of scale, in face sizes."""
    if not before.box or not after.box:
        return 0.0
    left, top, right, bottom = (b - a for a, b in zip(before.box, after.box, strict=True))
    shift = math.hypot(left + right, top + bottom) / 2 + abs(after.size - before.size)
    return shift / max(before.size, after.size, 1)
