"""Measures a chosen sample of pairs, under the bound of the faces that they are drawn from."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from owca_plugin.errors import UsageError
from owca_plugin.face import Face
from owca_plugin.oracle.eq5_bound import (
    DEFAULT_BLOCK_SIZE,
    LARGEST_BLOCK_SIZE,
    Block,
    Pair,
    eq5_bound,
)
from owca_plugin.oracle.ledger import Ledger
from owca_plugin.oracle.oracle import Oracle
from owca_plugin.oracle.requests import Asking, Compare, Faceless

_CALLS_A_ROUND, _FREE_PAIRS_A_ROUND = 10, 10_000
"""A round that a cap cuts short gives no answers, so paid rounds are small."""


class Measured(NamedTuple):
    """The distances of as many pairs as the caps allowed, without those that had no face."""

    distances: dict[Pair, float]
    ledger: Ledger
    block_size: int
    stopped: str | None


def measure_pairs(oracle: Oracle, faces: Sequence[Face], pairs: Sequence[Pair]) -> Measured:
    """Each pair is charged to the block of one of its two faces."""
    if not pairs:
        return Measured({}, Ledger(), DEFAULT_BLOCK_SIZE, None)
    size, payers = _fit(faces, pairs)
    ledger = oracle.new_ledger()
    traits = oracle.distances.traits(faces[0], size, ledger=ledger, guided=False)
    blocks = traits.cut(faces)
    step = _FREE_PAIRS_A_ROUND if oracle.provider.free else _CALLS_A_ROUND * traits.faces_per_call
    distances: dict[Pair, float] = {}
    measuring = _measure(pairs, [blocks[place] for place in payers], step, distances)
    stopped = oracle.distances.run_within_caps(measuring)
    for block in blocks:
        block.finish()
    return Measured(distances, ledger, size, stopped)


def _fit(faces: Sequence[Face], pairs: Sequence[Pair]) -> tuple[int, list[int]]:
    """The smallest block size with room for the pairs, and the place of each pair's block."""
    places = {face: place for place, face in enumerate(faces)}
    size = DEFAULT_BLOCK_SIZE
    while size <= LARGEST_BLOCK_SIZE:
        starts = range(0, len(faces), size)
        room = [eq5_bound(min(size, len(faces) - start), size) for start in starts]
        payers = []
        for a, b in pairs if sum(room) >= len(pairs) else ():
            payers.append(max(places[a] // size, places[b] // size, key=room.__getitem__))
            room[payers[-1]] -= 1
        if payers and min(room) >= 0:
            return size, payers
        size *= 2
    raise UsageError(f"{len(pairs):,} pairs are too many for {len(faces):,} faces: lower `pairs`")


def _measure(
    pairs: Sequence[Pair], payers: list[Block], step: int, distances: dict[Pair, float]
) -> Asking[None]:
    for start in range(0, len(pairs), step):
        shares: dict[Block, list[Pair]] = defaultdict(list)
        for pair, block in zip(
            pairs[start : start + step], payers[start : start + step], strict=True
        ):
            shares[block].append(pair)
        requests = [Compare(block, own[: block.affordable(own)]) for block, own in shares.items()]
        for request, answers in zip(requests, (yield [*requests]), strict=True):
            answered = zip(request.pairs, answers, strict=True)
            distances |= {pair: each for pair, each in answered if not isinstance(each, Faceless)}
