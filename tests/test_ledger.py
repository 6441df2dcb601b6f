"""The ledger adds up against a counter inside the user's own function."""

import numpy as np
import pytest

import toys
from films import film
from owca_plugin import (
    Gate,
    Grouper,
    Oracle,
    Selector,
    Track,
    UsageError,
    calibrate,
    compares_many,
    group,
    load_faces,
    select,
)
from support import ORL_EMBEDDINGS, blank


class Counter:
    """Providers of each kind, for pictures and for rows, that count what they are asked."""

    def __init__(self):
        self.calls, self.guide_calls = [], []

    def pair(self, a, b):
        self.calls.append(1)
        return measured(a, b)

    def embed(self, face):
        self.calls.append(1)
        return vector_of(face)

    def guide(self, face):
        self.guide_calls.append(1)
        return vector_of(face)

    @property
    def many(self):
        @compares_many(faces_per_call=8)
        def many(face, others):
            self.calls.append(1)
            return [measured(face, other) for other in others]

        return many


def measured(a, b):
    return toys.distance(a, b) if a.ndim > 1 else max(0, (1 - unit(a) @ unit(b)) / 2)


def vector_of(face):
    return toys.embed(face) if face.ndim > 1 else face


def unit(row):
    return row / np.linalg.norm(row)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    toys.album(folder / "photos", people=3, each=8)
    for person, clip in [(1, 0), (1, 1), (2, 0)]:
        (folder / f"videos/s{person}").mkdir(parents=True, exist_ok=True)
        frames = [toys.photo(person, 8 * clip + view) for view in range(8)]
        film(folder / f"videos/s{person}/{clip}.mp4", frames)
    (folder / "vectors.csv").write_text("".join(ORL_EMBEDDINGS.open().readlines()[:31]))
    return {path.stem: path for path in folder.iterdir()}


def through_a_gate(path, oracle):
    gate = Gate(lambda face: "someone", oracle, threshold=0.12)
    for face in load_faces(path, Oracle("cosine" if path.is_file() else "toy")):
        gate(face)
    return gate


JOBS = {
    "select": lambda path, oracle: select(path, oracle, threshold=0.12),
    "paper": lambda path, oracle: select(path, oracle, threshold=0.12, strategy="paper"),
    "group": lambda path, oracle: group(path, oracle, threshold=0.25),
    "calibrate": lambda path, oracle: calibrate(path, oracle, pairs=40),
    "Gate": through_a_gate,
}


@pytest.mark.parametrize("is_guided", [True, False], ids=["guide", "no guide"])
@pytest.mark.parametrize("provider", ["pair", "embed", "many"])
@pytest.mark.parametrize("kind", ["photos", "videos", "vectors"])
@pytest.mark.parametrize("job", JOBS)
def test_every_call_and_embedding_is_counted(inputs, job, kind, provider, is_guided):
    counter = Counter()
    oracle = Oracle(
        getattr(counter, provider),
        detector="toy",
        guide=counter.guide if is_guided else "none",
        options={"price": 0.5},
    )
    ledger = JOBS[job](inputs[kind], oracle).ledger
    assert ledger.calls == ledger.paid_calls == ledger.attempts == len(counter.calls) > 0
    assert ledger.cost == 0.5 * ledger.calls
    assert ledger.guide_embeddings == len(counter.guide_calls)
    if job != "calibrate":
        assert max(ledger.asked, ledger.paid_calls) <= ledger.bound <= 10.45 * 30
    assert ledger.to_dict() == pytest.approx(oracle.ledger.to_dict(), abs=1e-3)
    if not is_guided:
        assert ledger.guide_distances == 0


@pytest.mark.parametrize("job", ["select", "group", "calibrate"])
def test_a_free_provider_counts_every_frame_that_it_embeds(inputs, job):
    calls = []

    class Counting(toys.ToyProvider):
        def embed(self, face):
            calls.append(1)
            return super().embed(face)

    ledger = JOBS[job](inputs["videos"], Oracle(Counting, cache=False)).ledger
    assert (ledger.calls, ledger.paid_calls) == (len(calls), 0)
    assert calls


