"""`identify`: a name for every face of a collection."""

from __future__ import annotations

from concurrent.futures import Executor
from typing import Any

from owca_plugin.face import Face, Loaded, Retention, Track
from owca_plugin.files import PathLike
from owca_plugin.gallery.gallery import Gallery, opened
from owca_plugin.gallery.lookup import exhaustive_calls
from owca_plugin.gallery.result import Identification
from owca_plugin.inputs.load import Folders, Progress, is_loaded, read_tracks
from owca_plugin.inputs.reader import DEFAULT_FPS, Reading
from owca_plugin.inputs.tables.saved_model import saved_model
from owca_plugin.oracle.eq5_bound import DEFAULT_BLOCK_SIZE
from owca_plugin.oracle.oracle import Oracle, ProviderLike


def identify(
    inputs: Any,
    oracle: Oracle | ProviderLike | None = None,
    *,
    gallery: Gallery | PathLike,
    threshold: float | None = None,
    block_size: int = DEFAULT_BLOCK_SIZE,
    fps: float = DEFAULT_FPS,
    exclude: Folders = (),
    vector_column: str | None = None,
    id_column: str | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    progress: Progress | None = None,
) -> Identification:
    """Who each face of a photo, each track of a video and each row of a table is.

    If a cap is spent, the result is `partial`, and the faces that needed a call are undecided.

    Args:
        inputs, fps, exclude, vector_column, id_column, workers, executor, progress: As for
            `load_tracks`. Faces and tracks are taken as they are.
        gallery: A `Gallery`, or the folder or table to open as one.
        oracle, threshold, block_size: As for `Gallery`. One that is open already has its own.
    """
    reading = Reading(
        fps=fps,
        exclude=exclude,
        vector_column=vector_column,
        id_column=id_column,
        workers=workers,
        executor=executor,
        progress=progress,
    )
    given = inputs if isinstance(inputs, list | tuple) else [inputs]
    saved_model([*given, gallery])  # it refuses embeddings from two models
    known = opened(gallery, oracle, reading, threshold=threshold, block_size=block_size)
    queries = read_queries(inputs, known.oracle, reading)
    outcome = known.lookup.search(queries) if queries else None
    traits, enrolled = outcome.traits if outcome else None, len(known.lookup.roster.owners)
    result = Identification(
        provider=known.oracle.provider.name,
        guide=traits.guide.name if traits and traits.guide else None,
        threshold=known.threshold,
        block_size=known.lookup.block_size,
        blocks=[block.ledger for block in outcome.blocks] if outcome else [],
        skipped=[],
        stopped=outcome.stopped if outcome else None,
        gallery_people=len(known.names),
        gallery_faces=enrolled,
        exhaustive_calls=exhaustive_calls(
            traits, len(queries) + enrolled, [enrolled] * len(queries)
        )
        if traits
        else 0,
        matches=outcome.matches() if outcome else [],
        not_enrolled=known.skipped,
    )
    result.add_reading(queries, is_own=queries is not inputs)
    if known is not gallery:
        result.add_work(known.opening.ledger)  # what it left out is in `not_enrolled`
    known.oracle.stores.tape.save()
    return result


def read_queries(inputs: Any, oracle: Oracle, reading: Reading) -> Loaded[Any]:
    """The cache gets only what is paid for, which from a paid embedder is the embeddings."""
    if is_loaded(inputs, Face) or is_loaded(inputs, Track):
        return inputs  # type: ignore[no-any-return]
    retention = Retention.EVERYTHING if oracle.distances.pays_per_face else Retention.DISTANCES
    return read_tracks(inputs, oracle, reading, by_folder=False, retention=retention)
