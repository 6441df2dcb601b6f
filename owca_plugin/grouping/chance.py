"""The threshold that suits a collection: the distance within which strangers rarely come by chance.

Each person has as many chances of a lookalike as there are other people, so one distance can't
serve ten people and thousands. The collection's own strangers show where it should lie.
"""

from __future__ import annotations

from statistics import NormalDist

import numpy as np

from owca_plugin.errors import InputError
from owca_plugin.face import Floats, Ints
from owca_plugin.grouping.merging import Groups, Rules
from owca_plugin.grouping.prototypes import Tracks

RISK = 0.004
"""The chance that a person has some stranger within the threshold."""
LOOSEST = 1.1
"""Times the model's default. Among few people, a lookalike costs more than a hard photo gains."""

_TIGHTEST = 0.5
"""Times the model's default. If strangers are nearer still, the default is another model's."""
_LEAST_RISK = RISK / 20
_SAMPLE = 3000
_FEWEST_PEOPLE = 4
_ENOUGH_PEOPLE = 50
"""Fewer groups may be one person's odd pictures, so they never make the threshold stricter."""
_TAIL_PAIRS = 200
_FEWEST_TRACKS_TO_DOUBT = 20

_deviations = NormalDist().inv_cdf


def fit_threshold(tracks: Tracks, sound: Ints, default: float, *, is_measured: bool) -> float:
    """Group a sample at the model's default, and see how near its groups come to each other.

    Args:
        is_measured: Whether the default was measured on the model that made these vectors.
    """
    if len(sound) < _FEWEST_PEOPLE:
        return default
    chosen = np.random.default_rng(0).choice(sound, min(_SAMPLE, len(sound)), replace=False)
    sample = tracks.take(np.sort(chosen))
    start = default if is_measured else _checked_default(sample, default)
    groups = Groups(sample, Rules.none(len(sample)))
    groups.merge(start)
    if (found := len(groups.names)) < _FEWEST_PEOPLE:
        return start
    distances = _each_pair(groups.prototypes.take(groups.names).between())
    # Real tails are heavier than the middle suggests, so measure as far out as the pairs allow.
    outer = min(0.1, _TAIL_PAIRS / len(distances))
    people = found * len(sound) / len(sample)
    fitted, strict = (
        _extended(distances, (outer, 5 * outer), risk / people) for risk in (RISK, _LEAST_RISK)
    )
    lowest = start
    if found >= _ENOUGH_PEOPLE:
        lowest = _TIGHTEST * start
        # A risk is only worth taking as far out as the people's own pictures reach.
        if len(own := sample.distances(*groups.inner_links().T)) >= _TAIL_PAIRS:
            fitted = min(fitted, max(strict, _extended(own, (0.9, 0.99), 0.9999)))
    return round(min(max(fitted, lowest), LOOSEST * start), 4)


def _checked_default(sample: Tracks, default: float) -> float:
    """Another model may put strangers within the default. Then they need a stricter start.

    The sign is that most pairs lie in one narrow band, as strangers do, while many tracks have a
    neighbour far below it. One person's photos vary smoothly, and show no such gap.
    """
    if len(sample) < _FEWEST_TRACKS_TO_DOUBT:
        return default
    matrix = sample.prototypes.take(np.arange(min(len(sample), _SAMPLE // 2))).between()
    distances, band = _each_pair(matrix), (0.6, 0.9)  # the far pairs are surely strangers'
    below_the_band = _extended(distances, band, RISK / len(matrix))
    are_copies = matrix <= below_the_band / 100
    have_neighbours = (
        (matrix < below_the_band) & ~are_copies & ~np.eye(len(matrix), dtype=bool)
    ).any(axis=1)
    if _extended(distances, band, 0.01) > default or have_neighbours.mean() < 0.1:
        return default
    if below_the_band < _TIGHTEST * default:
        raise InputError(
            f"the default threshold, {default:g}, can't fit these vectors: different people seem "
            f"to be only about {np.median(distances):.2g} apart, so all would be one person. "
            f"Give a threshold, such as {below_the_band:.2g}, or find one with `owca calibrate`"
        )
    return round(below_the_band, 4)


def _each_pair(matrix: Floats) -> Floats:
    return np.asarray(matrix[np.tri(len(matrix), k=-1, dtype=bool)])


def _extended(distances: Floats, shares: tuple[float, float], share: float) -> float:
    """The distance that `share` of the pairs is within, on the normal curve through two others."""
    near, far = np.quantile(distances, shares).tolist()
    slope = (far - near) / (_deviations(shares[1]) - _deviations(shares[0]))
    return float(near + slope * (_deviations(share) - _deviations(shares[0])))
