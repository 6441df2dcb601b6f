"""Monthly caps, accounts, pace and counters, in a folder and in PostgreSQL alike."""

import itertools
import multiprocessing
import pickle
import time

import pytest
from prometheus_client import CollectorRegistry

from owca_plugin import BudgetSpent, Oracle, TryAgain, UsageError, select
from owca_plugin.oracle.metrics import export_metrics
from owca_plugin.oracle.stores.cache import open_cache, this_month

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
FORK = multiprocessing.get_context("fork")


def gap(a, b):
    return abs(a[0] - b[0])


def twice(row):
    return [row[0], 2.0]


@pytest.fixture(params=["folder", "postgres"])
def cache(request, tmp_path):
    return str(tmp_path) if request.param == "folder" else request.getfixturevalue("postgres")


def answered(oracle, numbers):
    """How many of these new pairs it answers before a cap stops it."""
    for count, number in enumerate(numbers):
        try:
            oracle.compare([0], [number])
        except BudgetSpent:
            return count
    return len(numbers)


def test_an_account_has_its_own_cap_under_the_overall_one(cache, owca, caplog):
    oracle = Oracle(gap, fingerprint="1", cache=cache, monthly_calls=7)
    acme, bolt = oracle.for_account("acme", monthly_calls=3), oracle.for_account("bolt/2")
    assert answered(acme, range(1, 10)) == 3
    assert answered(oracle.for_account("acme", monthly_calls=3), range(10, 20)) == 0
    assert answered(oracle.for_account("acme", monthly_calls=4), range(10, 20)) == 1
    assert answered(bolt, range(1, 10)) == 6  # acme has paid for the first three
    assert [each.spent() for each in (oracle, acme, bolt)] == [7, 4, 3]
    assert [each.ledger.paid_calls for each in (oracle, acme, bolt)] == [7, 3, 3]
    assert [each.account for each in (oracle, acme, bolt)] == [None, "acme", "bolt/2"]
    assert [("'acme'" in line, line[:5]) for line in caplog.messages] == [
        (True, "all 3"),
        (True, "all 4"),
        (False, "all 7"),
    ]
    info = owca("cache", "info", "--cache", cache, "--json").json
    assert info["spent"] == {"gap": 7}
    assert info["accounts"] == {"acme": {"gap": 4}, "bolt/2": {"gap": 3}}


@pytest.mark.parametrize("provider", [gap, twice])
def test_a_job_spends_from_its_account(cache, provider):
    oracle = Oracle(
        provider, fingerprint="1", cache=cache, guide=None if provider is twice else "none"
    )
    with oracle.for_account("acme", monthly_calls=5) as acme:
        result = select(list(range(1, 30)), acme, threshold=1e-6)
    assert (result.partial, result.ledger.paid_calls, acme.spent()) == (True, 5, 5)
    assert "acme" in result.stopped
    assert not select(list(range(1, 30)), oracle, threshold=1e-6).partial


def test_accounts_share_max_calls_and_can_be_pickled(tmp_path):
    oracle = Oracle(gap, cache=tmp_path, max_calls=3)
    assert answered(oracle.for_account("a"), [1, 2]) == 2
    assert answered(oracle.for_account("b"), [3, 4]) == 1
    copy = pickle.loads(pickle.dumps(Oracle(gap, cache=tmp_path).for_account("a", monthly_calls=3)))
    assert (copy.account, answered(copy, range(10, 20)), copy.spent()) == ("a", 1, 3)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda oracle: oracle.for_account(""), "printable"),
        (lambda oracle: oracle.for_account(7), "printable"),
        (lambda oracle: oracle.for_account("a\nb"), "printable"),
        (lambda oracle: oracle.for_account("a", monthly_calls=-1), "0 or more"),
        (lambda oracle: oracle.for_account("a", monthly_calls=1), "needs one"),
        (lambda oracle: oracle.for_account("a").for_account("b"), "has no accounts"),
        (lambda oracle: oracle.spent(), "there is none"),
    ],
)
def test_a_wrong_account_is_refused(make, words):
    with pytest.raises(UsageError, match=words):
        make(Oracle(gap, cache=False))


def test_functions_with_different_fingerprints_are_counted_apart(cache):
    def oracle(fingerprint):
        return Oracle(gap, fingerprint=fingerprint, cache=cache, monthly_calls=4)

    open_cache(cache).spend(this_month(), {"gap": None}, 3)  # as owca 0.2.0 counted
    order = ["a", "b", None, "a", "b"]
    assert [
        answered(oracle(each), range(1 + n * 9, 9 + n * 9)) for n, each in enumerate(order)
    ] == [1, 4, 4, 0, 0]
    assert [oracle(each).spent() for each in "abc"] == [4, 4, 0]


def in_four_processes(work):
    children = [FORK.Process(target=work, args=(number,)) for number in range(4)]
    for child in children:
        child.start()
    for child in children:
        child.join(120)
    assert [child.exitcode for child in children] == [0] * 4


def test_both_caps_are_exact_among_processes(cache):
    calls = FORK.Array("i", 2)

    def counted(a, b):
        with calls.get_lock():
            calls[int(max(a[0], b[0])) // 1000 % 2] += 1
        return 1.0

    def work(number):
        oracle = Oracle(counted, fingerprint="1", cache=cache, monthly_calls=50)
        account = oracle.for_account(str(number % 2), monthly_calls=[10, None][number % 2])
        answered(account, range(1000 * number + 1, 1000 * number + 99))

    in_four_processes(work)
    assert (sum(calls), calls[0] <= 10) == (50, True)
    oracle = Oracle(counted, fingerprint="1", cache=cache)
    assert [oracle.for_account(name).spent() for name in "01"] == list(calls)


def test_qps_holds_for_all_processes_together(cache):
    starts = FORK.SimpleQueue()

    def timed(a, b):
        starts.put(time.time())
        return 1.0

    def work(number):
        oracle = Oracle(timed, cache=cache, options={"qps": 20})
        together.wait()
        starts.put(time.time())
        answered(oracle, range(1, 6))

    together = FORK.Barrier(4)
    in_four_processes(work)
    times = [starts.get() for _ in range(24)]
    assert max(times) - min(times) >= 19 / 20  # each by itself would need 4 / 20


def test_prometheus_counts_by_provider_and_account(tmp_path):
    faults = itertools.chain([True, True], itertools.repeat(False))

    def shaky(a, b):
        if next(faults):
            raise TryAgain("busy")
        return 1.0

    registry = CollectorRegistry()
    export_metrics(registry)
    export_metrics(registry)
    oracle = Oracle(shaky, fingerprint="1", cache=tmp_path)
    answered(oracle.for_account("acme", monthly_calls=4), [1, 2, 1, 3])
    answered(oracle, [1, 2, 3])
    counts = {
        (sample.name, *sample.labels.values()): sample.value
        for metric in registry.collect()
        for sample in metric.samples
        if sample.name.endswith("_total")
    }
    assert counts == {
        ("owca_paid_calls_total", "shaky", "acme"): 2,
        ("owca_retries_total", "shaky", "acme"): 2,
        ("owca_cache_hits_total", "shaky", "acme"): 1,
        ("owca_refusals_total", "shaky", "acme"): 1,
        ("owca_paid_calls_total", "shaky", ""): 1,
        ("owca_cache_hits_total", "shaky", ""): 2,
    }
