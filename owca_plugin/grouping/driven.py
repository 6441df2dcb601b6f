"""Lets the grouping steps, which are not yet generators, send their requests to the driver."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from owca_plugin.asking import Asking, Compare, Embed, Faceless, Rank, Space, ask
from owca_plugin.blocks import Block, Pair, Terms
from owca_plugin.face import Face


@dataclass
class Driven:
    provider: str
    terms: Callable[[Face, int], Terms]
    run: Callable[[Asking[Any]], Any]
    faceless: dict[str, str] = field(default_factory=dict)
    poor: set[Face] = field(default_factory=set)

    def embed(self, block: Block) -> None:
        _, poor, faceless = self.run(ask(Embed(block, block.faces)))
        self.poor.update(poor)
        for answer in faceless:
            self._note(answer)

    def rank(
        self, block: Block, topic: str, faces: Sequence[Face], compute: Callable[[Space], Any]
    ) -> Any:
        return self.run(ask(Rank(block, topic, faces, compute)))

    def measure(self, questions: Sequence[tuple[Block, Pair]]) -> list[float]:
        answers = self.run(ask([Compare(block, [pair]) for block, pair in questions]))
        return [self._note(a) if isinstance(a, Faceless) else a for (a,) in answers]

    def _note(self, answer: Faceless) -> float:
        self.faceless |= {face.key: answer.reason for face in answer.faces}
        return math.inf
