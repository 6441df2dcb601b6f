"""Has the oracle measure a plan's links. Tracks are joined only along those that hold.

A provider that compares one face with many in a call gets its links in batches, each of which
shares a face, its hub. A plan's spare links share none, so each would take a whole call.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from owca_plugin.face import Floats, Ints
from owca_plugin.grouping.graphs import children, components, spanning_forest
from owca_plugin.grouping.plan import Plan
from owca_plugin.grouping.prototypes import Members, TrackVectors
from owca_plugin.grouping.tracks import NumberedTracks
from owca_plugin.guide.vectors import Space
from owca_plugin.oracle.eq5_bound import Block, Pair, eq5_bound
from owca_plugin.oracle.requests import Asking, CapSpent, Compare, Confirm, Rank, Trusted
from owca_plugin.oracle.traits import OracleTraits

_TRIES = 3
"""Rounds of links. Tracks that have failed this often are more likely two people."""
_FACES_A_PIECE = 6
"""More gain little, and give a stranger whom the guide misplaced more chances to pass."""
_NEAR_SHARE = 0.7
"""Times the guide's threshold. A piece whose link failed needs a hub this near, or its own."""


class Measured(NamedTuple):
    """Pairs of faces, by their numbers, with the provider's distance for each.

    That is NaN for a pair that was taken on trust.
    """

    faces: Ints
    distances: Floats

    def where(self, chosen: Ints) -> Measured:
        return Measured(self.faces[chosen], self.distances[chosen])


