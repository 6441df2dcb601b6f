"""`owca identify` and `owca audit`, with their summaries."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from owca_plugin.cli import options, summary
from owca_plugin.cli.help import Command
from owca_plugin.cli.terminal import say, with_flags
from owca_plugin.files import is_database_address
from owca_plugin.output.words import count, what_was_read

if TYPE_CHECKING:
    from owca_plugin.gallery.result import Audit, GalleryResult, Identification, Match

_MOST_LINES = 20


@click.command(cls=Command, epilog="owca identify photos videos --gallery people --report who.html")
@options.inputs
@click.option(
    "--gallery",
    required=True,
    type=click.Path(),
    metavar="DIR",
    help="Take the known people from this folder, which has a subfolder of pictures for each, or "
    "from a table or a postgresql:// address.",
)
@options.report
@options.csv
@options.xmp
@options.threshold
@options.block_size
@click.option("--mirrors", is_flag=True, help="Let one person be named twice in a frame or photo.")
@options.agreement
@options.measuring
def identify(inputs: tuple[Path, ...], **given: Any) -> None:
    """Say which known person each face is, in about one paid call a face.

    INPUT is a folder, picture or video, or a table of embeddings. A video gets one answer for each
    track. For a table, the gallery is a table too, with ids like ann/1.jpg.
    """
    from owca_plugin.cli.session import open_session
    from owca_plugin.gallery import identify as api

    settings = {name: given[name] for name in ("threshold", "block_size", "mirrors")}
    gallery = given["gallery"]
    files = inputs if is_database_address(gallery) else (*inputs, Path(gallery))
    with open_session(given, files) as session:
        result = session.run(api.identify, inputs, gallery=gallery, **settings)
        session.deliver(result, partial(_of_identification, is_free=session.oracle.provider.free))


@click.command(cls=Command, epilog="owca audit people --report audit.html")
@click.argument("gallery", type=options.ANY_PATH, metavar="DIR")
@click.option(
    "--labels",
    metavar="COLUMN|FILE.csv",
    help="Read the people from this column of the table, or from this other table. "
    "[default: each picture's folder]",
)
@options.report
@options.csv
@options.threshold
@options.block_size
@options.measuring_a_gallery
def audit(gallery: Path, **given: Any) -> None:
    """List a gallery's misfiled pictures, and its folders that are one person.

    DIR has a subfolder of pictures for each person, or is a table. Nothing in it is changed.
    """
    from owca_plugin.cli.session import open_session
    from owca_plugin.gallery import audit as api

    settings = {name: given[name] for name in ("labels", "threshold", "block_size")}
    if given["labels"] and gallery.is_file():
        given["provider"] = given["provider"] or "cosine"
    with open_session(given, (gallery,)) as session:
        result = session.run(api.audit, gallery, **settings)
        session.deliver(result, partial(_of_audit, is_free=session.oracle.provider.free))


def _of_identification(result: Identification, is_free: bool) -> None:
    owca = click.get_current_context().find_root().command
    counts, people = result.counts, result.by_name()
    read = what_was_read(match.face for match in result.matches)
    say(
        f"Named {counts['named']:,} of {count(counts['faces'], 'face')} in {read}, from a gallery "
        f"of {_size(result)}."
    )
    _list([f"{name}: {_some(matches)}" for name, matches in people.items()])
    others: dict[str | None, list[Match]] = {}
    for match in result.matches:
        if match.name is None:
            others.setdefault(match.reason, []).append(match)
    if strangers := others.pop(None, None):
        say(f"Strangers: {_some(strangers)}")
    lines = [f"{_some(own)}: {with_flags(why or '', owca)}" for why, own in others.items()]
    _section(f"Undecided {counts['undecided']:,}", lines)
    lines = [f"{source}: {reason}" for source, reason in result.not_enrolled]
    _section(f"Left out of the gallery {len(lines):,}", lines)
    _closing(result, "Comparing with everyone", is_free)


def _of_audit(result: Audit, is_free: bool) -> None:
    misfiled = count(len(result.misfiled), "misfiled picture")
    pairs = count(len(result.same_person), "pair")
    say(f"Checked {_size(result)}: {misfiled}, and {pairs} of folders that are one person.")
    likely = ((e.face.source, e.likely or "nobody in the gallery") for e in result.misfiled)
    _section("Misfiled", [f"{source} looks like {name}" for source, name in likely])
    _section("One person", [" and ".join(pair.names) for pair in result.same_person])
    mixed = [", ".join(face.source for face in faces) for faces in result.mixed.values()]
    _section("Folders that show several people equally often", mixed)
    _section("Suspected, but not checked", [face.source for face in result.undecided])
    _closing(result, "Comparing every pair", is_free)


def _size(result: GalleryResult) -> str:
    people = count(result.gallery_people, "person", "people")
    return f"{people} with {count(result.gallery_faces, 'face')}"


def _some(matches: list[Match]) -> str:
    places = [summary.where(m.track) if m.track else m.face.id for m in matches[:3]]
    return ", ".join(places) + (f" and {len(matches) - 3:,} more" if matches[3:] else "")


def _section(heading: str, lines: list[str]) -> None:
    if lines:
        say(f"{heading}:")
        _list(lines)


def _list(lines: list[str]) -> None:
    summary.listing(lines[:_MOST_LINES], len(lines))


def _closing(result: GalleryResult, alternative: str, is_free: bool) -> None:
    summary.left_out(result)
    calls = count(result.exhaustive_calls, "comparison" if is_free else "call")
    summary.costs(result, f" {alternative} would take {calls}.")


COMMANDS = (identify, audit)
