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


as_json = click.option(
    "--json", "as_json", is_flag=True, help="Print the whole result as one JSON document."
)
cache = click.option(
    "--cache",
    metavar="DIR|URL",
    help="Keep answers in this folder, or in the database "
    "at this postgresql:// address. [env: OWCA_CACHE]",
)
models = click.option(
    "--models",
    type=FOLDER,
    metavar="DIR",
    help="Use the model files in this folder, and download none. [env: OWCA_MODELS]",
)
threshold = click.option(
    "--threshold",
    type=float,
    metavar="X",
    help="Two faces match if they are at most this far apart. Lower is stricter. [default: "
    "chosen for the provider, and by group for the collection]",
)
agreement = click.option(
    "--agreement",
    type=float,
    metavar="SHARE",
    help="Stop paying for the guide's sure matches, once the provider's answers prove that it "
    "would confirm this share of all matches, such as 0.99. [default: pay for every match]",
)
block_size = click.option(
    "--block-size",
    default=20,
    show_default=True,
    metavar="B",
    help="Decide this many faces or tracks together. A larger block may ask for more distances.",
)
fps = click.option(
    "--fps",
    default=5.0,
    show_default=True,
    metavar="N",
    help="Look at this many frames in each second of video.",
)
inputs = click.argument("inputs", nargs=-1, required=True, type=ANY_PATH, metavar="INPUT...")

csv = click.option(
    "--csv", type=FILE, metavar="FILE", help="Write a table with one row for each face."
)
xmp = click.option(
    "--xmp",
    is_flag=True,
    help="Write the names in a sidecar beside each photo, for digiKam and Immich.",
)

provider = _together(
    click.option(
        "--provider",
        metavar="NAME",
        help="Compare faces with this model or service. `owca providers` lists them. [default: "
        "sface, which is local and free]",
    ),
    click.option(
        "-o",
        "--option",
        "options",
        multiple=True,
        callback=_key_values,
        metavar="KEY=VALUE",
        help="Set an option of the provider, such as price=0.001 to see what a run costs.",
    ),
    click.option(
        "--detector",
        metavar="yunet|scrfd|none",
        help="Find faces with this detector. With none, each picture is taken as one face.",
    ),
    click.option(
        "--guide",
        metavar="NAME|none",
        help="Use this free model to choose the pairs that are worth a call. With none, nothing is "
        "ranked for free. [default: sface, or the provider itself if that is free]",
    ),
    click.option(
        "--max-calls",
        type=int,
        metavar="N",
        help="Send at most this many paid requests in this run, retries included.",
    ),
    click.option(
        "--monthly-calls",
        type=int,
        metavar="N",
        help="Send at most this many in the UTC month, over all runs that share the cache.",
    ),
    click.option(
        "--concurrency",
        type=int,
        metavar="N",
        help="Make this many paid calls at once. [default: 4]",
    ),
    models,
    cache,
)

measuring_a_gallery = _together(
    provider,
    click.option("--no-cache", is_flag=True, help="Neither read nor write the cache."),
    click.option(
        "--record", type=FILE, help="Save the run's answers in this file, to replay them later."
    ),
    click.option(
        "--replay",
        type=FILE,
        help="Take every answer from this recording, with no key or network. [env: OWCA_REPLAY]",
    ),
    click.option(
        "--dry-run", is_flag=True, help="Send nothing, and print the most that the run could cost."
    ),
    click.option(
        "--vector-column",
        metavar="TITLE",
        help="Take a table's vectors from this column, or from several: x,y or v0:v127.",
    ),
    click.option("--id-column", metavar="TITLE", help="Name a table's rows by this column."),
    click.option(
        "--workers",
        type=int,
        metavar="N",
        help="Read this many pictures at once. [default: the number of cores]",
    ),
    click.option("--scheduler", metavar="ADDRESS", help="Read and embed on this Dask cluster."),
    as_json,
)

exclude = click.option(
    "--exclude",
    type=ANY_PATH,
    multiple=True,
    help="Leave this folder out. It can be given several times.",
)
measuring = _together(exclude, fps, measuring_a_gallery)

report = click.option(
    "--report",
    type=FILE,
    metavar="FILE.html",
    help="Write a page on which you can check the result by eye.",
)

outputs = _together(
    click.option(
        "--copy-to",
        type=FOLDER,
        metavar="DIR",
        help="Copy the pictures into this folder. The originals are never changed.",
    ),
    report,
    csv,
)
