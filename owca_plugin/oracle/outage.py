"""Keeps a service that is down from using up the caps: one request at a time probes it."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from owca_plugin.errors import TryAgain

logger = logging.getLogger(__name__)

_FAILURES_IN_A_ROW = 3
"""A service that fails one request in five does that less than once in a hundred."""
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 30.0
"""Seconds between probes, doubling: six in an outage of 20 seconds, and later two a minute."""


class OutageGuard:
    """What one process knows of a service's health. Throttling is a reply, and no failure."""

    def __init__(self, name: str) -> None:
        self.has_replied = False
        self._recoveries = 0
        self._name, self._lock = name, threading.Lock()
        self._is_probing = False
        self._reset()

    def _reset(self) -> None:
        self._failures, self._fault = 0, ""
        self._failed: set[object] = set()
        self._pause, self._next_probe = _FIRST_PAUSE, 0.0
        self._down_since: float | None = None

    @contextmanager
    def admitting(self) -> Iterator[None]:
        """Let an attempt through, or raise `TryAgain` at once if it has to wait for a probe."""
        with self._lock:
            if is_probe := self._failures >= _FAILURES_IN_A_ROW:
                # A single request that keeps failing may itself be at fault, and holds nobody up.
                is_early = len(self._failed) > 1 and time.monotonic() < self._next_probe
                if self._is_probing or is_early:
                    raise TryAgain(self._fault)
                self._is_probing = True
        try:
            yield
        finally:
            if is_probe:
                self._is_probing = False

    def back_off(self, seconds: float, sleep: Callable[[float], None]) -> None:
        """Wait before a retry, but no longer than an outage lasts."""
        recoveries, end = self._recoveries, time.monotonic() + seconds
        while recoveries == self._recoveries and (left := end - time.monotonic()) > 0:
            sleep(min(left, _FIRST_PAUSE))

    def failed(self, request: object, fault: TryAgain) -> None:
        """`request` is the same object for each retry of one request."""
        with self._lock:
            self._failures, self._fault = self._failures + 1, str(fault)
            if len(self._failed) < 2:
                self._failed.add(request)
            if self._is_probing:
                if self._down_since is None:
                    self._down_since = time.monotonic()
                    message = "%s is down (%s): one request at a time is sent until it answers"
                    logger.warning(message, self._name, fault)
                self._pause = min(2 * self._pause, _LONGEST_PAUSE)
            self._next_probe = time.monotonic() + self._pause

    def replied(self) -> None:
        with self._lock:
            if self._down_since is not None:
                seconds = time.monotonic() - self._down_since
                logger.warning("%s answers again, after %.0f seconds", self._name, seconds)
            self._recoveries += self._failures >= _FAILURES_IN_A_ROW
            self.has_replied = True
            self._reset()
