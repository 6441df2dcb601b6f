"""The notes that owca keeps in a folder that it copies to, and the lock that guards them.

Each file is announced in a journal before it is written, so a run that is killed leaves nothing
that the next one doesn't know as its own.
"""

from __future__ import annotations

import json
import logging
import math
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeAlias

from owca_plugin.errors import StoreError
from owca_plugin.face import digest
from owca_plugin.files import DRAFTS, is_within, real_path, write_atomically
from owca_plugin.gallery.folder.copy import file_hash
from owca_plugin.gallery.folder.layout import MARKER, marker_of
from owca_plugin.inputs.sources import MANIFEST
from owca_plugin.locks import file_lock

logger = logging.getLogger(__name__)

FORMAT = 2

Notes: TypeAlias = dict[str, dict[str, Any]]
"""A section of the manifest: records by name."""

_GUEST_MANIFEST = ".owca-copies.json"
"""For a folder that has the user's own files too, and so must stay readable as an input."""
_JOURNAL, _LOCK = ".owca-journal.jsonl", ".owca-copies.lock"

_TEXT, _NUMBER = str | None, int | float
_SECTIONS: dict[str, dict[str, Any]] = {
    # The copies that a later run may remove: those of `select`, and those in `unsorted`.
    "files": {"name": str, "key": str, "hash": str, "from": _TEXT},
    # As in `FiledFace`.
    "faces": {
        **dict.fromkeys(("photo", "source", "folder"), str),
        **dict.fromkeys(("face", "file", "copy", "original"), _TEXT),
        **dict.fromkeys(("is_portrait", "is_forgotten"), bool),
        "time": _NUMBER | None,
        "x": _NUMBER,
        "y": _NUMBER,
    },
    # By marker, the number that a folder was given, which is never used again.
    "folders": {"name": str},
    # The paths of the sidecars that hold this gallery's names.
    "sidecars": {},
}


