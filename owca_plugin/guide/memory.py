"""The faces that later ones are matched against, searched through the guide."""

from __future__ import annotations

import itertools
import math
from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from owca_plugin.face import Face, Floats, Ints, digest
from owca_plugin.guide.neighbours import Index
from owca_plugin.guide.vectors import Space
from owca_plugin.oracle.eq5_bound import Block
from owca_plugin.oracle.requests import Asking, Rank


class Neighbour(NamedTuple):
    """A remembered face, and how far the guide puts it from the face in hand."""

    face: Face
    guide_distance: float


class Memory:
    """When it is full, the face that has gone longest without a match is forgotten."""

    def __init__(self, capacity: float = math.inf) -> None:
        self.forgotten = 0
        """How many faces it has had no room for."""
        self._capacity = capacity
        self._faces: list[Face] = []
        self._indices: OrderedDict[Face, int] = OrderedDict()  # the longest unused comes first
        self._vectors = Index()
        self._changes: list[Face | int] = []  # faces to add to the index, and indices to remove
        self._history = ""  # stands for the contents in a recording's keys

    def __len__(self) -> int:
        return len(self._faces)

    def nearest(
        self, block: Block, faces: Sequence[Face], count: int
    ) -> Asking[list[list[Neighbour]]]:
        """For each face, the closest few, closest first."""
        if not self._faces:
            return [[] for _ in faces]

        def search(space: Space) -> tuple[Ints, Floats]:
            self._update_vectors(space)
            indices, guide_distances = self._vectors.nearest(space.vectors(faces), count)
            return indices, space.rounded(guide_distances)

        ranking = yield Rank(block, f"nearest {count} {self._history}", faces, search)
        indices, guide_distances = (np.asarray(part).tolist() for part in ranking)
        return [
            [
                Neighbour(self._faces[index], guide_distance)
                for index, guide_distance in zip(*row, strict=True)
            ]
            for row in zip(indices, guide_distances, strict=True)
        ]

    def remember(self, faces: Sequence[Face]) -> None:
        faces = [face for face in faces if face not in self._indices]
        self._indices.update(zip(faces, itertools.count(len(self._faces)), strict=False))
        self._faces += faces
        self._changes += faces
        self._note("+", faces)
        while len(self._faces) > self._capacity:
            self.forget(next(iter(self._indices)))
            self.forgotten += 1

    def use(self, face: Face) -> None:
        if face in self._indices:
            self._indices.move_to_end(face)

    def forget(self, face: Face) -> None:
        """The last face moves to its position, as in the index."""
        if (index := self._indices.pop(face, None)) is None:
            return
        if (last := self._faces.pop()) is not face:
            self._faces[index], self._indices[last] = last, index
        self._changes.append(index)
        self._note("-", [face])
        if len(self._changes) > 4 * len(self._faces):  # nobody searches, so don't let them pile up
            self._vectors, self._changes = Index(), list(self._faces)

    def _update_vectors(self, space: Space) -> None:
        """Vectors are only at hand within a `Rank`, so the index catches up there."""
        for change, alike in itertools.groupby(self._changes, key=type):
            if change is int:
                for index in alike:
                    self._vectors.remove(index)  # type: ignore[arg-type]
            else:
                self._vectors.add(space.vectors(list(alike)))  # type: ignore[arg-type]
        self._changes = []

    def _note(self, change: str, faces: Sequence[Face]) -> None:
        self._history = digest(" ".join([self._history, change, *(f.key for f in faces)]).encode())
