"""`acompare` and async Gates, inside a real FastAPI app on loopback."""

import asyncio
import socket
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import requests
import uvicorn
from fastapi import FastAPI, Request

import toys
from owca_plugin import BudgetSpent, Gate, Oracle
from support import encoded, wait_until


@contextmanager
def serving(app):
    @app.get("/ping")
    async def ping():
        return "pong"

    with socket.create_server(("127.0.0.1", 0), backlog=256) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


def all_at_once(url, bodies, while_waiting=lambda: None):
    with ThreadPoolExecutor(len(bodies)) as clients:
        replies = clients.map(lambda body: requests.post(url, body, timeout=60).json(), bodies)
        while_waiting()
        return list(replies)


def comparing_app(oracle):
    app = FastAPI()

    @app.post("/")
    async def compare(request: Request):
        try:
            return await oracle.acompare([0], [float(await request.body())])
        except BudgetSpent:
            return "spent"

    return app


def test_acompare_keeps_the_loop_free_with_caps_cache_and_replay(tmp_path):
    release, calls = threading.Event(), []

    def provider(a, b):
        calls.append(1)
        assert release.wait(60)
        return abs(a[0] - b[0])

    def ping_while_the_provider_hangs():
        wait_until(lambda: len(calls) == 10)
        assert requests.get(f"{url}/ping", timeout=60).json() == "pong"
        release.set()

    numbers = [n % 10 + 1 for n in range(100)]
    bodies, tape = list(map(str, numbers)), tmp_path / "tape.jsonl"
    oracle = Oracle(
        provider, fingerprint="1", cache=tmp_path, record=tape, max_calls=10, concurrency=10
    )
    with oracle, serving(comparing_app(oracle)) as url:
        assert all_at_once(url, bodies, ping_while_the_provider_hangs) == numbers
        assert all_at_once(url, ["11"]) == ["spent"]
    for settings in [{"cache": tmp_path}, {"replay": tape}]:
        with serving(comparing_app(Oracle(provider, fingerprint="1", **settings))) as url:
            assert all_at_once(url, bodies) == numbers
    assert len(calls) == 10


class Backend:
    def __init__(self):
        self.calls, self.release = Counter(), threading.Event()
        self.names = {encoded(toys.photo(n % 4, n)): f"person {n % 4}" for n in range(100)}

    async def __call__(self, picture):
        self.calls[self.names[picture]] += 1
        while not self.release.is_set():
            await asyncio.sleep(0.01)
        return self.names[picture]


@pytest.mark.parametrize(
    "wrap",
    [
        lambda backend: backend.__call__,
        lambda backend: backend,
        lambda backend: lambda picture: asyncio.ensure_future(backend(picture)),
    ],
    ids=["async def", "object", "returns a task"],
)
def test_a_gate_asks_once_for_each_person_among_100_requests(wrap):
    backend, app, loops, embedders = Backend(), FastAPI(), set(), set()

    def embed(crop):
        embedders.add(threading.current_thread())
        return toys.embed(crop)

    gate = Gate(wrap(backend), Oracle(embed, detector="toy", guide="toy"), threshold=0.15)

    @app.post("/")
    async def identify(request: Request):
        loops.add(threading.current_thread())
        return await gate(await request.body())

    def ping_while_the_backend_hangs():
        wait_until(lambda: len(backend.calls) == 4)
        assert requests.get(f"{url}/ping", timeout=60).json() == "pong"
        backend.release.set()

    with serving(app) as url:
        names = all_at_once(url, list(backend.names), ping_while_the_backend_hangs)
    assert names == list(backend.names.values())
    assert (gate.forwarded, gate.reused, backend.calls.total()) == (4, 96, 4)
    assert embedders
    assert not embedders & loops


def test_a_gate_learns_outside_a_loop_that_its_function_is_async():
    async def identify(point):
        return "Ann"

    gate = Gate(lambda point: identify(point), "euclidean", threshold=1)
    assert [asyncio.run(gate(x)) for x in (0, 0.5)] == ["Ann", "Ann"]
    assert (gate.forwarded, gate.reused) == (1, 1)


def test_a_look_alike_does_not_overtake_the_picture_that_shows_a_function_to_be_async():
    overtaken = threading.Event()

    def embed(row):
        if row[0] == 1:
            overtaken.wait(0.2)
        return row

    async def identify(row):
        if row[0] != 1:
            overtaken.set()
        return "Ann"

    async def both():
        return await asyncio.gather(gate([1.0, 2.0]), gate([1.1, 2.0]))

    gate = Gate(lambda row: identify(row), Oracle(embed), threshold=0.1)
    assert asyncio.run(both()) == ["Ann", "Ann"]
    assert (gate.forwarded, gate.reused) == (1, 1)


def test_a_plain_gate_stays_plain_inside_a_loop():
    async def twice(gate):
        return gate(0), gate(0.5), gate.forwarded

    assert asyncio.run(twice(Gate(lambda x: "Ann", "euclidean", threshold=1))) == ("Ann", "Ann", 1)


def test_a_cancelled_caller_leaves_no_look_alike_waiting():
    async def identify(point):
        await asyncio.sleep(0 if point else 3600)
        return "Ann"

    async def scenario(gate):
        stuck = asyncio.ensure_future(gate(0))
        while not gate.forwarded:
            await asyncio.sleep(0.001)
        stuck.cancel()
        return await gate(0.5)

    assert asyncio.run(scenario(Gate(identify, "euclidean", threshold=1))) == "Ann"


def test_an_async_provider_runs_on_the_callers_loop():
    loops = []

    async def provider(a, b):
        loops.append(asyncio.get_running_loop())
        return abs(a[0] - b[0])

    async def scenario():
        return await Oracle(provider).acompare([1], [3]), loops == [asyncio.get_running_loop()]

    assert asyncio.run(scenario()) == (2, True)
    assert Oracle(provider).compare([1], [4]) == 3


def test_a_caller_who_is_cancelled_while_the_gate_looks_holds_nobody_up():
    looking, cancelled = threading.Event(), threading.Event()

    def slow(row):
        looking.set()
        cancelled.wait()
        return row

    async def identify(row):
        return "ann"

    async def give_up():
        caller = asyncio.ensure_future(gate([1.0, 2.0]))
        await asyncio.to_thread(looking.wait)
        caller.cancel()
        await asyncio.wait([caller])

    finished = []
    gate = Gate(identify, Oracle(slow), threshold=0.1, clock=lambda: finished.append(1) or 0.0)
    asyncio.run(give_up())
    cancelled.set()
    wait_until(lambda: len(finished) == 2)  # the clock is read as a turn begins, and as it ends
    assert (asyncio.run(gate([1.0, 2.0])), gate.forwarded) == ("ann", 1)
