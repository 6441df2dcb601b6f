"""Tracks and groups as vectors. Each is summed up by the mean of its faces and their spread."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from owca_plugin.face import Floats, Ints
from owca_plugin.guide.vectors import ROWS_AT_ONCE, Vectors, slices

_TILE = 256


@dataclass
class Prototypes:
    """A row for each track or group."""

    means: Vectors
    spreads: Floats
    """The mean squared length from the mean to the faces."""
    sizes: Floats
    """The number of tracks. A long track counts no more than a photo."""

    @classmethod
    def of_rows(cls, rows: Vectors) -> Prototypes:
        return cls(rows, np.zeros(len(rows), rows.dtype), np.ones(len(rows), rows.dtype))

    def take(self, indices: Ints) -> Prototypes:
        return Prototypes(self.means[indices], self.spreads[indices], self.sizes[indices])

    def pooled(self, indices: Ints, labels: Ints) -> Prototypes:
        """The rows at `indices`, pooled by their labels, which count from 0 without a gap."""
        sizes = np.bincount(labels, self.sizes[indices]).astype(self.sizes.dtype)
        shares = self.sizes[indices] / sizes[labels]
        means = self.means.sums(indices, shares, labels)
        squares = self.spreads[indices]
        for part in slices(len(indices)):
            gaps = self.means[indices[part]] - means[labels[part]]
            squares[part] += gaps.squared_lengths()
        spreads = np.bincount(labels, shares * squares).astype(sizes.dtype)
        return Prototypes(means, spreads, sizes)

    def centres(self, indices: Ints) -> Vectors:
        """The prototypes themselves: the means, in the form that the metric compares."""
        centres = self.means[indices]
        for part in slices(len(indices)):
            centres[part] = centres[part].prepared()
        return centres

    def to_centres(self, indices: Ints, centres: Vectors) -> Floats:
        """The mean distance from each one's faces to the same row of `centres`."""
        gaps = self.means[indices] - centres
        return centres.metric.from_squared_lengths(gaps.squared_lengths() + self.spreads[indices])

    def along(self, a: Ints, b: Ints) -> Floats:
        """The proximity of each pair: from the smaller one's faces to the larger's prototype.

        For two photos this is their distance. A prototype of many faces has lost their noise, so
        it draws in its person's hard pictures, and strangers hardly more than one photo does.
        """
        ranks = self._ranks()
        distances = np.empty(len(a), self.means.dtype)
        for part in slices(len(a)):
            pair = np.array([a[part], b[part]])
            smaller, larger = np.where(ranks[pair[0]] <= ranks[pair[1]], pair, pair[::-1])
            distances[part] = self.to_centres(smaller, self.centres(larger))
        return distances

    def between(self) -> Floats:
        """The same for all pairs, as a matrix."""
        ranks, distances = self._ranks(), self._from_faces(slice(None), slice(None))
        return np.where(ranks[:, None] <= ranks, distances, distances.T)

    def nearest_pairs(self, count: int) -> Floats:
        """The `count` least proximities, with each pair taken once, in ascending order."""
        ordered = self.take(self._ranks().argsort(kind="stable"))
        least, bound = np.empty(0, self.means.dtype), np.inf
        for start in range(0, len(self.sizes), _TILE):
            tile = ordered._from_faces(slice(start, start + _TILE), slice(start, None))
            tile[:, : len(tile)][np.tri(len(tile), dtype=bool)] = np.inf
            least = np.concatenate([least, tile[tile < bound]])
            if len(least) > count:
                least = np.partition(least, count - 1)[:count]
                bound = least[-1]
        return np.sort(least)

    def _from_faces(self, rows: slice, columns: slice) -> Floats:
        origin = self.means[:1]  # far from the origin, squares lose digits
        means, centres = self.means[rows] - origin, self.means[columns].prepared() - origin
        squares = means.products(centres)
        squares *= -2
        squares += centres.squared_lengths()
        squares += (means.squared_lengths() + self.spreads[rows])[:, None]
        return means.metric.from_squared_lengths(squares)

    def to_the_rest(self, labels: Ints) -> Floats:
        """From each row to the prototype of the others with its label, or 0 if there are none."""
        pooled, distances = self.pooled(np.arange(len(labels)), labels), np.zeros(len(labels))
        in_company = np.flatnonzero(pooled.sizes[labels] > 1)
        for part in slices(len(in_company)):
            indices = in_company[part]
            means, sizes = pooled.means[labels[indices]], pooled.sizes[labels[indices]]
            rest = means + (means - self.means[indices]) / (sizes - 1)
            distances[indices] = self.to_centres(indices, rest.prepared())
        return distances

    def _ranks(self) -> Floats:
        """Which is the larger. Of two with as many tracks, it is the one that varies more."""
        return np.asarray(self.sizes.astype(float) + self.spreads / (1 + self.spreads))


class Members(NamedTuple):
    """The items that have each label, as runs of one array."""

    items: Ints
    starts: Ints
    counts: Ints

    @classmethod
    def by(cls, labels: Ints, count: int = 0) -> Members:
        counts = np.bincount(labels, minlength=count)
        return cls(labels.argsort(kind="stable"), counts.cumsum() - counts, counts)

    def of(self, labels: Ints) -> tuple[Ints, Ints]:
        """All the items of these labels, and for each the index of its label in `labels`."""
        counts = self.counts[labels]
        indices = np.repeat(np.arange(len(labels)), counts)
        shifts = self.starts[labels] - (counts.cumsum() - counts)
        return self.items[np.arange(len(indices)) + shifts[indices]], indices

    def of_one(self, label: int) -> Ints:
        return self.items[self.starts[label] : self.starts[label] + self.counts[label]]


class TrackVectors:
    """The vectors of all the faces, track after track."""

    def __init__(self, rows: Vectors, lengths: Ints) -> None:
        self.rows, self.lengths = rows, lengths
        self.owners = np.repeat(np.arange(len(lengths)), lengths)
        """The track of each face."""
        self.prototypes = Prototypes.of_rows(rows)
        if len(rows) > len(lengths):
            self.prototypes = self.prototypes.pooled(np.arange(len(rows)), self.owners)
            self.prototypes.sizes[:] = 1

    def __len__(self) -> int:
        return len(self.lengths)

    def take(self, tracks: Ints) -> TrackVectors:
        faces, _ = Members.by(self.owners).of(tracks)
        return TrackVectors(self.rows[faces], self.lengths[tracks])

    def distances(self, a: Ints, b: Ints) -> Floats:
        """Between pairs of faces."""
        distances = np.empty(len(a), self.rows.dtype)
        for part in slices(len(a)):
            distances[part] = self.rows[a[part]].along(self.rows[b[part]])
        return distances

    def nearest_faces(self, faces: Members, labels: Ints, rows: Vectors, targets: Ints) -> Ints:
        """For each of `labels`, which of its faces is nearest to the row that `targets` names."""
        nearest = faces.items[faces.starts[labels]]
        undecided = np.flatnonzero(faces.counts[labels] > 1)
        batches = faces.counts[labels[undecided]].cumsum() // ROWS_AT_ONCE
        for asked in np.split(undecided, np.flatnonzero(np.diff(batches)) + 1):
            candidates, indices = faces.of(labels[asked])
            distances = self.rows[candidates].along(rows[targets[asked][indices]])
            nearest[asked] = candidates[_least_of_each(indices, distances)]
        return nearest


def _least_of_each(labels: Ints, values: Floats) -> Ints:
    """The index of the least value of each label, in the order of the labels."""
    order = np.lexsort((values, labels))
    return order[np.flatnonzero(np.diff(labels[order], prepend=-1))]
