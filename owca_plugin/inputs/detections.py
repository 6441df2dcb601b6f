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
from owca_plugin.inputs.analysis import Analyst, Findings, Job, Spot, WholePicture, stored_spots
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
    """Begins a picture's detections from the stores, and finishes them from its job's outcome."""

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
        """A photo's detections. A TIFF gives those of each page, and then empty ones."""
        path = source.content if isinstance(source.content, Path) else None
        content = origins.snapshot(source.content)
        keys = self.keys_of(content, seen)
        starts = tiff.pages(content) if isinstance(content, bytes) else [None]
        for number, start in enumerate(starts, 1):
            page = number if len(starts) > 1 else None
            key = keys.first if start is None else f"{keys.first}@page{number}"
            found = Detections(source, key=key, page=page, is_withheld=is_withheld)
            opened = partial(tiff.opening_at, content, start)
            if path:
                photo = origins.PhotoFile(path, keys.file, start, keys.pixels, keys.first, number)
                found.origin = origins.Page(photo) if page else photo
            else:
                found.origin = origins.InMemory(opened())
            is_twin = path and seen.detections.setdefault(key, found) is not found
            try:
                job = None if is_twin else self.job(found, opened)
            except InputError as error:
                found.problem, job = str(error), None
            yield found, job
        if len(starts) > 1:
            yield Detections(source), None

    def keys_of(self, content: Any, seen: Seen) -> PhotoKeys:
        if isinstance(content, bytes):
            return self.store.keys_of(content, seen.first_files)
        return PhotoKeys(*[origins.key_of(content)] * 3)

    def job(self, found: Detections, content: Callable[[], Any]) -> Job | None:
        """Fill in the faces from the stores, and return the work that is left."""
        assert found.key
        if found.moment:
            stored = self.store.get(found.key)
        else:
            stored = self.store.get_photo(
                found.key, lambda: origins.picture_of(content()).longer_side
            )
        return self.job_for(found, stored_spots(stored), content)

    def job_for(
        self, found: Detections, spots: list[Spot] | None, content: Callable[[], Any]
    ) -> Job | None:
        """The same, given what is stored of its detections."""
        if spots is not None:
            found.faces = self._faces(found, spots)
            # A tracker needs every face of a frame, but nothing needs a photo's withheld one.
            wanted = [f for f in found.faces if found.moment or f.retention is self._retention]
            if all(each.recall(face) for face in wanted for each in self._embeddings):
                return None
        if self._stores.may_compute:
            self.prepare()
        elif spots is None or self._embeddings[0].provider.stored:
            WholePicture().detect(origins.picture_of(content()))  # a damaged file has no entry
            self._stores.check_may_compute(f"the faces of {found.source.name}")
        is_frame, keeps_cutouts = found.moment is not None, origins.is_large_in_memory(found.origin)
        name, quick = found.source.name, self.store.is_quick
        return Job(name, content(), is_frame, spots, quick, keeps_cutouts)

    def adopt(self, found: Detections, findings: Findings) -> None:
        """Take the faces that a job found, and count and store their embeddings."""
        found.faces = self._faces(found, findings.spots)
        for face, embeddings in zip(found.faces, findings.embeddings, strict=True):
            for each, embedding in zip(self._embeddings, embeddings, strict=True):
                each.keep(face, embedding)

    def finish(self, found: Detections, outcome: Any, seen: Seen) -> None:
        if finish := found.finish:
            found.finish = None
            finish(outcome)
            return
        if found.key is None:
            return
        if isinstance(outcome, InputError):
            found.faces, found.problem = [], str(outcome)
        elif outcome:
            self.store.put_photo(found.key, outcome.spots, is_large=outcome.is_large_photo)
            self.adopt(found, outcome)
        elif (twin := seen.detections.get(found.key, found)) is not found and not found.faces:
            found.problem = twin.problem
            found.faces = [
                replace(
                    face,
                    id=_id(found, n, len(twin.faces)),
                    source=found.source.name,
                    origin=found.origin,
                )
                for n, face in enumerate(twin.faces, 1)
            ]
        if isinstance(found.origin, origins.InMemory):
            made = outcome.cutouts if isinstance(outcome, Findings) else ()
            quick = self.store.is_quick
            found.faces = origins.as_cutouts(found.origin, found.faces, made, quick=quick)

    def _faces(self, found: Detections, spots: list[Spot]) -> list[Face]:
        assert found.key
        faces = []
        for number, (box, landmarks, sharpness) in enumerate(spots, 1):
            is_whole_photo = landmarks is None and "@" not in found.key
            tiny = max(box[2] - box[0], box[3] - box[1]) < SMALLEST_FACE
            faces.append(
                Face(
                    id=_id(found, number, len(spots)),
                    key=found.key if is_whole_photo else origins.face_key(found.key, box),
                    source=found.source.name,
                    box=box if landmarks else None,
                    landmarks=landmarks,
                    time=found.moment.time if found.moment else None,
                    sharpness=sharpness,
                    poor=tiny or (landmarks is not None and sharpness < LEAST_SHARPNESS),
                    origin=found.origin,
                    retention=self._retention,
                )
            )
        if not (is_withheld := found.is_withheld):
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


def sightings(found: Detections) -> Iterator[Face]:
    """A frame's faces without pixels or vectors. One that is given again gets an id of its own."""
    assert found.moment
    time = found.moment.time
    numbers = itertools.count(1 + sum(face.time == time for face in found.faces))
    for face in found.faces:
        id = face.id if face.time == time else _id(found, next(numbers), len(found.faces))
        yield Face(id, face.key, face.source, box=face.box, time=time, poor=face.poor)


def _id(found: Detections, number: int, count: int) -> str:
    when = f"@page{found.page}" if found.page else ""
    when = f"@{found.moment.time:.3f}" if found.moment else when
    return found.source.name + when + (f"#{number}" if count > 1 else "")
