"""The one path to a provider: paced, capped, retried, counted, and run side by side."""

from __future__ import annotations

import copy
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from owca_plugin.errors import BudgetSpent, FaceGone, NoFace, ProviderError, Throttled, TryAgain
from owca_plugin.forks import Lock, PerProcess
from owca_plugin.oracle import metrics
from owca_plugin.oracle.caps import Caps
from owca_plugin.oracle.ledger import Ledger
from owca_plugin.oracle.outage import OutageGuard
from owca_plugin.oracle.pacing import Pacer
from owca_plugin.plugins.concurrency import call_slot
from owca_plugin.plugins.contracts import Provider
from owca_plugin.threads import Cancellation, cancellable

if TYPE_CHECKING:
    from tenacity import RetryCallState

T = TypeVar("T")

_TRIES_BEFORE_FIRST_REPLY = 9
"""A service that has never answered is more likely a wrong address than an outage."""
_MOST_CALLS_A_JOB = 3
"""A pair, and then each of its faces alone, to learn which of them the service can't see."""


class Caller:
    """Makes one provider's calls.

    Args:
        caps: None for a guide. A free provider is under no cap.
        concurrency: The user's limit on calls at once, over all threads. For a paid provider it
            takes the place of the provider's own.
    """

    def __init__(self, provider: Provider, caps: Caps | None, concurrency: int | None) -> None:
        self._provider, self._caps = provider, caps
        self._per_job = concurrency or provider.run_concurrency or provider.concurrency
        self._slots = PerProcess(partial(threading.Semaphore, concurrency)) if concurrency else None
        self._pacer = Pacer(provider.settings.get("qps"))
        self._outage = PerProcess(partial(OutageGuard, provider.name))
        self._running: list[Cancellation] = []
        self._pool = PerProcess(
            partial(ThreadPoolExecutor, concurrency or provider.concurrency, "owca-call")
        )
        self._prepared, self._preparing = threading.Event(), Lock()

    def for_account(self, caps: Caps) -> Caller:
        """A caller under these `caps`, which shares this one's limits, pace and threads."""
        caller = copy.copy(self)
        caller._caps = caps
        return caller

    def call(self, request: Callable[[], T], ledger: Ledger) -> T:
        with self._preparing:
            if not self._prepared.is_set():
                self._provider.prepare()
                self._prepared.set()
        if self._provider.free:
            with self._slot():
                return _timed(request, ledger)
        try:
            return self._retried(request, ledger)
        except BudgetSpent:
            self._count("refusals")
            raise

    def may_call(self) -> bool:
        """Whether the caps allow another attempt."""
        return self._provider.free or not self._caps or self._caps.allows_more()

    def count_call(self, ledger: Ledger) -> None:
        """Count a call that was answered, also if the answer was "no face"."""
        price = self._provider.settings.get("price") or 0
        ledger.add(calls=1, paid_calls=int(not self._provider.free), cost=price)
        if not self._provider.free:
            self._count("paid_calls")

    def count_cache_hit(self, ledger: Ledger) -> None:
        ledger.add(cache_hits=1)
        self._count("cache_hits")

    def run_all(self, jobs: Sequence[Callable[[], None]]) -> None:
        """Run jobs that make calls. After a failure or Ctrl-C, only calls in flight finish."""
        done = 0
        while done < len(jobs):
            wave = jobs[done : done + self._wave_size(len(jobs) - done)]
            self._run_side_by_side(wave)
            done += len(wave)

    def close(self) -> None:
        """Calls in flight finish, but other threads' retries stop."""
        for cancelled in list(self._running):
            cancelled.set()
        if pool := self._pool.take():
            pool.shutdown()

    def _wave_size(self, jobs: int) -> int:
        """Near a cap jobs go in order, so that it stops the same ones at any concurrency."""
        if self._provider.free or not self._caps or self._per_job == 1 or jobs == 1:
            return jobs
        left = self._caps.left()
        return max(1, left // _MOST_CALLS_A_JOB) if left else jobs

    def _run_side_by_side(self, jobs: Sequence[Callable[[], None]]) -> None:
        if self._per_job == 1 or len(jobs) < 2:
            for job in jobs:
                job()
            return
        queue = iter(list(jobs))
        errors: list[BaseException] = []

        def work() -> None:
            for job in queue:
                try:
                    if cancelled.is_set():
                        raise CancelledError
                    job()
                except BaseException as error:
                    errors.append(error)
                    return cancelled.set()

        with cancellable() as cancelled:
            self._running.append(cancelled)
            workers = []
            try:
                for _ in range(min(self._per_job, len(jobs))):
                    workers.append(self._pool.get().submit(copy_context().run, work))
                wait(workers)
            except BaseException:
                cancelled.set()
                wait(workers)
                raise
            finally:
                self._running.remove(cancelled)
        if errors:
            # A real fault says more than the cancellations that follow it.
            raise min(errors, key=lambda error: type(error) is CancelledError)

    def _retried(self, request: Callable[[], T], ledger: Ledger) -> T:
        import tenacity

        assert self._caps
        caps, outage = self._caps, self._outage.get()
        attempts: list[float] = []

        def attempt() -> T:
            caps.check()
            with self._slot(), outage.admitting():
                started = self._pacer.wait(cancelled, caps.take_turn)
                if cancelled.is_set():
                    raise CancelledError
                caps.spend()
                ledger.add(attempts=1)
                if attempts:
                    self._count("retries")
                attempts.append(started)
                with self._learning_from_the_reply(cancelled, started):
                    return _timed(request, ledger)

        with cancellable() as cancelled:
            retrying = tenacity.Retrying(
                retry=tenacity.retry_if_exception_type(TryAgain),
                wait=tenacity.wait_random_exponential(multiplier=0.05, max=20),
                stop=self._gives_up,
                sleep=partial(outage.back_off, sleep=cancelled.sleep),
                reraise=True,
            )
            try:
                return retrying(attempt)
            except TryAgain as error:
                tries = retrying.statistics["attempt_number"]
                raise ProviderError(f"{error}; gave up after {tries} tries") from None

    @contextmanager
    def _learning_from_the_reply(self, request: object, started: float) -> Iterator[None]:
        outage = self._outage.get()
        try:
            yield
        except Throttled:
            outage.replied()
            self._pacer.throttled(started)
            raise
        except TryAgain as fault:
            outage.failed(request, fault)
            raise
        except NoFace as answer:
            if not isinstance(answer, FaceGone):
                outage.replied()
            raise
        outage.replied()
        self._pacer.accepted()

    @contextmanager
    def _slot(self) -> Iterator[None]:
        """Held only for an attempt, so that one request's backoff holds up no other."""
        with ExitStack() as held:
            if self._slots:
                held.enter_context(self._slots.get())
            if self._provider.free or not self._slots:
                held.enter_context(call_slot(self._provider))
            yield

    def _gives_up(self, state: RetryCallState) -> bool:
        if not self._outage.get().has_replied and state.attempt_number >= _TRIES_BEFORE_FIRST_REPLY:
            return True
        waited = (state.seconds_since_start or 0) + state.upcoming_sleep
        return bool(waited > self._provider.settings["patience"])

    def _count(self, event: metrics.Event) -> None:
        metrics.count(event, self._provider.name, self._caps.account if self._caps else None)


def _timed(request: Callable[[], T], ledger: Ledger) -> T:
    started = time.perf_counter()
    try:
        return request()
    finally:
        ledger.add(provider_seconds=time.perf_counter() - started)
