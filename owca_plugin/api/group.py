"""`group` and `Grouper`: sorting tracks into people."""

from __future__ import annotations

from concurrent.futures import Executor
from typing import Any, Literal

from owca_plugin.api.oracle import Oracle, ProviderLike, as_oracle
from owca_plugin.api.reading import Folders, Progress, is_loaded, read_tracks
from owca_plugin.blocks import DEFAULT_BLOCK_SIZE
from owca_plugin.face import Loaded, Track
from owca_plugin.grouping.driven import Driven
from owca_plugin.grouping.grouper import TrackGrouper
from owca_plugin.grouping.result import Grouping
from owca_plugin.grouping.settings import Settings
from owca_plugin.inputs.reader import DEFAULT_FPS, Reading


class Grouper:
    """Sorts a stream of tracks into people (VQ-faces, Raytchev, Murase and Kawanishi).

    >>> grouper = Grouper("euclidean", threshold=1)
    >>> for points in ([0.0, 0.2], [5.0], [0.3, 0.5]):
    ...     grouper.add(points)
    >>> [[track.id for track in person.tracks] for person in grouper.result().people]
    [['1', '3'], ['2']]

    Args:
        oracle: An `Oracle`, or a provider to make one of.
        threshold: The distance within which two faces are one person's.
        people: The number of people, if it is known.
        best: How many faces to choose for each person.
        mirrors: Whether one person may be seen twice in a frame or photo.
        block_size: How many tracks share one bound.
        proximity, solver, radius, sigma, seed, repulsion: The paper's own method and its settings.
    """

    def __init__(
        self,
        oracle: Oracle | ProviderLike | None = None,
        *,
        threshold: float | None = None,
        people: int | None = None,
        best: int = 5,
        mirrors: bool = False,
        block_size: int = DEFAULT_BLOCK_SIZE,
        proximity: Literal["robust", "paper"] = "robust",
        solver: Literal["fast", "anneal"] = "fast",
        radius: float | None = None,
        sigma: float | None = None,
        seed: int = 0,
        repulsion: bool = True,
    ) -> None:
        settings = Settings(
            people=people,
            best=best,
            mirrors=mirrors,
            block_size=block_size,
            proximity=proximity,
            solver=solver,
            radius=radius,
            sigma=sigma,
            seed=seed,
            repulsion=repulsion,
        )
        self.oracle = as_oracle(oracle)
        self.threshold = self.oracle.threshold("same_person", threshold)
        meter, self._read = self.oracle.meter, Loaded[Track]()
        self._read.ledger = self.oracle.new_ledger()
        driven = Driven(self.oracle.provider.name, meter.terms, meter.run)
        self._grouper = TrackGrouper(driven, self.threshold, settings)

    def add(self, track: Track | Any) -> None:
        """Take a `Track`, or a list of faces, pictures or vectors that all show one person."""
        if not isinstance(track, Track):
            name = str(len(self._grouper.tracks) + 1)
            items = enumerate(track if isinstance(track, list) else [track], 1)
            reader = self.oracle.new_reader(self._read.ledger)
            track = Track(name, name, [reader.subject(item, f"{name}.{n}") for n, item in items])
        self._grouper.tracks.append(track)

    def result(self) -> Grouping:
        """Group the tracks so far. Links that were measured before are not bought again."""
        result = self._grouper.result()
        result.add_reading(self._read, is_own=True)
        return result


def group(
    inputs: Any,
    oracle: Oracle | ProviderLike | None = None,
    *,
    folder_tracks: bool = False,
    threshold: float | None = None,
    people: int | None = None,
    best: int = 5,
    mirrors: bool = False,
    block_size: int = DEFAULT_BLOCK_SIZE,
    proximity: Literal["robust", "paper"] = "robust",
    solver: Literal["fast", "anneal"] = "fast",
    radius: float | None = None,
    sigma: float | None = None,
    seed: int = 0,
    repulsion: bool = True,
    fps: float = DEFAULT_FPS,
    exclude: Folders = (),
    vector_column: str | None = None,
    id_column: str | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    progress: Progress | None = None,
) -> Grouping:
    """The people in the inputs, each with their tracks and their best faces.

    >>> [len(p.tracks) for p in group([[0, 0], [1, 0], [9, 9]], "euclidean", threshold=2).people]
    [2, 1]

    The inputs are read as by `load_tracks`, and tracks are taken as they are. The other keywords
    are those of `Grouper`.
    """
    grouper = Grouper(
        oracle,
        threshold=threshold,
        people=people,
        best=best,
        mirrors=mirrors,
        block_size=block_size,
        proximity=proximity,
        solver=solver,
        radius=radius,
        sigma=sigma,
        seed=seed,
        repulsion=repulsion,
    )
    reading = Reading(
        fps=fps,
        exclude=exclude,
        vector_column=vector_column,
        id_column=id_column,
        workers=workers,
        executor=executor,
        progress=progress,
        keep_folders=folder_tracks,
    )
    tracks = inputs
    if not is_loaded(inputs, Track):
        tracks = read_tracks(inputs, grouper.oracle, reading, by_folder=folder_tracks)
    for track in tracks:
        grouper.add(track)
    result = grouper.result()
    result.add_reading(tracks, is_own=tracks is not inputs)
    grouper.oracle.stores.tape.save()
    return result
