"""Follows faces through a video. In doubt it starts a new track: grouping can rejoin two tracks,
but nothing can part two people in one."""

from __future__ import annotations

import math

from owca_plugin.face import Face, Track
from owca_plugin.oracle.oracle import Oracle

MOST_FACES = 64
"""A track keeps no more than this, however long it runs."""

_MUCH_BETTER = 1.3
_LONGEST_GAP = 1.5
"""Seconds for which a face may go unseen."""
_STEP, _POOR_STEP, _DRIFT = 0.8, 1.3, 1.15
"""Shares of the guide's same-person distance: from a track's last trusted face, the same when
either face is poor, and from its best, which stops a cross-fade."""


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
    def __init__(self, oracle: Oracle, source: str, fps: float) -> None:
        self.tracks: list[Track] = []
        self._oracle, self._source = oracle, source
        self._longest_gap = max(_LONGEST_GAP, 1.5 / fps)
        self._trails: list[_Trail] = []

    def see(self, faces: list[Face], time: float, after_cut: bool) -> None:
        since = math.inf if after_cut else time - self._longest_gap
        self._trails = [trail for trail in self._trails if (trail.last.time or 0) >= since]
        matches = self._match(faces)
        together: list[Track] = []
        for face in faces:
            poor = self._oracle.is_poor(face)
            if trail := matches.get(face):
                trail.extend(face, poor)
            else:
                name = f"{self._source}#{len(self.tracks) + 1}"
                trail = _Trail(Track(name, self._source, [face], start=time, end=time), poor)
                self._trails.append(trail)
                self.tracks.append(trail.track)
            track = trail.track
            track.seen_with += [other for other in together if other not in track.seen_with]
            together.append(track)

    def _match(self, faces: list[Face]) -> dict[Face, _Trail]:
        if not faces or not self._trails:
            return {}
        guide = self._oracle.free_guide_for(faces[0])
        same_person = guide.thresholds.same_person if guide.thresholds else 0.25
        earlier = [face for trail in self._trails for face in (trail.reference, trail.anchor)]
        guide.embed([*faces, *earlier])
        looks = (guide.between(faces, earlier) / same_person).tolist()
        options = []
        for face, row in zip(faces, looks, strict=True):
            for trail, step, drift in zip(self._trails, row[::2], row[1::2], strict=True):
                moved = _moved(trail.last, face)
                if trail.trusted and not self._oracle.is_poor(face):
                    fits = step <= _STEP and drift <= _DRIFT and moved <= 2
                else:
                    fits = step <= _POOR_STEP and moved <= 0.6
                if fits:
                    options.append((step + 0.1 * moved, face, trail))
        matches: dict[Face, _Trail] = {}
        for _, face, trail in sorted(options, key=lambda option: option[0]):
            if face not in matches and trail not in matches.values():
                matches[face] = trail
        return matches


def _better(a: Face, b: Face) -> Face:
    return b if b.quality > a.quality else a


def _moved(before: Face, after: Face) -> float:
    """The shift of the box and its change of scale, in face sizes."""
    if not before.box or not after.box:
        return 0.0
    left, top, right, bottom = (b - a for a, b in zip(before.box, after.box, strict=True))
    shift = math.hypot(left + right, top + bottom) / 2 + abs(after.size - before.size)
    return shift / max(before.size, after.size, 1)
