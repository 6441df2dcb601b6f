"""Makes tracks of photos: one for each face, or one for each folder."""

from __future__ import annotations

import itertools
from collections.abc import Hashable

import numpy as np

from owca_plugin.face import Face, Floats, Track
from owca_plugin.guide.vectors import Space
from owca_plugin.oracle.eq5_bound import Block
from owca_plugin.oracle.requests import Asking, Rank

_WITNESSES = 50
"""How many of a folder's photos are enough to show whose folder it is."""


def side_by_side(faces: list[Face]) -> list[Track]:
    """A track for each face of one photo."""
    marks = _marks(faces)
    return [Track(face.id, face.source, [face], seen_with=marks) for face in faces]


def folder_tracks(block: Block, folders: dict[str, list[list[Face]]]) -> Asking[list[Track]]:
    """A track for each innermost folder, then one for each face that isn't its subject's."""
    outer = {"/".join(f.split("/")[:n]) for f in folders if f for n in range(f.count("/") + 1)}
    tracks = []
    for folder, photos in folders.items():
        subjects = [] if folder in outer else (yield from subjects_of(block, photos))
        if subjects:
            marks = tuple(mark for faces in photos for mark in _marks(faces))
            tracks.append(Track(folder or ".", folder or ".", subjects, seen_with=marks))
        taken = set(subjects)
        tracks += [t for faces in photos for t in side_by_side(faces) if t.faces[0] not in taken]
    return tracks


def subjects_of(block: Block, photos: list[list[Face]]) -> Asking[list[Face]]:
    """A face from each photo: that of the person whom most show, or with no guide the largest."""
    if not block.traits.guide or all(len(faces) == 1 for faces in photos):
        return [max(faces, key=lambda face: face.area) for faces in photos]

    known = block.traits.guide.thresholds
    far = known.max_same_person if known else np.inf

    def choose(space: Space) -> list[int]:
        def gaps(a: list[Face], b: list[Face]) -> Floats:
            """All strangers count as equally far, so that the largest of them wins a tie."""
            return np.minimum(space.between(a, b), far)

        def nearest_to(anchor: Face, faces: list[Face]) -> int:
            return int(np.lexsort(([-face.area for face in faces], gaps([anchor], faces)[0]))[0])

        some = photos[:_WITNESSES]
        witnesses = list(itertools.chain(*some))
        starts = list(itertools.accumulate(map(len, some[:-1]), initial=0))
        nearest = np.minimum.reduceat(gaps(witnesses, witnesses), starts, axis=1)
        totals = dict(zip(witnesses, nearest.sum(axis=1).round(3).tolist(), strict=True))
        # One face decides for all the photos, so that a couple's folder doesn't take from both.
        anchor = min(witnesses, key=lambda face: (totals[face], -face.size))
        return [nearest_to(anchor, faces) for faces in photos]

    topic = f"subjects {[len(faces) for faces in photos]}"
    indices = yield Rank(block, topic, list(itertools.chain(*photos)), choose)
    return [faces[index] for faces, index in zip(photos, indices, strict=True)]


def _marks(faces: list[Face]) -> tuple[Hashable, ...]:
    return ((faces[0].source, faces[0].key),) if len(faces) > 1 else ()
