import base64
import json
import pickle
import resource
import signal
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import diskcache
import pytest
from PIL import Image

import toys
from owca_plugin import Comparer, Option, Oracle, StoreError, UsageError, select
from support import clusters_of, put, run_process, some_of_orl, visible


class Scaled(Comparer):
    name = "scaled"
    options = {"scale": Option(float, 1.0, "what to multiply by")}  # noqa: RUF012

    def compare(self, a, b):
        return self.settings["scale"] * abs(a.vector[0] - b.vector[0])


def calls_for_one_pair(cache, provider=Scaled, **settings):
    with Oracle(provider, cache=cache, **settings) as oracle:
        oracle.compare([0.1], [0.3])
        return oracle.ledger.calls


def test_an_answer_is_bought_once_until_an_option_changes(tmp_path):
    assert [calls_for_one_pair(tmp_path) for _ in range(2)] == [1, 0]
    assert calls_for_one_pair(tmp_path, options={"qps": 50}) == 0
    assert calls_for_one_pair(tmp_path, options={"scale": 2}) == 1


def test_a_plain_function_reaches_the_disk_only_with_a_fingerprint(tmp_path):
    calls = [
        calls_for_one_pair(tmp_path, lambda a, b: 1, fingerprint=fingerprint)
        for fingerprint in (None, None, "v1", "v1", "v2")
    ]
    assert calls == [1, 1, 1, 0, 1]


def test_other_weights_miss_the_cache_and_say_that_the_default_may_not_fit(data, owca):
    command = ("select", data / "orl/s1", "--provider", "arcface", "--json")
    assert owca(*command).err == ""
    other = owca(*command, "-o", f"recognizer={data.parent / 'models/sface/recognizer.onnx'}")
    assert other.json["ledger"]["calls"] == 10
    assert "owca calibrate" in other.err


def test_the_cache_is_private(tmp_path):
    oracle = Oracle(Scaled, cache=tmp_path / "cache")
    oracle.compare([0.1], [0.3])
    modes = {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")}
    assert modes == {0o700, 0o600}


def test_a_pickle_in_the_cache_is_never_loaded(tmp_path):
    class Marker:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    calls_for_one_pair(tmp_path)
    with closing(sqlite3.connect(tmp_path / "paid/cache.db")) as database, database:
        planted = (diskcache.core.MODE_PICKLE, pickle.dumps(Marker()))
        database.execute("UPDATE Cache SET mode = ?, value = ? WHERE key LIKE 'scaled%'", planted)
    assert calls_for_one_pair(tmp_path) == 1
    assert not (tmp_path / "ran").exists()


def test_nothing_is_evicted_past_the_size_limit(tmp_path):
    calls_for_one_pair(tmp_path)
    with diskcache.Cache(tmp_path / "paid") as raw:
        raw.reset("size_limit", 1)
        raw.reset("cull_limit", 10)
        raw.reset("eviction_policy", "least-recently-stored")
    calls_for_one_pair(tmp_path, options={"scale": 2})
    assert calls_for_one_pair(tmp_path) == 0
    with diskcache.Cache(
        tmp_path / "paid", cull_limit=10, eviction_policy="least-recently-stored"
    ) as raw:
        raw["another"] = 1  # so the limit is one that diskcache would act on
    assert calls_for_one_pair(tmp_path) == 1


def test_a_cache_from_a_newer_release_is_refused(tmp_path):
    calls_for_one_pair(tmp_path)
    with diskcache.Cache(tmp_path / "paid") as raw:
        raw["#format"] = 2
    with pytest.raises(StoreError, match="newer owca"):
        calls_for_one_pair(tmp_path)


def test_a_damaged_cache_is_named_and_left_alone(tmp_path):
    (tmp_path / "paid").mkdir()
    (tmp_path / "paid/cache.db").write_bytes(b"not a database" * 100)
    with pytest.raises(StoreError, match="can't use the cache"):
        calls_for_one_pair(tmp_path)
    assert (tmp_path / "paid/cache.db").read_bytes() == b"not a database" * 100


def test_a_full_disk_stops_the_paying_and_keeps_what_was_paid(facepp, job, owca):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))

    assert run_process(*job, preexec_fn=limit_file_size).refused(1, "can't use the cache")
    paid = facepp.requests
    resumed = owca(*job).json
    fresh = owca(*job, "--no-cache").json
    assert paid > 10
    assert clusters_of(resumed) == clusters_of(fresh)
    assert paid + resumed["ledger"]["calls"] <= fresh["ledger"]["calls"] + 4


