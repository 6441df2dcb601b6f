"""The driver: it runs an algorithm, and answers and counts each of its requests."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from owca_plugin.errors import BudgetSpent, UsageError
from owca_plugin.face import Embedding, Face, digest
from owca_plugin.oracle.caller import Caller
from owca_plugin.oracle.caps import Budget
from owca_plugin.oracle.embeddings import CountedEmbeddings, Vectors
from owca_plugin.oracle.eq5_bound import (
    DEFAULT_BLOCK_SIZE,
    Block,
    Guide,
    OracleTraits,
    check_block_size,
)
from owca_plugin.oracle.ledger import Ledger
from owca_plugin.oracle.pairs import Pairs
from owca_plugin.oracle.requests import (
    Answer,
    Asking,
    Compare,
    Embed,
    Embedded,
    Faceless,
    Rank,
    Request,
    as_round,
)
from owca_plugin.oracle.stores.stores import Stores
from owca_plugin.plugins.contracts import Comparer, Embedder, Provider
from owca_plugin.thresholds import Thresholds

T = TypeVar("T")


class DistanceOracle:
    """The only way from an algorithm to a distance. It knows no file, picture or detector.

    Args:
        guides: The embedders that may rank faces, the preferred one first. The provider itself
            may be among them.
        on_finished: Called with each block that is decided.
    """

    def __init__(
        self,
        provider: Provider,
        guides: list[Embedder],
        stores: Stores,
        budget: Budget,
        concurrency: int | None,
        on_finished: Callable[[Block], None],
    ) -> None:
        self.ledger = Ledger()
        self._provider, self._stores, self._on_finished = provider, stores, on_finished
        self._caller = Caller(provider, None if provider.free else budget, concurrency)
        self._source: Pairs | Vectors
        if isinstance(provider, Embedder):
            self._source = Vectors(provider, stores, self._caller, is_provider=True)
        else:
            assert isinstance(provider, Comparer)
            self._source = Pairs(provider, stores, self._caller)
        self._guides = {
            Guide(guide.name, guide.thresholds, guide is provider): self._vectors_of(guide)
            for guide in guides
        }

    @property
    def thresholds(self) -> Thresholds | None:
        """The defaults for this run."""
        source = self._source
        return source.thresholds if isinstance(source, Pairs) else self._provider.thresholds

    @property
    def pays_per_face(self) -> bool:
        """True for a paid embedder, whose calls are the faces that it is shown."""
        return isinstance(self._provider, Embedder) and not self._provider.free

    def traits(
        self,
        first: Face,
        block_size: int = DEFAULT_BLOCK_SIZE,
        *,
        ledger: Ledger | None = None,
        paid_guide: bool = True,
        guided: bool = True,
    ) -> OracleTraits:
        """The terms for a run on faces like this one, since not every guide can see every kind.

        Args:
            ledger: The run's own ledger, which must descend from this meter's.
            paid_guide: False leaves out a paid embedder that would be its own guide.
            guided: False for an algorithm that ranks nothing.
        """
        check_block_size(block_size)
        able = (
            guide
            for guide, vectors in self._guides.items()
            if guided and vectors.can_rank(first) and (paid_guide or vectors.provider.free)
        )
        return OracleTraits(
            guide=next(able, None),
            thresholds=self.thresholds,
            faces_per_call=self._source.faces_per_call,
            pays_per_face=self.pays_per_face,
            block_size=block_size,
            ledger=ledger or self.ledger,
            on_finished=self._on_finished,
        )

    def run(self, algorithm: Asking[T]) -> T:
        """Drive an algorithm to its end. An error, such as a spent cap, stops it where it is."""
        answer = None
        try:
            while True:
                try:
                    asked = algorithm.send(answer)
                except StopIteration as finished:
                    result: T = finished.value
                    return result
                answers = self._answer(as_round(asked))
                answer = answers if isinstance(asked, list) else answers[0]
        finally:
            algorithm.close()

    def run_within_caps(self, algorithm: Asking[None]) -> str | None:
        """As `run`, for work whose progress stands. If a cap stops it, this says which one."""
        try:
            self.run(algorithm)
        except BudgetSpent as spent:
            return str(spent)
        return None

    def distance(self, a: Face, b: Face) -> Answer:
        """One distance that a user asks for directly. It belongs to no block."""
        self.ledger.add(asked=1)
        return self._source.distance(a, b, self.ledger)

    def embedder(self) -> Embedder:
        """The provider, for a user who asks for vectors."""
        if not isinstance(self._provider, Embedder):
            raise UsageError(f"{self._provider.name} only compares pairs, and gives no embeddings")
        return self._provider

    def embeddings(self, faces: Sequence[Face], ledger: Ledger) -> list[Embedding | Faceless]:
        """The vectors that a user asks for directly. They belong to no block."""
        return self._vectors_of(self.embedder()).embeddings(faces, ledger)

    def free_embeddings(self, ledger: Ledger, *, guided: bool = True) -> list[CountedEmbeddings]:
        """What a reader should embed while it has a picture's pixels, counted in `ledger`."""
        wanted = [self._source, *(self._guides.values() if guided else ())]
        return [
            CountedEmbeddings(vectors, ledger)
            for vectors in dict.fromkeys(wanted)
            if isinstance(vectors, Vectors) and vectors.provider.free and vectors.is_at_hand
        ]

    def close(self) -> None:
        self._caller.close()

    def _vectors_of(self, guide: Embedder) -> Vectors:
        if isinstance(self._source, Vectors) and guide is self._provider:
            return self._source
        return Vectors(guide, self._stores, Caller(guide, None, None), is_provider=False)

    def _answer(self, requests: list[Request]) -> list[Any]:
        comparisons = [request for request in requests if isinstance(request, Compare)]
        for comparison in comparisons:
            comparison.block.charge_pairs(comparison.pairs)
        distances = iter(self._source.compare(comparisons) if comparisons else ())
        answers: list[Any] = []
        for request in requests:
            match request:
                case Compare():
                    answers.append(next(distances))
                case Embed():
                    answers.append(self._embed(request))
                case Rank():
                    answers.append(self._rank(request))
        return answers

    def _embed(self, request: Embed) -> Embedded:
        block, guide = request.block, request.block.traits.guide
        embedded = Embedded([], [], [])
        for face in request.faces:
            (embedded.poor if face.poor else embedded.sound).append(face)
        if isinstance(self._source, Vectors) and self._provider.free:
            embedded = self._source.sift(embedded, block.ledger)
        elif guide and guide.is_provider:
            block.charge_faces(embedded.sound)
            embedded = self._guides[guide].sift(embedded, block.ledger)
        if guide and not guide.is_provider and self._guides[guide].is_at_hand:
            embedded = self._guides[guide].sift(embedded, block.ledger)
        return embedded

    def _rank(self, request: Rank) -> Any:
        guide, ledger = request.block.traits.guide, request.block.ledger
        assert guide, "only an algorithm that has a guide may rank"
        vectors = self._guides[guide]
        # The provider's own vectors are in a recording, so its rankings can be computed again.
        shelf = None if guide.is_provider else self._stores.tape.notes(vectors.provider, "rankings")
        if shelf is None:
            return vectors.rank(request.compute, ledger)
        key = digest(" ".join([request.topic, *(face.key for face in request.faces)]).encode())
        if not isinstance(stored := shelf.get(key), str):
            first, last = request.faces[0].id, request.faces[-1].id
            self._stores.tape.refuse_if_replaying(f"the guide's ranking of {first} to {last}")
            ranking = vectors.rank(request.compute, ledger)
            stored = json.dumps(ranking, separators=(",", ":"), default=lambda rows: rows.tolist())
            shelf.put(key, stored)
        return json.loads(stored)
