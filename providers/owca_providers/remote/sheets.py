"""Many faces in one call, for a service that scores every face in the picture that it is sent.

The faces are laid out as tiles on one picture, a sheet. Every sheet has the same size, however
few tiles it holds, so that the service sees each face at one scale.
"""

from __future__ import annotations

import contextlib
import math
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from owca_plugin import Face, NoFace, Option
from owca_providers.remote.service import Service
from owca_providers.remote.upload import Limits, Upload

if TYPE_CHECKING:
    from PIL import Image

# The face in a tile is about 140 pixels wide. On a sheet of 1280x1024, Rekognition needs 50 of
# them, and CompreFace, which looks at half size, 40. With a power of two for its side, every tile
# lies alike on JPEG's blocks and on a detector's grids.
_COLUMNS, _ROWS, _TILE = 5, 4, 256
_SMALLEST_FACE = 0.25
"""As a share of the tile. A smaller face is a bystander, or too small to be scored on a sheet."""
_RIM = 0.05
"""As a share of the tile. A box that a service has cut back to the sheet has its centre this near
the edge, and that of a bystander whom a tile cuts in half may lie this far beyond it."""


class Found(NamedTuple):
    """A face that the service found, with its box in shares of the picture's width and height."""

    left: float
    top: float
    width: float
    height: float
    distance: float | None = None

    @property
    def off_centre(self) -> float:
        return math.hypot(self.left + self.width / 2 - 0.5, self.top + self.height / 2 - 0.5)

    @property
    def is_bystander(self) -> bool:
        """In a portrait, the subject is large and covers the centre."""
        across, down = self.left + self.width / 2 - 0.5, self.top + self.height / 2 - 0.5
        misses_centre = abs(across) > self.width / 2 or abs(down) > self.height / 2
        return misses_centre or max(self.width, self.height) < _SMALLEST_FACE


class Scores(NamedTuple):
    """A service's reply: the face that it took from the source, and those of the target."""

    source: Found | None
    targets: list[Found]


def _count(value: Any) -> int:
    if not str(value).isdecimal() or int(value) < 1:
        raise ValueError("it must be a whole number, 1 or more")
    return int(value)


class SheetService(Service):
    """A service that compares the face in a source picture with each face in a target picture."""

    limits: ClassVar[Limits]
    options: ClassVar[Mapping[str, Option]] = {
        **Service.options,
        "sheet": Option(
            _count,
            _COLUMNS * _ROWS,
            f"most faces to compare with another in one call; {_COLUMNS * _ROWS} fit",
            changes_answers=False,
        ),
    }

    @abstractmethod
    def score(self, source: Upload, target: Upload, *, is_sheet: bool) -> Scores:
        """Make one request. Raise `NoFace` if either picture is of no use to the service."""

    @property
    def faces_per_call(self) -> int:
        return min(int(self.settings["sheet"]), _COLUMNS * _ROWS)

    def compare(self, a: Face, b: Face) -> float:
        scores = self.score(self.limits.encode_face(a), self.limits.encode_face(b), is_sheet=False)
        subject = _subject(b, scores.targets)
        if not subject or _took_bystander(a, scores):
            lacking = {a: _took_bystander(a, scores), b: not subject}
            raise NoFace(faces=tuple(face for face in lacking if lacking[face]))
        return self.max_distance if subject.distance is None else subject.distance

    def compare_many(self, face: Face, others: Sequence[Face]) -> list[float | None]:
        source, sheet = self.limits.encode_face(face), self.limits.encode(_lay_out(others))
        try:
            scores = self.score(source, sheet, is_sheet=True)
        except NoFace:  # only asking pair by pair can tell which picture is at fault
            scores = Scores(None, [])
        is_doubtful = _took_bystander(face, scores) or _are_shifted(scores.targets, len(others))
        found = [] if is_doubtful else scores.targets
        subjects = [_subject(other, _on_tile(index, found)) for index, other in enumerate(others)]
        return [subject.distance if subject else None for subject in subjects]


def _took_bystander(face: Face, scores: Scores) -> bool:
    return bool(face.landmarks and scores.source and scores.source.is_bystander)


def _subject(face: Face, found: Iterable[Found]) -> Found | None:
    """The face that was asked about: the central one of a portrait, or a picture's largest."""
    if not face.landmarks:
        return max(found, key=lambda each: each.width * each.height, default=None)
    central = (each for each in found if not each.is_bystander)
    return min(central, key=lambda each: each.off_centre, default=None)


def _lay_out(faces: Sequence[Face]) -> Image.Image:
    from PIL import Image, ImageOps

    sheet = Image.new("RGB", (_COLUMNS * _TILE, _ROWS * _TILE))
    for index, face in enumerate(faces):
        row, column = divmod(index, _COLUMNS)
        with contextlib.suppress(NoFace):  # its file is gone, which asking for it alone reports
            tile = ImageOps.pad(face.cutout().portrait(), (_TILE, _TILE))
            sheet.paste(tile, (column * _TILE, row * _TILE))
    return sheet


def _are_shifted(found: Iterable[Found], tiles: int) -> bool:
    """Whether a box lies where no face was sent: on an empty tile, or off the sheet.

    The other boxes may then lie on their neighbours' tiles, so none of them can be trusted.
    """
    for each in found:
        width, height = each.width * _COLUMNS, each.height * _ROWS
        x, y = each.left * _COLUMNS + width / 2, each.top * _ROWS + height / 2
        if max(width, height) >= _SMALLEST_FACE and math.isfinite(x + y):
            is_on_sheet = _RIM < x < _COLUMNS - _RIM and _RIM < y < _ROWS - _RIM
            if not is_on_sheet or int(y - _RIM) * _COLUMNS + int(x - _RIM) >= tiles:
                return True
    return False


def _on_tile(index: int, found: Iterable[Found]) -> Iterable[Found]:
    """The faces that lie on one tile and are large enough, with their boxes in shares of it."""
    row, column = divmod(index, _COLUMNS)
    for each in found:
        left, top = each.left * _COLUMNS - column, each.top * _ROWS - row
        moved = Found(left, top, each.width * _COLUMNS, each.height * _ROWS, each.distance)
        # A box may overhang its tile a little, as around a tightly cropped face.
        if moved.off_centre < 0.5 and _SMALLEST_FACE <= max(moved.width, moved.height) <= 1.25:
            yield moved
