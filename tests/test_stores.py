"""Caches and recordings that several threads, processes and forked children share."""

import itertools
import json
import multiprocessing
import os
import signal
import sqlite3
import stat
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from owca_plugin import Oracle, StoreError, select
from owca_plugin.locks import file_lock
from owca_plugin.oracle.stores.answer_store import MemoryStore
from owca_plugin.oracle.stores.cache import open_cache, this_month
from owca_plugin.oracle.stores.recording import Recording, RecordingStore

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
FINGERPRINT = "toy-0123456789abcdef"
FORK = multiprocessing.get_context("fork")


def cache_store(address):
    return open_cache(address).answers(FINGERPRINT, paid=True)


def recording_store(folder, fingerprint="toy-1"):
    return RecordingStore(Recording.start(folder / "run.jsonl"), "toy", fingerprint, MemoryStore())


@pytest.fixture(params=["folder", "postgres", "recording"])
def open_store(request, tmp_path):
    """It opens the same store anew, as another process would."""
    if request.param == "recording":
        return lambda: recording_store(tmp_path)
    address = tmp_path if request.param == "folder" else request.getfixturevalue("postgres")
    return lambda: cache_store(address)


def in_children(*jobs):
    """They leave by `os._exit`, as the workers of a pool do."""
    children = [FORK.Process(target=job) for job in jobs]
    for child in children:
        child.start()
    for child in children:
        child.join(120)
    assert [child.exitcode for child in children] == [0] * len(jobs)


def test_a_lock_holds_though_it_is_the_first_use_of_a_folder(tmp_path):
    def intrude():
        with file_lock(tmp_path / "paid/claims.lock", [f"{FINGERPRINT}/k"], patience=0) as is_held:
            assert not is_held

    with cache_store(tmp_path).lock("k"):
        in_children(intrude)


def test_threads_of_several_processes_buy_each_answer_once(open_store, tmp_path):
    store, bought = open_store(), FORK.Value("i")

    def buy(first):
        keys = [str((first + n) % 150) for n in range(100 if first % 50 == 0 else 1)]
        with store.lock(*keys):
            missing = [key for key in keys if store.get(key) is None]
            time.sleep(0.001)
            for key in missing:
                store.put(key, float(key))
        with bought.get_lock():
            bought.value += len(missing)

    def work():
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(buy, range(1, 151)))

    in_children(work, work, work)
    assert bought.value == 150
    assert [open_store().get(str(n)) for n in range(150)] == list(range(150))
    assert not list(tmp_path.rglob("*.lock"))


def test_a_lock_holds_until_its_process_dies_and_its_answers_survive(open_store, tmp_path):
    locked, mine = FORK.Event(), threading.Event()

    def hold():
        store = open_store()
        store.put("paid", 0.25)
        with store.lock("pair"):
            locked.set()
            time.sleep(300)

    def wait():
        with store.lock("pair"):
            mine.set()

    (child := FORK.Process(target=hold, daemon=True)).start()
    assert locked.wait(120)
    store = open_store()
    threading.Thread(target=wait, daemon=True).start()
    with store.lock("another pair"):
        assert not mine.wait(0.1)
    os.kill(child.pid, signal.SIGKILL)
    assert mine.wait(40)
    assert store.get("paid") == 0.25


def test_a_child_forked_while_threads_write_can_write(open_store, tmp_path):
    store, done = open_store(), threading.Event()

    def write():
        while not done.wait(0.0001):
            store.put(os.urandom(8).hex(), 1.0)

    def child():
        store.put("child", 0.5)
        assert store.get("child") == 0.5

    with ThreadPoolExecutor(2) as pool:
        writers = [pool.submit(write) for _ in range(2)]
        try:
            in_children(*[child] * 6)
        finally:
            done.set()
        assert [writer.result() for writer in writers] == [None, None]


