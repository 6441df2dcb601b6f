"""Asks a provider one thing, and lets no impossible answer through to a store."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from owca_plugin.errors import FaceGone, NoFace, OwcaError, ProviderError
from owca_plugin.face import Embedding, Face
from owca_plugin.plugins.contracts import Comparer, Component, Embedder


def checked_distance(provider: Comparer, a: Face, b: Face) -> float:
    with blaming(provider):
        return _possible(provider, float(provider.compare(a, b)), a, b)


def checked_distances(provider: Comparer, face: Face, others: Sequence[Face]) -> list[float | None]:
    """One call's distance from `face` to each of `others`, or None where it gave no score."""
    with blaming(provider):
        distances = list(provider.compare_many(face, others))
        if len(distances) != len(others):
            raise ProviderError(
                f"{provider.name} gave {len(distances)} distances for {len(others)} faces"
            )
        return [
            None if distance is None else _possible(provider, float(distance), face, other)
            for distance, other in zip(distances, others, strict=True)
        ]


def _possible(provider: Comparer, distance: float, a: Face, b: Face) -> float:
    if not (math.isfinite(distance) and 0 <= distance <= provider.max_distance):
        raise ProviderError(
            f"{provider.name} gave the distance {distance} for {a.id} and {b.id}; "
            f"its distances must be finite and lie from 0 to {provider.max_distance:g}"
        )
    return distance


def checked_embedding(provider: Embedder, face: Face) -> Embedding:
    started = time.perf_counter()
    try:
        with blaming(provider):
            vector = np.array(provider.embed(face), np.float32).ravel()
    except FaceGone:
        raise
    except NoFace:
        return Embedding(np.empty(0), True, time.perf_counter() - started)
    if not np.isfinite(vector).all() or (provider.metric == "cosine" and not vector.any()):
        raise ProviderError(f"{provider.name} gave a zero or non-finite vector for {face.id}")
    return Embedding(vector, provider.trusts(vector), time.perf_counter() - started)


@contextmanager
def blaming(component: Component) -> Iterator[None]:
    """Name the component in any error that isn't already one of ours."""
    try:
        yield
    except OwcaError:
        raise
    except Exception as error:
        words = component.redacted(str(error))
        cause = error if words == str(error) else None  # a traceback would show the key again
        raise ProviderError(f"{component.name} failed: {type(error).__name__}: {words}") from cause
