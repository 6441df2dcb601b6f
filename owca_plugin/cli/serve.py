"""`owca serve`."""

from __future__ import annotations

import logging
from typing import Any

import click

from owca_plugin.cli import options
from owca_plugin.errors import UsageError, missing_extra

_SECONDS = click.FloatRange(0)


@click.command()
@click.option("--upstream", required=True, metavar="URL", help="The CompreFace server.")
@click.option("--host", default="127.0.0.1", show_default=True)
@click.option("--port", type=click.IntRange(0, 65535), default=8400, show_default=True)
@options.threshold
@click.option(
    "--confident",
    type=click.FloatRange(0, 1),
    default=0.8,
    show_default=True,
    help="The similarity from which a name is confident.",
)
@click.option(
    "--ttl",
    type=_SECONDS,
    default=60.0,
    show_default=True,
    help="Seconds to reuse a confident name.",
)
@click.option(
    "--weak-ttl",
    type=_SECONDS,
    default=1.0,
    show_default=True,
    help="Seconds to reuse any other answer.",
)
@click.option(
    "--remember", default=1000, show_default=True, metavar="N", help="The most answers to hold."
)
@options.provider
def serve(upstream: str, host: str, port: int, **given: Any) -> None:
    """Stand in front of CompreFace, and answer faces that it has just seen.

    --max-calls and --monthly-calls cap the recognize requests that reach the upstream.
    """
    try:
        from owca_plugin.serve import server
    except ModuleNotFoundError:
        raise missing_extra("owca serve", "serve") from None
    from owca_plugin.api.answers import RecentAnswers
    from owca_plugin.cli.session import open_oracle
    from owca_plugin.oracle.budget import Budget
    from owca_plugin.serve.recognize import Lifetimes
    from owca_plugin.stores.stores import Stores

    oracle = open_oracle(given | {"replay": False})
    if oracle.detector.name == "none":
        raise UsageError("owca serve needs a detector, to give each picture its own boxes")
    counts = oracle.stores if given["monthly_calls"] is not None else Stores()
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    server.serve(
        upstream,
        RecentAnswers(oracle, given["threshold"], given["remember"]),
        Budget("upstream", counts, given["max_calls"], given["monthly_calls"]),
        Lifetimes(given["confident"], given["ttl"], min(given["ttl"], given["weak_ttl"])),
        host=host,
        port=port,
        on_ready=lambda url: click.echo(f"Listening on {url}", err=True),
    )


COMMANDS = (serve,)
