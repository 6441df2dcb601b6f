"""Blocks of faces, each with its share of the OWCA paper's bound on distances (Eq. 5)."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from owca_plugin.errors import BoundExceeded, UsageError
from owca_plugin.face import Face
from owca_plugin.oracle.ledger import Ledger
from owca_plugin.oracle.traits import OracleTraits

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


@dataclass
class Unanswered:
    """What the oracle couldn't answer. It notes this itself, so that no algorithm has to."""

    unusable: dict[str, str] = field(default_factory=dict)
    """The keys of the faces that the provider can't see, each with the reason."""
    stopped: set[Face] = field(default_factory=set)
    """The faces that a spent cap kept from being embedded or compared."""
    cap: str | None = None
    """Which cap that was."""


class Block:
    """Up to B faces or tracks that are decided together, and share one bound and one ledger.

    Every request names a block, and the oracle refuses one that would pass the block's bound. An
    empty block can ask for no distance, and only counts the free work that is done in its name.
    Only a `Run` makes and fills blocks.
    """

    def __init__(
        self,
        traits: OracleTraits,
        ledger: Ledger,
        unanswered: Unanswered,
        on_finished: Callable[[Block], None],
    ) -> None:
        self.traits, self.ledger, self.unanswered = traits, ledger, unanswered
        self.faces: list[Face] = []
        self._on_finished = on_finished
        self._paid_faces: set[str] = set()
        self._is_finished = False

    @property
    def remaining(self) -> int:
        """How many more distances it may ask for."""
        return self.ledger.bound - self.ledger.asked

    def sees(self, face: Face) -> bool:
        """False once the provider has turned out to see no face in it."""
        return face.key not in self.unanswered.unusable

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
            self._on_finished(self)

    def _admit(self, faces: Sequence[Face], places: int) -> None:
        """Take in more faces. They fill so many of the block's places: one, if they are a track."""
        bound = eq5_bound(self.ledger.faces + places, self.traits.block_size)
        self.faces += faces
        self.ledger.add(faces=places, bound=bound - self.ledger.bound)
        self._is_finished = False

    def _exceeded(self, wanted: str) -> BoundExceeded:
        return BoundExceeded(
            f"a block of {self.ledger.faces} asked for {wanted}, "
            f"and Eq. 5 allows {self.ledger.bound}"
        )
