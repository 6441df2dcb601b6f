"""Answers each request, from memory or from the upstream."""

from __future__ import annotations

import asyncio
import logging
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from aiohttp import web

from owca_plugin.errors import BudgetSpent, StoreError
from owca_plugin.inputs.pipeline import core_count
from owca_plugin.live.recent_answers import RecentAnswers
from owca_plugin.live.serve.bodies import Body, Rooms
from owca_plugin.live.serve.metrics import Metrics
from owca_plugin.live.serve.questions import Heavy, Question, read_question
from owca_plugin.live.serve.refusals import Busy, Refusal
from owca_plugin.live.serve.replies import Reuse, keep_answers, reused_reply
from owca_plugin.live.serve.upstream import Unreachable, Upstream
from owca_plugin.oracle.caps import Budget
from owca_plugin.threads import in_thread

logger = logging.getLogger(__name__)

_RECOGNIZE = re.compile(r"/+api/v1/recognition/recognize/?")
_ONLY_READS = re.compile(r"/+api/v1/.*/(recognize|verify|detect)/?")
_MOST_READERS = 4
"""Each holds a decoded picture, so memory would otherwise grow with the machine's cores."""


class Proxy:
    """Whatever may block runs in a thread, so that the event loop is always free to answer."""

    def __init__(
        self, upstream: Upstream, recent: RecentAnswers, budget: Budget, reuse: Reuse
    ) -> None:
        self.metrics = Metrics(recent)
        self._upstream, self._recent, self._budget, self._reuse = upstream, recent, budget, reuse
        self._rooms = Rooms()
        self._readers = ThreadPoolExecutor(min(core_count(), _MOST_READERS), "owca-reader")
        # Heavy pictures take turns here, where no camera frame waits behind them.
        self._heavy_reader = ThreadPoolExecutor(1, "owca-heavy-reader")

    async def answer(self, request: web.Request) -> web.Response:
        try:
            with Body(self._rooms) as body:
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
        body.park()
        async with self._upstream.slot(request):
            try:
                return await self._upstream.forward(request, body)
            finally:
                if not only_reads:
                    self._recent.forget()

    async def _recognize(self, request: web.Request, body: Body) -> web.Response:
        if not (question := await self._question(request, body)):
            body.park()
            return await self._ask(request, body)
        with await in_thread(partial(self._recent.turn, question.faces, question.context)) as turn:
            if turn.must_wait:
                body.park(len(question.faces))
            if entries := await turn.areusable():
                if not (outgrown := self._reuse.outgrown(entries, question)):
                    self.metrics.reused.inc()
                    return web.json_response(reused_reply(entries, question))
                turn.replace(outgrown)
            body.park(len(question.faces))
            response = await self._ask(request, body)
            if response.status == 200 and isinstance(response.body, bytes):
                with suppress(KeyError, TypeError, ValueError):  # not the shape that we know
                    keep_answers(turn, question, response.body, self._reuse)
            return response

    async def _question(self, request: web.Request, body: Body) -> Question | None:
        def read(*, heavy: bool) -> Question | None:
            return read_question(request, body.whole(), self._recent.faces_in, heavy=heavy)

        if body.is_large:
            return None
        run = asyncio.get_running_loop().run_in_executor
        try:
            with suppress(Heavy):
                return await run(self._readers, partial(read, heavy=False))
            return await run(self._heavy_reader, partial(read, heavy=True))
        except Exception as error:  # whatever we can't process, the backend may
            logger.debug("forwarding a request that can't be read: %s", type(error).__name__)
            return None

    async def _ask(self, request: web.Request, body: Body) -> web.Response:
        """Send a recognize request on, if the caps allow."""
        try:
            self._budget.check()
            async with self._upstream.slot(request):
                await in_thread(self._budget.spend)
                self.metrics.forwarded.inc()
                response = await self._upstream.forward(request, body, readable=True)
        except (BudgetSpent, StoreError) as error:
            self.metrics.refused.inc()
            raise Refusal(429 if isinstance(error, BudgetSpent) else 503, str(error)) from None
        except Refusal as failure:
            self.metrics.failures.inc()
            if isinstance(failure, Unreachable) and not failure.was_sent:
                with suppress(StoreError):
                    await in_thread(self._budget.refund)
            raise
        self.metrics.failures.inc(response.status >= 500)
        return response
