"""Distances and rankings from a provider or guide that embeds. Each face is embedded once."""

from __future__ import annotations

import copy
import itertools
import uuid
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from owca_plugin.errors import BudgetSpent, FaceGone, ProviderError
from owca_plugin.face import Embedding, Face, Floats, Retention
from owca_plugin.forks import KeyedLocks
from owca_plugin.guide.metrics import METRICS
from owca_plugin.guide.vectors import DistanceCount, Space, Vectors
from owca_plugin.oracle.caller import Caller
from owca_plugin.oracle.eq5_bound import Pair
from owca_plugin.oracle.ledger import Ledger
from owca_plugin.oracle.packing import AskedPair, Batch
from owca_plugin.oracle.requests import Answer, CapSpent, Embedded, Faceless
from owca_plugin.oracle.stores.answer_store import AnswerStore, NoStore
from owca_plugin.oracle.stores.embeddings import embedding_key, encoded, stored_embedding
from owca_plugin.oracle.stores.stores import CACHED_BY_RETENTION, Stores
from owca_plugin.plugins.answers import checked_embedding
from owca_plugin.plugins.contracts import Embedder

_PAIRS_AT_ONCE = 4096
"""A round may hold a million pairs, and their rows needn't all be in memory together."""
_UNREADABLE = Embedding(np.empty(0), trusted=True)


class _VectorLength:
    """Tells a stored vector that was cut short. Only a computed one proves the right length."""

    value = 0
    _is_proven = False

    def fits(self, face: Face, embedding: Embedding) -> bool:
        """A table's rows may have any length, and an empty vector stands for no face."""
        if face.vector is not None or not embedding.vector.size:
            return True
        self.value = self.value or embedding.vector.size
        return embedding.vector.size == self.value

    def learn(self, face: Face, computed: Embedding) -> bool:
        """Whether it is as long as those that were computed before."""
        if not self._is_proven and face.vector is None and computed.vector.size:
            self.value, self._is_proven = computed.vector.size, True
        return self.fits(face, computed)


