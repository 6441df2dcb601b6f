"""Measures every figure in docs/benchmarks.md: python benchmarks/run.py DATA [SECTION ...]

DATA holds orl/, wild/, library/, poses/ and video/, and OWCA_MODELS names the models.
"""

from __future__ import annotations

import logging
import os
import tempfile
from pathlib import Path

import agreement
import batches
import calls
import click
import features
import finding
import fleet
import galleries
import grouping
import labels
import library
import names
import searching
import serving
import speed
import watching
from common import Bench

SECTIONS = {
    "calls": calls.selection,
    "sheets": calls.sheets,
    "thresholds": calls.thresholds,
    "grouping": grouping.accuracy,
    "grouping-known": grouping.known_people,
    "library": library.accuracy,
    "grouping-speed": library.speed,
    "grouping-million": library.million,
    "solvers": grouping.solvers,
    "names": names.on_the_default_model,
    "names-curve": names.by_threshold,
    "names-sheets": names.on_sheets,
    "search": searching.event,
    "search-speed": searching.timings,
    "identify": galleries.naming,
    "audit": galleries.auditing,
    "gallery-speed": galleries.timings,
    "finding": finding.faces,
    "batches": batches.accuracy,
    "enrolment": batches.enrolment,
    "portraits": batches.portraits,
    "agreement": agreement.savings,
    "promise": agreement.promise,
    "labels": labels.wrong_labels,
    "shared-cache": fleet.shared_cache,
    "camera": speed.camera,
    "photos": speed.photos,
    "vectors": speed.vectors,
    "video": speed.video,
    "watch": watching.visits,
    "watch-identities": watching.identities,
    "watch-names": watching.names,
    "gate": serving.gate,
    "watch-memory": watching.memory,
    "serve": serving.loads,
    "features": features.timings,
}


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("sections", nargs=-1, type=click.Choice(list(SECTIONS)))
@click.option("--repeats", default=3, help="Runs of each timed process; the median is shown.")
def main(data: Path, sections: tuple[str, ...], repeats: int) -> None:
    logging.getLogger("owca_plugin").setLevel(logging.ERROR)  # the same advice, hundreds of times
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["OWCA_CACHE"] = str(Path(scratch, "cache"))
        for name in sections or SECTIONS:
            print(f"\n## {name}", flush=True)
            SECTIONS[name](Bench(data.resolve(), Path(scratch), repeats))


if __name__ == "__main__":
    main()
