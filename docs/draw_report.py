"""Makes report.png: a real report, on cartoons, since no picture of a real face is committed.

Run `python docs/draw_report.py FOLDER`, and take a screenshot of FOLDER/report.html, 900 px wide.
"""

import random
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from owca_plugin import Embedder, Oracle, group, write_report

# Each person's skin, hair and shirt, how far down the hair goes, and their number of photos.
PEOPLE = {
    "Ann": ("#f2c9a5", "#b5471f", "#2f7d5b", 330, 9),
    "Ben": ("#8a5a3b", "#1d1712", "#e0a526", 170, 8),
    "Chen": ("#ecc596", "#20242c", "#b43c4a", 260, 4),
    "Dora": ("#f6d7bd", "#c9ccd4", "#5a4bb0", 215, 4),
}
WALLS = ["#dbe7f3", "#e3eedb", "#f3e6d4", "#e8e0ef", "#dfe9e8"]


def cartoon(skin, hair, shirt, hair_end, chance, *, sunglasses=False):
    image = Image.new("RGB", (400, 400), chance.choice(WALLS))
    draw, turn = ImageDraw.Draw(image), chance.randint(-16, 16)
    draw.rounded_rectangle((85, 45, 315, hair_end), 110, hair)
    draw.ellipse((50, 315, 350, 560), shirt)
    draw.ellipse((105, 95, 295, 325), skin)
    draw.chord((98, 60, 302, 235), 180, 360, hair)
    for x in (162 + turn, 238 + turn):
        across, down = (40, 30) if sunglasses else (10, 12)
        draw.ellipse((x - across, 198 - down, x + across, 198 + down), "#22252b")
    smile = chance.randint(8, 28)
    draw.arc((160 + turn, 258 - smile, 240 + turn, 258 + smile), 15, 165, "#6d2a25", 8)
    return image.rotate(chance.uniform(-5, 5), Image.Resampling.BICUBIC).crop((20, 20, 380, 380))


class Colours(Embedder):
    name, free = "colours", True

    def embed(self, face):
        pixels = np.asarray(Image.fromarray(face.cutout().aligned()[8:, 24:88]).reduce(8), float)
        return (pixels - pixels.mean()).ravel()


folder, chance = Path(sys.argv[1]), random.Random(1)
(folder / "photos").mkdir(parents=True, exist_ok=True)
for name, (*looks, photos) in PEOPLE.items():
    for number in range(photos):
        picture = cartoon(*looks, chance, sunglasses=(name, number) == ("Ann", 5))
        picture.save(folder / f"photos/{name}-{number}.png")
known = {name: [cartoon(*looks, chance)] for name, (*looks, _) in PEOPLE.items()}
oracle = Oracle(Colours(), detector="none", cache=False)
result = group(folder / "photos", oracle, known=known, threshold=0.13)
write_report(result, folder / "report.html")
