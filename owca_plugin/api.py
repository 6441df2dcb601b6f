"""The one-call functions: read the inputs, run an algorithm, return its result."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import fields
from typing import TYPE_CHECKING, Any, TypeVar

from owca_plugin.face import Face, Loaded, Track
from owca_plugin.inputs.reader import Reading
from owca_plugin.oracle.block import DEFAULT_BLOCK_SIZE
from owca_plugin.oracle.oracle import Oracle, ProviderLike, as_oracle
from owca_plugin.result import Result
from owca_plugin.selection.result import Selection
from owca_plugin.selection.selector import DEFAULT_REMEMBER, Selector, StrategyName

if TYPE_CHECKING:
    from owca_plugin.grouping.result import Grouping

R = TypeVar("R", bound=Result)


def load_faces(
    inputs: Any, oracle: Oracle | ProviderLike | None = None, **reading: Any
) -> Loaded[Face]:
    """Every face in the inputs, in order, with `.skipped` for what gave none.

    Args:
        inputs: A folder, picture, video or table, or any iterable of those or of vectors. A
            picture is a path, encoded bytes, an RGB array or a PIL image.
        oracle: Gives the detector and the cache. Pass the one that will measure the faces, and
            they are embedded while their pixels are at hand.
        reading: `fps`, `workers`, `executor`, `exclude`, `progress`: see `Reading`.
    """
    return as_oracle(oracle).reader.faces(inputs, Reading(**reading))


def load_tracks(
    inputs: Any,
    oracle: Oracle | ProviderLike | None = None,
    *,
    folder_tracks: bool = False,
    **reading: Any,
) -> Loaded[Track]:
    """As `load_faces`, as tracks: a face followed through a video, or one face of a photo.

    With `folder_tracks`, the photos of each innermost folder are one track.
    """
    from owca_plugin.tracking.tracks import read_tracks

    how = Reading(**{"keep_folders": folder_tracks, **reading})
    return read_tracks(inputs, as_oracle(oracle), how, by_folder=folder_tracks)


def select(
    inputs: Any,
    oracle: Oracle | ProviderLike | None = None,
    *,
    threshold: float | None = None,
    strategy: StrategyName = "frugal",
    block_size: int = DEFAULT_BLOCK_SIZE,
    remember: int = DEFAULT_REMEMBER,
    per_folder: bool = False,
    on_decided: Callable[[int, int], None] | None = None,
    **reading: Any,
) -> Selection:
    """The few faces that stand for all of them. If a cap is spent, the result is `partial`.

    >>> result = select([[0, 0], [1, 0], [2, 0], [9, 9]], "euclidean", threshold=1)
    >>> [face.id for face in result.kept]
    ['2', '4']

    Args:
        inputs, reading: As for `load_faces`. Faces are taken as they are.
        oracle, threshold, strategy, block_size, remember: As for `Selector`.
        per_folder: Thin each folder by itself.
        on_decided: Called with the number of faces decided so far, and their total.
    """
    selector = Selector(
        oracle, threshold=threshold, strategy=strategy, block_size=block_size, remember=remember
    )
    faces = inputs
    if not _is_loaded(inputs, Face):
        faces = load_faces(inputs, selector.oracle, **{"keep_folders": per_folder, **reading})
    collections = by_folder(faces) if per_folder else [faces]
    return _finished(selector.select(collections, on_decided), faces, selector.oracle)


def group(
    inputs: Any,
    oracle: Oracle | ProviderLike | None = None,
    *,
    folder_tracks: bool = False,
    **settings: Any,
) -> Grouping:
    """The people in the inputs, each with their tracks and their best faces.

    >>> [len(p.tracks) for p in group([[0, 0], [1, 0], [9, 9]], "euclidean", threshold=2).people]
    [2, 1]

    Args:
        inputs, folder_tracks: As for `load_tracks`. Tracks are taken as they are.
        settings: `threshold`, `people`, `best`, `proximity`, `solver` and the rest of `Settings`,
            and those of `Reading`.
    """
    from owca_plugin.grouping.grouper import Grouper

    reading = {f.name: settings.pop(f.name) for f in fields(Reading) if f.name in settings}
    grouper = Grouper(oracle, **settings)
    tracks = inputs
    if not _is_loaded(inputs, Track):
        tracks = load_tracks(inputs, grouper.oracle, folder_tracks=folder_tracks, **reading)
    for track in tracks:
        grouper.add(track)
    return _finished(grouper.result(), tracks, grouper.oracle)


def by_folder(faces: list[Face]) -> list[list[Face]]:
    folders: dict[str, list[Face]] = {}
    for face in faces:
        folders.setdefault(face.folder, []).append(face)
    return list(folders.values())


def _is_loaded(inputs: Any, kind: type) -> bool:
    return isinstance(inputs, Loaded) and all(isinstance(item, kind) for item in inputs)


def _finished(result: R, loaded: Loaded[Any], oracle: Oracle) -> R:
    result.skipped[:0] = loaded.skipped
    result.ignored = loaded.ignored
    oracle.stores.save()
    return result
