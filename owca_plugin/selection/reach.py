"""Learns, from a run's own answers, how far apart by the guide a pair is still worth a call."""

from __future__ import annotations

from owca_plugin.oracle.guide import Guide

_EDGE = 0.75
"""Pairs beyond this share of the reach tell whether it is set right."""
_AIM = 1.02
"""The provider's typical distance for those pairs, as a share of the threshold."""
_FIRST_STEP, _LAST_STEP = 0.15, 0.02


class Reach:
    """A Robbins-Monro search. Guide and provider have different scales, so none is assumed."""

    def __init__(self, guide: Guide, threshold: float) -> None:
        self._threshold, self._exact = threshold, guide.exact
        self._lessons = 0
        known = guide.thresholds
        self.limit = known.duplicate if known else 0.0
        self._strangers = known.same_person if known else float("inf")
        if guide.exact:  # the slack covers the rounding of a matrix product
            self.limit = threshold * (1 + 1e-6) + 1e-6

    def is_worth_a_probe(self, guess: float) -> bool:
        """Whether to spend one call beyond the limit, in a block that would teach nothing."""
        return not self._exact and guess < self._strangers

    def learn(self, guess: float, distance: float) -> None:
        if self._exact or distance == float("inf"):
            return
        matched = distance <= self._threshold
        if guess > self.limit:
            self.limit = guess if matched else self.limit
        elif guess >= _EDGE * self.limit or not matched:
            self._lessons += 1
            slack = (_AIM * self._threshold - distance) / (0.25 * self._threshold + 1e-12)
            step = max(_LAST_STEP, _FIRST_STEP / self._lessons**0.5)
            self.limit *= 1 + step * max(-1.0, min(1.0, slack))
