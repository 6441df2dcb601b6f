"""How often a stranger gets a name, and a known face its own."""

from __future__ import annotations

import itertools
import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from common import Bench, central, person, shuffled, table
from galleries import Library
from PIL import Image, ImageDraw

from owca_plugin import Embedder, Face, Gallery, Oracle, Thresholds, Track, identify, load_faces
from owca_plugin.testing import RekognitionStandIn

HALF = 1
"""The rule's constants were chosen on half 0 of the people. `poses` has too few to halve."""
CURVE = (0.25, 0.265, 0.275, 0.285, 0.3)


class Trial(NamedTuple):
    """Faces or tracks, each with its person."""

    enrolled: list[tuple[str, Face]]
    asked: list[tuple[str, Face | Track]]


def on_the_default_model(bench: Bench) -> None:
    wild = central(load_faces(bench.data / "wild"))
    poses, orl = load_faces(bench.data / "poses"), load_faces(bench.data / "orl")
    rows = _library(bench)
    galleries = {
        "900 people of `library`, 2 photos each": _draws(rows, 900, 2, 3),
        "200 people, 2 photos each": _draws(rows, 200, 2, 2),
        "900 people, 1 photo each": _draws(rows, 900, 1, 2),
        "1 person, 1 photo": _draws(rows, 1, 1, 10),
        "`wild`, 100 people, 2 photos each": _draws(_by_folder(wild), 100, 2, 6),
        "The same in drawn sunglasses": _draws(_in_sunglasses(bench, wild), 100, 2, 6),
        "ORL, 10 people, 3 pictures each": _draws(_by_folder(orl), 10, 3, 6, of_a_stranger=10),
        "5 people of `poses`, 49 pictures each": list(_turned_heads(poses, as_tracks=False)),
        "The same, asked by tracks": list(_turned_heads(poses, as_tracks=True)),
        **{
            f"`awkward/{look}`": [_awkward(bench, look)]
            for look in ("sunglasses", "masks", "night")
        },
    }
    figures = []
    for label, trials in galleries.items():
        provider = "cosine" if trials[0].enrolled[0][1].vector is not None else "sface"
        oracle = Oracle(provider, cache=False)
        ours, plain = (_outcomes(trials, oracle, limit) for limit in (None, 0.275))
        undecided = _share(ours, "stranger", "undecided"), _share(ours, "known", "undecided")
        figures.append([label, *_rates(ours), "; ".join(undecided), "; ".join(_rates(plain))])
    headings = ["Strangers named", "Right names", "Undecided: strangers; known"]
    table(["Gallery", *headings, "By the nearest picture"], figures)


def by_threshold(bench: Bench) -> None:
    trials, curve = _draws(_library(bench), 900, 2, 3), []
    for threshold in CURVE:
        ours = _outcomes(trials, Oracle(_with_default(threshold), cache=False), None)
        plain = _outcomes(trials, Oracle("cosine", cache=False), threshold)
        curve.append([threshold, "; ".join(_rates(ours)), "; ".join(_rates(plain))])
    table(["The model's threshold", "The rule", "The nearest picture"], curve)


def on_sheets(bench: Bench) -> None:
    """Everyone in `wild` with 12 photos or more is enrolled by two, and asked about by ten."""
    people = _photos_of(_by_folder(central(load_faces(bench.data / "wild"))))
    people = {name: faces for name, faces in people.items() if len(faces) >= 12}
    enrolled = [(name, face) for name, faces in people.items() for face in faces[:2]]
    asked = [(name, face) for name, faces in people.items() for face in faces[2:12]]
    ways = {
        "Nearly all views of a person score over 99": (True, None),
        "Scores follow the model's, at its threshold of 0.28": (False, 0.28),
        "The same at 0.2, which is strict for that model": (False, None),
    }
    figures = []
    for label, (saturates, threshold) in ways.items():
        with RekognitionStandIn(Oracle("arcface"), saturates=saturates) as server:
            os.environ.update(server.environment)
            oracle = Oracle("rekognition", cache=False)
            total = _outcomes([Trial(enrolled, shuffled(asked, 0))], oracle, threshold)
            calls = f"{server.requests / len(asked):.3f}"
        figures.append([label, len(asked), calls, _share(total, "known", "right")])
    table(["The stand-in", "Faces", "Calls a face", "Right names"], figures)


def _library(bench: Bench) -> list[tuple[str, Face]]:
    logging.getLogger("owca_plugin").setLevel(logging.ERROR)  # cosine warns of its default
    library = Library(bench.data / "library", HALF)
    return list(zip(library.person.tolist(), load_faces(library.guide, "cosine"), strict=True))


