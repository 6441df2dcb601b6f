"""What the stand-ins for face services share: finding and scoring the faces that they are sent."""

from __future__ import annotations

import io
from abc import abstractmethod
from dataclasses import dataclass

from cachetools import LRUCache
from PIL import Image

from owca_plugin.face import Box, Face, digest
from owca_plugin.oracle.oracle import Oracle, ProviderLike
from owca_plugin.testing.server import StandIn

_REMEMBERED_FACES = 5_000


@dataclass(eq=False)
class FaceService(StandIn):
    """A stand-in that really detects and compares faces.

    Args:
        scorer: The `Oracle` that does so, or a provider to make one of.
    """

    scorer: Oracle | ProviderLike = "sface"

    def __post_init__(self) -> None:
        # A stand-in's own work belongs in neither the user's cache nor a test's recording.
        given = self.scorer
        self.oracle = (
            given if isinstance(given, Oracle) else Oracle(given, cache=False, replay=False)
        )
        self.oracle.stores.follows_the_environment = False
        self._seen: LRUCache[str, list[Face]] = LRUCache(_REMEMBERED_FACES, lambda v: len(v) + 1)
        super().__post_init__()

    @property
    @abstractmethod
    def environment(self) -> dict[str, str]:
        """The variables that point the service's provider here."""

    def faces_in(self, picture: bytes) -> list[Face]:
        """The picture's faces, largest first."""
        key = digest(picture)
        with self._lock:
            faces = self._seen.get(key)
        if faces is None:
            faces = sorted(self.oracle.reader.faces_in(picture, key), key=lambda face: -face.area)
            with self._lock:
                self._seen[key] = faces
        return faces


def box_of(face: Face) -> Box:
    return face.box or (0, 0, 0, 0)


def size_of(picture: bytes) -> tuple[int, int] | None:
    """The width and height of a whole JPEG or PNG file, or None for anything else."""
    try:
        image = Image.open(io.BytesIO(picture), formats=["JPEG", "PNG"])
        image.load()
    except (OSError, ValueError):
        return None
    return image.size
