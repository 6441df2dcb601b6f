"""The base class of detectors."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from owca_plugin.plugins.contracts import Component

if TYPE_CHECKING:
    from owca_plugin.inputs.pictures.picture import Picture


@dataclass(frozen=True)
class Detection:
    """One face that a detector found."""

    box: Sequence[float]
    """Left, top, right and bottom, in the picture's pixels."""
    landmarks: Sequence[float] | None = None
    """x and y of the eyes, the nose tip and the mouth's corners, left one first."""


class Detector(Component):
    """Finds the faces in a picture. Subclass it, and register the class through a plugin."""

    concurrency: int = 1
    """How many calls of `detect` may run at once. Raise it if they share no state."""
    has_quick_search = False
    """Whether it searches a large photo from the one decode at `picture.quick_factor`."""

    @abstractmethod
    def detect(self, picture: Picture) -> list[Detection]:
        """Every face in the picture."""
