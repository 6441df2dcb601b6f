"""The caps on spending. An attempt is counted before it is made."""

from __future__ import annotations

import math
import os

from owca_plugin.errors import BudgetSpent, UsageError, require_at_least
from owca_plugin.forks import Lock
from owca_plugin.oracle.stores.cache import this_month
from owca_plugin.oracle.stores.stores import Stores


class Budget:
    """`max_calls` is counted in memory, and `monthly_calls` in the cache that processes share."""

    def __init__(
        self, name: str, stores: Stores, max_calls: int | None, monthly_calls: int | None
    ) -> None:
        require_at_least(0, max_calls=max_calls, monthly_calls=monthly_calls)
        self.max_calls, self.monthly_calls = _whole(max_calls), _whole(monthly_calls)
        self.counted_by: int | None = os.getpid()
        """The process that holds the count of `max_calls`. No other may spend from it."""
        self._name, self._stores = name, stores
        self._spent = 0
        self._spent_month: str | None = None
        self._lock = Lock()
        if monthly_calls is not None and stores.may_compute:
            if not stores.cache:
                raise UsageError("`monthly_calls` keeps its count in the cache, so it needs one")
            stores.cache.check()

    def check(self) -> None:
        """Raise if a cap has been met, so that nobody waits their turn only to be refused."""
        if self.max_calls is not None and self._spent >= self.max_calls:
            raise BudgetSpent(f"all {self.max_calls} calls of `max_calls` are spent")
        if self.max_calls is not None and self.counted_by != os.getpid():
            raise UsageError(
                "`max_calls` is counted in the process that made the oracle, so a worker process "
                "can't spend from it: use `monthly_calls`, which all processes share"
            )
        if self._spent_month == this_month():
            raise BudgetSpent(
                f"all {self.monthly_calls} calls of `monthly_calls` are spent for {self._name} "
                f"in {self._spent_month}"
            )

    def spend(self) -> None:
        cache = self._stores.cache
        with self._lock:
            self.check()
            while cache and cache.spend(this_month(), {self._name: self.monthly_calls}):
                self._spent_month = this_month()
                self.check()
            self._spent += 1

    def refund(self) -> None:
        """Give back an attempt that is known never to have been sent."""
        with self._lock:
            self._spent, self._spent_month = self._spent - 1, None
            if self._stores.cache:
                self._stores.cache.spend(this_month(), {self._name: None}, -1)


def _whole(cap: float | None) -> int | None:
    """A cap that was worked out from a price may have a fraction, which pays for no call."""
    return None if cap is None or cap == math.inf else math.floor(cap)
