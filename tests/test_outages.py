"""A provider's limits: how many calls it gets at once, and how many while it is down."""

import asyncio
import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import toys
from owca_plugin import Comparer, Embedder, Oracle, ProviderError, TryAgain, select
from owca_plugin.testing.server import Reply
from support import encoded, wait_until


@pytest.fixture
def facepp_scorer():
    return "toy"


class Crowd:
    """Counts the calls that run at once. Each waits a little for `expected` to be there."""

    def __init__(self, expected):
        self.peak, self._now, self._expected = 0, 0, expected
        self._changed = threading.Condition()

    def __call__(self, a, b):
        with self._changed:
            self._now += 1
            self.peak = max(self.peak, self._now)
            self._changed.notify_all()
            assert self._changed.wait_for(lambda: self.peak >= self._expected, 60)
        time.sleep(0.003)
        with self._changed:
            self._now -= 1
        return 0.5


def from_threads(*oracles):
    with ThreadPoolExecutor(12) as threads:
        list(threads.map(lambda n: oracles[n % len(oracles)].compare([0], [n]), range(1, 25)))


@pytest.mark.parametrize(
    ("is_free", "given", "most"), [(False, None, 3), (False, 5, 5), (True, 5, 3), (True, 2, 2)]
)
def test_threads_and_accounts_share_a_providers_concurrency(is_free, given, most):
    crowd = Crowd(most)

    class Service(Comparer):
        name, free, concurrency, run_concurrency = "service", is_free, 3, 1
        compare = staticmethod(crowd)

    oracle = Oracle(Service, cache=False, concurrency=given)
    from_threads(oracle, oracle.for_account("a"), oracle.for_account("b"))
    assert crowd.peak == most


def test_a_plain_function_gets_one_call_at_a_time_from_all_its_oracles():
    crowd = Crowd(1)
    from_threads(Oracle(crowd), Oracle(crowd))
    assert crowd.peak == 1


def test_a_guide_gets_no_more_calls_at_once_than_it_declares():
    crowd = Crowd(1)

    class Guide(Embedder):
        name, free = "guide", True

        def embed(self, face):
            return [crowd(face, face), face.vector[0]]

    oracle = Oracle(lambda a, b: 1.0, guide=Guide(), concurrency=8, cache=False)
    with ThreadPoolExecutor(6) as threads:
        list(threads.map(lambda n: select([n, n + 9], oracle, threshold=0.1), range(6)))
    assert crowd.peak == 1


def test_an_outage_does_not_spend_the_month(facepp, caplog):
    oracle = Oracle("facepp", monthly_calls=200)
    pictures = [encoded(toys.photo(n % 4, n)) for n in range(81)]
    oracle.compare(pictures[0], pictures[80])
    facepp.requests = 0
    facepp.fail_next(*[Reply(500, b"down")] * 500)

    async def give_up():
        pairs = zip(pictures[:40], pictures[40:80], strict=True)
        callers = [asyncio.wait_for(oracle.acompare(*pair), 3) for pair in pairs]
        return await asyncio.gather(*callers, return_exceptions=True)

    assert {type(outcome) for outcome in asyncio.run(give_up())} == {TimeoutError}
    wait_until(lambda: oracle.spent() - 1 == facepp.requests)
    assert 3 < facepp.requests <= 25
    assert ["is down" in message for message in caplog.messages] == [True]


def test_a_cancelled_callers_retries_stop():
    attempts, threads = [], []

    def down(a, b):
        attempts.append(1)
        raise TryAgain("down")

    class Watched(Oracle):
        def compare(self, a, b):
            try:
                return super().compare(a, b)
            except BaseException as error:
                threads.append(type(error).__name__)
                raise

    async def give_up():
        caller = asyncio.ensure_future(Watched(down).acompare([0], [1]))
        while not attempts:
            await asyncio.sleep(0)
        caller.cancel()
        await asyncio.wait([caller])
        return len(attempts)

    sent = asyncio.run(give_up())
    wait_until(lambda: threads)
    assert threads == ["CancelledError"]
    assert len(attempts) <= sent + 1  # which may have been on its way


def test_one_request_probes_and_then_everybody_is_answered(caplog):
    attempts, probing, is_up = [], [], threading.Event()

    def service(a, b):
        attempts.append(1)
        if is_up.is_set():
            return abs(a[0] - b[0])
        if caplog.messages:  # the outage is known, and this probe hangs
            probing.append(1)
            is_up.wait(60)
        raise TryAgain("HTTP 500")

    oracle = Oracle(service, concurrency=8)
    is_up.set()
    oracle.compare([0], [100])
    is_up.clear()
    with ThreadPoolExecutor(8) as threads:
        answers = threads.map(lambda n: oracle.compare([0], [n]), range(1, 9))
        wait_until(lambda: probing)
        time.sleep(0.3)
        probes = len(probing)
        is_up.set()
        assert (probes, list(answers)) == (1, list(range(1, 9)))
    down, up = caplog.records
    assert ("HTTP 500" in down.message, "answers again" in up.message) == (True, True)
    assert down.levelno == up.levelno == logging.WARNING


def test_a_pair_that_always_fails_holds_up_no_other():
    def service(a, b):
        if 13 in (a[0], b[0]):
            raise TryAgain("HTTP 500")
        return 1.0

    oracle = Oracle(service, options={"patience": 1})
    with pytest.raises(ProviderError, match="gave up"):
        oracle.compare([0], [13])
    oracle.provider.settings["patience"] = 1e-9  # too little for a second try
    assert oracle.compare([0], [1]) == 1


@pytest.mark.parametrize("cap", ["max_calls", "monthly_calls"])
def test_a_cap_stops_the_same_pairs_at_any_concurrency(tmp_path, cap):
    def bought(concurrency):
        pairs = set()

        def uneven(a, b):
            time.sleep(0.002 * (a[0] % 3))
            pairs.add((a[0], b[0]))
            return 9.0

        cache = tmp_path / str(concurrency)
        oracle = Oracle(uneven, guide="none", cache=cache, concurrency=concurrency, **{cap: 25})
        assert select(list(range(200)), oracle, threshold=1, strategy="paper").partial
        return pairs

    assert bought(1) == bought(8)
