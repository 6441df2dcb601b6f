"""Answers and counts each request of an algorithm: bound, then store, then caps, then provider."""

from __future__ import annotations

import copy
import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

from owca_plugin.errors import UsageError
from owca_plugin.face import Embedding, Face, digest
from owca_plugin.oracle.caller import Caller
from owca_plugin.oracle.caps import Caps
from owca_plugin.oracle.embeddings import CountedEmbeddings, EmbeddingSource
from owca_plugin.oracle.eq5_bound import (
    DEFAULT_BLOCK_SIZE,
    Pair,
    Unanswered,
)
from owca_plugin.oracle.ledger import Ledger
from owca_plugin.oracle.packing import Batch
from owca_plugin.oracle.pairs import Pairs
from owca_plugin.oracle.requests import (
    Answer,
    CapSpent,
    Compare,
    Embed,
    Embedded,
    Faceless,
    Rank,
    Request,
)
from owca_plugin.oracle.stores.stores import Stores
from owca_plugin.oracle.traits import Guide, OracleTraits
from owca_plugin.plugins.contracts import Comparer, Embedder, Provider
from owca_plugin.thresholds import Thresholds


class DistanceOracle:
    """The only way from an algorithm to a distance. It knows no file, picture or detector.

    Args:
        guides: The embedders that may rank faces, the preferred one first. The provider itself
            may be among them.
    """

    def __init__(
        self,
        provider: Provider,
        guides: list[Embedder],
        stores: Stores,
        caps: Caps,
        concurrency: int | None,
    ) -> None:
        self.ledger = Ledger()
        self.provider, self._stores = provider, stores
        self._caller = Caller(provider, caps, concurrency)
        self._source: Pairs | EmbeddingSource
        if isinstance(provider, Embedder):
            self._source = EmbeddingSource(provider, stores, self._caller, is_provider=True)
        else:
            assert isinstance(provider, Comparer)
            self._source = Pairs(provider, stores, self._caller)
        self._guides = {
            Guide(guide.name, guide.thresholds, guide is provider): self._vectors_of(guide)
            for guide in guides
        }

    def for_account(self, caps: Caps) -> Self:
        """A view with these `caps`, and a ledger of its own under this one's."""
        view = copy.copy(self)
        view.ledger, view._caller = Ledger(parent=self.ledger), self._caller.for_account(caps)
        view._source = source = self._source.with_caller(view._caller)
        if isinstance(source, EmbeddingSource):
            view._guides = {g: source if g.is_provider else v for g, v in self._guides.items()}
        return view

    @property
    def thresholds(self) -> Thresholds | None:
        """The defaults for this run."""
        known = self._stores.thresholds(self.provider)
        if known and known.same_person_unguided is not None and not self._guides:
            return replace(known, same_person=known.same_person_unguided)
        return known

    @property
    def pays_per_face(self) -> bool:
        """True for a paid embedder, whose calls are the faces that it is shown."""
        return isinstance(self.provider, Embedder) and not self.provider.free

    def traits(
        self,
        first: Face,
        block_size: int = DEFAULT_BLOCK_SIZE,
        *,
        paid_guide: bool = True,
        guided: bool = True,
    ) -> OracleTraits:
        """The traits for a run on faces like this one, since not every guide can see every kind.

        Args:
            paid_guide: False leaves out a paid embedder that would be its own guide.
            guided: False for an algorithm that ranks nothing.
        """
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
        )

    def answer(self, requests: list[Request]) -> list[Any]:
        """Answer one round. Its comparisons are sent side by side."""
        comparisons = [request for request in requests if isinstance(request, Compare)]
        for comparison in comparisons:
            comparison.block.charge_pairs(comparison.pairs)
        batches = [Batch(each.pairs, each.block.ledger) for each in comparisons]
        distances = iter(self._source.compare(batches) if batches else ())
        answers: list[Any] = []
        for request in requests:
            match request:
                case Compare():
                    answers.append(next(distances))
                    for pair, answer in zip(request.pairs, answers[-1], strict=True):
                        if not isinstance(answer, float):
                            _note(request.block.unanswered, answer, pair)
                case Embed():
                    answers.append(self._embed(request))
                case Rank():
                    answers.append(self._rank(request))
        return answers

    def measure(self, pairs: Sequence[Pair], ledger: Ledger) -> list[Answer]:
        """Distances that a user asks for directly. They belong to no block."""
        ledger.add(asked=len(pairs))
        return self._source.compare([Batch(pairs, ledger)])[0]

    def distance(self, a: Face, b: Face) -> Answer:
        """One distance that a user asks for directly. It belongs to no block."""
        self.ledger.add(asked=1)
        return self._source.distance(a, b, self.ledger)

    def embedder(self) -> Embedder:
        """The provider, for a user who asks for vectors."""
        if not isinstance(self.provider, Embedder):
            raise UsageError(f"{self.provider.name} only compares pairs, and gives no embeddings")
        return self.provider

    def embeddings(
        self, faces: Sequence[Face], ledger: Ledger
    ) -> list[Embedding | Faceless | CapSpent]:
        """The vectors that a user asks for directly. They belong to no block."""
        return self._vectors_of(self.embedder()).embeddings(faces, ledger)

    def free_embeddings(self, ledger: Ledger, *, guided: bool = True) -> list[CountedEmbeddings]:
        """What a reader should embed while it has a picture's pixels, counted in `ledger`."""
        wanted = [self._source, *(self._guides.values() if guided else ())]
        return [
            CountedEmbeddings(vectors, ledger)
            for vectors in dict.fromkeys(wanted)
            if isinstance(vectors, EmbeddingSource) and vectors.provider.free and vectors.is_at_hand
        ]

    def model(self) -> str | None:
        """The model that a comparing service says it runs, if it names one."""
        return self._source.model() if isinstance(self._source, Pairs) else None

    def guide_fingerprint(self, guide: Guide) -> str | None:
        return self._guides[guide].provider.fingerprint()

    def close(self) -> None:
        self._caller.close()

    def _vectors_of(self, guide: Embedder) -> EmbeddingSource:
        if isinstance(self._source, EmbeddingSource) and guide is self.provider:
            return self._source
        return EmbeddingSource(guide, self._stores, Caller(guide, None, None), is_provider=False)

    def _embed(self, request: Embed) -> Embedded:
        block, guide = request.block, request.block.traits.guide
        embedded = Embedded([], [], [], {})
        for face in request.faces:
            (embedded.poor if face.poor else embedded.sound).append(face)
        if isinstance(self._source, EmbeddingSource) and self.provider.free:
            embedded = self._source.sift(embedded, block.ledger)
        elif guide and guide.is_provider:
            block.charge_faces(embedded.sound)
            embedded = self._guides[guide].sift(embedded, block.ledger)
        if guide and not guide.is_provider and self._guides[guide].is_at_hand:
            embedded = self._guides[guide].sift(embedded, block.ledger)
        for faceless in embedded.faceless:
            _note(block.unanswered, faceless, ())
        for face, spent in embedded.stopped.items():
            _note(block.unanswered, spent, [face])
        return embedded

    def _rank(self, request: Rank) -> Any:
        guide, ledger = request.block.traits.guide, request.block.ledger
        assert guide, "only an algorithm that has a guide may rank"
        vectors = self._guides[guide]
        # The provider's own vectors are stored, so its rankings can be computed again.
        notes = None if guide.is_provider else self._stores.notes(vectors.provider, "rankings")
        if notes is None:
            return vectors.rank(request.compute, ledger)
        key = digest(" ".join([request.topic, *(face.key for face in request.faces)]).encode())
        if not isinstance(stored := notes.get(key), str):
            first, last = request.faces[0].id, request.faces[-1].id
            self._stores.check_may_compute(f"the guide's ranking of {first} to {last}")
            ranking = vectors.rank(request.compute, ledger)
            stored = json.dumps(ranking, separators=(",", ":"), default=lambda rows: rows.tolist())
            notes.put(key, stored)
        return json.loads(stored)


def _note(unanswered: Unanswered, answer: Faceless | CapSpent, asked: Sequence[Face]) -> None:
    if isinstance(answer, Faceless):
        unanswered.unusable |= {face.key: answer.reason for face in answer.faces}
    else:
        unanswered.stopped.update(asked)
        unanswered.cap = answer.reason
