"""What was asked, and what it cost."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from dataclasses import dataclass, field

_COUNTS = ("faces", "asked", "bound", "calls", "cache_hits", "attempts", "guide_distances")
_lock = threading.Lock()


@dataclass(slots=True)
class Ledger:
    faces: int = 0
    asked: int = 0
    """Distances that the algorithm asked for: the paper's "calculation times"."""
    bound: int = 0
    """The most that Eq. 5 lets it ask."""
    calls: int = 0
    """Comparisons or embeddings that the provider computed, or that a recording replayed."""
    cache_hits: int = 0
    attempts: int = 0
    """Every try at a provider that is not free, retries included."""
    guide_distances: int = 0
    provider_seconds: float = 0.0
    parent: Ledger | None = field(default=None, repr=False, compare=False)

    def add(self, **amounts: float) -> None:
        with _lock:
            ledger: Ledger | None = self
            while ledger:
                for name, amount in amounts.items():
                    setattr(ledger, name, getattr(ledger, name) + amount)
                ledger = ledger.parent

    @classmethod
    def total(cls, ledgers: Iterable[Ledger]) -> Ledger:
        parts = list(ledgers)
        names = (*_COUNTS, "provider_seconds")
        total = cls()
        total.add(**{name: sum(getattr(part, name) for part in parts) for name in names})
        return total

    def to_dict(self) -> dict[str, float]:
        counts = {name: getattr(self, name) for name in _COUNTS}
        return {**counts, "provider_seconds": round(self.provider_seconds, 4)}
