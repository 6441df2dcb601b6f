"""`Selector`: selection on a stream."""

from __future__ import annotations

import logging
import math
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from weakref import WeakSet

from cachetools import FIFOCache

from owca_plugin.errors import UsageError
from owca_plugin.face import Face, Retention, Skipped
from owca_plugin.inputs.origins import holding_pixels
from owca_plugin.inputs.reader import NO_FACE
from owca_plugin.oracle.eq5_bound import DEFAULT_BLOCK_SIZE, Unanswered
from owca_plugin.oracle.oracle import Oracle, ProviderLike, as_oracle
from owca_plugin.oracle.traits import OracleTraits
from owca_plugin.plugins.contracts import Embedder
from owca_plugin.run import Run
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
        """Which cap was spent, if one was. A face that then needs a call is kept, undecided."""
        self.decisions: list[Member] = []
        """What the latest `add` or `flush` decided, for dropped faces too."""
        self.skipped: list[Skipped] = []
        """The pictures that showed no face: all with `history`, or else the latest 10,000."""
        self._settings = Settings(
            self.threshold, strategy, block_size, remember, is_default_threshold=threshold is None
        )
        self._history: list[Decisions] | None = [] if history else None
        self._run = Run(self.oracle, block_size, guided=self._settings.uses_guide)
        provider = self.oracle.provider
        self._needs_pixels = not (isinstance(provider, Embedder) and provider.free)
        self._reader = self._reader_of_uploads = self._run.reader()
        if not self.oracle.distances.pays_per_face:
            # With no file, `forget` could never find such a picture's embeddings in the cache.
            self._reader_of_uploads = self._run.reader(Retention.DISTANCES)
        self._given: WeakSet[Face] = WeakSet()
        self._pending: list[Face] = []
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
        if not (faces := self._faces_in(item, name)):
            self._skip([Skipped(name, NO_FACE)])
            if self._history is not None:
                self._run.inputs.skipped.append(self.skipped[-1])
        self._pending += faces
        return self._drain(self._settings.block_size)

    def flush(self) -> list[Face]:
        """Decide the faces that are waiting for their block to fill."""
        return self._drain(1)

    def result(self) -> Selection:
        """Everything decided so far. It asks nothing, so `flush` first."""
        if self._history is None:
            raise UsageError("only a Selector made with history=True has a result")
        result = selection(self._run, self._settings, self._history, self.forgotten)
        result.stopped = self.stopped
        return result

    def _faces_in(self, item: Any, name: str) -> list[Face]:
        if isinstance(item, Face):
            is_repeat = item in self._given  # as itself, it would be dropped behind itself
            self._given.add(item)
            return [replace(item, id=f"{item.id}~{self._count}") if is_repeat else item]
        if not isinstance(item, str | os.PathLike):
            return self._reader_of_uploads.faces_in(item, name, rename=True)
        faces = self._reader.faces_in(item, name, rename=True)
        # The file may be gone by the time that a later face is compared with one of these.
        return list(map(holding_pixels, faces)) if self._needs_pixels else faces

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
            unanswered = decided.block.unanswered
            self.decisions += decided.members
            self.stopped = unanswered.cap or self.stopped
            if unusable := unanswered.unusable:
                self._skip([Skipped(f.id, unusable[f.key]) for f in faces if f.key in unusable])
        return [member.face for member in self.decisions if member.behind is None]

    def _decide(self, faces: list[Face]) -> Decisions:
        settings, had_forgotten = self._settings, self.forgotten
        run = self._run
        if self._strategy is None:
            self._strategy = settings.new_strategy(traits_for(self.oracle, run, settings, faces[0]))
        run.unanswered = Unanswered()
        decisions = Decisions(*run.place(faces))
        try:
            run.drive(decide(self._strategy, decisions))
        finally:
            run.blocks.pop()
        decisions.block.finish()
        if self._history is not None:
            self._history.append(decisions)
            run.blocks.append(decisions.block)
            run.inputs += faces
        if self.forgotten and not had_forgotten:
            message = "the Selector has begun to forget kept faces, since `remember` is %d"
            logger.warning(message, settings.remember)
        return decisions

    def _skip(self, entries: list[Skipped]) -> None:
        self.skipped += entries
        if self._history is None:
            del self.skipped[:-STREAM_MEMORY]


def traits_for(oracle: Oracle, run: Run, settings: Settings, first: Face) -> OracleTraits:
    traits = run.traits(first)
    saturates = traits.thresholds and traits.thresholds.saturates
    if saturates and settings.is_default_threshold and settings.ceiling(traits) == math.inf:
        logger.warning(
            "%s scores most views of one person alike, so without a guide its default threshold "
            "may drop faces that aren't near-copies",
            oracle.provider.name,
        )
    return traits


def selection(
    run: Run, settings: Settings, blocks: Sequence[Decisions], forgotten: int
) -> Selection:
    """The result of a stream or of a collection."""
    clusters, skipped = outcome(blocks)
    result = Selection(
        **run.result_fields(),
        strategy=settings.strategy,
        threshold=settings.threshold,
        clusters=clusters,
        forgotten=forgotten,
    )
    result.skipped += skipped
    return result
