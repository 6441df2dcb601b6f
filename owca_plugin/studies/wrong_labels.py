"""Finds the faces whose labels a sample of distances contradicts."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from statistics import median
from typing import NamedTuple

import numpy as np

from owca_plugin.face import Face

_USUAL_SAME = 0.9
"""A face that wasn't measured against its own label is blamed only if it is as near to another
as this share of same-person pairs are."""
_DEVIATIONS = 4
"""Under a normal law, 3 pairs of strangers in 100,000 lie so far below the typical one."""


class WrongLabel(NamedTuple):
    """A face that is unlike the others with its label, and like those with another."""

    face: Face
    label: str
    likely: str
    distance: float
    """The median of its distances to the faces that are labelled `likely`."""


def wrong_labels(
    distances: Mapping[tuple[Face, Face], float], label_of: Mapping[Face, str]
) -> list[WrongLabel]:
    """The faces to blame for strangers that are too near.

    A look-alike isn't blamed, since it is also near the faces that share its label. All figures
    are medians or quartiles, so that the wrong labels themselves don't move them.
    """
    same = [d for (a, b), d in distances.items() if label_of[a] == label_of[b]]
    strangers = {(a, b): d for (a, b), d in distances.items() if label_of[a] != label_of[b]}
    if not same or not strangers:
        return []
    typical_same, usual_same = np.quantile(same, [0.5, _USUAL_SAME]).tolist()
    low, typical, high = np.quantile(list(strangers.values()), [0.16, 0.5, 0.84]).tolist()
    halfway, deviation = (typical_same + typical) / 2, (high - low) / 2
    to_label: dict[tuple[Face, str], list[float]] = defaultdict(list)
    for (a, b), distance in distances.items():
        to_label[a, label_of[b]].append(distance)
        to_label[b, label_of[a]].append(distance)

    def from_its_own(face: Face) -> float:
        return median(to_label.get((face, label_of[face]), [halfway]))

    def passes_for(face: Face, label: str) -> bool:
        measured = to_label[face, label]
        by_chance = typical - _DEVIATIONS * deviation / math.sqrt(len(measured))
        limit = halfway if (face, label_of[face]) in to_label else usual_same
        return bool(median(measured) <= min(limit, by_chance))

    found: dict[Face, WrongLabel] = {}
    near = [pair for pair, distance in strangers.items() if distance <= halfway]
    for pair in sorted(near, key=strangers.__getitem__):
        if found.keys().isdisjoint(pair):
            face, other = sorted(pair, key=from_its_own, reverse=True)
            if from_its_own(face) >= halfway and passes_for(face, likely := label_of[other]):
                distance = median(to_label[face, likely])
                found[face] = WrongLabel(face, label_of[face], likely, distance)
    return list(found.values())
