"""How near is near enough, in a gallery of a given size. docs/benchmarks.md has the evidence."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from owca_plugin.face import Face
from owca_plugin.guide.vectors import Space
from owca_plugin.oracle.eq5_bound import Block
from owca_plugin.oracle.requests import Asking, Rank

_USUAL_CHANCES = 2000
"""A provider's default threshold is taken to suit a search among this many faces."""
_SHRINKAGE = 0.033
"""A limit that is shorter by this share lets through about 1/e as many strangers."""
_REACH, _LONGEST_REACH = 1.065, 1.2
"""Times the guide's threshold. At the first, about one stranger in five is worth a call."""

CLOSE_CALL = 0.2
"""A share of the threshold. Two models seldom disagree on an order by more than this."""

_SAMPLE = 1000
_DEVIATIONS = 4.65
"""How far the built-in models' thresholds lie below the typical distance between strangers."""
_SHARE_OF_THE_GAP = 0.33
"""Where they lie on the way from a person's own typical distance to that between strangers."""


def default_threshold(usual: float, chances: int) -> float:
    """The provider's threshold, tightened so that a larger search names no more strangers."""
    return usual if chances <= _USUAL_CHANCES else usual * round(1 - _crowding(chances), 3)


def reach(guide_threshold: float, chances: int) -> float:
    """The largest distance by the guide at which a candidate is still worth a call."""
    return guide_threshold * min(_LONGEST_REACH, _REACH - _crowding(chances))


def measured_threshold(block: Block, owners: Mapping[Face, str]) -> Asking[float]:
    """A same-person threshold for a guide that states none, from a gallery's own distances.

    It rests on medians, so a few misfiled pictures don't move it. With one person, it is infinite.
    """
    faces = list(owners)[:: math.ceil(len(owners) / _SAMPLE)]
    people = np.unique([owners[face] for face in faces], return_inverse=True)[1]
    if not people.any():
        return math.inf
    topic = f"threshold {people.tolist()}"
    return float((yield Rank(block, topic, faces, lambda space: _measure(space, faces, people))))


def _measure(space: Space, faces: Sequence[Face], people: np.ndarray) -> float:
    distances, is_own = space.between(faces, faces), people[:, None] == people
    low, typical, high = np.quantile(distances[~is_own], [0.16, 0.5, 0.84])
    np.fill_diagonal(is_own, False)
    own = np.median(distances[is_own]) if is_own.any() else 0.0
    by_spread = typical - _DEVIATIONS * (high - low) / 2
    return float(max(by_spread, own + _SHARE_OF_THE_GAP * (typical - own)))


def _crowding(chances: int) -> float:
    return _SHRINKAGE * math.log(max(chances, 1) / _USUAL_CHANCES)
