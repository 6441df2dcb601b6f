"""`group` and `Grouper`: sorting tracks into people."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Literal, Unpack

from owca_plugin.errors import UsageError
from owca_plugin.face import Face, Track
from owca_plugin.files import PathLike, real_path
from owca_plugin.grouping.job import GroupingJob
from owca_plugin.grouping.result import Found, Grouping
from owca_plugin.grouping.settings import Settings
from owca_plugin.inputs.reader import Reading
from owca_plugin.inputs.tables.saved_model import oracle_for
from owca_plugin.oracle.eq5_bound import DEFAULT_BLOCK_SIZE
from owca_plugin.oracle.oracle import Oracle, ProviderLike, as_oracle
from owca_plugin.run import ReadingOptions, Run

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
        self._run = Run(self.oracle, block_size)
        self._job = _new_job(self.oracle, self._run, self._settings, self.threshold)
        for name, own in _known_people(known, self._run).items():
            self._job.add_known(name, own)
            self._run.inputs += [each for each in own if isinstance(each, Track)]
        self._added = len(self._run.inputs)

    def add(self, track: Track | Any) -> None:
        """Take a `Track`, or a list of faces, pictures or vectors that all show one person."""
        if not isinstance(track, Track):
            name, items = (
                str(len(self._run.inputs) + 1),
                track if isinstance(track, list) else [track],
            )
            track = Track(name, name, _faces(items, name, self._run))
        self._run.inputs.append(track)

    def result(self) -> Grouping:
        """Group the tracks so far. Asking again repeats no call, and adds nothing to the bound."""
        run = self._run
        self._job.add(run.inputs[self._added :])
        self._added, run.unanswered.cap = len(run.inputs), None
        return _grouping(run, self._job.find(), self._settings)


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
    **reading: Unpack[ReadingOptions],
) -> Grouping:
    """The people in the inputs, each with their tracks and their best faces.

    >>> [len(p.tracks) for p in group([[0, 0], [1, 0], [9, 9]], "euclidean", threshold=2).people]
    [2, 1]

    The inputs are read as by `load_tracks`, and tracks are taken as they are. The other keywords
    are those of `Grouper`.

    With `gallery`, a folder that has a subfolder for each person, those people are known by their
    folders' names, and a track that is filed there stays where it is. Nothing is written.
    """
    how = Reading(keep_folders=folder_tracks, **reading)
    oracle = oracle_for(inputs, oracle)
    settings = Settings(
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
    default = oracle.threshold("same_person", threshold)
    root = _root_of(gallery) if gallery else None
    with Run(oracle, block_size) as run:
        job, everyone = _new_job(oracle, run, settings, default), _known_people(known, run)
        if not root:
            tracks = run.input_tracks(inputs, how, by_folder=folder_tracks)
            for name, own in everyone.items():
                job.add_known(name, own)
            job.add(tracks)
            return _grouping(run, job.find(), settings)
        from owca_plugin.gallery.regroup import FiledTracks, reading_for

        how = reading_for(root, how)
        tracks = run.input_tracks(inputs, how, by_folder=folder_tracks)
        filed = FiledTracks(root, tracks, run, how)
        if people and filed.has_history:
            # It speaks of the input, and would force the input's strangers on the gallery's people.
            job = job.fresh(people=None)
            if filed.new:
                logger.warning("`people` has no effect with a gallery that has pictures already")
        result = _grouping(run, filed.group(job, everyone), settings)
        result.gallery, result.gallery_folders = str(real_path(root)), filed.folders
        same: dict[str, Any] = {
            "threshold": threshold,
            "mirrors": mirrors,
            "block_size": block_size,
        }
        result.regroup = partial(group, oracle=oracle, gallery=root, **same)
        return result


def _new_job(oracle: Oracle, run: Run, settings: Settings, threshold: float) -> GroupingJob:
    return GroupingJob(run, settings, threshold, is_measured=not oracle.provider.caveat())


def _grouping(run: Run, found: Found, settings: Settings) -> Grouping:
    fields = run.result_fields()
    fields["skipped"] += found.skipped
    return Grouping(**vars(found) | fields, proximity=settings.proximity, solver=settings.solver)


def _root_of(gallery: PathLike) -> Path:
    if not isinstance(gallery, str | os.PathLike):
        raise UsageError(f"`gallery` is a path, not a {type(gallery).__name__}: give its folder")
    if not (root := Path(gallery).expanduser()).exists():
        raise UsageError(f"the gallery {gallery} doesn't exist")
    return root


def _known_people(known: Mapping[str, Any] | None, run: Run) -> dict[str, list[Face | Track]]:
    """A person may be given by one picture, and a path is no list of letters."""
    people: dict[str, list[Face | Track]] = {}
    for name, own in (known or {}).items():
        is_one = isinstance(own, str | bytes) or not isinstance(own, Iterable)
        items = [own] if is_one else list(own)
        people[name] = [*_faces([each for each in items if not isinstance(each, Track)], name, run)]
        people[name] += [each for each in items if isinstance(each, Track)]
    return people


def _faces(items: list[Any], name: str, run: Run) -> list[Face]:
    reader = run.reader()
    return [
        item if isinstance(item, Face) else reader.subject(item, f"{name}.{number}")
        for number, item in enumerate(items, 1)
    ]
