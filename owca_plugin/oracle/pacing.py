"""Spaces requests out, finding the pace that a service allows."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

from owca_plugin.forks import Lock

_FIRST_GAP, _LONGEST_GAP = 0.02, 2.0


class Pacer:
    """Backs off on throttling, and speeds up ever faster while requests get through.

    Services with shared capacity throttle at random, however slow the client. Without the quick
    recovery, those would bring a run down to a crawl.
    """

    def __init__(self, qps: float | None) -> None:
        # A little slower than asked, since requests bunch up on the way.
        self._shortest_gap = self._gap = 1.04 / qps if qps else 0.0
        self._last_start = self._slowed_at = float("-inf")
        self._streak = 1
        self._turn, self._lock = Lock(), Lock()

    def wait(self, cancelled: threading.Event, take_turn: Callable[[float], float]) -> float:
        """Block until the next request may start, and return that time.

        `take_turn` keeps a gap among all processes. It gives the seconds that are left to wait.
        """
        with self._turn:
            cancelled.wait(max(0.0, self._last_start + self._gap - time.monotonic()))
            while self._shortest_gap and not cancelled.is_set():
                if not (left := take_turn(self._shortest_gap)):
                    break
                cancelled.wait(left)
            if not cancelled.is_set():
                self._last_start = time.monotonic()
            return self._last_start

    def accepted(self) -> None:
        with self._lock:
            self._streak += 1
            self._gap = max(self._shortest_gap, self._gap * 0.98 ** min(self._streak, 30))

    def throttled(self, started: float) -> None:
        with self._lock:
            if started > self._slowed_at:  # earlier requests say nothing of the present pace
                slower = max(_FIRST_GAP, self._gap * (1.3 if self._streak else 1.8))
                self._gap = max(self._shortest_gap, min(slower, _LONGEST_GAP))
                self._slowed_at, self._streak = time.monotonic(), 0
