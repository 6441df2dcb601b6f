"""The heavy stage, pure and picklable so that any executor can run it: decode, detect, embed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from owca_plugin.errors import InputError
from owca_plugin.face import Box, Embedding, Face, Landmarks
from owca_plugin.inputs.origins import picture_of
from owca_plugin.plugins.answers import blaming, checked_embedding
from owca_plugin.plugins.contracts import Embedder
from owca_plugin.plugins.detection import Detection, Detector

if TYPE_CHECKING:
    from owca_plugin.imaging.picture import Picture


class Spot(NamedTuple):
    """A detection as it is stored. A whole picture taken as one face has no landmarks."""

    box: Box
    landmarks: Landmarks | None
    sharpness: float


class Job(NamedTuple):
    name: str
    content: Any
    is_frame: bool
    spots: list[Spot] | None
    """Given if a store had them, and only embeddings are lacking."""


class Findings(NamedTuple):
    spots: list[Spot]
    embeddings: list[list[Embedding]]
    """For each spot, one from each embedder."""


class WholePicture(Detector):
    """No detector: each picture is one face."""

    name = "none"

    def detect(self, picture: Picture) -> list[Detection]:
        picture.reduced(picture.working_factor)  # so that a damaged file shows before any call
        return [Detection((0, 0, *picture.size))]


@dataclass(frozen=True)
class Analyst:
    detector: Detector
    embedders: tuple[Embedder, ...]

    def __call__(self, jobs: Sequence[Job]) -> list[Findings | InputError]:
        outcomes: list[Findings | InputError] = []
        for job in jobs:
            try:
                picture = picture_of(job.content, is_frame=job.is_frame)
                outcomes.append(picture.use(partial(self._analyse, job=job)))
            except InputError as error:
                outcomes.append(error.with_traceback(None))
        return outcomes

    def _analyse(self, picture: Picture, job: Job) -> Findings:
        from owca_plugin.imaging.cutout import Cutout
        from owca_plugin.imaging.quality import sharpness

        findings = Findings([], [])
        for spot in self._detect(picture) if job.spots is None else job.spots:
            cutout = Cutout(picture, spot.landmarks)
            if spot.landmarks:
                spot = spot._replace(sharpness=round(sharpness(cutout.aligned()), 4))
            face = Face(job.name, "", job.name, None, spot.box, spot.landmarks, origin=cutout)
            findings.spots.append(spot)
            findings.embeddings.append([checked_embedding(e, face) for e in self.embedders])
        return findings

    def _detect(self, picture: Picture) -> list[Spot]:
        with blaming(self.detector):
            spots = [self._spot(found, *picture.size) for found in self.detector.detect(picture)]
        by_box = {spot.box: spot for spot in spots if _has_area(spot.box)}
        return [by_box[box] for box in sorted(by_box)]

    def _spot(self, detection: Detection, width: int, height: int) -> Spot:
        from owca_plugin.imaging.cutout import landmarks_within

        left, top, right, bottom = (round(float(edge)) for edge in detection.box)
        box = (max(left, 0), max(top, 0), min(right, width), min(bottom, height))
        if isinstance(self.detector, WholePicture):
            return Spot(box, None, 0.0)
        points = detection.landmarks
        points = landmarks_within(detection.box) if points is None else points
        # Rounded before use, so that a stored spot gives the very same crop.
        return Spot(box, tuple(round(float(value), 2) for value in points), 0.0)


def _has_area(box: Box) -> bool:
    left, top, right, bottom = box
    return left < right and top < bottom
