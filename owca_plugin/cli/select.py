"""`owca select`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from owca_plugin.cli import options, summary, terminal
from owca_plugin.cli.help import Command


@click.command(cls=Command, epilog="owca select photos --copy-to kept --report report.html")
@options.inputs
@options.outputs
@options.threshold
@options.agreement
@click.option(
    "--strategy",
    type=click.Choice(["frugal", "paper"]),
    default="frugal",
    show_default=True,
    help="Spend about one call for each dropped face, or follow the OWCA paper to the letter.",
)
@options.block_size
@click.option(
    "--remember",
    type=int,
    metavar="N",
    help="Match each new face against only this many kept faces. [default: all]",
)
@click.option(
    "--per-folder",
    is_flag=True,
    help="Treat each folder by itself, so that no face stands for one in another folder.",
)
@options.measuring
def select(inputs: tuple[Path, ...], per_folder: bool, **given: Any) -> None:
    """Drop near-duplicate faces, and keep the few that stand for all of them.

    INPUT is a folder, picture or video, or a table of points or embeddings.
    """
    from owca_plugin.cli.session import open_session
    from owca_plugin.selection import select as api

    settings = {name: given[name] for name in ("threshold", "strategy", "block_size", "remember")}
    with open_session(given, inputs) as session:
        with terminal.progress("Selecting") as advance:
            result = session.run(
                api.select, inputs, per_folder=per_folder, on_decided=advance, **settings
            )
        session.deliver(result, summary.of_selection)


COMMANDS = (select,)
