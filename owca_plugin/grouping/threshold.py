"""The threshold that suits a collection: the distance within which strangers rarely come by chance.

Each person has as many chances of a lookalike as there are other people, so one distance can't
serve ten people and thousands. The collection's own strangers show where it should lie.
"""

from __future__ import annotations

import numpy as np

from owca_plugin.face import Ints
from owca_plugin.grouping.merging import Groups, Rules
from owca_plugin.grouping.prototypes import Tracks
from owca_plugin.guide.thresholds import (
    ENOUGH_TO_DOUBT,
    FEWEST_TO_DOUBT,
    RISK,
    TIGHTEST,
    Curve,
    checked_default,
)

LOOSEST = 1.1
"""Times the model's default. Among few people, a lookalike costs more than a hard photo gains."""

_LEAST_RISK = RISK / 20
_SAMPLE = 5000
"""Tracks. With so many, the threshold varies by about 0.001 from one sample to another."""
_FEWEST_PEOPLE = 4
_ENOUGH_PEOPLE = 50
"""Fewer groups may be one person's odd pictures, so they never make the threshold stricter."""
_ENOUGH_LINKS = 200
"""With fewer links inside the groups, their 99th percentile would rest on a single pair."""


def fit_threshold(tracks: Tracks, sound: Ints, default: float, *, is_measured: bool) -> float:
    """Group a sample at the model's default, and see how near its groups come to each other.

    Args:
        is_measured: Whether the default was measured on the model that made these vectors.
    """
    if len(sound) < _FEWEST_PEOPLE:
        return default
    sample = tracks.take(np.random.default_rng(0).permutation(sound)[:_SAMPLE])
    start = default if is_measured else _checked_default(sample, default)
    groups = Groups(sample, Rules.none(len(sample)))
    groups.merge(start)
    if (found := len(groups.names)) < _FEWEST_PEOPLE:
        return start
    distances = groups.prototypes.take(groups.names).each_pair()
    # Real tails are heavier than the middle suggests, so measure as far out as the pairs allow.
    outer = min(0.1, 10 * found**0.5 / len(distances))
    strangers, people = (
        Curve.through(distances, outer, 5 * outer),
        found * len(sound) / len(sample),
    )
    fitted, lowest = strangers.at(RISK / people), start
    if found >= _ENOUGH_PEOPLE:
        lowest = TIGHTEST * start
        # A risk is only worth taking as far out as the people's own pictures reach.
        if len(own := sample.distances(*groups.inner_links().T)) >= _ENOUGH_LINKS:
            reach = Curve.through(own, 0.9, 0.99).at(0.9999)
            fitted = min(fitted, max(reach, strangers.at(_LEAST_RISK / people)))
    return round(min(max(fitted, lowest), LOOSEST * start), 4)


def _checked_default(sample: Tracks, default: float) -> float:
    if len(sample) < FEWEST_TO_DOUBT:
        return default
    some = sample.prototypes.take(np.arange(min(len(sample), ENOUGH_TO_DOUBT)))
    return checked_default(default, some.each_pair(), some.between)
