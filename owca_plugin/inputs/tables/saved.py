"""The .npz file of `owca embed`: embeddings, with all else that was known of each face.

With that, `select` and `group` give the same result from the file as from its pictures. Videos
are read in one way for their faces and in another for their tracks, so the file has both.
"""

from __future__ import annotations

import io
import itertools
import json
import math
import zipfile
import zlib
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from owca_plugin.errors import InputError
from owca_plugin.face import Face, Floats, Skipped, Track, digest
from owca_plugin.inputs.detections import Detections
from owca_plugin.inputs.sources import Source
from owca_plugin.inputs.tables.formats import load_arrays
from owca_plugin.thresholds import Thresholds

FORMAT = 1
_NOTES = "owca"
"""The array that holds, as JSON, whatever isn't a column."""
_OF_TRACKS = "track_"
"""The prefix of the columns for the faces that stand for the videos' tracks."""
_TRACK_FIELDS = ("id", "source", "length", "start", "end")


@dataclass(frozen=True)
class Model:
    """What made a file's vectors, and so how they are to be compared."""

    provider: str
    metric: str
    thresholds: Thresholds | None
    caveat: str | None
    """Why the thresholds may not fit, if they may not."""


class Notes(NamedTuple):
    """What a file says beside its columns."""

    model: Model
    skipped: list[list[str]]
    tracks: list[dict[str, Any]]


@dataclass
class Saved:
    """What goes into the file. Each face has its embedding as its `vector`."""

    model: Model
    pictures: list[list[Face]] = field(repr=False)
    """The faces of each photo or frame."""
    tracks: list[Track] = field(repr=False)
    """The tracks that were followed through videos."""
    skipped: list[Skipped] = field(repr=False)

    @property
    def faces(self) -> list[Face]:
        return list(itertools.chain.from_iterable(self.pictures))

    @property
    def vectors(self) -> Floats:
        """A row for each of `faces`."""
        return np.array([face.vector for face in self.faces])

    def to_bytes(self) -> bytes:
        marks: dict[Hashable, int] = {}
        tracks = [
            {
                **{name: getattr(track, name) for name in _TRACK_FIELDS},
                "scenes": [marks.setdefault(mark, len(marks)) for mark in track.seen_with],
                "sightings": [(f.id, f.box, f.time, f.poor) for f in track.sightings],
            }
            for track in self.tracks
        ]
        notes = Notes(self.model, list(map(list, self.skipped)), tracks)._asdict()
        arrays = _columns(self.pictures, "")
        if self.tracks:
            arrays |= _columns([track.faces for track in self.tracks], _OF_TRACKS)
        arrays[_NOTES] = json.dumps({"format": FORMAT, **notes}, default=asdict)
        np.savez(file := io.BytesIO(), **arrays)
        return file.getvalue()


def read_notes(file: Path | BinaryIO) -> Notes | None:
    """The notes of a file that `owca embed` wrote, or None for any other file."""
    try:
        with zipfile.ZipFile(file) as archive, archive.open(f"{_NOTES}.npy") as member:
            notes = json.loads(str(np.lib.format.read_array(member)))
        if (version := notes["format"]) != FORMAT:
            raise InputError(f"the embeddings have format {version}, from a newer owca: upgrade it")
        model = notes["model"]
        thresholds = model["thresholds"] and Thresholds(**model["thresholds"])
        return Notes(Model(**model | {"thresholds": thresholds}), notes["skipped"], notes["tracks"])
    except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error):
        return None


def saved_scenes(path: Path) -> list[Detections]:
    """The photos and videos that a file's rows came from, or none if it isn't one of ours."""
    if (notes := read_notes(path)) is None:
        return []
    arrays = load_arrays(path)
    try:
        pictures = _faces(arrays, "")
        samples = _faces(arrays, _OF_TRACKS) if notes.tracks else []
        tracks = [_track(path, *each) for each in zip(notes.tracks, samples, strict=True)]
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise InputError(f"{path.name} was changed after owca wrote it ({error!r})") from None
    found = []
    for (source, is_video), run in itertools.groupby(pictures, _source_of):
        if is_video:
            own = [track for track in tracks if track.source == source]
            found.append(
                Detections(Source(source, "video"), list(itertools.chain(*run)), tracks=own)
            )
        else:
            found += [Detections(Source(source, "picture"), faces) for faces in run]
    found += [Detections(Source(name, "unreadable"), problem=why) for name, why in notes.skipped]
    return [replace(each, is_saved=True) for each in found]


def _source_of(faces: list[Face]) -> tuple[str, bool]:
    return faces[0].source, faces[0].time is not None


def _columns(groups: list[list[Face]], prefix: str) -> dict[str, Any]:
    faces = list(itertools.chain.from_iterable(groups))
    columns = {
        "ids": [face.id for face in faces],
        "embeddings": [face.vector for face in faces],
        "keys": [face.key for face in faces],
        "sources": [face.source for face in faces],
        "boxes": np.array([face.box or (0, 0, 0, 0) for face in faces], np.int32),
        "times": np.array([face.time for face in faces], float),
        "landmarks": np.array([face.landmarks or (None,) * 10 for face in faces], float),
        "sharpness": [face.sharpness for face in faces],
        "poor": [face.poor for face in faces],
        "trusted": [face.trusted for face in faces],
        "groups": [number for number, group in enumerate(groups) for _ in group],
    }
    return {prefix + title: cells for title, cells in columns.items()}


def _faces(arrays: Mapping[str, Any], prefix: str) -> list[list[Face]]:
    """The inverse of `_columns`."""
    vectors = np.ascontiguousarray(arrays[f"{prefix}embeddings"])
    if not np.isfinite(vectors).all():
        raise ValueError("an embedding has a NaN or infinite value")
    groups: dict[int, list[Face]] = {}
    for vector, row in zip(vectors, _records(arrays, prefix), strict=True):
        face = Face(
            id=row["ids"],
            # Two frames may have one vector and yet be two faces, and two models one face.
            key=digest(row["keys"].encode() + vector.tobytes()),
            source=row["sources"],
            vector=vector,
            box=tuple(row["boxes"]) if any(row["boxes"]) else None,
            time=None if math.isnan(row["times"]) else row["times"],
            landmarks=None if math.isnan(row["landmarks"][0]) else tuple(row["landmarks"]),
            sharpness=row["sharpness"],
            poor=row["poor"],
            trusted=row["trusted"],
        )
        groups.setdefault(row["groups"], []).append(face)
    return list(groups.values())


def _records(arrays: Mapping[str, Any], prefix: str) -> Iterable[dict[str, Any]]:
    titles = [title for title in _columns([], "") if title != "embeddings"]
    rows = zip(*(arrays[prefix + title].tolist() for title in titles), strict=True)
    return (dict(zip(titles, row, strict=True)) for row in rows)


def _track(path: Path, notes: dict[str, Any], faces: list[Face]) -> Track:
    track = Track(faces=faces, **{name: notes[name] for name in _TRACK_FIELDS})
    track.seen_with = tuple((str(path), mark) for mark in notes["scenes"])
    track.sightings = [
        Face(id, "", track.source, box=box and tuple(box), time=time, poor=poor)
        for id, box, time, poor in notes["sightings"]
    ]
    return track
