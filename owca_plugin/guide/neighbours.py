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
from owca_plugin.guide.vectors import Vectors, slices

_EXACT_ROWS = 50_000
"""Up to this many rows, an exact search takes seconds, and less memory than faiss."""

_QUERIES = 1024
_MOST_AT_ONCE = 4096
_CELLS = 2_000_000
"""The distances in one tile, which should fit the processor's cache."""
_FEWEST_DIMENSIONS = 64
"""Shorter vectors lose too much when they are compressed, and gain little."""
_TRAINING_ROWS = 4096
_FEWEST_TO_COMPRESS = 256
_SPARE_CANDIDATES = 12
"""Compressed distances are rough, so this many more than are wanted get measured exactly."""
_QUERIES_A_THREAD = 128
_MOST_CHANGES = 256
"""Changed rows are candidates for every query, until there are enough to compress all anew."""


class Neighbours(NamedTuple):
    """A row for each query, nearest first. Unfilled slots have index -1 and distance infinity."""

    indices: Ints
    distances: Floats

    @classmethod
    def none(cls, queries: int, count: int, dtype: Any) -> Neighbours:
        return cls(np.full((queries, count), -1), np.full((queries, count), np.inf, dtype))

    def part(self, queries: slice | Ints) -> Neighbours:
        """For a slice, a view, through which these queries' slots can be filled."""
        return Neighbours(self.indices[queries], self.distances[queries])

    def renumbered(self, indices: Ints) -> Neighbours:
        """For a search among the rows at these indices."""
        return Neighbours(np.append(indices, -1)[self.indices], self.distances)

    def pairs(self) -> tuple[Ints, Ints]:
        """The query and the index of every filled slot."""
        queries, slots = np.nonzero(self.indices >= 0)
        return queries, self.indices[queries, slots]


