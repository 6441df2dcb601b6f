"""The caps on spending. An attempt is counted before it is made."""

from __future__ import annotations

import copy
import logging
import math
import os
from dataclasses import dataclass, field

from owca_plugin.errors import BudgetSpent, UsageError, require_at_least
from owca_plugin.forks import Lock
from owca_plugin.oracle.stores.cache import Cache, account_counter, this_month
from owca_plugin.oracle.stores.stores import Stores

logger = logging.getLogger(__name__)

_LONGEST_ACCOUNT = 200


@dataclass
class _Tally:
    """What an oracle and all its accounts know of their spending."""

    attempts: int = 0
    counters: dict[str, str] = field(default_factory=dict)
    """The name under which the cache counts the provider, by month."""
    reached: dict[tuple[str, str | None], int] = field(default_factory=dict)
    """The cap that was found spent, by month and account. None stands for all accounts."""
    logged: set[str] = field(default_factory=set)
    lock: Lock = field(default_factory=Lock)


class Caps:
    """`max_calls` is counted in memory, and `monthly_calls` in the cache that processes share.

    Args:
        variant: Tells apart the plain functions that have one name.
    """

    def __init__(
        self,
        name: str,
        stores: Stores,
        max_calls: int | None,
        monthly_calls: int | None,
        variant: str | None = None,
    ) -> None:
        require_at_least(0, max_calls=max_calls)
        self.max_calls = _whole(max_calls)
        self.account: str | None = None
        self.counted_by: int | None = os.getpid()
        """The process that holds the count of `max_calls`. No other may spend from it."""
        self._name, self._variant, self._stores, self._tally = name, variant, stores, _Tally()
        self._monthly_caps: dict[str | None, int | None] = {None: self._checked(monthly_calls)}
        if monthly_calls is not None and stores.cache:
            stores.cache.check()

    def for_account(self, name: str, monthly_calls: int | None) -> Caps:
        """These caps, and under them the account's own count and cap."""
        if self.account is not None:
            raise UsageError("an account has no accounts: ask the oracle that it came from")
        if not (isinstance(name, str) and name.isprintable() and 0 < len(name) <= _LONGEST_ACCOUNT):
            raise UsageError(
                f"an account's name must be a text of 1 to {_LONGEST_ACCOUNT} printable characters"
            )
        caps = copy.copy(self)
        caps.account = name
        caps._monthly_caps = {**self._monthly_caps, name: self._checked(monthly_calls)}
        return caps

    @property
    def monthly_calls(self) -> int | None:
        """The lower of the account's cap and the overall one."""
        return min((cap for cap in self._monthly_caps.values() if cap is not None), default=None)

    def spent(self) -> int:
        """This month's attempts, of the account if there is one."""
        if not self._stores.may_compute:
            return 0
        if not (cache := self._stores.cache):
            raise UsageError("the month's calls are counted in the cache, and there is none")
        return self._spent_by(self.account, cache)

    def left(self) -> int | None:
        """How many attempts the caps still allow, or None if there is no cap."""
        left = [] if self.max_calls is None else [self.max_calls - self._tally.attempts]
        for account, cap in self._monthly_caps.items():
            if cap is not None and (cache := self._stores.cache):
                left.append(cap - self._spent_by(account, cache))
        return max(0, min(left)) if left else None

    def check(self) -> None:
        """Raise if a cap is known to be spent, so that nobody waits only to be refused."""
        if reason := self._spent_cap(this_month()):
            raise self._refusal(reason)
        if self.max_calls is not None and self.counted_by != os.getpid():
            raise UsageError(
                "`max_calls` is counted in the process that made the oracle, so a worker process "
                "can't spend from it: use `monthly_calls`, which all processes share"
            )

    def allows_more(self) -> bool:
        """Whether `check` would pass."""
        may_spend = self.max_calls is None or self.counted_by == os.getpid()
        return may_spend and not self._spent_cap(this_month())

    def spend(self) -> None:
        with self._tally.lock:
            self.check()
            if cache := self._stores.cache:
                month = this_month()
                accounts = self._accounts_by_counter(cache, month)
                caps = {counter: self._monthly_caps[each] for counter, each in accounts.items()}
                if (full := cache.spend(month, caps)) is not None:
                    self._tally.reached[month, accounts[full]] = caps[full] or 0
                    raise self._refusal(str(self._spent_cap(month)))
            self._tally.attempts += 1

    def refund(self) -> None:
        """Give back an attempt that is known never to have been sent."""
        with self._tally.lock:
            self._tally.attempts -= 1
            self._tally.reached.clear()
            if cache := self._stores.cache:
                month = this_month()
                cache.spend(month, dict.fromkeys(self._accounts_by_counter(cache, month)), -1)

    def take_turn(self, gap: float) -> float:
        """Give 0, or the seconds until `gap` after the last request of all who share the cache."""
        cache = self._stores.cache
        return cache.take_turn(f"{self._name} {self._variant or ''}", gap) if cache else 0

    def _spent_by(self, account: str | None, cache: Cache) -> int:
        month = this_month()
        counter = self._counter(cache, month, reserve=False)
        return cache.spent(month, account_counter(counter, account))

    def _spent_cap(self, month: str) -> str | None:
        if self.max_calls is not None and self._tally.attempts >= self.max_calls:
            return f"all {self.max_calls} calls of `max_calls` are spent"
        for account, cap in self._monthly_caps.items():
            if cap is not None and cap <= self._tally.reached.get((month, account), -1):
                whose = self._name if account is None else f"{self._name}'s account {account!r}"
                return f"all {cap} calls of `monthly_calls` are spent for {whose} in {month}"
        return None

    def _refusal(self, message: str) -> BudgetSpent:
        if message not in self._tally.logged:
            self._tally.logged.add(message)
            logger.warning("%s", message)
        return BudgetSpent(message)

    def _accounts_by_counter(self, cache: Cache, month: str) -> dict[str, str | None]:
        counter = self._counter(cache, month, reserve=True)
        return {account_counter(counter, account): account for account in self._monthly_caps}

    def _counter(self, cache: Cache, month: str, *, reserve: bool) -> str:
        if self._variant is None:
            return self._name
        if not (counter := self._tally.counters.get(month)):
            counter = cache.counter_of(month, self._name, self._variant, reserve=reserve)
            if reserve:
                self._tally.counters[month] = counter
        return counter

    def _checked(self, monthly_calls: int | None) -> int | None:
        require_at_least(0, monthly_calls=monthly_calls)
        if monthly_calls is not None and self._stores.may_compute and not self._stores.cache:
            raise UsageError("`monthly_calls` keeps its count in the cache, so it needs one")
        return _whole(monthly_calls)


def _whole(cap: float | None) -> int | None:
    """A cap that was worked out from a price may have a fraction, which pays for no call."""
    return None if cap is None or cap == math.inf else math.floor(cap)
