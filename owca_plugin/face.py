"""The things that algorithms work on: faces and tracks."""

from __future__ import annotations

import hashlib
import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from owca_plugin.errors import FaceGone, InputError, UsageError
from owca_plugin.oracle.ledger import Ledger

if TYPE_CHECKING:
    from io import BufferedReader, FileIO

    from PIL import Image

Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Box: TypeAlias = tuple[int, int, int, int]
"""Left, top, right and bottom, in pixels of the upright picture."""
Landmarks: TypeAlias = tuple[float, ...]
"""x and y of five points: the eyes, the nose tip and the mouth's corners, left one first."""

T = TypeVar("T")
KEY_LENGTH = 32


def digest(data: bytes | memoryview) -> str:
    """The 128-bit content hash from which keys and fingerprints are made."""
    return hashlib.sha256(data).hexdigest()[:KEY_LENGTH]


def file_digest(file: BufferedReader | FileIO) -> str:
    """The same hash of the rest of an open file, which is read a piece at a time."""
    return hashlib.file_digest(file, "sha256").hexdigest()[:KEY_LENGTH]


class FacePixels(Protocol):
    """One face's pixels, as a provider gets them."""

    def aligned(self) -> NDArray[np.uint8]:
        """The 112x112 RGB crop that recognisers take."""

    def portrait(self) -> Image.Image:
        """The face upright with a margin, for a service that has its own detector."""


class Origin(Protocol):
    """Where a face's pixels can be had."""

    def cutout(self, landmarks: Landmarks | None) -> FacePixels: ...


class Embedding(NamedTuple):
    """One provider's vector for one face. It is empty if the provider saw no face."""

    vector: Floats
    trusted: bool
    seconds: float = 0.0
    """How long it took to compute."""


class Retention(Enum):
    """What the cache may hold about a face."""

    EVERYTHING = "its box, its embeddings and its distances"
    DISTANCES = "only the distances that were paid for"
    NOTHING = "nothing"


@dataclass(frozen=True, slots=True, weakref_slot=True, eq=False)
class Face:
    """A face in a picture or video frame, or a row of a table. It holds no pixels itself."""

    id: str
    """Unique within one run."""
    key: str = field(repr=False)
    """A hash of the source's bytes, the frame and the box. Equal keys mean the same face."""
    source: str = field(repr=False)
    vector: Floats | None = field(default=None, repr=False)
    """A table row's values."""
    box: Box | None = None
    landmarks: Landmarks | None = field(default=None, repr=False)
    time: float | None = None
    """Seconds into a video."""
    sharpness: float = field(default=0.0, repr=False)
    poor: bool = False
    """Too small or blurred to trust."""
    trusted: bool = field(default=True, repr=False)
    """False for a saved embedding that its model found too weak to match on."""
    origin: Origin | None = field(default=None, repr=False)
    retention: Retention = field(default=Retention.EVERYTHING, repr=False)
    embeddings: dict[str, Embedding] = field(default_factory=dict, repr=False)
    """A memo of the vectors that have been made for it, by their provider's fingerprint."""

    @property
    def size(self) -> int:
        """Pixels along the longer side of the box, or 0 without one."""
        return max(self.box[2] - self.box[0], self.box[3] - self.box[1]) if self.box else 0

    @property
    def area(self) -> int:
        """Pixels in the box, or 0 without one."""
        return (self.box[2] - self.box[0]) * (self.box[3] - self.box[1]) if self.box else 0

    @property
    def folder(self) -> str:
        """The folder of its source, or "" at the top of the input."""
        return self.source.rpartition("/")[0]

    @property
    def turned(self) -> float:
        """0 for a face that looks at the camera, and 0.5 when its nose is in line with an eye."""
        if not self.landmarks:
            return 0.0
        left, right, nose = (complex(*self.landmarks[i : i + 2]) for i in (0, 2, 4))
        return abs(((nose - left) / (right - left or 1)).real - 0.5)

    @property
    def quality(self) -> float:
        """From 0 to 1: higher for a face that is large, sharp and turned to the camera."""
        if not self.landmarks:
            return 0.01 if self.poor else 1.0
        detail = min(1, self.size / 160) * min(1, self.sharpness / 0.4)
        return math.sqrt(detail) / (1 + 2 * self.turned) * (0.01 if self.poor else 1)

    def cutout(self) -> FacePixels:
        """Load this face's pixels."""
        if self.origin is None:
            raise UsageError(
                f"{self.id} is a row of numbers, not a picture: use the provider cosine for "
                "embeddings, or euclidean for points"
            )
        try:
            return self.origin.cutout(self.landmarks)
        except InputError as error:
            raise FaceGone(str(error), faces=(self,)) from None


@dataclass(slots=True, eq=False)
class Track:
    """Faces known to show one person: a stretch of video, a folder, or one face of a photo."""

    id: str
    source: str
    faces: list[Face]
    """Its faces in order. A long video track keeps the best of each stretch."""
    length: int = 0
    """How many faces it had before that thinning."""
    start: float | None = None
    end: float | None = None
    seen_with: tuple[Hashable, ...] = field(default=(), repr=False)
    """A mark for each photo or frame that it shares. Tracks with the same mark are two people."""
    sightings: list[Face] = field(default_factory=list, repr=False)
    """For a track of a video, where it was in every frame. These faces have no pixels."""

    def __post_init__(self) -> None:
        if not self.faces:
            raise UsageError(f"the track {self.id} has no face")
        self.length = self.length or len(self.faces)


def faces_of(items: Iterable[Face | Track]) -> list[Face]:
    """The faces, with each track's own in its place."""
    faces: list[Face] = []
    for item in items:
        if isinstance(item, Track):
            faces += item.faces
        else:
            faces.append(item)
    return faces


def renamings(names: Sequence[str]) -> Iterator[tuple[int, str]]:
    """The index of each name that an earlier one repeats, with a suffixed name that is free."""
    taken = set(names)
    if len(taken) == len(names):
        return
    uses: Counter[str] = Counter()
    for index, name in enumerate(names):
        uses[name] += 1
        if uses[name] > 1:
            while (renamed := f"{name}~{uses[name]}") in taken:
                uses[name] += 1
            yield index, renamed


class Skipped(NamedTuple):
    """An input that gave no face, and why."""

    source: str
    reason: str


class Loaded(list[T], Generic[T]):
    """A list of faces or tracks that also knows what was left out."""

    def __init__(self, items: Iterable[T] = ()) -> None:
        super().__init__(items)
        self.skipped: list[Skipped] = []
        self.ignored = 0
        """Files and folders that aren't pictures or videos, and weren't read."""
        self.ledger = Ledger()
        """The free work that reading took: embeddings, and the tracker's distances."""
