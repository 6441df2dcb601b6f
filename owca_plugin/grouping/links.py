"""Grouping with a provider that only scores pairs: every join rests on a link that it measured."""

from __future__ import annotations

import math
from collections import Counter
from typing import NamedTuple

from owca_plugin.blocks import Block
from owca_plugin.face import Face
from owca_plugin.grouping.driven import Driven
from owca_plugin.grouping.partition import Apart, Partition
from owca_plugin.grouping.solver import near_groups, sample
from owca_plugin.grouping.vq import Solution

_TRIES = 3
"""Links offered for one track, and refusals after which two groups count as two people."""
_DOUBTFUL_REACH = 1.2
_DOUBTFUL_SHARE = 0.75
"""Where the guide sees two people, the provider must find them this much within the threshold.
Such links are picked for being the most alike, and two models are fooled by the same faces."""


class Link(NamedTuple):
    track: int
    other: int
    distance: float
    holds: bool


def propose(solution: Solution, *, across_groups: bool) -> list[tuple[int, int, bool]]:
    """Pairs of tracks worth a call, best first, and whether the guide takes them for one person."""
    problem, groups = solution.problem, solution.partition.groups
    ranked = []
    for group in groups:
        # Each track is offered to more central ones, so the first choices span the group.
        centrality = problem.proximity.between(group, sample(group)).mean(axis=1)
        ordered = [group[place] for place in centrality.argsort(kind="stable")]
        distances = problem.proximity.between(ordered, ordered[:256])
        for place, track in enumerate(ordered):
            nearest = distances[place, :place].argsort(kind="stable")[:_TRIES]
            ranked += [(rank, track, ordered[other]) for rank, other in enumerate(nearest)]
    proposals = [(track, other, True) for _, track, other in sorted(ranked)]
    trusted = set(problem.tracks)
    sound = [group for group in groups if group[0] in trusted]
    for _, a, b in near_groups(problem, sound, 1) if sound and across_groups else ():
        rows, columns = (sample(solution.partition.group_of(track)) for track in (a, b))
        distances = problem.proximity.between(rows, columns)
        row, column = divmod(int(distances.argmin()), len(columns))
        if distances[row, column] < _DOUBTFUL_REACH * problem.sigma:
            proposals.append((rows[row], columns[column], False))
    return proposals


class Prover:
    """Measures proposed links in rounds, each charged to the block of its first track."""

    def __init__(
        self, oracle: Driven, threshold: float, faces: list[list[Face]], blocks: list[Block]
    ) -> None:
        """`faces` has each track's faces, best first, and `blocks` each track's block."""
        self.links: list[Link] = []
        self._oracle, self._threshold = oracle, threshold
        self._faces, self._blocks = [list(each) for each in faces], blocks

    def prove(self, proposals: list[tuple[int, int, bool]], apart: Apart) -> None:
        waiting = dict.fromkeys(proposals)
        while chosen := self._next_round(list(waiting), apart):
            questions = [
                (self._blocks[a], (self._faces[a][0], self._faces[b][0])) for a, b, _ in chosen
            ]
            answers = self._oracle.measure(questions)
            for (a, b, likely), distance in zip(chosen, answers, strict=True):
                if distance < math.inf:
                    limit = self._threshold * (1 if likely else _DOUBTFUL_SHARE)
                    self.links.append(Link(a, b, distance, distance <= limit))
                    del waiting[a, b, likely]
                for track in (a, b):  # a face that the provider can't see gives way to the next
                    unseen = self._oracle.faceless
                    self._faces[track] = [f for f in self._faces[track] if f.key not in unseen]

    def _next_round(
        self, waiting: list[tuple[int, int, bool]], apart: Apart
    ) -> list[tuple[int, int, bool]]:
        """Links that could all hold without any of them being needless."""
        known, hoped = (join(len(self._faces), self.links, apart) for _ in range(2))
        refusals = Counter(
            frozenset((known.label[link.track], known.label[link.other])) for link in self.links
        )
        spent: Counter[Block] = Counter()
        chosen = []
        for a, b, likely in waiting:
            if (
                self._faces[a]
                and self._faces[b]
                and spent[self._blocks[a]] < self._blocks[a].remaining
                and refusals[frozenset((known.label[a], known.label[b]))] < _TRIES
                and hoped.can_merge(a, b)
            ):
                hoped.merge(a, b)
                spent[self._blocks[a]] += 1
                chosen.append((a, b, likely))
        return chosen


def join(tracks: int, links: list[Link], apart: Apart, people: int | None = None) -> Partition:
    """Join along the links that hold, closest first. With `people`, along any, until so many."""
    partition = Partition(range(tracks), apart)
    for link in sorted(links, key=lambda link: (not link.holds, link.distance)):
        is_wanted = len(partition.members) > people if people else link.holds
        if is_wanted and partition.can_merge(link.track, link.other):
            partition.merge(link.track, link.other)
    return partition
