"""The Face++ client, over real sockets to the stand-in."""

import os
import pickle
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest
import requests
from PIL import Image

import toys
from owca_plugin import InputError, NoFace, Oracle, ProviderError, load_faces
from owca_plugin.testing import FaceppStandIn
from owca_plugin.testing.server import FAULTS, Reply
from support import OWCA, blank, clusters_of, encoded, run_process, wait_until


@pytest.fixture
def facepp_scorer():
    return "toy"


@pytest.fixture
def job(tmp_path):
    """A small paid run: 40 pictures in two blocks."""
    options = "--provider facepp --detector none --strategy paper --json"
    return ("select", toys.album(tmp_path / "in"), *options.split())


@pytest.fixture
def jpegs():
    return [encoded(toys.photo(*who)) for who in [(1, 1), (1, 2), (2, 1)]]


def test_compare_needs_no_model_and_uploads_each_face_once(facepp, jpegs, tmp_path):
    oracle, (a, b, other) = Oracle("facepp", models=tmp_path), jpegs
    assert oracle.compare(a, b) == pytest.approx(Oracle("toy").compare(a, b), abs=1e-4)
    assert oracle.compare(a, other) > 0.3
    assert oracle.compare(b, a) == Oracle("facepp").compare(a, b)
    assert (facepp.requests, facepp.uploads) == (2, 3)


def test_an_expired_token_is_renewed(facepp, jpegs):
    oracle, (a, b, other) = Oracle("facepp"), jpegs
    oracle.compare(a, b)
    facepp.expire_tokens()
    assert oracle.compare(a, other) > 0.3
    assert (facepp.requests, facepp.uploads) == (3, 4)


@pytest.mark.parametrize("kind", ["tiny", "huge", "heavy", "webp", "turned"])
def test_what_the_service_would_refuse_or_misread_is_reencoded(facepp, kind):
    photo = toys.photo(1)
    exif = Image.Exif()
    exif[274] = 6
    grain = np.random.default_rng(0).integers(0, 20, (1500, 1500, 3), np.uint8)
    picture = {
        "tiny": lambda: encoded(photo.resize((44, 44))),
        "huge": lambda: encoded(photo.resize((4200, 4200))),
        "heavy": lambda: encoded(
            Image.fromarray(np.asarray(photo.resize((1500, 1500))).clip(0, 235) + grain), "PNG"
        ),
        "webp": lambda: encoded(photo, "WEBP"),
        "turned": lambda: encoded(photo.rotate(90), exif=exif),
    }[kind]()
    assert Oracle("facepp").compare(picture, photo) < 0.2
    assert facepp.requests == 1


def test_no_face_names_the_picture_and_is_not_bought_again(facepp, jpegs):
    for other in jpegs:
        with pytest.raises(NoFace, match="the second picture"):
            Oracle("facepp").compare(other, encoded(blank()))
    with pytest.raises(InputError, match="the first picture"):
        Oracle("facepp").compare(b"not a picture", jpegs[0])
    assert facepp.requests == 1


@pytest.mark.parametrize("fault", FAULTS)
def test_a_passing_fault_is_retried(facepp, jpegs, fault):
    facepp.fail_next(fault, fault)
    oracle = Oracle("facepp")
    assert oracle.compare(*jpegs[:2]) < 0.3
    assert (facepp.requests, oracle.ledger.attempts, oracle.ledger.calls) == (3, 3, 1)


def test_a_slow_reply_times_out(facepp, jpegs):
    facepp.latency = 1
    with pytest.raises(ProviderError, match="Timeout"):
        Oracle("facepp", options={"timeout": 0.05, "patience": 0.2}).compare(*jpegs[:2])


def test_a_bad_key_stops_at_once_and_is_not_shown(facepp, job, owca, monkeypatch):
    monkeypatch.setenv("FACEPP_API_SECRET", "hunter2")
    run = owca(*job, "--concurrency", 1)
    assert run.refused(1, "AUTHENTICATION_ERROR", "check the key")
    assert (facepp.requests, "hunter2" in run.err) == (1, False)


def test_a_key_in_code_goes_to_a_worker_and_into_no_repr(facepp, jpegs, monkeypatch):
    monkeypatch.delenv("FACEPP_API_SECRET")
    oracle = pickle.loads(pickle.dumps(Oracle("facepp", options={"api_secret": facepp.api_secret})))
    assert oracle.compare(*jpegs[:2]) < 0.3
    assert facepp.api_secret not in repr(vars(oracle))


