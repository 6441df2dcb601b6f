"""A folder that we copy to, in which we only ever remove what we wrote and nobody has changed.

Its manifest says what we wrote. Each file is announced in a journal before it is written, so a
run that is killed leaves nothing that the next one doesn't know as its own.
"""

from __future__ import annotations

import functools
import itertools
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any, TypeAlias

from owca_plugin.errors import InputError, StoreError
from owca_plugin.files import DRAFTS, is_within, real_path, write_atomically
from owca_plugin.gallery.folder.layout import LONGEST_NAME
from owca_plugin.inputs.origins import key_of_file
from owca_plugin.inputs.sources import MANIFEST
from owca_plugin.oracle.stores.purchase_lock import claim

FORMAT = 1

Notes: TypeAlias = dict[str, dict[str, Any]]
"""A section of the manifest: records by name."""

_GUEST_MANIFEST = ".owca-copies.json"
"""For a folder that has the user's own files too, and so must stay readable as an input."""
_JOURNAL, _LOCK = ".owca-journal.jsonl", ".owca-copies.lock"

_TEXT, _NUMBER = str | None, int | float
_SECTIONS: dict[str, dict[str, Any]] = {
    "files": {"name": str, "key": str, "hash": str, "from": _TEXT},
    "faces": {
        "key": str,
        "time": _NUMBER | None,
        "x": _NUMBER,
        "y": _NUMBER,
        "face": _TEXT,
        "home": str,
        "file": _TEXT,
        "hash": _TEXT,
        "original": _TEXT,
    },
    "folders": {"name": str},
}
"""The type of each field, in `select`'s copies and in a gallery's faces and folders."""


def is_the_users(folder: Path) -> bool:
    """Whether it held something before owca first wrote to it."""
    if (folder / MANIFEST).exists() or not folder.is_dir():
        return False
    return any(path.name != _LOCK and not path.match(DRAFTS) for path in folder.iterdir())


def hash_of(path: Path) -> str | None:
    """None if it isn't a readable file. An unchanged file is read only once."""
    try:
        status = path.stat()
        version = status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns
        return _hash_of(path, version) if path.is_file() else None
    except (OSError, ValueError, InputError):
        return None


@functools.lru_cache(100_000)
def _hash_of(path: Path, version: tuple[int, ...]) -> str:
    return key_of_file(path)


@contextmanager
def reading_manifest(path: Path) -> Iterator[dict[str, Any]]:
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


def checked(section: str, notes: Any) -> Notes:
    """Raises `TypeError` or the like unless each record has the section's fields and no other."""
    kinds = _SECTIONS[section]
    for record in notes.values():
        if len(record) != len(kinds) or not all(isinstance(record[k], kinds[k]) for k in kinds):
            raise TypeError
    return dict(notes)


class ManagedFolder:
    """Reads the manifest, if there is one. To change anything, open it with `editing`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.notes: dict[str, Notes] = {section: {} for section in _SECTIONS}
        self._manifest = path / (_GUEST_MANIFEST if is_the_users(path) else MANIFEST)
        self._touched = {path}
        """The folders in which a run that was killed may have left a draft."""
        self.exists = self._manifest.exists()
        """Whether owca has written here before."""
        if self.exists:
            with reading_manifest(self._manifest) as fields:
                self.notes = {name: checked(name, fields.get(name, {})) for name in _SECTIONS}
            self._read_journal()

    @classmethod
    @contextmanager
    def editing(cls, path: Path) -> Iterator[ManagedFolder]:
        path.mkdir(parents=True, exist_ok=True)
        with claim(real_path(path) / _LOCK, ["the folder"]):
            folder = cls(path)
            folder._remove_drafts()
            folder._save()
            yield folder
            folder._save()  # after a fault, the journal stays for the next run to read

    def free_path(self, top: Path, name: str, content_hash: str) -> Path:
        """Where `name` can go under `top`: a new file, or one that already has this content."""
        *folders, last = (part for part in PurePosixPath(name).parts if part not in ("/", ".."))
        for part in folders:
            # Never through a link, which could lead among the originals.
            top = next(
                path
                for path in _variants(top, part)
                if not path.is_symlink() and (path.is_dir() or not path.exists())
            )
        paths = _variants(top, last)
        return next(p for p in paths if not os.path.lexists(p) or hash_of(p) == content_hash)

    def write(self, path: Path, data: bytes, notes: Mapping[str, Notes]) -> None:
        """Write a new file. The notes count from the moment that it exists."""
        with (self.path / _JOURNAL).open("a") as journal:
            print(json.dumps([path.relative_to(self.path).as_posix(), notes]), file=journal)
        write_atomically(path, data)
        self._take(notes)

    def remove_unchanged(self, path: Path, content_hash: str) -> bool:
        """Remove a copy, and the folders that this empties, unless somebody has changed it."""
        if path.is_symlink() or not is_within(path, self.path) or hash_of(path) != content_hash:
            return False
        path.unlink()
        self._remove_empty(path.parent)
        return True

    def _take(self, notes: Mapping[str, Notes]) -> None:
        for section, records in notes.items():
            self.notes[section] |= checked(section, records)

    def _read_journal(self) -> None:
        with suppress(FileNotFoundError), (self.path / _JOURNAL).open("rb") as journal:
            for line in journal:
                # A line that was cut short announced no file.
                with suppress(ValueError, LookupError, TypeError, AttributeError):
                    name, notes = json.loads(line)
                    self._touched.add((self.path / name).parent)
                    if (self.path / name).is_file():
                        self._take(notes)

    def _remove_drafts(self) -> None:
        for folder in self._touched:
            if is_within(folder, self.path):
                for draft in folder.glob(DRAFTS):
                    draft.unlink()
                self._remove_empty(folder)

    def _remove_empty(self, folder: Path) -> None:
        with suppress(OSError):
            while self.path in folder.parents:
                folder.rmdir()
                folder = folder.parent

    def _save(self) -> None:
        write_atomically(self._manifest, json.dumps({"format": FORMAT, **self.notes}).encode())
        (self.path / _JOURNAL).unlink(missing_ok=True)


def _variants(folder: Path, name: str) -> Iterator[Path]:
    """`a.jpg`, `a~2.jpg`, `a~3.jpg` and so on, each cut to a length that can be written."""
    stem, ending = PurePosixPath(name).stem, PurePosixPath(name).suffix
    if len(ending) > 10:  # no file type, but the rest of a name with a dot in it
        stem, ending = name, ""
    for number in itertools.count(1):
        tail = f"~{number}{ending}" if number > 1 else ending
        room = LONGEST_NAME - len(os.fsencode(tail))
        yield folder / (os.fsencode(stem)[:room].decode(errors="ignore") + tail)
