"""How well groups agree with the truth."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from math import comb
from typing import Any


def grouping_scores(groups: Sequence[Sequence[Hashable]]) -> dict[str, Any]:
    """VQ-faces' Table 1 and the adjusted Rand index. Each group lists its members' true labels."""
    tallies = [Counter(group) for group in groups]
    misplaced = in_mixed_groups = 0
    for tally in tallies:
        size, majority = tally.total(), max(tally.values())
        if 2 * majority > size:
            misplaced += size - majority
        else:
            in_mixed_groups += size
    people = Counter(label for group in groups for label in group)
    singletons = sum(len(group) == 1 for group in groups)
    return {
        "N": people.total(),
        "P": len(people),
        "K": len(groups) - singletons,
        "S": singletons,
        "E_AB": misplaced,
        "E_O": in_mixed_groups,
        "rho": 100 * (1 - (misplaced + in_mixed_groups) / people.total()),  # Eq. 12
        "adjusted_rand_index": _adjusted_rand_index(tallies, people),
    }


def _adjusted_rand_index(tallies: list[Counter[Hashable]], people: Counter[Hashable]) -> float:
    agreed = sum(comb(count, 2) for tally in tallies for count in tally.values())
    grouped = sum(comb(tally.total(), 2) for tally in tallies)
    true = sum(comb(count, 2) for count in people.values())
    by_chance = grouped * true / max(1, comb(people.total(), 2))
    at_best = (grouped + true) / 2
    return 1.0 if at_best == by_chance else (agreed - by_chance) / (at_best - by_chance)
