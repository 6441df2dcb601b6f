"""Starts the server, and stops it without dropping a request."""

from __future__ import annotations

import asyncio
import logging
import signal
import sys
from collections.abc import Callable
from contextlib import aclosing, suppress
from typing import Any

import numpy as np
from aiohttp import web
from aiohttp.typedefs import Handler

from owca_plugin.errors import OwcaError
from owca_plugin.live.recent_answers import RecentAnswers
from owca_plugin.live.serve.errors import Refusal
from owca_plugin.live.serve.proxy import Proxy
from owca_plugin.live.serve.recognize import ReusePolicy
from owca_plugin.live.serve.upstream import ANSWER_SECONDS, Upstream, base_url
from owca_plugin.oracle.caps import Caps

logger = logging.getLogger(__name__)

_OPEN_FILES = 10_000
"""Each connection is one. Systems start a process at 256 or 1,024; macOS allows 10,240."""
_BACKLOG = 1024
_IDLE_SECONDS = 300
_DRAIN_SECONDS = ANSWER_SECONDS + 5
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def serve(
    upstream: str,
    recent: RecentAnswers,
    caps: Caps,
    reuse: ReusePolicy,
    *,
    host: str,
    port: int,
    on_ready: Callable[[str], None],
) -> None:
    """Run until SIGTERM or Ctrl-C. `on_ready` is given the server's URL."""
    base = base_url(upstream)
    # A missing model or key should stop the start, and not turn every request into a forward.
    recent.oracle.provider.prepare()
    recent.faces_in(np.zeros((32, 32, 3), np.uint8))
    _allow_many_connections()

    async def run() -> None:
        async with aclosing(Upstream(base)) as backend:
            await _Server(Proxy(backend, recent, caps, reuse)).run(host, port, on_ready)

    asyncio.run(run())


class _Server:
    def __init__(self, proxy: Proxy) -> None:
        self._in_flight: set[asyncio.Task[Any]] = set()
        self._stopping = asyncio.Event()
        app = web.Application(middlewares=[self._supervise])
        app.router.add_get("/healthz", _health)
        app.router.add_get("/metrics", proxy.metrics.report)
        app.router.add_route("*", r"/{path:[\s\S]*}", proxy.answer)
        self._runner = web.AppRunner(
            app,
            auto_decompress=False,
            keepalive_timeout=_IDLE_SECONDS,
            read_bufsize=2**15,  # each connection that waits for room fills such a buffer
            shutdown_timeout=1,
            access_log=None,
            # aiohttp would quote a malformed request, with any key or pixels in it.
            logger=logging.Logger("silent", logging.CRITICAL),
        )

    async def run(self, host: str, port: int, on_ready: Callable[[str], None]) -> None:
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(_report)
        with suppress(NotImplementedError):  # on Windows, Ctrl-C cancels this task
            for number in _STOP_SIGNALS:
                loop.add_signal_handler(number, self._stop)
        await self._runner.setup()
        listener = await self._listen(host, port)
        shown_host = f"[{host}]" if ":" in host else host
        on_ready(f"http://{shown_host}:{listener.sockets[0].getsockname()[1]}")
        try:
            await self._stopping.wait()
        finally:
            listener.close()
            await self._drain()
            await self._runner.cleanup()

    async def _listen(self, host: str, port: int) -> asyncio.Server:
        """Out of open files, asyncio sets a retry for each place in the backlog, and they pile up.

        So asyncio is told of a backlog of one, and only the system of the real one.
        """
        loop, handlers = asyncio.get_running_loop(), self._runner.server
        assert handlers
        try:
            listener = await loop.create_server(handlers, host, port, backlog=1)
        except (OSError, ValueError) as error:
            raise OwcaError(f"can't listen on {host}:{port}: {error}") from None
        for listening in listener.sockets:
            with listening.dup() as same:
                same.listen(_BACKLOG)
        return listener

    def _stop(self) -> None:
        self._stopping.set()
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)

    async def _drain(self) -> None:
        """aiohttp's own shutdown stops reading, which would cut off uploads that are under way."""
        if self._in_flight:
            logger.warning("finishing the requests in flight; a second signal stops at once")
        with suppress(TimeoutError):
            async with asyncio.timeout(_DRAIN_SECONDS):
                while self._in_flight:
                    await asyncio.wait(self._in_flight)

    @web.middleware
    async def _supervise(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if task := asyncio.current_task():  # it ends when the reply has been written
            self._in_flight.add(task)
            task.add_done_callback(self._in_flight.discard)
        try:
            response = await handler(request)
        except web.HTTPException:
            raise
        except Exception as error:
            logger.error("a request failed with %s", type(error).__name__)
            response = Refusal(500, "owca failed to answer").response()
        if self._stopping.is_set():
            response.force_close()
        return response


async def _health(request: web.Request) -> web.Response:
    return web.json_response({"status": "ok"})


def _report(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """One line for a fault outside any request, such as running out of open files."""
    error = context.get("exception")
    logger.warning("the server hit a fault: %s", getattr(error, "strerror", type(error).__name__))


def _allow_many_connections() -> None:
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
