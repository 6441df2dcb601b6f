"""Where and how closely to look for faces, so that extra looks are paid for only when needed.

A look is one run of the network. It gives hints, which are likely faces, and specks, which score
too low to be hints but may be faces that are too small to be seen.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from owca_plugin.face import Floats, Ints

if TYPE_CHECKING:
    from PIL import Image

    from owca_plugin.inputs.pictures.picture import Picture

LOOKS_VERSION = 1
"""Part of the detectors' fingerprints: raise it when a change here moves any box.

That changes the keys of faces, under which paid answers are cached, so avoid it.
"""

_TINY_PICTURE, _SMALL_PICTURE = 160, 640
_BILINEAR, _BICUBIC = 2, 3  # Pillow's constants, without its import
_FAR_LEAN, _SETTLED_LEAN = 6 / 90, 2 / 90
_EASY_SIZES = (40, 320)
"""Faces of these sizes, in a look's own pixels, get good landmarks."""
_CROWD_SIZE = 20
_THUMBNAIL_SIDE, _CLOSE_SIDE, _TURNED_SIDE = 96, 160, 640
_TILE, _TILE_OVERLAP = 1152, 128
_LEAST_SIDES = (640, 256)
"""The first look at a large picture has at least this long side and this short side."""
_HUGE_FACTOR = 8
_FINEST_PIXELS = 13_000_000
_PATCH, _ZOOM = 16, 3
"""A speck is checked in a patch of this side, enlarged so that its face would be easy to see."""
_PIXELS_A_SPECK = 5_000
"""Only the strongest specks are checked, so that the check costs under half of the look."""
_SKIM_REDUCTION = 3
"""A skim reduces the decoded picture by at most this, which leaves a 150-pixel face 25 pixels."""
_SKIM_PATCH, _SKIM_SPECKS = 32, 36
"""A skim checks so many specks, in patches of the decoded picture, at a quarter of its cost."""

_Span = tuple[int, int]

# Every array of faces has a row for each: score, box (4 values), landmarks (10 values).
_NONE = np.empty((0, 15))


@dataclass(frozen=True)
class Traits:
    """What a search must know of its detector. The first seven are scores."""

    speck: float
    """Faces of 6 to 8 pixels, too small to be recognised as such, mostly reach this."""
    enlarged: float
    """Once enlarged, such faces reach this, and other specks seldom do."""
    hint: float
    """Worth a close look."""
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


