"""Section 2.1 of VQ-faces: divides face space into areas of radius R as faces arrive."""

from __future__ import annotations

import numpy as np

from owca_plugin.face import Floats

_CHUNK = 128


class Tessellation:
    """Every point lies within `radius` of its area's centroid, which is the area's VQ-face."""

    def __init__(self, radius: float) -> None:
        self.radius = radius
        self.areas: list[list[int]] = []
        self._points: Floats = np.empty((0, 0))
        self._centroids: Floats = np.empty((0, 0))
        self._spans: list[float] = []  # no member is farther than this from its centroid
        self._moved: dict[int, None] = {}

    def extend(self, points: Floats) -> None:
        """`points` holds every point so far, the new ones last."""
        first, self._points = len(self._points), points
        centroids = np.empty_like(points)
        if self.areas:
            centroids[: len(self.areas)] = self._centroids[: len(self.areas)]
        self._centroids = centroids
        for start in range(first, len(points), _CHUNK):
            self._add_chunk(range(start, min(start + _CHUNK, len(points))))

    def lengths(self, area: int) -> Floats:
        """From an area's centroid to each of its points."""
        return _lengths(self._points[self.areas[area]], self._centroids[area])

    def _add_chunk(self, chunk: range) -> None:
        """One matrix product ranks the areas as they were. Those that move are checked afresh."""
        settled = self._centroids[: len(self.areas)]
        closeness = self._points[chunk.start : chunk.stop] @ settled.T
        closeness -= np.vecdot(settled, settled) / 2
        self._moved = {}
        for row, point in zip(closeness, chunk, strict=True):
            candidates = list(self._moved)
            row[[area for area in candidates if area < len(row)]] = -np.inf
            if len(row):
                candidates.append(int(row.argmax()))
            self._insert(point, self._nearest(point, candidates))

    def _insert(self, point: int, area: int | None) -> None:
        """Add a point, then re-home those that the moving centroids leave behind.

        The paper's loop can pass a point back and forth for ever. Here a point that is evicted a
        second time founds an area that takes no other point until this insertion ends.
        """
        evicted: set[int] = set()
        closed: set[int] = set()
        unsettled = [self._join(point, area)]
        while unsettled:
            area = unsettled[-1]
            stray = self._evict_farthest(area)
            if stray is None:
                unsettled.pop()
            elif stray in evicted:
                closed.add(self._join(stray, None))
            else:
                evicted.add(stray)
                lengths = _lengths(self._centroids[: len(self.areas)], self._points[stray])
                lengths[[area, *closed]] = np.inf
                unsettled.append(self._join(stray, self._nearest_of(lengths)))

    def _nearest(self, point: int, candidates: list[int]) -> int | None:
        place = self._nearest_of(_lengths(self._centroids[candidates], self._points[point]))
        return None if place is None else candidates[place]

    def _nearest_of(self, lengths: Floats) -> int | None:
        return int(lengths.argmin()) if len(lengths) and lengths.min() <= self.radius else None

    def _join(self, point: int, area: int | None) -> int:
        if area is None:
            area = len(self.areas)
            self.areas.append([])
            self._spans.append(0.0)
            self._centroids[area] = self._points[point]
        self.areas[area].append(point)
        offset = self._points[point] - self._centroids[area]
        size, length = len(self.areas[area]), float(np.sqrt(offset @ offset))
        self._centroids[area] += offset / size
        self._spans[area] = max(self._spans[area] + length / size, length)
        self._moved[area] = None
        return area

    def _evict_farthest(self, area: int) -> int | None:
        if self._spans[area] <= self.radius or len(self.areas[area]) == 1:
            return None
        lengths = self.lengths(area)
        self._spans[area] = float(lengths.max())
        if self._spans[area] <= self.radius:
            return None
        stray = self.areas[area].pop(int(lengths.argmax()))
        self._centroids[area] = self._points[self.areas[area]].mean(axis=0)
        self._spans[area] = np.inf
        return stray


def _lengths(rows: Floats, point: Floats) -> Floats:
    gaps = rows - point
    return np.asarray(np.sqrt(np.vecdot(gaps, gaps)))
