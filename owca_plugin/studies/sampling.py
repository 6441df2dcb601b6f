"""Draws the pairs that `calibrate` measures: three quarters of them are of strangers."""

from __future__ import annotations

import itertools
import math
import random
from typing import Any

import numpy as np

from owca_plugin.face import Face
from owca_plugin.oracle.eq5_bound import Pair


def sample_pairs(people: list[list[Face]], count: int, rng: random.Random) -> list[Pair]:
    """Mostly strangers, since a rare near pair sets the safe threshold. Mixed, in case of a cap."""
    faces = list(itertools.chain(*people))
    # Face i is paired with those after it: first its own person's, then strangers'.
    ends = np.repeat(np.cumsum([len(own) for own in people]), [len(own) for own in people])
    nexts = np.arange(1, len(faces) + 1)

    def draw(firsts: Any, lasts: Any, most: int) -> list[Pair]:
        totals = np.cumsum(lasts - firsts)
        picks = np.array(rng.sample(range(totals[-1]), min(most, totals[-1])), dtype=int)
        rows = np.searchsorted(totals, picks, side="right")
        columns = lasts[rows] - (totals[rows] - picks)
        return [(faces[i], faces[j]) for i, j in zip(rows.tolist(), columns.tolist(), strict=True)]

    pairs = draw(nexts, ends, max(1, count // 4))
    pairs += draw(ends, np.full(len(faces), len(faces)), count - len(pairs))
    rng.shuffle(pairs)
    return pairs


def sample_calls(people: list[list[Face]], count: int, size: int, rng: random.Random) -> list[Pair]:
    """The same mix for calls of `size` faces: each face in turn meets so many that it hasn't."""
    faces = list(itertools.chain(*people))
    same_person = {face: own for own in people for face in own}
    met = {face: {face} for face in faces}

    def new_to(face: Face, among: list[Face], most: int) -> list[Face]:
        drawn = rng.sample(among, min(len(among), most + len(met[face])))
        others = [other for other in drawn if other not in met[face]][:most]
        for other in others:
            met[face].add(other)
            met[other].add(face)
        return others

    pairs: list[Pair] = []
    count = min(count, math.comb(len(faces), 2))
    turns = itertools.cycle(
        sorted(rng.sample(faces, len(faces)), key=lambda f: len(same_person[f]) < 2)
    )
    while room := min(size, count - len(pairs)):
        face = next(turns)
        own = new_to(face, same_person[face], max(1, room // 4))
        pairs += [(face, other) for other in own + new_to(face, faces, room - len(own))]
    return pairs
