"""`select`, `group` and `calibrate` with a provider that compares many faces in one call."""

import json
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import toys
from owca_plugin import (
    Gate,
    Grouper,
    NoFace,
    Oracle,
    Selector,
    calibrate,
    compares_many,
    evaluate,
    group,
    load_faces,
    select,
)
from owca_plugin.testing import RekognitionStandIn
from support import (
    ORL_EMBEDDINGS,
    assert_every_drop_is_proven,
    blank,
    clusters_of,
    point_at,
    shuffled,
)
from test_frugal import noise
from test_paper import distance_tables


def cosine_service(calls, size=20):
    """A paid provider of cosine distances, which notes how many faces each call held."""

    @compares_many(faces_per_call=size)
    def service(face, others):
        calls.append(len(others))
        others = np.array(others)
        cosines = others @ face / np.linalg.norm(others, axis=1) / np.linalg.norm(face)
        return np.maximum(0, (1 - cosines) / 2)

    return service


@pytest.fixture(scope="module")
def orl():
    return list(load_faces(ORL_EMBEDDINGS, "cosine"))


def groups_of(result):
    return {name: sorted(members) for name, members in clusters_of(result.to_dict()).items()}


@given(
    table=distance_tables(),
    order=st.lists(st.integers(0, 23), min_size=1, max_size=40),
    size=st.integers(2, 12),
    per_call=st.integers(2, 6),
    guide=st.sampled_from(["none", noise]),
    cap=st.sampled_from([None, 0, 3]),
)
def test_nobody_is_lost_and_every_drop_is_proven(table, order, size, per_call, guide, cap):
    rows, measured, calls = [number % len(table) for number in order], {}, []

    @compares_many(faces_per_call=per_call)
    def provider(face, others):
        calls.append(len(others))
        for other in others:
            measured[frozenset((face[0], other[0]))] = table[int(face[0])][int(other[0])]
        return [measured[frozenset((face[0], other[0]))] for other in others]

    oracle = Oracle(provider, guide=guide, max_calls=cap)
    result = select(rows, oracle, threshold=0.4, block_size=size)
    assert_every_drop_is_proven(result, rows, measured, threshold=0.4)
    assert (result.ledger.calls, max(calls, default=0) <= per_call) == (len(calls), True)


@given(
    table=distance_tables(),
    tracks=st.lists(st.lists(st.integers(0, 23), min_size=1, max_size=4), min_size=1, max_size=12),
    size=st.integers(2, 12),
    per_call=st.integers(2, 8),
    faceless=st.integers(0, 23),
)
def test_every_join_is_proven_and_asking_again_is_free(table, tracks, size, per_call, faceless):
    @compares_many(faces_per_call=per_call)
    def provider(face, others):
        if faceless in (row[0] for row in [face, *others]):
            raise NoFace("blank")
        return [table[int(face[0])][int(other[0])] for other in others]

    oracle = Oracle(provider, guide=lambda row: [9, *noise(row)])
    grouper = Grouper(oracle, threshold=0.4, block_size=size, known={"ann": [[0]]})
    for track in tracks:
        grouper.add([[number % len(table)] for number in track])
    result = grouper.result()
    assert sum(len(person.tracks) for person in result.people) + len(result.skipped) == len(tracks)
    for person in result.people:
        assert len(person.links) == len(person.tracks) - (person.name is None)
        assert all(link.distance <= 0.4 for link in person.links)
    assert all(block.asked <= block.bound for block in result.blocks)
    assert grouper.result().ledger.asked == result.ledger.asked


def test_links_that_fail_are_tried_again_in_shared_calls():
    """The provider sees four tracks as far from the middle, and near only to the one between."""
    calls, places = [], [0, 0.01, -0.01, -0.02, -0.03, -0.04, -0.05, 0.18, 0.3, 0.31, 0.32, 0.33]

    @compares_many(faces_per_call=20)
    def provider(face, others):
        calls.append(len(others))
        return [abs(face[1] - other[1]) for other in others]

    result = group([[1, y] for y in places], Oracle(provider, guide="cosine"), threshold=0.2)
    assert ([len(person.tracks) for person in result.people], len(calls)) == ([12], 2)