def test_an_empty_balance_stops_at_once(facepp, job, owca):
    facepp.has_balance = False
    assert owca(*job).refused(1, "balance")
    assert facepp.requests <= 4


def test_a_missing_key_is_named(facepp, job, owca, monkeypatch):
    monkeypatch.delenv("FACEPP_API_KEY")
    assert owca(*job).refused(1, "FACEPP_API_KEY")


def test_a_redirect_is_not_followed(facepp, jpegs):
    with FaceppStandIn("toy") as elsewhere:
        facepp.fail_next(Reply(307, b"", {"Location": f"{elsewhere.url}/compare"}))
        with pytest.raises(ProviderError, match="redirects"):
            Oracle("facepp").compare(*jpegs[:2])
        assert elsewhere.requests == 0


def test_the_stand_in_refuses_as_the_service_does(facepp):
    def post(picture):
        keys = {"api_key": facepp.api_key, "api_secret": facepp.api_secret}
        return requests.post(
            f"{facepp.url}/detect", keys, files={"image_file": picture}, timeout=30
        )

    too_large = post(bytes(2_100_000))
    assert (too_large.status_code, too_large.text) == (413, "Request Entity Too Large")
    pgm = encoded(toys.photo(1).convert("L"), "PPM")
    assert post(pgm).json()["error_message"].startswith("IMAGE_ERROR_UNSUPPORTED_FORMAT")
    assert post(encoded(blank((40, 40)))).json()["error_message"].startswith("INVALID_IMAGE_SIZE")
    assert post(encoded(blank())).json()["faces"] == []


def test_faults_and_concurrency_change_nothing(facepp, job, owca):
    command, facepp.latency = (*job, "--no-cache", "--concurrency"), 0.005
    calm = owca(*command, 8).json
    assert facepp.uploads == 40
    assert 1 < facepp.peak_at_once <= 8
    facepp.fault_rate, facepp.requests = 0.2, 0
    stormy = owca(*command, 16).json
    assert stormy["clusters"] == calm["clusters"]
    assert stormy["ledger"]["asked"] == calm["ledger"]["asked"]
    assert stormy["ledger"]["attempts"] == facepp.requests > 1.1 * calm["ledger"]["calls"]


def test_it_slows_down_to_the_pace_that_is_allowed(facepp, job, owca):
    facepp.qps = 40
    calls = owca("select", job[1] / "s1", job[1] / "s2", *job[2:]).json["ledger"]["calls"]
    assert 0 < facepp.throttled < 0.4 * calls


def test_qps_keeps_under_the_limit(facepp, job, owca):
    facepp.qps = 60
    assert owca("select", job[1] / "s1", job[1] / "s2", *job[2:], "-o", "qps=50").status == 0
    assert facepp.throttled == 0


@pytest.mark.parametrize("cap", ["--max-calls", "--monthly-calls"])
def test_a_cap_holds_at_the_server_and_the_run_carries_on(facepp, job, owca, cap):
    facepp.fault_rate = 0.2
    partial = owca(*job, cap, 50, "--concurrency", 8)
    members = [member for cluster in partial.json["clusters"] for member in cluster["members"]]
    assert (partial.status, partial.json["partial"], facepp.requests, len(members)) == (
        3,
        True,
        50,
        40,
    )
    assert {m["id"] for m in members if m["undecided"]} & set(clusters_of(partial.json))
    facepp.fault_rate = 0
    rest, whole = owca(*job).json, owca(*job, "--no-cache").json
    assert rest["clusters"] == whole["clusters"]
    assert partial.json["ledger"]["calls"] + rest["ledger"]["calls"] == whole["ledger"]["calls"]


def test_two_processes_share_a_cache_and_a_monthly_cap(facepp, job, owca):
    command = [*OWCA, *map(str, job), "--monthly-calls", "60"]
    processes = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for _ in range(2)]
    assert [process.wait() for process in processes] == [3, 3]
    assert facepp.requests == owca("cache", "info", "--json").json["spent"]["facepp"] == 60


def test_a_dry_run_sends_nothing(facepp, job, owca):
    estimate = owca(*job, "--dry-run", "-o", "price=0.01").json
    assert (estimate["bound"], estimate["most_cost"], facepp.requests) == (418, 4.18, 0)


