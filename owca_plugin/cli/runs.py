"""`owca select` and `owca group`."""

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
    from owca_plugin.api import select as api
    from owca_plugin.api.reading import load_faces
    from owca_plugin.blocks import run_bound
    from owca_plugin.cli.session import open_session

    settings = {name: given[name] for name in ("threshold", "strategy", "block_size", "remember")}
    with open_session(given, inputs) as session:
        if session.is_dry:
            api.select([], session.oracle, **settings)  # refuses wrong settings
            faces = session.load(load_faces, inputs, keep_folders=per_folder)
            collections = api.by_folder(faces) if per_folder else [faces]
            bound = sum(run_bound(len(each), given["block_size"]) for each in collections)
            return session.estimate(len(faces), bound)
        with terminal.progress("Selecting") as advance:
            result = session.run(
                api.select, inputs, per_folder=per_folder, on_decided=advance, **settings
            )
        session.deliver(result, summary.of_selection)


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
@options.measuring
def group(inputs: tuple[Path, ...], folder_tracks: bool, **given: Any) -> None:
    """Sort the faces in photos and videos into people.

    INPUT is a folder, video or picture, or a table of embeddings.
    """
    from owca_plugin.api import group as api
    from owca_plugin.api.reading import load_tracks
    from owca_plugin.blocks import run_bound
    from owca_plugin.cli.session import open_session

    names = "threshold people best mirrors block_size proximity solver radius sigma seed"
    settings = {name: given[name] for name in names.split()}
    gallery = _gallery(given)
    with open_session(given, inputs) as session:
        if session.is_dry:
            api.Grouper(session.oracle, **settings)  # refuses wrong settings
            tracks = session.load(load_tracks, inputs, folder_tracks=folder_tracks)
            if gallery:
                from owca_plugin.api.filed import extra_tracks

                tracks += extra_tracks(gallery, tracks, session.oracle)
            faces = sum(len(track.faces) for track in tracks)
            slots = len(tracks) if session.oracle.meter.terms(tracks[0].faces[0]).guide else faces
            return session.estimate(faces, run_bound(slots, given["block_size"]))
        result = session.run(
            api.group, inputs, folder_tracks=folder_tracks, gallery=gallery, **settings
        )
        session.deliver(result, summary.of_grouping)


def _gallery(given: dict[str, Any]) -> Path | None:
    """The folder that names the people: the one to copy to, once it exists."""
    folder: Path | None = given["copy_to"]
    if given["xmp"] and not (folder or given["gallery"]):
        raise click.UsageError("--xmp writes people's names, which come from --gallery's folders")
    if folder and given["gallery"]:
        raise click.UsageError("give --copy-to or --gallery, not both: each names the gallery")
    if given["only_best"] and not folder:
        raise click.UsageError("--only-best says what to copy, so it needs --copy-to")
    return given["gallery"] or (folder if folder and folder.exists() else None)


COMMANDS = (select, group)
