"""How far apart a collection's strangers lie, and whether a default threshold can fit them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from owca_plugin.errors import InputError
from owca_plugin.face import Face, Floats
from owca_plugin.guide.vectors import Space
from owca_plugin.oracle.eq5_bound import Block
from owca_plugin.oracle.requests import Asking, Rank

RISK = 0.0045
"""The chance that a person has some stranger within the threshold."""
TIGHTEST = 0.5
"""Times the model's default. If strangers are nearer still, the default is another model's."""
FEWEST_TO_DOUBT, ENOUGH_TO_DOUBT = 20, 1250
"""The least and the most faces or tracks that `checked_default` should be shown."""
_FIRST_LOOK = 100
"""Rows whose pairs show whether there is any doubt about a default."""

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
    band = Curve.through(pairs, 0.6, 0.9)  # the far pairs are surely strangers'
    if band.at(RISK) > default:
        return default
    matrix = between()
    below = band.at(RISK / len(matrix))
    np.fill_diagonal(matrix, np.inf)
    is_neighbour = (below / 100 < matrix) & (matrix < below)  # and not a mere copy
    if is_neighbour.any(axis=1).mean() < 0.1:
        return default
    if below < TIGHTEST * default:
        raise InputError(
            f"the default threshold, {default:g}, can't fit these vectors: different people seem "
            f"to be only about {band.middle:.2g} apart, so all would be one person. Give a "
            f"`threshold`, such as {below:.2g}, or find one with owca calibrate"
        )
    return round(below, 4)


class Curve(NamedTuple):
    """A normal distribution of distances."""

    middle: float
    deviation: float

    @classmethod
    def through(cls, distances: Floats, low: float, high: float) -> Curve:
        """The one that agrees with the distances at these two quantiles."""
        near, far = np.quantile(distances, [low, high], overwrite_input=True).tolist()
        deviation = (far - near) / (_deviations(high) - _deviations(low))
        return cls(near - deviation * _deviations(low), deviation)

    def at(self, share: float) -> float:
        """The distance that this share of all pairs is within."""
        return self.middle + self.deviation * _deviations(share)
