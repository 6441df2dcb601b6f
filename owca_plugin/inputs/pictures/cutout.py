"""One face's pixels, aligned by its five landmarks."""

from __future__ import annotations

import io
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from owca_plugin.face import Floats, Landmarks
from owca_plugin.inputs.pictures.picture import Picture, warp

SIDE = 112
MARGIN = 16
"""Around the aligned crop in a portrait, in the crop's pixels."""

# Where ArcFace and SFace expect the landmarks in their 112x112 input, as x + iy.
_TEMPLATE = np.array(
    [
        38.2946 + 51.6963j,
        73.5318 + 51.5014j,
        56.0252 + 71.7366j,
        41.5493 + 92.3655j,
        70.7299 + 92.2041j,
    ]
)
_TEMPLATE_CENTRE = complex(_TEMPLATE.mean())


class Cutout:
    """The part of a picture around one face. Without landmarks, that is the whole picture."""

    def __init__(self, picture: Picture, landmarks: Landmarks | None) -> None:
        self._aligned: NDArray[np.uint8] | None = None
        if landmarks is None:
            self._view = None
            self._image = picture.reduced(max(1, picture.working_factor // 2))
            return
        view = _alignment(landmarks)
        factor = picture.level_for(view)
        level, view = picture.reduced(factor), view / factor
        x, y = view @ (SIDE / 2, SIDE / 2, 1)
        reach = (SIDE / 2 + MARGIN) * (abs(view[0, 0]) + abs(view[0, 1])) + 2
        left, top = math.floor(x - reach), math.floor(y - reach)
        self._image = level.crop((left, top, math.ceil(x + reach), math.ceil(y + reach)))
        view[:, 2] -= (left, top)
        self._view = view

    def cutout(self, landmarks: Landmarks | None) -> Cutout:
        """A cutout is its own origin, so that a face can outlive a large picture in memory."""
        return self

    def aligned(self) -> NDArray[np.uint8]:
        """The 112x112 RGB crop that recognisers take."""
        if self._aligned is None:
            if self._view is None:
                image = self._image.resize((SIDE, SIDE), Image.Resampling.BILINEAR)
            else:
                image = warp(self._image, self._view, (SIDE, SIDE))
            self._aligned = np.asarray(image)
        return self._aligned

    def portrait(self, zoom: int = 2) -> Image.Image:
        """The face upright with a margin: by default 288x288, which suits a remote service."""
        if self._view is None:
            return self._image
        zoom_out = np.array([[1 / zoom, 0, -MARGIN], [0, 1 / zoom, -MARGIN], [0, 0, 1]])
        side = zoom * (SIDE + 2 * MARGIN)
        return warp(self._image, self._view @ zoom_out, (side, side))


class PackedCutout:
    """A cutout that is kept for long, and so is compressed without loss."""

    def __init__(self, cutout: Cutout) -> None:
        file = io.BytesIO()
        cutout._image.save(file, "PNG", compress_level=1, icc_profile=None)
        self._png, self._view = file.getvalue(), cutout._view

    def cutout(self, landmarks: Landmarks | None) -> Cutout:
        cutout = Cutout.__new__(Cutout)
        cutout._image = Image.open(io.BytesIO(self._png), formats=["PNG"])
        cutout._view, cutout._aligned = self._view, None
        return cutout


def landmarks_within(box: Sequence[float]) -> Landmarks:
    """Where an upright frontal face has its landmarks, for a detector that gives none."""
    left, top, right, bottom = box
    centre = complex(left + right, top + bottom) / 2
    points = (_TEMPLATE - (56 + 60j)) * (bottom - top) / SIDE + centre
    return tuple(points.view(float).tolist())


def _alignment(landmarks: Landmarks) -> Floats:
    """The map from the crop to the picture: the inverse of the least-squares similarity."""
    points = np.array(landmarks, dtype=float).view(complex)
    centre = points.mean()
    spread = points - centre
    turn = np.vdot(spread, spread) / np.vdot(spread, _TEMPLATE - _TEMPLATE_CENTRE)
    # Landmarks count from pixel centres, and Pillow from pixel corners.
    shift = centre + (0.5 + 0.5j) - turn * (_TEMPLATE_CENTRE + (0.5 + 0.5j))
    return np.array([[turn.real, -turn.imag, shift.real], [turn.imag, turn.real, shift.imag]])
