"""Turns sources into faces, decoding only what the stores don't already know."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Sized
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from owca_plugin.errors import InputError, NoFace, UsageError, require_at_least
from owca_plugin.face import Face, Loaded, Skipped, Track, digest, renamings
from owca_plugin.files import PathLike
from owca_plugin.inputs import origins
from owca_plugin.inputs.analysis import Analyst, Findings, Job, Spot, WholePicture
from owca_plugin.inputs.pipeline import core_count, run_in_order
from owca_plugin.inputs.rows import face_of_row, faces_of_table
from owca_plugin.inputs.sources import Source, list_sources, source_of
from owca_plugin.inputs.video import Moment, sample_frames
from owca_plugin.plugins.contracts import Detector, Provider
from owca_plugin.stores.embeddings import Embeddings
from owca_plugin.stores.shelf import Shelf
from owca_plugin.stores.stores import Stores

NO_FACE = "no face found"
SMALLEST_FACE = 24
"""Pixels along the longer side of the box. Tiny and blurred strangers look alike."""
LEAST_SHARPNESS = 0.075
"""About that of a face 20 pixels high, enlarged. Clear photos have 0.15 to 0.6."""


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How to read the inputs."""

    fps: float = 5.0
    workers: int | None = None
    executor: Executor | None = None
    exclude: Collection[PathLike] | PathLike = ()
    keep_folders: bool = False
    """Name the files of several inputs from their common folder, even if no names clash."""
    progress: Callable[[int, int | None], None] | None = None
    """Called with the number of sources read, and their total if it is known."""

    def __post_init__(self) -> None:
        require_at_least(1, workers=self.workers)
        if not 0 < self.fps <= 1000:
            raise UsageError(f"fps must be above 0 and at most 1000, not {self.fps}")


@dataclass(slots=True)
class Scene:
    """The faces of one photo, video frame or table."""

    source: Source
    faces: list[Face] = field(default_factory=list)
    moment: Moment | None = None
    problem: str | None = None
    key: str | None = None
    """Set while its faces are still to be found."""
    origin: origins.PictureOrigin | None = None


