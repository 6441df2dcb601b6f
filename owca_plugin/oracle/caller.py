"""The one path to a provider: paced, capped, retried, and run side by side."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import nullcontext
from contextvars import copy_context
from functools import partial
from typing import TYPE_CHECKING, TypeVar
from weakref import WeakSet

from owca_plugin.errors import BudgetSpent, OwcaError, ProviderError, Throttled, TryAgain
from owca_plugin.forks import Lock, PerProcess
from owca_plugin.oracle.caps import Budget
from owca_plugin.oracle.ledger import Ledger
from owca_plugin.oracle.pacing import Pacer
from owca_plugin.plugins.contracts import Provider

if TYPE_CHECKING:
    from tenacity import RetryCallState

T = TypeVar("T")

_TRIES_BEFORE_FIRST_REPLY = 9
"""A service that has never answered is more likely a wrong address than an outage."""


class Caller:
    """Makes one provider's calls.

    Args:
        budget: None for a free provider.
        concurrency: The user's limit on calls at once, over all threads. Without one, the
            provider's default limits each round, and the user's own threads are not held back.
    """

    def __init__(self, provider: Provider, budget: Budget | None, concurrency: int | None) -> None:
        self._provider, self._budget = provider, budget
        self._concurrency = concurrency or provider.concurrency
        self._slots = PerProcess(partial(threading.Semaphore, concurrency)) if concurrency else None
        self._pacer = Pacer(provider.settings.get("qps"))
        self._running: WeakSet[threading.Event] = WeakSet()
        self._pool = PerProcess(partial(ThreadPoolExecutor, self._concurrency, "owca-call"))
        self._is_prepared = self._has_replied = False
        self._preparing = Lock()
        self._thread = threading.local()

    def call(self, request: Callable[[], T], ledger: Ledger) -> T:
        with self._preparing:
            if not self._is_prepared:
                self._provider.prepare()
                self._is_prepared = True
        with self._slots.get() if self._slots else nullcontext():
            if self._budget is None:
                return self._timed(request, ledger)
            return self._retried(request, ledger)

    def may_call(self) -> bool:
        """Whether the caps allow another attempt."""
        try:
            if self._budget:
                self._budget.check()
        except OwcaError:
            return False
        return True

    def count_call(self, ledger: Ledger) -> None:
        """Count a call that was answered, also if the answer was "no face"."""
        price = self._provider.settings.get("price") or 0
        ledger.add(calls=1, paid_calls=int(not self._provider.free), cost=price)

    def _retried(self, request: Callable[[], T], ledger: Ledger) -> T:
        import tenacity

        cancelled = getattr(self._thread, "cancelled", None) or threading.Event()
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(TryAgain),
            wait=tenacity.wait_random_exponential(multiplier=0.05, max=20),
            stop=self._gives_up,
            sleep=cancelled.wait,  # type: ignore[arg-type]
            reraise=True,
        )
        try:
            return retrying(lambda: self._attempt(request, ledger, cancelled))
        except TryAgain as error:
            tries = retrying.statistics["attempt_number"]
            raise ProviderError(f"{error}; gave up after {tries} tries") from None

    def run_all(self, jobs: Sequence[Callable[[], None]]) -> None:
        """Run jobs that make calls. After a failure or Ctrl-C, only calls in flight finish."""
        if self._concurrency == 1 or len(jobs) < 2:
            for job in jobs:
                job()
            return
        cancelled = threading.Event()
        self._running.add(cancelled)
        futures = []
        try:
            for job in jobs:
                futures.append(
                    self._pool.get().submit(copy_context().run, self._run, job, cancelled)
                )
            wait(futures)
        except BaseException:
            cancelled.set()
            wait(futures)
            raise
        errors = [error for future in futures if (error := future.exception())]
        if errors:
            # A real fault says more than the spent budget or the cancellations that follow it.
            raise min(errors, key=lambda e: (type(e) is CancelledError, type(e) is BudgetSpent))

    def close(self) -> None:
        """Calls in flight finish, but other threads' retries stop."""
        for cancelled in list(self._running):
            cancelled.set()
        if pool := self._pool.take():
            pool.shutdown()

    def _run(self, job: Callable[[], None], cancelled: threading.Event) -> None:
        self._thread.cancelled = cancelled
        try:
            if not cancelled.is_set():
                job()
        except BudgetSpent:
            raise  # the other jobs stop by themselves, and one that holds an attempt should use it
        except BaseException:
            cancelled.set()
            raise

    def _attempt(self, request: Callable[[], T], ledger: Ledger, cancelled: threading.Event) -> T:
        assert self._budget
        self._budget.check()
        started = self._pacer.wait(cancelled)
        if cancelled.is_set():
            raise CancelledError
        self._budget.spend()
        ledger.add(attempts=1)
        try:
            answer = self._timed(request, ledger)
        except Throttled:
            self._has_replied = True
            self._pacer.throttled(started)
            raise
        self._has_replied = True
        self._pacer.accepted()
        return answer

    def _timed(self, request: Callable[[], T], ledger: Ledger) -> T:
        started = time.perf_counter()
        try:
            return request()
        finally:
            ledger.add(provider_seconds=time.perf_counter() - started)

    def _gives_up(self, state: RetryCallState) -> bool:
        if not self._has_replied and state.attempt_number >= _TRIES_BEFORE_FIRST_REPLY:
            return True
        waited = (state.seconds_since_start or 0) + state.upcoming_sleep
        return bool(waited > self._provider.settings["patience"])
