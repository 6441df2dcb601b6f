"""`Selector`: selection on a stream."""

from __future__ import annotations

import logging
import math
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from cachetools import FIFOCache

from owca_plugin.errors import UsageError
from owca_plugin.face import Face, Loaded, Skipped
from owca_plugin.inputs.reader import NO_FACE
from owca_plugin.oracle.eq5_bound import DEFAULT_BLOCK_SIZE, Block, OracleTraits
from owca_plugin.oracle.oracle import Oracle, ProviderLike, as_oracle
from owca_plugin.selection.decisions import Decisions, Strategy
from owca_plugin.selection.result import Member, Selection
from owca_plugin.selection.thinning import Settings, StrategyName, decide, outcome

logger = logging.getLogger(__name__)

STREAM_MEMORY = 10_000
"""How many kept faces, file names and skipped pictures a stream holds by default."""


class Selector:
    """Picks the faces worth keeping from a stream, in bounded memory (OWCA, Li and Huang).

    >>> selector = Selector("euclidean", threshold=1, block_size=3)
    >>> [[face.id for face in selector.add([x])] for x in (0.0, 0.4, 0.8, 0.5, 7.0)]
    [[], [], ['2'], [], []]
    >>> [face.id for face in selector.flush()]
    ['5']

    Args:
        oracle: An `Oracle`, or a provider to make one of.
        threshold: The largest distance at which a face stands for another.
        strategy: "frugal", or "paper" for the paper's Table 1 to the letter.
        block_size: How many faces are decided together.
        remember: How many kept faces `frugal` matches later ones against.
        history: Keep every decision, so that `result` can be asked for. Memory then grows.
    """

    def __init__(
        self,
        oracle: Oracle | ProviderLike | None = None,
        *,
        threshold: float | None = None,
        strategy: StrategyName = "frugal",
        block_size: int = DEFAULT_BLOCK_SIZE,
        remember: int = STREAM_MEMORY,
        history: bool = False,
    ) -> None:
        self.oracle = as_oracle(oracle)
        self.threshold = self.oracle.threshold("duplicate", threshold)
        self.stopped: str | None = None
        """Why it stopped asking, if a cap made it. From then on it keeps every face."""
        self.decisions: list[Member] = []
        """What the latest `add` or `flush` decided, for dropped faces too."""
        self.skipped: list[Skipped] = []
        """The pictures that showed no face: all with `history`, or else the latest 10,000."""
        self._settings = Settings(
            self.threshold, strategy, block_size, remember, is_default_threshold=threshold is None
        )
        self._history: list[Decisions] | None = [] if history else None
        self._read: Loaded[Face] = Loaded()
        self._read.ledger = self.oracle.new_ledger()
        self._reader = self.oracle.new_reader(self._read.ledger, guided=self._settings.uses_guide)
        self._pending: list[Face] = []
        self._terms: OracleTraits | None = None
        self._strategy: Strategy | None = None
        self._names = FIFOCache[str, None](math.inf if history else STREAM_MEMORY)
        self._count = 0

    @property
    def forgotten(self) -> int:
        """Kept faces that `remember` had no room for. Their look-alikes will be kept again."""
        return self._strategy.forgotten if self._strategy else 0

    def add(self, item: Any) -> list[Face]:
        """Take a face, a vector or every face of a picture. Return the newly kept faces.

        Those come when a block fills, and are never taken back. If the provider fails, the block
        stays pending, and the next `add` or `flush` tries it again.
        """
        name = self._name(item)
        if not (faces := self._reader.faces_in(item, name, rename=True)):
            self._skip([Skipped(name, NO_FACE)])
            if self._history is not None:
                self._read.skipped.append(self.skipped[-1])
        self._pending += [replace(face) if face in self._pending else face for face in faces]
        return self._drain(self._settings.block_size)

    def flush(self) -> list[Face]:
        """Decide the faces that are waiting for their block to fill."""
        return self._drain(1)

    def result(self) -> Selection:
        """Everything decided so far. It asks nothing, so `flush` first."""
        if self._history is None:
            raise UsageError("only a Selector made with history=True has a result")
        result = selection(self.oracle, self._settings, self._history, self.stopped, self.forgotten)
        result.add_reading(self._read, is_own=True)
        return result

    def _name(self, item: Any) -> str:
        """A file goes by its path as it was given, and anything else by its number."""
        self._count += 1
        if not isinstance(item, str | os.PathLike):
            return str(self._count)
        if (name := Path(item).as_posix()) in self._names:  # a camera writes to the same file
            return f"{name}~{self._count}"
        self._names[name] = None
        return name

    def _drain(self, least: int) -> list[Face]:
        self.decisions = []
        while len(self._pending) >= least:
            faces = self._pending[: self._settings.block_size]
            try:
                decided = self._decide(faces)
            except Exception:
                if self.decisions:
                    break  # hand these out first; the next call meets the fault again
                raise
            del self._pending[: len(faces)]
            self.decisions += [member for member in decided.members if decided.sees(member.face)]
            self._skip([Skipped(f.id, decided.unseen[f.key]) for f in faces if not decided.sees(f)])
            if self._history is not None:
                self._history.append(decided)
        return [member.face for member in self.decisions if member.behind is None]

    def _decide(self, faces: list[Face]) -> Decisions:
        settings, had_forgotten = self._settings, self.forgotten
        self._terms = self._terms or traits_for(self.oracle, settings, faces[0])
        self._strategy = self._strategy or settings.new_strategy(self._terms)
        decisions = Decisions(Block(self._terms, faces))
        if not self.stopped:
            self.stopped = self.oracle.distances.run_within_caps(decide(self._strategy, decisions))
        decisions.block.finish()
        if self.forgotten and not had_forgotten:
            message = "the Selector has begun to forget kept faces, since `remember` is %d"
            logger.warning(message, settings.remember)
        return decisions

    def _skip(self, entries: list[Skipped]) -> None:
        self.skipped += entries
        if self._history is None:
            del self.skipped[:-STREAM_MEMORY]


def traits_for(oracle: Oracle, settings: Settings, first: Face) -> OracleTraits:
    traits = oracle.distances.traits(first, settings.block_size, guided=settings.uses_guide)
    saturates = traits.thresholds and traits.thresholds.saturates
    if saturates and settings.is_default_threshold and settings.ceiling(traits) == math.inf:
        logger.warning(
            "%s scores most views of one person alike, so without a guide its default threshold "
            "may drop faces that aren't near-copies",
            oracle.provider.name,
        )
    return traits


def selection(
    oracle: Oracle,
    settings: Settings,
    blocks: Sequence[Decisions],
    stopped: str | None,
    forgotten: int,
) -> Selection:
    """The result of a stream or of a collection."""
    clusters, skipped = outcome(blocks)
    guide = blocks[0].block.traits.guide if blocks else None
    return Selection(
        provider=oracle.provider.name,
        guide=guide.name if guide else None,
        strategy=settings.strategy,
        threshold=settings.threshold,
        block_size=settings.block_size,
        clusters=clusters,
        forgotten=forgotten,
        blocks=[decisions.block.ledger for decisions in blocks],
        skipped=skipped,
        stopped=stopped,
    )