@pytest.mark.parametrize(("blow", "repeats"), [(signal.SIGKILL, 4), (signal.SIGINT, 0)])
def test_a_killed_run_repeats_only_what_was_in_flight(facepp, job, owca, blow, repeats):
    whole = owca(*job, "--no-cache").json
    facepp.requests, facepp.latency = 0, 0.01
    process = subprocess.Popen([*OWCA, *map(str, job)], stderr=subprocess.PIPE, text=True)
    wait_until(lambda: facepp.requests >= 60)
    process.send_signal(blow)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode in (-signal.SIGKILL, 130)
    assert owca(*job).json["clusters"] == whole["clusters"]
    assert facepp.requests <= whole["ledger"]["calls"] + repeats


def test_a_renamed_copy_costs_nothing(facepp, job, owca, tmp_path):
    first, paid = owca("select", job[1] / "s1", *job[2:]).json, facepp.requests
    moved = shutil.copytree(job[1] / "s1", tmp_path / "elsewhere")
    assert run_process("select", moved, *job[2:]).json["clusters"] == first["clusters"]
    assert facepp.requests == paid


@pytest.mark.parametrize("strategy", ["paper", "frugal"])
def test_faceless_pictures_are_skipped_alike_cold_and_warm(facepp, job, owca, strategy):
    names = ["s1/0.png", "s2/4a.png", "s2/4b.png"]
    for shade, name in enumerate(names):
        blank(shade=shade).save(job[1] / name)
    cold, paid = owca(*job, "--strategy", strategy).json, facepp.requests
    warm = owca(*job, "--strategy", strategy).json
    assert [entry["source"] for entry in cold["skipped"]] == names
    assert (cold["counts"]["faces"], facepp.requests) == (40, paid)
    assert [block["faces"] for block in cold["ledger"]["blocks"]] == [20, 20, 3]
    assert (warm["clusters"], warm["skipped"]) == (cold["clusters"], cold["skipped"])
    assert warm["ledger"]["asked"] == cold["ledger"]["asked"]


@pytest.mark.live
@pytest.mark.skipif("FACEPP_API_KEY" not in os.environ, reason="needs a Face++ key")
def test_the_live_service(data):
    oracle, orl = Oracle("facepp", cache=False, max_calls=10), data / "orl"
    same = oracle.compare(orl / "s1/1.pgm", orl / "s1/3.pgm")
    assert same < oracle.compare(orl / "s1/1.pgm", orl / "s2/1.pgm")


@pytest.mark.live
@pytest.mark.skipif("FACEPP_API_KEY" not in os.environ, reason="needs a Face++ key")
def test_the_live_service_takes_the_tokens_of_a_compare_reply(data):
    """Its docs promise only those of `detect`. A refused token raises `TryAgain` here."""
    provider = Oracle("facepp", cache=False).provider
    pair = load_faces([data / "orl/s1/1.pgm", data / "orl/s1/3.pgm"])
    uploaded = provider.compare(*pair)
    assert not any(map(provider.must_upload, pair))
    time.sleep(2)  # a free key allows about one request a second
    assert provider.compare(*pair) == pytest.approx(uploaded, abs=1e-3)


def test_two_copies_of_a_failed_download_are_no_match(facepp):
    with pytest.raises(InputError, match="not a picture"):
        Oracle("facepp").compare(b"<html>", b"<html>")


def test_a_refused_picture_is_skipped_and_not_sent_again(facepp, job, owca):
    facepp.fail_next(Reply(400, {"error_message": "INVALID_IMAGE_SIZE: image_file1"}))
    job = ("select", job[1] / "s1", *job[2:])
    first, paid = owca(*job).json, facepp.requests
    assert [entry["reason"] for entry in first["skipped"]] == [
        "facepp refused the picture's format or size"
    ]
    assert (owca(*job).json["clusters"], facepp.requests) == (first["clusters"], paid)


def test_nothing_is_special_before_it_is_measured(facepp, owca, tmp_path):
    job = ("select", toys.album(tmp_path / "in", 1), "--provider", "facepp", *toys.TOY_PARTS)
    clusters = owca(*job, "--max-calls", 0, "--json").json["clusters"]
    assert [cluster["special"] for cluster in clusters] == [False] * 10


def test_a_picture_matches_itself_only_if_it_shows_a_face(facepp, jpegs):
    wall = encoded(blank())
    for cap in (None, 0):  # on a cold cache, and on a warm one
        with pytest.raises(NoFace):
            Oracle("facepp", max_calls=cap).compare(wall, wall)
        assert Oracle("facepp", max_calls=cap).compare(jpegs[0], jpegs[0]) == 0
    assert facepp.requests == 2
