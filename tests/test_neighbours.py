"""The search for nearest rows, against a plain matrix of all distances."""

import multiprocessing
import sys

import numpy as np
import pytest

from owca_plugin.guide.index import Index
from owca_plugin.guide.metrics import METRICS, Cosine
from owca_plugin.guide.neighbours import nearest_earlier


@pytest.mark.parametrize("name", METRICS)
def test_each_row_finds_the_nearest_of_the_earlier_ones(name):
    metric = METRICS[name]()
    rows = metric.prepare(np.random.default_rng(0).normal(size=(3200, 6)))
    distances = METRICS[name]().between(rows, rows)
    within = np.quantile(distances[:100], 0.002)
    distances[(distances > within) | ~np.tri(len(rows), k=-1, dtype=bool)] = np.inf
    found = nearest_earlier(metric, rows, 3, within)
    assert np.allclose(found.distances, np.sort(distances)[:, :3], atol=1e-5)
    assert np.allclose(distances[found.pairs()], found.distances[found.places >= 0], atol=1e-5)
    assert len(rows) ** 2 / 2 < metric.computed < 0.7 * len(rows) ** 2


def large_index():
    """An index of 55,000 rows, and a noisy copy of every hundredth."""
    chance, index = np.random.default_rng(0), Index()
    rows = chance.standard_normal((55_000, 65), np.float32)
    index.add(Cosine().prepare(rows))
    return index, Cosine().prepare(rows[::100] + chance.normal(0, 0.6, (550, 65)))


@pytest.mark.parametrize("has_faiss", [True, False])
def test_a_large_index_finds_rows_that_have_moved(has_faiss, monkeypatch):
    if not has_faiss:
        monkeypatch.setitem(sys.modules, "faiss", None)
    (index, queries), metric = large_index(), Cosine()
    assert index.nearest(metric, queries, 2)[0][:, 0].tolist() == list(range(0, 55_000, 100))
    assert metric.computed >= 550 * 55_000
    for _ in range(100):
        index.remove(0)  # in the end, row 54,900 has this place
    places, distances = index.nearest(metric, queries, 2)
    assert places[1:, 0].tolist() == [*range(100, 54_900, 100), 0]
    assert distances[0, 0] > 0.15


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_large_index_answers_after_a_fork():
    index, queries = large_index()
    index.nearest(Cosine(), queries, 1)
    context = multiprocessing.get_context("fork")
    child = context.Process(target=index.nearest, args=(Cosine(), queries, 1), daemon=True)
    child.start()
    child.join(120)
    assert child.exitcode == 0
