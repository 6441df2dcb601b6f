"""A gallery's folder as a `Gallery` uses it: what has changed there, and the pictures it adds."""

from __future__ import annotations

import io
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

from owca_plugin.errors import InputError, UsageError
from owca_plugin.face import Face, digest
from owca_plugin.files import write_atomically
from owca_plugin.gallery.folder.layout import files_in, is_person_name, person_folders
from owca_plugin.gallery.folder.managed import hash_of
from owca_plugin.inputs import origins
from owca_plugin.inputs.sources import source_of

Versions: TypeAlias = dict[Path, tuple[int, ...]]
"""For each file, numbers that change whenever it does."""

_ADDED = re.compile(r"added-([0-9a-f]{16})\.(?:jpg|png|webp)")
"""A name that holds the file's own hash proves that owca wrote it, and that it is unchanged."""
_SUFFIXES = {rb"\xff\xd8\xff": ".jpg", rb"\x89PNG": ".png", rb"RIFF....WEBP": ".webp"}
_NOT_PLAIN = re.compile(r"[/\\\x00-\x1f\x7f\ud800-\udfff]|^\s|\s$")
_NOT_ON_WINDOWS = re.compile(r'[<>:"|?*]|\.$')


class GalleryFolder:
    """Remembers what it has seen, so that only the people who changed are read again."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._seen: dict[str, Versions] = {}
        self._hidden: set[Path] = set()

    def changes(self) -> dict[str, Versions]:
        """The files of each person who changed since `accept`. One who is gone has none."""
        is_unborn = not (self._seen or self.path.exists())
        folders = [] if is_unborn else person_folders(self.path)
        now = {folder.name: self._versions(folder) for folder in folders}
        gone: dict[str, Versions] = {name: {} for name in self._seen if name not in now}
        return {n: files for n, files in (now | gone).items() if files != self._seen.get(n, {})}

    def accept(self, changes: dict[str, Versions]) -> None:
        self._seen = {name: files for name, files in (self._seen | changes).items() if files}

    def place_for(self, name: str, content: bytes) -> Path:
        return self.path / name / f"added-{digest(content)[:16]}{_suffix(content)}"

    def write(self, path: Path, content: bytes) -> None:
        if not os.path.lexists(path):
            write_atomically(path, content)
        elif hash_of(path) != digest(content):
            raise UsageError(f"{path} is in the way, and has been changed: rename it")
        self._hidden.discard(path)
        self._seen.setdefault(path.parent.name, {})[path] = _version(path)

    def remove(self, name: str) -> list[Path]:
        """Delete what `write` wrote. The other files are returned, and passed over from now on."""
        folder, left = self.path / name, []
        for path in files_in(folder):
            added = _ADDED.fullmatch(path.name)
            if added and not path.is_symlink() and (hash_of(path) or "").startswith(added[1]):
                path.unlink(missing_ok=True)
            else:
                left.append(path)
        with suppress(OSError):
            folder.rmdir()
        self._hidden.update(left)
        self._seen.pop(name, None)
        return left

    def _versions(self, folder: Path) -> Versions:
        return {path: _version(path) for path in files_in(folder) if path not in self._hidden}


def check_name(name: Any) -> None:
    """Refuse a name that wouldn't come back as the same person when the gallery is next opened."""
    if not isinstance(name, str):
        raise UsageError(f"a person's name must be text, not {type(name).__name__}")
    is_odd = _NOT_PLAIN.search(name) or (os.name == "nt" and _NOT_ON_WINDOWS.search(name))
    if is_odd or not is_person_name(name):
        raise UsageError(
            f"{name[:80]!r} can't name a person: it must be a plain folder name that doesn't start "
            "with a dot, and not one that a gallery ignores, such as unsorted or train"
        )


def file_content(picture: Any) -> bytes | None:
    """What to write for a picture: its own bytes, if any viewer opens them. None for a vector."""
    if isinstance(picture, Face):
        return _jpeg(picture.cutout().portrait()) if picture.origin else None
    source = source_of(picture, "the picture")
    if source.kind == "row":
        return None
    if source.kind != "picture":
        raise InputError(f"{source.name} is not a picture")
    is_file = isinstance(source.content, Path)
    content = origins.read_file(source.content) if is_file else source.content
    if isinstance(content, bytes) and _suffix(content):
        return content
    return _jpeg(origins.picture_of(content).image)


def _suffix(content: bytes) -> str | None:
    return next((s for start, s in _SUFFIXES.items() if re.match(start, content, re.DOTALL)), None)


def _jpeg(image: Any) -> bytes:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=95, subsampling=0)
    return file.getvalue()


def _version(path: Path) -> tuple[int, ...]:
    try:
        status = path.stat()
    except OSError:  # it has just been moved
        return ()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
