"""`identify`: a name for every face of a collection."""

from __future__ import annotations

from typing import Any, Unpack

from owca_plugin.face import Face, Retention
from owca_plugin.files import PathLike, real_path
from owca_plugin.gallery.gallery import Gallery, opened
from owca_plugin.gallery.lookup import exhaustive_calls
from owca_plugin.gallery.matching import one_name_a_picture
from owca_plugin.gallery.regroup import reading_for
from owca_plugin.gallery.result import Identification
from owca_plugin.inputs.reader import Reading
from owca_plugin.inputs.tables.saved_model import refuse_unreadable_tables, saved_model
from owca_plugin.oracle.eq5_bound import DEFAULT_BLOCK_SIZE
from owca_plugin.oracle.ledger import Ledger
from owca_plugin.oracle.oracle import Oracle, ProviderLike
from owca_plugin.run import ReadingOptions, is_loaded


def identify(
    inputs: Any,
    oracle: Oracle | ProviderLike | None = None,
    *,
    gallery: Gallery | PathLike,
    threshold: float | None = None,
    block_size: int = DEFAULT_BLOCK_SIZE,
    mirrors: bool = False,
    **reading: Unpack[ReadingOptions],
) -> Identification:
    """Who each face of a photo, each track of a video and each row of a table is.

    If a cap is spent, the result is `partial`, and the faces that needed a call are undecided.

    Args:
        inputs, reading: As for `load_tracks`. Faces and tracks are taken as they are.
        gallery: A `Gallery`, or the folder, table or PostgreSQL address to open as one.
        oracle, threshold, block_size: As for `Gallery`. One that is open already has its own.
        mirrors: Whether one person may be named twice in a frame or photo.
    """
    how = Reading(**reading)
    given = inputs if isinstance(inputs, list | tuple) else [inputs]
    saved_model([*given, gallery])  # it refuses embeddings from two models
    known = opened(gallery, oracle, how, threshold=threshold, block_size=block_size)
    refuse_unreadable_tables(inputs, known.oracle.provider)
    if known.folder:
        how = reading_for(known.folder, how)
    with known.lookup.new_run(is_batch=True) as run:
        # The cache gets only what is paid for, which from a paid embedder is the embeddings.
        pays_per_face = known.oracle.distances.pays_per_face
        retention = Retention.EVERYTHING if pays_per_face else Retention.DISTANCES
        if is_loaded(inputs, Face):
            run.input_faces(inputs, how)
        else:
            run.input_tracks(inputs, how, retention=retention)
        asked, enrolled = run.inputs, len(known.lookup.roster.owners)
        queries = known.lookup.identify(run, asked) if asked else []
    result = Identification(
        **run.result_fields(),
        threshold=known.threshold,
        gallery_people=len(known.names),
        gallery_faces=enrolled,
        exhaustive_calls=0,
        matches=[query.match() for query in queries] if mirrors else one_name_a_picture(queries),
        not_enrolled=known.skipped,
        gallery=str(real_path(known.folder)) if known.folder else None,
    )
    if queries:
        faces, others = len(queries) + enrolled, [enrolled] * len(queries)
        result.exhaustive_calls = exhaustive_calls(queries[0].block.traits, faces, others)
        if known is not gallery:  # what opening it left out is in `not_enrolled`
            result.blocks[0] = Ledger.total([known.opening.ledger, result.blocks[0]])
    return result
