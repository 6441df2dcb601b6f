"""`Gallery`: the people whom owca can name."""

from __future__ import annotations

import logging
import math
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from owca_plugin.errors import NoFace, OwcaError, UsageError, require_at_least
from owca_plugin.face import Face, Loaded, Retention, Skipped, Track, digest
from owca_plugin.files import PathLike
from owca_plugin.forks import Lock
from owca_plugin.gallery import enrolment
from owca_plugin.gallery.folder.enrolled import GalleryFolder, check_name, file_content
from owca_plugin.gallery.lookup import Lookup
from owca_plugin.gallery.result import Match
from owca_plugin.inputs.origins import PhotoFile
from owca_plugin.inputs.reader import NO_FACE, Reading
from owca_plugin.inputs.tables.saved_model import oracle_for
from owca_plugin.oracle.eq5_bound import DEFAULT_BLOCK_SIZE
from owca_plugin.oracle.oracle import Oracle, ProviderLike
from owca_plugin.run import ReadingOptions, Run
from owca_plugin.threads import in_thread

logger = logging.getLogger(__name__)

_REST = 50
"""Looking for edits takes at most about one part in this many of the time."""


class Gallery:
    """Says which known person a face is. It is safe to share among threads and forked processes.

    The oracle's guide shortlists enrolled faces for free, and its provider confirms them, so a
    known face takes about one paid call. Opening a gallery and adding to it take none.

    >>> gallery = Gallery(None, "euclidean", threshold=1)
    >>> _ = gallery.add("ann", [0, 0]), gallery.add("bob", [5, 5])
    >>> gallery.identify([5, 4.5]).name, gallery.identify([9, 0]).name
    ('bob', None)

    Args:
        folder: A folder with a subfolder of pictures for each person, a table of embeddings with
            ids like `ann/1.jpg`, or None for a gallery in memory.
        threshold: The largest distance that gives a name. The default is the provider's, and it
            tightens as the gallery grows beyond 2,000 faces, since chance matches do too.
        block_size: It sets how many distances one face may ask for: about half of it.
        refresh_every: The seconds between looks for edits to the folder, or None for no looks.
        reading: As for `load_faces`, to open it.
    """

    def __init__(
        self,
        folder: PathLike | None,
        oracle: Oracle | ProviderLike | None = None,
        *,
        threshold: float | None = None,
        block_size: int = DEFAULT_BLOCK_SIZE,
        refresh_every: float | None = 5.0,
        **reading: Unpack[ReadingOptions],
    ) -> None:
        require_at_least(0, refresh_every=refresh_every)
        self.oracle = oracle_for(folder, oracle)
        self.lookup = Lookup(self.oracle, threshold, block_size)
        self.ledger = self.lookup.ledger
        """What this gallery's queries and additions have asked and cost."""
        self.opening: Loaded[Face] = Loaded()
        """What the first reading took, and what it left out."""
        first_reading = Reading(**reading)
        self._reading = replace(first_reading, executor=None, progress=None)
        self._folder: GalleryFolder | None = None
        self._photos: dict[str, list[list[Face]]] = {}
        self._skipped: dict[str, list[Skipped]] = {}
        self._refresh_every = math.inf if refresh_every is None else refresh_every
        self._next_look = math.inf
        self._changing = Lock()
        if folder is not None:
            self._open(Path(folder).expanduser().absolute(), first_reading)

    @property
    def names(self) -> list[str]:
        """The people who have at least one usable picture."""
        return sorted(self.lookup.people())

    @property
    def threshold(self) -> float:
        """The largest distance that gives a name, at the gallery's present size."""
        return self.lookup.threshold

    @property
    def skipped(self) -> list[Skipped]:
        """The pictures that are not enrolled, each with the reason."""
        return [entry for entries in list(self._skipped.values()) for entry in entries]

    def identify(self, picture: Any) -> Match:
        """Who a picture's subject is. It also takes a vector, a `Face` or a `Track`.

        The cache gets only the distances that were paid for. A spent cap raises nothing: the
        match is then `undecided`.

        Raises:
            NoFace: The picture shows no face.
        """
        run = self.lookup.new_run()
        if not isinstance(picture, Face | Track):
            picture = run.reader(Retention.DISTANCES).subject(picture, "the picture")
        self.refresh_if_due()
        (search,) = self.lookup.search(run, [picture])
        if search.met_a_missing_file and self._refresh_every < math.inf:
            self._next_look = 0
        return search.match()

    async def aidentify(self, picture: Any) -> Match:
        """As `identify`, for asyncio. It never blocks the event loop."""
        return await in_thread(partial(self.identify, picture))

    def add(self, name: str, picture: Any) -> Face:
        """Enrol a picture, a `Face` or a vector, and return the face that was enrolled.

        A gallery that is a folder gets the picture as a new file in the person's subfolder. Of
        several faces, it enrols the one that the person's other pictures show.

        Raises:
            NoFace: The picture shows no face that is clear enough. Nothing is written.
            UsageError: The name is not a plain folder name.
        """
        check_name(name)
        content = file_content(picture) if self._folder or _is_a_file(picture) else None
        if self._folder and not content:
            raise UsageError("a folder holds pictures: add vectors to `Gallery(None, ...)`")
        run = self.lookup.new_run()
        faces = run.reader().faces_in(content or picture, "the picture")
        faults = self.lookup.unusable(faces, run)
        if not (faces := [face for face in faces if face not in faults]):
            raise NoFace(f"nothing was added for {name}: {next(iter(faults.values()), NO_FACE)}")
        path = self._folder.place_for(name, content) if self._folder and content else None
        source = f"{name}/{path.name if path else faces[0].key[:16]}"
        origin = PhotoFile(path, digest(content)) if path and content else None
        faces = [replace(f, id=source, source=source, origin=origin or f.origin) for f in faces]
        with self._changing:
            photos = [*(p for p in self._photos.get(name, ()) if p[0].source != source), faces]
            notes: Loaded[Face] = Loaded()
            chosen = enrolment.subjects(photos, run, notes)
            if not chosen or chosen[-1] not in faces:
                raise NoFace(f"nothing was added for {name}: {notes.skipped[-1].reason}")
            if self._folder and path and content:
                self._folder.write(path, content)
            self._photos[name] = photos
            self._enrol({name: chosen}, notes, run)
        return chosen[-1]

    def remove(self, name: str) -> list[Path]:
        """Stop naming a person at once, and delete the pictures that `add` wrote for them.

        Any other files of theirs stay, and are returned. This object ignores them from now on,
        but they enrol the person again when the folder is next opened.
        """
        with self._changing:
            if name not in self._photos:
                raise UsageError(f"the gallery has no person named {name!r}")
            self.lookup.enrol({name: []})
            del self._photos[name]
            self._skipped.pop(name, None)
            left = self._folder.remove(name) if self._folder else []
        if self._folder and left:
            logger.warning(
                "%s is removed only until the gallery is next opened, since %s holds files that "
                "were not added here: delete that folder, or use `owca forget`",
                name,
                self._folder.path / name,
            )
        return left

    def refresh(self) -> None:
        """Take in the edits that were made to the folder. Only the changed people are read."""
        self._refresh(self._reading)

    def _open(self, path: Path, reading: Reading) -> None:
        if path.is_file():
            run = Run(self.oracle)
            found = enrolment.read_gallery(path, run, reading)
            self._take(found, run)
            self.opening = found.read
            return
        self._folder = GalleryFolder(path)
        self.opening = self._refresh(reading)
        if path.exists():
            self._skipped[""] = enrolment.loose_pictures(path)
        else:
            logger.warning("the gallery %s doesn't exist yet, so it knows nobody", path)

    def _refresh(self, reading: Reading) -> Loaded[Face]:
        if not self._folder:
            return Loaded()
        with self._changing:
            started = time.monotonic()
            changes = self._folder.changes()
            rest = max(self._refresh_every, _REST * (time.monotonic() - started))
            files = {name: list(versions) for name, versions in changes.items()}
            run = Run(self.oracle)
            found = enrolment.read_people(self._folder.path, files, run, reading)
            self._take(found, run)
            for name in (name for name in files if not files[name]):
                del self._photos[name]
            self._folder.accept(changes)
            self._next_look = time.monotonic() + (rest if self._refresh_every else 0)
        return found.read

    def refresh_if_due(self) -> None:
        """Refresh, if `refresh_every` seconds have passed. Every query does this."""
        if (now := time.monotonic()) < self._next_look:
            return
        self._next_look = now + self._refresh_every  # so that the other threads don't wait too
        try:
            self.refresh()
        except (OSError, OwcaError) as error:
            logger.warning("the gallery can't be read now, and stays as it was: %s", error)

    def _take(self, found: enrolment.Enrolment, run: Run) -> None:
        self._enrol(found.people, found.read, run)
        self._photos |= found.photos
        for name in found.people:
            self._skipped.pop(name, None)
        for entry in found.read.skipped:
            self._skipped.setdefault(entry.source.partition("/")[0], []).append(entry)

    def _enrol(self, people: dict[str, list[Face]], notes: Loaded[Face], run: Run) -> None:
        everyones = [face for faces in people.values() for face in faces]
        faults = self.lookup.unusable(everyones, run)
        notes.skipped += [Skipped(face.source, why) for face, why in faults.items()]
        self.lookup.enrol({n: [f for f in own if f not in faults] for n, own in people.items()})


