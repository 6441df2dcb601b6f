"""`Gallery`: the people whom owca can name, and the photos that it can search."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from owca_plugin.errors import NoFace, UsageError, require_at_least
from owca_plugin.face import Face, Loaded, Retention, Skipped, Track
from owca_plugin.files import PathLike, is_database_address
from owca_plugin.forks import Lock
from owca_plugin.gallery import enrolment
from owca_plugin.gallery.folder.changes import file_content
from owca_plugin.gallery.folder.layout import checked_name, composed
from owca_plugin.gallery.forget import erase_embeddings
from owca_plugin.gallery.lookup import Lookup
from owca_plugin.gallery.people import People
from owca_plugin.gallery.result import Match
from owca_plugin.gallery.search import Hit, PhotoSearch
from owca_plugin.gallery.storage.base import Changes, Entry
from owca_plugin.gallery.storage.engines import PostgresEngine
from owca_plugin.gallery.storage.folder import PHOTOS, FolderStorage
from owca_plugin.gallery.storage.opening import (
    gallery_path,
    open_evidence,
    open_storage,
    stored_retention,
)
from owca_plugin.inputs import origins
from owca_plugin.inputs.pictures.identity import pixel_key
from owca_plugin.inputs.reader import NO_FACE, Reading
from owca_plugin.inputs.sources import source_of
from owca_plugin.inputs.tables.saved_model import oracle_for
from owca_plugin.oracle.eq5_bound import DEFAULT_BLOCK_SIZE
from owca_plugin.oracle.oracle import Oracle, ProviderLike
from owca_plugin.run import ReadingOptions, Run
from owca_plugin.threads import in_thread

_LONGEST_KEY = 1024
"""Bytes, as for an object in S3. A database's index takes little more than twice that."""
_FACES_AT_ONCE = 10_000


