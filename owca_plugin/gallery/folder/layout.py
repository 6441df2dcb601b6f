"""What is where in a gallery: a subfolder for each person, or a flat folder of `Ann.jpg`."""

from __future__ import annotations

import itertools
import os
import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from owca_plugin.errors import UsageError
from owca_plugin.face import Skipped, digest
from owca_plugin.inputs.sources import MANIFEST, as_text, is_clutter, natural, source_within

UNSORTED = "unsorted"
"""Shared by the people who were seen too seldom to get a folder."""
MARKER = ".owca-person.json"
"""Goes along when a person's folder is renamed. The hash of its bytes identifies the folder."""
LONGEST_NAME = 255
"""Bytes, on nearly every file system."""
NUMBERED = re.compile(r"person-([0-9]{1,9})")

_FLAT = ".owca-flat"
"""Says that the loose pictures still name people, though owca has added subfolders."""
_NOT_PEOPLE = (UNSORTED, "train")  # Frigate keeps its recent attempts in `train`
_NOT_PLAIN = re.compile(r"[/\\\x00-\x1f\x7f\ud800-\udfff]|^\s|\s$")
_NOT_ON_WINDOWS = re.compile(r'[<>:"|?*]|\.$')
_COUNTER = re.compile(r"(_[0-9]+| \([0-9]+\))$")
_NAMED_BY_A_DEVICE = re.compile(
    r"[\W\d_]*((img|dsc[a-z]?|pxl|p|image|photo|screenshot|whatsapp image)([\W_]*\d.*)?)?",
    re.IGNORECASE,
)
LOOSE = "it is in no person's folder"


@dataclass
class Listing:
    """A gallery's people, under their names in composed Unicode."""

    files: dict[str, list[Path]] = field(default_factory=dict)
    folders: dict[str, list[Path]] = field(default_factory=dict)
    """One for most people. Two can spell one name, and a loose picture needs none."""
    loose: list[Skipped] = field(default_factory=list)
    """The pictures beside the folders that name nobody."""
    unreadable: list[Skipped] = field(default_factory=list)

    def is_current(self) -> bool:
        """False once the user has moved or deleted anything that it lists."""
        paths = itertools.chain(*self.folders.values(), *self.files.values())
        return all(map(os.path.lexists, paths))


def list_gallery(root: Path) -> Listing:
    """Who is in a gallery. One that doesn't exist yet has nobody."""
    listing = Listing()

    def report(path: Path, reason: str) -> None:
        listing.unreadable.append(Skipped(as_text(path.relative_to(root).as_posix()), reason))

    entries = sorted(root.iterdir(), key=lambda path: natural(path.name)) if root.is_dir() else []
    for folder in _person_folders(entries):
        listing.folders.setdefault(composed(folder.name), []).append(folder)
        listing.files.setdefault(composed(folder.name), []).extend(files_in(folder, report))
    has_loose_people = _may_be_flat(root, has_folders=bool(listing.folders))
    for path in _plain_files(entries, report):
        if (source := source_within(root, path)).kind != "picture":
            continue
        if has_loose_people and (name := _name_in(path)):
            listing.files.setdefault(name, []).append(path)
        else:
            listing.loose.append(Skipped(source.name, LOOSE))
    return listing


def make_person_folder(root: Path, name: str) -> Path:
    """A new folder, which leaves the people of a flat gallery their names."""
    root.mkdir(parents=True, exist_ok=True)
    with os.scandir(root) as entries:
        has_folders = any(_is_person_folder(Path(entry)) for entry in entries)
    if not has_folders and list_gallery(root).files:
        (root / _FLAT).touch()
    (root / name).mkdir(exist_ok=True)
    return root / name


def person_folders(root: Path) -> list[Path]:
    return _person_folders(list(root.iterdir()))


