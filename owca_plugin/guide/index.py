"""A changing set of vectors that can be searched for the nearest ones."""

from __future__ import annotations

import numpy as np

from owca_plugin.face import Floats, Ints
from owca_plugin.guide.metrics import Metric
from owca_plugin.guide.neighbours import NeighbourSearch


class Index:
    """Rows go by their place, from 0."""

    def __init__(self) -> None:
        self._rows: Floats = np.empty((0, 0))
        self._count = 0
        self._search = NeighbourSearch()

    def add(self, rows: Floats) -> None:
        start, self._count = self._count, self._count + len(rows)
        if self._count > len(self._rows):
            grown = np.empty((2 * self._count, rows.shape[1]), rows.dtype)
            if start:
                grown[:start] = self._rows[:start]
            self._rows = grown
        self._rows[start : self._count] = rows

    def remove(self, place: int) -> None:
        """The last row takes its place, so that the rows stay one dense matrix."""
        self._count -= 1
        self._rows[place] = self._rows[self._count]
        self._search.note_change(place)
        self._search.note_change(self._count)

    def nearest(self, metric: Metric, rows: Floats, count: int) -> tuple[Ints, Floats]:
        """For each of `rows`, the places of the `count` closest, and their distances, in order."""
        return self._search.nearest(
            metric, rows, self._rows[: self._count], min(count, self._count)
        )