class Manifest:
    """Reads a folder's manifest, if it has one. To change anything, open it with `editing`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.notes: dict[str, Notes] = {section: {} for section in _SECTIONS}
        self.id = digest(os.fsencode(real_path(folder)))
        """Tells this gallery from others. Once it is saved, it survives a move."""
        self._path = folder / (_GUEST_MANIFEST if is_the_users(folder) else MANIFEST)
        self._touched = {folder}
        """The folders in which a run that was killed may have left a draft."""
        self.exists = self._path.exists()
        self.has_file_hashes = False
        """True from format 1 until `FiledFaces` has saved the hashes of the originals' pixels."""
        if self.exists:
            with reading_notes(self._path) as fields:
                self.take({section: fields.get(section, {}) for section in _SECTIONS})
                self.id = str(fields.get("id", self.id))
                self.has_file_hashes = bool(fields.get("file hashes", fields["format"] == 1))
            self._read_journal()

    @classmethod
    @contextmanager
    def editing(cls, folder: Path) -> Iterator[Manifest]:
        with locked(folder):
            manifest = cls(folder)
            manifest._remove_drafts()
            manifest.save()
            yield manifest
            manifest.save()  # after a fault, the journal stays for the next run to read

    def take(self, notes: Mapping[str, Notes]) -> None:
        """Raises `TypeError` or the like unless each record has its section's fields."""
        for section, records in notes.items():
            kinds = _SECTIONS[section]
            for name, stored in records.items():
                record = _from_format_1(**stored) if "home" in stored else stored
                if len(record) != len(kinds) or not all(
                    isinstance(record[field], kind) for field, kind in kinds.items()
                ):
                    raise TypeError
                self.notes[section][name] = record

    def write(
        self, path: Path, data: bytes, notes: Mapping[str, Notes], modified: float | None = None
    ) -> None:
        """Write a new file. The notes count from the moment that it exists.

        It makes no folder, so one that the user has just renamed raises `FileNotFoundError`.
        """
        with (self.folder / _JOURNAL).open("a") as journal:
            print(json.dumps([path.relative_to(self.folder).as_posix(), notes]), file=journal)
        draft = path.with_name(f".{uuid.uuid4().hex}.part")
        try:
            draft.write_bytes(data)
            if modified is not None:
                with suppress(PermissionError):  # some network shares refuse it
                    os.utime(draft, (modified, modified))
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        self.take(notes)

    def remove_unchanged(self, name: str) -> None:
        """Remove a copy that `files` lists, and the folders that this empties."""
        path = self.folder / name
        is_inside = is_within(path, self.folder) and not path.is_symlink()
        if is_inside and file_hash(path) == self.notes["files"][name]["hash"]:
            path.unlink()
            del self.notes["files"][name]
            self._remove_empty(path.parent)

    def drop_missing_files(self) -> None:
        """A copy that the user has moved or deleted is no longer ours to remove."""
        files = self.notes["files"]
        self.notes["files"] = {
            name: files[name] for name in files if (self.folder / name).is_file()
        }

    def save(self) -> None:
        fields = {"format": FORMAT, "id": self.id, "file hashes": self.has_file_hashes}
        write_atomically(self._path, json.dumps(fields | self.notes).encode())
        (self.folder / _JOURNAL).unlink(missing_ok=True)

    def _read_journal(self) -> None:
        try:
            lines = (self.folder / _JOURNAL).read_bytes().splitlines()
        except FileNotFoundError:
            return
        for number, line in enumerate(lines, 1):
            # A line that was cut short announced no file.
            with suppress(ValueError, LookupError, TypeError, AttributeError):
                name, notes = json.loads(line)
                self._touched.add((self.folder / name).parent)
                # Only the last file is in doubt. The user may have moved the others since.
                if number < len(lines) or (self.folder / name).is_file():
                    self.take(notes)

    def _remove_drafts(self) -> None:
        if not (self.folder / _JOURNAL).exists():
            return
        filled = {record["folder"] for record in self.notes["faces"].values()}
        marked = {marker.parent for marker in self.folder.glob(f"*/{MARKER}")}
        for folder in self._touched | marked:
            if is_within(folder, self.folder):
                for draft in folder.glob(DRAFTS):
                    draft.unlink()
                is_bare = list(folder.glob("*")) == [folder / MARKER]
                if is_bare and folder in self._touched and marker_of(folder) not in filled:
                    (folder / MARKER).unlink()  # the run was killed before its first picture
                self._remove_empty(folder)

    def _remove_empty(self, folder: Path) -> None:
        with suppress(OSError):
            while self.folder in folder.parents:
                folder.rmdir()
                folder = folder.parent


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Wait until no other run is changing the folder. One thread may hold it several times."""
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    path = real_path(folder) / _LOCK
    try:
        with ExitStack() as stack:
            if not stack.enter_context(file_lock(path, ["the folder"], patience=0)):
                logger.warning("waiting for another run that is changing %s", folder)
                stack.enter_context(file_lock(path, ["the folder"], patience=math.inf))
            yield
    finally:
        if is_new:
            with suppress(OSError):
                folder.rmdir()  # only if the run wrote nothing


def is_the_users(folder: Path) -> bool:
    """Whether it held something before owca first wrote to it."""
    if (folder / MANIFEST).exists() or not folder.is_dir():
        return False
    return any(path.name != _LOCK and not path.match(DRAFTS) for path in folder.iterdir())


def has_manifest(folder: Path) -> bool:
    return any(os.path.lexists(folder / name) for name in (MANIFEST, _GUEST_MANIFEST))


@contextmanager
def reading_notes(path: Path) -> Iterator[dict[str, Any]]:
    """Gives its fields. Whatever is wrong with them inside the block becomes one clear line."""
    try:
        fields = json.loads(path.read_bytes())
        if (version := fields["format"]) > FORMAT:
            raise StoreError(f"{path} has format {version}, from a newer owca: upgrade owca")
        yield fields
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise StoreError(
            f"{path} is damaged: delete it, and owca will leave the pictures there as your own"
        ) from None


def _from_format_1(key: str, home: str, hash: str | None, **same: Any) -> dict[str, Any]:
    """Format 1 knew photos by their files' hashes, which `FiledFaces` replaces as it meets them."""
    is_forgotten = not (same["face"] or same["file"] or same["original"])
    renamed = {"photo": key, "source": key, "folder": home, "copy": hash}
    return {**same, **renamed, "is_portrait": False, "is_forgotten": is_forgotten}
