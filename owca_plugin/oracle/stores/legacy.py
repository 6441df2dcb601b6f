"""What earlier releases stored in another way, by the name of the provider."""

from __future__ import annotations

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