class NeighbourSearch:
    """Finds the nearest rows of a matrix, which may grow from one question to the next.

    Among many embeddings, faiss shortlists candidates on copies of 2 bits a value, and only those
    are measured. A neighbour may then be missed, but every distance is exact, and the same
    questions always get the same answers. Both kinds of comparison are counted.

    Args:
        job_size: How many rows the whole job has. In a large one, faiss pays for fewer rows too.
    """

    def __init__(self, job_size: int = 0) -> None:
        self._exact_rows = _TRAINING_ROWS if job_size > _EXACT_ROWS else _EXACT_ROWS
        self._codes: Any = None
        self._changed: set[int] = set()

    def note_change(self, index: int) -> None:
        """Say that a row was overwritten or removed, so that its compressed copy is wrong."""
        if self._codes is not None and index < self._codes.ntotal:
            self._changed.add(index)
            if len(self._changed) > _MOST_CHANGES:
                self._codes, self._changed = None, set()

    def nearest(
        self, queries: Vectors, rows: Vectors, count: int, within: float = math.inf
    ) -> Neighbours:
        """The `count` rows nearest each query, of those that are `within` this distance."""
        # A lone query, as from a gallery, is quick enough without waiting for faiss to train.
        coded = self._encode(rows.metric, rows._rows) if len(queries) > 1 else 0
        is_one_tile = not coded and 0 < len(queries) * len(rows) <= _CELLS
        if is_one_tile and within == math.inf and count <= len(rows):
            indices, best = _highest(queries.closeness(rows), count)
            return Neighbours(indices, rows.metric.distance(best))
        found = Neighbours.none(len(queries), count, queries.dtype)
        for start in range(0, len(queries), _QUERIES):
            part = slice(start, start + _QUERIES)
            some, nearest = queries[part], found.part(part)
            if coded:
                self._shortlist(some, rows, nearest, within)
            step = _CELLS // len(some)
            for first in range(coded, len(rows), step):
                tile = some.closeness(rows[first : first + step])
                _keep_nearest(rows.metric, tile, first, nearest, within)
        return _in_order(count, found)

    def _encode(self, metric: Metric, rows: Floats) -> int:
        """Compress the rows that are new, unless they are few, and say how many are compressed."""
        if len(rows) <= self._exact_rows or not isinstance(metric, Cosine):
            return 0
        if self._codes is None:
            if rows.shape[1] < _FEWEST_DIMENSIONS or not importlib.util.find_spec("faiss"):
                return 0
            import faiss

            half = rows.shape[1] // 2
            codes = faiss.IndexPQFastScan(2 * half, half, 4, faiss.METRIC_L2)
            _in_threads(codes.train, [rows[:: len(rows) // _TRAINING_ROWS]])
            self._codes = codes
        if len(rows) - self._codes.ntotal >= _FEWEST_TO_COMPRESS:
            for start in range(self._codes.ntotal, len(rows), _MOST_AT_ONCE):
                _in_threads(self._codes.add, [rows[start : start + _MOST_AT_ONCE]])
        return int(self._codes.ntotal)

    def _shortlist(self, queries: Vectors, rows: Vectors, best: Neighbours, within: float) -> None:
        count, changed = best.indices.shape[1], np.array(sorted(self._changed), int)
        wanted = count + _SPARE_CANDIDATES + len(changed)
        parts = np.split(queries._rows, range(_QUERIES_A_THREAD, len(queries), _QUERIES_A_THREAD))
        indices = np.vstack(_in_threads(lambda part: self._codes.search(part, wanted)[1], parts))
        indices[np.isin(indices, changed)] = -1
        indices = np.hstack([indices, np.tile(changed, (len(queries), 1))])
        asked, slots = np.nonzero((indices >= 0) & (indices < len(rows)))
        distances = np.full(indices.shape, np.inf, queries.dtype)
        for part in slices(len(asked)):
            cells = asked[part], slots[part]
            distances[cells] = queries[asked[part]].along(rows[indices[cells]])
        queries._count.total += len(queries) * self._codes.ntotal
        distances[distances > within] = np.inf
        indices[np.isinf(distances)] = -1
        best.indices[:], best.distances[:] = _in_order(count, Neighbours(indices, distances))


class Index:
    """A changing set of vectors that can be searched. Rows go by their index, from 0."""

    def __init__(self) -> None:
        self._rows: Floats = np.empty((0, 0))
        self._count = 0
        self._search = NeighbourSearch()

    def add(self, vectors: Vectors) -> None:
        rows = vectors._rows
        start, self._count = self._count, self._count + len(rows)
        if self._count > len(self._rows):
            grown = np.empty((2 * self._count, rows.shape[1]), rows.dtype)
            if start:
                grown[:start] = self._rows[:start]
            self._rows = grown
        self._rows[start : self._count] = rows

    def remove(self, index: int) -> None:
        """The last row moves to this index, so that the rows stay one dense matrix."""
        self._count -= 1
        self._rows[index] = self._rows[self._count]
        self._search.note_change(index)
        self._search.note_change(self._count)

    def nearest(self, queries: Vectors, count: int) -> Neighbours:
        """The `count` rows nearest each query. The distances count with those of the queries."""
        rows = queries._like(self._rows[: self._count])
        return self._search.nearest(queries, rows, min(count, self._count))


def nearest_earlier(rows: Vectors, count: int, within: float) -> Neighbours:
    """For each row, the nearest of the rows before it, so that each pair is compared only once."""
    search, found = NeighbourSearch(), Neighbours.none(len(rows), count, rows.dtype)
    parts = [slice(start, start + _QUERIES) for start in range(0, len(rows), _QUERIES)]
    # The matrix products come first: BLAS keeps its threads busy after each, which slows faiss.
    for part in parts:
        tile = rows[part].closeness(rows[part])
        tile[~np.tri(len(tile), k=-1, dtype=bool)] = -np.inf
        _keep_nearest(rows.metric, tile, part.start, found.part(part), within)
    for part in parts:
        before = search.nearest(rows[part], rows[: part.start], count, within)
        found.indices[part], found.distances[part] = _in_order(count, before, found.part(part))
    return found


def some_earlier(rows: Vectors, count: int, within: float, sure: float) -> Neighbours:
    """As `nearest_earlier`, but far quicker where many rows show the same few people.

    A row that has an earlier one within `sure` is familiar, and the familiar rows are searched
    first. A row that finds a sure neighbour among them looks no further, and no later row sees it.
    """
    found, start = Neighbours.none(len(rows), count, rows.dtype), 0
    familiar, others = _SomeRows(rows), _SomeRows(rows)
    while start < len(rows):
        part = slice(start, start + min(max(start // 8, _QUERIES), _MOST_AT_ONCE))
        found.indices[part], found.distances[part] = familiar.nearest(rows[part], count, within)
        left = start + np.flatnonzero(found.distances[part, 0] > sure)
        queries, start = rows[left], part.stop
        before = others.nearest(queries, count, within)
        beside = nearest_earlier(queries, count, within).renumbered(left)
        nearest = _in_order(count, found.part(left), before, beside)
        found.indices[left], found.distances[left] = nearest
        familiar.add(left[nearest.distances[:, 0] <= sure])
        others.add(left[nearest.distances[:, 0] > sure])
    return found


class _SomeRows:
    """A growing choice of a matrix's rows, which keep their indices."""

    def __init__(self, rows: Vectors) -> None:
        self._all, self._indices = rows, np.empty(0, int)
        self._chosen = rows._like(
            np.empty_like(rows._rows)
        )  # memory is only used once it is filled
        self._search = NeighbourSearch(len(rows))

    def add(self, indices: Ints) -> None:
        self._chosen[len(self._indices) : len(self._indices) + len(indices)] = self._all[indices]
        self._indices = np.concatenate([self._indices, indices])

    def nearest(self, queries: Vectors, count: int, within: float) -> Neighbours:
        rows = self._chosen[: len(self._indices)]
        return self._search.nearest(queries, rows, count, within).renumbered(self._indices)


def _keep_nearest(
    metric: Metric, tile: Floats, first: int, best: Neighbours, within: float
) -> None:
    """Put what is nearer in a tile of closeness instead of the worst in `best`.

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
        best.indices[queries, slots] = first + columns
        best.distances[queries, slots] = distances[gains]
        tile[queries, columns] = -np.inf
        columns = (tile if len(queries) == len(tile) else tile[queries]).argmax(axis=1)


def _highest(scores: Floats, count: int) -> tuple[Ints, Floats]:
    """The indices and values of each row's `count` highest scores. It overwrites those."""
    rows = np.arange(len(scores))
    indices = np.empty((len(scores), min(count, scores.shape[1])), np.intp)
    best = np.empty(indices.shape, scores.dtype)
    for rank in range(indices.shape[1]):  # for a few, this beats partitioning
        indices[:, rank] = found = scores.argmax(axis=1)
        best[:, rank], scores[rows, found] = scores[rows, found], -np.inf
    return indices, best


def _in_order(count: int, *searches: Neighbours) -> Neighbours:
    """The nearest of what these searches found for the same queries."""
    found = Neighbours(*(np.hstack(columns) for columns in zip(*searches, strict=True)))
    order = np.lexsort((found.indices, found.distances))[:, :count]
    rows = np.arange(len(order))[:, None]
    return Neighbours(found.indices[rows, order], found.distances[rows, order])


def _in_threads(work: Callable[[Floats], Any], parts: Iterable[Floats]) -> list[Any]:
    """Run faiss in threads that end at once, because its own OpenMP pool hangs after a fork."""
    import faiss

    with ThreadPoolExecutor(
        os.cpu_count(), initializer=faiss.omp_set_num_threads, initargs=(1,)
    ) as pool:
        # The codes take the values in pairs, so an odd last one is left out of the shortlisting.
        return list(pool.map(work, (rows[:, : rows.shape[1] // 2 * 2] for rows in parts)))
