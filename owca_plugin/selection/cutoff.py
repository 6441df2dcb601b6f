"""Learns, from a run's own answers, how far apart by the guide a pair is still worth a call."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from owca_plugin.oracle.traits import Guide, OracleTraits

MOST_TRIES = 3
"""The most calls that one face is worth."""

_EDGE = 0.75
"""Pairs beyond this share of the limit tell whether it is set right."""
_AIM = 1.02
"""The provider's typical distance for those pairs, as a share of the threshold."""
_FIRST_STEP, _LAST_STEP = 0.15, 0.02
"""The steps shrink, but not to nothing, so that the limit can follow a stream that changes."""

_WORTH_A_CALL = 0.2
"""The least chance of a match for which a call for many faces is made. It is low, because that
call's spare places try other faces for nothing."""
_FIRST_WAVE = 4
_ENOUGH_EVIDENCE = 10
"""With so many answers from beyond the limit, a probe there would teach nothing new."""
_PROBE_STEP = 1.25


def ceiling_for_default(traits: OracleTraits) -> float:
    """The largest guide distance at which a pair may be proposed, on the default threshold.

    Scores that saturate can't tell a duplicate from another view, so the guide has to.
    """
    own = traits.guide and traits.guide.thresholds
    return own.duplicate if own and traits.thresholds and traits.thresholds.saturates else math.inf


class Cutoff:
    """The largest guide distance at which a pair is worth a call.

    Guide and provider have different scales, so the limit is found from the provider's answers, by
    a Robbins-Monro search. A provider that is its own guide has nothing to learn.

    Args:
        ceiling: No pair that the guide puts further apart than this is ever proposed.
    """

    def __init__(self, guide: Guide, threshold: float, ceiling: float = math.inf) -> None:
        self._ceiling = ceiling
        self._threshold, self._is_fixed = threshold, guide.is_provider
        self.candidates = 1 if self._is_fixed else MOST_TRIES
        """How many of a face's nearest to look up. If the guide can't be wrong, one is enough."""
        self._lessons = 0
        known = guide.thresholds
        self.limit = known.duplicate if known else 0.0
        self._strangers = _horizon(guide, ceiling)
        if guide.is_provider:  # the slack covers the rounding of a matrix product
            self.limit = threshold * (1 + 1e-6) + 1e-6

    def is_worth_a_probe(self, guide_distance: float) -> bool:
        """Whether to spend one call beyond the limit, in a block that would teach nothing."""
        return not self._is_fixed and guide_distance < self._strangers

    def learn(self, guide_distance: float, distance: float) -> None:
        if self._is_fixed or distance == float("inf"):
            return
        matched = distance <= self._threshold
        if guide_distance > self.limit:
            self.limit = guide_distance if matched else self.limit
        elif guide_distance >= _EDGE * self.limit or not matched:
            self._lessons += 1
            slack = (_AIM * self._threshold - distance) / (0.25 * self._threshold + 1e-12)
            step = max(_LAST_STEP, _FIRST_STEP / self._lessons**0.5)
            self.limit = min(self.limit * (1 + step * max(-1.0, min(1.0, slack))), self._ceiling)


class Probe(NamedTuple):
    """A small wave that looks beyond the limit."""

    limit: float
    size: int


class WaveCutoff:
    """The same limit for a whole collection, which is decided in waves of calls for many faces.

    The spare places in those calls give answers from beyond the limit too, so it can be fitted to
    all the answers so far. Waves start small and double, so that a wrong limit wastes few calls.
    """

    def __init__(self, guide: Guide, threshold: float, ceiling: float) -> None:
        self.limit = guide.thresholds.duplicate if guide.thresholds else 0.0
        self.horizon = _horizon(guide, ceiling)
        """Faces that are further apart than this aren't even worth a spare place."""
        self.wave_size = _FIRST_WAVE
        """How many faces the next wave may keep."""
        self._threshold, self._probe_size = threshold, _FIRST_WAVE
        self._guide_distances: list[float] = []
        self._matches: list[bool] = []

    def learn(self, guide_distance: float, distance: float) -> None:
        if distance < math.inf:
            self._guide_distances.append(guide_distance)
            self._matches.append(distance <= self._threshold)

    def end_wave(self, calls: int) -> None:
        """Move the limit to where the chance of a match falls below what is worth a call."""
        self.wave_size += calls
        if not self._guide_distances:
            return
        order = np.lexsort((self._matches, self._guide_distances))
        gains = np.cumsum(np.array(self._matches)[order] - _WORTH_A_CALL)
        if gains.max() <= 0:
            self.limit = min(self._guide_distances) / _PROBE_STEP
            return
        # Any limit between the last pair that was worth it and the next one fits the answers.
        guide_distances, last = [*sorted(self._guide_distances), math.inf], int(gains.argmax())
        self.limit = min(max(self.limit, guide_distances[last]), guide_distances[last + 1])

    def probe(self, untried: Iterable[float]) -> Probe | None:
        """With nothing left within the limit, whether to try the nearest of these pairs."""
        if (
            sum(guide_distance > self.limit for guide_distance in self._guide_distances)
            >= _ENOUGH_EVIDENCE
        ):
            return None
        if (nearest := min(untried, default=None)) is None:
            return None
        size, self._probe_size = self._probe_size, 2 * self._probe_size
        return Probe(max(nearest, _PROBE_STEP * self.limit), size)


def _horizon(guide: Guide, ceiling: float) -> float:
    return min(guide.thresholds.same_person if guide.thresholds else math.inf, ceiling)
