"""Answers each request, from memory or from the upstream, and counts what it did for Prometheus."""

from __future__ import annotations

import asyncio
import logging
import re
from collections.abc import Sized
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import prometheus_client as prometheus
from aiohttp import web

from owca_plugin.errors import BudgetSpent, StoreError
from owca_plugin.inputs.pipeline import core_count
from owca_plugin.live.recent_answers import RecentAnswers
from owca_plugin.live.serve.bodies import Body, MemoryPools
from owca_plugin.live.serve.errors import Busy, Refusal
from owca_plugin.live.serve.recognize import (
    HeavyPicture,
    RecognizeRequest,
    ReusePolicy,
    keep_answers,
    read_recognize,
    reused_reply,
)
from owca_plugin.live.serve.upstream import Unreachable, Upstream
from owca_plugin.oracle.caps import Caps
from owca_plugin.threads import in_thread

logger = logging.getLogger(__name__)

_RECOGNIZE = re.compile(r"/+api/v1/recognition/recognize/?")
_ONLY_READS = re.compile(r"/+api/v1/.*/(recognize|verify|detect)/?")
_MOST_READERS = 4
"""Each holds a decoded picture, so memory would otherwise grow with the machine's cores."""


class Proxy:
    """Whatever may block runs in a thread, so that the event loop is always free to answer."""

    def __init__(
        self, upstream: Upstream, recent: RecentAnswers, caps: Caps, reuse: ReusePolicy
    ) -> None:
        self.metrics = Metrics(recent)
        self._upstream, self._recent, self._caps, self._reuse = upstream, recent, caps, reuse
        self._pools = MemoryPools()
        self._readers = ThreadPoolExecutor(min(core_count(), _MOST_READERS), "owca-reader")
        # Heavy pictures take turns here, where no camera frame waits behind them.
        self._heavy_reader = ThreadPoolExecutor(1, "owca-heavy-reader")

    async def answer(self, request: web.Request) -> web.Response:
        try:
            with Body(self._pools) as body:
                await body.read(request)
                if request.method != "POST" or not _RECOGNIZE.fullmatch(request.path):
                    return await self._pass_through(request, body)
                with self.metrics.seconds.time():
                    return await self._recognize(request, body)
        except Refusal as refusal:
            self.metrics.busy.inc(isinstance(refusal, Busy))
            return refusal.response()
        except (ConnectionError, web.RequestPayloadError):
            return Refusal(400, "the request was cut short").response()

    async def _pass_through(self, request: web.Request, body: Body) -> web.Response:
        only_reads = request.method in ("GET", "HEAD", "OPTIONS") or (
            request.method == "POST" and _ONLY_READS.fullmatch(request.path)
        )
        body.reserve_for_wait()
        async with self._upstream.slot(request):
            try:
                return await self._upstream.forward(request, body)
            finally:
                if not only_reads:
                    self._recent.forget()

    async def _recognize(self, request: web.Request, body: Body) -> web.Response:
        if not (asked := await self._parsed(request, body)):
            body.reserve_for_wait()
            return await self._ask(request, body)
        with await in_thread(partial(self._recent.attempt, asked.faces, asked.context)) as attempt:
            if attempt.must_wait:
                body.reserve_for_wait(len(asked.faces))
            if entries := await attempt.areusable():
                if not (outgrown := self._reuse.outgrown(entries, asked)):
                    self.metrics.reused.inc()
                    return web.json_response(reused_reply(entries, asked))
                attempt.replace(outgrown)
            body.reserve_for_wait(len(asked.faces))
            response = await self._ask(request, body)
            if response.status == 200 and isinstance(response.body, bytes):
                with suppress(KeyError, TypeError, ValueError):  # not the shape that we know
                    keep_answers(attempt, asked, response.body, self._reuse)
            return response

    async def _parsed(self, request: web.Request, body: Body) -> RecognizeRequest | None:
        def read(*, heavy: bool) -> RecognizeRequest | None:
            return read_recognize(request, body.whole(), self._recent.faces_in, heavy=heavy)

        if body.is_large:
            return None
        run = asyncio.get_running_loop().run_in_executor
        try:
            with suppress(HeavyPicture):
                return await run(self._readers, partial(read, heavy=False))
            return await run(self._heavy_reader, partial(read, heavy=True))
        except Exception as error:  # whatever we can't process, the backend may
            logger.debug("forwarding a request that can't be read: %s", type(error).__name__)
            return None

    async def _ask(self, request: web.Request, body: Body) -> web.Response:
        """Send a recognize request on, if the caps allow."""
        try:
            self._caps.check()
            async with self._upstream.slot(request):
                await in_thread(self._caps.spend)
                self.metrics.forwarded.inc()
                response = await self._upstream.forward(request, body, readable=True)
        except (BudgetSpent, StoreError) as error:
            self.metrics.refused.inc()
            raise Refusal(429 if isinstance(error, BudgetSpent) else 503, str(error)) from None
        except Refusal as failure:
            self.metrics.failures.inc()
            if isinstance(failure, Unreachable) and not failure.was_sent:
                with suppress(StoreError):
                    await in_thread(self._caps.refund)
            raise
        self.metrics.failures.inc(response.status >= 500)
        return response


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
