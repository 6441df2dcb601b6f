"""Arrays of possible faces. Each row has a score, a box (4 values) and landmarks (10 values)."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from owca_plugin.face import Floats

NO_FACES = np.empty((0, 15))


def sizes(faces: Floats) -> Floats:
    """The longer side of each box."""
    return np.asarray(np.maximum(faces[..., 3] - faces[..., 1], faces[..., 4] - faces[..., 2]))


def centres(faces: Floats) -> Floats:
    return (faces[..., 1:3] + faces[..., 3:5]) / 2


def tilt(face: Floats) -> float:
    """How far a head leans, in quarter turns, by the line from the eyes to the mouth."""
    x, y = face[5::2].tolist(), face[6::2].tolist()
    return math.atan2(x[0] + x[1] - x[3] - x[4], y[3] + y[4] - y[0] - y[1]) / (math.pi / 2)


def overlaps(face: Floats, others: Floats) -> Floats:
    """Intersection over union."""
    shared = _shared_areas(face, others)
    return shared / (_areas(face) + _areas(others) - shared + 1e-9)


def outside(candidates: Floats, faces: Floats) -> Floats:
    """The candidates that don't lie mostly inside a known face."""
    covered: NDArray[np.bool_] = np.zeros(len(candidates), bool)
    for face in faces:
        covered |= _shared_areas(face, candidates) > _areas(candidates) / 2
    return candidates[~covered]


def by_score(candidates: Floats) -> Floats:
    return candidates[np.argsort(-candidates[:, 0], kind="stable")]


def distinct(candidates: Floats, overlap: float, most: float = math.inf) -> Floats:
    """Non-maximum suppression: of boxes that overlap by more than this, the best one stays."""
    rest = by_score(candidates)
    kept: list[Floats] = []
    while len(rest) and len(kept) < most:
        kept.append(rest[0].copy())  # a view would keep each shorter array in memory
        rest = rest[1:][overlaps(rest[0], rest[1:]) <= overlap] if len(rest) > 1 else NO_FACES
    return np.array(kept) if kept else NO_FACES


def _areas(faces: Floats) -> Floats:
    return (faces[..., 3] - faces[..., 1]) * (faces[..., 4] - faces[..., 2])


def _shared_areas(face: Floats, others: Floats) -> Floats:
    sides = np.minimum(face[3:5], others[:, 3:5]) - np.maximum(face[1:3], others[:, 1:3])
    return np.asarray(np.maximum(sides, 0).prod(axis=1))