class FaceSearch:
    """One picture's search. `turns` counts the quarter turns that a look gives the picture."""

    def __init__(
        self, picture: Picture, look: Callable[[NDArray[np.uint8], float], Floats], traits: Traits
    ) -> None:
        self._picture, self._look, self._traits = picture, look, traits
        self._width, self._height = picture.size
        self._side = max(picture.size)
        self._specks: dict[tuple[int, int], Floats] = {}  # by the look's factor and turns
        self._factor = picture.working_factor
        while self._factor > 1 and (
            self._side < _LEAST_SIDES[0] * self._factor
            or min(picture.size) < _LEAST_SIDES[1] * self._factor
        ):
            self._factor //= 2

    def run(self) -> Floats:
        faces = self._skim() if self._picture.quick_factor else _NONE
        faces = faces if len(faces) else self._find(0)
        if _best(faces) < self._traits.sure and not self._picture.is_frame:
            faces = self._try_harder(faces)
        for face in faces:
            if face[0] < self._traits.upright:
                self._straighten(face)
        return faces

    def _skim(self) -> Floats:
        """Search a large photo at under half the pixels of `_find`, unless it shows a crowd."""
        base = self._picture.quick_factor
        factor = base * min(_SKIM_REDUCTION, self._side // (base * _LEAST_SIDES[0]))
        if not factor or min(self._picture.size) < _LEAST_SIDES[1] * factor:
            return _NONE
        largest = self._level(8 * factor, 0)  # too coarse for any face that gets no close look
        largest = largest[_sizes(largest) > _EASY_SIZES[1] * factor]
        hints = np.vstack([self._level(factor, 0), largest])
        faces = self._verify(hints, factor, 0)
        hints = self._confirmed(self._unexplained_specks(faces, factor, 0), factor)
        faces = self._with_more(faces, hints, factor, 0)
        # One small face is a bystander. Two, or one of half the size, are a sign of more.
        smallness = _CROWD_SIZE * self._factor / _sizes(faces)
        return self._finer(faces, 0) if smallness[smallness > 1].sum() >= 2 else faces

    def _confirmed(self, specks: Floats, factor: int) -> Floats:
        """The faces that the finest level at hand shows around the strongest specks."""
        base = self._picture.quick_factor
        centres = _strongest_centres(specks[_sizes(specks) < _CROWD_SIZE * factor], factor)
        if not len(centres):
            return _NONE
        side, zoom = _SKIM_PATCH, _PATCH * _ZOOM / _SKIM_PATCH
        corners = (centres[:_SKIM_SPECKS] * factor / base - side / 2).astype(int)
        sheet = _sheet(self._picture.reduced(base), corners, side)
        hints = self._look(_enlarged(sheet, zoom, _BILINEAR), self._traits.enlarged)
        hints[:, 1:] /= zoom
        cells = ((hints[:, 1:3] + hints[:, 3:5]) // (2 * side)).astype(int)
        patches = (cells @ (1, sheet.width // side)).clip(0, len(corners) - 1)
        hints[:, 1:] = (hints[:, 1:] + np.tile(corners[patches] - cells * side, 7)) * base
        return hints

    def _unexplained_specks(self, faces: Floats, factor: int, turns: int) -> Floats:
        specks = self._specks.get((factor, turns), _NONE)
        return specks[~_covered(specks, faces)]

    def _try_harder(self, faces: Floats) -> Floats:
        turns = self._turns_of(faces[0]) if len(faces) else self._turns_of_picture()
        if turns and len(turned := self._find(turns)):
            return turned
        return faces if len(faces) else self._finer(faces, 0)

    def _straighten(self, face: Floats) -> None:
        """Place the landmarks again, with a head that leans far turned upright."""
        lean = _lean(face)
        if abs(lag := lean - round(lean)) < _FAR_LEAN:
            return
        turns = lean + lag
        for _ in range(4):
            again = self._closely(face, turns)
            if again[0] < face[0] - 0.01:
                return
            face[5:] = again[5:]
            if abs(_lean(face) - turns) < _SETTLED_LEAN:
                return
            turns = _lean(face)

    def _find(self, turns: int) -> Floats:
        if self._side <= _TINY_PICTURE:
            return self._verify(self._framed(self._side * 4 // 3, turns), 1, turns)
        factor = self._factor
        hints = self._level(factor, turns)
        has_room = self._has_room_for(min(_EASY_SIZES[1] * factor, 0.7 * min(self._picture.size)))
        if has_room and self._side / factor > 2 * _EASY_SIZES[1]:
            hints = np.vstack([hints, self._level(4 * factor, turns)])  # for the largest faces
        faces = self._verify(hints, factor, turns)
        if not len(faces):
            if has_room:
                faces = self._verify(self._framed(_CLOSE_SIDE, turns), self._side / 120, turns)
            if not len(faces):
                return faces
        elif _EASY_SIZES[1] < self._side / factor <= 2 * _EASY_SIZES[1]:
            faces = self._with_close_ups(faces, turns)
        may_hide_more = factor >= _HUGE_FACTOR or self._hides_more(faces, factor, turns)
        return self._finer(faces, turns) if may_hide_more else faces

    def _with_close_ups(self, faces: Floats, turns: int) -> Floats:
        """Add a face that fills the picture, and so was too large for the first look."""
        if self._picture.is_frame:
            return faces
        hints = self._framed(_THUMBNAIL_SIDE, turns)
        return self._with_more(faces, hints[_sizes(hints) > self._side / 3], self._side / 72, turns)

    def _with_more(self, faces: Floats, hints: Floats, factor: float, turns: int) -> Floats:
        """Add the new faces among the hints. A close look may show that a hint is a known one."""
        more = self._verify(hints[~_covered(hints, faces)], factor, turns)
        return np.vstack([faces, more[~_covered(more, faces)]])

    def _finer(self, faces: Floats, turns: int) -> Floats:
        """Look at twice the resolution, and again while faces at the limit of sight turn up."""
        factor = self._factor
        while self._can_refine(factor):
            factor //= 2
            faces = self._with_more(faces, self._level(factor, turns), factor, turns)
            if not self._hides_more(faces, factor, turns):
                break
        return faces

    def _can_refine(self, factor: int) -> bool:
        return factor > 1 and self._width * self._height * (2 / factor) ** 2 <= _FINEST_PIXELS

    def _hides_more(self, faces: Floats, factor: int, turns: int) -> bool:
        """Whether a look shows a face at the limit of sight, or a speck that proves to be one.

        A finer look at everything costs four times as much, and most photos don't need it.
        """
        if _is_crowd(faces, factor):
            return True
        centres = _strongest_centres(self._unexplained_specks(faces, factor, turns), factor)
        if not len(centres):
            return False
        level = self._picture.reduced(factor)
        corners = centres[: level.width * level.height // _PIXELS_A_SPECK] - _PATCH / 2
        sheet = _enlarged(_sheet(level, corners.astype(int), _PATCH), _ZOOM, _BICUBIC)
        return bool(len(self._look(np.rot90(sheet, turns), self._traits.enlarged)))

    def _turns_of(self, face: Floats) -> int:
        """The turn at which a doubtful face looks clearly better, or 0."""
        # Landmarks that follow a lean show a sideways face, though not one that is upside down.
        options = (1, 2, 3) if self._traits.upright or round(_lean(face)) else (2,)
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
            hints = self._framed(_THUMBNAIL_SIDE, turns)
            if self._side > _TINY_PICTURE:
                hints = np.vstack([hints, self._level(factor, turns)])
            scores.append(self._closely(hints[hints[:, 0].argmax()], turns)[0] if len(hints) else 0)
        return int(np.argmax(scores)) if max(scores) >= self._traits.firm else 0

    def _verify(self, hints: Floats, factor: float, turns: int) -> Floats:
        """Turn hints into faces, looking closely at those that were seen at a poor scale."""
        faces = []
        for hint in _strongest(hints, self._traits.overlap):
            size = float(_sizes(hint))
            too_large = size / factor > _EASY_SIZES[1] or size > 0.8 * self._side
            too_small = size / factor < _EASY_SIZES[0] and factor > 1
            face = self._closely(hint, turns) if too_large or too_small else hint
            if face[0] >= self._traits.face:
                faces.append(face)
        return _strongest(np.array(faces), self._traits.overlap) if faces else _NONE

    def _level(self, factor: int, turns: int) -> Floats:
        """Look at the whole picture at one reduction, in tiles to bound the network's memory."""
        image, scale = self._picture.reduced(factor), float(factor)
        if self._traits.stretches and self._side < _SMALL_PICTURE:
            stretch = _padded(self._side) / self._side
            size = int(image.width * stretch + 1e-6), int(image.height * stretch + 1e-6)
            image, scale = image.resize(size, _BILINEAR), factor / stretch
        wants_specks = self._can_refine(factor) and not self._picture.is_frame
        least = self._traits.speck if wants_specks else self._traits.hint
        found = []
        for (left, right), (top, bottom) in self._windows(image.size, scale):
            pixels = np.rot90(np.asarray(image.crop((left, top, right, bottom))), turns)
            centre = complex(left + right, top + bottom) / 2 * scale
            view = _view(centre, scale, turns, pixels.shape)
            found.append(_placed(self._look(pixels, least), view))
        hints = np.vstack(found)
        if wants_specks:
            self._specks[factor, turns] = hints[_sizes(hints) / factor < _EASY_SIZES[0]]
            return hints[hints[:, 0] >= self._traits.hint]
        return hints

    def _windows(self, size: tuple[int, int], scale: float) -> Iterator[tuple[_Span, ...]]:
        """Tiles that cover the picture, or its regions on the same grid as a whole look."""
        if self._picture.regions is None:
            yield from itertools.product(*map(_tiles, size))
        for region in self._picture.regions or ():
            left, top, right, bottom = (edge / scale for edge in region)
            left, top = left // 32 * 32, top // 32 * 32
            across, down = _tiles(math.ceil(right - left)), _tiles(math.ceil(bottom - top))
            yield from itertools.product(_moved(across, int(left)), _moved(down, int(top)))

    def _has_room_for(self, side: float) -> bool:
        """Whether a face of this size could lie where we are to look."""
        regions = self._picture.regions
        return regions is None or any(min(r[2] - r[0], r[3] - r[1]) > side for r in regions)

    def _framed(self, side: int, turns: int) -> Floats:
        """Look at the whole picture with a margin, which a tightly cropped face needs."""
        centre = complex(self._width, self._height) / 2
        return self._square(centre, self._side * 4 / 3, _padded(side), turns)

    def _closely(self, hint: Floats, turns: float, side: int = _CLOSE_SIDE) -> Floats:
        extent = 1.7 * max(1, float(_sizes(hint)))
        # Enlarging a small face only blurs it.
        side = min(side, max(_THUMBNAIL_SIDE, _padded(int(extent))))
        seen = self._square(_centre(hint), extent, side, turns)
        seen = seen[_overlaps(hint, seen) > 0.3]
        return seen[seen[:, 0].argmax()] if len(seen) else np.zeros(15)

    def _square(self, centre: complex, extent: float, side: int, turns: float) -> Floats:
        view = _view(centre, extent / side, turns, (side, side))
        pixels = np.asarray(self._picture.view(view, (side, side)))
        return _placed(self._look(pixels, self._traits.hint), view)


def _strongest_centres(specks: Floats, factor: int) -> Floats:
    """Where specks lie in a look's pixels: the strongest first, and one for each place."""
    specks = specks[np.argsort(-specks[:, 0], kind="stable")]
    centres = (specks[:, 1:3] + specks[:, 3:5]) / (2 * factor)
    return centres[np.sort(np.unique(centres // (_PATCH // 2), axis=0, return_index=True)[1])]


def _sheet(level: Image.Image, corners: Ints, side: int) -> Image.Image:
    """The square patches at these corners, side by side, so that one look checks them all."""
    from PIL import Image

    columns = 2 * math.ceil(math.sqrt(len(corners)) / 2)  # even, so that the side suits the network
    rows = 2 * math.ceil(len(corners) / columns / 2)
    sheet = Image.new("RGB", (columns * side, rows * side))
    for number, (x, y) in enumerate(corners.tolist()):
        row, column = divmod(number, columns)
        sheet.paste(level.crop((x, y, x + side, y + side)), (column * side, row * side))
    return sheet


def _enlarged(image: Image.Image, zoom: float, resampling: int) -> NDArray[np.uint8]:
    return np.asarray(image.resize((int(image.width * zoom), int(image.height * zoom)), resampling))


def _placed(hints: Floats, view: Floats) -> Floats:
    """Bring a look's hints back to the picture's coordinates."""
    # A box turns about its centre, and lies on its side after an odd number of turns.
    halves = (hints[:, 3:5] - hints[:, 1:3]) / 2
    hints[:, 1:3] = hints[:, 3:5] = hints[:, 1:3] + halves
    points = (hints[:, 1:].reshape(-1, 7, 2) + 0.5) @ view[:, :2].T + view[:, 2] - 0.5
    along, across = abs(view[0, 0]), abs(view[0, 1])
    halves = (halves if along >= across else halves[:, ::-1]) * math.hypot(along, across)
    points[:, 0] -= halves
    points[:, 1] += halves
    hints[:, 1:] = points.reshape(-1, 14)
    return hints


def _view(centre: complex, scale: float, turns: float, shape: tuple[int, ...]) -> Floats:
    """The map from a look's pixels to the picture's."""
    step = scale * 1j**turns
    origin = centre - step * complex(shape[1], shape[0]) / 2
    return np.array([[step.real, -step.imag, origin.real], [step.imag, step.real, origin.imag]])


def _padded(side: int) -> int:
    return 32 * math.ceil(side / 32)


def _tiles(length: int) -> list[tuple[int, int]]:
    count = max(1, math.ceil((length - _TILE_OVERLAP) / (_TILE - _TILE_OVERLAP)))
    size = _padded(math.ceil((length + (count - 1) * _TILE_OVERLAP) / count))
    return [(i * (size - _TILE_OVERLAP), i * (size - _TILE_OVERLAP) + size) for i in range(count)]


def _centre(face: Floats) -> complex:
    return complex(face[1] + face[3], face[2] + face[4]) / 2


def _moved(spans: list[_Span], start: int) -> list[_Span]:
    return [(start + low, start + high) for low, high in spans]


def _best(faces: Floats) -> float:
    return float(faces[:, 0].max(initial=0))


def _lean(face: Floats) -> float:
    """In quarter turns, from the line between the eyes and the mouth."""
    x, y = face[5::2].tolist(), face[6::2].tolist()
    return math.atan2(x[0] + x[1] - x[3] - x[4], y[3] + y[4] - y[0] - y[1]) / (math.pi / 2)


def _sizes(faces: Floats) -> Floats:
    return np.asarray(np.maximum(faces[..., 3] - faces[..., 1], faces[..., 4] - faces[..., 2]))


def _is_crowd(faces: Floats, factor: int) -> bool:
    return bool((_sizes(faces) / factor < _CROWD_SIZE).any())


def _areas(faces: Floats) -> Floats:
    return (faces[..., 3] - faces[..., 1]) * (faces[..., 4] - faces[..., 2])


def _shared_areas(face: Floats, others: Floats) -> Floats:
    sides = np.minimum(face[3:5], others[:, 3:5]) - np.maximum(face[1:3], others[:, 1:3])
    return np.asarray(np.maximum(sides, 0).prod(axis=1))


def _overlaps(face: Floats, others: Floats) -> Floats:
    shared = _shared_areas(face, others)
    return shared / (_areas(face) + _areas(others) - shared + 1e-9)


def _covered(hints: Floats, faces: Floats) -> NDArray[np.bool_]:
    """Which hints lie mostly inside a known face."""
    covered = np.zeros(len(hints), bool)
    for face in faces:
        covered |= _shared_areas(face, hints) > _areas(hints) / 2
    return covered


def _strongest(hints: Floats, overlap: float) -> Floats:
    """Non-maximum suppression."""
    hints = hints[np.argsort(-hints[:, 0], kind="stable")]
    kept = []
    while len(hints):
        kept.append(hints[0].copy())  # a view would keep each shorter array in memory
        hints = hints[1:][_overlaps(hints[0], hints[1:]) <= overlap] if len(hints) > 1 else _NONE
    return np.array(kept) if kept else _NONE
