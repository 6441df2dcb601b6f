"""The default strategy's promises, and what it costs on real faces."""

import gc
import statistics

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from owca_plugin import Face, Oracle, ProviderError, Selector, evaluate, load_faces, select
from support import assert_every_drop_is_proven, central, shuffled
from test_paper import distance_tables, looked_up_in


def noise(row):
    return np.random.default_rng(int(row[0])).normal(size=3)


@given(
    table=distance_tables(),
    order=st.lists(st.integers(0, 23), min_size=1, max_size=40),
    size=st.integers(2, 12),
    guide=st.sampled_from(["none", noise]),
    remember=st.sampled_from([0, 2, 100]),
    cap=st.sampled_from([None, 0, 5]),
)
def test_nobody_is_lost_and_every_drop_is_proven(table, order, size, guide, remember, cap):
    rows = [number % len(table) for number in order]
    measured = {}

    def provider(a, b):
        measured[frozenset((a[0], b[0]))] = looked_up_in(table)(a, b)
        return looked_up_in(table)(a, b)

    oracle = Oracle(provider, guide=guide, max_calls=cap)
    result = select(rows, oracle, threshold=0.4, block_size=size, remember=remember)
    assert_every_drop_is_proven(result, rows, measured, threshold=0.4)


@given(distance_tables(), st.integers(2, 9), st.sampled_from(["none", noise]))
def test_a_stream_hands_out_what_select_keeps_whatever_is_cached(table, size, guide):
    oracle = Oracle(looked_up_in(table), guide=guide)
    result = select(range(len(table)), oracle, threshold=0.4, block_size=size)
    stream = Selector(oracle, threshold=0.4, block_size=size)
    handed = [face for number in range(len(table)) for face in stream.add(number)] + stream.flush()
    assert sorted(face.id for face in handed) == sorted(face.id for face in result.kept)
    assert (oracle.ledger.asked, oracle.ledger.calls) == (
        2 * result.ledger.asked,
        result.ledger.calls,
    )


def test_the_most_central_face_of_a_block_is_kept():
    assert [face.id for face in select([0, 0.9, 0.5, 0.4], "euclidean", threshold=1).kept] in (
        ["3"],
        ["4"],
    )


def test_forgetting_keeps_more():
    def kept(remember):
        return len(
            select(
                [0, 10, 20, 30] * 3, "euclidean", threshold=1, block_size=2, remember=remember
            ).kept
        )

    assert (kept(100), kept(2)) == (4, 12)


def test_a_stream_holds_no_more_faces_than_it_remembers():
    def faces_alive():
        gc.collect()
        return sum(isinstance(each, Face) for each in gc.get_objects())

    before, stream = faces_alive(), Selector("euclidean", threshold=1, remember=30)
    for number in range(1000):
        stream.add(10 * number)
    assert faces_alive() - before <= 30 + 20


def test_a_stream_loses_nothing_when_the_provider_fails():
    failures = [RuntimeError("down")]

    def provider(a, b):
        if failures:
            raise failures.pop()
        return abs(a[0] - b[0])

    stream = Selector(provider, threshold=1, block_size=2)
    stream.add(0)
    with pytest.raises(ProviderError):
        stream.add(5)
    assert [face.id for face in stream.flush()] == ["1", "2"]


def test_per_folder_never_drops_across_folders(tmp_path):
    table = tmp_path / "points.csv"
    table.write_text("id,x\nann/1,0\nbob/1,0\nann/2,0.5\n")
    assert len(select(table, "euclidean", threshold=1).kept) == 1
    assert len(select(table, "euclidean", threshold=1, per_folder=True).kept) == 2


def through_facepp(faces, threshold, guide=None, **settings):
    oracle = Oracle("facepp", guide=guide, cache=False)
    return select(faces, oracle, threshold=threshold, **settings)


def mean_drop(result):
    return statistics.fmean(member.distance for member in result.members if member.behind)


@pytest.mark.parametrize(
    ("seed", "guide", "most_requests", "most_kept"),
    [(None, "sface", 360, 1.0), (7, "sface", 370, 1.2), (None, "none", 570, 1.1)],
)
def test_requests_on_orl(orl_faces, arcface, facepp, seed, guide, most_requests, most_kept):
    paper = select(list(orl_faces), arcface, threshold=0.092, strategy="paper")
    result = through_facepp(orl_faces if seed is None else shuffled(orl_faces, seed), 0.092, guide)
    scores = evaluate(result)
    assert (scores["people_out"], scores["misclassified"]) == (40, 0)
    assert facepp.requests <= most_requests
    assert len(result.kept) <= most_kept * len(paper.kept)
    assert mean_drop(result) <= 1.3 * mean_drop(paper)


def test_requests_on_wild(data, arcface, facepp):
    faces = central(load_faces(data / "wild"))
    paper = select(
        central(load_faces(data / "wild", arcface)), arcface, threshold=0.134, strategy="paper"
    )
    result = through_facepp(shuffled(faces), 0.134)
    assert evaluate(result)["misclassified"] == 0
    assert facepp.requests <= 0.6 * len(faces)
    assert len(result.kept) <= 1.1 * len(paper.kept)


@pytest.mark.parametrize("provider", ["sface", "arcface"])
@pytest.mark.parametrize(("name", "most_kept"), [("orl", 0.25), ("poses", 0.4), ("wild", 0.85)])
def test_default_thresholds_thin_well_and_join_no_two_people(data, provider, name, most_kept):
    faces = load_faces(data / name, provider)
    faces = central(faces) if name == "wild" else faces
    scores = evaluate(select(shuffled(faces), provider))
    assert scores["misclassified"] == 0
    assert scores["faces_out"] <= most_kept * len(faces)
