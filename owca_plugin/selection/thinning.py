"""Runs a strategy over blocks, and gathers their decisions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, get_args

from owca_plugin.errors import UsageError, require_at_least
from owca_plugin.face import Face, Skipped
from owca_plugin.oracle.eq5_bound import OracleTraits, check_block_size
from owca_plugin.oracle.requests import Asking, together
from owca_plugin.selection.batched import Collection
from owca_plugin.selection.cutoff import WaveCutoff, ceiling_for_default
from owca_plugin.selection.decisions import Decisions, Strategy
from owca_plugin.selection.frugal import frugal
from owca_plugin.selection.owca import Paper
from owca_plugin.selection.result import Cluster, Member, gather

StrategyName = Literal["frugal", "paper"]

_AT_ONCE = 32
"""How many independent blocks ask in step. It is fixed, so that even a partial result doesn't
depend on the concurrency."""


@dataclass(frozen=True)
class Settings:
    """How to thin. `remember` may be infinite."""

    threshold: float
    strategy: StrategyName
    block_size: int
    remember: float
    is_default_threshold: bool

    def __post_init__(self) -> None:
        check_block_size(self.block_size)
        require_at_least(0, remember=self.remember)
        if self.strategy not in get_args(StrategyName):
            raise UsageError(f"there is no strategy {self.strategy!r}; choose from frugal, paper")

    @property
    def uses_guide(self) -> bool:
        return self.strategy == "frugal"

    def new_strategy(self, traits: OracleTraits) -> Strategy:
        if self.strategy == "paper":
            return Paper(self.threshold)
        return frugal(traits, self.threshold, self.remember, self.ceiling(traits))

    def ceiling(self, traits: OracleTraits) -> float:
        """The largest guide distance at which a pair may be proposed."""
        return ceiling_for_default(traits) if self.is_default_threshold else math.inf


def decide(strategy: Strategy, decisions: Decisions) -> Asking[None]:
    """Decide one block."""
    if faces := (yield from decisions.sound_faces()):
        yield from strategy.decide(decisions, faces)


class Thinning:
    """Thins several collections, each by itself. Its decisions stand if a cap stops it."""

    def __init__(
        self, collections: Sequence[Sequence[Face]], traits: OracleTraits, settings: Settings
    ) -> None:
        runs = [[Decisions(block) for block in traits.cut(faces)] for faces in collections]
        self.blocks = [decisions for run in runs for decisions in run]
        if settings.strategy == "paper":  # its blocks share nothing, so all can ask side by side
            runs = [[decisions] for decisions in self.blocks]
        self.forgotten = 0
        self._runs, self._terms, self._settings = runs, traits, settings

    def run(self, on_decided: Callable[[int], None]) -> Asking[None]:
        """`on_decided` is called with the number of faces that were decided since its last call."""
        runs = [self._thin(blocks, on_decided) for blocks in self._runs]
        return runs[0] if len(runs) == 1 else together(runs, _AT_ONCE)

    def _thin(self, blocks: list[Decisions], on_decided: Callable[[int], None]) -> Asking[None]:
        traits, settings = self._terms, self._settings
        if traits.guide and traits.faces_per_call > 1 and settings.remember == math.inf:
            cutoff = WaveCutoff(traits.guide, settings.threshold, settings.ceiling(traits))
            yield from Collection(blocks, settings.threshold, cutoff).decide(on_decided)
            return
        strategy = settings.new_strategy(traits)
        try:
            for decisions in blocks:
                yield from decide(strategy, decisions)
                decisions.block.finish()
                on_decided(len(decisions.block.faces))
        finally:
            self.forgotten += strategy.forgotten


def outcome(blocks: Sequence[Decisions]) -> tuple[list[Cluster], list[Skipped]]:
    """The clusters, and the faces that the provider turned out not to see."""
    unseen = {key: reason for decisions in blocks for key, reason in decisions.unseen.items()}
    members, skipped = [], []
    for member in (member for decisions in blocks for member in decisions.members):
        if member.face.key in unseen:
            skipped.append(Skipped(member.face.id, unseen[member.face.key]))
        elif member.behind and member.behind.key in unseen:  # what stood for it has vanished
            members.append(Member(member.face, undecided=True))
        else:  # a kept face's weight grows with its cluster, so each result needs its own
            members.append(member if member.behind else replace(member))
    return gather(members), skipped
