"""What earlier releases stored in another way, and when it still holds."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from owca_plugin.thresholds import Thresholds

MISTOOK_NO_FACE = {"rekognition"}
"""For these, owca 0.1.0 stored other faults as "no face". Such a verdict is asked for again."""

EDITION_NOTE = "edition of the defaults"
"""Before recordings held their thresholds, owca 0.2.0 noted a 2 here, and 0.1.0 nothing."""

THRESHOLDS_BY_EDITION = {
    ("compreface", 1): Thresholds(0.05, 0.25, 0.4, 0.49),
    ("compreface", 2): Thresholds(0.005, 0.019, 0.4, 0.49, saturates=True),
    ("rekognition", 1): Thresholds(0.01, 0.2, 0.2, 0.3),
    ("rekognition", 2): Thresholds(0.01, 0.2, 0.2, 0.3, saturates=True),
}

DETECTIONS_MARK = "\n"
"""Ends a photo's stored detections, unless owca 0.1.0 found them."""
_LONGEST_UNMARKED = 320


def detections_hold(stored: str, longer_side: Callable[[], int]) -> bool:
    """In owca 0.1.0's search one face could hide another, unless the photo was small."""
    return stored.endswith(DETECTIONS_MARK) or longer_side() <= _LONGEST_UNMARKED


def advice_on(pages: Mapping[str, Mapping[str, object]]) -> str:
    """What to add when a recording lacks an answer, unless it has notes that came with 0.3.0."""
    if pages.get("photos") or any("thresholds" in page for page in list(pages.values())):
        return ""
    return (
        ". If an owca before 0.3.0 made it, that is why: group, identify, watch and audit now "
        "ask about other pairs"
    )
