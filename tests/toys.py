"""Drawn faces, with a detector and a provider that really find and tell them apart.

A toy face is an orange square whose pattern belongs to one person. It survives JPEG, video and
resizing. The `.dist-info` folder beside this file registers both parts under the name "toy", also
in the processes that tests start: `--provider toy`, or `--detector toy --guide toy` with a paid
provider. Two views of a person are about 0.06 apart, and strangers about 0.5.
"""

import numpy as np
from PIL import Image

from owca_plugin import Detection, Detector, Embedder, NoFace, Thresholds, hookimpl

CELLS = 14
TOY_PARTS = ("--detector", "toy", "--guide", "toy")


def face(person, view=0, side=112, *, spread=0.35):
    """One view of a person. A larger `spread` puts the person's views further apart."""
    pattern = np.random.default_rng(person).normal(size=(CELLS, CELLS))
    pattern += spread * np.random.default_rng([person, view, 1]).normal(size=pattern.shape)
    green = (110 + 45 * pattern).clip(0, 220).astype(np.uint8)
    cells = np.dstack([np.full_like(green, 255), green, np.zeros_like(green)])
    return Image.fromarray(cells).resize((side, side), Image.Resampling.NEAREST)


def scene(*placed, size=(320, 240), shade=128):
    """Faces on grey, each given with its top left corner."""
    canvas = Image.new("RGB", size, (shade,) * 3)
    for image, corner in placed:
        canvas.paste(image, corner)
    return canvas


def photo(person, view=0, side=112):
    """A picture of one person."""
    return scene((face(person, view, side), (24, 24)), size=(side + 48, side + 48))


def album(folder, people=4, each=10):
    """Write `s1/1.png`, `s1/2.png` and so on, a folder for each person."""
    for person in range(1, people + 1):
        (folder / f"s{person}").mkdir(parents=True, exist_ok=True)
        for view in range(1, each + 1):
            photo(person, view).save(folder / f"s{person}/{view}.png", compress_level=1)
    return folder


def embed(crop):
    """The vector of an aligned 112x112 crop: a provider as a plain function."""
    cells = crop[4:108, :, 1].reshape(CELLS - 1, 8, CELLS, 8)[:, 2:6, :, 2:6].mean(axis=(1, 3))
    return (cells - cells.mean() + 1e-3).ravel()


def distance(a, b):
    """The distance between two RGB pictures: a provider of pairs, as a plain function."""
    first, second = (_unit_vector(picture) for picture in (a, b))
    return max(0.0, float(1 - first @ second) / 2)


def _unit_vector(pixels):
    if not (found := _boxes(pixels)):
        raise NoFace
    box = max(found, key=lambda box: box[2] - box[0])
    crop = np.asarray(Image.fromarray(pixels).crop(box).resize((112, 112)))
    vector = embed(np.roll(crop, 4, axis=0))  # an aligned crop starts 4 rows above the box
    return vector / np.linalg.norm(vector)


def _boxes(pixels):
    from scipy import ndimage

    labels, _ = ndimage.label(pixels[..., 0].astype(int) - pixels[..., 2] > 120)
    boxes = [(x.start, y.start, x.stop, y.stop) for y, x in ndimage.find_objects(labels)]
    return [box for box in boxes if min(box[2] - box[0], box[3] - box[1]) >= 8]


class ToyDetector(Detector):
    """Finds orange squares."""

    name = "toy"

    def detect(self, picture):
        return [Detection(box) for box in _boxes(np.asarray(picture.image))]


class ToyProvider(Embedder):
    """Reads the pattern of an orange square."""

    name = detector = "toy"
    free = True
    reads_tables = False
    thresholds = Thresholds(0.12, 0.275, max_duplicate=0.24, max_same_person=0.35)

    def embed(self, face):
        return embed(face.cutout().aligned())


@hookimpl
def owca_register_providers(register):
    register(ToyProvider)


@hookimpl
def owca_register_detectors(register):
    register(ToyDetector)
