"""Blocks of faces, each with its share of the OWCA paper's bound on distances (Eq. 5)."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from owca_plugin.errors import BoundExceeded, UsageError
from owca_plugin.face import Face
from owca_plugin.oracle.ledger import Ledger
from owca_plugin.thresholds import Thresholds

Pair: TypeAlias = tuple[Face, Face]

DEFAULT_BLOCK_SIZE = 20
LARGEST_BLOCK_SIZE = 2000
"""A block is planned on a matrix of all its pairs, so its memory grows with the square."""


def check_block_size(size: int) -> None:
    if not 2 <= size <= LARGEST_BLOCK_SIZE:
        raise UsageError(
            f"the block size must be 2 or more and at most {LARGEST_BLOCK_SIZE:,}, not {size}"
        )


def eq5_bound(faces: int, block_size: int) -> int:
    """OWCA's Eq. 5, rounded down: (B - 1)(B + 2) / 2 · c / B."""
    return (block_size - 1) * (block_size + 2) * faces // (2 * block_size)


def run_bound(faces: int, block_size: int) -> int:
    """The sum of the bounds of all the blocks that so many faces fill."""
    full, rest = divmod(faces, block_size)
    return full * eq5_bound(block_size, block_size) + eq5_bound(rest, block_size)


@dataclass(frozen=True)
class Guide:
    """The model that ranks candidates for free. It proposes, and never decides."""

    name: str
    thresholds: Thresholds | None
    is_provider: bool
    """True if the provider is its own guide, so that a ranking foretells the oracle's answers."""


@dataclass(frozen=True)
class OracleTraits:
    """All that an algorithm knows of the oracle: nothing of its cache, clock or budget."""

    guide: Guide | None
    thresholds: Thresholds | None
    """The provider's defaults."""
    faces_per_call: int
    """Up to this many pairs of one round cost a single call, if they share a face."""
    pays_per_face: bool
    """True for a paid embedder, whose calls are the faces that it is shown and not the pairs."""
    block_size: int
    ledger: Ledger
    on_finished: Callable[[Block], None]

    @property
    def is_own_guide(self) -> bool:
        """Whether the provider ranks for itself, so that a ranking foretells its answers."""
        return bool(self.guide and self.guide.is_provider)

    @property
    def pays_to_rank(self) -> bool:
        """A paid embedder that is its own guide is paid when the faces are ranked."""
        return self.pays_per_face and self.is_own_guide

    @property
    def pays_when_comparing(self) -> bool:
        """Any other paid embedder is paid for a face when that is first compared."""
        return self.pays_per_face and not self.is_own_guide

    def cut(self, faces: Sequence[Face]) -> list[Block]:
        """The blocks that these faces fill, in order."""
        size = self.block_size
        return [Block(self, faces[start : start + size]) for start in range(0, len(faces), size)]


class Block:
    """Up to B faces or tracks that are decided together, and share one bound and one ledger.

    Every request names a block, and the oracle refuses one that would pass the block's bound. An
    empty block can ask for no distance, and only counts the free work that is done in its name.
    """

    def __init__(self, traits: OracleTraits, faces: Sequence[Face] = ()) -> None:
        self.traits = traits
        self.faces: list[Face] = []
        self.ledger = Ledger(parent=traits.ledger)
        self._paid_faces: set[str] = set()
        self._is_finished = False
        self.admit(faces, len(faces))

    @property
    def remaining(self) -> int:
        """How many more distances it may ask for."""
        return self.ledger.bound - self.ledger.asked

    def admit(self, faces: Sequence[Face], places: int) -> None:
        """Take in more faces. They fill so many of the block's places: one, if they are a track."""
        filled, size = self.ledger.faces + places, self.traits.block_size
        if filled > size:
            raise BoundExceeded(f"a block of size {size} can't hold {filled} faces or tracks")
        self.faces += faces
        self.ledger.add(faces=places, bound=eq5_bound(filled, size) - self.ledger.bound)
        self._is_finished = False

    def affordable(self, pairs: Sequence[Pair]) -> int:
        """How many of these pairs, from the first, it may still ask for."""
        if self.traits.pays_when_comparing:
            paid = set(self._paid_faces)
            for count, (a, b) in enumerate(pairs[: self.remaining]):
                paid |= {a.key, b.key}
                if len(paid) > self.ledger.bound:
                    return count
        return min(len(pairs), self.remaining)

    def charge_pairs(self, pairs: Sequence[Pair]) -> None:
        """The oracle calls this before it looks for an answer, so the cache changes nothing."""
        if len(pairs) > self.remaining:
            raise self._exceeded(f"{self.ledger.asked + len(pairs)} distances")
        if self.traits.pays_when_comparing:
            self.charge_faces(face for pair in pairs for face in pair)
        self.ledger.add(asked=len(pairs))

    def charge_faces(self, faces: Iterable[Face]) -> None:
        """The same, for the faces that a paid embedder is about to be shown."""
        paid = self._paid_faces | {face.key for face in faces}
        if len(paid) > self.ledger.bound:
            raise self._exceeded(f"{len(paid)} paid embeddings")
        self._paid_faces = paid

    def finish(self) -> None:
        """Tell the plugins, once, that the block is decided."""
        if not self._is_finished:
            self._is_finished = True
            self.traits.on_finished(self)

    def _exceeded(self, wanted: str) -> BoundExceeded:
        return BoundExceeded(
            f"a block of {self.ledger.faces} asked for {wanted}, "
            f"and Eq. 5 allows {self.ledger.bound}"
        )
