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
    track = Track(folder, folder, subjects_of(photos, oracle))
    tracks = [track]
    for faces, subject in zip(photos, track.faces, strict=True):
        tracks += _side_by_side([face for face in faces if face is not subject], track)
    return tracks


def subjects_of(photos: list[list[Face]], oracle: Oracle) -> list[Face]:
    """A face from each photo: that of the person whom most of them show, or else the largest."""
    if all(len(faces) == 1 for faces in photos):
        return [faces[0] for faces in photos]
    guide, some = oracle.free_guide_for(photos[0][0]), photos[:_WITNESSES]
    guide.embed(list(itertools.chain(*photos)))
    witnesses = list(itertools.chain(*some))
    starts = list(itertools.accumulate(map(len, some[:-1]), initial=0))
    totals = np.minimum.reduceat(guide.between(witnesses, witnesses), starts, axis=1).sum(axis=1)
    # One face decides for all the photos, so that a couple's folder doesn't take from both.
    anchor, _ = min(
        zip(witnesses, totals.round(3).tolist(), strict=True), key=lambda w: (w[1], -w[0].size)
    )
    return [faces[int(guide.between([anchor], faces).argmin())] for faces in photos]
