"""What the provider's answers prove about the guide's sure matches: the statistics of `agreement`.

A proposed match has a doubt from 0 to 1, and a *cut* trusts all matches up to some doubt. A cut is
bad if more than 1 - agreement of the matches that it would give are ones that the provider rejects.

Against each cut runs a bet that it is bad (Ville's inequality; Waudby-Smith and Ramdas, 2024). If
it is, and the matches are independent draws, then the bettor's capital ever reaches 1 / RISK with a
chance of at most RISK, so the test may be looked at after every answer.

The choice among the cuts costs nothing more. Take the bet against the narrowest bad cut that wins
on every confirmed match, and loses on each rejected one within the cut. No bad cut has more wins
or fewer losses. So if any bad cut passes, then that bet does too, and it is one test.

After an alarm a new test begins, which has a RISK of its own.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass, field

RISK = 0.05
"""The chance that the promise fails."""
EDGE = 0.92
"""A match with more doubt than this is one that the guide only just makes. It is never trusted."""

_CUTS = 30
_STAKES = {0.05: 0.8, 0.35: 0.2}
"""Each rate of disagreement that is bet on, as a share of the one allowed, with its part of the
capital. The first passes soon if the provider hardly ever disagrees, and the second survives if
it sometimes does."""
_OWN_SHARE = 0.8
"""A cut's own matches must be this share of its wins, so that it can't pass on others' alone."""
_SPOT_CHECKS = 1 / 50
_WORTH_WIDENING, _ENOUGH = 0.2, 1000
"""While a cut leaves more than this share of the matches unsure, all are still paid for, until
the sample is so large that the cut is narrow for good reason."""
_CHANGED_RATE, _ALARM = 3, 4.0
"""A CUSUM test watches for this many times the allowed rate. It takes four failures close
together to reach the alarm."""


@dataclass
class Evidence:
    """The answers to a sample of the matches, which was drawn without regard to their doubts."""

    confirmed: list[int] = field(default_factory=lambda: [0] * _CUTS)
    """How many the provider confirmed, in each of the equal bands of doubt up to `EDGE`."""
    rejected: list[int] = field(default_factory=lambda: [0] * _CUTS)
    sure_bands: int = 0
    """The widest cut that has passed. A pass stands, since the test allows for every look."""
    suspicion: float = 0.0
    """The CUSUM statistic of the spot checks. While it is above 0, every match is paid for."""
    latest: list[str] = field(default_factory=list)
    """Marks of the latest pairs, so that one which is asked again and again counts once."""

    def policy(self) -> tuple[float, float]:
        """The doubt below which a match is sure, and the share of all matches to sample."""
        total, unsure = sum(self.confirmed), sum(self.confirmed[self.sure_bands :])
        is_narrow = unsure > _WORTH_WIDENING * total and total < _ENOUGH
        is_proven = self.sure_bands and not (is_narrow or self.suspicion)
        return EDGE * self.sure_bands / _CUTS, _SPOT_CHECKS if is_proven else 1.0

    def add(self, answers: Iterable[tuple[float, bool]], agreement: float) -> None:
        """Take some doubts, each with whether its match was confirmed, and widen the cut."""
        allowed = 1 - agreement
        changed = min(_CHANGED_RATE * allowed, (1 + allowed) / 2)
        for doubt, is_confirmed in answers:
            band = int(doubt / EDGE * _CUTS)
            (self.confirmed if is_confirmed else self.rejected)[band] += 1
            if band < self.sure_bands:
                ratio = (1 - changed) / agreement if is_confirmed else changed / allowed
                self.suspicion = max(0.0, self.suspicion + math.log(ratio))
            if self.suspicion >= _ALARM:  # the provider has changed, so all the evidence goes
                self.confirmed, self.rejected = [0] * _CUTS, [0] * _CUTS
                self.sure_bands, self.suspicion = 0, 0.0
        total = sum(self.confirmed)
        own, losses = (list(itertools.accumulate(each)) for each in (self.confirmed, self.rejected))
        for band in range(self.sure_bands, _CUTS):
            wins = min(total, own[band] / _OWN_SHARE)
            if self.confirmed[band] and _passes(wins, losses[band], allowed):
                self.sure_bands = band + 1

    def is_new(self, mark: str) -> bool:
        """Whether this pair is not among the latest. From now on it is."""
        if mark in self.latest:
            return False
        self.latest = [*self.latest, mark][-_ENOUGH:]
        return True

    def interrupt(self) -> None:
        """A sampled match got no answer. None is trusted until a sure one is confirmed again."""
        if self.sure_bands:
            self.suspicion = max(self.suspicion, math.ulp(0))


def _passes(wins: float, losses: int, allowed: float) -> bool:
    """The capital is a mixture of likelihood ratios, each of a low rate against the allowed one."""
    capital = 0.0
    for rate, part in _STAKES.items():
        gain = wins * math.log((1 - rate * allowed) / (1 - allowed)) + losses * math.log(rate)
        capital += part * math.exp(min(gain, 100))
    return capital >= 1 / RISK
