"""What was asked, and what it cost."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, fields

from owca_plugin.forks import Lock

_lock = Lock()


@dataclass(slots=True)
class Ledger:
    """The counts of a block, a run or an oracle. Every distance and embedding is in one of them."""

    faces: int = 0
    asked: int = 0
    """Distances that the algorithm asked for: the OWCA paper's "calculation times"."""
    bound: int = 0
    """The most distances that Eq. 5 lets it ask."""
    calls: int = 0
    """Comparisons or embeddings that the provider computed, or that a recording replayed."""
    paid_calls: int = 0
    """The calls that were really sent to a provider that isn't free."""
    replayed_calls: int = 0
    """The calls that a recording answered."""
    cost: float = 0.0
    """The paid calls times the provider's `price` option, or 0 without one."""
    cache_hits: int = 0
    """The provider's answers that were already stored, and so took no call."""
    attempts: int = 0
    """Every try at a provider that isn't free, retries included."""
    trusted: int = 0
    """Matches that were taken on the guide's word under `agreement`, and so not asked."""
    spot_checks: int = 0
    """Matches that were as sure as those, and were asked all the same."""
    disagreements: int = 0
    """Matches that the guide made with room to spare, and that the provider rejected."""
    guide_distances: int = 0
    """Distances that the guide computed for free, to rank candidates or to follow a face."""
    guide_embeddings: int = 0
    """Embeddings computed by a guide that isn't the provider itself."""
    guide_cache_hits: int = 0
    provider_seconds: float = 0.0
    parent: Ledger | None = field(default=None, repr=False, compare=False)
    """The ledger that also gets whatever is added to this one."""

    def add(self, **amounts: float) -> None:
        with _lock:
            for name, amount in amounts.items():
                ledger: Ledger | None = self
                while ledger is not None:
                    setattr(ledger, name, getattr(ledger, name) + amount)
                    ledger = ledger.parent

    @classmethod
    def total(cls, ledgers: Iterable[Ledger]) -> Ledger:
        parts, total = list(ledgers), cls()
        total.add(**{name: sum(getattr(part, name) for part in parts) for name in _COUNTS})
        return total

    def since(self, earlier: Ledger) -> Ledger:
        return Ledger(**{name: getattr(self, name) - getattr(earlier, name) for name in _COUNTS})

    def to_dict(self) -> dict[str, float]:
        counts = {name: getattr(self, name) for name in _COUNTS}
        counts["cost"] = round(self.cost, 8)
        counts["provider_seconds"] = round(self.provider_seconds, 4)
        return counts


_COUNTS = [each.name for each in fields(Ledger) if each.name != "parent"]
