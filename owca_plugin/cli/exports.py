"""`owca embed`, and the files that other commands write for other tools."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from owca_plugin.cli import options, summary, terminal
from owca_plugin.cli.help import Command

if TYPE_CHECKING:
    from owca_plugin.result import Tabular


@click.command(cls=Command, epilog="owca embed photos faces.npz\nowca group faces.npz")
@options.inputs
@click.argument("out", type=options.FILE, metavar="OUT.npz")
@options.csv
@options.measuring
def embed(inputs: tuple[Path, ...], out: Path, **given: Any) -> None:
    """Save the embedding of every face, with its id and box.

    INPUT is a folder, picture or video. NumPy opens OUT.npz, and select and group take it in
    place of the pictures.
    """
    from owca_plugin.cli.session import open_session, refuse_nothing
    from owca_plugin.inputs import embed as api
    from owca_plugin.output.embeddings import check_embeddings, write_embeddings

    check_embeddings(out, _files_in_use(given, inputs, "report", "csv"))
    with open_session(given, inputs) as session:
        result = session.run(api.embed, inputs)
    if not result.pictures:
        refuse_nothing(result.skipped)
    write_embeddings(result, out)
    notes = write_exports(result, given)
    if session.as_json:
        return terminal.say_json(result.to_dict())
    terminal.say(f"Saved {terminal.count(len(result.faces), 'face')} in {out}.")
    summary.left_out(result)
    terminal.say(f"Paid calls: {summary.paid_calls(result.ledger, result.model.provider)}.", *notes)


def check_exports(given: dict[str, Any], inputs: tuple[Path, ...]) -> None:
    """Refuse, before any call, what `write_exports` would have to refuse."""
    if given.get("csv"):
        from owca_plugin.output.spreadsheet import check_csv

        check_csv(given["csv"], _files_in_use(given, inputs, "report"))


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


def _files_in_use(given: dict[str, Any], inputs: tuple[Path, ...], *outputs: str) -> list[Any]:
    recordings = [
        given[key] or os.environ.get(f"OWCA_{key.upper()}") for key in ("record", "replay")
    ]
    return [*inputs, *filter(None, [*recordings, *map(given.get, outputs)])]


COMMANDS = (embed,)
