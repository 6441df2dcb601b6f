"""`owca forget`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import click

from owca_plugin.cli import options
from owca_plugin.cli.cache import open_cache
from owca_plugin.cli.help import Command
from owca_plugin.cli.terminal import count, printable, say


@click.command(cls=Command, epilog="owca forget people/Ann")
@click.argument("folder", type=options.FOLDER, metavar="DIR/NAME")
@click.option("--yes", is_flag=True, help="Don't ask first.")
@options.cache
def forget(folder: Path, yes: bool, cache: Path | None) -> None:
    """Delete a person's folder from a gallery, and their embeddings from the cache."""
    from owca_plugin.gallery.forget import Forgetting

    plan, store = Forgetting(folder), open_cache(cache)
    say(f"This deletes {plan.folder}, and the embeddings of their faces in {store.folder}.")
    only_copies = set(plan.only_copies)
    files = [f"{path}{' (no other copy is known)' * (path in only_copies)}" for path in plan.files]
    _say_list("To be deleted", files)
    _say_list("In that folder, but no pictures, so they stay", plan.left)
    _say_list("Originals that still show them, and stay", plan.originals)
    _say_list("Other copies that still show them, and stay", plan.copies)
    if not (yes or _agrees(f"Forget {printable(plan.folder.name)}?")):
        raise click.ClickException("nothing was deleted: answer yes, or give --yes")
    erased = plan.carry_out(store)
    say(f"Deleted {count(len(plan.files), 'file')} and {count(erased, 'embedding')}")


def _say_list(heading: str, items: Sequence[object]) -> None:
    if items:
        say(f"{heading}: {count(len(items), 'file')}", *(f"    {item}" for item in items))


def _agrees(question: str) -> bool:
    try:
        return click.confirm(question)
    except click.Abort:  # Ctrl-C, or nobody is there to answer
        click.echo()
        return False


COMMANDS = (forget,)
