"""Packs a round's pairs into few calls, for a provider that compares one face with many."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from owca_plugin.face import Face
from owca_plugin.oracle.ledger import Ledger


class Batch(NamedTuple):
    """The pairs of one request, with the ledger that counts them."""

    pairs: Sequence[tuple[Face, Face]]
    ledger: Ledger


class AskedPair(NamedTuple):
    """One pair, with the ledger of the block that asked for it."""

    a: Face
    b: Face
    ledger: Ledger

    @property
    def key(self) -> str:
        """The same in either order."""
        a, b = self.a.key, self.b.key
        return f"{a} {b}" if a < b else f"{b} {a}"


def pack(pairs: Iterable[AskedPair], faces_per_call: int) -> list[list[AskedPair]]:
    """Each distinct pair once, in calls whose pairs all have the same face as `b`."""
    distinct = {pair.key: pair for pair in pairs if pair.a.key != pair.b.key}.values()
    if faces_per_call == 1:
        return [[pair] for pair in distinct]
    ways = _by_busiest_face(distinct, faces_per_call), _by_first_face(distinct, faces_per_call)
    return min(ways, key=len)


def _by_first_face(distinct: Iterable[AskedPair], faces_per_call: int) -> list[list[AskedPair]]:
    """So that a round of shortlists never takes more than one call for each."""
    by_face: dict[str, list[AskedPair]] = defaultdict(list)
    for a, b, ledger in sorted(distinct, key=lambda pair: (pair.a.key, pair.b.key)):
        by_face[a.key].append(AskedPair(b, a, ledger))
    return [
        own[start : start + faces_per_call]
        for own in by_face.values()
        for start in range(0, len(own), faces_per_call)
    ]


def _by_busiest_face(distinct: Iterable[AskedPair], faces_per_call: int) -> list[list[AskedPair]]:
    """The face in the most pairs takes as many as fill whole calls, until no pair is left."""
    by_face: dict[str, dict[str, AskedPair]] = defaultdict(dict)
    for a, b, ledger in distinct:
        by_face[b.key][a.key], by_face[a.key][b.key] = (
            AskedPair(a, b, ledger),
            AskedPair(b, a, ledger),
        )
    busiest = sorted((-len(own), key) for key, own in by_face.items())
    calls = []
    while busiest:
        count, key = heapq.heappop(busiest)
        own = list(by_face[key].values())
        if len(own) < -count:  # another face has taken some of its pairs since
            heapq.heappush(busiest, (-len(own), key))
            continue
        # What doesn't fill a call is left for the busiest of the other faces, which may have room.
        # The key settles ties, so that the order within a call doesn't follow the input's.
        own.sort(key=lambda pair: (len(by_face[pair.a.key]), pair.a.key))
        taken = own[: len(own) - len(own) % faces_per_call] or own
        calls += [taken[at : at + faces_per_call] for at in range(0, len(taken), faces_per_call)]
        for pair in taken:
            del by_face[pair.a.key][key], by_face[key][pair.a.key]
        if by_face[key]:
            heapq.heappush(busiest, (-len(by_face[key]), key))
    return calls
