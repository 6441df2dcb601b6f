"""`owca group`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from owca_plugin.cli import options, summary
from owca_plugin.cli.help import Command


@click.command(cls=Command, epilog="owca group photos videos --copy-to people --report people.html")
@options.inputs
@options.outputs
@options.xmp
@options.threshold
@click.option(
    "--folder-tracks",
    is_flag=True,
    help="Take the photos of each innermost folder to show one person.",
)
@click.option(
    "--people",
    type=int,
    metavar="K",
    help="Make exactly this many people, if you know how many there are.",
)
@click.option(
    "--best",
    default=5,
    show_default=True,
    metavar="N",
    help="Choose this many sharp and varied faces for each person.",
)
@click.option("--mirrors", is_flag=True, help="Let one person be seen twice in a frame or photo.")
@click.option(
    "--proximity",
    type=click.Choice(["robust", "paper"]),
    default="robust",
    show_default=True,
    help="Measure how alike two tracks are in our way, or as the VQ-faces paper does.",
)
@click.option(
    "--solver",
    type=click.Choice(["fast", "anneal"]),
    default="fast",
    show_default=True,
    help="Find the groups with our fast solver, or with the paper's annealing.",
)
@click.option(
    "--seed",
    default=0,
    show_default=True,
    metavar="N",
    help="Seed the random choices of --solver anneal.",
)
@click.option(
    "--radius",
    type=float,
    metavar="R",
    help="In the paper's method, count faces within this distance of a common centre as one "
    "view. [default: 0.75 times the threshold]",
)
@click.option(
    "--sigma",
    type=float,
    metavar="X",
    help="With --proximity paper, tracks attract each other below this value and repel above it.",
)
@options.block_size
@click.option(
    "--gallery",
    type=click.Path(exists=True, path_type=Path),
    metavar="DIR",
    help="Name the people after the subfolders of this folder, without writing to it.",
)
@click.option(
    "--min-size",
    type=click.IntRange(min=1),
    default=2,
    show_default=True,
    metavar="N",
    help="With --copy-to, people in fewer photos or tracks share the folder unsorted.",
)
@click.option("--only-best", is_flag=True, help="With --copy-to, copy only the --best faces.")
@click.option(
    "--portraits",
    is_flag=True,
    help="With --copy-to, write a small portrait of each face in place of its whole photo.",
)
@options.agreement
@options.measuring
def group(inputs: tuple[Path, ...], folder_tracks: bool, **given: Any) -> None:
    """Sort the faces in photos and videos into people.

    INPUT is a folder, video or picture, or a table of embeddings.
    """
    from owca_plugin.cli.session import open_session
    from owca_plugin.grouping import group as api

    names = "threshold people best mirrors block_size proximity solver radius sigma seed"
    settings = {name: given[name] for name in names.split()}
    _check_gallery_options(given)
    with open_session(given, inputs) as session, _gallery(given) as gallery:
        result = session.run(
            api.group, inputs, folder_tracks=folder_tracks, gallery=gallery, **settings
        )
        session.deliver(result, summary.of_grouping)


def _check_gallery_options(given: dict[str, Any]) -> None:
    if given["xmp"] and not (given["copy_to"] or given["gallery"]):
        raise click.UsageError("--xmp writes people's names, which come from --gallery's folders")
    if given["copy_to"] and given["gallery"]:
        raise click.UsageError("give --copy-to or --gallery, not both: each names the gallery")
    for flag in ("--only-best", "--portraits"):
        if given[flag[2:].replace("-", "_")] and not given["copy_to"]:
            raise click.UsageError(f"{flag} says what to copy, so it needs --copy-to")


@contextmanager
def _gallery(given: dict[str, Any]) -> Iterator[Path | None]:
    """The folder that names the people. The one to copy to is this run's alone until it ends."""
    from owca_plugin.gallery.folder.manifest import locked

    folder: Path | None = given["copy_to"]
    if folder and not given["dry_run"]:
        with locked(folder):
            yield folder
    else:
        yield folder if folder and folder.exists() else given["gallery"]


COMMANDS = (group,)
