"""Small pictures as data URIs, so that a report is one file."""

from __future__ import annotations

import base64
import contextlib
import io
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image

from owca_plugin.errors import InputError, NoFace
from owca_plugin.face import Face, Floats
from owca_plugin.inputs.origins import PictureOrigin, picture_of
from owca_plugin.inputs.pictures.cutout import Cutout
from owca_plugin.inputs.pipeline import core_count

_LARGE, _SMALL, _MOST_LARGE = 144, 84, 1000
"""The sides of the pictures in pixels. A page with many has small ones, of about 2.5 KB each."""
_ATTRACTS, _REPELS, _UNKNOWN = (37, 99, 201), (209, 73, 63), (226, 229, 234)


def thumbnails(faces: Iterable[Face]) -> dict[Face, str]:
    """A picture of each face. A row of a table has none, nor has a face whose file has gone."""
    by_picture: dict[int, list[Face]] = {}
    pictured = dict.fromkeys(face for face in faces if face.origin)
    for face in sorted(pictured, key=lambda face: (face.source, face.time or 0)):
        by_picture.setdefault(id(face.origin), []).append(face)
    side = _LARGE if len(pictured) <= _MOST_LARGE else _SMALL

    def draw(pictures: list[list[Face]]) -> dict[Face, str]:
        drawn: dict[Face, str] = {}
        for shown in pictures:
            with contextlib.suppress(InputError, NoFace):
                drawn |= dict(zip(shown, _of_one_picture(shown, side), strict=True))
        return drawn

    # A video is read forwards, and by one thread, since it has one place that it is open at.
    frames = [shown for shown in by_picture.values() if shown[0].time is not None]
    photos = [[shown] for shown in by_picture.values() if shown[0].time is None]
    with ThreadPoolExecutor(core_count()) as threads:
        parts = threads.map(draw, [frames, *photos])
        return {face: uri for part in parts for face, uri in part.items()}


def _of_one_picture(faces: list[Face], side: int) -> list[str]:
    """The picture is decoded once, however many faces it has."""

    def small(portrait: Image.Image) -> str:
        portrait = portrait.copy()
        portrait.thumbnail((side, side), reducing_gap=1)
        return _uri(portrait, "JPEG")

    if not isinstance(origin := faces[0].origin, PictureOrigin):
        return [small(face.cutout().portrait()) for face in faces]
    return picture_of(origin.content()).use(
        lambda picture: [small(Cutout(picture, face.landmarks).portrait(zoom=1)) for face in faces]
    )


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
    image.save(file, format, quality=72, optimize=format == "JPEG")
    return f"data:image/{format.lower()};base64,{base64.b64encode(file.getvalue()).decode()}"
