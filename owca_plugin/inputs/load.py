"""`load_faces` and `load_tracks`: reading the inputs once, for one run or for several."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any, TypeAlias

from owca_plugin.face import Face, Loaded, Retention, Track, renamings
from owca_plugin.files import PathLike
from owca_plugin.inputs.detections import Detections, sightings
from owca_plugin.inputs.photo_tracks import folder_tracks, side_by_side
from owca_plugin.inputs.reader import DEFAULT_FPS, Reading
from owca_plugin.inputs.tables.saved_model import oracle_for
from owca_plugin.live.tracker import Tracker
from owca_plugin.oracle.eq5_bound import Block
from owca_plugin.oracle.ledger import Ledger
from owca_plugin.oracle.oracle import Oracle, ProviderLike

Progress: TypeAlias = Callable[[int, int | None], None]
Folders: TypeAlias = Collection[PathLike] | PathLike


def load_faces(
    inputs: Any,
    oracle: Oracle | ProviderLike | None = None,
    *,
    keep_folders: bool = False,
    fps: float = DEFAULT_FPS,
    exclude: Folders = (),
    vector_column: str | None = None,
    id_column: str | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    progress: Progress | None = None,
) -> Loaded[Face]:
    """Every face in the inputs, in order, with `.skipped` for what gave none.

    Args:
        inputs: A folder, picture, video or table, or any iterable of those or of vectors. A
            picture is a path, encoded bytes, an RGB array or a PIL image.
        oracle: Gives the detector and the cache. Pass the one that will measure the faces, and
            they are embedded while their pixels are at hand.
        keep_folders: Name the files of several inputs from their common folder.
        fps: How many frames of a video to look at in a second.
        exclude: Folders to leave out.
        vector_column: The column of a table that holds the vector, or several: "x,y", "v0:v127"
            or "v*". It is needed only where a message says so.
        id_column: The column that names a table's rows.
        workers: How many pictures are read at once. The default is the number of cores.
        executor: Reads and embeds the pictures in place of this process's threads.
        progress: Called with the number of files read, and their total if it is known.
    """
    reading = Reading(
        fps=fps,
        exclude=exclude,
        vector_column=vector_column,
        id_column=id_column,
        workers=workers,
        executor=executor,
        progress=progress,
        keep_folders=keep_folders,
    )
    return read_faces(inputs, oracle_for(inputs, oracle), reading)


def load_tracks(
    inputs: Any,
    oracle: Oracle | ProviderLike | None = None,
    *,
    folder_tracks: bool = False,
    fps: float = DEFAULT_FPS,
    exclude: Folders = (),
    vector_column: str | None = None,
    id_column: str | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    progress: Progress | None = None,
) -> Loaded[Track]:
    """As `load_faces`, but as tracks: a face followed through a video, or one face of a photo.

    With `folder_tracks`, the photos of each innermost folder are one track.
    """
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
    return read_tracks(inputs, oracle_for(inputs, oracle), reading, by_folder=folder_tracks)


def is_loaded(inputs: Any, kind: type) -> bool:
    return isinstance(inputs, Loaded) and all(isinstance(item, kind) for item in inputs)


def read_faces(
    inputs: Any, oracle: Oracle, reading: Reading, *, guided: bool = True
) -> Loaded[Face]:
    ledger = oracle.new_ledger()
    faces = oracle.new_reader(ledger, guided=guided).faces(inputs, reading)
    faces.ledger = ledger
    return faces


def read_tracks(
    inputs: Any,
    oracle: Oracle,
    reading: Reading,
    *,
    by_folder: bool,
    retention: Retention = Retention.EVERYTHING,
) -> Loaded[Track]:
    tracks: Loaded[Track] = Loaded()
    ledger = tracks.ledger = oracle.new_ledger()
    folders: dict[str, list[list[Face]]] = {}
    reader = oracle.new_reader(ledger, retention=retention)
    scenes = reader.scenes(inputs, replace(reading, follows=True), tracks)
    for _, run in itertools.groupby(scenes, key=lambda scene: id(scene.source)):
        tracker, block = None, None
        for scene in run:
            if scene.moment:
                tracker = tracker or Tracker(scene.source.name, reading.fps)
                tracker.pass_time(scene.moment)
                if scene.faces:
                    block = block or free_block(oracle, scene.faces[0], ledger)
                    trails = oracle.distances.run(tracker.see(block, scene.faces, scene.moment))
                    for trail, sighting in zip(trails, sightings(scene), strict=True):
                        trail.track.sightings.append(sighting)
            elif scene.tracks is not None:
                tracks += scene.tracks
            elif isinstance(scene.source.content, Track):
                tracks.append(scene.source.content)
            elif by_folder:
                for faces in seen_together(scene):
                    folders.setdefault(faces[0].folder, []).append(faces)
            else:
                tracks += itertools.chain.from_iterable(map(side_by_side, seen_together(scene)))
        tracks += tracker.tracks if tracker else []
    if folders:
        first_face = next(iter(folders.values()))[0][0]
        tracks += oracle.distances.run(
            folder_tracks(free_block(oracle, first_face, ledger), folders)
        )
    for place, name in renamings([track.id for track in tracks]):
        tracks[place].id = name
    return tracks


def free_block(oracle: Oracle, first: Face, ledger: Ledger) -> Block:
    """An empty block for the free work of reading. No call is ever paid for in its name."""
    return Block(oracle.distances.traits(first, ledger=ledger, paid_guide=False))


def seen_together(scene: Detections) -> Iterable[list[Face]]:
    """A photo's faces are seen together, and a table's rows are not."""
    return [scene.faces] if scene.source.kind == "picture" else ([face] for face in scene.faces)
