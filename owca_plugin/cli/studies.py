"""`owca evaluate`, `owca calibrate` and `owca reproduce`."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from owca_plugin.cli import exports, options, study_summaries
from owca_plugin.cli.help import Command
from owca_plugin.cli.terminal import say, say_json
from owca_plugin.errors import BudgetSpent, UsageError

if TYPE_CHECKING:
    from owca_plugin.cli.session import Session
    from owca_plugin.output.charts import Svg


def _svg_path(context: object, parameter: object, path: Path | None) -> Path | None:
    if path and path.suffix.lower() != ".svg":
        raise UsageError(f"--plot writes SVG, so {path} must end in .svg")
    return path


_data = click.argument("data", type=options.ANY_PATH)
_plot = click.option(
    "--plot",
    type=options.FILE,
    callback=_svg_path,
    metavar="FILE.svg",
    help="Draw the chart in this file.",
)
_labels = click.option(
    "--labels",
    metavar="COLUMN|FILE.csv",
    help="Read the true people from this column of the table, or from this other table. "
    "[default: each file's top folder]",
)


@click.command(cls=Command, epilog="owca evaluate result.json --labels people.csv")
@click.argument("result", type=click.Path(exists=True, dir_okay=False), metavar="RESULT.json")
@click.option(
    "--labels",
    default="folders",
    show_default=True,
    metavar="folders|FILE.csv",
    help="Take each file's top folder as its true person, or read the people from this table.",
)
@click.option(
    "--special",
    type=options.FILE,
    help="Score the special faces against this list, as the paper does.",
)
@options.as_json
def evaluate(result: str, labels: str, special: Path | None, as_json: bool) -> None:
    """Score a result against the true people, as the two papers do."""
    from owca_plugin.studies import evaluation

    scores = evaluation.evaluate(result, labels, special)
    (say_json if as_json else study_summaries.evaluation)(scores)


@click.command(cls=Command, epilog="owca calibrate people --provider facepp --max-calls 500")
@_data
@_labels
@click.option(
    "--pairs",
    type=click.IntRange(2),
    metavar="N",
    help="Measure this many pairs of faces. [default: --max-calls, or 500 paid, or 100000 free]",
)
@click.option(
    "--seed", default=0, show_default=True, metavar="N", help="Seed the random choice of pairs."
)
@options.csv
@options.measuring
def calibrate(data: Path, labels: str | None, pairs: int | None, seed: int, **given: Any) -> None:
    """Find thresholds from faces whose people you know.

    DATA is a folder with a subfolder for each person, or a table of embeddings.
    """
    from owca_plugin.cli.session import open_session
    from owca_plugin.studies import calibration

    with open_session(_reading_tables(given, data), (data,)) as session:
        settings = {"labels": labels or "folders", "pairs": pairs, "seed": seed}
        result = session.run(calibration.calibrate, data, **settings)
        (say_json if session.as_json else study_summaries.calibration)(result.to_dict())
        notes = exports.write_exports(result, given)
        if not session.as_json:
            say(*notes)
        if result.stopped:
            raise BudgetSpent(f"the sample is partial: {result.stopped}")


@click.group()
def reproduce() -> None:
    """Rerun the experiments of the two papers."""


@reproduce.command("owca", cls=Command, epilog="owca reproduce owca fixtures/orl-sface.csv")
@_data
@click.option(
    "--block-size",
    "block_sizes",
    type=click.IntRange(2),
    multiple=True,
    default=[20],
    metavar="B",
    help="Use this block size. Give several, and each gets a row. [default: 20]",
)
@click.option(
    "--threshold",
    "thresholds",
    type=float,
    multiple=True,
    metavar="X",
    help="Use this threshold. Give several, and each gets a row. [default: as the paper finds it]",
)
@click.option("--shuffle", type=int, metavar="SEED", help="Shuffle the input with this seed.")
@_labels
@_plot
@options.exclude
@options.measuring_a_gallery
def owca_table(data: Path, plot: Path | None, **given: Any) -> None:
    """Rerun OWCA's Table 4, or sweep block sizes and thresholds.

    DATA is the ORL folder or its embeddings, or your own faces or points.
    """
    from owca_plugin.cli.session import open_session
    from owca_plugin.inputs.load import load_faces
    from owca_plugin.oracle.eq5_bound import run_bound
    from owca_plugin.output.charts import asked_and_kept
    from owca_plugin.studies.owca_paper import THRESHOLD_PAIRS, reproduce_owca, threshold_problems

    settings = {name: given[name] for name in ("labels", "block_sizes", "thresholds", "shuffle")}
    with open_session(_reading_tables(given, data), (data,)) as session:
        refused = threshold_problems(session.oracle, given["thresholds"])
        faces = session.load(load_faces, data)
        if session.is_dry:
            each = sum(2 * run_bound(len(faces), size) for size in given["block_sizes"])
            bound = (
                each * sum(one not in refused for one in given["thresholds"])
                or each + THRESHOLD_PAIRS
            )
            return _estimate(session, len(faces), bound)
        found = reproduce_owca(faces, session.oracle, **settings)
    is_sweep = len(found["runs"]) > 2
    is_table_4 = not is_sweep and found["runs"][0]["people_in"]
    summarise = study_summaries.table_4 if is_table_4 else study_summaries.sweep
    (say_json if given["as_json"] else summarise)(found)
    if plot or (is_sweep and not given["as_json"]):
        runs = [run for run in found["runs"] if "problem" not in run]
        _draw(asked_and_kept(runs), plot or Path("owca-sweep.svg"), given["as_json"])


@reproduce.command("vq-faces", cls=Command, epilog="owca reproduce vq-faces tracks")
@_data
@options.exclude
@options.measuring_a_gallery
def vq_faces_table(data: Path, **given: Any) -> None:
    """Rerun VQ-faces' Table 1, from a folder laid out as PERSON/TRACK/pictures."""
    from owca_plugin.cli.session import open_session
    from owca_plugin.inputs.load import load_tracks
    from owca_plugin.oracle.eq5_bound import run_bound
    from owca_plugin.oracle.oracle import Oracle
    from owca_plugin.studies.vq_paper import reproduce_vq_faces

    with open_session(_reading_tables(given, data), (data,)) as session:
        tracks = session.load(load_tracks, data, folder_tracks=True)
        if session.is_dry:
            faces = sum(len(track.faces) for track in tracks)
            return _estimate(session, faces, 3 * run_bound(len(tracks), 20))
        found = reproduce_vq_faces(
            tracks, session.oracle, Oracle("pixels", cache=False, replay=False)
        )
    (say_json if given["as_json"] else study_summaries.vq_table_1)(found)


