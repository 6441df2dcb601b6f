"""How an embedding is written on a shelf."""

from __future__ import annotations

import base64

import numpy as np

from owca_plugin.face import Embedding, Face


def embedding_key(face: Face) -> str:
    """Two detectors may agree on a box, and so on the face's key, but not on the landmarks."""
    return f"{face.key}/{sum(face.landmarks):.2f}" if face.landmarks else face.key


def encoded(embedding: Embedding) -> str:
    """`+` or `-` for trusted or not, then little-endian float32s in base64."""
    values = base64.b64encode(embedding.vector.astype("<f4").tobytes()).decode()
    return ("+" if embedding.trusted else "-") + values


def decoded(text: str) -> Embedding:
    return Embedding(np.frombuffer(base64.b64decode(text[1:]), "<f4"), trusted=text[0] == "+")
