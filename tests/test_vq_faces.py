"""The parts of the VQ-faces paper, on points."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from optimum import least_cost, noisy_weights
from owca_plugin import Face, InputError, NoFace, Oracle, UsageError, group
from owca_plugin.grouping.vq_faces import (
    Tessellation,
    anneal,
    attraction,
    cost,
    descend,
    mahalanobis,
    memberships,
    shared_areas,
)
from support import peak_megabytes, vectors_of

GUIDES = pytest.mark.parametrize("guide", [None, "none"])
points = st.lists(st.tuples(*2 * [st.integers(-6, 6)]), min_size=1, max_size=200)


def people_of(result):
    return sorted([track.id for track in person.tracks] for person in result.people)


def clouds(people, each, seed=0, dimensions=2):
    chance = np.random.default_rng(seed)
    centres = 10 * np.arange(people).repeat(each)[:, None]
    return centres + chance.normal(0, 0.3, (people * each, dimensions))


@given(points, st.floats(0.5, 6))
def test_tessellation_ends_with_every_point_within_r_of_its_centroid(coordinates, radius):
    rows = np.array(coordinates, float)
    tessellation = Tessellation(vectors_of(rows), radius)
    assert sorted(point for area in tessellation.areas for point in area) == list(range(len(rows)))
    for area in tessellation.areas:
        assert np.linalg.norm(rows[area] - rows[area].mean(axis=0), axis=1).max() <= radius + 1e-9


def test_a_drifting_centroid_evicts_its_farthest_point():
    tessellation = Tessellation(vectors_of([[0.0], [1.0], [1.5], [1.8]]), 1.0)
    assert tessellation.areas == [[1, 2, 3], [0]]


def test_matrix_a_follows_eq_1_and_drops_one_track_areas():
    tessellation = Tessellation(vectors_of([[0.0], [9.0], [9.1], [2.0]]), 2.0)
    depths, owners = tessellation.depths(), np.array([0, 0, 0, 1])
    matrix = memberships(shared_areas(tessellation.areas, depths, owners), depths, owners)
    assert matrix == pytest.approx(np.full((2, 1), 0.01 ** (1 / 4)))


def test_eq_3_is_the_mahalanobis_form():
    a = np.random.default_rng(0).random((8, 3))
    inverse, gap = np.linalg.inv(np.cov(a.T, bias=True)), a[2] - a[5]
    assert mahalanobis(a)[2, 5] == pytest.approx(gap @ inverse @ gap)


def test_eq_3_is_refused_where_it_degenerates():
    with pytest.raises(InputError, match="degenerate"):
        group([0, 0.1, 9], "euclidean", threshold=1, proximity="paper", radius=0.01)
    with pytest.raises(InputError, match="degenerate"):
        mahalanobis(np.random.default_rng(0).random((4, 3)))


def test_eq_5():
    weights = attraction(np.array([0, 2, 3, 4, 9.0]), sigma=2)
    assert weights == pytest.approx(
        [1 - math.exp(-2), 0, math.exp(-9 / 8) - math.exp(-1 / 8), -1, -1]
    )


@pytest.mark.parametrize(
    ("solver", "least"), [(descend, 14), (lambda w: anneal(w, seed=0), 19)], ids=["fast", "anneal"]
)
def test_the_solvers_mostly_reach_the_exact_optimum(solver, least):
    problems = [noisy_weights(seed, tracks=10) for seed in range(20)]
    excess = np.array(
        [cost(weights, solver(weights)) - least_cost(weights) for weights in problems]
    )
    assert excess.min() > -1e-6
    assert (excess < 1e-6).sum() >= least


@GUIDES
@pytest.mark.parametrize("solver", ["fast", "anneal"])
def test_clouds_are_found(solver, guide):
    result = group(clouds(3, 8), Oracle("euclidean", guide=guide), threshold=3, solver=solver)
    assert people_of(result) == sorted(
        [str(n + 1) for n in range(8 * p, 8 * p + 8)] for p in range(3)
    )
    assert len(result.to_dict()["codebook"]) == (3 if guide else 0)


@GUIDES
@pytest.mark.parametrize("solver", ["fast", "anneal"])
def test_the_literal_method_never_mixes_clouds(solver, guide):
    literal = {"proximity": "paper", "solver": solver, "sigma": 4}
    result = group(clouds(3, 8), Oracle("euclidean", guide=guide), threshold=3, **literal)
    clouds_in = [{(int(name) - 1) // 8 for name in person} for person in people_of(result)]
    assert (max(map(len, clouds_in)), len(clouds_in) <= 9, len(result.codebook)) == (1, True, 3)


@pytest.mark.parametrize("proximity", ["robust", "paper"])
def test_with_no_guide_the_bound_covers_every_distance(proximity):
    calls = []

    def distance(a, b):
        calls.append(1)
        return math.dist(a, b)

    oracle = Oracle(distance, guide="none")
    ledger = group(clouds(3, 8), oracle, threshold=3, proximity=proximity, solver="anneal").ledger
    assert 0 == ledger.guide_distances < len(calls) == ledger.asked <= ledger.bound


@pytest.mark.parametrize(("guide", "solver"), [(None, "fast"), (None, "anneal"), ("none", "fast")])
@pytest.mark.parametrize("people", [1, 2, 4, 7, 20])
def test_a_known_number_of_people(solver, people, guide):
    oracle = Oracle("euclidean", guide=guide)
    result = group(clouds(4, 5), oracle, threshold=3, people=people, solver=solver)
    assert len(result.people) == people


def test_a_known_number_of_people_among_exact_copies():
    assert len(group([1.0] * 6, "euclidean", threshold=1, people=4).people) == 4


def test_more_people_than_tracks_is_refused():
    with pytest.raises(UsageError, match="2 tracks can't be 3 people"):
        group([0, 1], "euclidean", threshold=1, people=3)


def test_the_default_method_says_that_it_has_no_use_for_a_radius(caplog):
    result = group([0, 0.5, 9], "euclidean", threshold=1, radius=0.01)
    assert (people_of(result), result.codebook) == ([["1", "2"], ["3"]], [])
    assert "`radius` has no effect" in caplog.text


@given(st.integers(0, 50), st.sampled_from(["none", lambda row: row]), st.integers(2, 6))
def test_with_a_pairwise_provider_every_join_rests_on_a_measured_link(seed, guide, block_size):
    rows, near = np.random.default_rng(seed).uniform(0, 6, (14, 1)), []

    def provider(a, b):
        distance = abs(math.sin(1000 * a[0] * b[0]))  # nothing to do with the guide
        near.extend([{a[0], b[0]}] * (distance <= 0.6))
        return distance

    result = group(rows, Oracle(provider, guide=guide), threshold=0.6, block_size=block_size)
    assert sum(len(person.tracks) for person in result.people) == 14
    for person in result.people:
        members = {track.faces[0].vector[0] for track in person.tracks}
        reached = {min(members)}
        for _ in members:
            reached |= {end for link in near if link & reached and link <= members for end in link}
        assert reached == members
    assert all(block.asked <= block.bound for block in result.blocks)


def test_many_tracks_need_no_dense_matrix(tmp_path):
    chance = np.random.default_rng(0)
    truth = chance.integers(400, size=16_000)
    rows = (chance.normal(size=(400, 64))[truth] + chance.normal(0, 0.4, (16_000, 64))).astype("f4")
    np.save(tmp_path / "rows.npy", rows)
    assert (
        peak_megabytes("group", tmp_path / "rows.npy", "--provider", "cosine") < 500
    )  # dense: 1024
    people = group(rows[:4000], "cosine", threshold=0.2).people
    assert sorted(len({truth[int(t.id) - 1] for t in p.tracks}) for p in people) == [1] * 400


def test_a_known_number_of_people_with_a_faceless_track():
    def embed(row):
        if row[0] == 2:
            raise NoFace
        return [1, row[0]]

    result = group([0, 1, 2], embed, threshold=0.1, people=3)
    assert (len(result.people), len(result.skipped)) == (2, 1)


@GUIDES
def test_the_literal_method_leaves_a_collection_of_poor_faces_alone(guide):
    faces = [Face(name, name, name, np.zeros(1), poor=True) for name in "ab"]
    result = group(faces, Oracle("euclidean", guide=guide), threshold=1, proximity="paper")
    assert (people_of(result), len(result.poor)) == ([["a"], ["b"]], 2)