def test_a_child_keeps_its_answers_when_its_parent_closes_the_cache(tmp_path):
    cache, started, closed = open_cache(tmp_path), FORK.Event(), FORK.Event()
    store = cache.answers(FINGERPRINT, paid=True)
    store.put("parent", 0.1)

    def child():
        store.put("before", 0.2)
        started.set()
        closed.wait(120)
        store.put("after", 0.3)

    (process := FORK.Process(target=child)).start()
    assert started.wait(120)
    cache.close()
    closed.set()
    process.join()
    again = cache_store(tmp_path)
    assert [again.get(key) for key in ("parent", "before", "after")] == [0.1, 0.2, 0.3]


@pytest.mark.parametrize("mode", ["NORMAL", "EXCLUSIVE"])
def test_a_locked_cache_is_waited_for_once_and_then_done_without(tmp_path, caplog, mode):
    cache = open_cache(tmp_path)
    store = cache.answers(FINGERPRINT, paid=False)
    store.put("old", 0.1)
    cache.close()
    other = sqlite3.connect(tmp_path / "free/cache.db", isolation_level=None)
    other.executescript(f"PRAGMA locking_mode = {mode}; BEGIN EXCLUSIVE")
    for number in range(500):  # a wait for each would never end
        store.put(str(number), 0.2)
        assert store.get("old") is None
    (warning,) = caplog.messages
    assert "locked" in warning
    other.close()
    store.put("new", 0.3)
    assert (store.get("old"), cache.summary()["free_answers"]) == (0.1, 2)


def test_runs_that_share_a_recording_lose_nothing_and_leave_it_sorted(tmp_path):
    def run(name):
        recording = Recording.start(tmp_path / "run.jsonl")
        store = RecordingStore(recording, "toy", "toy-1", MemoryStore())
        for number in range(60):
            store.put(f"{number:02} {name}", number)
            if number % 20 == 19:
                recording.save()

    in_children(lambda: run("a"), lambda: run("b"), lambda: run("c"))
    _, _, *answers = map(json.loads, (tmp_path / "run.jsonl").read_text().splitlines())
    assert answers == [["toy", f"{n:02} {name}", n] for n in range(60) for name in "abc"]
    assert [path.name for path in tmp_path.iterdir()] == ["run.jsonl"]


def test_a_recording_answers_only_for_the_fingerprint_that_made_it(tmp_path):
    recording_store(tmp_path).put("pair", 0.1)
    found = [recording_store(tmp_path, each).get("pair") for each in ("toy-2", None, "toy-1")]
    assert found == [None, None, 0.1]
    recording_store(tmp_path, None).put("other", 0.2)
    assert recording_store(tmp_path, None).get("other") is None
    assert Recording.read(tmp_path / "run.jsonl").pages["toy"] == {"#fingerprint": "", "other": 0.2}


def test_a_line_that_a_crash_cut_short_is_dropped(tmp_path):
    recording_store(tmp_path).put("first", 0.1)
    with (tmp_path / "run.jsonl").open("a") as file:
        file.write('["toy", "second", 0.2')
    recording_store(tmp_path).put("third", 0.3)
    page = Recording.read(tmp_path / "run.jsonl").pages["toy"]
    assert page == {"#fingerprint": "toy-1", "first": 0.1, "third": 0.3}


def test_a_recording_keeps_its_link_and_its_mode(tmp_path):
    (tmp_path / "real").touch(0o600)
    (tmp_path / "run.jsonl").symlink_to("real")
    recording_store(tmp_path).put("pair", 0.1)
    Recording.start(tmp_path / "run.jsonl").save()
    assert (tmp_path / "run.jsonl").is_symlink()
    assert stat.S_IMODE((tmp_path / "real").stat().st_mode) == 0o600
    assert Recording.read(tmp_path / "real").pages["toy"]["pair"] == 0.1


def test_a_pipe_is_no_place_for_a_recording(tmp_path):
    os.mkfifo(tmp_path / "run.jsonl")
    with pytest.raises(StoreError, match="not a plain file"):
        recording_store(tmp_path)
    assert (tmp_path / "run.jsonl").is_fifo()


