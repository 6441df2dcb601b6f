"""One provider's embeddings: on the faces themselves, with a shelf behind them."""

from __future__ import annotations

import base64
import uuid
from functools import cached_property

import numpy as np

from owca_plugin.face import Embedding, Face
from owca_plugin.plugins.contracts import Embedder
from owca_plugin.stores.shelf import NoShelf, Shelf
from owca_plugin.stores.stores import Stores


class Embeddings:
    def __init__(self, provider: Embedder, stores: Stores, *, recorded: bool = True) -> None:
        self.provider = provider
        self._stores, self._recorded = stores, recorded
        self._own_slot = uuid.uuid4().hex

    def recall(self, face: Face) -> Embedding | None:
        if face.embeddings and (held := face.embeddings.get(self._slot)):
            return held
        answer = self._shelf.get(_key(face))
        if not isinstance(answer, str):
            return None
        vector = np.frombuffer(base64.b64decode(answer[1:]), "<f4")
        replayed = 0.0 if self._stores.replay else None
        return self.hold(face, Embedding(vector, answer[0] == "+", seconds=replayed))

    def keep(self, face: Face, embedding: Embedding) -> Embedding:
        """Stored as `+` or `-` for trusted or not, then little-endian float32s in base64."""
        values = base64.b64encode(embedding.vector.astype("<f4").tobytes()).decode()
        self._shelf.put(_key(face), ("+" if embedding.trusted else "-") + values)
        return self.hold(face, embedding)

    def hold(self, face: Face, embedding: Embedding) -> Embedding:
        if face.embeddings is None:
            face.embeddings = {}
        face.embeddings[self._slot] = embedding
        return embedding

    @cached_property
    def _slot(self) -> str:
        # With a recording, every answer has to pass through its shelf.
        shared = not (self._stores.replay or self._stores.recording)
        return (shared and self.provider.fingerprint()) or self._own_slot

    @cached_property
    def _shelf(self) -> Shelf:
        if not self.provider.stored:
            return NoShelf()
        return self._stores.shelf(self.provider, recorded=self._recorded)


def _key(face: Face) -> str:
    """Two detectors may agree on a box, and so on the face's key, but not on the landmarks."""
    return f"{face.key}/{sum(face.landmarks):.2f}" if face.landmarks else face.key
