"""Distances from a provider that scores pairs. Each pair is bought once."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Self, TypeVar

from owca_plugin.errors import BudgetSpent, FaceGone, NoFace, ProviderError, Refused
from owca_plugin.face import Face, Retention
from owca_plugin.forks import KeyedLocks
from owca_plugin.oracle.caller import Caller
from owca_plugin.oracle.ledger import Ledger
from owca_plugin.oracle.packing import AskedPair, Batch, pack
from owca_plugin.oracle.requests import Answer, CapSpent, Faceless
from owca_plugin.oracle.stores.answer_store import AnswerStore
from owca_plugin.oracle.stores.stores import Stores
from owca_plugin.oracle.stores.validity import FACE, NO_FACE, ValidStore
from owca_plugin.plugins.answers import checked_distance, checked_distances
from owca_plugin.plugins.contracts import Comparer

T = TypeVar("T")

# A verdict is stored under a face's own key. With both verdicts known, a faceless pair needs no
# call, and gets the same answer whether the cache is warm or cold.
_REFUSED = "refused"


class Pairs:
    """One comparer's distances: from a store, or else from a call for one pair or for many."""

    def __init__(self, provider: Comparer, stores: Stores, caller: Caller) -> None:
        self._provider, self._stores, self._caller = provider, stores, caller
        self._locks = KeyedLocks()
        self._valid: dict[AnswerStore, ValidStore] = {}
        self._may_call = caller.may_call

    def with_caller(self, caller: Caller) -> Self:
        """The same stores and locks, with calls that are counted elsewhere."""
        pairs = copy.copy(self)
        pairs._caller = caller
        return pairs

    @property
    def faces_per_call(self) -> int:
        return self._stores.faces_per_call(self._provider)

    def model(self) -> str | None:
        return self._valid_store(cached=True).model()

    def distance(self, a: Face, b: Face, ledger: Ledger) -> Answer:
        if a.key == b.key and a.origin:
            return self._fault_of_twins(a, b, ledger) or 0.0
        pair = AskedPair(a, b, ledger)
        if (answer := self._recall_all([pair])[0]) is not None:
            return answer
        return self._known_faceless(a, b) or self._buy(pair)

    def compare(self, requests: Sequence[Batch]) -> list[list[Answer]]:
        pairs = [AskedPair(a, b, r.ledger) for r in requests for a, b in r.pairs]
        answers = self._recall_all(pairs)
        if None in answers and self.faces_per_call > 1 and self._stores.may_compute:
            self._fill_by_many(pairs, answers)

        def fill(index: int) -> None:
            try:
                answers[index] = self._buy(pairs[index])
            except BudgetSpent as spent:
                answers[index] = CapSpent(str(spent))

        # Take the blocks in turn: one block's pairs often wait for the same face's upload.
        turns = [turn for request in requests for turn in range(len(request.pairs))]
        missing = [index for index, answer in enumerate(answers) if answer is None]
        missing.sort(key=turns.__getitem__)
        self._caller.run_all([partial(fill, index) for index in missing])
        filled = (answer for answer in answers if answer is not None)
        return [list(itertools.islice(filled, len(request.pairs))) for request in requests]

    def _fault_of_twins(self, a: Face, b: Face, ledger: Ledger) -> Faceless | None:
        """Two copies of one picture match perfectly, but only if it shows a face."""
        try:
            a.cutout()
        except FaceGone as gone:
            return Faceless(gone.faces, str(gone), is_unreadable=True)
        with self._store(a, a).lock(a.key):
            if self._verdict(a) is None and self._stores.may_compute:
                self._judge(a, self._verdict_alone(a, ledger))
        if verdict := self._verdict(a):
            self._stores.count_calls(self._provider, [([a.key], ledger)])
        return self._refusal((a, b)) if verdict == _REFUSED else self._known_faceless(a, b)

    def _recall_all(self, pairs: list[AskedPair]) -> list[Answer | None]:
        def calls() -> Iterator[tuple[list[str], Ledger]]:
            for call in pack(pairs, self.faces_per_call):
                yield (
                    [key for pair in call for key in (pair.key, pair.a.key, pair.b.key)],
                    call[0].ledger,
                )

        counted = self._stores.count_calls(self._provider, calls())
        return [
            self._stored(pair) if counted and counted.pop(pair.key, False) else self._recall(pair)
            for pair in pairs
        ]

    def _recall(self, pair: AskedPair) -> Answer | None:
        if pair.a.key == pair.b.key:
            return 0.0
        if (answer := self._stored(pair)) is not None:
            self._caller.count_cache_hit(pair.ledger)
        return answer

    def _stored(self, pair: AskedPair) -> Answer | None:
        a, b, _ = pair
        if isinstance(stored := self._store(a, b).get(pair.key), float | int):
            return float(stored)
        verdicts = {face: self._verdict(face) for face in (a, b)}
        if refused := tuple(face for face in verdicts if verdicts[face] == _REFUSED):
            return self._refusal(refused)
        return self._known_faceless(a, b) if all(verdicts.values()) else None

    def _fill_by_many(self, pairs: list[AskedPair], answers: list[Answer | None]) -> None:
        """The packing ignores the cache, so a pair goes the same way in a warm and a cold run."""
        indexes = {pair.key: index for index, pair in enumerate(pairs) if answers[index] is None}

        def keep(pair: AskedPair, distance: float | None) -> None:
            if distance is None:
                self._store(*pair[:2]).put(_unscored(pair), 1)
            else:
                answers[indexes[pair.key]] = self._keep(pair, distance)

        def fill(call: list[AskedPair]) -> None:
            keys, store = [pair.key for pair in call], self._store(*call[0][:2])
            with suppress(BudgetSpent), self._locks.hold(*keys), store.lock(*keys):
                # A lone pair, like one that gets no score here, is asked by itself afterwards.
                call = [
                    pair
                    for pair in call
                    if self._stored(pair) is None and not store.get(_unscored(pair))
                ]
                if len(call) > 1:
                    distances = self._ask_many(call)
                    # Each step runs even if another raises, so that no paid answer is dropped.
                    with ExitStack() as steps:
                        for pair, distance in zip(call, distances, strict=True):
                            steps.callback(keep, pair, distance)

        calls = [
            [pair for pair in call if pair.key in indexes]
            for call in pack(pairs, self.faces_per_call)
        ]
        self._caller.run_all([partial(fill, call) for call in calls if len(call) > 1])

    def _ask_many(self, call: list[AskedPair]) -> Sequence[float | None]:
        request = partial(checked_distances, self._provider, call[0].b, [pair.a for pair in call])
        try:
            return self._call(request, call[0].ledger)
        except NoFace:
            return [None] * len(call)

    def _buy(self, pair: AskedPair) -> Answer:
        a, b, ledger = pair
        self._stores.check_may_compute(f"the distance between {a.id} and {b.id}")
        if b.key < a.key:  # a provider's score may depend on the order
            pair = AskedPair(b, a, ledger)
        while True:
            uploads = self._uploads(a, b)
            with self._locks.hold(pair.key, *uploads), self._store(a, b).lock(pair.key):
                if (answer := self._recall(pair)) is not None:
                    return answer
                if uploads == self._uploads(a, b):  # else another thread has just uploaded one
                    return self._ask(pair)

    def _uploads(self, *faces: Face) -> list[str]:
        return [face.key for face in faces if self._provider.must_upload(face)]

    def _ask(self, pair: AskedPair) -> Answer:
        a, b, ledger = pair
        try:
            if self._store(a, b).get(pair.key) == NO_FACE:
                return self._learn_which(pair)
            distance = self._call(partial(checked_distance, self._provider, a, b), ledger)
        except FaceGone as gone:
            return Faceless(gone.faces, str(gone), is_unreadable=True)
        except Refused as refused:
            for face in refused.faces:
                self._judge(face, _REFUSED)
            return self._refusal(refused.faces)
        except NoFace as error:
            for face in (a, b) if error.faces else ():
                self._judge(face, NO_FACE if face in error.faces else FACE)
            self._store(a, b).put(pair.key, NO_FACE)
            return self._learn_which(pair)
        return self._keep(pair, distance)

    def _keep(self, pair: AskedPair, distance: float) -> float:
        a, b, _ = pair
        self._store(a, b).put(pair.key, distance)
        for face in (a, b):
            if self._verdict(face) is None:
                self._judge(face, FACE)
        return distance

    def _call(self, request: Callable[[], T], ledger: Ledger) -> T:
        try:
            answer = self._caller.call(request, ledger)
        except NoFace as error:
            if not isinstance(error, FaceGone):
                self._caller.count_call(ledger)
            raise
        self._caller.count_call(ledger)
        return answer

    def _learn_which(self, pair: AskedPair) -> Faceless:
        """One of the two shows no face. If the provider didn't say which, try each on itself."""
        a, b, ledger = pair
        for face, other in [(a, b), (b, a)]:
            with self._store(face, face).lock(face.key):
                if self._verdict(face) is None:
                    is_blamed = self._verdict(other) == FACE
                    is_blamed = is_blamed or self._verdict_alone(face, ledger) != FACE
                    self._judge(face, NO_FACE if is_blamed else FACE)
        if faceless := self._known_faceless(a, b):
            return faceless
        raise ProviderError(f"{self._provider.name} sees a face in {a.id} and {b.id} only apart")

    def _verdict_alone(self, face: Face, ledger: Ledger) -> str:
        try:
            self._call(partial(checked_distance, self._provider, face, face), ledger)
        except Refused:
            return _REFUSED
        except NoFace:
            return NO_FACE
        return FACE

    def _known_faceless(self, *faces: Face) -> Faceless | None:
        unseen = tuple(face for face in faces if self._verdict(face) == NO_FACE)
        return Faceless(unseen, f"{self._provider.name} found no face") if unseen else None

    def _refusal(self, faces: tuple[Face, ...]) -> Faceless:
        return Faceless(faces, f"{self._provider.name} refused the picture's format or size")

    def _verdict(self, face: Face) -> object:
        return self._store(face, face).get(face.key)

    def _judge(self, face: Face, verdict: str) -> None:
        self._store(face, face).put(face.key, verdict)

    def _store(self, a: Face, b: Face) -> AnswerStore:
        return self._valid_store(cached=Retention.NOTHING not in (a.retention, b.retention))

    def _valid_store(self, *, cached: bool) -> ValidStore:
        store = self._stores.answers(self._provider, cached=cached)
        if store not in self._valid:
            valid = ValidStore(
                store, self._provider, may_compute=self._stores.may_compute, may_call=self._may_call
            )
            self._valid.setdefault(store, valid)
        return self._valid[store]


def _unscored(pair: AskedPair) -> str:
    """The key that marks a pair which got no score among many, so that call isn't repeated."""
    return f"{pair.key} unscored"
