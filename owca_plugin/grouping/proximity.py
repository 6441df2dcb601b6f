"""How far apart tracks are: the paper's Eq. 3, and a robust measure that needs no full matrix."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol, TypeAlias

import numpy as np

from owca_plugin.errors import InputError
from owca_plugin.face import Floats, Ints
from owca_plugin.geometry.metrics import highest
from owca_plugin.grouping.space import Space

Group: TypeAlias = list[int]

_MOST_VIEWS = 16
_LEAST_SHARE = 0.8
"""Of the overall distance. One shared view, as in a cross-fade, can't join tracks alone."""
_CELLS = 8_000_000
"""The most values in any one intermediate matrix."""


class Proximity(Protocol):
    def between(self, rows: Sequence[int], columns: Sequence[int]) -> Floats: ...

    def nearest(
        self, sources: list[Group], targets: list[Group], count: int
    ) -> tuple[Ints, Floats]:
        """For each source, the targets that are closest on average, and how close."""


class Matrix:
    """Proximities that are all at hand."""

    def __init__(self, values: Floats) -> None:
        self.values = values

    def between(self, rows: Sequence[int], columns: Sequence[int]) -> Floats:
        return self.values[np.array(rows)[:, None], columns]

    def nearest(
        self, sources: list[Group], targets: list[Group], count: int
    ) -> tuple[Ints, Floats]:
        places, best = highest(-_means(_means(self.values, targets).T, sources), count)
        return places, -best


class Robust:
    """The mean of two distances: between two tracks' nearest views, and between all their faces.

    The first joins tracks that overlap in pose. The second keeps long tracks of strangers apart,
    which have more chances of a near pair, so one threshold serves photos and videos.
    """

    def __init__(self, space: Space) -> None:
        self._metric, self._points = space.metric, space.points
        self._squares = np.vecdot(space.points, space.points)
        ends = np.cumsum(space.counts).tolist()
        tracks = [list(range(end - n, end)) for end, n in zip(ends, space.counts, strict=True)]
        self._means = _means(space.points, tracks)
        self._mean_squares = _means(self._squares[:, None], tracks)[:, 0]
        area_of = {
            p: area for area, members in enumerate(space.tessellation.areas) for p in members
        }
        self.computed = 0
        """How many distances between tracks or groups it has worked out."""
        self._views = [_views(points, area_of) for points in tracks]

    def between(self, rows: Sequence[int], columns: Sequence[int]) -> Floats:
        column_views = [self._views[column] for column in columns]
        step = max(1, _CELLS // (_MOST_VIEWS * sum(map(len, column_views))))
        if len(rows) > step:
            starts = range(0, len(rows), step)
            return np.vstack(
                [self.between(rows[start : start + step], columns) for start in starts]
            )
        self.computed += len(rows) * len(columns)
        means, squares = self._means, self._mean_squares
        overall = self._distances(means[rows], squares[rows], means[columns], squares[columns])
        a, row_starts = _flatten([self._views[row] for row in rows])
        b, column_starts = _flatten(column_views)
        if len(a) == len(rows) and len(b) == len(columns):
            return overall
        views = self._distances(
            self._points[a], self._squares[a], self._points[b], self._squares[b]
        )
        nearest = np.minimum.reduceat(np.minimum.reduceat(views, row_starts), column_starts, axis=1)
        return np.asarray(np.maximum((nearest + overall) / 2, _LEAST_SHARE * overall))

    def nearest(
        self, sources: list[Group], targets: list[Group], count: int
    ) -> tuple[Ints, Floats]:
        a, b = _means(self._means, sources), _means(self._means, targets)
        a_squares, b_squares = (_means(self._mean_squares[:, None], g) for g in (sources, targets))
        self.computed += len(a) * len(b)
        step, found = max(1, _CELLS // len(b)), []
        for start in range(0, len(a), step):
            closeness = a[start : start + step] @ b.T
            closeness -= b_squares.T / 2
            found.append(highest(closeness, count))
        places, best = (np.vstack(part) for part in zip(*found, strict=True))
        return places, self._metric.from_squared_lengths(a_squares - 2 * best)

    def _distances(self, a: Floats, a_squares: Floats, b: Floats, b_squares: Floats) -> Floats:
        return self._metric.from_squared_lengths(a_squares[:, None] + b_squares - 2 * (a @ b.T))


def mahalanobis(memberships: Floats) -> Floats:
    """Eq. 3, from matrix A."""
    tracks, areas = memberships.shape
    centred = memberships - memberships.mean(axis=0)
    if not areas or np.linalg.matrix_rank(centred) >= tracks - 1:
        raise InputError(
            f"the paper's Eq. 3 is degenerate for {tracks} tracks in {areas} shared areas: it puts "
            "all pairs equally far apart. Use more tracks, another --radius, or --proximity robust"
        )
    products = centred @ np.linalg.pinv(centred.T @ centred / tracks, hermitian=True) @ centred.T
    squares = products.diagonal()
    return np.asarray(np.maximum(squares[:, None] + squares - 2 * products, 0))


def attraction(proximities: Floats, sigma: float) -> Floats:
    """Eq. 5: from about 0.86 for the same view, through 0 at σ, to -1 from 2σ on."""
    scaled = np.minimum(proximities / max(sigma, 1e-12), 2)
    weights = np.exp(-(scaled**2) / 2) - np.exp(-((scaled - 2) ** 2) / 2)
    return np.where(scaled < 2, weights, -1)


def affinity(proximities: Floats, sigma: float) -> Floats:
    """Eq. 4, which has no repulsion. It is cut to 0 where Eq. 5 turns negative."""
    scaled = proximities / max(sigma, 1e-12)
    return np.where(scaled < 1, np.exp(-(scaled**2) / 2), 0)


def _views(points: list[int], area_of: dict[int, int]) -> list[int]:
    """A long track is stood for by one face from each area that it visits, then by a spread."""
    if len(points) <= _MOST_VIEWS:
        return points
    one_an_area = {area_of[point]: point for point in points}.values()
    spread = points[:: len(points) // _MOST_VIEWS]
    return list(dict.fromkeys([*one_an_area, *spread]))[:_MOST_VIEWS]


def _flatten(groups: list[Group]) -> tuple[list[int], list[int]]:
    members: list[int] = []
    starts = []
    for group in groups:
        starts.append(len(members))
        members += group
    return members, starts


def _means(rows: Floats, groups: list[Group]) -> Floats:
    members, starts = _flatten(groups)
    if len(members) == len(groups):
        return rows[members]
    sizes = np.diff([*starts, len(members)]).astype(rows.dtype)
    return np.asarray(np.add.reduceat(rows[members], starts) / sizes[:, None])
