"""Reads any mix of videos, photos and tables as tracks."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from owca_plugin.face import Face, Loaded, Track, renamings
from owca_plugin.inputs.reader import Reading
from owca_plugin.oracle.oracle import Oracle
from owca_plugin.tracking.tracker import Tracker

_WITNESSES = 50


def read_tracks(inputs: Any, oracle: Oracle, reading: Reading, *, by_folder: bool) -> Loaded[Track]:
    tracks: Loaded[Track] = Loaded()
    folders: dict[str, list[list[Face]]] = {}
    scenes = oracle.reader.scenes(inputs, reading, tracks)
    for _, run in itertools.groupby(scenes, key=lambda scene: id(scene.source)):
        tracker = None
        for scene in run:
            if scene.moment:
                tracker = tracker or Tracker(oracle, scene.source.name, reading.fps)
                tracker.see(scene.faces, scene.moment.time, scene.moment.after_cut)
            elif isinstance(scene.source.content, Track):
                tracks.append(scene.source.content)
            else:
                is_photo = scene.source.kind == "picture"
                for faces in [scene.faces] if is_photo else ([face] for face in scene.faces):
                    if by_folder:
                        folders.setdefault(faces[0].folder, []).append(faces)
                    else:
                        tracks += _side_by_side(faces)
        tracks += tracker.tracks if tracker else []
    outer = {"/".join(f.split("/")[:n]) for f in folders if f for n in range(f.count("/") + 1)}
    for folder, photos in folders.items():
        if folder in outer:
            tracks += [track for faces in photos for track in _side_by_side(faces)]
        else:
            tracks += _folder_tracks(folder or ".", photos, oracle)
    for place, name in renamings([track.id for track in tracks]):
        tracks[place].id = name
    return tracks


def _side_by_side(faces: list[Face], beside: Track | None = None) -> list[Track]:
    """A track for each face of one photo."""
    tracks = [beside] if beside else []
    for face in faces:
        tracks.append(Track(face.id, face.source, [face], seen_with=list(tracks)))
    return tracks[bool(beside) :]


def _folder_tracks(folder: str, photos: list[list[Face]], oracle: Oracle) -> list[Track]:
    """The folder's own track, then one for each bystander."""
    track = Track(folder, folder, [subject_of(faces, photos, oracle) for faces in photos])
    tracks = [track]
    for faces, subject in zip(photos, track.faces, strict=True):
        tracks += _side_by_side([face for face in faces if face is not subject], track)
    return tracks


def subject_of(faces: list[Face], photos: list[list[Face]], oracle: Oracle) -> Face:
    """Of one photo's faces, the one that the folder's other photos show too; else the largest."""
    others = [other for other in photos[:_WITNESSES] if other is not faces]
    if len(faces) == 1 or not others:
        return max(faces, key=lambda face: face.size)
    guide, witnesses = oracle.free_guide_for(faces[0]), list(itertools.chain(*others))
    guide.embed([*faces, *witnesses])
    distances = guide.between(faces, witnesses)
    starts = list(itertools.accumulate(map(len, others[:-1]), initial=0))
    return faces[int(np.minimum.reduceat(distances, starts, axis=1).sum(axis=1).argmin())]
