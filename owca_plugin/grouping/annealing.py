"""The paper's solver: Metropolis annealing (Eq. 7) with the moves of Eq. 8 to 11."""

from __future__ import annotations

import numpy as np

from owca_plugin.grouping.partition import Partition
from owca_plugin.grouping.solver import Problem

_STAGES = 100
_HOT, _COLD = 4.0, 0.01
_MOST_STEPS_A_STAGE = 50_000


def anneal(problem: Problem, *, seed: int, start: Partition | None = None) -> Partition:
    """From singletons. From `start`, the number of groups stays what it is there."""
    tracks, count = problem.tracks, len(problem.tracks)
    weights = problem.strict_weights()
    place = {track: i for i, track in enumerate(tracks)}
    label = [place[start.group_of(track)[0]] for track in tracks] if start else list(range(count))
    sizes = np.bincount(label, minlength=count).tolist()
    empty = [group for group, size in enumerate(sizes) if not size]
    pulls = np.zeros((count, count))  # of each group on each track
    np.add.at(pulls, label, weights)

    random = np.random.default_rng(seed)
    steps = min(_MOST_STEPS_A_STAGE, count * count + 100)
    cost, best_cost, best = 0.0, 0.0, list(label)
    for temperature in np.geomspace(_HOT, _COLD, _STAGES):
        # Eq. 7 accepts a rise with probability exp(-rise / T), so if under an exponential draw.
        allowances = random.exponential(temperature, steps).tolist()
        pairs = random.integers(count, size=(steps, 2)).tolist()
        for (i, j), allowance in zip(pairs, allowances, strict=True):
            old, splits = label[j], label[i] == label[j]
            if i == j or (start and (splits or sizes[old] == 1)):
                continue
            new = empty[-1] if splits else label[i]  # Eq. 11, or Eq. 9 and 10
            rise = 4 * (pulls.item(old, j) - (0 if splits else pulls.item(new, j)))
            if rise > allowance:
                continue
            pulls[old] -= weights[j]
            pulls[new] += weights[j]
            label[j], sizes[old], sizes[new] = new, sizes[old] - 1, sizes[new] + 1
            if splits:
                empty.pop()
            if not sizes[old]:
                empty.append(old)
            cost += rise
            if cost < best_cost - 1e-9:
                best_cost, best = cost, list(label)

    partition = Partition(tracks, problem.apart)
    firsts: dict[int, int] = {}
    for track, group in zip(tracks, best, strict=True):
        if firsts.setdefault(group, track) != track:
            partition.merge(firsts[group], track)
    return partition
