"""What a grouping is given before any distance: the user's choices, and constraints on tracks."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from owca_plugin.errors import UsageError, require_at_least
from owca_plugin.face import Ints
from owca_plugin.oracle.eq5_bound import DEFAULT_BLOCK_SIZE, check_block_size

RADIUS_SHARE = 0.75
"""R as a share of the same-person distance, unless it is given."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How to group. A wrong value is refused here, before anything is read or paid for."""

    threshold: float | None = None
    """The one that the user gave. Without it, the threshold follows the collection."""
    people: int | None = None
    """The number of people, if it is known."""
    best: int = 5
    """How many faces to choose for each person."""
    proximity: Literal["robust", "paper"] = "robust"
    solver: Literal["fast", "anneal"] = "fast"
    seed: int = 0
    radius: float | None = None
    """R, the radius of an area, as a distance."""
    sigma: float | None = None
    """σ for the paper's proximity, whose scale is not that of distances."""
    repulsion: bool = True
    """False puts Eq. 4 in place of Eq. 5, to show what repulsion adds."""
    mirrors: bool = False
    """Whether one person may be seen twice in a frame or photo."""
    block_size: int = DEFAULT_BLOCK_SIZE

    @property
    def is_literal(self) -> bool:
        """Whether it asks for the paper's proximity or its solver."""
        return (self.proximity, self.solver) != ("robust", "fast")

    def __post_init__(self) -> None:
        require_at_least(0, seed=self.seed, radius=self.radius, sigma=self.sigma)
        require_at_least(1, people=self.people, best=self.best)
        check_block_size(self.block_size)
        for name, choices in [("proximity", ("robust", "paper")), ("solver", ("fast", "anneal"))]:
            if getattr(self, name) not in choices:
                raise UsageError(f"{name} is {' or '.join(choices)}, not {getattr(self, name)!r}")
        if self.sigma is not None and self.proximity != "paper":
            raise UsageError("sigma belongs to the paper's proximity; set the threshold instead")


class Constraints(NamedTuple):
    """What is known of the tracks, which go by their numbers."""

    starts: Ints
    """The group that each track starts in: its own, or that of a known person's first face."""
    sound: Ints
    poor: Ints
    """These may only be attached to a group afterwards, so that they never join two people."""
    known: Ints
    """The tracks that came with a name."""
    marked: Ints
    marks: Ints
    """A mark for each of `marked`, such as its photo. Two tracks with one mark are two people."""

    @classmethod
    def none(cls, tracks: int) -> Constraints:
        everyone, nobody = np.arange(tracks), np.empty(0, int)
        return cls(everyone, everyone, nobody, nobody, nobody, nobody)

    def seen_together(self) -> Ints:
        """As a matrix of all pairs, for a small problem."""
        from scipy import sparse

        shape = len(self.starts), self.marks.max(initial=0) + 1
        seen = sparse.csr_array((np.ones(len(self.marks)), (self.marked, self.marks)), shape)
        return np.asarray((seen @ seen.T).toarray() > 0)
