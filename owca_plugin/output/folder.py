"""A folder that we fill, in which we only ever replace what we wrote and nobody has changed."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from owca_plugin.errors import InputError, StoreError
from owca_plugin.face import digest
from owca_plugin.files import write_atomically
from owca_plugin.inputs.origins import key_of_file

FORMAT = 1


@dataclass(frozen=True)
class Copy:
    name: str
    key: str
    """The hash of the photo's or video's file, or of the picture in memory."""
    original: Path | None
    content: Callable[[], bytes]


class ManagedFolder:
    def __init__(self, path: Path, manifest_name: str) -> None:
        self.path, self._manifest = path, path / manifest_name
        self.notes: dict[str, Any] = {}
        """Whatever else its owner keeps in the manifest."""
        self._files: dict[str, dict[str, Any]] = {}
        if self._manifest.exists():
            self._read()

    def fill(self, copies: list[Copy], is_spare: Callable[[str, Path | None], bool]) -> int:
        """Make the folder hold `copies`, and return how many it does.

        `is_spare` says, from a copy's key and original, whether one that isn't wanted may go.
        """
        wanted = {(copy.name, copy.key): copy for copy in copies}
        held = set()
        for name, entry in list(self._files.items()):
            path, identity = self.path / name, (entry["name"], entry["key"])
            if not path.is_file():
                del self._files[name]
            elif identity in wanted:
                held.add(identity)
            elif is_spare(
                entry["key"], entry["from"] and Path(entry["from"])
            ) and self._is_unchanged(path, entry):
                self._remove(name)
        try:
            for identity, copy in wanted.items():
                if identity not in held and self._write(copy):
                    held.add(identity)
        finally:
            self.save()
        return len(held)

    def save(self) -> None:
        manifest = {"format": FORMAT, **self.notes, "files": self._files}
        write_atomically(self._manifest, json.dumps(manifest).encode())

    def remove_if_empty(self) -> None:
        if list(self.path.iterdir()) == [self._manifest]:
            self._manifest.unlink()
            self.path.rmdir()

    def _is_unchanged(self, path: Path, entry: dict[str, Any]) -> bool:
        is_inside = path.resolve().is_relative_to(self.path.resolve()) and not path.is_symlink()
        return is_inside and key_of_file(path) == entry["hash"]

    def _remove(self, name: str) -> None:
        path = self.path / name
        path.unlink()
        del self._files[name]
        while (path := path.parent) != self.path and not any(path.iterdir()):
            path.rmdir()

    def _write(self, copy: Copy) -> bool:
        try:
            data = copy.content()
        except InputError:
            return False
        wanted = PurePosixPath(*(p for p in PurePosixPath(copy.name).parts if p not in ("/", "..")))
        name, number = wanted, 1
        while (path := self.path / name).exists() or path.is_symlink():
            if path.is_file() and key_of_file(path) == digest(data):
                return True  # someone else's file, though the same picture: it stays theirs
            number += 1
            name = wanted.with_stem(f"{wanted.stem}~{number}")
        write_atomically(path, data)
        original = copy.original and str(copy.original)
        entry = {"name": copy.name, "key": copy.key, "hash": digest(data), "from": original}
        self._files[str(name)] = entry
        return True

    def _read(self) -> None:
        try:
            self.notes = json.loads(self._manifest.read_bytes())
            if (version := self.notes.pop("format")) != FORMAT:
                raise StoreError(f"{self._manifest} has format {version}, from a newer owca")
            self._files = dict(self.notes.pop("files"))
        except (ValueError, KeyError, TypeError, AttributeError):
            raise StoreError(f"{self._manifest} is damaged: delete it to start afresh") from None
