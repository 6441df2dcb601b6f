"""Starts the server."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from waitress.server import create_server

from owca_plugin.api.answers import RecentAnswers
from owca_plugin.errors import OwcaError
from owca_plugin.oracle.budget import Budget
from owca_plugin.serve.app import MAX_BODY_BYTES, Proxy
from owca_plugin.serve.recognize import Lifetimes
from owca_plugin.serve.upstream import Upstream

_THREADS = 32


def serve(
    upstream: str,
    recent: RecentAnswers,
    budget: Budget,
    lifetimes: Lifetimes,
    *,
    host: str,
    port: int,
    on_ready: Callable[[str], None],
) -> None:
    proxy = Proxy(Upstream(upstream, _THREADS), recent, budget, lifetimes)
    # A missing model or key should stop the start, and not turn every request into a forward.
    recent.oracle.provider.prepare()
    recent.faces_in(np.zeros((32, 32, 3), np.uint8))
    try:
        server = create_server(
            proxy.app(),
            host=host,
            port=port,
            threads=_THREADS,
            ident=None,
            max_request_body_size=2 * MAX_BODY_BYTES,  # below this, we refuse in CompreFace's shape
            # Larger bodies would be spooled to disk, and they hold faces.
            inbuf_overflow=2 * MAX_BODY_BYTES,
            outbuf_overflow=2 * MAX_BODY_BYTES,
            clear_untrusted_proxy_headers=False,
        )
    except (OSError, ValueError) as error:
        raise OwcaError(f"can't listen on {host}:{port}: {error}") from None
    on_ready(f"http://{host}:{getattr(server, 'effective_port', port)}")
    server.run()
