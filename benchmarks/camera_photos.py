"""Makes 12-megapixel JPEGs like a camera's, with faces of a known place and size."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

SIZE = (4000, 3000)
FACE_SHARE = 120 / 250
"""How much of a photo of `wild` its central face takes."""
_CELLS = [(x, y) for x in range(0, 4000, 1000) for y in range(0, 3000, 1000)]


class Placed(NamedTuple):
    """A face that was put into a photo."""

    file: str
    x: float
    y: float
    portrait: Path


def write_photos(data: Path, folder: Path, count: int, *, held_out: bool = True) -> list[Placed]:
    """Each has grain, a varied background, and one to four of wild's faces at 150 to 400 px.

    The search was tuned on the photos without `held_out`, which share no person or seed.
    """
    folder.mkdir(parents=True, exist_ok=True)
    chance = np.random.default_rng(int(held_out))
    people = sorted((data / "wild").iterdir())[int(held_out) :: 2]
    portraits = [path for person in people for path in sorted(person.glob("*.jpg"))]
    grain = chance.normal(0, 4, (SIZE[1] + count, SIZE[0], 1)).astype(np.int16)
    placed = []
    for number in range(count):
        canvas = _background(data, chance)
        for cell in chance.permutation(_CELLS)[: chance.integers(1, 5)]:
            side = round(chance.uniform(150, 400) / FACE_SHARE)
            x, y = (cell + chance.integers(1000 - side, size=2)).tolist()
            portrait = chance.choice(portraits)
            canvas.paste(Image.open(portrait).resize((side, side)), (x, y))
            placed.append(Placed(f"{number}.jpg", x + side / 2, y + side / 2, portrait))
        pixels = (np.asarray(canvas) + grain[number : number + SIZE[1]]).clip(0, 255)
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number}.jpg", quality=90)
    return placed


def _background(data: Path, chance: np.random.Generator) -> Image.Image:
    """A part of a landscape, with shapes of many sizes and colours over it."""
    name = chance.choice(["Landscape_1.jpg", "Portrait_1.jpg"])
    scenery = Image.open(data / "formats/exif_orientation" / name).convert("RGB")
    left, top = chance.uniform(0, 0.4, 2) * scenery.size
    box = (left, top, left + 0.6 * scenery.width, top + 0.6 * scenery.height)
    canvas = scenery.resize((SIZE[0] // 2, SIZE[1] // 2), box=box)
    draw = ImageDraw.Draw(canvas, "RGBA")
    for _ in range(chance.integers(20, 300)):
        corner, sides = chance.uniform(0, 1, 2) * canvas.size, 5 * 60 ** chance.uniform(0, 1, 2)
        shape = draw.ellipse if chance.integers(2) else draw.rectangle
        shape([*corner, *(corner + sides)], tuple(chance.integers(256, size=4).tolist()))
    return canvas.filter(ImageFilter.BoxBlur(1)).resize(SIZE, Image.Resampling.BILINEAR)
