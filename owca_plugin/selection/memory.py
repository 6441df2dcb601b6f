"""The faces worth matching against, in bounded memory."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Sequence

from owca_plugin.face import Face
from owca_plugin.oracle.guide import Guide, Index
from owca_plugin.oracle.ledger import Ledger


class Memory:
    """When it is full, the face that has gone longest without a match is forgotten."""

    def __init__(self, guide: Guide, capacity: int) -> None:
        self._capacity = capacity
        self._index = Index(guide)
        self._by_use: OrderedDict[Face, None] = OrderedDict()

    def nearest(
        self, faces: Sequence[Face], count: int, ledger: Ledger
    ) -> list[list[tuple[Face, float]]]:
        return self._index.nearest(faces, count, ledger)

    def remember(self, faces: Sequence[Face]) -> list[Face]:
        """Add faces, and return those that were forgotten to make room."""
        faces = [face for face in faces if face not in self._by_use]
        self._index.add(faces)
        self._by_use.update(dict.fromkeys(faces))
        forgotten = []
        while len(self._by_use) > self._capacity:
            forgotten.append(next(iter(self._by_use)))
            self.forget(forgotten[-1])
        return forgotten

    def use(self, face: Face) -> None:
        if face in self._by_use:
            self._by_use.move_to_end(face)

    def forget(self, face: Face) -> None:
        if face in self._by_use:
            del self._by_use[face]
            self._index.remove(face)
