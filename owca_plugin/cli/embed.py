"""`owca embed`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from owca_plugin.cli import exports, options, summary, terminal
from owca_plugin.cli.help import Command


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

    check_embeddings(out, exports.files_in_use(given, inputs, "report", "csv"))
    with open_session(given, inputs) as session:
        result = session.run(api.embed, inputs)
    if not result.pictures:
        refuse_nothing(result.skipped)
    write_embeddings(result, out)
    notes = exports.write_exports(result, given)
    if session.as_json:
        return terminal.say_json(result.to_dict())
    terminal.say(f"Saved {terminal.count(len(result.faces), 'face')} in {out}.")
    summary.left_out(result)
    terminal.say(f"Paid calls: {summary.paid_calls(result.ledger, result.model.provider)}.", *notes)


COMMANDS = (embed,)
