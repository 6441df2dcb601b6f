"""`select`: selection on a whole collection."""

from __future__ import annotations

import math
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

from owca_plugin.face import Face
from owca_plugin.inputs.load import Folders, Progress, is_loaded, read_faces
from owca_plugin.inputs.reader import DEFAULT_FPS, Reading
from owca_plugin.inputs.tables.saved_model import default_for, oracle_for
from owca_plugin.oracle.eq5_bound import DEFAULT_BLOCK_SIZE, Block
from owca_plugin.oracle.oracle import Oracle, ProviderLike
from owca_plugin.selection.result import Selection
from owca_plugin.selection.selector import selection, traits_for
from owca_plugin.selection.thinning import Settings, StrategyName, Thinning


def select(
    inputs: Any,
    oracle: Oracle | ProviderLike | None = None,
    *,
    threshold: float | None = None,
    strategy: StrategyName = "frugal",
    block_size: int = DEFAULT_BLOCK_SIZE,
    remember: int | None = None,
    per_folder: bool = False,
    on_decided: Callable[[int, int], None] | None = None,
    fps: float = DEFAULT_FPS,
    exclude: Folders = (),
    vector_column: str | None = None,
    id_column: str | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    progress: Progress | None = None,
) -> Selection:
    """The few faces that stand for all of them. If a cap is spent, the result is `partial`.

    >>> result = select([[0, 0], [1, 0], [2, 0], [9, 9]], "euclidean", threshold=1)
    >>> [face.id for face in result.kept]
    ['2', '4']

    Args:
        inputs, fps, exclude, vector_column, id_column, workers, executor, progress: As for
            `load_faces`. Faces are taken as they are.
        oracle, threshold, strategy, block_size: As for `Selector`.
        remember: How many kept faces later ones are matched against. The default is all of them.
        per_folder: Thin each folder by itself.
        on_decided: Called with the number of faces decided so far, and their total.
    """
    oracle = oracle_for(inputs, oracle)
    settings = Settings(
        oracle.threshold("duplicate", threshold),
        strategy,
        block_size,
        math.inf if remember is None else remember,
        is_default_threshold=threshold is None,
    )
    reading = Reading(
        fps=fps,
        exclude=exclude,
        vector_column=vector_column,
        id_column=id_column,
        workers=workers,
        executor=executor,
        progress=progress,
        keep_folders=per_folder,
    )
    faces = inputs
    if not is_loaded(inputs, Face):
        faces = read_faces(inputs, oracle, reading, guided=settings.uses_guide)
    result = _thinned(faces, oracle, settings, per_folder, on_decided)
    result.add_reading(faces, is_own=faces is not inputs)
    oracle.stores.tape.save()
    return result


def by_folder(faces: list[Face]) -> list[list[Face]]:
    folders: dict[str, list[Face]] = {}
    for face in faces:
        folders.setdefault(face.folder, []).append(face)
    return list(folders.values())


def _thinned(
    faces: list[Face],
    oracle: Oracle,
    settings: Settings,
    per_folder: bool,
    on_decided: Callable[[int, int], None] | None,
) -> Selection:
    if not faces:
        return selection(oracle, settings, [], None, 0)
    decided = 0

    def advance(count: int) -> None:
        nonlocal decided
        decided += count
        if on_decided:
            on_decided(decided, len(faces))

    collections = by_folder(faces) if per_folder else [faces]
    traits = traits_for(oracle, settings, faces[0])
    free = Block(traits)
    if settings.is_default_threshold:
        settings = replace(settings, threshold=default_for(faces, oracle, free, settings.threshold))
    thinning = Thinning(collections, traits, settings)
    stopped = oracle.distances.run_within_caps(thinning.run(advance))
    for decisions in thinning.blocks:
        decisions.block.finish()
    result = selection(oracle, settings, thinning.blocks, stopped, thinning.forgotten)
    result.add_work(free.ledger)
    return result
