"""Small pictures as data URIs, so that a report is one file."""

from __future__ import annotations

import base64
import io
import itertools
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image

from owca_plugin.errors import NoFace
from owca_plugin.face import Face, Floats
from owca_plugin.inputs.pipeline import core_count

_ATTRACTS, _REPELS, _UNKNOWN = (37, 99, 201), (209, 73, 63), (226, 229, 234)


def thumbnails(sides: Mapping[Face, int]) -> dict[Face, str]:
    """Each face at its size. One whose file has gone gets none."""

    def of_one_source(faces: list[Face]) -> list[tuple[Face, str]]:
        found = []
        for face in faces:
            try:
                portrait = face.cutout().portrait().copy()
            except NoFace:
                continue
            portrait.thumbnail((sides[face], sides[face]), reducing_gap=1)
            found.append((face, _uri(portrait, "JPEG")))
        return found

    # A video is read forwards, and by one thread, since it has one place that it is open at.
    faces = sorted((f for f in sides if f.origin), key=lambda f: (f.source, f.time or 0))
    photos = [[face] for face in faces if face.time is None]
    frames = [face for face in faces if face.time is not None]
    with ThreadPoolExecutor(core_count()) as threads:
        return dict(itertools.chain.from_iterable(threads.map(of_one_source, [frames, *photos])))


def heat_map(weights: Floats) -> str:
    """A pixel for each weight: blue attracts, red repels, and grey wasn't measured."""
    strength = np.abs(np.nan_to_num(weights))[..., None]
    colours = np.where(weights[..., None] > 0, _ATTRACTS, _REPELS)
    pixels = 255 + (colours - 255) * np.where(
        weights[..., None] > 0, strength**0.5, 0.45 * strength
    )
    pixels[np.isnan(weights)] = _UNKNOWN
    return _uri(Image.fromarray(pixels.astype(np.uint8)), "PNG")


def _uri(image: Image.Image, format: str) -> str:
    file = io.BytesIO()
    image.save(file, format, quality=78, optimize=format == "JPEG")
    return f"data:image/{format.lower()};base64,{base64.b64encode(file.getvalue()).decode()}"