def files_in(
    folder: Path, report: Callable[[Path, str], None] = lambda path, reason: None
) -> Iterator[Path]:
    """The files at any depth, without a system's clutter or our own notes, in natural order."""

    def report_error(error: OSError) -> None:
        report(Path(error.filename), str(error.strerror))

    for parent, folders, names in os.walk(folder, onerror=report_error):
        folders[:] = sorted((n for n in folders if n[0] != "." and not is_clutter(n)), key=natural)
        yield from _plain_files([Path(parent, n) for n in sorted(names, key=natural)], report)


def marker_of(folder: Path) -> str | None:
    try:
        return digest((folder / MARKER).read_bytes()) if (folder / MARKER).is_file() else None
    except OSError:
        return None


def composed(name: str) -> str:
    """macOS may store an accented letter as two characters, where a keyboard types one."""
    return unicodedata.normalize("NFC", name)


def is_unnamed(name: str) -> bool:
    """Whether this is the number that owca gave a folder, such as `person-002`, and no name."""
    return bool(NUMBERED.fullmatch(name))


def is_person_name(name: str) -> bool:
    """Whether a subfolder with this name would be a person."""
    is_one_name = re.fullmatch(r"[^./\0][^/\0]*", name) and len(os.fsencode(name)) <= LONGEST_NAME
    return bool(is_one_name) and not is_clutter(name) and name.casefold() not in _NOT_PEOPLE


def can_name_a_folder(name: str) -> bool:
    """Whether a new folder with this name would come back as the same person."""
    is_odd = _NOT_PLAIN.search(name) or (os.name == "nt" and _NOT_ON_WINDOWS.search(name))
    return not is_odd and is_person_name(name)


def checked_name(name: Any) -> str:
    """A person's name in composed Unicode. One that can't name a folder is refused."""
    if not isinstance(name, str):
        raise UsageError(f"a person's name must be text, not {type(name).__name__}")
    if not can_name_a_folder(name):
        raise UsageError(
            f"{name[:80]!r} can't name a person: it must be a plain folder name that doesn't start "
            "with a dot, and not one that a gallery ignores, such as unsorted or train"
        )
    return composed(name)


def _person_folders(entries: list[Path]) -> list[Path]:
    folders = list(filter(_is_person_folder, entries))
    markers = {folder: marker_of(folder) for folder in folders}
    known = set(markers.values()) - {None}
    return [folder for folder in folders if markers[folder] or not _is_backup(folder, known)]


def _is_person_folder(path: Path) -> bool:
    return is_person_name(path.name) and os.path.isdir(path)  # noqa: PTH112 - it never raises


def _is_backup(folder: Path, known: set[str | None]) -> bool:
    """Whether it is another run's output, or holds a copy of a person's folder."""
    return os.path.lexists(folder / MANIFEST) or (
        bool(known) and any(marker_of(path.parent) in known for path in folder.rglob(MARKER))
    )


def _plain_files(paths: list[Path], report: Callable[[Path, str], None]) -> Iterator[Path]:
    for path in paths:
        if is_clutter(path.name) or path.name.startswith(("._", ".owca-")) or path.match(".*.part"):
            continue
        if os.path.isfile(path):  # noqa: PTH113
            yield path
        elif not os.path.exists(path):  # noqa: PTH110
            is_link = os.path.islink(path)  # noqa: PTH114
            report(path, "it links to something that is missing" if is_link else "it can't be read")


def _may_be_flat(root: Path, *, has_folders: bool) -> bool:
    """Beside people's folders, or in a gallery that owca began, a loose picture is a stray."""
    return (root / _FLAT).exists() or not (has_folders or (root / MANIFEST).exists())


def _name_in(picture: Path) -> str | None:
    """`Ann.jpg`, `Ann_2.jpg` and `Ann (2).jpg` show Ann. `IMG_2.jpg` names nobody."""
    name = _COUNTER.sub("", picture.stem)
    is_name = is_person_name(name) and not _NAMED_BY_A_DEVICE.fullmatch(name)
    return composed(name) if is_name else None
