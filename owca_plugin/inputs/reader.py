"""Turns any inputs into faces, in order, and accounts for what gives none."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence, Sized
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from owca_plugin.errors import InputError, NoFace, UsageError, require_at_least
from owca_plugin.face import Face, Loaded, Retention, Skipped, Track, renamings
from owca_plugin.files import PathLike
from owca_plugin.inputs import origins
from owca_plugin.inputs.analysis import Work
from owca_plugin.inputs.detections import Detections, Embeddings, FaceFinder, Seen
from owca_plugin.inputs.pictures import tiff
from owca_plugin.inputs.pictures.subject import subject_of
from owca_plugin.inputs.pipeline import core_count, run_in_order
from owca_plugin.inputs.sources import Source, as_text, list_sources, source_of
from owca_plugin.inputs.tables.formats import FORMATS
from owca_plugin.inputs.tables.rows import face_of_row, faces_of_table
from owca_plugin.inputs.tables.saved import saved_scenes
from owca_plugin.oracle.stores.stores import Stores
from owca_plugin.plugins.contracts import Provider
from owca_plugin.plugins.detection import Detector

NO_FACE = "no face found"
DEFAULT_FPS = 5.0


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How to read the inputs."""

    fps: float = DEFAULT_FPS
    workers: int | None = None
    executor: Executor | None = None
    exclude: Collection[PathLike] | PathLike = ()
    vector_column: str | None = None
    id_column: str | None = None
    keep_folders: bool = False
    """Name the files of several inputs from their common folder, even if no names clash."""
    follows: bool = False
    """For tracking: a face of a video that hasn't changed is given again, and not found anew."""
    progress: Callable[[int, int | None], None] | None = None
    """Called with the number of sources read, and their total if it is known."""
    withheld: Callable[[Face], bool] | None = None
    """Tells the faces of which no embedding may be stored. They come with `Retention.NOTHING`."""

    def __post_init__(self) -> None:
        require_at_least(1, workers=self.workers)
        if not 0 < self.fps <= 1000:
            raise UsageError(f"`fps` must be above 0 and at most 1000, not {self.fps}")


