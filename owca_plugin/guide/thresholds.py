"""Fits a default threshold to a collection, by how far apart its strangers lie."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from owca_plugin.errors import InputError
from owca_plugin.face import Face, Floats
from owca_plugin.guide.vectors import Space
from owca_plugin.oracle.eq5_bound import Block
from owca_plugin.oracle.requests import Asking, Rank

_RISK = 0.0045
"""The chance that a person has some stranger within the threshold."""
_RISK_IN_A_CROWD = 1.5 * _RISK
"""Among enough people, `group` holds the faces that resemble many to a stricter limit."""
_LEAST_RISK = _RISK / 20
_TIGHTEST = 0.5
"""Times the model's default. If strangers are nearer still, the default is another model's."""
_FAR_ENOUGH = 1.35
"""Times the default. If strangers typically lie beyond, a wide band only shows varied pictures."""
_LOOSEST = 1.1
"""Times the model's default. Among few people, a lookalike costs more than a hard photo gains."""
_FEWEST_PEOPLE = 4
ENOUGH_PEOPLE = 50
"""Fewer groups may be one person's odd pictures, so they never make the threshold stricter."""
_ENOUGH_LINKS = 200
"""With fewer links inside the groups, their 99th percentile would rest on a single pair."""
FEWEST_TO_DOUBT, ENOUGH_TO_DOUBT = 20, 1250
"""The least and the most faces or tracks that `checked_default` should be shown."""
_FIRST_LOOK = 100
"""Rows whose pairs show whether there is any doubt about a default."""
_LABELLED_SAMPLE = 1000
_DEVIATIONS = 4.65
"""How far the built-in models' thresholds lie below the typical distance between strangers."""
_SHARE_OF_THE_GAP = 0.33
"""Where they lie on the way from a person's own typical distance to that between strangers."""

_deviations = NormalDist().inv_cdf


def default_for_rows(block: Block, faces: Sequence[Face], default: float) -> Asking[float]:
    """The default threshold, or a stricter one for rows whose model puts strangers within it."""
    order = np.random.default_rng(0).permutation(len(faces))[:ENOUGH_TO_DOUBT]
    drawn = (faces[index] for index in order)
    sample = [face for face in drawn if face.vector is not None and not face.poor]
    if len(sample) < FEWEST_TO_DOUBT:
        return default

    def check(space: Space) -> float:
        few = sample[:_FIRST_LOOK]
        pairs = space.between(few, few)[np.triu_indices(len(few), 1)]
        near, far = np.quantile(pairs, [0.25, 0.75])
        if near < far * 2 / 3:  # most pairs aren't in one band: it may be one person's video
            return default
        return checked_default(default, pairs, lambda: space.between(sample, sample))

    return float((yield Rank(block, "strangers", sample, check)))


def checked_default(default: float, pairs: Floats, between: Callable[[], Floats]) -> float:
    """Another model may put strangers within the default. Then they need a stricter one.

    The sign is that most pairs lie in one narrow band, as strangers do, while many faces have a
    neighbour far below it. One person's photos vary smoothly, and show no such gap.

    Args:
        pairs: The distances of some random pairs.
        between: Gives the matrix of a sample's distances. It is called only if there is doubt.
    """
    band = _Curve.through(pairs, 0.6, 0.9)  # the far pairs are surely strangers'
    if band.at(_RISK) > default or band.middle > _FAR_ENOUGH * default:
        return default
    matrix = between()
    below = band.at(_RISK / len(matrix))
    np.fill_diagonal(matrix, np.inf)
    is_neighbour = (below / 100 < matrix) & (matrix < below)  # and not a mere copy
    if is_neighbour.any(axis=1).sum() < max(len(matrix), _FIRST_LOOK) / 10:
        return default
    if below < _TIGHTEST * default:
        raise InputError(
            f"the default threshold, {default:g}, can't fit these vectors: different people seem "
            f"to be only about {band.middle:.2g} apart, so all would be one person. Give a "
            f"`threshold`, such as {below:.2g}, or find one with owca calibrate"
        )
    return round(below, 4)


def fitted_to_people(
    default: float, nearest_pairs: Callable[[int], Floats], own: Floats, sampled: int, people: float
) -> float:
    """The distance within which few of so many people have a stranger.

    Each person has as many chances of a lookalike as there are other people, so one distance can't
    serve ten people and thousands.

    Args:
        nearest_pairs: Gives so many of the least distances among the `sampled` people, in order.
        own: The distances of near pairs that show one person.
    """
    if sampled < _FEWEST_PEOPLE:
        return default
    # Real tails are heavier than the middle suggests, so measure as far out as the pairs allow.
    pairs = sampled * (sampled - 1) // 2
    outer = min(0.1, 10 * sampled**0.5 / pairs)
    least = nearest_pairs(math.ceil(5 * outer * pairs) + 1)
    curve = _Curve.through(least, outer, 5 * outer, pairs)
    fitted, lowest = curve.at(_RISK / people), default
    if sampled >= ENOUGH_PEOPLE:
        fitted, lowest = curve.at(_RISK_IN_A_CROWD / people), _TIGHTEST * default
        # A risk is only worth taking as far out as the people's own pictures reach.
        if len(own) >= _ENOUGH_LINKS:
            reach = _Curve.through(own, 0.9, 0.99).at(0.9999)
            fitted = min(fitted, max(reach, curve.at(_LEAST_RISK / people)))
    return round(min(max(fitted, lowest), _LOOSEST * default), 4)


def measured_threshold(block: Block, owners: Mapping[Face, str]) -> Asking[float]:
    """A same-person threshold for a guide that states none, from faces whose people are known.

    It rests on medians, so a few misfiled pictures don't move it. With one person, it is infinite.
    """
    faces = list(owners)[:: math.ceil(len(owners) / _LABELLED_SAMPLE)]
    people = np.unique([owners[face] for face in faces], return_inverse=True)[1]
    if not people.any():
        return math.inf

    def measure(space: Space) -> float:
        distances, is_own = space.between(faces, faces), people[:, None] == people
        low, typical, high = np.quantile(distances[~is_own], [0.16, 0.5, 0.84])
        np.fill_diagonal(is_own, False)
        own = np.median(distances[is_own]) if is_own.any() else 0.0
        by_spread = typical - _DEVIATIONS * (high - low) / 2
        return float(max(by_spread, own + _SHARE_OF_THE_GAP * (typical - own)))

    return float((yield Rank(block, f"threshold {people.tolist()}", faces, measure)))


class _Curve(NamedTuple):
    """A normal distribution of distances."""

    middle: float
    deviation: float

    @classmethod
    def through(cls, distances: Floats, low: float, high: float, total: int = 0) -> _Curve:
        """The one that agrees with the distances at these two quantiles.

        They may be only the least of a larger `total`.
        """
        ranks = np.multiply([low, high], (total or len(distances)) - 1)
        near, far = np.interp(ranks, np.arange(len(distances)), np.sort(distances)).tolist()
        deviation = (far - near) / (_deviations(high) - _deviations(low))
        return cls(near - deviation * _deviations(low), deviation)

    def at(self, share: float) -> float:
        """The distance that this share of all pairs is within."""
        return self.middle + self.deviation * _deviations(share)
