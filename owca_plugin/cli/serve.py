"""`owca serve`."""

from __future__ import annotations

from typing import Any

import click

from owca_plugin.cli import options
from owca_plugin.cli.help import Command, reword
from owca_plugin.errors import UsageError, missing_extra

_SECONDS = click.FloatRange(0)


@click.command(
    cls=Command,
    context_settings={"show_default": True},
    epilog="owca serve --upstream http://localhost:8000 --confident 0.9",
)
@click.option(
    "--upstream", required=True, metavar="URL", help="Pass requests on to this CompreFace server."
)
@click.option(
    "--host",
    default="127.0.0.1",
    metavar="ADDRESS",
    help="Listen on this address. 0.0.0.0 lets other machines and containers in.",
)
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8400, metavar="N", help="Listen on this port."
)
@click.option(
    "--confident",
    type=click.FloatRange(0, 1),
    default=0.8,
    metavar="X",
    help="A name counts as confident from this similarity up. Keep it at or above the least that "
    "your client accepts: Double Take's match confidence, divided by 100.",
)
@click.option(
    "--ttl",
    type=_SECONDS,
    default=60.0,
    metavar="SECONDS",
    help="Reuse a confident name for this long.",
)
@click.option(
    "--weak-ttl",
    type=_SECONDS,
    default=1.0,
    metavar="SECONDS",
    help="Reuse any other answer for this long.",
)
@click.option(
    "--min-area",
    type=click.IntRange(0),
    default=10_000,
    metavar="PIXELS",
    help="Ask CompreFace again when a face's box grows to this area. Set it to the smallest box "
    "that your client accepts; the default is Double Take's.",
)
@click.option("--remember", default=1000, metavar="N", help="Hold at most this many answers.")
@options.threshold
@options.provider
def serve(upstream: str, host: str, port: int, **given: Any) -> None:
    """Spare a CompreFace server the faces that it has just seen.

    Point Double Take, or any other CompreFace client, at this server. A face that CompreFace has
    just answered gets the same answer from memory, and every other request is passed on.

    It speaks CompreFace's API and no other, and every name comes from CompreFace. It is no proxy
    for Face++ or Rekognition: --provider only chooses the model that spots a repeated face.
    """
    try:
        from owca_plugin.live.serve import server
    except ModuleNotFoundError:
        raise missing_extra("owca serve", "serve") from None
    from owca_plugin.cli.session import open_oracle
    from owca_plugin.live.recent_answers import RecentAnswers
    from owca_plugin.live.serve.recognize import ReusePolicy
    from owca_plugin.oracle.caps import Caps
    from owca_plugin.oracle.stores.stores import Stores

    oracle = open_oracle(given | {"replay": False})
    if oracle.detector.name == "none":
        raise UsageError("owca serve needs a detector, to give each picture its own boxes")
    counts = oracle.stores if given["monthly_calls"] is not None else Stores()
    server.serve(
        upstream,
        RecentAnswers(oracle, given["threshold"], given["remember"]),
        Caps("upstream", counts, given["max_calls"], given["monthly_calls"]),
        ReusePolicy(**{name: given[name] for name in ("confident", "ttl", "weak_ttl", "min_area")}),
        host=host,
        port=port,
        on_ready=lambda url: click.echo(f"Listening on {url}", err=True),
    )


serve.params = [each for each in serve.params if each.name != "concurrency"]
reword(
    serve,
    provider="Spot repeated faces with this model. It names nobody. [default: sface, which is "
    "local and free]",
    options="Set an option of that model.",
    threshold="Two faces share an answer if they are at most this far apart. Lower is stricter. "
    "[default: the model's]",
    max_calls="Send CompreFace at most this many recognize requests in this run.",
    monthly_calls="Send CompreFace at most this many recognize requests in the UTC month.",
    cache="Keep the count for --monthly-calls in this folder or database. [env: OWCA_CACHE]",
)

COMMANDS = (serve,)
