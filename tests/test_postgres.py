"""What only a cache in PostgreSQL meets: restarts, outages, passwords and several machines."""

import multiprocessing
import os
import signal
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest

import toys
from owca_plugin import BudgetSpent, Comparer, Oracle, StoreError, UsageError, compares_many, select
from postgres_server import PASSWORD
from support import wait_until

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
pytest.importorskip("psycopg")
FORK = multiprocessing.get_context("fork")


class Service:
    """A provider that notes its calls."""

    def __init__(self, during_a_call=lambda: None):
        self.calls, self._during_a_call = 0, during_a_call

    def __call__(self, a, b):
        self.calls += 1
        self._during_a_call()
        return abs(a[0] - b[0])

    def oracle(self, cache, **settings):
        return Oracle(self, fingerprint="1", cache=cache, **settings)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("owca_plugin.oracle.stores.cache._PAID_PATIENCE", 0)
    monkeypatch.setattr("owca_plugin.oracle.stores.cache._FREE_PATIENCE", 0)


def shown(error):
    return "".join(traceback.format_exception(error.value))


def test_the_address_works_as_a_flag_and_from_the_environment(
    postgres, owca, monkeypatch, tmp_path
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OWCA_CACHE", postgres)
    service = Service()
    assert [service.oracle(cache).compare([0.1], [1]) for cache in (None, postgres)] == [0.9] * 2
    monkeypatch.delenv("OWCA_CACHE")
    info = owca("cache", "info", "--cache", postgres)
    assert (service.calls, "paid answers  3" in info.out, PASSWORD in info.out) == (1, True, False)
    assert not list(tmp_path.iterdir())


def test_processes_that_start_at_once_make_the_tables_once(postgres, postgres_server):
    together = FORK.Barrier(6)

    def start():
        together.wait()
        Service().oracle(postgres).compare([0], [1])

    children = [FORK.Process(target=start) for _ in range(6)]
    for child in children:
        child.start()
    for child in children:
        child.join(120)
    assert [child.exitcode for child in children] == [0] * 6
    assert Service().oracle(postgres).spent() == 1
    assert postgres_server.query("SELECT * FROM owca_formats", postgres) == [("cache", 1)]


def test_tables_from_a_newer_release_are_refused(postgres, postgres_server):
    Service().oracle(postgres, monthly_calls=1)
    postgres_server.query("UPDATE owca_formats SET format = 2", postgres)
    with pytest.raises(StoreError, match="newer owca"):
        Service().oracle(f"{postgres}?application_name=another", monthly_calls=1)


def test_many_oracles_and_threads_share_a_few_connections(postgres, postgres_server):
    with ThreadPoolExecutor(20) as threads:
        list(threads.map(lambda n: Service().oracle(postgres).compare([0], [n]), range(1, 60)))
    assert 2 <= postgres_server.connections(postgres) <= 5


def test_a_restart_in_the_middle_of_a_call_loses_nothing(postgres, postgres_server):
    def restart():
        if service.calls == 2:
            postgres_server.stop()
            starting.start()

    service, starting = Service(restart), threading.Timer(0.2, postgres_server.start)
    oracle = service.oracle(postgres)
    assert [oracle.compare([0], [n]) for n in (1, 2, 3, 1, 2, 3)] == [1, 2, 3] * 2
    assert service.calls == oracle.spent() == 3
    starting.join()


def test_no_call_goes_out_while_the_database_is_down(postgres, postgres_server, impatient):
    service = Service(lambda: service.calls == 1 and postgres_server.stop())
    oracle = service.oracle(postgres)
    for number in (1, 2):  # the first is answered, but can't be stored
        with pytest.raises(StoreError, match=r"database postgresql://127.*refused") as error:
            oracle.compare([0], [number])
        assert PASSWORD not in shown(error)
    postgres_server.start()
    assert (oracle.compare([0], [1]), service.calls) == (1, 1)
    assert Service().oracle(postgres, max_calls=0).compare([0], [1]) == 1


def test_every_answer_of_a_call_outlasts_an_outage(postgres, postgres_server, impatient):
    asked = []

    @compares_many(faces_per_call=20)
    def many(face, others):
        if not asked:
            postgres_server.stop()
        asked.append({frozenset((face[0], other[0])) for other in others})
        return [abs(face[0] - other[0]) for other in others]

    oracle = Oracle(many, fingerprint="1", cache=postgres, guide="none")
    with pytest.raises(StoreError):
        select(list(range(9)), oracle, threshold=0.5)
    postgres_server.start()
    select(list(range(9)), oracle, threshold=0.5)
    first, *rest = asked
    assert (len(first) > 1, first.isdisjoint(set().union(*rest))) == (True, True)


def test_a_free_run_goes_on_without_the_database(postgres, postgres_server, impatient, caplog):
    postgres_server.stop()
    assert Oracle("toy", cache=postgres).compare(toys.photo(1), toys.photo(1, 1)) < 0.12
    (warning,) = caplog.messages
    assert ("goes on without it" in warning, PASSWORD in warning) == (True, False)


def test_a_wrong_password_is_named_and_not_shown(postgres):
    service, wrong = Service(), postgres.replace(PASSWORD, "hunter2")
    with pytest.raises(StoreError, match="password authentication failed") as error:
        service.oracle(wrong).compare([0], [1])
    assert ("hunter2" in shown(error), service.calls) == (False, 0)


@pytest.mark.parametrize("password", ["hun@ter2", "hun/ter2", "12/ter2", "hun%ter2"])
def test_a_password_that_breaks_the_address_is_not_shown(password):
    address = f"postgresql://owca:{password}@127.0.0.1/owca"
    with pytest.raises(UsageError, match="percent-encoded") as error:
        Oracle(cache=address)
    assert "ter2" not in shown(error)


def test_a_lock_ends_with_its_process_though_a_child_lives_on(postgres):
    child_id = FORK.Value("i")

    def fork_and_hang():
        if child := os.fork():
            child_id.value = child
        time.sleep(120)
        os._exit(0)

    buy = Service(fork_and_hang).oracle(postgres).compare
    (buyer := FORK.Process(target=buy, args=([0], [1]))).start()
    wait_until(lambda: child_id.value)
    try:
        with ThreadPoolExecutor(1) as thread:
            answer = thread.submit(Service().oracle(postgres).compare, [0], [1])
            with pytest.raises(TimeoutError):
                answer.result(0.2)
            buyer.kill()
            assert answer.result(40) == 1
    finally:
        buyer.kill()
        os.kill(child_id.value, signal.SIGKILL)


def test_four_machines_outlast_a_restart_and_a_kill(postgres, postgres_server, tmp_path):
    log, cap = tmp_path / "calls", 150
    log.touch()

    def noted(a, b):
        with log.open("a") as file:
            file.write(f"{a[0] + b[0]}\n")
        time.sleep(0.005)
        return 1.0

    def work():
        oracle = Oracle(noted, fingerprint="1", cache=postgres, monthly_calls=cap)
        with pytest.raises(BudgetSpent):  # noqa: PT012
            for number in range(1, 500):
                oracle.compare([0], [number])

    machines = [FORK.Process(target=work) for _ in range(4)]
    for machine in machines:
        machine.start()
    wait_until(lambda: postgres_server.connections(postgres) >= 8)
    wait_until(lambda: len(log.read_text().split()) >= 20)
    machines[0].kill()
    postgres_server.stop()
    postgres_server.start()
    for machine in machines:
        machine.join(120)
    assert [machine.exitcode for machine in machines[1:]] == [0] * 3
    calls = log.read_text().split()
    assert cap - 4 <= len(calls) <= cap
    assert len(calls) - len(set(calls)) <= 4


def test_a_local_caches_paid_answers_are_copied(postgres, owca, tmp_path):
    service = Service()
    for cache, number in [(tmp_path, 1), (tmp_path, 2), (postgres, 2)]:
        service.oracle(cache).compare([0], [number])
    copies = [owca("cache", "copy", tmp_path, "--cache", postgres).out for _ in range(2)]
    assert [text.split()[1] for text in copies] == ["2", "0"]  # a distance, and a face's verdict
    assert (service.oracle(postgres).compare([0], [1]), service.calls) == (1, 3)
    assert owca("cache", "copy", tmp_path / "typo", "--cache", postgres).refused(2, "not a cache")
    assert owca("cache", "copy", postgres, "--cache", postgres).refused(2, "itself")


def test_a_copy_keeps_the_answers_of_two_models_apart(postgres, owca, tmp_path):
    def distance(cache, model, number, **settings):
        class Changing(Comparer):
            name = "changing"

            def compare(self, a, b):
                return {"old": 0.25, "new": 0.75}[model]

        Changing.model = model
        return Oracle(Changing, cache=cache, **settings).compare([0], [number])

    for asked in [(tmp_path, "old", 1), (tmp_path, "new", 2), (postgres, "new", 3)]:
        distance(*asked)
    owca("cache", "copy", tmp_path, "--cache", postgres)
    copied = [distance(postgres, *asked, max_calls=0) for asked in [("old", 1), ("new", 2)]]
    assert (copied, distance(postgres, "new", 1)) == ([0.25, 0.75], 0.75)
