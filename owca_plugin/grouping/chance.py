"""The threshold that suits a collection: the distance within which strangers rarely come by chance.

Each person has as many chances of a lookalike as there are other people, so one distance can't
serve ten people and thousands. The collection's own strangers show where it should lie.
"""

from __future__ import annotations

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from owca_plugin.errors import InputError
from owca_plugin.face import Floats, Ints
from owca_plugin.grouping.merging import Groups, Rules
from owca_plugin.grouping.prototypes import Tracks

RISK = 0.0045
"""The chance that a person has some stranger within the threshold."""
LOOSEST = 1.1
"""Times the model's default. Among few people, a lookalike costs more than a hard photo gains."""

_TIGHTEST = 0.5
"""Times the model's default. If strangers are nearer still, the default is another model's."""
_LEAST_RISK = RISK / 20
_SAMPLE = 5000
"""Tracks. With so many, the threshold varies by about 0.001 from one sample to another."""
_FEWEST_PEOPLE = 4
_ENOUGH_PEOPLE = 50
"""Fewer groups may be one person's odd pictures, so they never make the threshold stricter."""
_ENOUGH_LINKS = 200
_FEWEST_TRACKS_TO_DOUBT = 20

_deviations = NormalDist().inv_cdf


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
        _Curve.through(distances, outer, 5 * outer),
        found * len(sound) / len(sample),
    )
    fitted, lowest = strangers.at(RISK / people), start
    if found >= _ENOUGH_PEOPLE:
        lowest = _TIGHTEST * start
        # A risk is only worth taking as far out as the people's own pictures reach.
        if len(own := sample.distances(*groups.inner_links().T)) >= _ENOUGH_LINKS:
            reach = _Curve.through(own, 0.9, 0.99).at(0.9999)
            fitted = min(fitted, max(reach, strangers.at(_LEAST_RISK / people)))
    return round(min(max(fitted, lowest), LOOSEST * start), 4)


def _checked_default(sample: Tracks, default: float) -> float:
    """Another model may put strangers within the default. Then they need a stricter start.

    The sign is that most pairs lie in one narrow band, as strangers do, while many tracks have a
    neighbour far below it. One person's photos vary smoothly, and show no such gap.
    """
    if len(sample) < _FEWEST_TRACKS_TO_DOUBT:
        return default
    some = sample.prototypes.take(np.arange(min(len(sample), _SAMPLE // 4)))
    band = _Curve.through(some.each_pair(), 0.6, 0.9)  # the far pairs are surely strangers'
    if band.at(RISK) > default:
        return default
    matrix, below = some.between(), band.at(RISK / len(some.sizes))
    np.fill_diagonal(matrix, np.inf)
    is_neighbour = (below / 100 < matrix) & (matrix < below)  # and not a mere copy
    if is_neighbour.any(axis=1).mean() < 0.1:
        return default
    if below < _TIGHTEST * default:
        raise InputError(
            f"the default threshold, {default:g}, can't fit these vectors: different people seem "
            f"to be only about {band.middle:.2g} apart, so all would be one person. Give a "
            f"`threshold`, such as {below:.2g}, or find one with owca calibrate"
        )
    return round(below, 4)


class _Curve(NamedTuple):
    """A normal distribution of distances."""

    middle: float
    deviation: float

    @classmethod
    def through(cls, distances: Floats, low: float, high: float) -> _Curve:
        """The one that agrees with the distances at these two quantiles."""
        near, far = np.quantile(distances, [low, high], overwrite_input=True).tolist()
        deviation = (far - near) / (_deviations(high) - _deviations(low))
        return cls(near - deviation * _deviations(low), deviation)

    def at(self, share: float) -> float:
        """The distance that this share of all pairs is within."""
        return self.middle + self.deviation * _deviations(share)
