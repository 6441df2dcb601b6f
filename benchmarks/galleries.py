"""`Gallery` and `audit`. sface is the guide, and arcface stands in for a paid provider."""

from __future__ import annotations

import csv
import random
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from common import OWCA, Bench, person, shuffled, table
from PIL import Image

from owca_plugin import Comparer, Face, Gallery, Oracle, audit, identify
from owca_plugin.face import digest
from owca_plugin.gallery.result import Audit

SEEDS = range(5)
MISFILED, SPLIT = 20, 5


class Library:
    """Both models' embeddings of each photo. The defaults were chosen on half 0 of the people."""

    def __init__(self, folder: Path, half: int) -> None:
        self.guide, self.paid = (_unit(np.load(folder / f"{m}.npy")) for m in ("sface", "arcface"))
        with (folder / "people.csv").open() as file:
            self.person = np.array([row["person"] for row in csv.DictReader(file)])
        self.photos: dict[str, list[int]] = defaultdict(list)
        for row, name in enumerate(self.person.tolist()):
            self.photos[name].append(row)
        self.asked, self.others = (sorted(self.photos)[start::2] for start in (half, 1 - half))

    def oracle(self, faces_per_call: int = 1) -> Oracle:
        """It is shown sface's vector of a photo, and answers with arcface's."""
        paid = {row.tobytes(): own for row, own in zip(self.guide, self.paid, strict=True)}

        def distance(a: Face, b: Face) -> float:
            first, second = (paid[face.vector.astype("f4").tobytes()] for face in (a, b))
            return max(0.0, float(1 - first @ second) / 2)

        return Oracle(_paid(distance, faces_per_call), guide="cosine", cache=False)

    def trial(self, people: int, seed: int) -> Trial:
        """Only people of its own half are asked about. Others may fill the gallery."""
        photos = {name: shuffled(rows, seed) for name, rows in self.photos.items()}
        known = [name for name in shuffled(self.asked, seed) if len(photos[name]) > 2][:people]
        fillers = [n for n in self.asked + self.others if len(photos[n]) > 1 and n not in known]
        enrolled = known + fillers[: people - len(known)]
        return Trial(
            [row for name in enrolled for row in photos[name][:2]],
            [row for name in known for row in photos[name][2:7]],
            [photos[name][0] for name in sorted(set(self.asked) - set(enrolled))],
        )


class Trial(NamedTuple):
    """Rows of the library."""

    enrolled: list[int]
    known: list[int]
    strangers: list[int]


def naming(bench: Bench, half: int = 1) -> None:
    library, rows = Library(bench.data / "library", half), []
    for people in (200, 900):
        totals: dict[str, Counter[str]] = defaultdict(Counter)
        for trial in (library.trial(people, seed) for seed in SEEDS):
            ways = {
                "Every photo": partial(_with_every_photo, library, trial.enrolled),
                "owca": partial(_with_a_gallery, library, trial.enrolled, 1),
                "owca, 18 faces a call": partial(_with_a_gallery, library, trial.enrolled, 18),
            }
            for way, ask in ways.items():
                for kind, queries in (("known", trial.known), ("stranger", trial.strangers)):
                    names, calls = ask(queries)
                    right = int((library.person[queries] == np.array(names)).sum())
                    wrong = sum(name is not None for name in names) - right
                    totals[way].update({kind: len(queries), f"{kind} calls": calls})
                    totals[way].update(right=right, wrong=wrong)
        rows += [[people, way, *_figures(total)] for way, total in totals.items()]
    calls = ["Calls for a known face", "Calls for a stranger"]
    table(["People", "Compared with", *calls, "Right names", "Wrong names"], rows)


def _figures(total: Counter[str]) -> list[str]:
    return [
        *(f"{total[f'{kind} calls'] / total[kind]:.3f}" for kind in ("known", "stranger")),
        f"{total['right'] / total['known']:.2%}",
        f"{total['wrong']} in {total['known'] + total['stranger']:,}",
    ]


