"""The caps on spending. An attempt is counted before it is made."""

from __future__ import annotations

import threading

from owca_plugin.errors import BudgetSpent, UsageError, require_at_least
from owca_plugin.stores.cache import this_month
from owca_plugin.stores.stores import Stores


class Budget:
    def __init__(
        self, name: str, stores: Stores, max_calls: int | None, monthly_calls: int | None
    ) -> None:
        require_at_least(0, max_calls=max_calls, monthly_calls=monthly_calls)
        self.max_calls, self.monthly_calls = max_calls, monthly_calls
        self._name, self._cache = name, stores.cache
        self._spent = 0
        self._spent_month: str | None = None
        self._lock = threading.Lock()
        if monthly_calls is not None and not stores.replay:
            if not self._cache:
                raise UsageError("--monthly-calls keeps its count in the cache, so it needs one")
            self._cache.open(paid=True)

    def check(self) -> None:
        """Raise if a cap has been met, so that nobody waits their turn only to be refused."""
        if self.max_calls is not None and self._spent >= self.max_calls:
            raise BudgetSpent(f"all {self.max_calls} calls of --max-calls are spent")
        if self._spent_month == this_month():
            raise BudgetSpent(
                f"all {self.monthly_calls} calls of --monthly-calls are spent for {self._name} "
                f"in {self._spent_month}"
            )

    def spend(self) -> None:
        with self._lock:
            self.check()
            while self._cache and not self._cache.spend(self._name, self.monthly_calls):
                self._spent_month = this_month()
                self.check()
            self._spent += 1

    def refund(self) -> None:
        """Give back an attempt that is known never to have been sent."""
        with self._lock:
            self._spent, self._spent_month = self._spent - 1, None
            if self._cache:
                self._cache.spend(self._name, None, -1)
