"""Section 2.1 of VQ-faces, on vectors: divides face space into areas of radius R."""

from __future__ import annotations

import numpy as np

from owca_plugin.face import Floats
from owca_plugin.guide.vectors import Vectors


class Tessellation:
    """Every point lies within `radius` of its area's centroid, which is the area's VQ-face."""

    def __init__(self, points: Vectors, radius: float) -> None:
        self.areas: list[list[int]] = []
        self._radius = points.metric.length(radius)
        self._points = points - points[:1]  # squared lengths lose digits far from the origin
        self._centroids = points.copy()
        self._squares = np.empty(len(points), points.dtype)
        for point in range(len(points)):
            self._insert(point)

    def depths(self) -> Floats:
        """Each point's squared length from its centroid, as a share of the radius squared."""
        depths = np.empty(len(self._points))
        for area, points in enumerate(self.areas):
            depths[points] = (self._lengths(points, area) / (self._radius or 1)) ** 2
        return depths

    def _insert(self, point: int) -> None:
        """Add a point, then re-home those that the moving centroids leave behind.

        The paper's loop can pass a point back and forth for ever. Here a point that is evicted a
        second time founds an area that takes no other point until this insertion ends.
        """
        evicted: set[int] = set()
        closed: list[int] = []
        unsettled = [self._join(point, self._nearest(point, []))]
        while unsettled:
            area = unsettled[-1]
            lengths = self._lengths(self.areas[area], area)
            if len(lengths) == 1 or lengths.max() <= self._radius:
                unsettled.pop()
                continue
            stray = self.areas[area].pop(int(lengths.argmax()))
            self._centre(area)
            if stray in evicted:
                closed.append(self._join(stray, None))
            else:
                evicted.add(stray)
                unsettled.append(self._join(stray, self._nearest(stray, [area, *closed])))

    def _nearest(self, point: int, barred: list[int]) -> int | None:
        if (count := len(self.areas)) == 0:
            return None
        products = self._centroids[:count].products(self._points[point : point + 1])
        scores = self._squares[:count] - 2 * products[:, 0]
        scores[barred] = np.inf
        area = int(scores.argmin())
        is_within = area not in barred and self._lengths([point], area)[0] <= self._radius
        return area if is_within else None

    def _join(self, point: int, area: int | None) -> int:
        if area is None:
            area = len(self.areas)
            self.areas.append([])
        self.areas[area].append(point)
        self._centre(area)
        return area

    def _centre(self, area: int) -> None:
        self._centroids[area : area + 1] = centroid = self._points[self.areas[area]].mean()
        (self._squares[area],) = centroid.squared_lengths()

    def _lengths(self, points: list[int], area: int) -> Floats:
        return np.sqrt((self._points[points] - self._centroids[area : area + 1]).squared_lengths())
