"""Drives algorithms that ask in rounds.

An algorithm is a generator: it yields the pairs that it wants and is sent their distances. It
never sees the cache, the clock or the budget, so its result can't depend on them.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from typing import TypeAlias

from owca_plugin.oracle.block import Block, Pair, Question

Rounds: TypeAlias = Generator[Sequence[Pair], list[float], None]


def run_rounds(
    measure: Callable[[Sequence[Question]], list[list[float]]],
    runs: Sequence[tuple[Block, Rounds]],
) -> None:
    """Run the algorithms in step, so that each round of them all is one concurrent batch."""
    waiting = [(block, run, pairs) for block, run in runs if (pairs := next(run, None)) is not None]
    while waiting:
        answers = measure([(block, pairs) for block, _, pairs in waiting])
        answered, waiting = zip(waiting, answers, strict=True), []
        for (block, run, _), distances in answered:
            try:
                waiting.append((block, run, run.send(distances)))
            except StopIteration:
                continue
