"""The detectors YuNet and SCRFD: each one's input and output format."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from numpy.typing import NDArray

from owca_plugin import Detection, Detector
from owca_plugin.face import Floats, Ints
from owca_providers.local.candidates import NO_FACES
from owca_providers.local.engine import Network, to_planes
from owca_providers.local.search import SEARCH_VERSION, FaceSearch, Traits
from owca_providers.local.weights import SCRFD, YUNET

if TYPE_CHECKING:
    from owca_plugin.inputs.pictures.picture import Picture

_STRIDES = (8, 16, 32)


class GridDetector(Network, Detector):
    """A network that scores each cell of three grids, at any size that is a multiple of 32."""

    any_size = True
    has_quick_search = True
    traits: ClassVar[Traits]

    def version(self) -> str:
        return f"{super().version()}/{SEARCH_VERSION}"

    def detect(self, picture: Picture) -> list[Detection]:
        found = FaceSearch(picture, self.candidates, self.traits).run()
        return [Detection(row[1:5].tolist(), row[5:].tolist()) for row in found]

    @abstractmethod
    def candidates(self, rgb: NDArray[np.uint8], least: float) -> Floats:
        """A row for each cell that scores at least `least`: score, box, landmarks."""


class YuNet(GridDetector):
    """YuNet 2023mar (MIT)."""

    name = "yunet"
    weights = YUNET
    traits = Traits(
        weak=0.001,
        recheck=0.01,
        enlarged=0.65,
        candidate=0.35,
        face=0.8,
        firm=0.88,
        sure=0.905,
        upright=0.915,
        overlap=0.3,
        stretches=False,
        quick_crops=144,
    )

    def candidates(self, rgb: NDArray[np.uint8], least: float) -> Floats:
        outputs = self.run(to_planes(rgb[..., ::-1]))
        rows = []
        for level, stride in enumerate(_STRIDES):
            is_face, is_object, boxes, points = (output[0] for output in outputs[level::3])
            scores = np.sqrt(is_face * is_object).ravel()
            hits = np.flatnonzero(scores >= least)
            if len(hits):
                cells = _cells(hits, rgb.shape[1] // stride)
                centres, halves = cells + boxes[hits, :2], np.exp(boxes[hits, 2:]) / 2
                shapes = [centres - halves, centres + halves, points[hits] + np.tile(cells, 5)]
                rows.append(np.column_stack([scores[hits], np.hstack(shapes) * stride]))
        return np.vstack(rows or [NO_FACES])


class Scrfd(GridDetector):
    """SCRFD-500M from InsightFace's buffalo_s (non-commercial research only)."""

    name = "scrfd"
    weights = SCRFD
    traits = Traits(
        weak=0.012,
        recheck=0.05,
        enlarged=0.45,
        candidate=0.2,
        face=0.5,
        firm=0.7,
        sure=0.79,
        upright=0,
        overlap=0.4,
        stretches=True,
        quick_crops=64,
    )

    def candidates(self, rgb: NDArray[np.uint8], least: float) -> Floats:
        planes = to_planes(rgb)
        planes -= 127.5
        planes /= 128
        outputs = self.run(planes)
        rows = []
        for level, stride in enumerate(_STRIDES):
            scores, edges, points = outputs[level::3]
            hits = np.flatnonzero(scores >= least)
            if len(hits):
                cells = _cells(hits // 2, rgb.shape[1] // stride)  # two anchors a cell
                corners = [cells - edges[hits, :2], cells + edges[hits, 2:]]
                shapes = [*corners, points[hits] + np.tile(cells, 5)]
                rows.append(np.hstack([scores[hits], np.hstack(shapes) * stride]))
        return np.vstack(rows or [NO_FACES])


def _cells(indices: Ints, columns: int) -> Ints:
    return np.column_stack(np.divmod(indices, columns)[::-1])