def _with_every_photo(
    library: Library, enrolled: list[int], queries: list[int]
) -> tuple[list[str | None], int]:
    distances = (1 - library.paid[queries] @ library.paid[enrolled].T) / 2
    nearest = library.person[enrolled][distances.argmin(axis=1)]
    is_near = distances.min(axis=1) <= Oracle("arcface").threshold("same_person")
    return [n if near else None for n, near in zip(nearest, is_near, strict=True)], distances.size


def _with_a_gallery(
    library: Library, enrolled: list[int], faces_per_call: int, queries: list[int]
) -> tuple[list[str | None], int]:
    gallery = Gallery(None, library.oracle(faces_per_call))
    for row in enrolled:
        gallery.add(str(library.person[row]), library.guide[row])
    names = [gallery.identify(library.guide[row]).name for row in queries]
    return names, gallery.oracle.ledger.paid_calls


def auditing(bench: Bench) -> None:
    """Each seed plants its own faults in a copy of `wild`."""
    folders = {f.name: sorted(f.iterdir()) for f in sorted((bench.data / "wild").glob("p*"))}
    arcface = Oracle("arcface", detector="yunet")
    oracles = {
        "`sface`": Oracle,
        "`arcface`": partial(Oracle, "arcface"),
        "Paid, pair by pair": partial(_paid_on_pictures, arcface, 1),
        "Paid, 18 faces a call": partial(_paid_on_pictures, arcface, 18),
    }
    library, scores = Library(bench.data / "library", half=1), defaultdict(list)
    for seed in range(10):
        root = bench.scratch / f"planted-{seed}"
        filed, strays, twins = plant(folders, seed)
        for name, photo in filed.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).symlink_to(photo)
        for label, oracle in oracles.items():
            scores[label].append(score(audit(root, oracle()), strays, twins))
        scores["Paid, on `library`"].append(_audit_a_table(bench, library, seed))
    headings = [f"Misfiled found, of {MISFILED}", f"Split found, of {SPLIT}", "False alarms"]
    rows = [[label, *map(_spread, zip(*each, strict=True))] for label, each in scores.items()]
    table(["Provider", *headings, "Paid calls"], rows)

    vectors, ids = np.load(bench.vectors(25_000, 1)), [f"ann/{n}.jpg" for n in range(25_000)]
    np.savez(path := bench.scratch / "one-folder.npz", ids=ids, embeddings=vectors)
    cost = bench.run(*OWCA, "audit", path, "--provider", "cosine")
    figures = [f"{cost.seconds:.1f} s", f"{cost.megabytes:.0f} MB"]
    table(["Input", "Time", "Memory"], [["One folder of 25,000 vectors", *figures]])


def _audit_a_table(bench: Bench, library: Library, seed: int) -> tuple[int, ...]:
    """As many people as `wild` has, of whom 100 have four photos or more."""
    names = sorted(shuffled(library.asked, seed), key=lambda name: len(library.photos[name]) < 4)
    folders = {name: library.photos[name][:12] for name in names[:100] + names[-213:]}
    filed, strays, twins = plant(folders, seed)
    with (path := bench.scratch / "planted.csv").open("w") as file:
        csv.writer(file).writerows([name, *library.guide[r].tolist()] for name, r in filed.items())
    return score(audit(path, library.oracle()), strays, twins)


