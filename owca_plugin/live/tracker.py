"""Follows faces through a video. In doubt it starts a new track: grouping can rejoin two tracks,
but nothing can part two people in one."""

from __future__ import annotations

import math
from typing import NamedTuple, Protocol

from owca_plugin.face import Box, Face, Track
from owca_plugin.guide.naming_rule import is_turned_away
from owca_plugin.oracle.eq5_bound import Block
from owca_plugin.oracle.requests import Asking, Embed, guide_distances_between

MOST_FACES = 64
"""A track keeps no more than this, however long it runs."""

# The guide's distances, as shares of its same-person distance.
MOST_DRIFT = 1.15
"""From a track's anchor. A dissolve leads by small steps to anyone, and this ends it."""
MOST_IF_UNCLEAR = 1.2
"""Where either face is a poor or turned one. About 3 in 100 of a person's own profiles are further
than this from their full face, and 3 in 1,000 of a stranger's are nearer."""
_MOST_STEP = 0.8
"""From a track's latest sound face."""

_MOST_SHIFT = 0.6
"""Face sizes by which a face may move between samples, where its look can't vouch for it."""
_LONGEST_GAP = 1.5
"""Seconds for which a face may go unseen."""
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


class _Pairing(NamedTuple):
    cost: float
    face: Face
    track: OpenTrack


class OpenTrack:
    """A track that is still being followed.

    A new face must be near its `reference`, the latest sound face, and its `anchor`, the first
    sound one that faced the camera. If the anchor moved on to better faces, a dissolve could
    carry it to another person.
    """

    def __init__(self, track: Track, is_sound: bool) -> None:
        self.track = track
        self.last = self.reference = self.anchor = track.faces[0]
        self.is_sound = self.has_been_sound = is_sound
        """Whether its last face is sound, and whether any has been."""
        self._faces_seen, self._stride = 1, 1

    def extend(self, face: Face, is_sound: bool, time: float) -> None:
        self.track.end = time
        self.track.length += 1
        if face is self.last:
            return
        self.last, self.is_sound = face, is_sound
        has_turned_to_us = is_sound and is_turned_away(self.anchor) and not is_turned_away(face)
        if not self.has_been_sound or has_turned_to_us:
            self.anchor = face
        if is_sound or not self.has_been_sound:
            self.reference, self.has_been_sound = face, is_sound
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
        self.open_tracks: list[OpenTrack] = []
        self._source, self._keeps_tracks = source, keeps_tracks
        self._longest_gap = max(_LONGEST_GAP, 1.5 / fps)
        self._together: set[tuple[str, ...]] = set()

    def pass_time(self, moment: Moment, pause: float = 0.0) -> None:
        """End the tracks that have gone unseen for too long, or all of them at a cut.

        Args:
            pause: The seconds that a slow camera took over this frame. No track ends in less.
        """
        since = math.inf if moment.after_cut else moment.time - max(self._longest_gap, 1.5 * pause)
        self.open_tracks = [each for each in self.open_tracks if (each.track.end or 0) >= since]

    def see(self, block: Block, faces: list[Face], moment: Moment) -> Asking[list[OpenTrack]]:
        """Take a frame's faces, after `pass_time`, and return the track of each.

        The reader gives the very same face again if it hasn't changed, which needs no matching.
        """
        followed = {each.last: each for each in self.open_tracks if each.last in faces}
        sound = {face for face, each in followed.items() if each.is_sound}
        if new := [face for face in faces if face not in followed]:
            sound.update((yield Embed(block, new)).sound)
            free = [each for each in self.open_tracks if each.last not in followed]
            if block.traits.guide:
                pairings = yield from _pairings_by_look(block, new, free, sound)
            else:
                pairings = _pairings_by_place(new, free, moment)
            # The surest pair goes first. An optimal assignment would give it up for two doubtful.
            for _, face, each in sorted(pairings, key=lambda pairing: pairing.cost):
                if face not in followed and each not in followed.values():
                    followed[face] = each
        for face in faces:
            if face in followed:
                followed[face].extend(face, face in sound, moment.time)
            else:
                followed[face] = self._start(face, moment.time, face in sound)
        self._mark_together(list(followed.values()))
        return [followed[face] for face in faces]

    def _start(self, face: Face, time: float, is_sound: bool) -> OpenTrack:
        name = f"{self._source}#{len(self.tracks) + 1}"
        track = Track(name, self._source, [face], start=time, end=time)
        if self._keeps_tracks:
            self.tracks.append(track)
        self.open_tracks.append(OpenTrack(track, is_sound))
        return self.open_tracks[-1]

    def _mark_together(self, followed: list[OpenTrack]) -> None:
        mark = tuple(sorted(each.track.id for each in followed))
        if self._keeps_tracks and len(mark) > 1 and mark not in self._together:
            self._together.add(mark)
            for each in followed:
                each.track.seen_with += (mark,)


def relative_distances(
    block: Block, faces: list[Face], earlier: list[Face]
) -> Asking[list[list[float]]]:
    """The guide's distances as shares of its same-person distance: a row for each face.

    There are no rows without a guide, or without earlier faces.
    """
    if not (earlier and (guide := block.traits.guide)):
        return []
    guide_distances = yield from guide_distances_between(block, faces, earlier)
    same_person = guide.thresholds.same_person if guide.thresholds else _SAME_PERSON
    shares: list[list[float]] = (guide_distances / same_person).tolist()
    return shares


def _pairings_by_look(
    block: Block, faces: list[Face], followed: list[OpenTrack], sound: set[Face]
) -> Asking[list[_Pairing]]:
    earlier = [face for each in followed for face in (each.reference, each.anchor)]
    rows = yield from relative_distances(block, faces, earlier)
    pairings = []
    for face, row in zip(faces, rows, strict=False):
        for each, step, drift in zip(followed, row[::2], row[1::2], strict=True):
            shift = moved(each.last, face)
            if each.has_been_sound and face in sound:
                fits = step <= _MOST_STEP and drift <= MOST_DRIFT
            else:
                fits = step <= MOST_IF_UNCLEAR and shift <= _MOST_SHIFT
            if fits:  # the shift only tells apart faces that look the same, such as twins
                pairings.append(_Pairing(step + 0.1 * shift, face, each))
    return pairings


def _pairings_by_place(
    faces: list[Face], followed: list[OpenTrack], moment: Moment
) -> list[_Pairing]:
    return [
        _Pairing(shift, face, each)
        for face in faces
        for each in followed
        if (shift := moved(each.last, face)) <= _MOST_SHIFT
        and not (face.box and moment.jumped(face.box))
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