def test_a_collection_is_thinned_alike_in_any_order_and_whatever_is_cached(orl):
    calls = []
    oracle = Oracle(cosine_service(calls), guide="cosine")
    first, paid = select(orl, oracle, threshold=0.12), len(calls)
    assert paid <= 80
    assert len(first.kept) <= len(select(orl, "cosine", threshold=0.12).kept)
    assert evaluate(first)["misclassified"] == 0
    again = select(shuffled(orl), oracle, threshold=0.12)
    assert (groups_of(again), again.ledger.asked) == (groups_of(first), first.ledger.asked)
    assert len(calls) == paid


@pytest.mark.parametrize("threshold", [0.02, 0.06, 0.2])
def test_it_learns_how_far_the_guide_is_worth_following(orl, threshold):
    calls = []
    result = select(orl, Oracle(cosine_service(calls), guide="cosine"), threshold=threshold)
    assert len(result.kept) <= 1.1 * len(select(orl, "cosine", threshold=threshold).kept)
    assert len(calls) <= 0.3 * len(orl)


def test_a_crowd_of_near_copies_keeps_one_face_and_fills_its_calls():
    calls, chance = [], np.random.default_rng(0)
    rows = np.repeat(np.eye(16)[:2], 301, axis=0) + chance.normal(0, 0.02, (602, 16))
    result = select(list(rows), Oracle(cosine_service(calls), guide="cosine"), threshold=0.1)
    assert (len(result.kept), Counter(calls)) == (2, {20: 30})


def test_a_capped_run_thins_what_it_paid_for_and_carries_on(orl, tmp_path):
    calls, whole_calls = [], []
    whole = select(orl, Oracle(cosine_service(whole_calls), guide="cosine"), threshold=0.12)
    settings = {"guide": "cosine", "cache": tmp_path, "fingerprint": "1"}
    part = select(orl, Oracle(cosine_service(calls), max_calls=20, **settings), threshold=0.12)
    assert (part.partial, len(calls), len(part.members)) == (True, 20, 400)
    assert len(whole.kept) < len(part.kept) < 300
    assert set(part.kept_alone()["special"]) <= set(whole.kept)
    rest = select(orl, Oracle(cosine_service(calls), **settings), threshold=0.12)
    assert (groups_of(rest), len(calls)) == (groups_of(whole), len(whole_calls))


@pytest.mark.parametrize("guide", ["cosine", "none"])
def test_a_stream_decides_each_block_when_it_is_full_in_few_calls(orl, guide):
    calls = []
    stream = Selector(Oracle(cosine_service(calls), guide=guide), threshold=0.12)
    handed = [len(stream.add(face)) for face in orl]
    assert [place for place, count in enumerate(handed, 1) if count] == list(range(20, 401, 20))
    assert sum(handed) <= 110
    assert len(calls) <= (130 if guide == "cosine" else 200)


def test_progress_reaches_the_total(orl):
    seen = []
    oracle = Oracle(cosine_service([]), guide="cosine")
    select(orl, oracle, threshold=0.12, on_decided=lambda done, total: seen.append(done))
    assert (seen == sorted(seen), 0 < seen[0] < 400, seen[-1]) == (True, True, 400)


@pytest.mark.parametrize(("cap", "pairs", "most_calls"), [(None, 500, 27), (30, 300, 18)])
def test_calibrate_fills_its_calls(cap, pairs, most_calls):
    calls = []
    found = calibrate(ORL_EMBEDDINGS, Oracle(cosine_service(calls), max_calls=cap))
    assert (len(found.same) + len(found.different), found.stopped) == (pairs, None)
    assert len(found.same) == pytest.approx(pairs / 4, rel=0.1)
    assert len(calls) <= most_calls
    assert found.paper_threshold == pytest.approx(0.095, abs=0.02)


@pytest.fixture
def job(tmp_path):
    photos = toys.album(tmp_path / "in", people=3, each=6)
    return ("select", photos, *toys.TOY_PARTS, "--json", "--provider")


def test_sheets_cut_the_requests_and_change_no_decision(rekognition_stand_in, job, owca):
    command = (*job, "rekognition", "--threshold", 0.12, "--no-cache")
    sheets = owca(*command).json
    assert rekognition_stand_in.requests == sheets["ledger"]["calls"] == 3
    single = owca(*command, "-o", "sheet=1").json
    assert rekognition_stand_in.requests == 3 + 15
    assert sorted(clusters_of(sheets).values()) == sorted(clusters_of(single).values())


