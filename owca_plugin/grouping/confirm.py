"""Has the oracle measure a plan's links. Tracks are joined only along those that hold."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order

from owca_plugin.face import Floats, Ints
from owca_plugin.grouping.batched_links import Progress
from owca_plugin.grouping.merging import components, spanning_forest
from owca_plugin.grouping.plan import Plan
from owca_plugin.grouping.roster import TrackRoster
from owca_plugin.guide.vectors import Space
from owca_plugin.oracle.eq5_bound import Block, Pair
from owca_plugin.oracle.requests import Asking, CapSpent, Compare, Confirm, Rank, Trusted

_TRIES = 3
"""Rounds of links. Tracks that have failed this often are more likely two people."""


class Measured(NamedTuple):
    """Pairs of faces, by their numbers, with the provider's distance for each.

    That is NaN for a pair that was taken on trust.
    """

    faces: Ints
    distances: Floats

    def where(self, chosen: Ints) -> Measured:
        return Measured(self.faces[chosen], self.distances[chosen])


class Proof:
    """It remembers every answer, so that no pair is asked twice, however often people are found."""

    def __init__(self, roster: TrackRoster) -> None:
        self._roster = roster
        self._answers: dict[tuple[int, int], float] = {}
        self._hubs = np.empty(0, int)
        self.stopped: set[tuple[int, int]] = set()
        """The pairs that a spent cap left unanswered. They wait for the next `find`."""

    @property
    def measured(self) -> Measured:
        faces = np.array(list(self._answers), int).reshape(-1, 2)
        return Measured(faces, np.fromiter(self._answers.values(), float, len(faces)))

    def recall(self, a: int, b: int) -> float | None:
        return self._answers.get((min(a, b), max(a, b)))

    def matrix(self, tracks: Ints) -> Floats:
        """The least distance that was measured between each two of these tracks, or else NaN."""
        measured, places = self.measured, np.full(len(self._roster.entries), -1)
        places[tracks] = np.arange(len(tracks))
        a, b = places[self._roster.owners[measured.faces.T]]
        matrix, wanted = np.full((len(tracks), len(tracks)), np.nan), (a >= 0) & (b >= 0)
        np.fmin.at(matrix, (a[wanted], b[wanted]), measured.distances[wanted])
        return np.asarray(np.fmin(matrix, matrix.T))

    def ask(self, wanted: dict[Block, list[tuple[int, int]]]) -> Asking[None]:
        """One round, of as many of the pairs as each block can afford."""
        requests = [Compare(block, self._affordable(block, own)) for block, own in wanted.items()]
        yield from self._send(requests, wanted.values())

    def _affordable(self, block: Block, pairs: list[tuple[int, int]]) -> list[Pair]:
        faces = self._roster.faces
        shown = [(faces[a], faces[b]) for a, b in pairs]
        return shown[: block.affordable(shown)]

    def _send(
        self, requests: Iterable[Compare], numbers: Iterable[list[tuple[int, int]]]
    ) -> Asking[None]:
        for pairs, answers in zip(numbers, (yield list(requests)), strict=True):
            for (a, b), answer in zip(pairs, answers, strict=False):
                if isinstance(answer, float):
                    self._answers[(a, b) if a < b else (b, a)] = answer
                elif isinstance(answer, Trusted):
                    self._answers[(a, b) if a < b else (b, a)] = math.nan
                elif isinstance(answer, CapSpent):
                    self.stopped.add((a, b) if a < b else (b, a))

    def prove(self, plan: Plan, starts: Ints, threshold: float) -> Asking[None]:
        """Ask for the fewest links that would tie each group together, then for spares."""
        roster, tries = self._roster, 0
        nodes = starts[roster.owners]  # a known person's faces need no link between them
        while tries < _TRIES:
            held, wanted = self._wanted(plan, starts, threshold)
            if not len(wanted):
                return
            faceless = len(roster.faceless)
            payers = children(nodes[np.vstack([held, wanted])], len(starts))[len(held) :]
            yield from self._ask_links(wanted, payers, plan, threshold)
            tries += len(roster.faceless) == faceless

    def prove_in_fans(
        self, plan: Plan, starts: Ints, threshold: float, spread: Callable[[Progress, bool], Rank]
    ) -> Asking[None]:
        """As `prove`, in the links that `spread` gives for a first round or a retry."""
        nodes = starts[self._roster.owners]
        for done in itertools.count():
            held, wanted = self._wanted(plan, starts, threshold)
            if not len(wanted):
                return
            pieces = components(nodes[held], len(starts))[starts]
            progress = Progress(pieces, wanted, self._hubs, self._asked(), self._faceless())
            fans = np.asarray((yield spread(progress, done > 0)), int)
            if not len(fans):
                return
            links, payers = fans[:, :2], fans[:, 2]
            yield from self._ask_links(links, payers, plan, threshold)
            # A fan that met a face which the provider can't see was no fair try.
            spoilt = links[np.isin(links, self._faceless()).any(axis=1), 1]
            self._hubs = np.union1d(self._hubs, np.setdiff1d(links[:, 1], spoilt))

    def joined(self, plan: Plan, starts: Ints, threshold: float) -> tuple[Ints, Measured]:
        """The first track of each track's person, and the fewest links that prove it."""
        held, nodes = self._held(plan, threshold), starts[self._roster.owners]
        links = held.where(spanning_forest(nodes[held.faces], len(starts)))
        return components(nodes[links.faces], len(starts))[starts], links

    def _wanted(self, plan: Plan, starts: Ints, threshold: float) -> tuple[Ints, Ints]:
        """The fewest links that would tie each group together: those that hold, and new ones."""
        held = self._held(plan, threshold).faces
        links = np.vstack([held, self._unasked(plan.links)])
        chosen = spanning_forest(starts[self._roster.owners[links]], len(starts))
        return links[chosen[chosen < len(held)]], links[chosen[chosen >= len(held)]]

    def _asked(self) -> Ints:
        return np.array([*self._answers, *self.stopped], int).reshape(-1, 2)

    def _faceless(self) -> Ints:
        roster = self._roster
        return np.flatnonzero([face.key in roster.faceless for face in roster.faces])

    def _held(self, plan: Plan, threshold: float) -> Measured:
        """The measured links that the plan wants and that are short enough, shortest first."""
        measured = self.measured
        a, b = self._roster.owners[measured.faces.T]
        holds = (plan.labels[a] == plan.labels[b]) & ~(measured.distances > threshold)
        return measured.where(
            np.flatnonzero(holds)[measured.distances[holds].argsort(kind="stable")]
        )

    def _unasked(self, links: Ints) -> Ints:
        """A face that the provider can't see gives way to the best other one of its track."""
        roster, count = self._roster, len(self._roster.faces)
        if roster.faceless:
            is_seen = ~np.isin(np.arange(count), self._faceless())
            numbers = np.where(is_seen, np.arange(count), count)
            best = np.minimum.reduceat(numbers, roster.firsts[:-1])[roster.owners]
            links = np.where(is_seen, numbers, best)[links]
            links = links[(links < count).all(axis=1)]
        is_asked = np.isin(np.sort(links) @ [count, 1], self._asked() @ [count, 1])
        return links.compress(~is_asked, axis=0)

    def _ask_links(self, links: Ints, payers: Ints, plan: Plan, limit: float) -> Asking[None]:
        roster, wanted, doubts = self._roster, defaultdict(list), defaultdict(list)
        columns = *links.T, payers, (yield from self._doubts(links, plan, limit))
        for a, b, payer, doubt in zip(*(column.tolist() for column in columns), strict=True):
            block = roster.block_at(roster.entries[payer].place)
            wanted[block].append((a, b))
            doubts[block].append(doubt)
        requests = []
        for block, own in wanted.items():
            pairs = self._affordable(block, own)
            requests.append(Confirm(block, pairs, "join", limit, doubts[block][: len(pairs)]))
        yield from self._send(requests, wanted.values())

    def _doubts(self, links: Ints, plan: Plan, limit: float) -> Asking[Floats]:
        """The guide's distance for each link, as a share of its threshold."""
        block = self._roster.free_block
        if block.traits.is_own_guide or not (block.traits.guide and limit < math.inf):
            return np.full(len(links), np.inf)
        faces = [self._roster.faces[face] for face in links.ravel().tolist()]

        def lengths(space: Space) -> Floats:
            rows = space.vectors(faces)
            return space.rounded(rows[::2].along(rows[1::2]))

        return np.asarray(
            np.divide((yield Rank(block, "links", faces, lengths)), plan.threshold or 1)
        )


def children(edges: Ints, count: int) -> Ints:
    """For each edge of a forest, the end that is farther from its tree's first node.

    That track is the one being decided, so its block pays, and no track pays for two links.
    """
    (a, b), roots = edges.T, np.flatnonzero(components(edges, count) == np.arange(count))
    ends = np.r_[a, roots], np.r_[b, np.full(len(roots), count)]  # one more node ties the trees
    graph = sparse.csr_array((np.ones(len(ends[0])), ends), (count + 1, count + 1))
    _, parents = breadth_first_order(graph, count, directed=False)
    return np.asarray(np.where(parents[a] == b, a, b))
