"""Runs a detector's network on views of a picture: all of it, a square, or a mosaic of crops.

`factor` is how many times a view reduces the picture, and `turns` counts the quarter turns that it
gives it. Candidates come back in the coordinates of the full-size, upright picture.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from owca_plugin.face import Floats, Ints
from owca_providers.local.candidates import NO_FACES, centres

if TYPE_CHECKING:
    from PIL import Image

    from owca_plugin.inputs.pictures.picture import Picture

FindCandidates = Callable[[NDArray[np.uint8], float], Floats]
"""Takes RGB pixels and the least score to report."""

_Span = tuple[int, int]

_BILINEAR, _BICUBIC = 2, 3  # Pillow's constants, without its import
_GRID = 32
"""A network's input has sides that are multiples of this."""
_SMALL_PICTURE = 640
_TILE, _TILE_OVERLAP = 1152, 128


class Views:
    """One picture and one network. With `stretches`, a small picture is scaled and not padded."""

    def __init__(self, picture: Picture, find: FindCandidates, *, stretches: bool) -> None:
        self._picture, self._find, self._stretches = picture, find, stretches

    def whole(self, factor: int, turns: int, least: float) -> Floats:
        """The whole picture, in tiles to bound the network's memory."""
        image, scale = self._picture.reduced(factor), float(factor)
        if self._stretches and (side := self._picture.longer_side) < _SMALL_PICTURE:
            stretch = padded(side) / side
            size = int(image.width * stretch + 1e-6), int(image.height * stretch + 1e-6)
            image, scale = image.resize(size, _BILINEAR), factor / stretch
        found = []
        for (left, right), (top, bottom) in self._windows(image.size, scale):
            pixels = np.rot90(np.asarray(image.crop((left, top, right, bottom))), turns)
            centre = complex(left + right, top + bottom) / 2 * scale
            view = _view(centre, scale, turns, pixels.shape)
            found.append(_placed(self._find(pixels, least), view))
        return np.vstack(found)

    def square(
        self, centre: complex, extent: float, side: int, turns: float, least: float
    ) -> Floats:
        """A square that is `extent` wide in the picture, resampled to `side` pixels."""
        view = _view(centre, extent / side, turns, (side, side))
        pixels = np.asarray(self._picture.view(view, (side, side)))
        return _placed(self._find(pixels, least), view)

    def mosaic(
        self,
        points: Floats,
        extents: Floats | int,
        side: int,
        factor: int,
        least: float,
        *,
        zoom: int = 1,
        turns: int = 0,
    ) -> Floats:
        """Many small squares in one run of the network, side by side.

        Each is cut from the picture at `factor`, around a point and as wide as its extent there,
        and scaled to `side` pixels. `zoom` and `turns` apply to the whole mosaic.
        """
        if not len(points):
            return NO_FACES
        widths = np.broadcast_to(extents, len(points)).astype(int)[:, None]
        corners = (points / factor - widths / 2).astype(int)
        image = _mosaic(self._picture.reduced(factor), np.hstack([corners, corners + widths]), side)
        enlarged = image.resize((image.width * zoom, image.height * zoom), _BICUBIC)
        pixels = np.rot90(np.asarray(enlarged), turns)
        view = _view(complex(*image.size) / 2, 1 / zoom, turns, pixels.shape)
        found = _placed(self._find(pixels, least), view)
        cells = (centres(found) // side).astype(int)
        crops = (cells @ (1, image.width // side)).clip(0, len(points) - 1)
        within = (found[:, 1:] - np.tile(cells * side, 7)) * widths[crops] / side
        found[:, 1:] = (within + np.tile(corners[crops], 7)) * factor
        return found

    def _windows(self, size: tuple[int, int], scale: float) -> Iterator[tuple[_Span, ...]]:
        """Tiles that cover the picture, or else its regions, on the whole picture's grid."""
        if self._picture.regions is None:
            yield from itertools.product(*map(_tiles, size))
        for region in self._picture.regions or ():
            left, top, right, bottom = (edge / scale for edge in region)
            x, y = int(left // _GRID * _GRID), int(top // _GRID * _GRID)
            across, down = _tiles(math.ceil(right - x), x), _tiles(math.ceil(bottom - y), y)
            yield from itertools.product(across, down)


def padded(side: int) -> int:
    return _GRID * math.ceil(side / _GRID)


def _tiles(length: int, start: int = 0) -> list[_Span]:
    count = max(1, math.ceil((length - _TILE_OVERLAP) / (_TILE - _TILE_OVERLAP)))
    size = padded(math.ceil((length + (count - 1) * _TILE_OVERLAP) / count))
    starts = (start + number * (size - _TILE_OVERLAP) for number in range(count))
    return [(first, first + size) for first in starts]


def _mosaic(image: Image.Image, boxes: Ints, side: int) -> Image.Image:
    from PIL import Image

    step = _GRID // math.gcd(side, _GRID)  # so many crops make a length that suits the network
    columns = step * math.ceil(math.sqrt(len(boxes)) / step)
    rows = step * math.ceil(len(boxes) / columns / step)
    mosaic = Image.new("RGB", (columns * side, rows * side))
    for number, box in enumerate(boxes.tolist()):
        row, column = divmod(number, columns)
        crop = image.crop(box)
        crop = crop if crop.width == side else crop.resize((side, side), _BICUBIC)
        mosaic.paste(crop, (column * side, row * side))
    return mosaic


def _view(centre: complex, scale: float, turns: float, shape: tuple[int, ...]) -> Floats:
    """The map from a view's pixels to the picture's."""
    step = scale * 1j**turns
    origin = centre - step * complex(shape[1], shape[0]) / 2
    return np.array([[step.real, -step.imag, origin.real], [step.imag, step.real, origin.imag]])


def _placed(found: Floats, view: Floats) -> Floats:
    """Bring a view's candidates back to the picture's coordinates."""
    # A box turns about its centre, and lies on its side after an odd number of turns.
    halves = (found[:, 3:5] - found[:, 1:3]) / 2
    found[:, 1:3] = found[:, 3:5] = found[:, 1:3] + halves
    points = (found[:, 1:].reshape(-1, 7, 2) + 0.5) @ view[:, :2].T + view[:, 2] - 0.5
    along, across = abs(view[0, 0]), abs(view[0, 1])
    halves = (halves if along >= across else halves[:, ::-1]) * math.hypot(along, across)
    points[:, 0] -= halves
    points[:, 1] += halves
    found[:, 1:] = points.reshape(-1, 14)
    return found
