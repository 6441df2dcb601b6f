"""The options that several commands share, declared once."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])

FILE = click.Path(dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)
ANY_PATH = click.Path(path_type=Path)


def _together(*decorators: Callable[[F], F]) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def _key_values(context: object, parameter: object, values: tuple[str, ...]) -> dict[str, str]:
    if malformed := [value for value in values if "=" not in value]:
        raise click.BadParameter(f"{malformed[0]!r} must be KEY=VALUE")
    return dict(value.split("=", 1) for value in values)


as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
cache = click.option("--cache", type=FOLDER, metavar="DIR", help="The cache. [env: OWCA_CACHE]")
models = click.option(
    "--models", type=FOLDER, metavar="DIR", help="Model files. [env: OWCA_MODELS]"
)
threshold = click.option(
    "--threshold", type=float, metavar="X", help="A distance. [default: the provider's]"
)
block_size = click.option(
    "--block-size", default=20, show_default=True, metavar="B", help="B of Eq. 5."
)
inputs = click.argument("inputs", nargs=-1, required=True, type=ANY_PATH, metavar="INPUT...")

provider = _together(
    click.option("--provider", metavar="NAME", help="See `owca providers`. [default: sface]"),
    click.option(
        "-o",
        "--option",
        "options",
        multiple=True,
        callback=_key_values,
        metavar="KEY=VALUE",
        help="An option of the provider.",
    ),
    click.option(
        "--detector", metavar="yunet|scrfd|none", help="With none, a picture is one face."
    ),
    click.option(
        "--guide",
        metavar="NAME|none",
        help="Ranks candidates for a paid provider. [default: sface]",
    ),
    click.option("--max-calls", type=int, metavar="N", help="The most paid attempts in this run."),
    click.option(
        "--monthly-calls", type=int, metavar="N", help="The same for the UTC month, across runs."
    ),
    click.option("--concurrency", type=int, metavar="N", help="Paid calls at once. [default: 4]"),
    models,
    cache,
)

measuring = _together(
    provider,
    click.option("--no-cache", is_flag=True, help="Neither read nor write the cache."),
    click.option("--record", type=FILE, help="Write the run's answers to a recording."),
    click.option("--replay", type=FILE, help="Answer from a recording alone. [env: OWCA_REPLAY]"),
    click.option(
        "--dry-run", is_flag=True, help="Send nothing; print the most that the run can ask."
    ),
    click.option("--exclude", type=ANY_PATH, multiple=True, help="A folder to leave out."),
    click.option(
        "--vector-column",
        metavar="TITLE",
        help="Take a table's vectors from this column, or from several: x,y or v0:v127.",
    ),
    click.option("--id-column", metavar="TITLE", help="Name a table's rows by this column."),
    click.option(
        "--fps", default=5.0, show_default=True, metavar="N", help="Frames to sample a second."
    ),
    click.option(
        "--workers", type=int, metavar="N", help="Pictures read at once. [default: the cores]"
    ),
    click.option("--scheduler", metavar="ADDRESS", help="Read and embed on this Dask cluster."),
    as_json,
)

outputs = _together(
    click.option("--copy-to", type=FOLDER, metavar="DIR", help="Copy the result's pictures here."),
    click.option("--report", type=FILE, metavar="FILE.html", help="Write the result as a page."),
)
