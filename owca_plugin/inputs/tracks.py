"""Makes tracks of the faces that the reader finds, in videos and in photos."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable

from owca_plugin.face import Face, Track, renamings
from owca_plugin.inputs.detections import Detections, sightings
from owca_plugin.inputs.photo_tracks import folder_tracks, side_by_side
from owca_plugin.live.tracker import Tracker
from owca_plugin.oracle.eq5_bound import Block
from owca_plugin.oracle.requests import Asking


def tracks_of(
    found: Iterable[Detections], block_for: Callable[[Face], Block], fps: float, *, by_folder: bool
) -> Asking[list[Track]]:
    """A track for each face that is followed through a video, and for each face of a photo.

    With `by_folder`, the photos of each innermost folder are one track.
    """
    tracks: list[Track] = []
    folders: dict[str, list[list[Face]]] = {}
    for _, of_one_source in itertools.groupby(found, key=lambda each: id(each.source)):
        tracker, block = None, None
        for detections in of_one_source:
            faces, source = detections.faces, detections.source
            if moment := detections.moment:
                tracker = tracker or Tracker(source.name, fps)
                tracker.pass_time(moment)
                if faces:
                    block = block or block_for(faces[0])
                    followed = yield from tracker.see(block, faces, moment)
                    for each, sighting in zip(followed, sightings(detections), strict=True):
                        each.track.sightings.append(sighting)
            elif detections.tracks is not None:
                tracks += detections.tracks
            elif isinstance(source.content, Track):
                tracks.append(source.content)
            else:
                for together in seen_together(detections):
                    if by_folder:
                        folders.setdefault(together[0].folder, []).append(together)
                    else:
                        tracks += side_by_side(together)
        tracks += tracker.tracks if tracker else []
    if folders:
        first_face = next(iter(folders.values()))[0][0]
        tracks += yield from folder_tracks(block_for(first_face), folders)
    for index, name in renamings([track.id for track in tracks]):
        tracks[index].id = name
    return tracks


def seen_together(detections: Detections) -> Iterable[list[Face]]:
    """A photo's faces are seen together, and a table's rows are not."""
    faces = detections.faces
    return [faces] if detections.source.kind == "picture" else ([face] for face in faces)