def plant(folders: dict[str, list], seed: int) -> tuple[dict, set[str], set[frozenset[str]]]:
    """Split some folders in two, and move one photo each from others to any folder but these."""
    chance = random.Random(seed)
    large = [name for name in folders if len(folders[name]) >= 4]
    chosen = chance.sample(large, MISFILED + SPLIT)
    homes = {photo: name for name, photos in folders.items() for photo in photos}
    for name in chosen[:SPLIT]:
        homes |= dict.fromkeys(chance.sample(folders[name], len(folders[name]) // 2), f"{name}b")
    moved = [chance.choice(folders[name]) for name in chosen[SPLIT:]]
    homes |= zip(moved, chance.sample(sorted(folders.keys() - chosen), MISFILED), strict=True)
    names = {photo: f"{home}/{number}.jpg" for number, (photo, home) in enumerate(homes.items())}
    twins = {frozenset([name, f"{name}b"]) for name in chosen[:SPLIT]}
    return {name: photo for photo, name in names.items()}, {names[p] for p in moved}, twins


def score(result: Audit, strays: set[str], twins: set[frozenset[str]]) -> tuple[int, ...]:
    sources = {entry.face.source for entry in result.misfiled}
    pairs = {frozenset(pair.names) for pair in result.same_person}
    false_alarms = (
        len(sources - strays)
        + len(pairs - twins)
        + len(result.mixed.keys() - set(map(person, strays)))
    )
    return len(sources & strays), len(pairs & twins), false_alarms, result.ledger.paid_calls


def _spread(values: tuple[int, ...]) -> str:
    return f"{statistics.mean(values):.1f} ({min(values)} to {max(values)})"


def _paid_on_pictures(scorer: Oracle, faces_per_call: int) -> Oracle:
    return Oracle(_paid(scorer.compare, faces_per_call))


def _paid(distance: Callable[[Face, Face], float], faces_per_call: int) -> type[Comparer]:
    members = {
        "name": "paid",
        "thresholds": Oracle("arcface").provider.thresholds,
        "faces_per_call": faces_per_call,
        "version": lambda self: None,  # so that no trial has another's answers
        "compare": staticmethod(distance),
        "compare_many": staticmethod(lambda face, others: [distance(face, o) for o in others]),
    }
    return type("Paid", (Comparer,), members)


def timings(bench: Bench) -> None:
    photos = sorted((bench.data / "wild").glob("p*/*.jpg"))
    table(
        ["Task", "Time", "Compared with", "Time", "Ratio"],
        [*_large(photos), *_opening(bench, photos)],
    )


def _large(photos: list[Path]) -> Iterator[list[str]]:
    """Random vectors fill the gallery, as faces whose embeddings have been computed already."""
    oracle = Oracle(cache=False)
    gallery, model = Gallery(None, oracle), oracle.reader.subject(photos[0], "")
    ((slot, embedding),) = model.embeddings.items()
    for number, vector in enumerate(np.random.default_rng(0).standard_normal((100_000, 128), "f4")):
        known = {slot: embedding._replace(vector=vector)}
        face = replace(model, key=digest(vector.data), embeddings=known, origin=None)
        gallery.add(f"{number // 2}", face)
    frames = [Image.new("RGB", (640, 480), "grey") for _ in range(100)]
    for frame, photo in zip(frames, shuffled(photos, 0), strict=False):
        frame.paste(Image.open(photo), (200, 100))
    pictures = list(map(np.asarray, frames))
    assert identify(pictures[0], gallery=gallery).gallery_faces == 100_000
    ours, reading = (
        statistics.median(_seconds(partial(work, picture)) for picture in pictures)
        for work in (gallery.identify, lambda picture: oracle.reader.subject(picture, ""))
    )
    task = "`identify` a 640x480 picture among 100,000 faces"
    yield [
        task,
        f"{ours * 1000:.1f} ms",
        "Detecting and embedding it",
        f"{reading * 1000:.1f} ms",
        f"{ours / reading:.2f}",
    ]


def _opening(bench: Bench, photos: list[Path]) -> Iterator[list[str]]:
    """Each copy of a photo is saved at another quality, so that it is new to the cache."""
    root = bench.scratch / "gallery"
    for number in range(10_000):
        copy, photo = number // len(photos), photos[number % len(photos)]
        path = root / f"{photo.parent.name}-{copy}" / photo.name
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.open(photo).save(path, quality=95 - copy)
    first, again = (_seconds(lambda: Gallery(root, Oracle())) for _ in range(2))
    task = "Open an unchanged gallery of 10,000 photos"
    yield [task, f"{again:.2f} s", "The first time", f"{first:.1f} s", f"{again / first:.3f}"]


def _seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _unit(rows: np.ndarray) -> np.ndarray:
    rows = rows.astype("f4")
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)
