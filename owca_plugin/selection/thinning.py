"""Runs a strategy over blocks, and gathers their decisions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, get_args

from owca_plugin.errors import UsageError, require_at_least
from owca_plugin.face import Skipped
from owca_plugin.oracle.eq5_bound import Block, check_block_size
from owca_plugin.oracle.requests import Asking, together
from owca_plugin.oracle.traits import OracleTraits
from owca_plugin.selection.batched import BatchedThinning
from owca_plugin.selection.cutoff import WaveCutoff, ceiling_for_default
from owca_plugin.selection.decisions import Decisions, Strategy
from owca_plugin.selection.frugal import frugal
from owca_plugin.selection.owca import Owca
from owca_plugin.selection.result import Cluster, Member, gather

StrategyName = Literal["frugal", "paper"]

_AT_ONCE = 32
"""How many independent blocks ask in step: enough to keep all of a provider's calls busy."""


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
            return Owca(self.threshold)
        return frugal(traits, self.threshold, self.remember, self.ceiling(traits))

    def ceiling(self, traits: OracleTraits) -> float:
        """The largest guide distance at which a pair may be proposed."""
        return ceiling_for_default(traits) if self.is_default_threshold else math.inf


def decide(strategy: Strategy, decisions: Decisions) -> Asking[None]:
    """Decide one block."""
    if faces := (yield from decisions.sound_faces()):
        yield from strategy.decide(decisions, faces)


class Thinning:
    """Thins several collections, each by itself. A collection is given as its blocks."""

    def __init__(
        self, collections: Sequence[Sequence[Block]], traits: OracleTraits, settings: Settings
    ) -> None:
        runs = [[Decisions(block) for block in blocks] for blocks in collections]
        self.blocks = [decisions for run in runs for decisions in run]
        if settings.strategy == "paper":  # its blocks share nothing, so all can ask side by side
            runs = [[decisions] for decisions in self.blocks]
        self.forgotten = 0
        self._runs, self._traits, self._settings = runs, traits, settings

    def run(self, on_decided: Callable[[int], None]) -> Asking[None]:
        """`on_decided` is called with the number of faces that were decided since its last call."""
        runs = [self._thin(blocks, on_decided) for blocks in self._runs]
        return runs[0] if len(runs) == 1 else together(runs, _AT_ONCE)

    def _thin(self, blocks: list[Decisions], on_decided: Callable[[int], None]) -> Asking[None]:
        traits, settings = self._traits, self._settings
        if traits.guide and traits.faces_per_call > 1 and settings.remember == math.inf:
            cutoff = WaveCutoff(traits.guide, settings.threshold, settings.ceiling(traits))
            yield from BatchedThinning(blocks, settings.threshold, cutoff).decide(on_decided)
            return
        strategy = settings.new_strategy(traits)
        for decisions in blocks:
            yield from decide(strategy, decisions)
            decisions.block.finish()
            on_decided(len(decisions.block.faces))
        self.forgotten += strategy.forgotten


def outcome(blocks: Sequence[Decisions]) -> tuple[list[Cluster], list[Skipped]]:
    """The clusters, and the faces that the provider turned out not to see."""
    notes = {id(each.block.unanswered): each.block.unanswered for each in blocks}.values()
    unusable = {key: reason for each in notes for key, reason in each.unusable.items()}
    members = []
    for member in (member for decisions in blocks for member in decisions.members):
        if member.face.key in unusable:
            continue
        if member.behind and member.behind.key in unusable:  # what stood for it has vanished
            members.append(Member(member.face, undecided=True))
        else:  # a kept face's weight grows with its cluster, so each result needs its own
            members.append(member if member.behind else replace(member))
    clusters = gather(members)
    faces = (face for decisions in blocks for face in decisions.block.faces if face.key in unusable)
    return clusters, [Skipped(face.id, unusable[face.key]) for face in faces]
