"""How an embedding is written in a store."""

from __future__ import annotations

import base64

import numpy as np

from owca_plugin.face import Embedding, Face, digest
from owca_plugin.oracle.stores.answer_store import AnswerStore


def embedding_key(face: Face) -> str:
    """Two looks at a face may agree on its box, and so on its key, but not on its landmarks."""
    if not face.landmarks:
        return face.key
    return f"{face.key}/{digest(np.array(face.landmarks, '<f8').tobytes())[:8]}"


def is_embedding(answer: object) -> bool:
    return isinstance(answer, str) and answer.startswith(("+", "-"))


def stored_embedding(store: AnswerStore, face: Face) -> Embedding | None:
    """None if it is missing or damaged, so that it is computed again."""
    text = store.get(embedding_key(face))
    if text is None and face.landmarks:
        # Older caches and recordings tell a face's looks apart by the sum of the landmarks.
        text = store.get(f"{face.key}/{sum(face.landmarks):.2f}")
    return decoded(text) if isinstance(text, str) and is_embedding(text) else None


def decoded(text: str) -> Embedding | None:
    """None if the text is damaged."""
    try:
        vector = np.frombuffer(base64.b64decode(text[1:], validate=True), "<f4")
    except ValueError:
        return None
    return Embedding(vector, trusted=text[:1] == "+") if np.isfinite(vector).all() else None


def encoded(embedding: Embedding) -> str:
    """`+` or `-` for trusted or not, then little-endian float32s in base64."""
    values = base64.b64encode(embedding.vector.astype("<f4").tobytes()).decode()
    return ("+" if embedding.trusted else "-") + values
