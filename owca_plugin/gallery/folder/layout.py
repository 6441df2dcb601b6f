"""What is where in a gallery: a folder with a subfolder for each person."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

from owca_plugin.face import digest
from owca_plugin.inputs.sources import MANIFEST, is_clutter, natural

UNSORTED = "unsorted"
"""Shared by the people who were seen too seldom to get a folder."""
MARKER = ".owca-person.json"
"""Goes along when a person's folder is renamed. The hash of its bytes identifies the folder."""
LONGEST_NAME = 255
"""Bytes, on nearly every file system."""

NUMBERED = re.compile(r"person-([0-9]{1,9})")

_NOT_PEOPLE = (UNSORTED, "train")  # Frigate keeps its recent attempts in `train`


def person_folders(root: Path) -> list[Path]:
    """The subfolders that are people, in natural order."""
    folders = [
        path
        for path in sorted(root.iterdir(), key=lambda path: natural(path.name))
        if os.path.isdir(path)  # noqa: PTH112 - also false for a link that loops
        and is_person_name(path.name)
    ]
    markers = {folder: marker_of(folder) for folder in folders}
    known = set(markers.values()) - {None}
    return [folder for folder in folders if markers[folder] or not _is_backup(folder, known)]


def is_person_name(name: str) -> bool:
    """Whether a subfolder with this name could be made, and would be a person."""
    is_one_name = re.fullmatch(r"[^./\0][^/\0]*", name) and len(os.fsencode(name)) <= LONGEST_NAME
    return bool(is_one_name) and not is_clutter(name) and name.casefold() not in _NOT_PEOPLE


def is_unnamed(name: str) -> bool:
    """Whether this is the number that owca gave a folder, such as `person-002`, and no name."""
    return bool(NUMBERED.fullmatch(name))


def marker_of(folder: Path) -> str | None:
    return digest((folder / MARKER).read_bytes()) if os.path.isfile(folder / MARKER) else None  # noqa: PTH113


def files_in(folder: Path) -> Iterator[Path]:
    """The files at any depth, without a system's clutter or our own notes, in natural order."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted((n for n in folders if n[0] != "." and not is_clutter(n)), key=natural)
        shown = (n for n in names if not is_clutter(n) and not n.startswith(("._", ".owca-")))
        yield from filter(os.path.isfile, (Path(parent, n) for n in sorted(shown, key=natural)))


def _is_backup(folder: Path, known: set[str | None]) -> bool:
    """Whether it is another run's output, or holds a copy of a person's folder."""
    return os.path.lexists(folder / MANIFEST) or any(
        marker_of(marker.parent) in known for marker in folder.rglob(MARKER)
    )
