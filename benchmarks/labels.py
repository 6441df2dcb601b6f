"""`calibrate`'s safe threshold when some of the labels are wrong."""

from __future__ import annotations

import csv
from pathlib import Path

import numpy as np
from common import Bench, central, person, table

from owca_plugin import Oracle, calibrate, load_faces

WRONG_SHARE, DRAWS = 0.01, 3


def wrong_labels(bench: Bench) -> None:
    with (Path(__file__).parent.parent / "fixtures/orl-sface.csv").open() as file:
        _, *orl = csv.reader(file)
    with (bench.data / "library/people.csv").open() as file:
        library = [row["person"] for row in csv.DictReader(file)]
    sface = Oracle("sface")
    wild = central(face for face in load_faces(bench.data / "wild", sface) if not face.poor)
    collections = {
        "ORL": ([row[1:] for row in orl], [person(row[0]) for row in orl]),
        "`wild`": ([sface.embed(face) for face in wild], [person(face.source) for face in wild]),
        "`library`": (np.load(bench.data / "library/sface.npy"), library),
    }
    headings = ["Faces", "True pairs accepted, right labels", "1% wrong", "1% wrong, none left out"]
    table(
        [*headings, "Labels listed", "Of those, changed"],
        (
            [name, *_measure(np.array(vectors, float), np.array(people))]
            for name, (vectors, people) in collections.items()
        ),
    )


def _measure(vectors: np.ndarray, people: np.ndarray) -> list[str]:
    """Means over the draws. Each wrong label is that of a random face of someone else."""
    clean = calibrate(vectors, "cosine", labels=people)
    figures = []
    for seed in range(DRAWS):
        rng, labels = np.random.default_rng(seed), people.copy()
        for row in rng.choice(len(people), round(WRONG_SHARE * len(people)), replace=False):
            labels[row] = rng.choice(people[people != people[row]])
        found = calibrate(vectors, "cosine", labels=labels)
        label_of = found.label_of
        closest = min(d for (a, b), d in found.distances.items() if label_of[a] != label_of[b])
        thresholds = clean.safe_threshold, found.safe_threshold, 0.9 * closest
        listed = [int(each.face.id) - 1 for each in found.wrong_labels]
        accepted = [np.mean(np.array(clean.same) <= threshold) for threshold in thresholds]
        figures.append([*accepted, len(listed), (labels != people)[listed].sum()])
    means = np.mean(figures, axis=0)
    return [*(f"{share:.1%}" for share in means[:3]), *(f"{count:.1f}" for count in means[3:])]
