"""A provider's default distances."""

from __future__ import annotations

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Thresholds:
    """A provider's default distances, and the largest that a user may set in their place."""

    duplicate: float
    """Within this distance, one face can stand for another."""
    same_person: float
    """Within this distance, two faces are taken to be one person's."""
    max_duplicate: float = math.inf
    max_same_person: float = math.inf
    saturates: bool = False
    """True if most views of one person get nearly the best score. On the default `duplicate`,
    a face is then dropped only if the guide also takes it for a duplicate."""
    same_person_unguided: float | None = None
    """A stricter `same_person` for when no guide has to agree, and the provider decides alone."""
