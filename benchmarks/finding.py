"""Which faces are found beside a large one, and which face is taken for a photo's subject."""

from __future__ import annotations

import io
import itertools
import random

from common import Bench, central, table
from PIL import Image

from owca_plugin import Oracle, load_faces

PROVIDERS = ("sface", "arcface")
SCENES = 10
FACE_SHARE = 120 / 250
"""How much of a photo of `wild` its central face takes."""


def faces(bench: Bench) -> None:
    _small_faces(bench)
    _subjects(bench)


def _small_faces(bench: Bench) -> None:
    photos = sorted(bench.data.glob("wild/*/1.jpg"))[-60:]
    landscape = Image.open(bench.data / "formats/exif_orientation/Landscape_1.jpg")
    backdrop, large = landscape.convert("RGB").resize((4000, 3000)), Image.open(photos[0])
    oracles, rows = [Oracle(provider, cache=False) for provider in PROVIDERS], []
    for size, number in [(25, 1), (31, 1), (40, 1), (25, 5), (31, 5)]:
        chance, side = random.Random(size), round(size / FACE_SHARE)
        found = dict.fromkeys(itertools.product(oracles, ("alone", "beside")), 0)
        for _ in range(SCENES):
            scene = backdrop.copy()
            corners = [
                (chance.randrange(1500, 3800), 500 * n + chance.randrange(400))
                for n in range(number)
            ]
            for corner in corners:
                scene.paste(Image.open(chance.choice(photos)).resize((side, side)), corner)
            for company in ("alone", "beside"):
                scene.save(file := io.BytesIO(), "JPEG", quality=90)
                for oracle in oracles:
                    boxes = [face.box for face in load_faces(file.getvalue(), oracle)]
                    found[oracle, company] += sum(
                        any(a < x + side / 2 < c and b < y + side / 2 < d for a, b, c, d in boxes)
                        for x, y in corners
                    )
                scene.paste(large.resize((1200, 1200)), (100, 900))
        rows.append([f"{number} of {size} px", SCENES * number, *found.values()])
    columns = [
        f"`{p}`, {company}" for p in PROVIDERS for company in ("alone", "beside a large face")
    ]
    table(["Small faces in a photo", "In all", *columns], rows)


def _subjects(bench: Bench) -> None:
    rows = []
    for oracle in map(Oracle, PROVIDERS):
        found = load_faces(bench.data / "wild", oracle)
        several = [face for face in central(found) if "#" in face.id]
        wrong = sum(oracle.compare(bench.data / "wild" / f.source, f) > 1e-6 for f in several)
        rows.append([f"`{oracle.provider.name}`", len(several), wrong])
    table(["Provider", "Photos with several faces", "A bystander is taken for the subject"], rows)
