"""How well groups agree with the truth."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from math import comb
from typing import Any


def grouping_scores(groups: Sequence[Sequence[Hashable]]) -> dict[str, Any]:
    """VQ-faces' Table 1, adjusted Rand and BCubed. Each group lists its members' true labels."""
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
        **_bcubed(tallies, people),
        "mixed_groups": sum(len(tally) > 1 for tally in tallies),
        "split_people": sum(n > 1 for n in Counter(p for tally in tallies for p in tally).values()),
    }


def wrong_ids(groups: Sequence[Sequence[str]], label_of: Mapping[str, str]) -> dict[str, list[str]]:
    """The fewest items to blame. Among equals, the earlier person and the earlier group are right.

    `with_strangers` are not of their group's commonest person, and lower BCubed precision.
    `split_off` are outside the group that holds most of their person, and lower BCubed recall.
    """
    tallies = [Counter(label_of[item] for item in group) for group in groups]
    homes: dict[str, Counter[str]] = {}
    for tally in tallies:
        for label, count in tally.items():
            if count > homes.setdefault(label, tally)[label]:
                homes[label] = tally
    with_strangers, split_off = [], []
    for group, tally in zip(groups, tallies, strict=True):
        commonest = max(tally, key=tally.__getitem__)
        with_strangers += [item for item in group if label_of[item] != commonest]
        split_off += [item for item in group if homes[label_of[item]] is not tally]
    return {"with_strangers": with_strangers, "split_off": split_off}


def _bcubed(tallies: list[Counter[Hashable]], people: Counter[Hashable]) -> dict[str, float]:
    """For the average item: how much of its group is its person, and of its person in its group."""
    precision = sum(sum(n * n for n in tally.values()) / tally.total() for tally in tallies)
    recall = sum(n * n / people[label] for tally in tallies for label, n in tally.items())
    precision, recall = precision / people.total(), recall / people.total()
    return {
        "bcubed_precision": precision,
        "bcubed_recall": recall,
        "bcubed_f": 2 * precision * recall / (precision + recall),
    }


def _adjusted_rand_index(tallies: list[Counter[Hashable]], people: Counter[Hashable]) -> float:
    agreed = sum(comb(count, 2) for tally in tallies for count in tally.values())
    grouped = sum(comb(tally.total(), 2) for tally in tallies)
    true = sum(comb(count, 2) for count in people.values())
    by_chance = grouped * true / max(1, comb(people.total(), 2))
    at_best = (grouped + true) / 2
    return 1.0 if at_best == by_chance else (agreed - by_chance) / (at_best - by_chance)