@pytest.mark.parametrize("sheet", [1, 20])
def test_a_replay_asks_as_its_recording_did(rekognition_stand_in, job, owca, tmp_path, sheet):
    command, tape = (*job, "rekognition", "--threshold", 0.12), tmp_path / "tape.jsonl"
    owca(*command, "--record", tape, "-o", f"sheet={21 - sheet}")
    recorded = owca(*command, "--record", tape, "-o", f"sheet={sheet}", "--no-cache").json
    paid = rekognition_stand_in.requests
    replayed = owca(*command, "--replay", tape).json
    assert (replayed["clusters"], rekognition_stand_in.requests) == (recorded["clusters"], paid)
    assert replayed["ledger"]["calls"] == (15 if sheet == 1 else 3)


def test_a_tile_with_no_score_is_asked_again_alone(rekognition_stand_in, tmp_path):
    blank().save(toys.album(tmp_path / "in", people=1, each=5) / "wall.png")
    result = select(tmp_path / "in", Oracle("rekognition", detector="none"), threshold=0.12)
    assert (len(result.kept), [each.source for each in result.skipped]) == (1, ["wall.png"])
    assert rekognition_stand_in.requests == 2


@pytest.mark.parametrize("sheet", [1, 20])
def test_where_scores_saturate_the_guide_limits_the_default(rekognition_stand_in, sheet):
    """Four near-copies of one person, and four other views that also score above 99."""
    rekognition_stand_in.saturates = True
    views = [toys.face(1, view, spread=0.2 if view < 4 else 0.8) for view in range(8)]
    oracle = Oracle("rekognition", detector="toy", guide="toy", options={"sheet": sheet})
    faces = load_faces([toys.scene((view, (24, 24))) for view in views], oracle)
    assert len(select(faces, oracle, block_size=2).kept) == 5
    assert len(select(faces, oracle, block_size=2, threshold=0.01).kept) < 5


def test_where_scores_saturate_a_gate_does_not_learn_to_reuse_other_views(rekognition_stand_in):
    rekognition_stand_in.saturates = True
    oracle = Oracle("rekognition", detector="toy", guide="toy")
    views = [toys.face(1, view, spread=0.2 + view / 20) for view in range(20)]
    pictures = [toys.scene((view, (24, 24))) for view in views]
    gate, guide = Gate(pictures.index, oracle), Oracle("toy")
    assert max(guide.compare(each, pictures[gate(each)]) for each in pictures) <= 0.1201
    assert gate.reused


def test_a_call_that_gave_no_score_is_not_bought_again_after_a_cap(tmp_path):
    sizes = []

    @compares_many(faces_per_call=5)
    def blind(face, others):
        sizes.append(len(others))
        raise NoFace

    for _ in range(3):
        oracle = Oracle(blind, guide="cosine", cache=tmp_path, fingerprint="1", max_calls=1)
        select([[9, number / 10] for number in range(5)], oracle, threshold=0.1)
    assert sizes == [4, 1, 1]


def test_without_a_guide_a_saturating_default_is_warned_of(rekognition_stand_in, caplog):
    select([toys.photo(1)], Oracle("rekognition", detector="none"))
    assert "may drop faces that aren't near-copies" in caplog.text


def test_a_recording_from_before_the_defaults_changed_replays(
    compreface_stand_in, job, owca, tmp_path
):
    tape = tmp_path / "tape.jsonl"
    then = owca(*job, "compreface", "--threshold", 0.05, "-o", "sheet=1", "--record", tape).json
    assert owca(*job, "compreface", "--replay", tape).json["threshold"] == 0.005
    header, *lines = tape.read_text().splitlines()
    lines = [line for line in lines if json.loads(line)[0] != "compreface calls"]
    tape.write_text("\n".join([header, *lines]))
    now = owca(*job, "compreface", "--replay", tape).json
    assert (now["threshold"], now["clusters"]) == (0.05, then["clusters"])


def test_requests_on_orl(orl_faces, arcface, monkeypatch):
    with RekognitionStandIn(arcface) as server:
        point_at(server, monkeypatch)
        result = select(shuffled(orl_faces), Oracle("rekognition", cache=False), threshold=0.092)
    assert server.requests <= 80
    assert len(result.kept) <= 92
    assert evaluate(result)["misclassified"] == 0