def test_clear_keeps_paid_answers_and_the_spend(owca, tmp_path):
    calls_for_one_pair(tmp_path)
    owca("cache", "clear", "--cache", tmp_path)
    assert calls_for_one_pair(tmp_path) == 0
    owca("cache", "clear", "--paid", "--cache", tmp_path)
    info = owca("cache", "info", "--cache", tmp_path, "--json").json
    assert (info["paid_answers"], info["spent"]) == (0, {"scaled": 1})
    assert "scaled 1 call" in owca("cache", "info", "--cache", tmp_path).out


def test_a_second_run_loads_no_model_and_decodes_nothing(data, monkeypatch):
    run_process("select", data / "orl/s1")
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    monkeypatch.delenv("PYTHONPATH")  # the toys import Pillow
    imported = run_process("select", data / "orl/s1").err
    assert "sqlite3" in imported
    assert "onnxruntime" not in imported
    assert "PIL" not in imported


def test_only_new_files_are_embedded(data, owca, tmp_path):
    folder = some_of_orl(data, tmp_path)
    owca("select", folder)
    Image.open(folder / "s1/1.pgm").rotate(3).save(folder / "new.png")
    ledger = owca("select", folder, "--json").json["ledger"]
    assert (ledger["calls"], ledger["cache_hits"]) == (1, 40)


def test_clearing_a_damaged_cache_removes_only_the_database(owca, tmp_path):
    put(tmp_path / "free/cache.db", b"not a database" * 100)
    put(tmp_path / "free/notes.txt", b"mine")
    assert owca("cache", "clear", "--cache", tmp_path).status == 0
    assert visible(tmp_path) == ["free/notes.txt"]


PAID_RUN = """
import base64
import json, sys, time
from owca_plugin import Oracle, select

def compare(a, b):
    with open("requests", "a") as log:
        log.write(".")
    time.sleep(0.005)
    return abs(a[0] - b[0])

oracle = Oracle(compare, fingerprint="1", guide="none", concurrency=4, **json.loads(sys.argv[1]))
print(flush=True)
sys.stdin.read()  # so that all runs start together
select(list(range(30)), oracle, threshold=2, strategy="paper")
"""


