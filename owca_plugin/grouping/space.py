"""Tracks as points in the space of a provider's vectors, with their view codebook."""

from __future__ import annotations

import numpy as np

from owca_plugin.face import Floats, Ints
from owca_plugin.geometry.metrics import Metric
from owca_plugin.grouping.tessellation import Tessellation

_DECAY = 0.01
"""C of Eq. 2: a face's weight at the edge of its area."""


class Space:
    def __init__(self, metric: Metric, radius: float) -> None:
        self.metric = metric
        self.tessellation = Tessellation(metric.length(radius))
        self.points: Floats = np.empty((0, 0))
        self.counts: list[int] = []
        """How many points each track has. A track's points are consecutive."""
        self._origin: Floats | None = None

    def add(self, points: Floats, counts: list[int]) -> None:
        if self._origin is None:
            self._origin = points[0].copy()  # squared lengths lose digits far from the origin
        points -= self._origin
        self.points = np.vstack([self.points, points]) if self.counts else points
        self.counts += counts
        self.tessellation.extend(self.points)

    @property
    def owners(self) -> Ints:
        """The track of each point."""
        return np.repeat(np.arange(len(self.counts)), self.counts)

    def shared_areas(self) -> list[tuple[Ints, Floats]]:
        """Each area's points, nearest its centroid first, and their lengths from it.

        Areas that hold one track only are dropped, as in section 2.2.
        """
        owners, shared = self.owners, []
        for area, members in enumerate(self.tessellation.areas):
            if len(members) > 1 and np.ptp(owners[members]):
                lengths = self.tessellation.lengths(area)
                order = lengths.argsort(kind="stable")
                shared.append((np.array(members)[order], lengths[order]))
        return shared

    def memberships(self) -> Floats:
        """Matrix A of Eq. 1 and 2: a row for each track, a column for each shared area."""
        areas, owners = self.shared_areas(), self.owners
        matrix = np.zeros((len(self.counts), len(areas)))
        for column, (points, lengths) in enumerate(areas):
            weights = _DECAY ** ((lengths / (self.tessellation.radius or 1)) ** 2)
            np.add.at(matrix[:, column], owners[points], weights)
        return matrix
