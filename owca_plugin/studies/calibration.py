"""Finds thresholds for a provider from a folder that has a subfolder for each person."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from owca_plugin.api import load_faces
from owca_plugin.errors import BudgetSpent, InputError, require_at_least
from owca_plugin.face import Face, Skipped
from owca_plugin.oracle.block import Pair
from owca_plugin.oracle.ledger import Ledger
from owca_plugin.oracle.oracle import Oracle, ProviderLike, as_oracle
from owca_plugin.tracking.tracks import subjects_of

PAID_PAIRS, FREE_PAIRS = 500, 100_000
_SAFETY = 0.9
"""The safe threshold's share of the distance between the closest strangers."""


@dataclass(frozen=True)
class Calibration:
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
    **reading: Any,
) -> Calibration:
    """Measure a seeded sample of pairs. Each source's top folder names its person.

    `pairs` defaults to the oracle's `max_calls`, or else to 500 if calls are paid and to 100,000
    if they aren't.
    """
    require_at_least(2, pairs=pairs)
    oracle = as_oracle(oracle)
    loaded = load_faces(inputs, oracle, **{"keep_folders": True, **reading})
    people = _people(loaded, oracle)
    if len(people) < 2 or all(len(faces) < 2 for faces in people):
        raise InputError(
            "calibrating needs a folder for each of two or more people, some with two faces"
        )
    sample = _sample(people, pairs or planned_pairs(oracle), random.Random(seed))
    distances, ledger, stopped = measure_pairs(oracle, sample)
    oracle.stores.save()
    measured = [(d, pair) for d, pair in zip(distances, sample, strict=False) if d < math.inf]
    strangers = [(d, (a.id, b.id)) for d, (a, b) in measured if _person(a) != _person(b)]
    limits = oracle.provider.thresholds
    return Calibration(
        provider=oracle.provider.name,
        people=len(people),
        faces=sum(map(len, people)),
        same=[distance for distance, (a, b) in measured if _person(a) == _person(b)],
        different=[distance for distance, _ in strangers],
        closest_strangers=min(strangers)[1] if strangers else None,
        skipped=loaded.skipped,
        ledger=ledger,
        stopped=stopped,
        largest_allowed=limits.max_duplicate if limits else math.inf,
    )


def measure_pairs(oracle: Oracle, pairs: list[Pair]) -> tuple[list[float], Ledger, str | None]:
    """The distances of as many pairs as the caps allow, their cost, and why it stopped early."""
    distances: list[float] = []
    ledgers, stopped = [], None
    step = 200 if oracle.provider.free else 10
    for start in range(0, len(pairs), step):
        part = pairs[start : start + step]
        block = oracle.block(list(dict.fromkeys(itertools.chain(*part))), 2 * step)
        ledgers.append(block.ledger)
        try:
            distances += block.distances(part)
        except BudgetSpent as spent:
            stopped = str(spent)
            break
        finally:
            block.finish()
    return distances, Ledger.total(ledgers), stopped


def planned_pairs(oracle: Oracle) -> int:
    if oracle.provider.free:
        return FREE_PAIRS
    return PAID_PAIRS if oracle.budget.max_calls is None else max(2, oracle.budget.max_calls)


def _person(face: Face) -> str:
    return face.folder.partition("/")[0]


def _people(faces: Sequence[Face], oracle: Oracle) -> list[list[Face]]:
    """Each person's trusted faces, without bystanders or second copies."""
    pictures: dict[str, dict[object, list[Face]]] = {}
    for face in faces:
        if _person(face) and not oracle.is_poor(face):
            scene = (face.source, face.time) if face.origin else face.id
            pictures.setdefault(_person(face), {}).setdefault(scene, []).append(face)
    people = []
    for photos in (list(scenes.values()) for scenes in pictures.values()):
        people.append(list({face.key: face for face in subjects_of(photos, oracle)}.values()))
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


def _distribution(distances: list[float], top: float) -> dict[str, Any]:
    return {
        "pairs": len(distances),
        "min": min(distances, default=None),
        "mean": float(np.mean(distances)) if distances else None,
        "max": max(distances, default=None),
        "histogram": np.histogram(distances, 20, (0, top))[0].tolist(),
    }
