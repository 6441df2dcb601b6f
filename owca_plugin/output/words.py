"""The wording that the summary and the report share."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from owca_plugin.face import Face


def count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def what_was_read(faces: Iterable[Face]) -> str:
    """As in "12 photos and 1 video"."""
    photos: set[str] = set()
    videos: set[str] = set()
    rows = 0
    for face in faces:
        if face.vector is not None and not face.box:
            rows += 1
        else:
            (photos if face.time is None else videos).add(face.source)
    kinds = {"photo": len(photos), "video": len(videos), "row": rows}
    return " and ".join(count(number, kind) for kind, number in kinds.items() if number)
