"""Finds thresholds for a provider from a folder that has a subfolder for each person."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Unpack

import numpy as np

from owca_plugin.errors import InputError, require_at_least
from owca_plugin.face import Face, Skipped
from owca_plugin.inputs.photo_tracks import subjects_of
from owca_plugin.inputs.reader import Reading
from owca_plugin.inputs.tables.saved_model import oracle_for
from owca_plugin.oracle.eq5_bound import Block, Pair
from owca_plugin.oracle.ledger import Ledger
from owca_plugin.oracle.oracle import Oracle, ProviderLike
from owca_plugin.oracle.requests import Asking, Embed
from owca_plugin.result import FaceRow, Tabular
from owca_plugin.run import ReadingOptions, Run

PAID_PAIRS, FREE_PAIRS = 500, 100_000
_SAFETY = 0.9
"""The safe threshold's share of the distance between the closest strangers."""


@dataclass(frozen=True)
class Calibration(Tabular):
    """The distances within and between labelled people, and the thresholds that they suggest."""

    kind = "calibrate"

    provider: str
    people: int
    faces: int
    same: list[float]
    """Distances between two faces of one person."""
    different: list[float]
    closest_strangers: tuple[str, str] | None
    skipped: list[Skipped]
    ledger: Ledger
    stopped: str | None
    largest_allowed: float
    sampled: list[Face] = field(repr=False)
    """The faces from which the pairs were drawn."""
    distances: dict[Pair, float] = field(repr=False)

    @property
    def paper_threshold(self) -> float | None:
        """The mean same-person distance, as the OWCA paper chooses μ."""
        return float(np.mean(self.same)) if self.same else None

    @property
    def safe_threshold(self) -> float | None:
        """A tenth short of the closest strangers that were seen."""
        return min(_SAFETY * min(self.different), self.largest_allowed) if self.different else None

    @property
    def false_match_bound(self) -> float | None:
        """By the rule of three: with 95% confidence, a smaller share of strangers is within it."""
        return min(1, 3 / len(self.different)) if self.different else None

    def face_rows(self) -> Iterator[FaceRow]:
        same: dict[Face, list[float]] = {face: [] for face in self.sampled}
        strangers: dict[Face, list[tuple[float, str]]] = {face: [] for face in self.sampled}
        for pair, distance in self.distances.items():
            for face, other in (pair, pair[::-1]):
                if _person(face) == _person(other):
                    same[face].append(distance)
                else:
                    strangers[face].append((distance, other.id))
        for face in self.sampled:
            nearest, nearest_id = min(strangers[face], default=(None, None))
            values = {
                "label": _person(face),
                "pairs": len(same[face]) + len(strangers[face]),
                "farthest_same": max(same[face], default=None),
                "nearest_stranger": nearest,
                "nearest_stranger_id": nearest_id,
            }
            yield FaceRow(face, values)

    def to_dict(self) -> dict[str, Any]:
        safe = self.safe_threshold
        within = np.mean(np.array(self.same) <= safe) if self.same and safe is not None else None
        top = max([*self.same, *self.different], default=1) or 1
        return {
            "format": 1,
            "kind": "calibrate",
            "provider": self.provider,
            "partial": self.stopped is not None,
            "counts": {"people": self.people, "faces": self.faces},
            "paper_threshold": self.paper_threshold,
            "safe_threshold": safe,
            "false_match_bound": self.false_match_bound,
            "same_within_safe": None if within is None else float(within),
            "closest_strangers": self.closest_strangers,
            "bin_edges": np.linspace(0, top, 21).tolist(),
            "same": _distribution(self.same, top),
            "different": _distribution(self.different, top),
            "skipped": [entry._asdict() for entry in self.skipped],
            "ledger": self.ledger.to_dict(),
        }