def opened(
    gallery: Gallery | PathLike,
    oracle: Oracle | ProviderLike | None,
    reading: Reading,
    *,
    threshold: float | None = None,
    block_size: int = DEFAULT_BLOCK_SIZE,
) -> Gallery:
    """A `Gallery` as it is, or one that is opened for a run, and so must know somebody."""
    if isinstance(gallery, Gallery):
        is_other_oracle = oracle is not None and oracle is not gallery.oracle
        if is_other_oracle or threshold is not None or block_size != DEFAULT_BLOCK_SIZE:
            raise UsageError("a `Gallery` has its own oracle, `threshold` and `block_size`")
        gallery.refresh_if_due()
        return gallery
    if not Path(gallery).expanduser().exists():
        raise UsageError(f"the gallery {gallery} doesn't exist")
    found = Gallery(
        gallery,
        oracle,
        threshold=threshold,
        block_size=block_size,
        vector_column=reading.vector_column,
        id_column=reading.id_column,
        workers=reading.workers,
        executor=reading.executor,
        progress=reading.progress,
    )
    if not found.names:
        raise enrolment.nobody_in(gallery, found.skipped)
    return found


def _is_a_file(picture: Any) -> bool:
    """A gallery in memory keeps a file's bytes, since an upload is often deleted soon after."""
    return isinstance(picture, str | Path)
