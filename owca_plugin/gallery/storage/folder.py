"""A gallery in a folder: a subfolder for each person, and a hidden database for the other faces."""

from __future__ import annotations

import logging
import math
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from owca_plugin.errors import OwcaError, UsageError
from owca_plugin.face import Face, Loaded, Retention, Skipped, digest
from owca_plugin.forks import Lock
from owca_plugin.gallery import enrolment
from owca_plugin.gallery.folder.changes import GalleryFolder
from owca_plugin.gallery.folder.layout import list_gallery
from owca_plugin.gallery.forget import Forgetting, erase_embeddings
from owca_plugin.gallery.storage.base import Changes, Entry, Storage
from owca_plugin.gallery.storage.memory import MemoryStorage
from owca_plugin.inputs.origins import PhotoFile, read_file
from owca_plugin.inputs.pictures.identity import pixel_key
from owca_plugin.inputs.reader import Reading
from owca_plugin.oracle.oracle import Oracle
from owca_plugin.run import Run

logger = logging.getLogger(__name__)

PHOTOS = Path(".owca-photos", "faces.db")
"""Within a gallery's folder, the database of the faces that have no name."""
_REST = 50
"""Looking for edits takes at most about one part in this many of the time."""


class FolderStorage(Storage):
    """The files are the truth about its people, and `look` mirrors them in memory.

    Args:
        unnamed: Keeps the faces that have no name.
        refresh_every: The seconds between looks, or None for no looks that weren't asked for.
    """

    def __init__(
        self,
        path: Path,
        unnamed: Storage,
        oracle: Oracle,
        reading: Reading,
        refresh_every: float | None,
    ) -> None:
        self.path, self._unnamed, self._oracle = path, unnamed, oracle
        self._folder, self._named = GalleryFolder(path), MemoryStorage()
        self._reading = replace(reading, executor=None, progress=None)
        self._skipped: dict[str, list[Skipped]] = {}
        self._refresh_every = math.inf if refresh_every is None else refresh_every
        self._next_look, self._modified = math.inf, 0
        self._lock, self._catching_up = Lock(), Lock()

    @property
    def skipped(self) -> list[Skipped]:
        by_person = list(self._skipped.values())
        return [entry for entries in [*by_person, self._folder.skipped] for entry in entries]

    def look(self, reading: Reading | None = None) -> Loaded[Face]:
        """Read the people whose files have changed."""
        with self._lock:
            started, modified = time.monotonic(), self._time_modified()
            changes = self._folder.changes()
            rest = max(self._refresh_every, _REST * (time.monotonic() - started))
            files = {name: list(versions) for name, versions in changes.items()}
            found = enrolment.read_people(
                self.path,
                files,
                Run(self._oracle),
                reading or self._reading,
                others=self._named.people() if files else {},
            )
            self._named.set_people(found.people)
            owners = {self._key_of(path): name for name in files for path in files[name]}
            self._skipped = {n: own for n, own in self._skipped.items() if n not in files}
            for entry in found.read.skipped:
                owner = owners.get(entry.source, entry.source.partition("/")[0])
                self._skipped.setdefault(owner, []).append(entry)
            self._folder.accept(changes)
            self._modified = modified
            self._next_look = time.monotonic() + (rest if self._refresh_every else 0)
        return found.read

    def look_if_due(self) -> None:
        """It is due at once if the folder's own date changes, as by any process's `add`."""
        if self._refresh_every == math.inf:
            return
        if (now := time.monotonic()) >= self._next_look:
            self._next_look = now + self._refresh_every  # so that the other threads don't wait too
            self._try_to_look()
        with self._catching_up:
            if (modified := self._time_modified()) != self._modified:
                self._try_to_look()
                self._modified = modified

    def look_soon(self) -> None:
        self._next_look = 0

    def enrol(self, name: str, face: Face, picture: bytes) -> Face:
        path = self._folder.place_for(name, picture)
        origin = PhotoFile(path, digest(picture), pixels=pixel_key(picture))
        face = replace(face, id=self._key_of(path), source=self._key_of(path), origin=origin)
        with self._lock:
            was_current = self._modified == self._time_modified()
            self._folder.write(path, picture, face)
            self._named.mirror(Entry(face, name))
            self._touch()
            if was_current:  # so that a thousand additions don't take a thousand looks
                self._modified = self._time_modified()
        return face

    def changes(self) -> Changes:
        unnamed = self._unnamed.changes()  # it may fail, and then must lose nothing
        named = self._named.changes()
        return Changes(named.removed + unnamed.removed, unnamed.unnamed, named.named)

    def get(self, ids: Sequence[str]) -> dict[str, Entry]:
        found = self._named.get(ids)
        return found | self._unnamed.get([id for id in ids if id not in found])

    def with_key(self, key: str) -> list[Entry]:
        return self._named.with_key(key) + self._unnamed.with_key(key)

    def put_photo(self, key: str, entries: Sequence[Entry]) -> list[Entry]:
        return self._unnamed.put_photo(key, entries)

    def keep_embeddings(self, entries: Sequence[Entry]) -> None:
        self._unnamed.keep_embeddings(entries)

    def erase_unnamed(self, entries: Sequence[Entry]) -> None:
        self._unnamed.erase_unnamed(entries)

    def remove_person(self, name: str) -> list[Path]:
        left = self._forget([name])
        self.look()
        return left

    def remove_photo(self, key: str) -> None:
        for entry in self._named.with_key(key):
            content = read_file(path := self.path / key)
            if path != self._folder.place_for(entry.name or "", content):
                raise UsageError(
                    f"`add` didn't write {path}: delete it yourself, or remove its person"
                )
            everyone = Run(self._oracle).reader(Retention.DISTANCES).faces_in(content, key)
            erase_embeddings(self._oracle, everyone)
            path.unlink()
            with suppress(OSError):
                path.parent.rmdir()
            self._touch()
            self.look()
        self._unnamed.remove_photo(key)

    def clear(self) -> None:
        if names := list(list_gallery(self.path).files):
            self._forget(names)  # first, since it may refuse
        self._unnamed.clear()
        self.look()

    def _try_to_look(self) -> None:
        try:
            self.look()
        except (OSError, OwcaError) as error:
            logger.warning("the gallery can't be read now, and stays as it was: %s", error)

    def _forget(self, names: list[str]) -> list[Path]:
        forgetting = Forgetting(self.path, names, self._oracle)
        forgetting.carry_out()
        self._touch()
        if elsewhere := {*forgetting.originals, *forgetting.copies, *forgetting.still_named}:
            files = ", ".join(map(str, sorted(elsewhere)))
            logger.warning("these files still show or name a removed person, and stay: %s", files)
        return forgetting.left

    def _key_of(self, path: Path) -> str:
        return path.relative_to(self.path).as_posix()

    def _time_modified(self) -> int:
        try:
            return self.path.stat().st_mtime_ns
        except OSError:
            return 0

    def _touch(self) -> None:
        """Tell the other processes to look. The file system's own clock ticks too seldom."""
        with suppress(OSError):  # then they look when it is due
            os.utime(self.path, ns=(time.time_ns(),) * 2)
