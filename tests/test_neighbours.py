"""The search for nearest rows, against a plain matrix of all distances."""

import multiprocessing
import sys

import numpy as np
import pytest

from owca_plugin.guide.metrics import METRICS
from owca_plugin.guide.neighbours import Index, nearest_earlier, some_earlier
from owca_plugin.guide.vectors import DistanceCount
from support import vectors_of


@pytest.mark.parametrize("name", METRICS)
def test_each_row_finds_the_nearest_of_the_earlier_ones(name):
    values, count = np.random.default_rng(0).normal(size=(3200, 6)), DistanceCount()
    rows = vectors_of(values, name, count)
    distances = vectors_of(values, name).between(rows)
    within = np.quantile(distances[:100], 0.002)
    distances[(distances > within) | ~np.tri(len(rows), k=-1, dtype=bool)] = np.inf
    found = nearest_earlier(rows, 3, within)
    assert np.allclose(found.distances, np.sort(distances)[:, :3], atol=1e-5)
    assert np.allclose(distances[found.pairs()], found.distances[found.indices >= 0], atol=1e-5)
    assert len(rows) ** 2 / 2 < count.total < 0.7 * len(rows) ** 2


def test_the_quick_search_ties_each_person_together_in_far_fewer_distances():
    chance, count = np.random.default_rng(0), DistanceCount()
    people = chance.permutation(np.r_[np.arange(2000), chance.zipf(1.5, 6000) % 2000])
    values = chance.normal(size=(2000, 128))[people] + chance.normal(0, 0.6, (8000, 128))
    found = some_earlier(vectors_of(values, "cosine", count), 4, 0.22, 0.17)
    later, earlier = found.pairs()
    assert (earlier < later).all()
    assert (people[earlier] == people[later]).all()
    assert len(set(later)) == 6000
    assert count.total < 0.4 * 8000**2 / 2


def large_index(count=None):
    """An index of 55,000 rows, and a noisy copy of every hundredth."""
    chance, index = np.random.default_rng(0), Index()
    rows = chance.standard_normal((55_000, 65), np.float32)
    index.add(vectors_of(rows, "cosine"))
    return index, vectors_of(rows[::100] + chance.normal(0, 0.6, (550, 65)), "cosine", count)


@pytest.mark.parametrize("has_faiss", [True, False])
def test_a_large_index_finds_rows_that_have_moved(has_faiss, monkeypatch):
    if not has_faiss:
        monkeypatch.setitem(sys.modules, "faiss", None)
    index, queries = large_index(count := DistanceCount())
    assert index.nearest(queries, 2)[0][:, 0].tolist() == list(range(0, 55_000, 100))
    assert count.total >= 550 * 55_000
    for _ in range(100):
        index.remove(0)  # in the end, row 54,900 has this place
    places, distances = index.nearest(queries, 2)
    assert places[1:, 0].tolist() == [*range(100, 54_900, 100), 0]
    assert distances[0, 0] > 0.15


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_large_index_answers_after_a_fork():
    index, queries = large_index()
    index.nearest(queries, 1)
    context = multiprocessing.get_context("fork")
    child = context.Process(target=index.nearest, args=(queries, 1), daemon=True)
    child.start()
    child.join(120)
    assert child.exitcode == 0
