"""A cache in PostgreSQL: what an answer costs, and what four machines buy through faults."""

from __future__ import annotations

import logging
import multiprocessing
import random
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from common import Bench, table

from owca_plugin import BudgetSpent, Oracle, load_faces

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from postgres_server import PostgresServer

_PAIRS, _CAP, _THREADS = 800, 600, 4


def shared_cache(bench: Bench) -> None:
    with PostgresServer(durable=True) as server:
        caches = {"A folder": str(bench.scratch / "cache"), "PostgreSQL": server.new_database()}
        table(
            ["Cache", "A new pair, beside the call", "A cached pair", "The same, from a thread"],
            ([name, *_costs(cache)] for name, cache in caches.items()),
        )
        table(
            ["Cap", "Calls sent", "Counted", "Bought twice", "In flight at most"],
            (_fleet(server, bench.scratch / f"calls-{run}") for run in range(bench.repeats)),
        )


def _costs(cache: str) -> list[str]:
    """The median time of `compare`, with a provider that takes none."""
    with Oracle(lambda a, b: 0.5, fingerprint="1", cache=cache, monthly_calls=10**6) as oracle:
        first, *others = load_faces([[n] for n in range(_PAIRS + 1)], oracle)

        def median() -> str:
            seconds = []
            for other in others:
                started = time.perf_counter()
                oracle.compare(first, other)
                seconds.append(time.perf_counter() - started)
            return f"{statistics.median(seconds) * 1000:.2f} ms"

        with ThreadPoolExecutor(1) as thread:
            return [median(), median(), thread.submit(median).result()]


def _fleet(server: PostgresServer, log: Path) -> list[int]:
    """Four processes want the same pairs. One is killed, and later the server is restarted."""
    address, spawn = server.new_database(), multiprocessing.get_context("spawn")
    log.touch()
    machines = [spawn.Process(target=_machine, args=(address, log, n)) for n in range(4)]
    for machine in machines:
        machine.start()
    _wait_for_calls(log, _CAP // 3)
    machines[0].kill()
    _wait_for_calls(log, 2 * _CAP // 3)
    server.stop()
    server.start()
    for machine in machines:
        machine.join()
    assert [machine.exitcode for machine in machines[1:]] == [0, 0, 0]
    calls = log.read_text().split()
    counted = Oracle(_Service(log), fingerprint="1", cache=address).spent()
    return [_CAP, len(calls), counted, len(calls) - len(set(calls)), 4 * _THREADS]


class _Service:
    """Takes 20 ms, and notes each pair that it is sent."""

    def __init__(self, log: Path) -> None:
        self._log = log

    def __call__(self, a: list[float], b: list[float]) -> float:
        with self._log.open("a") as file:
            file.write(f"{a[0] + b[0]}\n")
        time.sleep(0.02)
        return 0.5


def _machine(address: str, log: Path, seed: int) -> None:
    logging.disable()
    oracle = Oracle(
        _Service(log), fingerprint="1", cache=address, monthly_calls=_CAP, concurrency=_THREADS
    )
    # Each goes through the pairs in nearly the same order, so that they keep meeting.
    chance = random.Random(seed)
    numbers = sorted(range(1, _PAIRS + 1), key=lambda n: n + chance.uniform(0, 30))

    def compare(number: int) -> None:
        with suppress(BudgetSpent):
            oracle.compare([0], [number])

    with ThreadPoolExecutor(_THREADS) as threads:
        list(threads.map(compare, numbers))


def _wait_for_calls(log: Path, count: int) -> None:
    while len(log.read_text().split()) < count:
        time.sleep(0.02)
