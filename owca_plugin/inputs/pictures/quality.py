"""How much detail a face has."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from owca_plugin.face import Floats

_FEATURES = (24, 24, 88, 104)
"""The box around the eyes, nose and mouth in an aligned crop."""
_LEAST_COARSE_DETAIL = 0.28


def sharpness(aligned: NDArray[np.uint8]) -> float:
    """Fine detail in the eyes, nose and mouth, relative to coarse detail and to contrast."""
    features = Image.fromarray(aligned).convert("L").reduce(2, _FEATURES)
    grey = np.asarray(features, np.float32)
    fine, coarse = _detail(grey), _detail(np.asarray(features.reduce(2), np.float32))
    coarse_share = coarse / (float(grey.std()) + 1)
    if coarse_share < _LEAST_COARSE_DETAIL:
        return 0.0  # what fine detail is left is noise
    return (fine / (coarse + 0.5)) ** 2 * coarse_share


def _detail(grey: Floats) -> float:
    around = grey[2:, 1:-1] + grey[:-2, 1:-1] + grey[1:-1, 2:] + grey[1:-1, :-2]
    return float(np.abs(4 * grey[1:-1, 1:-1] - around).mean())