class Gallery:
    """A set of faces, each from a photo with a key, and some with a name.

    The oracle's guide shortlists faces for free, and its provider confirms them, so a known face
    takes about one paid call. Opening a gallery and adding to it take none. It is safe to share
    among threads and forked processes. Each method has a form for asyncio, such as `asearch`.

    >>> gallery = Gallery(None, "euclidean", threshold=1)
    >>> _ = gallery.add("ann", [0, 0]), gallery.add_photo([5, 5], key="party.jpg")
    >>> gallery.identify([0, 0.5]).name, gallery.identify([9, 0]).name
    ('ann', None)
    >>> [(hit.key, hit.distance) for hit in gallery.search([5, 4.5])]
    [('party.jpg', 0.5)]

    Args:
        folder: A folder with a subfolder of pictures for each person, a `postgresql://` address,
            a table of embeddings with ids like `ann/1.jpg`, or None for a gallery in memory.
        name: Which of the galleries in that database or folder it is. Each of the oracle's
            accounts has its own names.
        threshold: The largest distance that gives a name or a hit. The default is the provider's.
        block_size: It sets how many distances `identify` may ask for a face: about half of it.
        refresh_every: The seconds between looks for edits to the folder, or None for no looks.
        reading: As for `load_faces`, to open it.
    """

    def __init__(
        self,
        folder: PathLike | None,
        oracle: Oracle | ProviderLike | None = None,
        *,
        name: str | None = None,
        threshold: float | None = None,
        block_size: int = DEFAULT_BLOCK_SIZE,
        refresh_every: float | None = 5.0,
        **reading: Unpack[ReadingOptions],
    ) -> None:
        require_at_least(0, refresh_every=refresh_every)
        if name is not None:
            _check_text(name, "a gallery's `name`")
        self.oracle = oracle_for(None if is_database_address(folder) else folder, oracle)
        evidence = open_evidence(folder, name, self.oracle)
        self.lookup = Lookup(self.oracle, threshold, block_size, evidence)
        self.ledger = self.lookup.ledger
        """What this gallery's queries and additions have asked and cost."""
        self._storage, self.opening = open_storage(
            folder, name, self.oracle, Reading(**reading), refresh_every
        )
        self._folder = self._storage if isinstance(self._storage, FolderStorage) else None
        self._given_threshold, self._retention = threshold, stored_retention(self.oracle)
        self._people, self._search = People(self.lookup), PhotoSearch(self._storage, self.threshold)
        self._untaken: Changes | None = None
        self._lock = Lock()
        self._take_changes(Run(self.oracle, ledger=self.opening.ledger))

    @property
    def folder(self) -> Path | None:
        """The folder that holds it, if one does."""
        return self._folder.path if self._folder else None

    @property
    def names(self) -> list[str]:
        """The people who have at least one usable picture."""
        self._take_changes()
        return sorted(self.lookup.people())

    @property
    def threshold(self) -> float:
        """The largest distance that gives a name."""
        return self.lookup.threshold

    @property
    def skipped(self) -> list[Skipped]:
        """The pictures that are not enrolled, each with the reason."""
        unread = self._folder.skipped if self._folder else self.opening.skipped
        return [*unread, *self._people.skipped]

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
        (query,) = self.lookup.identify(run, [picture])
        if query.met_a_missing_file and self._folder:
            self._folder.look_soon()
        return query.match()

    def search(self, picture: Any, *, threshold: float | None = None) -> list[Hit]:
        """The stored photos that show a picture's subject, nearest first.

        It also takes a vector, a `Face` or a `Track`. The cache gets only the distances that were
        paid for.

        Args:
            threshold: In place of the gallery's, such as `oracle.threshold("duplicate")`.

        Raises:
            NoFace: The picture shows no face that is clear enough.
            BudgetSpent: A cap left a candidate unchecked. The answers so far stay in the cache.
        """
        if threshold is None:
            threshold = self._given_threshold
        else:
            threshold = self.oracle.threshold("same_person", threshold)
        run = self.lookup.new_run()
        if isinstance(picture, Track):
            picture = max(picture.faces, key=lambda face: face.quality)
        selfie = run.reader(Retention.DISTANCES).subject(picture, "the picture")
        self.refresh_if_due()
        self._search.check_kind(selfie)
        hits = self._search.hits(run, selfie, threshold)
        run.finish_blocks()
        return hits

    def add(self, name: str, picture: Any) -> Face:
        """Enrol a picture, a `Face` or a vector, and return the face that was enrolled.

        A gallery that is a folder gets the picture as a new file in the person's subfolder. Of
        several faces, it enrols the one that the person's other pictures show. That face's
        `source` is the picture's key.

        Raises:
            NoFace: The picture shows no face that is clear enough. Nothing is written.
            UsageError: The name is not a plain folder name.
        """
        name, run = checked_name(name), self.lookup.new_run()
        if not self._folder:
            faces = self._read(picture, run, Retention.DISTANCES)
            face = replace(self._subject(name, faces, run), retention=self._retention)
        elif picture := file_content(picture):  # the cache spares a folder's next opening
            face = self._subject(name, self._read(picture, run, Retention.EVERYTHING), run)
        else:
            raise UsageError("a folder holds pictures: add vectors to `Gallery(None, ...)`")
        face = self._storage.enrol(name, face, picture)
        self._take_changes(run)
        return face

    def add_photo(self, picture: Any, *, key: str) -> Loaded[Face]:
        """Store each clear face of a photo, without a name, in place of any that had this key.

        The gallery keeps their portraits and vectors, and never needs the photo again. It returns
        the faces that it stored, as a list whose `skipped` says why any others were left out.
        """
        _check_text(key, "a photo's `key`")
        run, (picture, pixels) = self.lookup.new_run(), _with_hash(picture)
        faces = self._read(picture, run, Retention.DISTANCES)
        entries = []
        for number, face in enumerate(faces, 1):
            id = f"{key}#{number}" if len(faces) > 1 else key
            face = replace(face, id=id, source=key, retention=self._retention)
            entries.append(Entry(face, picture=pixels or face.key))
        if self._retention is Retention.EVERYTHING:  # no later erasure could reach these
            staying = {face.key for face in faces}
            old = [each.face for each in self._storage.with_key(key) if each.name is None]
            self._erase_embeddings([face for face in old if face.key not in staying])
        kept = self._storage.put_photo(key, entries)
        self._take_changes(run)
        stored = Loaded(entry.face for entry in kept)
        stored.skipped = [Skipped(key, reason) for _, reason in faces.skipped]
        stored.skipped += [Skipped(key, "the face was erased")] * (len(entries) - len(kept))
        return stored

    def remove(self, name: str | None = None, *, key: str | None = None) -> list[Path]:
        """Erase a person, or the photo that has a key, for good.

        With a person go the unnamed faces that a search for them could find, and adding those
        photos again doesn't bring them back. In a folder, all their pictures are deleted, as by
        `owca forget`, and the files of theirs that aren't pictures are returned.

        Raises:
            UsageError: There is no such person. A key that is unknown is no error.
        """
        if (name is None) == (key is None):
            raise UsageError("`remove` takes either a person's `name` or a photo's `key`")
        left = []
        self.refresh()
        if key is not None:
            _check_text(key, "a photo's `key`")
            self._erase_embeddings([entry.face for entry in self._storage.with_key(key)])
            self._storage.remove_photo(key)
        elif not isinstance(name, str):
            raise UsageError(f"a person's name must be text, not {type(name).__name__}")
        elif (name := composed(name)) in self._people or self._folder:
            self._erase_traces(name)
            left = self._storage.remove_person(name)
        else:
            raise UsageError(f"the gallery has no person named {name!r}")
        self._take_changes()
        return left

    def clear(self) -> None:
        """Erase every person and photo for good, and the evidence for `agreement`.

        A folder's people go as with `remove`.
        """
        self.refresh()
        ids = self._search.ids()
        for start in range(0, len(ids), _FACES_AT_ONCE):
            entries = self._storage.get(ids[start : start + _FACES_AT_ONCE])
            self._erase_embeddings([entry.face for entry in entries.values()])
        self._storage.clear()
        self.lookup.evidence.clear()
        self._take_changes()

    async def aidentify(self, picture: Any) -> Match:
        """As `identify`, for asyncio. Like those that follow, it never blocks the event loop."""
        return await in_thread(partial(self.identify, picture))

    async def asearch(self, picture: Any, *, threshold: float | None = None) -> list[Hit]:
        return await in_thread(partial(self.search, picture, threshold=threshold))

    async def aadd(self, name: str, picture: Any) -> Face:
        return await in_thread(partial(self.add, name, picture))

    async def aadd_photo(self, picture: Any, *, key: str) -> Loaded[Face]:
        return await in_thread(partial(self.add_photo, picture, key=key))

    async def aremove(self, name: str | None = None, *, key: str | None = None) -> list[Path]:
        return await in_thread(partial(self.remove, name, key=key))

    async def aclear(self) -> None:
        await in_thread(self.clear)

    def refresh(self) -> None:
        """Take in the edits that were made to the folder. Only the changed people are read."""
        if self._folder:
            self._folder.look()
        self._take_changes()

    def refresh_if_due(self) -> None:
        """Every query does this. It looks at a folder only as `refresh_every` says."""
        if self._folder:
            self._folder.look_if_due()
        self._take_changes()

    def _take_changes(self, run: Run | None = None) -> None:
        """Bring the lookup and the search up to date. After a fault, it goes on from there."""
        with self._lock:
            if self._untaken:
                self._take(self._untaken, run)
            if any(changes := self._storage.changes()):
                self._take(changes, run)

    def _take(self, changes: Changes, run: Run | None) -> None:
        self._untaken = changes
        self._people.update(changes, run or Run(self.oracle))
        self._search.update(changes.removed, [*changes.unnamed, *(e.id for e in changes.named)])
        self._untaken = None
        self._storage.keep_embeddings(changes.named)

    def _read(self, picture: Any, run: Run, retention: Retention) -> Loaded[Face]:
        """A picture's usable faces, with the reasons why any others aren't."""
        faces = run.reader(retention).faces_in(picture, "the picture")
        self._take_changes(run)
        if faces:
            self._search.check_kind(faces[0])
        faults = self.lookup.unusable(faces, run)
        usable = Loaded(face for face in faces if face not in faults)
        usable.skipped = [Skipped("", why) for why in (faults.values() if faces else [NO_FACE])]
        return usable

    def _subject(self, name: str, faces: Loaded[Face], run: Run) -> Face:
        """Of a picture's faces, the one that is this person's."""
        if len(faces) == 1:
            return faces[0]
        if faces:
            people = self.lookup.people()
            photos = [*([face] for face in people.pop(name, ())), list(faces)]
            others = [face for own in people.values() for face in own]
            chosen = enrolment.subjects(photos, run, faces, others)
            if chosen and chosen[-1] in faces:
                return chosen[-1]
        raise NoFace(f"nothing was added for {name}: {faces.skipped[-1].reason}")

    def _erase_traces(self, name: str) -> int:
        """Erase a person's embeddings and unnamed faces. Their name stays, so it can be retried."""
        run = self.lookup.new_run()
        found: dict[str, Entry] = {}
        if len(self._search) > self._people.face_count:
            for face in self.lookup.people().get(name, ()):
                entries = self._search.findable(run, face, self._given_threshold)
                found |= {entry.id: entry for entry in entries if entry.name is None}
        run.finish_blocks()
        self._erase_embeddings(self._people.faces_of(name) + [e.face for e in found.values()])
        self._storage.erase_unnamed(list(found.values()))
        return len(found)

    def _erase_embeddings(self, faces: list[Face]) -> None:
        """Those that were paid for are in the cache, and another job may have left the others."""
        if faces:
            erase_embeddings(self.oracle, faces)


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
    if not (is_database_address(gallery) or gallery_path(gallery).exists()):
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
    if found.names:
        return found
    if is_database_address(gallery):
        raise UsageError(f"the gallery in {PostgresEngine(str(gallery)).location} knows nobody")
    raise enrolment.nobody_in(gallery, found.skipped)


def erase_unnamed_faces(root: Path, name: str, oracle: Oracle) -> int:
    """For `owca forget`: erase a person from the photos that `add_photo` put in a folder."""
    if not (root / PHOTOS).exists():
        return 0
    return Gallery(root, oracle)._erase_traces(composed(name))


def _with_hash(picture: Any) -> tuple[Any, str | None]:
    """A picture's content, read once, with the hash of its pixels. A face or a row has none."""
    source = None if isinstance(picture, Face) else source_of(picture, "the picture")
    if not source or source.kind != "picture":
        return picture, None
    if isinstance(source.content, Path):
        content = origins.read_file(source.content)
    else:
        content = origins.snapshot(source.content)
    return content, pixel_key(content) if isinstance(content, bytes) else origins.key_of(content)


def _check_text(text: Any, what: str) -> None:
    if not isinstance(text, str):
        raise UsageError(f"{what} must be text, not {type(text).__name__}")
    if not text or any(char == "\0" or "\ud800" <= char <= "\udfff" for char in text):
        raise UsageError(f"{what} must be valid Unicode that isn't empty and has no NUL")
    if len(text.encode()) > _LONGEST_KEY:
        raise UsageError(f"{what} must be at most {_LONGEST_KEY:,} bytes long")
