"""Distances between vectors, as matrix products."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod

import numpy as np

from owca_plugin.face import Floats


class Metric(ABC):
    """A way to measure vectors."""

    @abstractmethod
    def prepare(self, vectors: Floats) -> Floats:
        """The form that the other methods take."""

    @abstractmethod
    def along(self, a: Floats, b: Floats) -> Floats:
        """From each row of `a` to the same row of `b`."""

    @abstractmethod
    def closeness(self, a: Floats, b: Floats) -> Floats:
        """A matrix that is cheap to make, and higher where rows are closer."""

    @abstractmethod
    def distance(self, closeness: Floats) -> Floats: ...

    @abstractmethod
    def length(self, distance: float) -> float:
        """How far apart in space two prepared rows lie, at this distance."""

    @abstractmethod
    def from_squared_lengths(self, squares: Floats) -> Floats: ...

    def between(self, a: Floats, b: Floats) -> Floats:
        return self.distance(self.closeness(a, b))


class Cosine(Metric):
    """(1 - cosine) / 2."""

    def length(self, distance: float) -> float:
        return 2 * math.sqrt(distance)

    def from_squared_lengths(self, squares: Floats) -> Floats:
        return np.maximum(squares, 0) / 4

    def prepare(self, vectors: Floats) -> Floats:
        vectors = vectors.astype(np.float32, copy=False)
        lengths = np.sqrt(np.vecdot(vectors, vectors))[:, None]
        return np.asarray(vectors / np.maximum(lengths, 1e-30))

    def along(self, a: Floats, b: Floats) -> Floats:
        gaps = a - b  # exactly 0 for equal rows, which 1 - a·b is not
        return np.asarray(np.minimum(np.vecdot(gaps, gaps) / 4, 1))

    def closeness(self, a: Floats, b: Floats) -> Floats:
        if len(a) <= 3 and len(b) > 3000:
            # This wakes no BLAS threads, which would spin while the next picture is read.
            return np.asarray(np.vecdot(a[:, None], b))
        return a @ b.T

    def distance(self, closeness: Floats) -> Floats:
        return np.maximum(0.5 - closeness / 2, 0)


class Euclidean(Metric):
    """The straight line between two points."""

    def length(self, distance: float) -> float:
        return distance

    def from_squared_lengths(self, squares: Floats) -> Floats:
        return np.sqrt(np.maximum(squares, 0))

    def prepare(self, vectors: Floats) -> Floats:
        return vectors.astype(float, copy=False)

    def along(self, a: Floats, b: Floats) -> Floats:
        return np.asarray(np.linalg.norm(a - b, axis=1))

    def closeness(self, a: Floats, b: Floats) -> Floats:
        a, b = a - a[0], b - a[0]  # far from the origin, the sum below would lose its digits
        return np.asarray(2 * a @ b.T - np.vecdot(a, a)[:, None] - np.vecdot(b, b))

    def distance(self, closeness: Floats) -> Floats:
        return np.sqrt(np.maximum(-closeness, 0))


METRICS: dict[str, Metric] = {"cosine": Cosine(), "euclidean": Euclidean()}
