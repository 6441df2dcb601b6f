"""`group` and `Grouper`: sorting tracks into people."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from owca_plugin.errors import UsageError
from owca_plugin.face import Face, Loaded, Track
from owca_plugin.files import PathLike
from owca_plugin.grouping.result import Found, Grouping
from owca_plugin.grouping.settings import Settings
from owca_plugin.inputs.load import Folders, Progress, is_loaded, read_tracks
from owca_plugin.inputs.reader import DEFAULT_FPS, Reading
from owca_plugin.inputs.tables.saved_model import oracle_for
from owca_plugin.oracle.eq5_bound import DEFAULT_BLOCK_SIZE
from owca_plugin.oracle.oracle import Oracle, ProviderLike, as_oracle

if TYPE_CHECKING:
    from owca_plugin.grouping.finder import PeopleFinder

logger = logging.getLogger(__name__)


class Grouper:
    """Sorts a stream of tracks into people (VQ-faces, Raytchev, Murase and Kawanishi).

    >>> grouper = Grouper("euclidean", threshold=1)
    >>> for points in ([0.0, 0.2], [5.0], [0.3, 0.5]):
    ...     grouper.add(points)
    >>> [[track.id for track in person.tracks] for person in grouper.result().people]
    [['1', '3'], ['2']]

    Args:
        oracle: An `Oracle`, or a provider to make one of.
        threshold: The distance within which two faces are one person's. Without it, the
            threshold follows the collection.
        known: People who have a name already, each with their faces, pictures or vectors. Tracks
            that join one of them carry the name, and no two of them are ever joined. A
            `Track` among them is an input that is known to be theirs, and is in the result.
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
        known: Mapping[str, Iterable[Any]] | None = None,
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
        self._settings = Settings(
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
        self.oracle = as_oracle(oracle)
        self.threshold = self.oracle.threshold("same_person", threshold)
        """The one given, or else the provider's default. A result shows the one that it used."""
        self._read = Loaded[Track]()
        self._read.ledger = self.oracle.new_ledger()
        self._known = {name: self._own(own, name) for name, own in _listed(known).items()}
        self._finder: PeopleFinder | None = None
        self._new: list[Track] = []
        self._named = [t for own in self._known.values() for t in own if isinstance(t, Track)]
        self._count = len(self._named)

    def add(self, track: Track | Any) -> None:
        """Take a `Track`, or a list of faces, pictures or vectors that all show one person."""
        if not isinstance(track, Track):
            name = str(self._count + 1)
            track = Track(
                name, name, self._faces(track if isinstance(track, list) else [track], name)
            )
        self._new.append(track)
        self._count += 1

    def result(self) -> Grouping:
        """Group the tracks so far. Asking again repeats no call, and adds nothing to the bound."""
        settings, stopped = self._settings, None
        if settings.people and 0 < self._count < settings.people - len(self._known):
            raise UsageError(f"{self._count} tracks can't be {settings.people} people")
        found, blocks, guide = Found(self.threshold, settings.radius or 0.0, None, None), [], None
        if self._count:
            finder = self._finder or self._new_finder((self._named or self._new)[0].faces[0])
            self._finder = finder
            finder.add(self._new)
            self._new = []
            stopped = self.oracle.distances.run_within_caps(finder.find())
            found = self.oracle.distances.run(finder.outcome())
            blocks, guide = finder.finish_blocks(), finder.traits.guide
        if settings.people and len(found.people) > settings.people and not stopped:
            logger.warning("these tracks can't be fewer than %d people", len(found.people))
        result = Grouping(
            **vars(found),
            provider=self.oracle.provider.name,
            guide=guide.name if guide else None,
            block_size=settings.block_size,
            proximity=settings.proximity,
            solver=settings.solver,
            blocks=blocks,
            stopped=stopped,
        )
        result.add_reading(self._read, is_own=True)
        return result

    def _own(self, items: list[Any], name: str) -> list[Face | Track]:
        tracks = [item for item in items if isinstance(item, Track)]
        return [
            *self._faces([item for item in items if not isinstance(item, Track)], name),
            *tracks,
        ]

    def _faces(self, items: list[Any], name: str) -> list[Face]:
        reader = self.oracle.new_reader(self._read.ledger)
        return [
            item if isinstance(item, Face) else reader.subject(item, f"{name}.{number}")
            for number, item in enumerate(items, 1)
        ]

    def _new_finder(self, first: Face) -> PeopleFinder:
        """The first face shows whether the oracle has a guide for this kind of input."""
        from owca_plugin.grouping.finder import PeopleFinder

        traits = self.oracle.distances.traits(first, self._settings.block_size)
        is_measured = not self.oracle.provider.caveat()
        return PeopleFinder(
            traits, self._settings, self.threshold, is_measured=is_measured, known=self._known
        )


def group(
    inputs: Any,
    oracle: Oracle | ProviderLike | None = None,
    *,
    folder_tracks: bool = False,
    gallery: PathLike | None = None,
    threshold: float | None = None,
    known: Mapping[str, Iterable[Any]] | None = None,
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

    With `gallery`, a folder that has a subfolder for each person, those people are known by their
    folders' names, and a track that is filed there stays where it is. Nothing is written.
    """
    oracle = oracle_for(inputs, oracle)
    new_grouper = partial(
        Grouper,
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
    grouper = new_grouper(known=None if gallery else known)  # refuses wrong settings before reading
    root = _root_of(gallery) if gallery else None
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
        tracks = read_tracks(inputs, oracle, reading, by_folder=folder_tracks)
    if root:
        from owca_plugin.gallery.regroup import FiledTracks

        filed = FiledTracks(root, tracks, oracle, reading)
        if people and filed.has_history:
            # It speaks of the input, and would force the input's strangers on the gallery's people.
            new_grouper = partial(new_grouper, people=None)
            if filed.new:
                logger.warning("`people` has no effect with a gallery that has pictures already")
        result = filed.group(new_grouper, _listed(known))
    else:
        for track in tracks:
            grouper.add(track)
        result = grouper.result()
    result.add_reading(tracks, is_own=tracks is not inputs)
    oracle.stores.tape.save()
    return result


def _root_of(gallery: PathLike) -> Path:
    if not isinstance(gallery, str | os.PathLike):
        raise UsageError(f"`gallery` is a path, not a {type(gallery).__name__}: give its folder")
    if not (root := Path(gallery).expanduser()).exists():
        raise UsageError(f"the gallery {gallery} doesn't exist")
    return root


def _listed(known: Mapping[str, Any] | None) -> dict[str, list[Any]]:
    """A person may be given by one picture, and a path is no list of letters."""
    return {
        name: [own] if isinstance(own, str | bytes) or not isinstance(own, Iterable) else list(own)
        for name, own in (known or {}).items()
    }
