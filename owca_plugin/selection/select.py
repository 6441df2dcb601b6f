"""`select`: selection on a whole collection."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Unpack

from owca_plugin.face import Face
from owca_plugin.guide.thresholds import default_for_rows
from owca_plugin.inputs.reader import Reading
from owca_plugin.inputs.tables.saved_model import oracle_for
from owca_plugin.oracle.eq5_bound import DEFAULT_BLOCK_SIZE
from owca_plugin.oracle.oracle import Oracle, ProviderLike
from owca_plugin.run import ReadingOptions, Run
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
    **reading: Unpack[ReadingOptions],
) -> Selection:
    """The few faces that stand for all of them. If a cap is spent, the result is `partial`.

    >>> result = select([[0, 0], [1, 0], [2, 0], [9, 9]], "euclidean", threshold=1)
    >>> [face.id for face in result.kept]
    ['2', '4']

    Args:
        inputs, reading: As for `load_faces`. Faces are taken as they are.
        oracle, threshold, strategy, block_size: As for `Selector`.
        remember: How many kept faces later ones are matched against. The default is all of them.
        per_folder: Thin each folder by itself.
        on_decided: Called with the number of faces decided so far, and their total.
    """
    how = Reading(keep_folders=per_folder, **reading)
    oracle = oracle_for(inputs, oracle)
    settings = Settings(
        oracle.threshold("duplicate", threshold),
        strategy,
        block_size,
        math.inf if remember is None else remember,
        is_default_threshold=threshold is None,
    )
    with Run(oracle, block_size, guided=settings.uses_guide) as run:
        if not (faces := run.input_faces(inputs, how)):
            return selection(run, settings, [], 0)
        traits = traits_for(oracle, run, settings, faces[0])
        collections = [run.place(each) for each in (by_folder(faces) if per_folder else [faces])]
        if threshold is None and traits.is_own_guide and oracle.provider.caveat():
            fitting = default_for_rows(run.free_block(faces[0]), faces, settings.threshold)
            settings = replace(settings, threshold=run.drive(fitting))
        thinning = Thinning(collections, traits, settings)
        run.drive(thinning.run(_running_total(on_decided, len(faces))))
        return selection(run, settings, thinning.blocks, thinning.forgotten)


def by_folder(faces: list[Face]) -> list[list[Face]]:
    folders: dict[str, list[Face]] = {}
    for face in faces:
        folders.setdefault(face.folder, []).append(face)
    return list(folders.values())


def _running_total(report: Callable[[int, int], None] | None, total: int) -> Callable[[int], None]:
    decided = 0

    def advance(count: int) -> None:
        nonlocal decided
        decided += count
        if report:
            report(decided, total)

    return advance
