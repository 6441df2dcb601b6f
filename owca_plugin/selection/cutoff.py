"""Learns, from a run's own answers, how far apart by the guide a pair is still worth a call."""

from __future__ import annotations

from owca_plugin.blocks import Guide

MOST_TRIES = 3
"""The most calls that one face is worth."""

_EDGE = 0.75
"""Pairs beyond this share of the limit tell whether it is set right."""
_AIM = 1.02
"""The provider's typical distance for those pairs, as a share of the threshold."""
_FIRST_STEP, _LAST_STEP = 0.15, 0.02


class Cutoff:
    """The largest guide distance at which a pair is worth a call.

    Guide and provider have different scales, so the limit is found from the provider's answers, by
    a Robbins-Monro search. A provider that is its own guide has nothing to learn.
    """

    def __init__(self, guide: Guide, threshold: float) -> None:
        self._threshold, self._is_fixed = threshold, guide.is_provider
        self.candidates = 1 if self._is_fixed else MOST_TRIES
        """How many of a face's nearest to look up. If the guide can't be wrong, one is enough."""
        self._lessons = 0
        known = guide.thresholds
        self.limit = known.duplicate if known else 0.0
        self._strangers = known.same_person if known else float("inf")
        if guide.is_provider:  # the slack covers the rounding of a matrix product
            self.limit = threshold * (1 + 1e-6) + 1e-6

    def is_worth_a_probe(self, guess: float) -> bool:
        """Whether to spend one call beyond the limit, in a block that would teach nothing."""
        return not self._is_fixed and guess < self._strangers

    def learn(self, guess: float, distance: float) -> None:
        if self._is_fixed or distance == float("inf"):
            return
        matched = distance <= self._threshold
        if guess > self.limit:
            self.limit = guess if matched else self.limit
        elif guess >= _EDGE * self.limit or not matched:
            self._lessons += 1
            slack = (_AIM * self._threshold - distance) / (0.25 * self._threshold + 1e-12)
            step = max(_LAST_STEP, _FIRST_STEP / self._lessons**0.5)
            self.limit *= 1 + step * max(-1.0, min(1.0, slack))
