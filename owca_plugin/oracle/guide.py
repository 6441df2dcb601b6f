"""The guide: free local vectors that rank candidates, and never decide a drop."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from owca_plugin.face import Face, Floats, digest
from owca_plugin.oracle.block import Block
from owca_plugin.oracle.ledger import Ledger
from owca_plugin.oracle.vectors import Vectors
from owca_plugin.stores.shelf import Shelf
from owca_plugin.stores.stores import Stores

_DECIMALS = 4


class Guide:
    def __init__(self, vectors: Vectors, stores: Stores, *, exact: bool) -> None:
        self.exact = exact
        """Whether it is the provider itself, so that its distances foretell the answers."""
        self.name = vectors.provider.name
        self.thresholds = vectors.provider.thresholds
        self.metric = vectors.metric
        self._vectors, self._stores = vectors, stores

    def admit(self, block: Block) -> None:
        """Embed a block's faces. Those that show no face are noted in the block."""
        if self.exact:
            block.faceless |= self._vectors.embed(block.faces, block.ledger)
        else:
            block.faceless |= self.embed(block.faces)

    def embed(self, faces: Sequence[Face]) -> dict[str, str]:
        """Embed faces outside any block. An exact guide's have been, as they were read."""
        return {} if self.exact or self._stores.replay else self._vectors.embed(faces, Ledger())

    def matrix(self, faces: Sequence[Face]) -> Floats:
        """Vectors of admitted faces. Unless the guide is exact, only for use within `derive`."""
        return self._vectors.matrix(faces)

    def between(self, a: Sequence[Face], b: Sequence[Face]) -> Floats:
        def compute() -> Any:
            rows = self.matrix(a)
            return self.metric.between(rows, rows if b is a else self.matrix(b))

        if self.exact:
            return np.asarray(compute())
        return np.array(self.derive(f"between {len(a)}", [*a, *b], lambda: rounded(compute())))

    def derive(self, topic: str, faces: Sequence[Face], compute: Callable[[], Any]) -> Any:
        """Run `compute`, which gives plain JSON values from the faces' vectors and the topic.

        A recording holds the result, so that replay needs neither the model nor an embedding.
        """
        if self._rankings is None:
            return compute()
        key = digest(" ".join([topic, *(face.key for face in faces)]).encode())
        if isinstance(stored := self._rankings.get(key), str):
            return json.loads(stored)
        self._stores.refuse_if_replaying(f"the guide's ranking of {faces[0].id} to {faces[-1].id}")
        result = compute()
        self._rankings.put(key, json.dumps(result, separators=(",", ":")))
        return result

    @property
    def has_vectors(self) -> bool:
        return self.exact or not self._stores.replay

    @cached_property
    def _rankings(self) -> Shelf | None:
        return None if self.exact else self._stores.rankings(self._vectors.provider)


def rounded(values: Floats) -> Any:
    return values.astype(float).round(_DECIMALS).tolist()


class Index:
    """A changing set of faces, searched through the guide."""

    def __init__(self, guide: Guide) -> None:
        self._guide = guide
        self._faces: list[Face] = []
        self._places: dict[Face, int] = {}
        self._rows: Floats = np.empty((0, 0))
        self._history = ""  # stands for the contents in a recording's keys

    def add(self, faces: Sequence[Face]) -> None:
        start = len(self._faces)
        self._places |= {face: place for place, face in enumerate(faces, start)}
        self._faces += faces
        self._note("+", faces)
        if faces and self._guide.has_vectors:
            rows = self._guide.matrix(faces)
            if len(self._faces) > len(self._rows):
                grown = np.empty((2 * len(self._faces), rows.shape[1]), rows.dtype)
                if start:
                    grown[:start] = self._rows[:start]
                self._rows = grown
            self._rows[start : len(self._faces)] = rows

    def remove(self, face: Face) -> None:
        """The last face takes its place, so that the rows stay one dense matrix."""
        place, last = self._places.pop(face), self._faces.pop()
        self._note("-", [face])
        if last is not face:
            self._faces[place], self._places[last] = last, place
            if self._guide.has_vectors:
                self._rows[place] = self._rows[len(self._faces)]

    def nearest(
        self, faces: Sequence[Face], count: int, ledger: Ledger
    ) -> list[list[tuple[Face, float]]]:
        """For each face, the closest few with their guide distances, closest first."""
        if not self._faces:
            return [[] for _ in faces]

        def compute() -> Any:
            rows = self._rows[: len(self._faces)]
            places, distances = self._guide.metric.nearest(self._guide.matrix(faces), rows, count)
            return [
                places.tolist(),
                distances.tolist() if self._guide.exact else rounded(distances),
            ]

        ledger.add(guide_distances=len(faces) * len(self._faces))
        places, distances = self._guide.derive(f"nearest {count} {self._history}", faces, compute)
        return [
            [(self._faces[place], distance) for place, distance in zip(*row, strict=True)]
            for row in zip(places, distances, strict=True)
        ]

    def _note(self, change: str, faces: Sequence[Face]) -> None:
        if not self._guide.exact:
            keys = [self._history, change, *(face.key for face in faces)]
            self._history = digest(" ".join(keys).encode())