class Confirmer:
    """It remembers every answer, so that no pair is asked twice, however often people are found."""

    def __init__(self, numbered: NumberedTracks) -> None:
        self._numbered = numbered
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
        measured, indices = self.measured, np.full(len(self._numbered.entries), -1)
        indices[tracks] = np.arange(len(tracks))
        a, b = indices[self._numbered.owners[measured.faces.T]]
        matrix, wanted = np.full((len(tracks), len(tracks)), np.nan), (a >= 0) & (b >= 0)
        np.fmin.at(matrix, (a[wanted], b[wanted]), measured.distances[wanted])
        return np.asarray(np.fmin(matrix, matrix.T))

    def ask(self, wanted: dict[Block, list[tuple[int, int]]]) -> Asking[None]:
        """One round, of as many of the pairs as each block can afford."""
        requests = [Compare(block, self._affordable(block, own)) for block, own in wanted.items()]
        yield from self._send(requests, wanted.values())

    def _affordable(self, block: Block, pairs: list[tuple[int, int]]) -> list[Pair]:
        faces = self._numbered.faces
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

    def confirm(self, plan: Plan, starts: Ints, threshold: float) -> Asking[None]:
        """Ask for the fewest links that would tie each group together, then for spares."""
        traits = self._numbered.traits
        is_batched = traits.guide and traits.faces_per_call > 1
        method = self._confirm_in_batches if is_batched else self._confirm_pair_by_pair
        return method(plan, starts, threshold)

    def _confirm_pair_by_pair(self, plan: Plan, starts: Ints, threshold: float) -> Asking[None]:
        numbered, tries = self._numbered, 0
        nodes = starts[numbered.owners]  # a known person's faces need no link between them
        while tries < _TRIES:
            held, wanted = self._wanted(plan, starts, threshold)
            if not len(wanted):
                return
            faceless = len(numbered.faceless)
            payers = children(nodes[np.vstack([held, wanted])], len(starts))[len(held) :]
            yield from self._ask_links(wanted, payers, plan, threshold)
            tries += len(numbered.faceless) == faceless

    def _confirm_in_batches(self, plan: Plan, starts: Ints, threshold: float) -> Asking[None]:
        nodes = starts[self._numbered.owners]
        for done in itertools.count():
            held, wanted = self._wanted(plan, starts, threshold)
            if not len(wanted):
                return
            pieces = components(nodes[held], len(starts))[starts]
            progress = _Progress(pieces, wanted, self._hubs, self._asked(), self._faceless())
            batches = np.asarray((yield self._batches(plan, progress, is_retry=done > 0)), int)
            if not len(batches):
                return
            links, payers = batches[:, :2], batches[:, 2]
            yield from self._ask_links(links, payers, plan, threshold)
            # A batch that met a face which the provider can't see was no fair try.
            spoilt = links[np.isin(links, self._faceless()).any(axis=1), 1]
            self._hubs = np.union1d(self._hubs, np.setdiff1d(links[:, 1], spoilt))

    def _batches(self, plan: Plan, progress: _Progress, *, is_retry: bool) -> Rank:
        traits = self._numbered.traits

        def links(tracks: TrackVectors) -> Ints:
            return _Batches(tracks, plan, traits, progress, is_retry=is_retry).links()

        topic = f"batches {traits.faces_per_call} {traits.block_size} {plan.threshold} {is_retry}"
        return self._numbered.rank(topic, [plan.labels, *progress], links)

    def joined(self, plan: Plan, starts: Ints, threshold: float) -> tuple[Ints, Measured]:
        """The first track of each track's person, and the fewest links that prove it."""
        held, nodes = self._held(plan, threshold), starts[self._numbered.owners]
        links = held.where(spanning_forest(nodes[held.faces], len(starts)))
        return components(nodes[links.faces], len(starts))[starts], links

    def _wanted(self, plan: Plan, starts: Ints, threshold: float) -> tuple[Ints, Ints]:
        """The fewest links that would tie each group together: those that hold, and new ones."""
        held = self._held(plan, threshold).faces
        links = np.vstack([held, self._unasked(plan.links)])
        chosen = spanning_forest(starts[self._numbered.owners[links]], len(starts))
        return links[chosen[chosen < len(held)]], links[chosen[chosen >= len(held)]]

    def _asked(self) -> Ints:
        return np.array([*self._answers, *self.stopped], int).reshape(-1, 2)

    def _faceless(self) -> Ints:
        numbered = self._numbered
        return np.flatnonzero([face.key in numbered.faceless for face in numbered.faces])

    def _held(self, plan: Plan, threshold: float) -> Measured:
        """The measured links that the plan wants and that are short enough, shortest first."""
        measured = self.measured
        a, b = self._numbered.owners[measured.faces.T]
        holds = (plan.labels[a] == plan.labels[b]) & ~(measured.distances > threshold)
        return measured.where(
            np.flatnonzero(holds)[measured.distances[holds].argsort(kind="stable")]
        )

    def _unasked(self, links: Ints) -> Ints:
        """A face that the provider can't see gives way to the best other one of its track."""
        numbered, count = self._numbered, len(self._numbered.faces)
        if numbered.faceless:
            is_seen = ~np.isin(np.arange(count), self._faceless())
            numbers = np.where(is_seen, np.arange(count), count)
            best = np.minimum.reduceat(numbers, numbered.firsts[:-1])[numbered.owners]
            links = np.where(is_seen, numbers, best)[links]
            links = links[(links < count).all(axis=1)]
        is_asked = np.isin(np.sort(links) @ [count, 1], self._asked() @ [count, 1])
        return links.compress(~is_asked, axis=0)

    def _ask_links(self, links: Ints, payers: Ints, plan: Plan, limit: float) -> Asking[None]:
        numbered, wanted, doubts = self._numbered, defaultdict(list), defaultdict(list)
        columns = *links.T, payers, (yield from self._doubts(links, plan, limit))
        for a, b, payer, doubt in zip(*(column.tolist() for column in columns), strict=True):
            block = numbered.block_at(numbered.entries[payer].position)
            wanted[block].append((a, b))
            doubts[block].append(doubt)
        requests = []
        for block, own in wanted.items():
            pairs = self._affordable(block, own)
            requests.append(Confirm(block, pairs, "join", limit, doubts[block][: len(pairs)]))
        yield from self._send(requests, wanted.values())

    def _doubts(self, links: Ints, plan: Plan, limit: float) -> Asking[Floats]:
        """The guide's distance for each link, as a share of its threshold."""
        block = self._numbered.free_block
        if block.traits.is_own_guide or not (block.traits.guide and limit < math.inf):
            return np.full(len(links), np.inf)
        faces = [self._numbered.faces[face] for face in links.ravel().tolist()]

        def lengths(space: Space) -> Floats:
            rows = space.vectors(faces)
            return space.rounded(rows[::2].along(rows[1::2]))

        return np.asarray(
            np.divide((yield Rank(block, "links", faces, lengths)), plan.threshold or 1)
        )