class EmbeddingSource:
    """One embedder's vectors: from the face itself, or from a store, or else from a call."""

    faces_per_call = 1

    def __init__(self, provider: Embedder, stores: Stores, caller: Caller, *, is_provider: bool):
        self.provider = provider
        self._stores, self._caller, self.is_provider = stores, caller, is_provider
        self._metric = METRICS[provider.metric]
        self._locks, self._length = KeyedLocks(), _VectorLength()
        self._own_slot = uuid.uuid4().hex

    def with_caller(self, caller: Caller) -> Self:
        """The same stores and locks, with calls that are counted elsewhere."""
        source = copy.copy(self)
        source._caller = caller
        return source

    @property
    def is_at_hand(self) -> bool:
        """False for a guide whose rankings the stores hold in place of its vectors."""
        return self.is_provider or self._stores.may_compute

    def can_rank(self, face: Face) -> bool:
        """A separate guide needs an aligned face, or a row that it knows how to read."""
        is_readable_row = face.vector is not None and self.provider.reads_tables
        return self.is_provider or is_readable_row or (face.vector is None and bool(face.landmarks))

    def sift(self, faces: Embedded, ledger: Ledger) -> Embedded:
        """Embed the sound faces, and move out those that turn out to be poor or faceless."""
        if self.provider.rows_are_vectors:
            weak = [face for face in faces.sound if not face.trusted]
            sound = [face for face in faces.sound if face.trusted] if weak else faces.sound
            return Embedded(sound, faces.poor + weak, faces.faceless, faces.stopped)
        stopped = self._embed((face, ledger) for face in faces.sound)
        sifted = Embedded([], list(faces.poor), list(faces.faceless), faces.stopped | stopped)
        # Only a free provider sees every face, so only its doubts apply to all faces alike.
        may_doubt = self.is_provider and self.provider.free
        for face in faces.sound:
            if face in stopped:
                continue
            if faceless := self._faceless(face):
                sifted.faceless.append(faceless)
            elif may_doubt and not face.embeddings[self._slot].trusted:
                sifted.poor.append(face)
            else:
                sifted.sound.append(face)
        return sifted

    def rank(self, compute: Callable[[Space], Any], ledger: Ledger) -> Any:
        count = DistanceCount()

        def vectors(faces: Sequence[Face]) -> Vectors:
            for spent in self._embed((face, ledger) for face in faces).values():
                raise spent.error()  # only for a face that no `Embed` found sound
            return Vectors(self._rows(faces), self._metric, count)

        ranking = compute(Space(vectors, is_recorded=not self.is_provider))
        ledger.add(guide_distances=count.total)
        return ranking

    def embeddings(
        self, faces: Sequence[Face], ledger: Ledger
    ) -> list[Embedding | Faceless | CapSpent]:
        if self.provider.rows_are_vectors:
            rows = self.provider.embed_all(faces)
            return [Embedding(row, face.trusted) for row, face in zip(rows, faces, strict=True)]
        stopped = self._embed((face, ledger) for face in faces)
        answers = [stopped.get(f) or self._faceless(f) or f.embeddings[self._slot] for f in faces]
        if len({each.vector.size for each in answers if isinstance(each, Embedding)}) > 1:
            raise self._uneven()
        return answers

    def distance(self, a: Face, b: Face, ledger: Ledger) -> Answer:
        return self._distances([(a, b)], self._embed([(a, ledger), (b, ledger)]))[0]

    def compare(self, requests: Sequence[Batch]) -> list[list[Answer]]:
        """A paid embedding that may not be stored leaves its distances, so it is bought once."""
        if self.provider.free or self._stores.is_transcribing:
            return self._compare(requests)
        known = [[self._kept(AskedPair(*p, r.ledger)) for p in r.pairs] for r in requests]
        missing = [
            Batch([p for p, kept in zip(r.pairs, own, strict=True) if kept is None], r.ledger)
            for r, own in zip(requests, known, strict=True)
        ]
        bought: list[Answer] = []
        for request, answers in zip(missing, self._compare(missing), strict=True):
            bought += answers
            for pair, answer in zip(request.pairs, answers, strict=True):
                if isinstance(answer, float):
                    asked = AskedPair(*pair, request.ledger)
                    self._distance_store(asked).put(asked.key, answer)
        rest = iter(bought)
        return [[next(rest) if kept is None else kept for kept in own] for own in known]

    def _kept(self, asked: AskedPair) -> float | None:
        if not isinstance(stored := self._distance_store(asked).get(asked.key), float | int):
            return None
        self._caller.count_cache_hit(asked.ledger)
        return float(stored)

    def _distance_store(self, asked: AskedPair) -> AnswerStore:
        retentions = {asked.a.retention, asked.b.retention}
        is_wanted = Retention.DISTANCES in retentions and Retention.NOTHING not in retentions
        return (
            self._stores.answers(self.provider) if is_wanted and self.provider.stored else NoStore()
        )

    def _compare(self, requests: Sequence[Batch]) -> list[list[Answer]]:
        stopped = self._embed((f, r.ledger) for r in requests for pair in r.pairs for f in pair)
        pairs = [pair for request in requests for pair in request.pairs]
        answers = itertools.chain.from_iterable(
            self._distances(pairs[start : start + _PAIRS_AT_ONCE], stopped)
            for start in range(0, len(pairs), _PAIRS_AT_ONCE)
        )
        return [list(itertools.islice(answers, len(request.pairs))) for request in requests]

    def recall(self, face: Face, ledger: Ledger) -> bool:
        """Whether the face has its embedding, or can have it without a call."""
        held = face.embeddings.get(self._slot)
        if held and self._length.fits(face, held):
            if self._note_use(face, Ledger()) and held is not _UNREADABLE:
                self._store(face).put(embedding_key(face), encoded(held))
            return True
        stored = stored_embedding(self._store(face), face)
        is_sound = stored is not None and self._length.fits(face, stored)
        is_counted = any(self._note_use(face, ledger if is_sound else Ledger()).values())
        if not (stored and is_sound):
            return False
        face.embeddings[self._slot] = stored
        if not self.is_provider:
            ledger.add(guide_cache_hits=1)
        elif not is_counted:
            self._caller.count_cache_hit(ledger)
        return True

    def _note_use(self, face: Face, ledger: Ledger) -> dict[str, bool]:
        if not (self.is_provider and self._stores.is_transcribing):
            return {}
        return self._stores.count_calls(self.provider, [([embedding_key(face)], ledger)])

    def keep(self, face: Face, embedding: Embedding, ledger: Ledger) -> None:
        """Count and store an embedding that has just been computed."""
        if self.is_provider:
            self._caller.count_call(ledger)
        else:
            ledger.add(guide_embeddings=1)
        if not self._length.learn(face, embedding):
            raise self._uneven()
        face.embeddings[self._slot] = embedding
        self._store(face).put(embedding_key(face), encoded(embedding))

    def _embed(self, wanted: Iterable[tuple[Face, Ledger]]) -> dict[Face, CapSpent]:
        """Give each face its embedding, and return those for which a cap allowed no call."""
        stopped: dict[Face, CapSpent] = {}
        if self.provider.rows_are_vectors:
            return stopped

        def buy(face: Face, ledger: Ledger) -> None:
            try:
                self._buy(face, ledger)
            except BudgetSpent as spent:
                stopped[face] = CapSpent(str(spent))

        faces: dict[Face, Ledger] = {}
        for face, ledger in wanted:
            faces.setdefault(face, ledger)
        missing = {face: ledger for face, ledger in faces.items() if not self.recall(face, ledger)}
        length = self._length.value
        self._caller.run_all([partial(buy, *each) for each in missing.items()])
        if length and length != self._length.value:  # so the first stored vector was damaged
            return self._embed(faces.items())
        return stopped

    def _buy(self, face: Face, ledger: Ledger) -> None:
        if self.provider.stored:
            self._stores.check_may_compute(f"the embedding of {face.id}")
        with self._locks.hold(face.key), self._store(face).lock(embedding_key(face)):
            if self.recall(face, ledger):
                return
            try:
                request = partial(checked_embedding, self.provider, face)
                self.keep(face, self._caller.call(request, ledger), ledger)
            except FaceGone:
                face.embeddings[self._slot] = _UNREADABLE

    def _distances(self, pairs: Sequence[Pair], stopped: dict[Face, CapSpent]) -> list[Answer]:
        faults: list[Faceless | CapSpent | None] = [None] * len(pairs)
        if not self.provider.rows_are_vectors:
            faults = [stopped.get(a) or stopped.get(b) or self._faceless(a, b) for a, b in pairs]
        sound = [f for pair, fault in zip(pairs, faults, strict=True) if not fault for f in pair]
        rows = self._rows(sound) if sound else np.empty((0, 1))
        distances = iter(self._metric.along(rows[::2], rows[1::2]).tolist())
        return [fault or next(distances) for fault in faults]

    def _faceless(self, *faces: Face) -> Faceless | None:
        if not (unseen := tuple(f for f in faces if not f.embeddings[self._slot].vector.size)):
            return None
        if unseen[0].embeddings[self._slot] is _UNREADABLE:
            return Faceless(unseen, "the file changed or vanished after it was read", True)
        return Faceless(unseen, f"{self.provider.name} found no face")

    def _rows(self, faces: Sequence[Face]) -> Floats:
        if self.provider.rows_are_vectors:
            return self._metric.prepare(self.provider.embed_all(faces))
        try:
            rows = np.array([face.embeddings[self._slot].vector for face in faces])
        except ValueError:
            raise self._uneven() from None
        return self._metric.prepare(rows)

    def _uneven(self) -> ProviderError:
        return ProviderError(f"{self.provider.name} gave vectors of different lengths")

    def _store(self, face: Face) -> AnswerStore:
        if not self.provider.stored:
            return NoStore()
        cached = CACHED_BY_RETENTION[face.retention]
        return self._stores.answers(self.provider, cached=cached, recorded=self.is_provider)

    @cached_property
    def _slot(self) -> str:
        """Where a face holds this embedder's vector. Equal embedders share it."""
        return self.provider.fingerprint() or self._own_slot


@dataclass(frozen=True)
class CountedEmbeddings:
    """Lets a reader embed faces while it has their pixels, with each one counted at once."""

    vectors: EmbeddingSource
    ledger: Ledger

    @property
    def provider(self) -> Embedder:
        return self.vectors.provider

    def recall(self, face: Face) -> bool:
        return self.vectors.recall(face, self.ledger)

    def keep(self, face: Face, embedding: Embedding) -> None:
        self.vectors.keep(face, embedding, self.ledger)
        if self.vectors.is_provider:
            self.ledger.add(provider_seconds=embedding.seconds)
