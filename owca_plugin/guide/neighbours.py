"""The search for nearest rows: exact among few, and through faiss, if installed, among many."""

from __future__ import annotations

import importlib.util
import math
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from owca_plugin.face import Floats, Ints
from owca_plugin.guide.metrics import Cosine, Metric

_EXACT_ROWS = 50_000
"""Up to this many rows, an exact search takes seconds, and less memory than faiss."""

_QUERIES = 1024
_CELLS = 2_000_000
"""The distances in one tile, which should fit the processor's cache."""
_FEWEST_DIMENSIONS = 64
"""Shorter vectors lose too much when they are compressed, and gain little."""
_TRAINING_ROWS = 4096
_SPARE_CANDIDATES = 12
"""Compressed distances are rough, so this many more than are wanted get measured exactly."""
_QUERIES_A_THREAD = 128
_MOST_CHANGES = 256
"""Changed rows are candidates for every query, until there are enough to compress all anew."""


class Neighbours(NamedTuple):
    """A row for each query, nearest first. Unfilled slots have place -1 and distance infinity."""

    places: Ints
    distances: Floats

    @classmethod
    def none(cls, queries: int, count: int, dtype: Any) -> Neighbours:
        return cls(np.full((queries, count), -1), np.full((queries, count), np.inf, dtype))

    def part(self, queries: slice) -> Neighbours:
        """A view, through which these queries' slots can be filled."""
        return Neighbours(self.places[queries], self.distances[queries])

    def pairs(self) -> tuple[Ints, Ints]:
        """The query and the place of every filled slot."""
        queries, slots = np.nonzero(self.places >= 0)
        return queries, self.places[queries, slots]


