"""A block of faces, which owns its bound and its counts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from owca_plugin.errors import BoundExceeded
from owca_plugin.face import Face
from owca_plugin.oracle.ledger import Ledger
from owca_plugin.plugins.registry import registry

Pair: TypeAlias = tuple[Face, Face]
Question: TypeAlias = tuple["Block", Sequence[Pair]]

DEFAULT_BLOCK_SIZE = 20


def eq5_bound(faces: int, block_size: int) -> int:
    """OWCA's Eq. 5, rounded down: (B - 1)(B + 2) / 2 · c / B."""
    return (block_size - 1) * (block_size + 2) * faces // (2 * block_size)


def run_bound(faces: int, block_size: int) -> int:
    """The sum of the bounds of all blocks."""
    full, rest = divmod(faces, block_size)
    return full * eq5_bound(block_size, block_size) + eq5_bound(rest, block_size)


class Block:
    def __init__(
        self,
        faces: Sequence[Face],
        ledger: Ledger,
        measure: Callable[[Sequence[Question]], list[list[float]]],
    ) -> None:
        self.faces = faces
        self.ledger = ledger
        self.faceless: dict[str, str] = {}
        """The keys of faces that the provider found no face in, with the reason."""
        self._measure = measure

    @property
    def remaining(self) -> int:
        return self.ledger.bound - self.ledger.asked

    def distances(self, pairs: Sequence[Pair]) -> list[float]:
        """One round of distances. A pair with a faceless picture is infinitely far apart."""
        return self._measure([(self, pairs)])[0]

    def charge(self, count: int) -> None:
        if count > self.remaining:
            raise BoundExceeded(
                f"a block of {self.ledger.faces} asked for {self.ledger.asked + count} distances, "
                f"and Eq. 5 allows {self.ledger.bound}"
            )
        self.ledger.add(asked=count)

    def finish(self) -> None:
        registry().notify("owca_block_finished", block=self)
