"""The heavy stage, pure and picklable so that any executor can run it: decode, detect, embed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from owca_plugin.boxes import area
from owca_plugin.errors import InputError
from owca_plugin.face import Box, Embedding, Face, Landmarks
from owca_plugin.inputs.origins import byte_size, picture_of
from owca_plugin.plugins.answers import blaming, checked_embedding
from owca_plugin.plugins.concurrency import THREAD_SAFE, call_slot
from owca_plugin.plugins.contracts import Embedder
from owca_plugin.plugins.detection import Detection, Detector

if TYPE_CHECKING:
    from owca_plugin.inputs.pictures.cutout import Cutout
    from owca_plugin.inputs.pictures.picture import Picture


class Spot(NamedTuple):
    """A detection as it is stored. A whole picture taken as one face has no landmarks."""

    box: Box
    landmarks: Landmarks | None
    sharpness: float


def stored_spots(stored: Any) -> list[Spot] | None:
    """The spots of a stored list, or None if it is missing or damaged, to be found again."""
    try:
        spots = [
            Spot(tuple(box), landmarks and tuple(map(float, landmarks)), float(sharpness))
            for box, landmarks, sharpness in stored
        ]
    except (TypeError, ValueError):
        return None
    is_sound = all(
        list(map(type, box)) == [int] * 4 and (landmarks is None or len(landmarks) == 10)
        for box, landmarks, _ in spots
    )
    return spots if is_sound and isinstance(stored, list) else None


class Work(Protocol):
    """Something for a worker to do."""

    @property
    def size(self) -> int:
        """The bytes that it holds."""

    def run(self, analyst: Analyst) -> Any: ...


class Job(NamedTuple):
    """The faces of one picture."""

    name: str
    content: Any
    is_frame: bool
    spots: list[Spot] | None
    """Given if a store had them, and only embeddings are lacking."""
    quick: bool = False
    """Whether a large photo gets the quick search, which gives slightly other boxes."""
    keeps_cutouts: bool = False
    """Whether to send the faces' pixels back, which saves decoding the picture again."""

    @property
    def size(self) -> int:
        return byte_size(self.content)

    def run(self, analyst: Analyst) -> Findings:
        def analyse(picture: Picture) -> Findings:
            spots = analyst.detect(picture) if self.spots is None else self.spots
            findings, kept = Findings([], [], picture.is_large_photo), []
            for spot in spots:
                analyst.examine(self.name, spot, cutout := cut_out(picture, spot), findings)
                if self.keeps_cutouts:
                    kept.append(cutout)
            return findings._replace(cutouts=kept)

        return picture_of(self.content, is_frame=self.is_frame, quick=self.quick).use(analyse)


class Findings(NamedTuple):
    """The faces that a job found in one picture."""

    spots: list[Spot]
    embeddings: list[list[Embedding]]
    """For each spot, one from each embedder."""
    is_large_photo: bool = False
    cutouts: Sequence[Cutout] = ()


class WholePicture(Detector):
    """No detector: each picture is one face."""

    name = "none"
    concurrency = THREAD_SAFE

    def detect(self, picture: Picture) -> list[Detection]:
        picture.reduced(picture.working_factor)  # so that a damaged file shows before any call
        return [Detection((0, 0, *picture.size))]


@dataclass(frozen=True)
class Analyst:
    """The detector and the free embedders, as a worker gets them to run jobs with."""

    detector: Detector
    embedders: tuple[Embedder, ...]

    def __call__(self, jobs: Sequence[Work]) -> list[Any]:
        """Each job's outcome, or the `InputError` that it raised."""
        outcomes = []
        for job in jobs:
            try:
                outcomes.append(job.run(self))
            except InputError as error:
                outcomes.append(error.with_traceback(None))
        return outcomes

    def examine(self, name: str, spot: Spot, cutout: Cutout, findings: Findings) -> None:
        """Measure and embed one face, and add it to the findings."""
        from owca_plugin.inputs.pictures.quality import sharpness

        if spot.landmarks:
            spot = spot._replace(sharpness=round(sharpness(cutout.aligned()), 4))
        face = Face(name, "", name, None, spot.box, spot.landmarks, origin=cutout)
        findings.spots.append(spot)
        findings.embeddings.append([_embed(embedder, face) for embedder in self.embedders])

    def detect(self, picture: Picture) -> list[Spot]:
        with call_slot(self.detector), blaming(self.detector):
            spots = [self._spot(found, *picture.size) for found in self.detector.detect(picture)]
        by_box = {spot.box: spot for spot in spots if area(spot.box)}
        return [by_box[box] for box in sorted(by_box)]

    def _spot(self, detection: Detection, width: int, height: int) -> Spot:
        from owca_plugin.inputs.pictures.cutout import landmarks_within

        left, top, right, bottom = (round(float(edge)) for edge in detection.box)
        box = (max(left, 0), max(top, 0), min(right, width), min(bottom, height))
        if isinstance(self.detector, WholePicture):
            return Spot(box, None, 0.0)
        points = detection.landmarks
        points = landmarks_within(detection.box) if points is None else points
        # Rounded before use, so that a stored spot gives the very same crop.
        return Spot(box, tuple(round(float(value), 2) for value in points), 0.0)


def _embed(embedder: Embedder, face: Face) -> Embedding:
    with call_slot(embedder):
        return checked_embedding(embedder, face)


def cut_out(picture: Picture, spot: Spot) -> Cutout:
    from owca_plugin.inputs.pictures.cutout import Cutout

    return Cutout(picture, spot.landmarks)
