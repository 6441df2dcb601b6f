"""The fast, deterministic solver for Eq. 6, which is correlation clustering.

It merges groups and moves single tracks while either lowers the cost. It only ever looks at
pairs of groups that are near each other, so it needs no tracks x tracks matrix.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from owca_plugin.face import Floats
from owca_plugin.grouping.partition import Apart, Partition
from owca_plugin.grouping.proximity import Group, Proximity, attraction

SAMPLE = 256
"""A larger group's pull is estimated from this many of its tracks."""

_NEIGHBOURS = 4
_FARTHEST = 1.7
"""Groups that are on average more than this many σ apart can't attract."""
_MOST_PASSES = 20
_MOST_TRACKS_TO_ESCAPE = 250
_SPARE_GROUPS = 3
_GAIN = 1e-6


@dataclass(frozen=True)
class Problem:
    tracks: list[int]
    proximity: Proximity
    sigma: float
    apart: Apart
    weigh: Callable[[Floats, float], Floats] = attraction

    def weights(self, rows: Sequence[int], columns: Sequence[int]) -> Floats:
        """Part of matrix W, with no track pulling on itself."""
        weights = self.weigh(self.proximity.between(rows, columns), self.sigma)
        weights[np.equal.outer(rows, columns)] = 0
        return weights

    def strict_weights(self) -> Floats:
        """All of W, in which tracks that were seen side by side repel beyond any attraction."""
        weights: Floats = self.weights(self.tracks, self.tracks).astype(float)
        weights[:] = (weights + weights.T) / 2  # or rounding makes a renaming look like a gain
        place = {track: i for i, track in enumerate(self.tracks)}
        for track in self.tracks:
            others = [place[other] for other in self.apart.get(track, ()) if other in place]
            weights[place[track], others] = -(len(place) ** 2)
        return weights

    def pull(self, tracks: Sequence[int], group: Group) -> Floats:
        """The sum of each track's weights to a group."""
        some = sample(group)
        return np.asarray(self.weights(tracks, some).sum(axis=1) * len(group) / len(some))

    def cost(self, groups: list[Group]) -> float:
        """Eq. 6, without its constant diagonal."""
        within = sum(float(self.weights(g, g).sum(dtype=float)) for g in groups if len(g) > 1)
        return float(self.weights(self.tracks, self.tracks).sum(dtype=float)) - 2 * within


