"""`owca forget`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from owca_plugin.cli import options
from owca_plugin.cli.help import Command
from owca_plugin.cli.terminal import count, printable, say


@click.command(cls=Command, epilog="owca forget people/Ann")
@click.argument("person", type=options.ANY_PATH, metavar="DIR/NAME")
@click.option("--yes", is_flag=True, help="Don't ask first.")
@click.option(
    "--provider",
    metavar="NAME",
    help="The provider that you use with this gallery. No paid call is made. [default: sface]",
)
@click.option("--detector", metavar="NAME", help="The detector that you use with this gallery.")
@options.models
@options.cache
def forget(person: Path, yes: bool, **given: Any) -> None:
    """Erase a person: their pictures in a gallery, their embeddings, and their name in sidecars."""
    from owca_plugin.cli.session import open_oracle
    from owca_plugin.gallery.forget import Forgetting
    from owca_plugin.gallery.gallery import erase_unnamed_faces

    person = Path(os.path.abspath(person))  # noqa: PTH100 - keeps a link's name
    with open_oracle(given) as oracle:
        plan = Forgetting(person.parent, person.name, oracle)
        in_cache = f" in {cache.location}" if (cache := oracle.stores.cache) else ""
        say(f"This deletes the pictures of {person}, and the embeddings of their faces{in_cache}.")
        only = set(plan.only_copies)
        files = [f"{path}{' (no other copy is known)' * (path in only)}" for path in plan.files]
        _say_list("To be deleted", files)
        _say_list("In that folder, but no pictures, so they stay", plan.left)
        _say_list("Originals that still show them, and stay", plan.originals)
        _say_list("Originals that have moved or gone, whose sidecars may stay", plan.missing)
        _say_list("Other copies that still show them, and stay", plan.copies)
        if not (yes or _agrees(f"Forget {printable(person.name)}?")):
            raise click.ClickException("nothing was deleted: answer yes, or give --yes")
        unnamed = erase_unnamed_faces(person.parent, person.name, oracle)
        erased = plan.carry_out()
    say(f"Deleted {count(len(plan.files), 'file')} and {count(erased, 'embedding')}")
    if unnamed:
        say(f"Deleted {count(unnamed, 'face')} of theirs from the photos that add_photo stored")
    _say_list("Not owca's to change, and still holding their name", plan.still_named)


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
