"""`--csv` and `--xmp`: the files that commands write for other tools."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from owca_plugin.cli import terminal

if TYPE_CHECKING:
    from owca_plugin.result import Tabular


def check_exports(given: dict[str, Any], inputs: tuple[Path, ...]) -> None:
    """Refuse, before any call, what `write_exports` would have to refuse."""
    if given.get("csv"):
        from owca_plugin.output.spreadsheet import check_csv

        check_csv(given["csv"], files_in_use(given, inputs, "report"))


def write_exports(result: Tabular, given: dict[str, Any]) -> list[str]:
    """Write what --csv and --xmp ask for, and return the lines that say so."""
    notes = []
    if path := given.get("csv"):
        from owca_plugin.output.spreadsheet import write_csv

        write_csv(result, path)
        notes.append(f"Table in {path}")
    if given.get("xmp"):
        from owca_plugin.output.xmp import write_xmp

        sidecars = write_xmp(result)
        notes.append(f"Names in {terminal.count(len(sidecars.written), 'sidecar')}")
        if removed := len(sidecars.removed):
            notes.append(f"Removed {terminal.count(removed, 'sidecar')} whose names no longer hold")
        # With --json this is the only place that lists them, so it goes to standard error.
        for source, reason in sidecars.left_alone:
            click.echo(terminal.printable(f"owca: no sidecar for {source}: {reason}"), err=True)
    return notes


def files_in_use(given: dict[str, Any], inputs: tuple[Path, ...], *outputs: str) -> list[Any]:
    """What no other output may overwrite: the inputs, the recordings, and these options' files."""
    recordings = [
        given[key] or os.environ.get(f"OWCA_{key.upper()}") for key in ("record", "replay")
    ]
    return [*inputs, *filter(None, [*recordings, *map(given.get, outputs)])]
