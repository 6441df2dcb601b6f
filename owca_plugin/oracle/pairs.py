"""Distances from a provider that scores pairs. Each pair is bought once."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property, partial
from typing import TypeAlias

from owca_plugin.errors import FaceGone, NoFace, ProviderError, Refused
from owca_plugin.face import Face
from owca_plugin.forks import KeyedLocks
from owca_plugin.oracle.block import Question
from owca_plugin.oracle.caller import Caller
from owca_plugin.oracle.ledger import Ledger
from owca_plugin.plugins.answers import checked_distance
from owca_plugin.plugins.contracts import Comparer
from owca_plugin.stores.shelf import Shelf
from owca_plugin.stores.stores import Stores

Outcome: TypeAlias = float | NoFace

# Stored under a face's own key. With both verdicts known, a faceless pair needs no call, and
# reveals the same whether the cache is warm or cold.
_FACE, _NO_FACE, _REFUSED = "face", "no face", "refused"


class Pairs:
    def __init__(self, provider: Comparer, stores: Stores, caller: Caller) -> None:
        self._provider, self._stores, self._caller = provider, stores, caller
        self._locks = KeyedLocks()
        self._replayed: set[str] = set()

    @cached_property
    def _shelf(self) -> Shelf:
        return self._stores.shelf(self._provider)

    def distance(self, a: Face, b: Face, ledger: Ledger) -> float:
        outcome: Outcome | None
        if a.key == b.key and a.origin:  # two failed downloads are no perfect match
            a.cutout()
            outcome = self._known_faceless(a, b) or 0.0
        elif (outcome := self._recall(a, b, ledger)) is None:
            outcome = self._known_faceless(a, b) or self._buy(a, b, ledger)
        if isinstance(outcome, NoFace):
            raise outcome
        return outcome

    def measure(self, questions: Sequence[Question]) -> list[list[float]]:
        outcomes = [
            [self._recall(a, b, block.ledger) for a, b in pairs] for block, pairs in questions
        ]

        def fill(place: int, question: int) -> None:
            block, pairs = questions[question]
            outcomes[question][place] = self._buy(*pairs[place], block.ledger)

        # Take blocks in turn: one block's pairs often wait for the same face's upload.
        missing = sorted(
            (place, question)
            for question, row in enumerate(outcomes)
            for place, outcome in enumerate(row)
            if outcome is None
        )
        self._caller.run_all([partial(fill, *where) for where in missing])
        for (block, _), row in zip(questions, outcomes, strict=True):
            for outcome in row:
                if isinstance(outcome, NoFace):
                    block.faceless |= {face.key: str(outcome) for face in outcome.faces}
        return [[o if isinstance(o, float) else math.inf for o in row] for row in outcomes]

    def _recall(self, a: Face, b: Face, ledger: Ledger) -> Outcome | None:
        if a.key == b.key:
            return 0.0
        key = _key(a, b)
        stored = self._shelf.get(key)
        outcome: Outcome | None = float(stored) if isinstance(stored, int | float) else None
        if outcome is None:
            verdicts = {face: self._shelf.get(face.key) for face in (a, b)}
            if refused := tuple(face for face in verdicts if verdicts[face] == _REFUSED):
                outcome = self._refusal(refused)
            elif all(verdicts.values()):
                outcome = self._known_faceless(a, b)
        if outcome is not None:
            if self._stores.replay and key not in self._replayed:
                self._replayed.add(key)
                ledger.add(calls=1)
            else:
                ledger.add(cache_hits=1)
        return outcome

    def _known_faceless(self, *faces: Face) -> NoFace | None:
        faceless = tuple(face for face in faces if self._shelf.get(face.key) == _NO_FACE)
        return NoFace(f"{self._provider.name} found no face", faces=faceless) if faceless else None

    def _refusal(self, faces: tuple[Face, ...]) -> Refused:
        return Refused(f"{self._provider.name} refused the picture's format or size", faces=faces)

    def _buy(self, a: Face, b: Face, ledger: Ledger) -> Outcome:
        self._stores.refuse_if_replaying(f"the distance between {a.id} and {b.id}")
        if b.key < a.key:  # a provider's score may depend on the order
            a, b = b, a
        while True:
            uploads = self._uploads(a, b)
            with self._locks.hold(_key(a, b), *uploads):
                if (outcome := self._recall(a, b, ledger)) is not None:
                    return outcome
                if uploads == self._uploads(a, b):  # else another thread has just uploaded one
                    return self._ask(a, b, ledger)

    def _uploads(self, *faces: Face) -> list[str]:
        return [face.key for face in faces if self._provider.must_upload(face)]

    def _ask(self, a: Face, b: Face, ledger: Ledger) -> Outcome:
        try:
            if self._shelf.get(_key(a, b)) == _NO_FACE:
                return self._learn_which(a, b, ledger)
            distance = self._call(a, b, ledger)
        except FaceGone as gone:
            return gone
        except Refused as refused:
            for face in refused.faces:
                self._shelf.put(face.key, _REFUSED)
            return self._refusal(refused.faces)
        except NoFace as error:
            for face in (a, b) if error.faces else ():
                self._shelf.put(face.key, _NO_FACE if face in error.faces else _FACE)
            self._shelf.put(_key(a, b), _NO_FACE)
            return self._learn_which(a, b, ledger)
        self._shelf.put(_key(a, b), distance)
        for face in (a, b):
            if self._shelf.get(face.key) is None:
                self._shelf.put(face.key, _FACE)
        return distance

    def _call(self, a: Face, b: Face, ledger: Ledger) -> float:
        try:
            distance = self._caller.call(partial(checked_distance, self._provider, a, b), ledger)
        except NoFace as error:
            ledger.add(calls=not isinstance(error, FaceGone))
            raise
        ledger.add(calls=1)
        return distance

    def _learn_which(self, a: Face, b: Face, ledger: Ledger) -> NoFace:
        """One of the two shows no face. If the provider didn't say which, try each on itself."""
        for face, other in [(a, b), (b, a)]:
            with self._locks.hold(f"verdict on {face.key}"):
                if self._shelf.get(face.key) is None:
                    blamed = self._shelf.get(other.key) == _FACE or self._is_faceless(face, ledger)
                    self._shelf.put(face.key, _NO_FACE if blamed else _FACE)
        if faceless := self._known_faceless(a, b):
            return faceless
        raise ProviderError(f"{self._provider.name} sees a face in {a.id} and {b.id} only apart")

    def _is_faceless(self, face: Face, ledger: Ledger) -> bool:
        try:
            self._call(face, face, ledger)
        except NoFace:
            return True
        return False


def _key(a: Face, b: Face) -> str:
    return f"{a.key} {b.key}" if a.key < b.key else f"{b.key} {a.key}"