@reproduce.command(cls=Command, epilog="owca reproduce points --plot points.svg")
@_plot
@options.as_json
def points(plot: Path | None, as_json: bool) -> None:
    """Redraw OWCA's Figs. 1 and 2: OWCA beside k-means, on 23 points."""
    from owca_plugin.output.charts import scatter_panels
    from owca_plugin.studies.points import reproduce_points

    found = reproduce_points()
    (say_json if as_json else study_summaries.points)(found)
    if plot or not as_json:
        _draw(
            scatter_panels(found["points"], found["panels"]),
            plot or Path("owca-points.svg"),
            as_json,
        )


def _estimate(session: Session, faces: int, bound: int) -> None:
    """A sweep is many runs on the same faces, so it adds their bounds up itself."""
    from owca_plugin.run import Estimate

    calls = min(faces, bound) if session.oracle.distances.pays_per_face else bound
    session.estimate(Estimate(faces, bound, calls))


def _reading_tables(given: dict[str, Any], data: Path) -> dict[str, Any]:
    """A file given to these commands can only be a table of embeddings."""
    return given | {"provider": given["provider"] or ("cosine" if data.is_file() else None)}


def _draw(chart: Svg, path: Path, quietly: bool) -> None:
    from owca_plugin.files import write_atomically
    from owca_plugin.output.guard import check_output

    drawing = chart.__html__().encode()
    title = drawing[drawing.index(b"<title>") : drawing.index(b"</title>")]
    # A drawing program that saves the chart again puts a declaration before it.
    ours = re.compile(rb"<svg [^>]*>" + re.escape(title))
    check_output(path, "chart", lambda file: bool(ours.match(file.read(len(drawing)))))
    write_atomically(path, drawing)
    if not quietly:
        say(f"Drawn in {path}")


COMMANDS = (evaluate, calibrate, reproduce)
