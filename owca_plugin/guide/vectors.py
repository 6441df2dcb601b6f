"""The guide's vectors, in a form that counts every distance taken between them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from owca_plugin.face import Face, Floats, Ints
from owca_plugin.guide.metrics import Metric

ROWS_AT_ONCE = 1024
_RECORDED_DECIMALS = 4


def slices(count: int) -> Iterator[slice]:
    """Cuts long work into parts that fit the processor's cache, so no large matrix is copied."""
    return (slice(start, start + ROWS_AT_ONCE) for start in range(0, count, ROWS_AT_ONCE))


@dataclass(slots=True)
class DistanceCount:
    """How many distances have been taken between the vectors of one `Rank`."""

    total: int = 0


class Vectors:
    """Rows that can be picked, added and scaled like an array's, but whose values can't be read.

    The only numbers that come out are distances, and each is counted, so the ledger misses none.
    """

    __slots__ = ("_count", "_rows", "metric")

    def __init__(self, rows: Floats, metric: Metric, count: DistanceCount) -> None:
        self._rows, self.metric, self._count = rows, metric, count

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, indices: Any) -> Vectors:
        return self._like(self._rows[indices])

    def __setitem__(self, indices: Any, other: Vectors) -> None:
        self._rows[indices] = other._rows

    def __add__(self, other: Vectors) -> Vectors:
        return self._like(self._rows + other._rows)

    def __sub__(self, other: Vectors) -> Vectors:
        return self._like(self._rows - other._rows)

    def __truediv__(self, divisors: Floats) -> Vectors:
        """Divide each row by its own number."""
        return self._like(self._rows / divisors[:, None])

    def __array__(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise TypeError("the guide's vectors give only distances, so that all of them are counted")

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._rows.dtype

    def copy(self) -> Vectors:
        return self._like(self._rows.copy())

    def mean(self) -> Vectors:
        """One row, the mean of these."""
        return self._like(self._rows.mean(axis=0, keepdims=True))

    def weighted_sums(self, weights: Any) -> Vectors:
        """A row for each row of `weights`."""
        return self._like(weights @ self._rows)

    def sums(self, indices: Ints, weights: Floats, labels: Ints) -> Vectors:
        """A row for each label: the weighted sum of those of these rows that have it."""
        width = self._rows.shape[1]
        sums = np.zeros((labels.max(initial=-1) + 1, width), self.dtype)
        for part in slices(len(indices)):
            cells = labels[part, None] * width + np.arange(width)  # flat, which is far quicker
            values = self._rows[indices[part]] * weights[part, None]
            np.add.at(sums.reshape(-1), cells.ravel(), values.ravel())
        return self._like(sums)

    def prepared(self) -> Vectors:
        """In the form that the metric compares. For cosines, a mean gets unit length again."""
        return self._like(self.metric.prepare(self._rows))

    def along(self, others: Vectors) -> Floats:
        """The distance from each row to the same row of `others`."""
        return self._counted(self.metric.along(self._rows, others._rows))

    def between(self, others: Vectors) -> Floats:
        """The distances, with a row for each of these and a column for each of `others`."""
        return self.metric.distance(self.closeness(others))

    def closeness(self, others: Vectors) -> Floats:
        """As `between`, but cheaper: higher is closer, and the metric turns it into distances."""
        return self._counted(self.metric.closeness(self._rows, others._rows))

    def products(self, others: Vectors) -> Floats:
        """The matrix of dot products, each of which is as good as a distance."""
        return self._counted(self._rows @ others._rows.T)

    def squared_lengths(self) -> Floats:
        """For the difference of two sets of rows, their squared distances in space."""
        return self._counted(np.vecdot(self._rows, self._rows))

    def _counted(self, distances: Floats) -> Floats:
        self._count.total += distances.size
        return distances

    def _like(self, rows: Floats) -> Vectors:
        return Vectors(rows, self.metric, self._count)


@dataclass(slots=True)
class Space:
    """The guide's vectors, as a `Rank` sees them."""

    vectors: Callable[[Sequence[Face]], Vectors]
    """Gives a row for each face. The faces must have been through `Embed`."""
    is_recorded: bool

    def between(self, a: Sequence[Face], b: Sequence[Face]) -> Floats:
        rows = self.vectors(a)
        return self.rounded(rows.between(rows if b is a else self.vectors(b)))

    def rounded(self, distances: Floats) -> Floats:
        """Cut to what a recording would hold, so that a replay decides exactly as a live run."""
        return distances.astype(float).round(_RECORDED_DECIMALS) if self.is_recorded else distances