def _outcomes(trials: Iterable[Trial], oracle: Oracle, threshold: float | None) -> Counter:
    total: Counter = Counter()
    for enrolled, asked in trials:
        gallery = Gallery(None, oracle, threshold=threshold)
        for name, face in enrolled:
            gallery.add(name, face)
        names = {name for name, _ in enrolled}
        matches = identify([each for _, each in asked], gallery=gallery).matches
        for (name, _), match in zip(asked, matches, strict=True):
            kind = "known" if name in names else "stranger"
            verdict = "undecided" if match.undecided else "stranger"
            if match.name is not None:
                verdict = "right" if match.name == name else "wrong"
            total.update([kind, (kind, verdict)])
    return total


def _rates(total: Counter) -> list[str]:
    return [_share(total, "stranger", "wrong", 2), _share(total, "known", "right")]


def _share(total: Counter, kind: str, verdict: str, decimals: int = 1) -> str:
    return f"{total[kind, verdict] / total[kind]:.{decimals}%}"


def _with_default(threshold: float) -> type[Embedder]:
    members = {"thresholds": Thresholds(0.12, threshold)}
    return type("Shifted", (type(Oracle("cosine").provider),), members)


def _by_folder(faces: Iterable[Face]) -> list[tuple[str, Face]]:
    return [(person(face.source), face) for face in faces]


def _photos_of(faces: Iterable[tuple[str, Face]]) -> dict[str, list[Face]]:
    people: dict[str, list[Face]] = {}
    for name, face in faces:
        people.setdefault(name, []).append(face)
    return people


def _is_sound(face: Face) -> bool:
    return not face.poor and all(each.trusted for each in face.embeddings.values())


def _draws(
    faces: list[tuple[str, Face]], people: int, each: int, draws: int, of_a_stranger: int = 1
) -> list[Trial]:
    """Only people of the published half are asked about. The others may fill the gallery."""
    everyone, trials = _photos_of(faces), []
    ours, others = (sorted(everyone)[start::2] for start in (HALF, 1 - HALF))
    for seed in range(draws):
        photos = {
            name: sorted(shuffled(own, seed), key=lambda face: not _is_sound(face))
            for name, own in everyone.items()
        }
        fit = [name for name in others + ours if sum(map(_is_sound, photos[name])) >= each]
        known = [n for n in shuffled(ours, seed) if len(photos[n]) > 2 and n in fit][:people]
        names = [*dict.fromkeys(known + fit)][:people]
        unknown = sorted(set(ours) - set(names))
        asked = [(name, face) for name in known for face in photos[name][each : each + 5]]
        asked += [(name, face) for name in unknown for face in photos[name][:of_a_stranger]]
        trials.append(Trial([(n, face) for n in names for face in photos[n][:each]], asked))
    return trials


def _turned_heads(faces: Sequence[Face], *, as_tracks: bool) -> Iterator[Trial]:
    """Five people are enrolled from one series, and all ten are asked about from the other."""
    everyone = sorted({person(face.source) for face in faces})
    for seed, names in enumerate(list(itertools.combinations(everyone, 5))[::7]):
        series = f"series{1 + seed % 2}"
        people = _photos_of(_by_folder(f for f in faces if series in f.source and _is_sound(f)))
        enrolled = [(name, face) for name in names for face in shuffled(people[name], seed)[:49]]
        asked: list = _by_folder(face for face in faces if series not in face.source)
        if as_tracks:
            sweeps = _photos_of((face.folder, face) for _, face in asked)
            asked = [(person(name), Track(name, name, own)) for name, own in sweeps.items()]
        yield Trial(enrolled, asked)


def _awkward(bench: Bench, look: str) -> Trial:
    known, new = (load_faces(bench.data / "awkward" / look / part) for part in ("gallery", "new"))
    asked = [(face.source.split("-")[1], face) for face in new]
    return Trial(_by_folder(filter(_is_sound, known)), asked)


def _in_sunglasses(bench: Bench, faces: Sequence[Face]) -> list[tuple[str, Face]]:
    for face in faces:
        _draw_sunglasses(face, bench.data / "wild", bench.scratch / "sunglasses")
    return _by_folder(central(load_faces(bench.scratch / "sunglasses")))


def _draw_sunglasses(face: Face, source: Path, target: Path) -> None:
    picture = Image.open(source / face.source).convert("RGB")
    pen, (left, right) = ImageDraw.Draw(picture), np.reshape(face.landmarks[:4], (2, 2))
    gap, black = float(np.linalg.norm(right - left)), (10, 10, 10)
    ends = left - 0.6 * (right - left), right + 0.6 * (right - left)
    pen.line([tuple(end) for end in ends], black, max(1, round(gap / 12)))
    for x, y in (left, right):
        lens = [x - 0.42 * gap, y - 0.24 * gap, x + 0.42 * gap, y + 0.28 * gap]
        pen.rounded_rectangle(lens, 0.2 * gap, black)
    (target / face.source).parent.mkdir(parents=True, exist_ok=True)
    picture.save(target / face.source, quality=92)
