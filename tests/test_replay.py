import json
import subprocess
import sys

import pytest

import toys
from films import film
from owca_plugin import Comparer, MissingAnswer, Oracle, Thresholds, select
from owca_plugin.testing import FaceppStandIn
from owca_plugin.testing.replay import Replay
from support import ROOT, blank, point_at, some_of_orl


@pytest.fixture
def facepp_scorer():
    return "toy"


@pytest.fixture
def offline(monkeypatch, tmp_path):
    """Call it to take away the key, the models and the cache."""

    def go_offline():
        monkeypatch.delenv("FACEPP_API_KEY")
        monkeypatch.delenv("FACEPP_URL")
        monkeypatch.setenv("OWCA_MODELS", str(tmp_path / "no-models"))
        monkeypatch.setenv("OWCA_CACHE", str(tmp_path / "untouched"))

    return go_offline


def without_costs(document):
    return {**document, "ledger": document["ledger"]["asked"]}


@pytest.mark.parametrize("command", ["select", "group"])
@pytest.mark.parametrize(
    "options",
    [
        ("facepp", *toys.TOY_PARTS),
        ("facepp", "--detector", "toy", "--guide", "none"),
        ("facepp", "--detector", "none"),
        ("toy",),
    ],
    ids=" ".join,
)
def test_replay_needs_no_key_or_cache(facepp, owca, offline, tmp_path, command, options):
    folder, recording = toys.album(tmp_path / "in", people=3, each=5), tmp_path / "run.jsonl"
    blank().save(folder / "blank.png")
    (folder / "broken.jpg").write_bytes(b"\xff\xd8")
    film(folder / "clip.mp4", [toys.photo(1 + n // 4, 20 + n) for n in range(8)])
    job = (command, folder, "--json", "--provider", *options)
    cold = owca(*job).json
    requests = facepp.requests
    owca(*job, "--record", recording)  # every answer now comes from the cache
    offline()
    replayed = owca(*job, "--replay", recording, "--max-calls", 0).json
    assert without_costs(replayed) == without_costs(cold)
    assert (replayed["ledger"]["calls"], replayed["ledger"]["attempts"]) == (
        cold["ledger"]["calls"],
        0,
    )
    assert facepp.requests == requests
    assert not (tmp_path / "untouched").exists()


@pytest.mark.parametrize("provider", ["facepp", "sface"])
def test_replay_needs_no_model(data, owca, offline, monkeypatch, tmp_path, provider):
    gif = data / "video/face-demographics-walking-and-pause.gif"
    job = ("group", some_of_orl(data, tmp_path / "in", people=2), gif, "--fps", 1, "--json")
    with FaceppStandIn("arcface") as server:
        point_at(server, monkeypatch)
        live = owca(*job, "--provider", provider, "--record", tmp_path / "run").json
    offline()
    replayed = owca(*job, "--provider", provider, "--replay", tmp_path / "run").json
    assert without_costs(replayed) == without_costs(live)


def test_a_recording_is_sorted_stable_and_private(facepp, owca, tmp_path):
    job = ("select", toys.album(tmp_path / "in"), "--provider", "facepp", "--no-cache")
    job += toys.TOY_PARTS
    owca(*job, "--record", tmp_path / "a")
    owca(*job, "--record", tmp_path / "b", "--concurrency", 1)
    text = (tmp_path / "a").read_text()
    header, *answers = map(json.loads, text.splitlines())
    assert text == (tmp_path / "b").read_text()
    assert header == {"owca_recording": 1}
    assert [a[:2] for a in answers] == sorted(a[:2] for a in answers)
    assert {label for label, _, _ in answers} == {
        "facepp",
        "facepp calls",
        "photos",
        "toy",
        "toy rankings",
    }
    assert not any(secret in text for secret in facepp.environment.values())


def test_a_missing_answer_names_both_faces(owca, facepp, tmp_path):
    job = ("select", toys.album(tmp_path / "in", 1), "--provider", "facepp", "--detector", "none")
    owca(*job, "--record", tmp_path / "run")
    run = owca(*job, "--replay", tmp_path / "run", "--strategy", "paper")
    assert run.refused(1, "lacks the distance between", ".png and ", "--record")
    assert "0.3.0" not in run.err


def test_a_recording_from_an_earlier_release_names_the_upgrade():
    oracle = Oracle(toys.distance, fingerprint="1", replay=ROOT / "fixtures/format-1/compare.jsonl")
    with pytest.raises(MissingAnswer, match=r"before 0\.3\.0"):
        oracle.compare([1], [2])


@pytest.mark.parametrize(
    ("text", "cause"), [('{"owca_recording": 2}', "newer"), ("notes", "not an owca")]
)
@pytest.mark.parametrize("option", ["--replay", "--record"])
def test_a_file_that_is_not_our_recording_is_refused_and_kept(owca, tmp_path, option, text, cause):
    (tmp_path / "run").write_text(text)
    assert owca("select", tmp_path, option, tmp_path / "run").refused(1, cause)
    assert (tmp_path / "run").read_text() == text


USERS_TEST = """
import os, pytest
from owca_plugin import Oracle, select

def provider(a, b):
    assert os.environ["SERVICE"] == "up"
    return abs(a[0] - b[0])

built_on_import = Oracle(provider, fingerprint="cached")

@pytest.mark.parametrize("name", ["a/b", "a:b"])
def test_thinning(owca_replay, name):
    oracle = built_on_import if name == "a/b" else Oracle(provider, fingerprint="cached")
    assert len(select([0, 1, 9], oracle, threshold=2).kept) == 2
    assert len(select([0, 1, 9], "euclidean", threshold=2).kept) == 2  # which is free
    owca_replay.assert_within_bound()
    owca_replay.assert_calls(at_most=int(os.environ["MOST"]))
"""


def test_the_fixture_records_replays_and_holds_a_budget(pytester, monkeypatch):
    pytester.makepyfile(test_thin=USERS_TEST)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # others take long to import
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p owca --tb=short")
    monkeypatch.setenv("MOST", "2")
    monkeypatch.setenv("SERVICE", "up")
    pytester.runpytest_subprocess().stdout.fnmatch_lines(["*StoreError*--owca-record*"])
    pytester.runpytest_subprocess("--owca-record").assert_outcomes(passed=2)
    assert len(list(pytester.path.glob("recordings/test_thin/*.jsonl"))) == 2
    monkeypatch.setenv("SERVICE", "down")
    monkeypatch.setenv("MOST", "1")
    for recording in [(), ("--owca-record",)]:  # the second has every answer from the cache
        pytester.runpytest_subprocess(*recording).stdout.fnmatch_lines(["*2 calls were made, m*"])
    monkeypatch.setenv("MOST", "2")
    monkeypatch.setenv("OWCA_CACHE", str(pytester.path / "empty"))
    pytester.runpytest_subprocess("--owca-record").assert_outcomes(failed=2)
    pytester.runpytest_subprocess().assert_outcomes(passed=2)


def test_the_plugin_and_the_package_import_nothing_heavy():
    script = (
        "import sys, pytest; before = set(sys.modules);"
        "import owca_plugin.testing.pytest_plugin; print(*sorted(set(sys.modules) - before))"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert loaded == ["owca_plugin", "owca_plugin.testing", "owca_plugin.testing.pytest_plugin"]


@pytest.mark.parametrize(("cache", "calls"), [(None, 1), (False, 3)])
def test_oracles_that_share_a_cache_count_an_answer_once(tmp_path, cache, calls):
    tape = tmp_path / "tape.jsonl"
    for mode in ("record", "replay"):
        replay = Replay(tape, tape if mode == "record" else None)
        with replay.watching():
            for _ in range(3):
                oracle = Oracle(lambda a, b: 0.5, fingerprint="1", cache=cache, **{mode: tape})
                oracle.compare([1], [2])
            replay.assert_calls(at_most=calls)
            with pytest.raises(AssertionError, match=f"{calls} calls"):
                replay.assert_calls(at_most=calls - 1)


def test_a_replay_has_the_thresholds_that_it_was_recorded_with(tmp_path):
    class Service(Comparer):
        name, thresholds, max_distance = "service", Thresholds(2, 3), 10

        def compare(self, a, b):
            return abs(a.vector[0] - b.vector[0])

    with Oracle(Service, record=tmp_path / "run") as oracle:
        assert len(select([0, 1, 9], oracle).kept) == 2
    Service.thresholds = Thresholds(0.5, 3)
    assert len(select([0, 1, 9], Oracle(Service, replay=tmp_path / "run")).kept) == 2
