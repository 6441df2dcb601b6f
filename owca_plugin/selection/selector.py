"""Cuts faces into blocks and runs a strategy on them, for a stream or for a collection."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

from owca_plugin.errors import BudgetSpent, UsageError, require_at_least
from owca_plugin.face import Face, Skipped
from owca_plugin.oracle.block import DEFAULT_BLOCK_SIZE, Block
from owca_plugin.oracle.ledger import Ledger
from owca_plugin.oracle.oracle import Oracle, ProviderLike, as_oracle
from owca_plugin.oracle.rounds import run_rounds
from owca_plugin.selection.frugal import Frugal
from owca_plugin.selection.paper import table_1
from owca_plugin.selection.result import Member, Selection, gather
from owca_plugin.selection.strategy import Placed, Strategy

StrategyName = Literal["frugal", "paper"]
DEFAULT_REMEMBER = 10_000

_LANES = 32
"""How many independent blocks ask in step. It is fixed, so that even a partial result doesn't
depend on the concurrency."""


@dataclass(slots=True)
class Decided:
    """One finished block."""

    members: list[Member]
    faceless: dict[str, str]
    ledger: Ledger


class Selector:
    """OWCA on a stream, in bounded memory.

    >>> selector = Selector("euclidean", threshold=1, block_size=3)
    >>> [[face.id for face in selector.add([x])] for x in (0.0, 0.4, 0.8, 0.5, 7.0)]
    [[], [], ['2'], [], []]
    >>> [face.id for face in selector.flush()]
    ['5']

    Args:
        oracle: An `Oracle`, or a provider to make one of.
        threshold: The largest distance at which a face stands for another.
        remember: How many kept faces `frugal` matches later blocks against.
        history: Keep every decision, so that `result` can be asked for. Memory then grows.
    """

    def __init__(
        self,
        oracle: Oracle | ProviderLike | None = None,
        *,
        threshold: float | None = None,
        strategy: StrategyName = "frugal",
        block_size: int = DEFAULT_BLOCK_SIZE,
        remember: int = DEFAULT_REMEMBER,
        history: bool = False,
    ) -> None:
        require_at_least(2, block_size=block_size)
        require_at_least(0, remember=remember)
        if strategy not in ("frugal", "paper"):
            raise UsageError(f"there is no strategy {strategy!r}; choose from frugal, paper")
        self.oracle = as_oracle(oracle)
        self.threshold = self.oracle.threshold("duplicate", threshold)
        self.strategy, self.block_size, self.remember = strategy, block_size, remember
        self.stopped: str | None = None
        """Why it stopped asking, if a cap made it. From then on it keeps every face."""
        self.decisions: list[Member] = []
        """What the latest `add` or `flush` decided, for dropped faces too."""
        self._history: list[Decided] | None = [] if history else None
        self._pending: list[Face] = []
        self._stream: Strategy | None = None
        self._numbers = itertools.count(1)

    def add(self, item: Any) -> list[Face]:
        """Take a face, a vector or every face of a picture. Return the newly kept faces.

        Those come when a block fills, and are never taken back. If the provider fails, the block
        stays pending, and the next `add` or `flush` tries it again.
        """
        for face in self.oracle.reader.faces_in(item, str(next(self._numbers))):
            self._pending.append(replace(face) if face in self._pending else face)
        return self._drain(self.block_size)

    def flush(self) -> list[Face]:
        """Decide the faces that are waiting for their block to fill."""
        return self._drain(1)

    def result(self) -> Selection:
        """Everything decided so far. It asks nothing, so `flush` first."""
        if self._history is None:
            raise UsageError("only a Selector made with history=True has a result")
        return self._result(self._history)

    def select(
        self,
        collections: Sequence[Sequence[Face]],
        progress: Callable[[int, int], None] | None = None,
    ) -> Selection:
        """Thin each collection by itself. Blocks that are independent ask side by side."""
        cut = [deque(self._blocks_of(faces)) for faces in collections if faces]
        if self.strategy == "paper":
            cut = [deque([block]) for blocks in cut for block in blocks]
        decided: list[list[Decided]] = [[] for _ in cut]
        so_far, total = 0, sum(map(len, collections))
        waiting = iter(zip(cut, decided, strict=True))
        lanes: list[tuple[Strategy, deque[Sequence[Face]], list[Decided]]] = []
        while True:
            lanes = [lane for lane in lanes if lane[1]]
            for blocks, done in itertools.islice(waiting, _LANES - len(lanes)):
                lanes.append((self._new_strategy(blocks[0][0]), blocks, done))
            if not lanes:
                return self._result([block for done in decided for block in done])
            wave = self._decide([(strategy, blocks.popleft()) for strategy, blocks, _ in lanes])
            for (*_, done), block in zip(lanes, wave, strict=True):
                done.append(block)
            if progress:
                so_far += sum(block.ledger.faces for block in wave)
                progress(so_far, total)

    def _blocks_of(self, faces: Sequence[Face]) -> list[Sequence[Face]]:
        size = self.block_size
        return [faces[start : start + size] for start in range(0, len(faces), size)]

    def _drain(self, least: int) -> list[Face]:
        self.decisions = []
        while len(self._pending) >= least:
            faces = self._pending[: self.block_size]
            self._stream = self._stream or self._new_strategy(faces[0])
            try:
                (block,) = self._decide([(self._stream, faces)])
            except Exception:
                if self.decisions:
                    break  # hand these out first; the next call meets the fault again
                raise
            del self._pending[: len(faces)]
            self.decisions += [m for m in block.members if m.face.key not in block.faceless]
            if self._history is not None:
                self._history.append(block)
        return [member.face for member in self.decisions if member.behind is None]

    def _new_strategy(self, first: Face) -> Strategy:
        if self.strategy == "paper":
            return partial(table_1, self.threshold)
        return Frugal(self.oracle, first, self.threshold, self.remember)

    def _decide(self, wave: list[tuple[Strategy, Sequence[Face]]]) -> list[Decided]:
        opened: list[tuple[Block, Placed]] = []
        runs = []
        for strategy, faces in wave:
            block = self.oracle.block(faces, self.block_size)
            placed = {face: Member(face, poor=True) for face in faces if self.oracle.is_poor(face)}
            trusted = [face for face in faces if face not in placed]
            opened.append((block, placed))
            runs.append((block, strategy(block, trusted, placed)))
        if not self.stopped:
            try:
                run_rounds(self.oracle.measure, runs)
            except BudgetSpent as spent:
                self.stopped = str(spent)
        decided = []
        for block, placed in opened:
            members = [placed.get(face) or Member(face, undecided=True) for face in block.faces]
            decided.append(Decided(members, block.faceless, block.ledger))
            block.finish()
        return decided

    def _result(self, blocks: list[Decided]) -> Selection:
        faceless = {key: reason for block in blocks for key, reason in block.faceless.items()}
        members = [member for block in blocks for member in block.members]
        guide = self.oracle.guide_for(members[0].face) if members else None
        skipped = [
            Skipped(m.face.id, faceless[m.face.key]) for m in members if m.face.key in faceless
        ]
        if faceless or self._history is not None:
            members = [_standing(m, faceless) for m in members if m.face.key not in faceless]
        return Selection(
            provider=self.oracle.provider.name,
            guide=guide.name if guide and not guide.exact and self.strategy == "frugal" else None,
            strategy=self.strategy,
            threshold=self.threshold,
            block_size=self.block_size,
            clusters=gather(members),
            blocks=[block.ledger for block in blocks],
            skipped=skipped,
            stopped=self.stopped,
        )


def _standing(member: Member, faceless: dict[str, str]) -> Member:
    """A copy for a result to own. If the face that stood for it has vanished, it is kept."""
    if member.behind and member.behind.key in faceless:
        return Member(member.face, undecided=True)
    return replace(member)