def sample(group: Group) -> Group:
    return group[:: -(-len(group) // SAMPLE)]


def solve(problem: Problem, first_links: Iterable[tuple[int, int]] = ()) -> Partition:
    """`first_links` are pairs to try before any search, which saves time on a large problem."""
    partition = Partition(problem.tracks, problem.apart)
    _merge_along(problem, partition, first_links)
    _descend(problem, partition)
    for _ in range(_MOST_PASSES if len(problem.tracks) <= _MOST_TRACKS_TO_ESCAPE else 0):
        if not _escape(problem, partition):
            break
        _descend(problem, partition)
    return partition


def solve_for(problem: Problem, people: int) -> Partition:
    """Exactly `people` groups, unless tracks that were seen side by side need more."""
    tighter, people = problem, min(people, len(problem.tracks))
    while (
        len((partition := solve(tighter)).members) < people and tighter.sigma > problem.sigma / 50
    ):
        tighter = replace(tighter, sigma=0.8 * tighter.sigma)
    while len(partition.members) < people:  # what is left are exact copies
        partition.move(max(partition.groups, key=len)[-1], None)
    while (surplus := len(partition.members) - people) > 0:
        # A few at a time, since each merge changes who is nearest to whom.
        if not _merge_nearest(problem, partition, max(1, surplus // 8)):
            break
    _move_tracks(problem, partition, keep_count=True)
    return partition


def near_groups(problem: Problem, groups: list[Group], count: int) -> list[tuple[float, int, int]]:
    """Each group with its nearest others, closest pairs first, each named by its first track."""
    places, distances = problem.proximity.nearest(groups, groups, count + 1)
    pairs = {
        (min(group[0], groups[other][0]), max(group[0], groups[other][0])): distance
        for group, others, row in zip(groups, places.tolist(), distances.tolist(), strict=True)
        for other, distance in zip(others, row, strict=True)
        if groups[other] is not group
    }
    return sorted((distance, a, b) for (a, b), distance in pairs.items())


def _descend(problem: Problem, partition: Partition) -> None:
    for _ in range(_MOST_PASSES):
        near = near_groups(problem, partition.groups, _NEIGHBOURS)
        links = [(a, b) for distance, a, b in near if distance < _FARTHEST * problem.sigma]
        if not _merge_along(problem, partition, links) and not _move_tracks(problem, partition):
            return


def _merge_along(problem: Problem, partition: Partition, links: Iterable[tuple[int, int]]) -> bool:
    before = len(partition.members)
    for a, b in links:
        if partition.can_merge(a, b):
            pull = problem.pull(sample(partition.group_of(a)), partition.group_of(b))
            if pull.sum() > _GAIN:
                partition.merge(a, b)
    return len(partition.members) < before


def _merge_nearest(problem: Problem, partition: Partition, most: int) -> bool:
    for count in (_NEIGHBOURS, len(partition.members)):
        merged: set[int] = set()
        for _, a, b in near_groups(problem, partition.groups, count):
            if len(merged) < 2 * most and not merged & {a, b} and partition.can_merge(a, b):
                partition.merge(a, b)
                merged |= {a, b}
        if merged:
            return True
    return False


def _move_tracks(problem: Problem, partition: Partition, *, keep_count: bool = False) -> bool:
    moved = False
    for track, labels in _restless(problem, partition).items():
        own = partition.label[track]
        if keep_count and len(partition.members[own]) == 1:
            continue
        # Earlier moves may have changed the groups, so weigh them again.
        pulls: dict[int | None, float] = {} if keep_count else {None: 0.0}
        for label in (own, *labels):
            if label in partition.members and partition.admits(label, [track]):
                pulls[label] = float(problem.pull([track], partition.members[label])[0])
        best = max(pulls, key=pulls.__getitem__)
        if pulls[best] > pulls[own] + _GAIN:
            partition.move(track, best)
            moved = True
    return moved


def _restless(problem: Problem, partition: Partition) -> dict[int, list[int]]:
    """The tracks that would gain by leaving their group, with the groups that pull them more."""
    labels = list(partition.members)
    singly = [[track] for track in problem.tracks]
    places, distances = problem.proximity.nearest(singly, partition.groups, _NEIGHBOURS)
    visitors = defaultdict(list)
    for row, rank in np.argwhere(distances < _FARTHEST * problem.sigma).tolist():
        if (label := labels[places[row, rank]]) != partition.label[problem.tracks[row]]:
            visitors[label].append(problem.tracks[row])
    at_home: dict[int, float] = {}
    offers = []
    for label, group in partition.members.items():
        pulls = problem.pull(group + visitors[label], group).tolist()
        at_home.update(zip(group, pulls, strict=False))
        offers += [(t, label, p) for t, p in zip(visitors[label], pulls[len(group) :], strict=True)]
    restless: dict[int, list[int]] = {track: [] for track, pull in at_home.items() if pull < 0}
    for track, label, pull in offers:
        if pull > at_home[track] + _GAIN:
            restless.setdefault(track, []).append(label)
    return restless


def _escape(problem: Problem, partition: Partition) -> bool:
    """Kernighan and Lin's way out of a local optimum.

    Move every track once, each time taking the best move even if it costs, then keep the moves up
    to the point where the gain was greatest.
    """
    tracks, count = problem.tracks, len(problem.tracks)
    weights = problem.strict_weights()
    names: list[int | None] = [*partition.members]
    labels = np.array([names.index(partition.label[track]) for track in tracks])
    names += [None] * _SPARE_GROUPS
    pulls = weights @ np.eye(len(names))[labels]
    rows, unmoved = np.arange(count), np.ones(count, bool)
    moves, gains = [], [0.0]
    for _ in tracks:
        options = np.where(unmoved[:, None], pulls - pulls[rows, labels, None], -np.inf)
        options[rows, labels] = -np.inf
        row, new = divmod(int(options.argmax()), len(names))
        moves.append((tracks[row], new))
        gains.append(gains[-1] + options[row, new])
        pulls[:, labels[row]] -= weights[row]
        pulls[:, new] += weights[row]
        labels[row], unmoved[row] = new, False
    if max(gains) <= _GAIN:
        return False
    for track, new in moves[: int(np.argmax(gains))]:
        partition.move(track, names[new])
        names[new] = partition.label[track]
    return True
