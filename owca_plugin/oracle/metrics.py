"""Prometheus counters of what the oracles of this process spend and save."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, TypeAlias

from owca_plugin.errors import missing_extra

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry, Counter

Event: TypeAlias = Literal["paid_calls", "cache_hits", "retries", "refusals"]

_MEANINGS: dict[Event, str] = {
    "paid_calls": "Calls that a paid provider answered",
    "cache_hits": "Answers of a provider that were already stored",
    "retries": "Requests to a paid provider that were sent again after a fault",
    "refusals": "Calls that were not sent because a cap was spent",
}

_counters: dict[CollectorRegistry, dict[Event, Counter]] = {}


def export_metrics(registry: CollectorRegistry | None = None) -> None:
    """From now on, count for Prometheus what every oracle of this process does.

    The counters are `owca_paid_calls_total`, `owca_cache_hits_total`, `owca_retries_total` and
    `owca_refusals_total`, each with the labels `provider` and `account`. Calling it again for the
    same registry changes nothing.

    Args:
        registry: By default prometheus_client's own, which its `/metrics` apps serve.
    """
    try:
        import prometheus_client as prometheus
    except ModuleNotFoundError:
        raise missing_extra("export_metrics", "metrics") from None
    registry = prometheus.REGISTRY if registry is None else registry
    if registry not in _counters:
        labels = ("provider", "account")
        _counters[registry] = {
            event: prometheus.Counter(f"owca_{event}", meaning, labels, registry=registry)
            for event, meaning in _MEANINGS.items()
        }


def count(event: Event, provider: str, account: str | None) -> None:
    for counters in tuple(_counters.values()):
        counters[event].labels(provider, account or "").inc()
