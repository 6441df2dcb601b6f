"""A face's portrait as a small file, which a gallery keeps in place of the photo."""

from __future__ import annotations

import io
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from owca_plugin.face import Face, Landmarks

if TYPE_CHECKING:
    from PIL import Image

_LOSSLESS_PIXELS = 640 * 480
"""With no detector, a picture up to this size may show its face in few pixels, so all are kept."""


def encode_portrait(face: Face) -> bytes | None:
    """What a remote provider would be sent, without the photo's metadata. None for a vector."""
    if not face.origin:
        return None
    image, file = face.cutout().portrait().copy(), io.BytesIO()
    image.info = {}
    if not face.landmarks and image.width * image.height <= _LOSSLESS_PIXELS:
        image.save(file, "PNG", compress_level=3)
    else:
        image.save(file, "JPEG", quality=95)
    return file.getvalue()


@dataclass(frozen=True, slots=True)
class Portrait:
    """The origin of a face whose photo has gone."""

    data: bytes

    def cutout(self, landmarks: Landmarks | None) -> _Pixels:
        from PIL import Image

        image = Image.open(io.BytesIO(self.data), formats=["JPEG", "PNG"]).convert("RGB")
        return _Pixels(image, is_aligned=landmarks is not None)


@dataclass(frozen=True, slots=True)
class _Pixels:
    image: Image.Image
    is_aligned: bool

    def portrait(self) -> Image.Image:
        return self.image

    def aligned(self) -> NDArray[np.uint8]:
        from PIL import Image

        from owca_plugin.inputs.pictures.cutout import MARGIN, SIDE

        if not self.is_aligned:
            return np.asarray(self.image.resize((SIDE, SIDE), Image.Resampling.BILINEAR))
        zoom = self.image.width // (SIDE + 2 * MARGIN)
        start, end = zoom * MARGIN, zoom * (MARGIN + SIDE)
        return np.asarray(self.image.reduce(zoom, (start, start, end, end)))
