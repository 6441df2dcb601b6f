"""The wording that the summary and the report share."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from owca_plugin.face import Face
    from owca_plugin.result import Result


def count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def what_was_trusted(result: Result) -> str:
    """One sentence on what `agreement` saved and what it guarantees, or none without it."""
    if result.agreement is None:
        return ""
    ledger, provider = result.ledger, result.provider
    if not ledger.trusted:
        return f"No match was taken on trust, so {provider} confirmed every one."
    return (
        f"Taking {count(ledger.trusted, 'sure match', 'sure matches')} on trust saved as many "
        f"comparisons, and with 95% confidence {provider} would confirm at least "
        f"{100 * result.agreement:g}% of all the matches "
        f"({count(ledger.spot_checks, 'spot check')}, "
        f"{count(ledger.disagreements, 'disagreement')})."
    )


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
