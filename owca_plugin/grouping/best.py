"""A person's best few faces: sharp, large, unlike each other, and surely that person's."""

from __future__ import annotations

import numpy as np

from owca_plugin.face import Floats, Ints
from owca_plugin.grouping.prototypes import Prototypes, Tracks
from owca_plugin.grouping.roster import TrackRoster

_SHORTLIST = 40
"""The varied faces are picked among this many good ones, since that compares all their pairs."""


def choose_best(
    roster: TrackRoster, labels: Ints, count: int, tracks: Tracks | None, threshold: float
) -> list[list[int]]:
    """The faces of each group, by their numbers. `labels` count from 0 without a gap.

    With the guide's `tracks`, a face that is beyond the threshold from the rest of its group is a
    stray, such as a misfiled picture, and is passed over.
    """
    faces, owners = roster.faces, roster.owners
    groups, qualities = labels[owners], np.array([face.quality for face in faces])
    is_stray = np.zeros(len(faces), bool)
    if tracks:
        is_stray = Prototypes.of_rows(tracks.rows).to_the_rest(groups) > threshold
    is_new = np.array([not entry.is_enrolled for entry in roster.entries])[owners]
    if roster.faceless:
        is_new &= [face.key not in roster.faceless for face in faces]
    # Taking the tracks in turn keeps one long, sharp track from filling the shortlist.
    turns = np.arange(len(faces)) - np.array(roster.firsts)[owners]
    order = np.lexsort((-qualities, turns, is_stray, groups))
    order = order[is_new[order]]
    sizes = np.bincount(groups[order], minlength=groups.max() + 1)
    usable = np.bincount(groups[order[~is_stray[order]]], minlength=len(sizes))
    starts = sizes.cumsum() - sizes
    ends = starts + np.minimum(sizes, np.maximum(usable, 1))
    best, numbers = [], order.tolist()
    for start, end in zip(starts.tolist(), ends.tolist(), strict=True):
        shortlist = numbers[start:end]
        if len(shortlist) > 1:
            distinct = {faces[number].key: number for number in reversed(shortlist)}
            shortlist = [number for number in shortlist if distinct[faces[number].key] == number]
        if tracks and len(shortlist) > count:
            rows = tracks.rows[shortlist := shortlist[: max(_SHORTLIST, count)]]
            varied = _varied(rows.between(rows), qualities[shortlist], count)
            shortlist = [shortlist[place] for place in varied]
        best.append(shortlist[:count])
    return best


def _varied(distances: Floats, qualities: Floats, count: int) -> list[int]:
    # Beyond the typical distance, a face is not more varied but only harder.
    novelty = np.minimum(distances / (distances.mean() + 1e-9), 1) + 1e-3
    qualities = qualities + 1e-6
    chosen = [int((qualities / (distances.mean(axis=1) + 1e-9) ** 0.25).argmax())]
    while len(chosen) < count:
        worth = qualities * novelty[chosen].min(axis=0)
        worth[chosen] = -1
        chosen.append(int(worth.argmax()))
    return chosen