class Reader:
    """Finds the faces in files, pictures and tables.

    Args:
        provider: Says which kinds of input can be measured at all.
        embeddings: The free embedders to run while a picture's pixels are at hand.
        retention: What the cache may hold about the faces that are found.
    """

    def __init__(
        self,
        provider: Provider,
        detector: Detector,
        stores: Stores,
        embeddings: Sequence[Embeddings],
        retention: Retention,
    ) -> None:
        self._provider, self._retention = provider, retention
        self.finder = FaceFinder(provider, detector, embeddings, stores, retention)

    def faces(self, inputs: Any, reading: Reading) -> Loaded[Face]:
        faces: Loaded[Face] = Loaded()
        for found in self.detections(inputs, reading, faces):
            faces += found.faces
        for index, name in renamings([face.id for face in faces]):
            faces[index] = replace(faces[index], id=name)
        return faces

    def detections(
        self, inputs: Any, reading: Reading, left_out: Loaded[Any]
    ) -> Iterator[Detections]:
        """The detections of each photo, frame or table in order.

        What gives no face is noted in `left_out`.
        """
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
        for found in self._analysed(sources, reading):
            source_had_faces |= bool(found.faces)
            if found.faces or found.moment:
                yield found
            if (found.page or found.is_saved) and found.problem:
                left_out.skipped.append(Skipped(found.source.name, _problem_of(found)))
            if found.moment or found.page or found.is_saved:
                continue
            if found.source.kind == "ignored":
                left_out.ignored += 1
            elif found.problem or not source_had_faces:
                left_out.skipped.append(Skipped(found.source.name, found.problem or NO_FACE))
            done, source_had_faces = done + 1, False
            if reading.progress:
                reading.progress(done, total)

    def faces_in(self, picture: Any, name: str, *, rename: bool = False) -> list[Face]:
        """Every face of one picture, found in the calling thread.

        A file goes by its own name, unless `rename` is set.
        """
        if isinstance(picture, Face):
            return self._retained([picture])
        pages = self._detections_in(picture, name, rename)
        return self._retained([face for found in pages for face in found.faces])

    def subject(self, picture: Any, name: str) -> Face:
        """The face that a picture is of. A TIFF is of its first page that shows a face."""
        if isinstance(picture, Face):
            return self._retained([picture])[0]
        for found in self._detections_in(picture, name, rename=False):
            if faces := self._retained(found.faces):
                return faces[_subject_index(found)]
        raise NoFace(f"{NO_FACE} in {found.source.name}")

    def unopened(self, picture: Any, name: str) -> Face:
        """A whole picture as one face, hashed but not decoded: a stored answer needs no more."""
        if isinstance(picture, Face):
            return picture
        source = source_of(picture, name)
        if source.kind == "row":
            return face_of_row(name, source.content, self._provider)
        if source.kind != "picture":
            raise InputError(f"{source.name} is not a picture")
        content = origins.snapshot(source.content)
        if isinstance(content, bytes):
            content = tiff.opening_at(content, tiff.pages(content)[0])
        key = self.finder.keys_of(content, Seen()).first
        return Face(source.name, key, source.name, origin=origins.InMemory(content))

    def _detections_in(self, picture: Any, name: str, rename: bool) -> Iterator[Detections]:
        source = source_of(picture, name)
        if rename:
            source.name = as_text(name)
        if source.kind in ("video", "table", "ignored"):
            raise InputError(f"{source.name} is not a picture")
        for found, job in self._begin(source, Reading(), Seen()):
            self.finder.finish(found, self.finder.analyst([job])[0] if job else None, Seen())
            if found.problem:
                raise InputError(f"{source.name}: {_problem_of(found)}")
            yield found

    def _retained(self, faces: list[Face]) -> list[Face]:
        """Rows and ready-made faces don't come through the finder, which marks the others."""
        wanted = self._retention
        if wanted is Retention.EVERYTHING:
            return faces
        return [f if f.retention is wanted else replace(f, retention=wanted) for f in faces]

    def _analysed(self, sources: Iterable[Source], reading: Reading) -> Iterator[Detections]:
        workers = reading.workers or core_count()
        seen = Seen()
        started = (pair for source in sources for pair in self._begin(source, reading, seen))
        with ExitStack() as stack:
            executor = reading.executor or stack.enter_context(ThreadPoolExecutor(workers))
            for found, outcome in run_in_order(self.finder.analyst, started, executor, workers):
                self.finder.finish(found, outcome, seen)
                yield found

    def _begin(
        self, source: Source, reading: Reading, seen: Seen
    ) -> Iterator[tuple[Detections, Work | None]]:
        """A source's detections. The last have no `moment` or `page`, and say what went wrong."""
        if source.kind in ("picture", "video") and not self._provider.reads_pixels:
            raise UsageError(
                f"{self._provider.name} reads tables ({FORMATS}), and {source.name} is not one"
            )
        if source.kind == "table" and (saved := self._saved(source, reading)):
            yield from ((found, None) for found in (*saved, Detections(source)))
            return
        if source.kind not in ("picture", "video"):
            yield self._without_pixels(source, reading), None
            return
        try:
            if source.kind == "picture":
                yield from self.finder.begin_photo(source, seen, reading.withheld)
            else:
                from owca_plugin.inputs.video.scan import VideoScan

                scan = VideoScan(self.finder, source, reading.fps, reading.withheld)
                yield from scan.changed_faces() if reading.follows else scan.every_face()
        except InputError as error:
            yield Detections(source, problem=str(error)), None

    def _saved(self, table: Source, reading: Reading) -> list[Detections]:
        """The detections in a file of `owca embed`, unless it is to be read as any other table."""
        if reading.vector_column or reading.id_column or not self._provider.reads_tables:
            return []
        return saved_scenes(table.content) if isinstance(table.content, Path) else []

    def _without_pixels(self, source: Source, reading: Reading) -> Detections:
        content = source.content
        match source.kind:
            case "face":
                return Detections(
                    source, content.faces if isinstance(content, Track) else [content]
                )
            case "row":
                return Detections(source, [face_of_row(source.name, content, self._provider)])
            case "table" if self._provider.reads_tables:
                columns = reading.vector_column, reading.id_column
                return Detections(source, faces_of_table(source, self._provider, *columns))
            case "table":
                return Detections(source, problem="a table needs `provider` cosine or euclidean")
        return Detections(source, problem=content if source.kind == "unreadable" else None)


def _problem_of(found: Detections) -> str:
    return f"page {found.page}: {found.problem}" if found.page else str(found.problem)


def _subject_index(found: Detections) -> int:
    boxes = [face.box for face in found.faces if face.box]
    if len(boxes) < 2 or not found.origin:
        return 0
    return subject_of(boxes, origins.picture_of(found.origin.content()).size)
