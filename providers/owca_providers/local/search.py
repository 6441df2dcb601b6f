"""Decides which views of a picture to search for faces, so that extra ones are run only if needed.

A view gives candidates, which are likely faces, and weak candidates, which score far too low but
may be faces that are too small to be seen at that scale. views.py explains `factor` and `turns`.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from owca_plugin.face import Floats
from owca_providers.local.candidates import (
    NO_FACES,
    by_score,
    centres,
    distinct,
    outside,
    overlaps,
    sizes,
    tilt,
)
from owca_providers.local.views import FindCandidates, Views, padded

if TYPE_CHECKING:
    from owca_plugin.inputs.pictures.picture import Picture

SEARCH_VERSION = 1
"""Part of the detectors' fingerprints: raise it when a change here or in views.py moves any box.

That changes the keys of faces, under which paid answers are cached, so avoid it.
"""

_TINY_PICTURE = 160
_FAR_TILT, _SETTLED_TILT = 6 / 90, 2 / 90
_EASY_SIZES = (40, 320)
"""Faces of these sizes, in a view's own pixels, get good landmarks."""
_CROWD_SIZE = 20
"""A face under this size in a view is at the limit of sight, so smaller ones may be near."""
_THUMBNAIL_SIDE, _CLOSE_SIDE, _TURNED_SIDE = 96, 160, 640
_CLOSE_EXTENT = 1.7
"""A close view is so many times as wide as its face."""
_LEAST_SIDES = (640, 256)
"""The first view of a large picture has at least this long side and this short side."""
_HUGE_FACTOR = 8
_FINEST_PIXELS = 13_000_000
_CROP, _ZOOM = 16, 3
"""A weak candidate is checked in a crop of this side, enlarged so that a face is easy to see."""
_PIXELS_A_CROP = 5_000
"""Only the best weak candidates are checked, so that this costs under half of their view."""
_QUICK_REDUCTION = 3
"""The quick search reduces the decoded photo by at most this: a 150-pixel face keeps 25."""
_QUICK_CROP = 24
"""It checks weak candidates in crops of this side, which hold a face too small for its view."""
_RECHECK_SIDE, _RECHECKS = 64, 12
"""Then it scales so many crops to this side, at which their faces have about an easy size."""


@dataclass(frozen=True)
class Traits:
    """What a search must know of its detector. The first eight are scores."""

    weak: float
    """Faces of 6 to 8 pixels, too small to be recognised as such, mostly reach this."""
    recheck: float
    """Clear faces of about 18 pixels reach this, though a few stay far below `candidate`."""
    enlarged: float
    """Once enlarged, such faces reach this, and other weak candidates seldom do."""
    candidate: float
    """Worth a close view."""
    face: float
    firm: float
    """Needed to believe that a picture lies on its side."""
    sure: float
    """Faces that lie sideways or upside down stay below this."""
    upright: float
    """Below this, a head that leans may lean twice as far as its landmarks say. 0 if never."""
    overlap: float
    """Boxes with a larger intersection over union are one face."""
    stretches: bool
    """Whether its makers scale a picture to fill the input, where others pad it. Doing as they do
    gives their landmarks, and so their embeddings."""
    quick_crops: int
    """How many weak candidates the quick search checks, in a tenth of the time of a decode."""