@pytest.mark.parametrize("job", [select, group])
def test_a_local_provider_proves_each_decision_and_is_named_as_its_own_guide(job):
    guided, pure = (
        job(ORL_EMBEDDINGS, Oracle("cosine", guide=guide), threshold=0.12)
        for guide in (None, "none")
    )
    assert (guided.guide, pure.guide, pure.ledger.guide_distances) == ("cosine", None, 0)
    assert guided.ledger.guide_distances > guided.ledger.bound == 4180
    for result in (guided, pure):
        groups = result.clusters if job is select else result.people
        assert 0 < 400 - len(groups) <= result.ledger.asked <= 4180


def test_a_paid_embedder_sees_only_the_faces_that_stand_for_a_track():
    counter, rows = Counter(), np.random.default_rng(0).normal(1, 0.05, (100, 8))
    faces = load_faces(rows, "cosine")
    tracks = [Track("a", "a", faces[:50]), Track("b", "b", faces[50:])]
    result = group(tracks, counter.embed, threshold=0.2)
    assert len(result.people) == 1
    assert result.ledger.calls == len(counter.calls) <= result.ledger.bound == 20


def test_asking_a_grouper_again_adds_no_bound():
    grouper = Grouper("euclidean", threshold=1)
    for number in range(30):
        grouper.add([[number % 3 * 10.0]])
        ledger = grouper.result().ledger
    assert ledger.bound == grouper.result().ledger.bound == grouper.oracle.ledger.bound == 209 + 104


def test_calibrate_asks_for_its_sample_outside_any_block():
    ledger = calibrate(ORL_EMBEDDINGS, "cosine", pairs=6000).ledger
    assert (ledger.asked, ledger.bound) == (6000, 0)


@pytest.mark.parametrize("job", [select, group, calibrate])
@pytest.mark.parametrize("keyword", ["max_calls", "treshold"])
def test_a_wrong_keyword_is_an_error_before_any_call(job, keyword):
    counter = Counter()
    with pytest.raises(TypeError, match=keyword):
        job(load_faces(ORL_EMBEDDINGS, "cosine"), counter.pair, **{keyword: 5})
    assert not counter.calls


@pytest.mark.parametrize("job", [select, group])
def test_a_huge_block_is_refused(job):
    with pytest.raises(UsageError, match="at most 2,000"):
        job([0, 1], "euclidean", threshold=1, block_size=20_000)


def test_a_collection_forgets_nothing_and_a_stream_says_what_it_forgot(caplog):
    rows = np.random.default_rng(0).normal(size=(11_000, 24))
    result = select(np.vstack([rows, rows]), "euclidean", threshold=0.1)
    assert (len(result.kept), result.forgotten) == (11_000, 0)
    assert not any(cluster.special for cluster in result.clusters)

    stream = Selector("euclidean", threshold=0.1, remember=30, history=True)
    for row in rows[:100]:
        stream.add(row)
    assert stream.forgotten == stream.result().to_dict()["forgotten"] == 70
    assert "forget" in caplog.text


def test_a_stream_keeps_files_of_one_name_apart_and_reports_a_faceless_one(tmp_path, monkeypatch):
    monkeypatch.chdir(toys.album(tmp_path, people=2, each=1))
    blank().save("wall.png")
    stream = Selector("toy", history=True)
    for name in ("s1/1.png", "s2/1.png", "wall.png", "s1/1.png"):
        stream.add(name)
    assert [face.id for face in stream.flush()] == ["s1/1.png", "s2/1.png"]
    result = stream.result()
    assert sorted(m.face.id for m in result.members) == ["s1/1.png", "s1/1.png~4", "s2/1.png"]
    assert stream.skipped == result.skipped == [("wall.png", "no face found")]
