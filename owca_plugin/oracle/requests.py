"""How an algorithm talks to the oracle: it yields requests, and is sent their answers.

An algorithm is a generator. It yields one request, or a list of them as one round, and the
oracle's driver answers in the same shape. It never sees the cache, the clock or the caps, so
its result can't depend on them. A spent cap is an answer like any other, so it needs no code to
stop or to resume.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np

from owca_plugin.errors import BudgetSpent, InputError, NoFace, OwcaError
from owca_plugin.face import Face, Floats
from owca_plugin.guide.vectors import Space
from owca_plugin.oracle.eq5_bound import Block, Pair

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Faceless:
    """The answer that comes in place of a distance when the provider can't see a face."""

    faces: tuple[Face, ...]
    reason: str
    is_unreadable: bool = False
    """True if the pixels couldn't be had, so that the provider was never asked."""

    def error(self) -> OwcaError:
        if self.is_unreadable:
            return InputError(f"{self.faces[0].id}: {self.reason}")
        names = " or ".join(face.id for face in self.faces)
        return NoFace(f"{self.reason}: {names}" if names else self.reason, faces=self.faces)


@dataclass(frozen=True, slots=True)
class CapSpent:
    """The answer that comes in place of a distance when it isn't stored, and can't be paid for."""

    reason: str

    def error(self) -> OwcaError:
        return BudgetSpent(self.reason)


Answer: TypeAlias = float | Faceless | CapSpent


@dataclass(slots=True)
class Compare:
    """Asks for the provider's distances. The answer is a list with an `Answer` for each pair."""

    block: Block
    pairs: Sequence[Pair]


@dataclass(slots=True)
class Confirm(Compare):
    """A `Compare` of pairs that the guide proposes as matches.

    Under `agreement`, the answer for a sure one may be `TRUSTED` in place of a distance.
    """

    purpose: Literal["name", "hit", "join", "drop"]
    limit: float
    """The largest distance by the provider that confirms a match."""
    doubts: Sequence[float]
    """For each pair, the guide's distance as a share of the largest that it calls a match: 0 for
    a copy, and 1 at the edge. Infinity says that a pair must be paid for."""


class Trusted:
    """The answer that comes in place of a distance when a match is taken on the guide's word."""


TRUSTED = Trusted()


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
    stopped: dict[Face, CapSpent]
    """Those that a paid embedder couldn't be shown."""

    def unusable(self) -> dict[Face, str]:
        """The faces that can never be trusted, each with the reason."""
        faceless = {face: answer.reason for answer in self.faceless for face in answer.faces}
        return dict.fromkeys(self.poor, "the face is too small or blurred to trust") | faceless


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


def compare(block: Block, pairs: Sequence[Pair]) -> Asking[list[float]]:
    """The provider's distances. A pair that got none is infinitely far apart."""
    answers: list[Answer] = (yield Compare(block, pairs)) if pairs else []
    return [answer if isinstance(answer, float) else math.inf for answer in answers]


def distance_or_error(answer: Answer) -> float:
    """For a user's own question, where a missing distance is an error."""
    if isinstance(answer, Faceless | CapSpent):
        raise answer.error()
    return answer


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
