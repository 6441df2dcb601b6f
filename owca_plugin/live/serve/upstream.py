"""Forwards requests to the one upstream, and to nowhere else."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from wsgiref.util import is_hop_by_hop

import aiohttp
from aiohttp import web
from yarl import URL

from owca_plugin.errors import UsageError
from owca_plugin.live.serve.bodies import Body
from owca_plugin.live.serve.errors import Refusal

ANSWER_SECONDS = 60
_CONNECT_SECONDS = 5
_MOST_AT_ONCE = 32


class Unreachable(Refusal):
    """The upstream gave no answer. `was_sent` says whether it may have got the request."""

    def __init__(self, *, was_sent: bool) -> None:
        super().__init__(502, "CompreFace can't be reached")
        self.was_sent = was_sent


def base_url(text: str) -> str:
    """The upstream's address, ready for a path to be added."""
    with suppress(ValueError):
        url = URL(text)
        has_extras = url.user or url.password or url.query_string or url.fragment
        if url.scheme in ("http", "https") and url.host and not has_extras:
            return str(url).rstrip("/")
    raise UsageError("`upstream` must be a plain URL such as http://localhost:8000")


class Upstream:
    """The CompreFace server. Make it on the event loop, and close it there."""

    def __init__(self, base: str) -> None:
        self._base = base
        self._slots = asyncio.Semaphore(_MOST_AT_ONCE)
        # Requests and replies pass unchanged, and one client's cookies never reach another.
        self._client = aiohttp.ClientSession(
            timeout=aiohttp.ClientTimeout(connect=_CONNECT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            auto_decompress=False,
        )

    async def aclose(self) -> None:
        await self._client.close()

    @asynccontextmanager
    async def slot(self, request: web.Request) -> AsyncIterator[None]:
        """Wait until the upstream may be sent one more request, and limit the time for it all."""
        try:
            async with asyncio.timeout(ANSWER_SECONDS), self._slots:
                if request.transport is None:
                    raise ConnectionResetError  # the client has given up, so spare the call
                yield
        except TimeoutError:
            raise Refusal(504, "CompreFace didn't answer in time") from None

    async def forward(
        self, request: web.Request, body: Body, *, readable: bool = False
    ) -> web.Response:
        """Call this within a `slot`. With `readable`, the reply comes uncompressed."""
        headers = _passed_on(request.headers)
        if body.size:
            headers.append(("Content-Length", str(body.size)))
        if readable:
            headers = [header for header in headers if header[0].lower() != "accept-encoding"]
            headers.append(("Accept-Encoding", "identity"))
        # Only the path is used, even if the client takes us for a proxy and names a host.
        url = URL(f"{self._base}/{request.rel_url.raw_path_qs.lstrip('/')}", encoded=True)
        data = body.pieces() if body.size else None
        try:
            async with self._client.request(
                request.method, url, data=data, headers=headers, allow_redirects=False
            ) as reply:
                content = await reply.read()
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
            raise Unreachable(was_sent=False) from None
        except aiohttp.ClientError:
            raise Unreachable(was_sent=True) from None
        return web.Response(body=content, status=reply.status, headers=_passed_on(reply.headers))


def _passed_on(headers: Mapping[str, str]) -> list[tuple[str, str]]:
    return [(name, value) for name, value in headers.items() if not _is_ours(name)]


def _is_ours(header: str) -> bool:
    """Whether a header describes one connection, and not the message."""
    return is_hop_by_hop(header) or header.lower() in ("host", "content-length", "expect")