def calibrate(
    inputs: Any,
    oracle: Oracle | ProviderLike | None = None,
    *,
    pairs: int | None = None,
    seed: int = 0,
    **reading: Unpack[ReadingOptions],
) -> Calibration:
    """Measure a seeded sample of pairs. Each source's top folder names its person.

    `pairs` defaults to as many as the oracle's `max_calls` can buy, or else to 500 if calls are
    paid and to 100,000 if they aren't. The inputs are read as by `load_faces`.
    """
    require_at_least(2, pairs=pairs)
    oracle = oracle_for(inputs, oracle)
    run = Run(oracle)
    loaded = run.input_faces(inputs, Reading(keep_folders=True, **reading))
    people = run.drive(_people(run.reading_block(loaded[0]), loaded)) if loaded else []
    if len(people) < 2 or all(len(faces) < 2 for faces in people):
        raise InputError(
            "calibrating needs a folder for each of two or more people, some with two faces"
        )
    per_call = run.traits(loaded[0]).faces_per_call
    count, chance = pairs or planned_pairs(oracle, per_call), random.Random(seed)
    sample = (
        _stars(people, count, per_call, chance) if per_call > 1 else _sample(people, count, chance)
    )
    with run:
        answers = zip(sample, run.measure(sample), strict=True)
    measured = {pair: answer for pair, answer in answers if isinstance(answer, float)}
    distances = measured.items()
    strangers = [(d, (a.id, b.id)) for (a, b), d in distances if _person(a) != _person(b)]
    limits = oracle.provider.thresholds
    return Calibration(
        provider=oracle.provider.name,
        people=len(people),
        faces=sum(map(len, people)),
        same=[distance for (a, b), distance in distances if _person(a) == _person(b)],
        different=[distance for distance, _ in strangers],
        closest_strangers=min(strangers)[1] if strangers else None,
        skipped=loaded.skipped,
        ledger=run.outside_blocks,
        stopped=run.stopped,
        largest_allowed=limits.max_duplicate if limits else math.inf,
        sampled=list(itertools.chain(*people)),
        distances=measured,
    )


def planned_pairs(oracle: Oracle, faces_per_call: int = 1) -> int:
    if oracle.provider.free:
        return FREE_PAIRS
    if oracle.budget.max_calls is None:
        return PAID_PAIRS
    # Calls for many faces get half of the cap, since a face with no score is asked again alone.
    return max(2, oracle.budget.max_calls * max(1, faces_per_call // 2))


def _person(face: Face) -> str:
    return face.folder.partition("/")[0]


def _people(block: Block, faces: Sequence[Face]) -> Asking[list[list[Face]]]:
    """Each person's sound faces, without bystanders or second copies."""
    pictures: dict[str, dict[object, list[Face]]] = {}
    for face in (yield Embed(block, faces)).sound:
        if _person(face):
            scene = (face.source, face.time) if face.origin or face.box else face.id
            pictures.setdefault(_person(face), {}).setdefault(scene, []).append(face)
    people = []
    for photos in (list(scenes.values()) for scenes in pictures.values()):
        subjects = yield from subjects_of(block, photos)
        people.append(list({face.key: face for face in subjects}.values()))
    return people


def _sample(people: list[list[Face]], count: int, chance: random.Random) -> list[Pair]:
    """Mostly strangers, since a rare near pair sets the safe threshold. Mixed, in case of a cap."""
    faces = list(itertools.chain(*people))
    # Face i is paired with those after it: first its own person's, then strangers'.
    ends = np.repeat(np.cumsum([len(own) for own in people]), [len(own) for own in people])
    nexts = np.arange(1, len(faces) + 1)

    def draw(firsts: Any, lasts: Any, most: int) -> list[Pair]:
        totals = np.cumsum(lasts - firsts)
        picks = np.array(chance.sample(range(totals[-1]), min(most, totals[-1])), dtype=int)
        rows = np.searchsorted(totals, picks, side="right")
        columns = lasts[rows] - (totals[rows] - picks)
        return [(faces[i], faces[j]) for i, j in zip(rows.tolist(), columns.tolist(), strict=True)]

    pairs = draw(nexts, ends, max(1, count // 4))
    pairs += draw(ends, np.full(len(faces), len(faces)), count - len(pairs))
    chance.shuffle(pairs)
    return pairs


def _stars(people: list[list[Face]], count: int, size: int, chance: random.Random) -> list[Pair]:
    """The same mix for calls of `size` faces: each face in turn meets so many that it hasn't."""
    faces = list(itertools.chain(*people))
    kin = {face: own for own in people for face in own}
    met = {face: {face} for face in faces}

    def new_to(face: Face, among: list[Face], most: int) -> list[Face]:
        drawn = chance.sample(among, min(len(among), most + len(met[face])))
        others = [other for other in drawn if other not in met[face]][:most]
        for other in others:
            met[face].add(other)
            met[other].add(face)
        return others

    pairs: list[Pair] = []
    count = min(count, math.comb(len(faces), 2))
    turns = itertools.cycle(sorted(chance.sample(faces, len(faces)), key=lambda f: len(kin[f]) < 2))
    while room := min(size, count - len(pairs)):
        face = next(turns)
        own = new_to(face, kin[face], max(1, room // 4))
        pairs += [(face, other) for other in own + new_to(face, faces, room - len(own))]
    return pairs


def _distribution(distances: list[float], top: float) -> dict[str, Any]:
    return {
        "pairs": len(distances),
        "min": min(distances, default=None),
        "mean": float(np.mean(distances)) if distances else None,
        "max": max(distances, default=None),
        "histogram": np.histogram(distances, 20, (0, top))[0].tolist(),
    }
