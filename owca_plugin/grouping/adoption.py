"""After solving: small groups that belong to a larger one, though they repel most of it."""

from __future__ import annotations

import numpy as np

from owca_plugin.face import Floats
from owca_plugin.grouping.partition import Partition
from owca_plugin.grouping.proximity import Group
from owca_plugin.grouping.solver import SAMPLE, Problem, sample

_PASSES = 3
_RIVALS = 4
_LOYALTY = 1.6
"""A track stays with its small group if it is this many times closer to it."""
_EQUALS = 0.9
"""Groups of like size are less often strays, and must come within this many σ."""
_MARGIN = 0.07
"""How many σ closer the best home must be than the next."""


def adopt_small_groups(problem: Problem, partition: Partition) -> None:
    """A profile is far from most of its person's tracks, but near the closest quarter of them."""
    for _ in range(_PASSES):
        groups = [list(group) for group in sorted(partition.groups, key=len)]
        homes = [group for group in groups if len(group) > 1]
        if not homes:
            return
        places, _ = problem.proximity.nearest(groups, homes, _RIVALS)
        changed = False
        for group, nearest in zip(groups, places.tolist(), strict=True):
            rivals = [homes[place] for place in nearest if homes[place] is not group]
            if len(partition.group_of(group[0])) == len(group):  # it has adopted none itself
                changed |= _adopt(problem, partition, group, rivals)
        if not changed:
            return


def adopt_faint_tracks(problem: Problem, partition: Partition, tracks: list[int]) -> None:
    """Each goes to a well-known person that it is clearly near, and is never anyone's evidence."""
    homes = [list(group) for group in partition.groups if len(group) >= _RIVALS]
    if not (homes and tracks):
        return
    places, _ = problem.proximity.nearest([[track] for track in tracks], homes, _RIVALS)
    for track, nearest in zip(tracks, places.tolist(), strict=True):
        scores = np.hstack([_closeness(problem, [track], homes[place]) for place in nearest])
        best = _clear_choice(scores, problem.sigma)
        if best is not None and partition.admits(
            label := partition.label[homes[nearest[best]][0]], [track]
        ):
            partition.move(track, label)


def _adopt(problem: Problem, partition: Partition, group: Group, rivals: list[Group]) -> bool:
    homes = [home for home in rivals if len(home) >= len(group)]
    if not homes:
        return False
    scores = np.column_stack([_closeness(problem, sample(group), home) for home in homes])
    strictness = np.array([1 if len(home) >= 2 * len(group) else _EQUALS for home in homes])
    best = _clear_choice(scores.mean(axis=0) / strictness, problem.sigma)
    if best is not None and partition.can_merge(group[0], homes[best][0]):
        partition.merge(group[0], homes[best][0])
        return True
    if not 1 < len(group) <= SAMPLE:
        return False
    # Strangers in one extreme pose can form a group of their own. Each goes home alone.
    moved = False
    for track, row in zip(group, scores, strict=True):
        best = _clear_choice(row, problem.sigma)
        if best is not None and len(homes[best]) >= 2 * len(group):
            mates = [mate for mate in group if mate != track]
            label = partition.label[homes[best][0]]
            is_closer = row[best] < _LOYALTY * _closeness(problem, [track], mates)[0]
            if is_closer and partition.admits(label, [track]):
                partition.move(track, label)
                moved = True
    return moved


def _closeness(problem: Problem, tracks: Group, home: Group) -> Floats:
    """Each track's mean distance to the nearest quarter of a group."""
    distances = np.sort(problem.proximity.between(tracks, sample(home)), axis=1)
    return np.asarray(distances[:, : max(2, distances.shape[1] // 4)].mean(axis=1))


def _clear_choice(scores: Floats, sigma: float) -> int | None:
    """The one home that is within σ, and well ahead of the next."""
    best, runner_up, *_ = [*sorted(scores), np.inf]
    return int(scores.argmin()) if best < min(sigma, runner_up - _MARGIN * sigma) else None


def place_nearest(problem: Problem, partition: Partition, tracks: list[int]) -> None:
    """Put each of these tracks, which took no part in solving, with the nearest group."""
    labels = list(partition.members)
    places, _ = problem.proximity.nearest([[t] for t in tracks], partition.groups, 2 * _RIVALS)
    for track, nearest in zip(tracks, places.tolist(), strict=True):
        homes = (labels[place] for place in nearest)
        partition.move(
            track, next((home for home in homes if partition.admits(home, [track])), None)
        )
