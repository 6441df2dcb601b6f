"""A person's best few faces: sharp, large and unlike each other. It costs no paid call."""

from __future__ import annotations

import itertools

import numpy as np

from owca_plugin.asking import Space
from owca_plugin.blocks import Block
from owca_plugin.face import Face
from owca_plugin.grouping.driven import Driven

_SHORTLIST = 40


def choose_best(
    tracks: list[list[Face]], count: int, oracle: Driven, block: Block | None
) -> list[Face]:
    """`tracks` has each track's faces, best first."""
    # Taking the tracks in turn keeps one long, sharp track from filling the shortlist.
    turns = itertools.zip_longest(*sorted(tracks, key=lambda faces: -faces[0].quality))
    distinct: dict[str, Face] = {}
    for face in filter(None, itertools.chain.from_iterable(turns)):
        distinct.setdefault(face.key, face)
        if len(distinct) >= max(_SHORTLIST, count):
            break
    shortlist = list(distinct.values())
    if block is None or len(shortlist) <= count:
        return shortlist[:count]

    def pick(guide: Space) -> list[int]:
        rows = guide.rows(shortlist)
        distances = guide.metric.between(rows, rows)
        # Beyond the typical distance, a face is not more varied but more likely a stray.
        novelty = np.minimum(distances / (np.median(distances) + 1e-9), 1) + 1e-3
        quality = np.array([face.quality for face in shortlist]) + 1e-6
        chosen = [int((quality / (distances.mean(axis=1) + 1e-9) ** 0.25).argmax())]
        while len(chosen) < count:
            worth = quality * novelty[chosen].min(axis=0)
            worth[chosen] = -1
            chosen.append(int(worth.argmax()))
        return chosen

    return [shortlist[place] for place in oracle.rank(block, f"best {count}", shortlist, pick)]
