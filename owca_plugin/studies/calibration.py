"""Finds thresholds for a provider from faces whose people are known."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Unpack

import numpy as np

from owca_plugin.errors import InputError, require_at_least
from owca_plugin.face import Face, Skipped
from owca_plugin.inputs.labels import FOLDERS, Labels, labels_of
from owca_plugin.inputs.photo_tracks import subjects_of
from owca_plugin.inputs.reader import Reading
from owca_plugin.inputs.tables.saved_model import oracle_for_labelled
from owca_plugin.oracle.eq5_bound import Block, Pair
from owca_plugin.oracle.ledger import Ledger
from owca_plugin.oracle.oracle import Oracle, ProviderLike
from owca_plugin.oracle.requests import Asking, Embed
from owca_plugin.result import FaceRow, Tabular
from owca_plugin.run import ReadingOptions, Run
from owca_plugin.studies.sampling import sample_calls, sample_pairs
from owca_plugin.studies.wrong_labels import WrongLabel, wrong_labels

PAID_PAIRS, FREE_PAIRS = 500, 100_000
_SAFETY = 0.9
"""The safe threshold's share of the distance between the closest strangers."""


@dataclass(frozen=True)
class Calibration(Tabular):
    """The distances within and between labelled people, and the thresholds that they suggest."""

    kind = "calibrate"

    provider: str
    skipped: list[Skipped]
    ledger: Ledger
    stopped: str | None
    largest_allowed: float
    wrong_labels: list[WrongLabel]
    """The faces whose labels the distances contradict. No figure counts their pairs."""
    label_of: dict[Face, str] = field(repr=False)
    """The faces from which the pairs were drawn, each with its person."""
    distances: dict[Pair, float] = field(repr=False)

    @property
    def people(self) -> int:
        return len(set(self.label_of.values()))

    @property
    def faces(self) -> int:
        return len(self.label_of)

    @cached_property
    def same(self) -> list[float]:
        """Distances between two faces of one person."""
        return list(self._trusted(is_same=True).values())

    @cached_property
    def different(self) -> list[float]:
        """Distances between strangers."""
        return list(self._trusted(is_same=False).values())

    @property
    def closest_strangers(self) -> tuple[str, str] | None:
        strangers = self._trusted(is_same=False).items()
        return min((d, (a.id, b.id)) for (a, b), d in strangers)[1] if strangers else None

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
        same: dict[Face, list[float]] = {face: [] for face in self.label_of}
        strangers: dict[Face, list[tuple[float, str]]] = {face: [] for face in self.label_of}
        for pair, distance in self.distances.items():
            for face, other in (pair, pair[::-1]):
                if self.label_of[face] == self.label_of[other]:
                    same[face].append(distance)
                else:
                    strangers[face].append((distance, other.id))
        likely = {each.face: each.likely for each in self.wrong_labels}
        for face in self.label_of:
            nearest, nearest_id = min(strangers[face], default=(None, None))
            values = {
                "label": self.label_of[face],
                "pairs": len(same[face]) + len(strangers[face]),
                "farthest_same": max(same[face], default=None),
                "nearest_stranger": nearest,
                "nearest_stranger_id": nearest_id,
                "likely": likely.get(face),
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
            "wrong_labels": [
                {"id": face.id, "label": label, "likely": likely, "distance": distance}
                for face, label, likely, distance in self.wrong_labels
            ],
            "bin_edges": np.linspace(0, top, 21).tolist(),
            "same": _distribution(self.same, top),
            "different": _distribution(self.different, top),
            "skipped": [entry._asdict() for entry in self.skipped],
            "ledger": self.ledger.to_dict(),
        }

    def _trusted(self, *, is_same: bool) -> dict[Pair, float]:
        label_of, wrong = self.label_of, {each.face for each in self.wrong_labels}
        return {
            (a, b): distance
            for (a, b), distance in self.distances.items()
            if (label_of[a] == label_of[b]) == is_same and a not in wrong and b not in wrong
        }


def calibrate(
    inputs: Any,
    oracle: Oracle | ProviderLike | None = None,
    *,
    labels: Labels = FOLDERS,
    pairs: int | None = None,
    seed: int = 0,
    **reading: Unpack[ReadingOptions],
) -> Calibration:
    """Measure a seeded sample of pairs among labelled faces, and suggest thresholds.

    Args:
        inputs, reading: As for `load_faces`.
        oracle: The default is "cosine" for a table of embeddings, and otherwise "sface".
        labels: "folders" for each source's top folder, a sequence with a person for each row or
            picture, the name of a table's column, a table's path, or a mapping from ids or sources
            to people. A face with no label is skipped.
        pairs: How many to measure. The default is as many as the oracle's `max_calls` can buy, or
            else 500 if calls are paid and 100,000 if they aren't.
    """
    require_at_least(2, pairs=pairs)
    oracle, how = oracle_for_labelled(inputs, oracle), Reading(keep_folders=True, **reading)
    with Run(oracle) as run:
        faces = run.input_faces(inputs, how)
        given = dict(zip(faces, labels_of(faces, labels, inputs, how), strict=True))
        labelled = {face: label for face, label in given.items() if label}
        people = run.drive(_people(run.reading_block(faces[0]), labelled)) if labelled else []
        if len(people) < 2 or all(len(own) < 2 for own in people):
            raise InputError(
                "calibrating needs a folder or `labels` for two or more people, some with two faces"
            )
        per_call, rng = run.traits(faces[0]).faces_per_call, random.Random(seed)
        count = pairs or _planned_pairs(oracle, per_call)
        if per_call > 1:
            sample = sample_calls(people, count, per_call, rng)
        else:
            sample = sample_pairs(people, count, rng)
        answers = zip(sample, run.measure(sample), strict=True)
    distances = {pair: answer for pair, answer in answers if isinstance(answer, float)}
    unlabelled = dict.fromkeys(face.source for face in faces if face not in labelled)
    limits = oracle.provider.thresholds
    return Calibration(
        provider=oracle.provider.name,
        skipped=faces.skipped + [Skipped(source, "it has no label") for source in unlabelled],
        ledger=run.outside_blocks,
        stopped=run.stopped,
        largest_allowed=limits.max_duplicate if limits else math.inf,
        wrong_labels=wrong_labels(distances, labelled),
        label_of={face: labelled[face] for own in people for face in own},
        distances=distances,
    )


def _planned_pairs(oracle: Oracle, faces_per_call: int) -> int:
    if oracle.provider.free:
        return FREE_PAIRS
    if oracle.caps.max_calls is None:
        return PAID_PAIRS
    # Calls for many faces get half of the cap, since a face with no score is asked again alone.
    return max(2, oracle.caps.max_calls * max(1, faces_per_call // 2))


def _people(block: Block, label_of: dict[Face, str]) -> Asking[list[list[Face]]]:
    """Each person's sound faces, without bystanders or second copies."""
    pictures: dict[str, dict[object, list[Face]]] = {}
    for face in (yield Embed(block, list(label_of))).sound:
        picture = (face.source, face.time) if face.origin or face.box else face.id
        pictures.setdefault(label_of[face], {}).setdefault(picture, []).append(face)
    people = []
    for own in pictures.values():
        subjects = yield from subjects_of(block, list(own.values()))
        people.append(list({face.key: face for face in subjects}.values()))
    return people


def _distribution(distances: list[float], top: float) -> dict[str, Any]:
    return {
        "pairs": len(distances),
        "min": min(distances, default=None),
        "mean": float(np.mean(distances)) if distances else None,
        "max": max(distances, default=None),
        "histogram": np.histogram(distances, 20, (0, top))[0].tolist(),
    }