class NeighbourSearch:
    """Finds the nearest rows of a matrix, which may grow from one question to the next.

    Among many embeddings, faiss shortlists candidates on copies of 2 bits a value, and only those
    are measured. A neighbour may then be missed, but every distance is exact, and the same
    questions always get the same answers. The metric counts both kinds of comparison.
    """

    def __init__(self) -> None:
        self._codes: Any = None
        self._changed: set[int] = set()

    def note_change(self, place: int) -> None:
        """Say that a row was overwritten or removed, so that its compressed copy is wrong."""
        if self._codes is not None and place < self._codes.ntotal:
            self._changed.add(place)
            if len(self._changed) > _MOST_CHANGES:
                self._codes, self._changed = None, set()

    def nearest(
        self, metric: Metric, queries: Floats, rows: Floats, count: int, within: float = math.inf
    ) -> Neighbours:
        """The `count` rows nearest each query, of those that are `within` this distance."""
        # A lone query, as from a gallery, is quick enough without waiting for faiss to train.
        coded = self._encode(metric, rows) if len(queries) > 1 else 0
        is_one_tile = not coded and 0 < len(queries) * len(rows) <= _CELLS
        if is_one_tile and within == math.inf and count <= len(rows):
            return Neighbours(*metric.nearest(queries, rows, count))
        found = Neighbours.none(len(queries), count, queries.dtype)
        for start in range(0, len(queries), _QUERIES):
            part = slice(start, start + _QUERIES)
            some, best = queries[part], found.part(part)
            if coded:
                self._shortlist(metric, some, rows, best, within)
            step = _CELLS // len(some)
            for first in range(coded, len(rows), step):
                tile = metric.closeness(some, rows[first : first + step])
                _keep_nearest(metric, tile, first, best, within)
        return _in_order(found, count)

    def _encode(self, metric: Metric, rows: Floats) -> int:
        """Compress the rows that are new, in whole batches, and say how many are compressed."""
        if len(rows) <= _EXACT_ROWS or not isinstance(metric, Cosine):
            return 0
        if self._codes is None:
            if rows.shape[1] < _FEWEST_DIMENSIONS or not importlib.util.find_spec("faiss"):
                return 0
            import faiss

            half = rows.shape[1] // 2
            codes = faiss.IndexPQFastScan(2 * half, half, 4, faiss.METRIC_L2)
            _in_threads(codes.train, [rows[:: len(rows) // _TRAINING_ROWS]])
            self._codes = codes
        for start in range(self._codes.ntotal, len(rows) - _QUERIES + 1, _QUERIES):
            _in_threads(self._codes.add, [rows[start : start + _QUERIES]])
        return int(self._codes.ntotal)

    def _shortlist(
        self, metric: Metric, queries: Floats, rows: Floats, best: Neighbours, within: float
    ) -> None:
        count, changed = best.places.shape[1], np.array(sorted(self._changed), int)
        wanted = count + _SPARE_CANDIDATES + len(changed)
        parts = np.split(queries, range(_QUERIES_A_THREAD, len(queries), _QUERIES_A_THREAD))
        places = np.vstack(_in_threads(lambda part: self._codes.search(part, wanted)[1], parts))
        places[np.isin(places, changed)] = -1
        places = np.hstack([places, np.tile(changed, (len(queries), 1))])
        asked, slots = np.nonzero((places >= 0) & (places < len(rows)))
        distances = np.full(places.shape, np.inf, queries.dtype)
        distances[asked, slots] = metric.along(queries[asked], rows[places[asked, slots]])
        metric.computed += len(queries) * self._codes.ntotal + len(asked)
        distances[distances > within] = np.inf
        places[np.isinf(distances)] = -1
        best.places[:], best.distances[:] = _in_order(Neighbours(places, distances), count)


def nearest_earlier(metric: Metric, rows: Floats, count: int, within: float) -> Neighbours:
    """For each row, the nearest of the rows before it, so that each pair is compared only once."""
    search, found = NeighbourSearch(), Neighbours.none(len(rows), count, rows.dtype)
    parts = [slice(start, start + _QUERIES) for start in range(0, len(rows), _QUERIES)]
    # The matrix products come first: BLAS keeps its threads busy after each, which slows faiss.
    for part in parts:
        tile = metric.closeness(rows[part], rows[part])
        tile[~np.tri(len(tile), k=-1, dtype=bool)] = -np.inf
        _keep_nearest(metric, tile, part.start, found.part(part), within)
    for part in parts:
        before = search.nearest(metric, rows[part], rows[: part.start], count, within)
        both = Neighbours(*(np.hstack(pair) for pair in zip(before, found.part(part), strict=True)))
        found.places[part], found.distances[part] = _in_order(both, count)
    return found


def _keep_nearest(
    metric: Metric, tile: Floats, first: int, best: Neighbours, within: float
) -> None:
    """Put what is nearer in a tile of closeness in place of the worst in `best`.

    Most queries gain nothing from a tile, so one pass over it is usually all that it costs.
    """
    queries, columns = np.arange(len(tile)), tile.argmax(axis=1)
    while True:
        distances = metric.distance(tile[queries, columns])
        slots = best.distances[queries].argmax(axis=1)
        gains = (distances <= within) & (distances < best.distances[queries, slots])
        if not gains.any():
            return
        queries, columns, slots = queries[gains], columns[gains], slots[gains]
        best.places[queries, slots] = first + columns
        best.distances[queries, slots] = distances[gains]
        tile[queries, columns] = -np.inf
        columns = (tile if len(queries) == len(tile) else tile[queries]).argmax(axis=1)


def _in_order(found: Neighbours, count: int) -> Neighbours:
    order = np.lexsort((found.places, found.distances))[:, :count]
    rows = np.arange(len(order))[:, None]
    return Neighbours(found.places[rows, order], found.distances[rows, order])


def _in_threads(work: Callable[[Floats], Any], parts: Iterable[Floats]) -> list[Any]:
    """Run faiss in threads that end at once, because its own OpenMP pool hangs after a fork."""
    import faiss

    with ThreadPoolExecutor(
        os.cpu_count(), initializer=faiss.omp_set_num_threads, initargs=(1,)
    ) as pool:
        # The codes take the values in pairs, so an odd last one is left out of the shortlisting.
        return list(pool.map(work, (rows[:, : rows.shape[1] // 2 * 2] for rows in parts)))
