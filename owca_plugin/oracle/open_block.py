"""`oracle.block(faces)`: Eq. 5's bound for an algorithm of the user's own."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Self

from owca_plugin.errors import BoundExceeded, UsageError
from owca_plugin.face import Face
from owca_plugin.oracle.requests import Compare, ask, distance_or_error
from owca_plugin.run import Run


class OpenBlock:
    """One block that takes plain calls. It is bounded, counted and cached as owca's own are."""

    def __init__(self, run: Run, faces: Iterable[Face]) -> None:
        given = list(faces)
        if not given or not all(isinstance(face, Face) for face in given):
            raise UsageError("a block takes one or more of the faces that `load_faces` gives")
        self.faces = list(dict.fromkeys(given))
        """Each face once, since a face has one place however often it is given."""
        if len(self.faces) > run.block_size:
            raise BoundExceeded(
                f"a block of size {run.block_size} can't hold {len(self.faces)} faces: "
                "open a block for each part of them, or give a larger `block_size`"
            )
        self._run, self._is_open = run, True
        (self._block,) = run.place(self.faces)
        self.ledger = self._block.ledger
        """What this block has asked, what it may ask, and what that cost."""

    @property
    def remaining(self) -> int:
        """How many more distances it may ask for."""
        return self._block.remaining

    def compare(self, a: Face, b: Face) -> float:
        """The provider's distance. One of the faces may come from elsewhere, as a kept face does.

        Raises:
            BoundExceeded: The block has asked for all the distances that Eq. 5 allows it.
            NoFace, BudgetSpent: As for `Oracle.compare`.
        """
        if not self._is_open:
            raise UsageError("this block has ended, so it can ask for no more distances")
        if not (isinstance(a, Face) and isinstance(b, Face)):
            raise UsageError("a block compares the faces that `load_faces` gives")
        if a not in self.faces and b not in self.faces:
            raise UsageError(f"neither {a.id} nor {b.id} is in this block")
        (answer,) = self._run.drive(ask(Compare(self._block, [(a, b)])))
        return distance_or_error(answer)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._is_open = False
        self._run.finish_blocks()