def requests_after(folder, runs, **settings):
    command = [sys.executable, "-c", PAID_RUN, json.dumps(settings)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    processes = [subprocess.Popen(command, cwd=folder, **pipes) for _ in range(runs)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.close()
        process.stdout.close()
    assert [process.wait() for process in processes] == [0] * runs
    return (folder / "requests").stat().st_size


@pytest.mark.parametrize("store", [{"cache": "cache"}, {"cache": False, "record": "run.jsonl"}])
def test_three_equal_runs_at_once_pay_as_one(tmp_path, store):
    alone = requests_after(tmp_path, 1, cache=False)
    assert requests_after(tmp_path, 3, **store) - alone == alone > 50


def test_a_recording_lets_a_capped_run_carry_on_without_a_cache(tmp_path):
    def run(**settings):
        with Oracle(
            lambda a, b: abs(a[0] - b[0]), fingerprint="1", cache=False, **settings
        ) as oracle:
            result = select(list(range(30)), oracle, threshold=2, strategy="paper")
        return result.ledger.calls, result.partial

    whole, _ = run()
    capped = [run(record=tmp_path / "run.jsonl", max_calls=whole - 10) for _ in range(3)]
    assert capped == [(whole - 10, True), (10, False), (0, False)]


@pytest.mark.parametrize(
    "address",
    [
        "redis://:hunter2@cache:6379/0",
        "postgresql+psycopg://owca:hunter2@db/owca",
        "jdbc:postgresql://db/owca?password=hunter2",
        "host=db password=hunter2",
        "cache:6379",
        '"postgresql://owca:hunter2@db/owca"',
        "owca:hunter2@db:5432/owca",
        Path("postgresql://owca:hunter2@db/owca"),
    ],
    ids=str,
)
def test_an_address_that_is_not_supported_is_refused_unseen(address, owca, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for setting in ("cache", "record", "replay"):
        with pytest.raises(UsageError, match=f"`{setting}` must be a") as error:
            Oracle("facepp", **{setting: address})
        assert "hunter2" not in str(error.value)
    monkeypatch.setenv("OWCA_CACHE", str(address))
    for run in (owca("cache", "info"), owca("select", ".", "--cache", address)):
        assert (run.refused(2, "postgresql://"), "hunter2" in run.err) == (True, False)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["$HOME", "${HOME}x", "a:b", "./redis:/x"])
def test_a_folders_name_is_taken_as_it_is(name, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", "elsewhere")
    assert [calls_for_one_pair(name) for _ in range(2)] == [1, 0]
    assert {path.parent.parent for path in tmp_path.rglob("cache.db")} == {tmp_path / name}


NOT_A_NUMBER = base64.b64encode(b"\xff" * 4).decode()


@pytest.mark.parametrize("which", [0, 3])
@pytest.mark.parametrize(
    "damage", ["substr(value, 1, 8)", "substr(value, 1, 17)", "'+é'", "''", f"'+{NOT_A_NUMBER}'", 7]
)
def test_a_damaged_vector_is_computed_again(tmp_path, damage, which):
    def run():
        with Oracle("toy", cache=tmp_path) as oracle:
            result = select([toys.photo(n % 2, n) for n in range(4)], oracle, workers=1)
        return result.to_dict()["clusters"], result.ledger.calls

    sound, _ = run()
    with closing(sqlite3.connect(tmp_path / "free/cache.db")) as database, database:
        vector = "SELECT rowid FROM Cache WHERE value GLOB '[+-]*' LIMIT 1 OFFSET ?"
        database.execute(f"UPDATE Cache SET value = {damage} WHERE rowid = ({vector})", [which])
    mended, calls = run()
    assert (mended, calls > 0) == (sound, True)
    assert run() == (sound, 0)


def test_a_cache_in_the_layout_of_0_2_0_opens_as_it_is(owca, tmp_path):
    """That release wrote diskcache's table by itself, without the settings and triggers."""
    calls_for_one_pair(tmp_path)
    with closing(sqlite3.connect(tmp_path / "paid/cache.db", isolation_level=None)) as database:
        for (name,) in database.execute(
            "SELECT name FROM sqlite_master WHERE type = 'trigger'"
        ).fetchall():
            database.execute(f"DROP TRIGGER {name}")
        database.execute("DROP TABLE Settings")
        database.execute("UPDATE Cache SET store_time = NULL, access_time = NULL")
    info = owca("cache", "info", "--cache", tmp_path, "--json").json
    assert (info["paid_answers"], info["spent"]) == (3, {"scaled": 1})
    assert calls_for_one_pair(tmp_path) == 0


def test_erasing_leaves_other_files_in_the_cache_alone(owca, tmp_path):
    calls_for_one_pair(tmp_path)
    put(tmp_path / "paid/notes.txt", b"mine")
    assert "3 paid answers" in owca("cache", "clear", "--paid", "--cache", tmp_path).out
    assert b"scaled-" not in (tmp_path / "paid/cache.db").read_bytes()
    assert (tmp_path / "paid/notes.txt").exists()
