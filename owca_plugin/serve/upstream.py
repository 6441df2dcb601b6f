"""Forwards requests to the one upstream, and to nowhere else."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from urllib.parse import quote
from wsgiref.util import is_hop_by_hop

import urllib3
from flask import Request, Response, jsonify

from owca_plugin.errors import UsageError

_SERVICE_FAILED = 41
"""CompreFace's code for a fault that is worth retrying."""


def failure(status: int, message: str, code: int = _SERVICE_FAILED) -> Response:
    """An error in CompreFace's shape."""
    response = jsonify(message=message, code=code)
    response.status_code = status
    return response


class Upstream:
    """On urllib3, not requests: its pool is bound to one host, and keeps no client's cookies."""

    def __init__(self, url: str, connections: int) -> None:
        try:
            parsed = urllib3.util.parse_url(url)
        except ValueError:
            parsed = urllib3.util.Url()
        if parsed.scheme not in ("http", "https") or not parsed.host or parsed.auth or parsed.query:
            raise UsageError("--upstream must be a plain URL such as http://localhost:8000")
        self._prefix = (parsed.path or "").rstrip("/")
        self._pool = urllib3.connection_from_url(
            url, maxsize=connections, timeout=urllib3.Timeout(connect=5, read=60), retries=False
        )

    def forward(
        self,
        request: Request,
        *,
        readable: bool = False,
        on_unsent: Callable[[], None] | None = None,
    ) -> Response:
        """With `readable`, the reply comes uncompressed."""
        target = request.environ.get("REQUEST_URI", "")
        if not target.startswith("/"):  # a client that takes us for a proxy names a host
            target = f"{quote(request.path)}?{request.query_string.decode('latin-1')}".rstrip("?")
        headers = dict(_passed_on(request.headers.items()))
        if readable:
            headers["Accept-Encoding"] = "identity"
        try:
            reply = self._pool.urlopen(
                request.method,
                self._prefix + "/" + target.lstrip("/"),
                body=request.get_data() or None,
                headers=headers,
                redirect=False,
                decode_content=False,
            )
        except urllib3.exceptions.ReadTimeoutError:
            return failure(504, "CompreFace didn't answer in time")
        except urllib3.exceptions.HTTPError as error:
            # A refused connection is a kind of this too.
            if on_unsent and isinstance(error, urllib3.exceptions.ConnectTimeoutError):
                on_unsent()
            return failure(502, "CompreFace can't be reached")
        return Response(reply.data, reply.status, _passed_on(reply.headers.items()))


def _passed_on(headers: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    return [(name, value) for name, value in headers if not _is_ours(name)]


def _is_ours(header: str) -> bool:
    """Whether a header describes one connection, and not the message."""
    return is_hop_by_hop(header) or header.lower() in ("host", "content-length", "expect")
