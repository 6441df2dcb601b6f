"""Finds the faces of photos and frames: from the stores, or else through a job."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from owca_plugin.errors import InputError
from owca_plugin.face import Embedding, Face, Retention, Track
from owca_plugin.inputs import origins
from owca_plugin.inputs.analysis import Analyst, Findings, Job, Spot, WholePicture
from owca_plugin.inputs.photo_store import PhotoKeys, PhotoStore
from owca_plugin.inputs.pictures import tiff
from owca_plugin.inputs.sources import Source
from owca_plugin.inputs.video.samples import Moment
from owca_plugin.oracle.stores.stores import Stores
from owca_plugin.plugins.contracts import Embedder, Provider
from owca_plugin.plugins.detection import Detector

SMALLEST_FACE = 24
"""Pixels along the longer side of the box. Tiny and blurred strangers look alike."""
LEAST_SHARPNESS = 0.075
"""About that of a face 20 pixels high, enlarged. Clear photos have 0.15 to 0.6."""


@dataclass(slots=True)
class Detections:
    """The faces of one photo, video frame or table."""

    source: Source
    faces: list[Face] = field(default_factory=list)
    moment: Moment | None = None
    problem: str | None = None
    key: str | None = None
    """Set while its faces are still to be found."""
    origin: origins.PictureOrigin | None = None
    page: int | None = None
    """From 1, in a TIFF that has several."""
    finish: Callable[[Any], None] | None = None
    """Set if the outcome of its job is to go here, and not to the finder."""
    is_saved: bool = False
    """True for a photo or video that is one of many in a file of embeddings."""
    tracks: list[Track] | None = None
    """For a saved video, the tracks that were followed through it."""
    is_withheld: Callable[[Face], bool] | None = None
    """Tells the faces of which no embedding may be stored."""


@dataclass
class Seen:
    """The photos that one run has read, so that a second copy costs nothing."""

    detections: dict[str, Detections] = field(default_factory=dict)
    first_files: dict[str, str] = field(default_factory=dict)


class Embeddings(Protocol):
    """A free embedder to run while a picture's pixels are at hand, and where its vectors go."""

    @property
    def provider(self) -> Embedder: ...

    def recall(self, face: Face) -> bool:
        """Whether the face has its vector, or can have it from a store."""

    def keep(self, face: Face, embedding: Embedding) -> None: ...


