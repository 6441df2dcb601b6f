"""How an algorithm talks to the oracle: it yields requests, and is sent their answers.

An algorithm is a generator. It yields one request, or a list of them as one round, and the
oracle's driver answers in the same shape. It never sees the cache, the clock or the budget, so
its result can't depend on them.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from owca_plugin.face import Face, Floats
from owca_plugin.guide.metrics import Metric
from owca_plugin.oracle.eq5_bound import Block, Pair

T = TypeVar("T")

_RANKING_DECIMALS = 4


@dataclass(frozen=True, slots=True)
class Faceless:
    """The answer that comes in place of a distance when the provider can't see a face."""

    faces: tuple[Face, ...]
    reason: str
    is_unreadable: bool = False
    """True if the pixels couldn't be had, so that the provider was never asked."""


Answer: TypeAlias = float | Faceless


@dataclass(slots=True)
class Compare:
    """Asks for the provider's distances. The answer is a list with an `Answer` for each pair."""

    block: Block
    pairs: Sequence[Pair]


@dataclass(slots=True)
class Embed:
    """Asks the guide, and a free provider, to look at faces. The answer is an `Embedded`."""

    block: Block
    faces: Sequence[Face]


class Embedded(NamedTuple):
    """The faces of an `Embed`, in order, by what they are good for."""

    sound: list[Face]
    poor: list[Face]
    """Too small or blurred to trust, by their pixels or by a free provider's vector."""
    faceless: list[Faceless]


@dataclass(slots=True)
class Space:
    """The guide's vectors, as a `Rank` sees them."""

    rows: Callable[[Sequence[Face]], Floats]
    """Gives a row for each face. The faces must have been through `Embed`."""
    metric: Metric
    """It counts the distances that it computes, and the ledger gets that count."""
    is_recorded: bool

    def between(self, a: Sequence[Face], b: Sequence[Face]) -> Floats:
        rows = self.rows(a)
        return self.rounded(self.metric.between(rows, rows if b is a else self.rows(b)))

    def rounded(self, distances: Floats) -> Floats:
        """Cut to what a recording would hold, so that a replay decides exactly as a live run."""
        return distances.astype(float).round(_RANKING_DECIMALS) if self.is_recorded else distances


@dataclass(slots=True)
class Rank:
    """Asks the guide for free work on its vectors. The answer is what `compute` returns.

    A recording holds that answer under the topic and the faces, so that a replay needs no model.
    So those two must settle the answer, and it must be JSON values or arrays, which may come back
    as lists.
    """

    block: Block
    topic: str
    faces: Sequence[Face]
    compute: Callable[[Space], Any]


Request: TypeAlias = Compare | Embed | Rank
Asking: TypeAlias = Generator[Request | list[Request], Any, T]


def ask(request: Request | list[Request]) -> Asking[Any]:
    """An algorithm of a single round."""
    return (yield request)


def guide_distances_between(
    block: Block, faces: Sequence[Face], others: Sequence[Face]
) -> Asking[Floats]:
    """The guide's distances, with a row for each of `faces` and a column for each of `others`."""
    topic = f"between {len(faces)}"
    guide_distances = yield Rank(
        block, topic, [*faces, *others], lambda s: s.between(faces, others)
    )
    return np.asarray(guide_distances)


def together(algorithms: Iterable[Asking[None]], at_once: int) -> Asking[None]:
    """Run algorithms in step, so that their comparisons can be sent side by side."""
    unstarted = iter(algorithms)
    waiting: dict[Asking[None], Request | list[Request]] = {}

    def resume(algorithm: Asking[None], answer: Any) -> None:
        try:
            waiting[algorithm] = algorithm.send(answer)
        except StopIteration:
            waiting.pop(algorithm, None)

    while True:
        while len(waiting) < at_once and (algorithm := next(unstarted, None)):
            resume(algorithm, None)
        if not waiting:
            return
        # Free work goes first, so that each round of comparisons is as large as it can be.
        free = [each for each, asked in waiting.items() if isinstance(asked, Embed | Rank)]
        turns = [(each, waiting[each]) for each in free or waiting]
        answers = iter((yield [r for _, asked in turns for r in as_round(asked)]))
        for each, asked in turns:
            own = list(itertools.islice(answers, len(as_round(asked))))
            resume(each, own if isinstance(asked, list) else own[0])


def as_round(asked: Request | list[Request]) -> list[Request]:
    return asked if isinstance(asked, list) else [asked]