@pytest.mark.skipif(not Path("/proc/self/fd").is_dir(), reason="needs a list of open files")
def test_a_recording_is_not_open_when_it_is_replaced(tmp_path, monkeypatch):
    """Windows would refuse."""
    replace, replaced = os.replace, []

    def refusing_open_files(source, target):
        assert not {str(source), str(target)} & open_files()
        replaced.append(replace(source, target))

    monkeypatch.setattr(os, "replace", refusing_open_files)
    settings = {"fingerprint": "1", "cache": False, "record": tmp_path / "run.jsonl"}
    oracles = [Oracle(lambda a, b: 0.5, **settings) for _ in range(2)]
    for number, oracle in enumerate(oracles * 2):
        select([0, 9 - number], oracle, threshold=0.1)
    assert len(replaced) == 5  # when it is made, and after each job


def open_files():
    return {os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()}


@pytest.mark.skipif(not Path("/proc/self/fd").is_dir(), reason="needs a list of open files")
@pytest.mark.parametrize("forks_in_a_thread", [False, True])
def test_no_threads_connection_is_open_at_a_fork_or_after_closing(tmp_path, forks_in_a_thread):
    cache = open_cache(tmp_path)
    store, file = cache.answers(FINGERPRINT, paid=True), str(tmp_path / "paid/cache.db")

    def child():
        assert file not in open_files()

    with ThreadPoolExecutor(8) as threads:

        def use():
            store.put("main", 0.5)
            assert set(threads.map(store.get, ["main"] * 50)) == {0.5}
            assert file in open_files()

        use()
        process = FORK.Process(target=child)
        if forks_in_a_thread:
            (forking := threading.Thread(target=process.start)).start()
            forking.join()
        else:
            process.start()
        process.join()
        assert process.exitcode == 0
        use()
        cache.close()
        child()


def test_a_recording_that_is_rewritten_in_place_is_read_anew(tmp_path):
    store = recording_store(tmp_path)
    store.put("first", 0.1)
    assert store.get("other") is None
    text = (tmp_path / "run.jsonl").read_text()
    (tmp_path / "run.jsonl").write_text(text.replace('"first", 0.1', '"other", 0.25'))
    assert store.get("other") == 0.25


def test_answers_come_back_exactly(open_store):
    answers = {"a b": 0.1 + 0.2, "tiny": 5e-324, "whole": 1, "text": "é\n" * 40_000, "%s ?": "1"}
    store = open_store()
    for key, answer in answers.items():
        store.put(key, "replaced")
        store.put(key, answer)
    again = open_store()
    assert repr({key: again.get(key) for key in answers}) == repr(answers)
    assert again.get("missing") is None


@pytest.fixture(params=["folder", "postgres"])
def cache(request, tmp_path):
    return open_cache(
        tmp_path if request.param == "folder" else request.getfixturevalue("postgres")
    )


def test_embeddings_are_erased_from_every_models_answers(cache):
    ann, bob = "a" * 32, "b" * 32
    answers = {ann: "+AAAA", f"{ann}/12345678": "-AAAA", f"{ann}@1.0": "[]", bob: "+AAAA"}
    stores = [cache.answers(f"a/{paid}-{0:016}", paid=paid) for paid in (False, True)]
    for store, (key, answer) in itertools.product(stores, answers.items()):
        store.put(key, answer)
    assert dict(cache.answers_about([ann])).keys() == answers.keys() - {bob}
    assert cache.erase_embeddings([ann]) == 4
    for store in stores:
        assert [store.get(key) for key in answers] == [None, None, "[]", "+AAAA"]


def test_clearing_takes_one_kind_of_answer_and_keeps_the_spend(cache):
    for paid in (False, True):
        cache.answers(FINGERPRINT, paid=paid).put("pair", 0.5)
    cache.spend(this_month(), {"toy": None})
    counts = []
    for paid in (False, True):
        assert cache.clear(paid=paid) == 1
        summary = cache.summary()
        counts.append((summary["free_answers"], summary["paid_answers"], summary["spent"]))
    assert counts == [(0, 1, {"toy": 1}), (0, 0, {"toy": 1})]
