"""What the server tells Prometheus."""

from __future__ import annotations

from collections.abc import Sized

import prometheus_client as prometheus
from aiohttp import web


class Metrics:
    """The counters behind `/metrics`."""

    def __init__(self, remembered: Sized) -> None:
        self._registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        outcomes = prometheus.Counter(
            "owca_recognize", "Recognize requests, by outcome", ["outcome"], registry=registry
        )
        self.reused = outcomes.labels("reused")
        self.forwarded = outcomes.labels("forwarded")
        self.refused = outcomes.labels("refused")
        self.failures = prometheus.Counter(
            "owca_upstream_failures",
            "Recognize requests that the upstream failed",
            registry=registry,
        )
        self.busy = prometheus.Counter(
            "owca_busy", "Requests turned away because too many were waiting", registry=registry
        )
        self.seconds = prometheus.Histogram(
            "owca_recognize_seconds", "Time to answer a recognize request", registry=registry
        )
        held = prometheus.Gauge("owca_remembered", "Answers held", registry=registry)
        held.set_function(lambda: len(remembered))

    async def report(self, request: web.Request) -> web.Response:
        headers = {"Content-Type": prometheus.CONTENT_TYPE_LATEST}
        return web.Response(body=prometheus.generate_latest(self._registry), headers=headers)