class Reader:
    def __init__(
        self, provider: Provider, detector: Detector, embeddings: list[Embeddings], stores: Stores
    ) -> None:
        """`embeddings` are those to compute while a picture's pixels are at hand."""
        self.detector = detector
        self._provider, self._embeddings, self._stores = provider, embeddings, stores
        self._analyst = Analyst(detector, tuple(each.provider for each in embeddings))

    def faces(self, inputs: Any, reading: Reading) -> Loaded[Face]:
        faces: Loaded[Face] = Loaded()
        for scene in self.scenes(inputs, reading, faces):
            faces += scene.faces
        for place, name in renamings([face.id for face in faces]):
            faces[place] = replace(faces[place], id=name)
        return faces

    def scenes(self, inputs: Any, reading: Reading, left_out: Loaded[Any]) -> Iterator[Scene]:
        """Each scene in order. What gives no face is noted in `left_out`."""
        sources = list_sources(
            inputs,
            reading.exclude,
            keep_folders=reading.keep_folders,
            tables=self._provider.reads_tables,
        )
        total = len(sources) if isinstance(sources, Sized) else None
        if isinstance(inputs, Loaded):
            left_out.skipped += inputs.skipped
            left_out.ignored += inputs.ignored
        done, source_had_faces = 0, False
        for scene in self._analysed(sources, reading):
            source_had_faces |= bool(scene.faces)
            if scene.faces or scene.moment:
                yield scene
            if scene.moment:
                continue
            if scene.source.kind == "ignored":
                left_out.ignored += 1
            elif scene.problem or not source_had_faces:
                left_out.skipped.append(Skipped(scene.source.name, scene.problem or NO_FACE))
            done, source_had_faces = done + 1, False
            if reading.progress:
                reading.progress(done, total)

    def faces_in(self, picture: Any, name: str) -> list[Face]:
        """Every face of one picture, found in the calling thread."""
        if isinstance(picture, Face):
            return [picture]
        source = source_of(picture, name)
        if source.kind in ("video", "table", "ignored"):
            raise InputError(f"{source.name} is not a picture")
        ((scene, job),) = self._begin(source, Reading(), {})
        self._finish(scene, self._analyst([job])[0] if job else None, {})
        if scene.problem:
            raise InputError(f"{source.name}: {scene.problem}")
        return scene.faces

    def largest_face(self, picture: Any, name: str) -> Face:
        faces = self.faces_in(picture, name)
        if not faces:
            raise NoFace(f"{NO_FACE} in {source_of(picture, name).name}")
        return max(faces, key=lambda face: face.size)

    def _analysed(self, sources: Iterable[Source], reading: Reading) -> Iterator[Scene]:
        workers = reading.workers or core_count()
        photos: dict[str, Scene] = {}  # by key, so that a second copy costs nothing
        started = (pair for source in sources for pair in self._begin(source, reading, photos))
        with ExitStack() as stack:
            executor = reading.executor or stack.enter_context(ThreadPoolExecutor(workers))
            for scene, outcome in run_in_order(self._analyst, started, executor, workers):
                self._finish(scene, outcome, photos)
                yield scene

    def _begin(
        self, source: Source, reading: Reading, photos: dict[str, Scene]
    ) -> Iterator[tuple[Scene, Job | None]]:
        """A source's scenes. The last has no `moment`, and says what went wrong, if anything."""
        if source.kind in ("picture", "video") and not self._provider.reads_pixels:
            raise UsageError(
                f"{self._provider.name} reads tables (CSV or .npy), and {source.name} is a "
                f"{source.kind}"
            )
        if source.kind not in ("picture", "video"):
            yield self._without_pixels(source), None
            return
        try:
            if source.kind == "picture":
                yield self._begin_photo(source, photos)
            else:
                yield from self._begin_video(source, reading.fps)
        except InputError as error:
            yield Scene(source, problem=str(error)), None

    def _without_pixels(self, source: Source) -> Scene:
        content = source.content
        match source.kind:
            case "face":
                return Scene(source, content.faces if isinstance(content, Track) else [content])
            case "row":
                return Scene(source, [face_of_row(source.name, content, self._provider)])
            case "table" if self._provider.reads_tables:
                return Scene(source, faces_of_table(source, self._provider))
            case "table":
                return Scene(source, problem="a table needs --provider cosine or euclidean")
        return Scene(source, problem=content if source.kind == "unreadable" else None)

    def _begin_photo(self, source: Source, photos: dict[str, Scene]) -> tuple[Scene, Job | None]:
        if isinstance(source.content, Path):
            content = origins.read_file(source.content)
            key = digest(content)
            scene = Scene(source, key=key, origin=origins.PhotoFile(source.content, key))
            if photos.setdefault(key, scene) is not scene:
                return scene, None
        else:
            content = origins.snapshot(source.content)
            scene = Scene(source, key=origins.key_of(content), origin=origins.InMemory(content))
        return scene, self._job(scene, lambda: content)

    def _begin_video(self, source: Source, fps: float) -> Iterator[tuple[Scene, Job | None]]:
        path = source.content
        video_key = origins.key_of_file(path)
        index_key = f"{video_key}/fps={fps:g}"
        index = self._detections.get(index_key)
        frames: Iterable[tuple[Moment, Any]] = (
            ((Moment(*moment), None) for moment in json.loads(index))
            if isinstance(index, str)
            else sample_frames(path, fps)
        )
        moments = []
        for moment, pixels in frames:
            moments.append(moment)
            origin = origins.VideoFrame(path, video_key, moment.stamp)
            scene = Scene(source, moment=moment, key=f"{video_key}@{moment.stamp}", origin=origin)
            at_hand = origin if pixels is None else origins.InMemory(pixels)
            yield scene, self._job(scene, at_hand.content)
        if index is None:
            self._detections.put(index_key, json.dumps(moments))
        yield Scene(source), None

    def _job(self, scene: Scene, content: Callable[[], Any]) -> Job | None:
        """Fill the scene from the stores, and return the work that is left."""
        assert scene.key
        stored = self._detections.get(scene.key)
        spots = None
        if isinstance(stored, str):
            spots = [Spot(tuple(b), m and tuple(m), s) for b, m, s in json.loads(stored)]
            scene.faces = self._faces(scene, spots)
            if all(each.recall(face) for face in scene.faces for each in self._embeddings):
                return None
        if self._stores.replay and (spots is None or self._embeddings[0].provider.stored):
            WholePicture().detect(origins.picture_of(content()))  # a damaged file has no entry
            raise self._stores.replay.missing(f"the faces of {scene.source.name}")
        if not self._stores.replay:
            self._prepared  # noqa: B018
        return Job(scene.source.name, content(), scene.moment is not None, spots)

    def _finish(
        self, scene: Scene, outcome: Findings | InputError | None, photos: dict[str, Scene]
    ) -> None:
        if scene.key is None:
            return
        if isinstance(outcome, InputError):
            scene.faces, scene.problem = [], str(outcome)
        elif outcome:
            self._detections.put(scene.key, json.dumps(outcome.spots, separators=(",", ":")))
            scene.faces = self._faces(scene, outcome.spots)
            for face, embeddings in zip(scene.faces, outcome.embeddings, strict=True):
                for each, embedding in zip(self._embeddings, embeddings, strict=True):
                    each.keep(face, embedding)
        elif (twin := photos.get(scene.key, scene)) is not scene and not scene.faces:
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
            origins.shrink_to_cutouts(scene.origin, scene.faces)

    def _faces(self, scene: Scene, spots: list[Spot]) -> list[Face]:
        assert scene.key
        faces = []
        for number, (box, landmarks, sharpness) in enumerate(spots, 1):
            is_whole_photo = landmarks is None and scene.moment is None
            tiny = max(box[2] - box[0], box[3] - box[1]) < SMALLEST_FACE
            faces.append(
                Face(
                    id=_id(scene, number, len(spots)),
                    key=scene.key if is_whole_photo else digest(f"{scene.key}{box}".encode()),
                    source=scene.source.name,
                    box=box if landmarks else None,
                    landmarks=landmarks,
                    time=scene.moment.time if scene.moment else None,
                    sharpness=sharpness,
                    poor=tiny or (landmarks is not None and sharpness < LEAST_SHARPNESS),
                    origin=scene.origin,
                )
            )
        return faces

    @cached_property
    def _detections(self) -> Shelf:
        return self._stores.shelf(self.detector)

    @cached_property
    def _prepared(self) -> None:
        for component in (self.detector, *self._analyst.embedders):
            component.prepare()


def _id(scene: Scene, number: int, count: int) -> str:
    when = f"@{scene.moment.time:.3f}" if scene.moment else ""
    return scene.source.name + when + (f"#{number}" if count > 1 else "")


def unopened_face(picture: Any, name: str, provider: Provider) -> Face:
    """A whole picture as one face, hashed but not decoded: a stored answer needs no more."""
    if isinstance(picture, Face):
        return picture
    source = source_of(picture, name)
    if source.kind == "row":
        return face_of_row(name, source.content, provider)
    if source.kind != "picture":
        raise InputError(f"{source.name} is not a picture")
    is_file = isinstance(source.content, Path)
    content = origins.read_file(source.content) if is_file else origins.snapshot(source.content)
    return Face(source.name, origins.key_of(content), source.name, origin=origins.InMemory(content))
