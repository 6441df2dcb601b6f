"""Distances from a provider that embeds. Each face is embedded once."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from owca_plugin.errors import FaceGone, NoFace, ProviderError
from owca_plugin.face import Embedding, Face, Floats
from owca_plugin.forks import KeyedLocks
from owca_plugin.oracle.block import Block, Pair, Question
from owca_plugin.oracle.caller import Caller
from owca_plugin.oracle.ledger import Ledger
from owca_plugin.oracle.metrics import METRICS
from owca_plugin.plugins.answers import checked_embedding
from owca_plugin.plugins.contracts import Embedder
from owca_plugin.stores.embeddings import Embeddings
from owca_plugin.stores.stores import Stores


class Vectors:
    def __init__(self, provider: Embedder, stores: Stores, caller: Caller, *, recorded: bool):
        self.provider = provider
        self.is_direct = provider.free and not provider.reads_pixels
        """Whether vectors are made as they are needed, and held nowhere."""
        self.metric = METRICS[provider.metric]
        self.embeddings = Embeddings(provider, stores, recorded=recorded)
        self._stores, self._caller = stores, caller
        self._locks = KeyedLocks()

    def matrix(self, faces: Sequence[Face]) -> Floats:
        """A row for each face, ready for the metric. The faces must have been through `embed`."""
        if self.is_direct:
            return self.metric.prepare(self.provider.embed_all(faces))
        try:
            rows = np.array([self._held(face).vector for face in faces])
        except ValueError:
            raise ProviderError(f"{self.provider.name} gave vectors of different lengths") from None
        return self.metric.prepare(rows)

    def embed(self, faces: Sequence[Face], ledger: Ledger) -> dict[str, str]:
        """See that each face has its embedding, and return the keys of those with no face."""
        if self.is_direct:
            return {}
        missing = [face for face in faces if not self.embeddings.recall(face)]
        self._caller.run_all([partial(self._buy, face, ledger) for face in missing])
        faceless = {}
        for face in faces:
            embedding = self._held(face)
            if not embedding.counted:
                embedding.counted = True
                if embedding.seconds is None:
                    ledger.add(cache_hits=1)
                else:
                    ledger.add(calls=1, provider_seconds=embedding.seconds)
            if not embedding.vector.size:
                faceless[face.key] = f"{self.provider.name} found no face"
        return faceless

    def trusts(self, face: Face) -> bool:
        embedding = None if self.is_direct else self.embeddings.recall(face)
        return embedding is None or embedding.trusted

    def distance(self, a: Face, b: Face, ledger: Ledger) -> float:
        if faceless := self.embed([a, b], ledger):
            faces = tuple(face for face in (a, b) if face.key in faceless)
            raise NoFace(faceless[faces[0].key], faces=faces)
        return self._along([(a, b)])[0]

    def measure(self, questions: Sequence[Question]) -> list[list[float]]:
        return [self._measure(block, pairs) for block, pairs in questions]

    def _measure(self, block: Block, pairs: Sequence[Pair]) -> list[float]:
        block.faceless |= self.embed([face for pair in pairs for face in pair], block.ledger)
        if not block.faceless:
            return self._along(pairs)
        sound = [a.key not in block.faceless and b.key not in block.faceless for a, b in pairs]
        distances = iter(self._along([pair for pair, ok in zip(pairs, sound, strict=True) if ok]))
        return [next(distances) if ok else math.inf for ok in sound]

    def _along(self, pairs: Sequence[Pair]) -> list[float]:
        if not pairs:
            return []
        rows = self.matrix([face for pair in pairs for face in pair])
        distances: list[float] = self.metric.along(rows[::2], rows[1::2]).tolist()
        return distances

    def _held(self, face: Face) -> Embedding:
        embedding = self.embeddings.recall(face)
        assert embedding
        return embedding

    def _buy(self, face: Face, ledger: Ledger) -> None:
        if self.provider.stored:
            self._stores.refuse_if_replaying(f"the embedding of {face.id}")
        with self._locks.hold(face.key):
            if self.embeddings.recall(face):
                return
            try:
                embedding = self._caller.call(
                    partial(checked_embedding, self.provider, face), ledger
                )
            except FaceGone:
                self.embeddings.hold(face, Embedding(np.empty(0), True, counted=True))
                return
            except NoFace:
                embedding = Embedding(np.empty(0), True)
            embedding.counted = True
            ledger.add(calls=1)
            self.embeddings.keep(face, embedding)