class FaceFinder:
    """Begins each scene from what is stored, and finishes it from the outcome of its job."""

    def __init__(
        self,
        provider: Provider,
        detector: Detector,
        embeddings: Sequence[Embeddings],
        stores: Stores,
        retention: Retention,
    ) -> None:
        self.analyst = Analyst(detector, tuple(each.provider for each in embeddings))
        self._embeddings, self._stores, self._retention = embeddings, stores, retention
        self.store = PhotoStore(stores, provider, detector, retention)
        self._is_prepared = False

    def begin_photo(
        self, source: Source, seen: Seen, is_withheld: Callable[[Face], bool] | None
    ) -> Iterator[tuple[Detections, Job | None]]:
        """The photo's scene. A TIFF with several pages has one for each, and an empty one last."""
        path = source.content if isinstance(source.content, Path) else None
        content = origins.read_file(path) if path else origins.snapshot(source.content)
        keys = self.keys_of(content, seen)
        starts = tiff.pages(content) if isinstance(content, bytes) else [None]
        for number, start in enumerate(starts, 1):
            page = number if len(starts) > 1 else None
            key = keys.first if start is None else f"{keys.first}@page{number}"
            scene = Detections(source, key=key, page=page, is_withheld=is_withheld)
            opened = partial(tiff.opening_at, content, start)
            if path:
                photo = origins.PhotoFile(path, keys.file, start, keys.pixels, keys.first, number)
                scene.origin = origins.Page(photo) if page else photo
            else:
                scene.origin = origins.InMemory(opened())
            is_twin = path and seen.detections.setdefault(key, scene) is not scene
            try:
                job = None if is_twin else self.job(scene, opened)
            except InputError as error:
                scene.problem, job = str(error), None
            yield scene, job
        if len(starts) > 1:
            yield Detections(source), None

    def keys_of(self, content: Any, seen: Seen) -> PhotoKeys:
        if isinstance(content, bytes):
            return self.store.keys_of(content, seen.first_files)
        return PhotoKeys(*[origins.key_of(content)] * 3)

    def job(self, scene: Detections, content: Callable[[], Any]) -> Job | None:
        """Fill the scene from the stores, and return the work that is left."""
        assert scene.key
        if scene.moment:
            stored = self.store.get(scene.key)
        else:
            stored = self.store.get_photo(
                scene.key, lambda: origins.picture_of(content()).longer_side
            )
        spots = None if stored is None else list(map(Spot.of, stored))
        return self.job_for(scene, spots, content)

    def job_for(
        self, scene: Detections, spots: list[Spot] | None, content: Callable[[], Any]
    ) -> Job | None:
        """The same, given what is stored of its detections."""
        if spots is not None:
            scene.faces = self._faces(scene, spots)
            # A tracker needs every face of a frame, but nothing needs a photo's withheld one.
            wanted = [f for f in scene.faces if scene.moment or f.retention is self._retention]
            if all(each.recall(face) for face in wanted for each in self._embeddings):
                return None
        if self._stores.may_compute:
            self.prepare()
        elif spots is None or self._embeddings[0].provider.stored:
            WholePicture().detect(origins.picture_of(content()))  # a damaged file has no entry
            self._stores.check_may_compute(f"the faces of {scene.source.name}")
        return Job(
            scene.source.name, content(), scene.moment is not None, spots, self.store.is_quick
        )

    def adopt(self, scene: Detections, findings: Findings) -> None:
        """Give the scene the faces that a job found, and count and store their embeddings."""
        scene.faces = self._faces(scene, findings.spots)
        for face, embeddings in zip(scene.faces, findings.embeddings, strict=True):
            for each, embedding in zip(self._embeddings, embeddings, strict=True):
                each.keep(face, embedding)

    def finish(self, scene: Detections, outcome: Any, seen: Seen) -> None:
        if finish := scene.finish:
            scene.finish = None
            finish(outcome)
            return
        if scene.key is None:
            return
        if isinstance(outcome, InputError):
            scene.faces, scene.problem = [], str(outcome)
        elif outcome:
            self.store.put_photo(scene.key, outcome.spots, is_large=outcome.is_large_photo)
            self.adopt(scene, outcome)
        elif (twin := seen.detections.get(scene.key, scene)) is not scene and not scene.faces:
            scene.problem = twin.problem
            scene.faces = [
                replace(
                    face,
                    id=_id(scene, n, len(twin.faces)),
                    source=scene.source.name,
                    origin=scene.origin,
                )
                for n, face in enumerate(twin.faces, 1)
            ]
        if isinstance(scene.origin, origins.InMemory):
            scene.faces = origins.as_cutouts(scene.origin, scene.faces)

    def _faces(self, scene: Detections, spots: list[Spot]) -> list[Face]:
        assert scene.key
        faces = []
        for number, (box, landmarks, sharpness) in enumerate(spots, 1):
            is_whole_photo = landmarks is None and "@" not in scene.key
            tiny = max(box[2] - box[0], box[3] - box[1]) < SMALLEST_FACE
            faces.append(
                Face(
                    id=_id(scene, number, len(spots)),
                    key=scene.key if is_whole_photo else origins.face_key(scene.key, box),
                    source=scene.source.name,
                    box=box if landmarks else None,
                    landmarks=landmarks,
                    time=scene.moment.time if scene.moment else None,
                    sharpness=sharpness,
                    poor=tiny or (landmarks is not None and sharpness < LEAST_SHARPNESS),
                    origin=scene.origin,
                    retention=self._retention,
                )
            )
        if not (is_withheld := scene.is_withheld):
            return faces
        return [replace(f, retention=Retention.NOTHING) if is_withheld(f) else f for f in faces]

    @property
    def is_replaying(self) -> bool:
        return not self._stores.may_compute

    def prepare(self) -> None:
        if not self._is_prepared:
            for component in (self.analyst.detector, *self.analyst.embedders):
                component.prepare()
            self._is_prepared = True


def sightings(scene: Detections) -> Iterator[Face]:
    """A frame's faces without pixels or vectors. One that is given again gets an id of its own."""
    assert scene.moment
    time = scene.moment.time
    numbers = itertools.count(1 + sum(face.time == time for face in scene.faces))
    for face in scene.faces:
        id = face.id if face.time == time else _id(scene, next(numbers), len(scene.faces))
        yield Face(id, face.key, face.source, box=face.box, time=time, poor=face.poor)


def _id(scene: Detections, number: int, count: int) -> str:
    when = f"@page{scene.page}" if scene.page else ""
    when = f"@{scene.moment.time:.3f}" if scene.moment else when
    return scene.source.name + when + (f"#{number}" if count > 1 else "")