class FaceSearch:
    """One picture's search: the quick one if the picture asks for it, or else the thorough one."""

    def __init__(self, picture: Picture, find: FindCandidates, traits: Traits) -> None:
        self._picture, self._traits = picture, traits
        self._views = Views(picture, find, stretches=traits.stretches)
        self._seen: dict[tuple[int, int], Floats] = {}  # by the whole view's factor and turns
        self._width, self._height = picture.size
        self._side = max(picture.size)
        self._factor = picture.working_factor
        while self._factor > 1 and not self._is_large_enough_at(self._factor):
            self._factor //= 2

    def run(self) -> Floats:
        faces = self._quick() if self._picture.quick_factor else NO_FACES
        faces = faces if len(faces) else self._thorough(0)
        if faces[:, 0].max(initial=0) < self._traits.sure and not self._picture.is_frame:
            faces = self._try_harder(faces)
        for face in faces:
            if face[0] < self._traits.upright:
                self._straighten(face)
        return faces

    def _quick(self) -> Floats:
        """Search a large photo from its one decode, and go finer only if it shows a crowd."""
        decoded = self._picture.quick_factor
        factors = range(decoded, decoded * _QUICK_REDUCTION + 1, decoded)
        if not (factor := max(filter(self._is_large_enough_at, factors), default=0)):
            return NO_FACES
        largest = self._views.whole(8 * factor, 0, self._traits.candidate)
        largest = largest[sizes(largest) > _EASY_SIZES[1] * factor]  # the others are seen better
        found = np.vstack([self._whole(factor, 0), largest])
        # The close view of a small candidate costs a full decode, so a doubtful one must earn it.
        is_doubtful = (found[:, 0] < self._traits.face) & (
            sizes(found) * _CLOSE_EXTENT <= _CLOSE_SIDE
        )
        faces = self._verify(found[~is_doubtful], factor, 0)
        faces = self._with_more(faces, self._overlooked(faces, factor), factor, 0)
        # One small face is a bystander. Two, or one of half the size, are a sign of more.
        smallness = _CROWD_SIZE * self._factor / sizes(faces)
        return self._finer(faces, 0) if smallness[smallness > 1].sum() >= 2 else faces

    def _overlooked(self, faces: Floats, factor: int) -> Floats:
        """The faces that the decoded photo shows where the reduced one has weak candidates.

        Many places are cut out as they are, for tiny faces. Then the best candidates of both views
        are scaled to an easy size, which tells faces from the rest.
        """
        decoded, traits = self._picture.quick_factor, self._traits
        seen = self._seen[factor, 0]
        points = self._weak_points(faces, factor, 0, _CROWD_SIZE)[: traits.quick_crops]
        tiny = self._views.mosaic(points, _QUICK_CROP, _QUICK_CROP, decoded, traits.candidate / 4)
        small = seen[(seen[:, 0] >= traits.recheck) & (sizes(seen) < _EASY_SIZES[0] * factor)]
        best = distinct(outside(np.vstack([tiny, small]), faces), traits.overlap, most=_RECHECKS)
        extents = np.maximum(sizes(best) * _CLOSE_EXTENT / decoded, _RECHECK_SIDE / 2)
        return self._views.mosaic(centres(best), extents, _RECHECK_SIDE, decoded, traits.face)

    def _thorough(self, turns: int) -> Floats:
        if self._side <= _TINY_PICTURE:
            return self._verify(self._with_margin(self._side * 4 // 3, turns), 1, turns)
        factor = self._factor
        found = self._whole(factor, turns)
        has_room = self._has_room_for(min(_EASY_SIZES[1] * factor, 0.7 * min(self._picture.size)))
        if has_room and self._side / factor > 2 * _EASY_SIZES[1]:
            found = np.vstack([found, self._whole(4 * factor, turns)])  # for the largest faces
        faces = self._verify(found, factor, turns)
        if not len(faces):
            if has_room:
                faces = self._verify(self._with_margin(_CLOSE_SIDE, turns), self._side / 120, turns)
            if not len(faces):
                return faces
        elif _EASY_SIZES[1] < self._side / factor <= 2 * _EASY_SIZES[1]:
            faces = self._with_close_ups(faces, turns)
        may_hide_more = factor >= _HUGE_FACTOR or self._hides_more(faces, factor, turns)
        return self._finer(faces, turns) if may_hide_more else faces

    def _try_harder(self, faces: Floats) -> Floats:
        turns = self._turns_of(faces[0]) if len(faces) else self._turns_of_picture()
        if turns and len(turned := self._thorough(turns)):
            return turned
        return faces if len(faces) else self._finer(faces, 0)

    def _straighten(self, face: Floats) -> None:
        """Place the landmarks again, with a head that leans far turned upright."""
        lean = tilt(face)
        if abs(lag := lean - round(lean)) < _FAR_TILT:
            return
        turns = lean + lag
        for _ in range(4):
            again = self._closely(face, turns)
            if again[0] < face[0] - 0.01:
                return
            face[5:] = again[5:]
            if abs(tilt(face) - turns) < _SETTLED_TILT:
                return
            turns = tilt(face)

    def _with_close_ups(self, faces: Floats, turns: int) -> Floats:
        """Add a face that fills the picture, and so was too large for the first view."""
        if self._picture.is_frame:
            return faces
        found = self._with_margin(_THUMBNAIL_SIDE, turns)
        return self._with_more(faces, found[sizes(found) > self._side / 3], self._side / 72, turns)

    def _with_more(self, faces: Floats, found: Floats, factor: float, turns: int) -> Floats:
        """Add the new faces among candidates. A close view may show that one is a known face."""
        more = self._verify(outside(found, faces), factor, turns)
        return np.vstack([faces, outside(more, faces)])

    def _finer(self, faces: Floats, turns: int) -> Floats:
        """Search at twice the resolution, and again while faces at the limit of sight turn up."""
        factor = self._factor
        while self._can_refine(factor):
            factor //= 2
            faces = self._with_more(faces, self._whole(factor, turns), factor, turns)
            if not self._hides_more(faces, factor, turns):
                break
        return faces

    def _hides_more(self, faces: Floats, factor: int, turns: int) -> bool:
        """Whether a view has a face at the limit of sight, or a weak candidate that proves one.

        A finer view of everything costs four times as much, and most photos don't need it.
        """
        if (sizes(faces) / factor < _CROWD_SIZE).any():
            return True
        if not len(points := self._weak_points(faces, factor, turns, _EASY_SIZES[0])):
            return False
        image = self._picture.reduced(factor)
        points = points[: image.width * image.height // _PIXELS_A_CROP]
        least = self._traits.enlarged
        found = self._views.mosaic(points, _CROP, _CROP, factor, least, zoom=_ZOOM, turns=turns)
        return len(found) > 0

    def _weak_points(self, faces: Floats, factor: int, turns: int, size: int) -> Floats:
        """Where a view has candidates under this size that are no known face, the best first."""
        if not self._wants_weak(factor):
            return np.empty((0, 2))
        found = self._seen[factor, turns]
        points = centres(by_score(outside(found[sizes(found) / factor < size], faces)))
        cells = (points / factor // (_CROP // 2)) @ (1, 2**20)  # one point is enough for each
        return points[np.sort(np.unique(cells, return_index=True)[1])]

    def _turns_of(self, face: Floats) -> int:
        """The turn at which a doubtful face scores clearly better, or 0."""
        # Landmarks that follow a tilt show a sideways face, though not one that is upside down.
        options = (1, 2, 3) if self._traits.upright or round(tilt(face)) else (2,)
        score, best = max(
            (self._closely(face, turns, _THUMBNAIL_SIDE)[0], turns) for turns in options
        )
        if score < self._traits.firm:
            return 0
        return best if score >= self._closely(face, 0, _THUMBNAIL_SIDE)[0] + 0.01 else 0

    def _turns_of_picture(self) -> int:
        """The turn at which a picture with no upright face shows one, or 0."""
        factor = self._factor
        factor *= 2 if self._side / factor > _TURNED_SIDE else 1
        scores = [0.0]
        for turns in (1, 2, 3):
            found = self._with_margin(_THUMBNAIL_SIDE, turns)
            if self._side > _TINY_PICTURE:
                found = np.vstack([found, self._whole(factor, turns)])
            scores.append(self._closely(found[found[:, 0].argmax()], turns)[0] if len(found) else 0)
        return int(np.argmax(scores)) if max(scores) >= self._traits.firm else 0

    def _verify(self, found: Floats, factor: float, turns: int) -> Floats:
        """Turn candidates into faces, with a close view of those that were seen at a poor scale."""
        faces = []
        for candidate in distinct(found, self._traits.overlap):
            size = float(sizes(candidate))
            too_large = size / factor > _EASY_SIZES[1] or size > 0.8 * self._side
            too_small = size / factor < _EASY_SIZES[0] and factor > 1
            face = self._closely(candidate, turns) if too_large or too_small else candidate
            if face[0] >= self._traits.face:
                faces.append(face)
        return distinct(np.array(faces), self._traits.overlap) if faces else NO_FACES

    def _whole(self, factor: int, turns: int) -> Floats:
        """The whole picture's candidates. The weak ones are kept for `_weak_points`."""
        if (factor, turns) not in self._seen:
            least = self._traits.weak if self._wants_weak(factor) else self._traits.candidate
            self._seen[factor, turns] = self._views.whole(factor, turns, least)
        found = self._seen[factor, turns]
        return found[found[:, 0] >= self._traits.candidate] if self._wants_weak(factor) else found

    def _with_margin(self, side: int, turns: int) -> Floats:
        """The same, with the margin that a tightly cropped face needs."""
        centre, least = complex(self._width, self._height) / 2, self._traits.candidate
        return self._views.square(centre, self._side * 4 / 3, padded(side), turns, least)

    def _closely(self, candidate: Floats, turns: float, side: int = _CLOSE_SIDE) -> Floats:
        """The candidate as a close view shows it, or zeros if it is no face."""
        extent = _CLOSE_EXTENT * max(1, float(sizes(candidate)))
        # Enlarging a small face only blurs it.
        side = min(side, max(_THUMBNAIL_SIDE, padded(int(extent))))
        centre = complex(*centres(candidate))
        seen = self._views.square(centre, extent, side, turns, self._traits.candidate)
        seen = seen[overlaps(candidate, seen) > 0.3]
        return seen[seen[:, 0].argmax()] if len(seen) else np.zeros(15)

    def _is_large_enough_at(self, factor: int) -> bool:
        long, short = _LEAST_SIDES
        return self._side >= long * factor and min(self._width, self._height) >= short * factor

    def _can_refine(self, factor: int) -> bool:
        return factor > 1 and self._width * self._height * (2 / factor) ** 2 <= _FINEST_PIXELS

    def _wants_weak(self, factor: int) -> bool:
        return self._can_refine(factor) and not self._picture.is_frame

    def _has_room_for(self, side: float) -> bool:
        """Whether a face of this size could lie where we are to search."""
        regions = self._picture.regions
        return regions is None or any(min(r[2] - r[0], r[3] - r[1]) > side for r in regions)