class _Progress(NamedTuple):
    """The state of the links. A piece is a set of tracks that confirmed links tie together."""

    pieces: Ints
    """For each track, the first of its piece."""
    wanted: Ints
    """The fewest links that would tie each group's pieces together."""
    hubs: Ints
    """The hubs so far. Two pieces that each have one are tried no more."""
    asked: Ints
    faceless: Ints


class _Batches:
    """One round's batches. The first round keeps the plan's hubs, and a retry chooses new ones."""

    def __init__(
        self,
        tracks: TrackVectors,
        plan: Plan,
        traits: OracleTraits,
        progress: _Progress,
        *,
        is_retry: bool,
    ) -> None:
        self._tracks, self._progress, self._is_retry = tracks, progress, is_retry
        self._threshold, self._size = plan.threshold, traits.faces_per_call
        self._tries = min(_FACES_A_PIECE, eq5_bound(1, traits.block_size))
        self._groups = plan.labels[tracks.owners]
        self._members = Members.by(self._groups)
        self._tied = progress.pieces[tracks.owners]
        """Each face's piece, as it will be if this round's links hold."""
        self._asked = {(a, b) for a, b in np.vstack([progress.asked, progress.asked[:, ::-1]])}
        self._is_seen = ~np.isin(np.arange(len(self._tied)), progress.faceless)

    def links(self) -> Ints:
        """In place of the wanted links: rows of a face, its hub, and the track that pays."""
        links, tied = [], self._tied
        is_spent = np.isin(tied, tied[self._progress.hubs])
        for a, b in self._progress.wanted.tolist():
            if tied[a] == tied[b] or (is_spent[a] and is_spent[b]):
                continue
            ends = [(h, o) for h, o in [(b, a), (a, b)] if not is_spent[h]]
            batches = {h: self._spokes(h, o) for h, o in (ends if self._is_retry else [(b, a)])}
            hub = max(batches, key=lambda hub: (len(set(tied[batches[hub]])), len(batches[hub])))
            links += self._tie(hub, batches[hub])
        return np.array(links, int).reshape(-1, 3)

    def _spokes(self, hub: int, other: int) -> list[int]:
        """`other`, and the nearest face of each near piece. Then more, while the call has room."""
        tied, (faces, _) = self._tied, self._members.of(self._groups[[hub]])
        is_loose = tied[faces] != tied[hub]
        faces = faces[is_loose & self._is_seen[faces] & (faces != other)]
        guide_distances = self._tracks.distances(faces, np.full(len(faces), hub))
        order = guide_distances.argsort(kind="stable")[: (guide_distances <= self._threshold).sum()]
        near = self._threshold * (_NEAR_SHARE if self._is_retry else 1)
        by_piece = {tied[other]: [other]}
        for face, guide_distance in zip(faces[order].tolist(), guide_distances[order], strict=True):
            if len(by_piece) == self._size:
                break
            if (guide_distance <= near or tied[face] in by_piece) and (
                face,
                hub,
            ) not in self._asked:
                by_piece.setdefault(tied[face], []).append(face)
        # The farthest pieces are the likeliest to need another try.
        lists = by_piece.values()
        extras = [own[n] for n in range(1, self._tries) for own in reversed(lists) if n < len(own)]
        return [*(own[0] for own in lists), *extras][: self._size]

    def _tie(self, hub: int, spokes: list[int]) -> list[tuple[int, int, int]]:
        """Each piece but the earliest pays, by its first track. So a known person never does."""
        tied, (faces, _) = self._tied, self._members.of(self._groups[[hub]])
        first = tied[[hub, *spokes]].min()
        links = [(s, hub, tied[hub] if tied[s] == first else tied[s]) for s in spokes]
        tied[faces[np.isin(tied[faces], tied[[hub, *spokes]])]] = first
        return links
