"""Lists what the inputs hold, in natural order, under names that tell them apart."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from owca_plugin.errors import InputError, UsageError
from owca_plugin.face import Face, Track
from owca_plugin.files import PathLike
from owca_plugin.inputs.pictures import kinds
from owca_plugin.inputs.tables.formats import TABLE_SUFFIXES, holds_vectors, is_table_in_memory
from owca_plugin.inputs.video.decoding import holds_motion_jpeg, holds_video

MANIFEST = ".owca-manifest.json"
"""Marks a folder that owca wrote, which is never read back as part of another."""

NEEDS_TABLE_PROVIDER = "use the provider cosine for embeddings, or euclidean for points"

Kind = Literal["picture", "video", "table", "row", "face", "unreadable", "ignored"]


def _suffixes(names: str) -> frozenset[str]:
    return frozenset(f".{name}" for name in names.split())


_PICTURES = _suffixes("jpg jpeg jpe jfif png webp tif tiff bmp pgm ppm pnm avif heic heif gif jp2")
_VIDEOS = _suffixes("mp4 m4v mov mkv webm avi mpg mpeg ts mts m2ts wmv flv 3gp ogv vob mxf dv dav")
"""FFmpeg decides what is a video. Files named so are reported, not ignored, if it finds none."""
_MOTION_JPEGS = _suffixes("mjpeg mjpg")
_CAMERA_RAW = _suffixes(
    "3fr ari arq arw bay cr2 cr3 crw cs1 dcr dcs dng erf fff gpr iiq k25 kdc mdc mef mos mrw nef "
    "nrw orf ori pef raf rw2 rwl rwz sr2 srf srw x3f"
)
_UNSUPPORTED = _suffixes("jxl psd")
_SIDECARS = _suffixes("xmp aae json thm lrv xml ico")
_CLUTTER = frozenset({".DS_Store", "Thumbs.db", "desktop.ini"})
_TRASHED_FILES = (".trashed-", ".pending-")  # Android's deleted and half-written pictures
_SYSTEM_FOLDERS = re.compile(
    r"""
    [#@$~] (syno|share|recently-)? (recycle([._ ]?bin)? | snap(shot)?s? | trash)  # NAS, Windows
    | @eaDir | @__thumb | @Transcode | @GMT-[-.\d]+ | __MACOSX
    | (?-i: RECYCLE[RD]) | Recycle[ ]Bin([ ]-[ ].*)? | System[ ]Volume[ ]Information
    | Network[ ]Trash[ ]Folder | Backups\.backupdb | Recently[ ]Deleted | trashbox
    | files_trashbin | files_versions                     # Nextcloud
    | .*\.lrdata                                          # Lightroom's previews
    """,
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)
"""Trash, recycle bins, snapshots and thumbnails: read only if they are named as an input."""
_PHOTO_LIBRARIES = _suffixes("photoslibrary photolibrary migratedphotolibrary aplibrary")
_ORIGINALS = ("originals", "masters")
"""Where Apple's libraries keep photos. Their other folders hold previews."""


@dataclass(slots=True)
class Source:
    """One thing to read, under the name that results will show."""

    name: str
    kind: Kind
    content: Any = None
    """A path, the object that was passed in, or why it is unreadable."""


def list_sources(
    inputs: Any, exclude: Collection[PathLike] | PathLike, *, keep_folders: bool, tables: bool
) -> Iterable[Source]:
    """A list, unless `inputs` is a stream of pictures in memory, which stays a stream.

    With `tables`, a 2-D array of anything but bytes is a table, and not a grey picture.
    """
    if isinstance(inputs, Mapping):
        raise UsageError("a mapping is not an input: give its values")
    if (table := _table_in_memory(inputs, tables=tables)) is not None:
        return [table]
    if hasattr(inputs, "__array__"):  # a tensor, or a series of paths or pictures
        inputs = np.asarray(inputs)
        inputs = list(inputs) if inputs.ndim == 1 and inputs.dtype.kind in "OUT" else inputs
    folders = [exclude] if isinstance(exclude, str | os.PathLike) else exclude
    is_stack = isinstance(inputs, np.ndarray) and inputs.ndim == 4
    if not is_stack and (_is_single(inputs) or not isinstance(inputs, Iterable)):
        inputs = [inputs]
    items = iter(inputs)
    first = list(itertools.islice(items, 1))
    everything = itertools.chain(first, items)
    if not isinstance(inputs, Sequence) and first and not _is_path(first[0]):
        return (source_of(item, str(number)) for number, item in enumerate(everything, 1))
    excluded = {Path(path).resolve() for path in folders}
    return _without_json_sidecars(_named_apart(list(everything), excluded, keep_folders))


def source_of(item: Any, name: str) -> Source:
    """One thing to read. A file goes by its own name."""
    if isinstance(item, Source):
        return item
    if isinstance(item, Face | Track):
        return Source(item.id, "face", item)
    if _is_path(item):
        path = _existing(item)
        return _file(path, as_text(path.name), named=True)
    if isinstance(item, bytes | bytearray | memoryview):
        return Source(name, "picture", bytes(item))
    if hasattr(item, "getbands"):
        return Source(name, "picture", item)
    if hasattr(item, "read"):
        return Source(name, "picture", item.read())
    if isinstance(item, np.ndarray) and item.ndim > 1:
        return Source(name, "table" if holds_vectors(item) else "picture", item)
    if isinstance(item, int | float | list | tuple | np.ndarray | np.number):
        return Source(name, "row", item)
    raise UsageError(f"a {type(item).__name__} is not a path, picture, vector or face")


def source_within(root: Path, path: Path) -> Source:
    """A file that was found under `root`, by its name from there."""
    return _file(path, as_text("/".join(path.parts[len(root.parts) :])), named=False)


def natural(name: str) -> tuple[list[Any], str]:
    """A sort key that puts s2 before s10."""
    parts = re.split(r"([0-9]+)", name.casefold())
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], name


def is_clutter(name: str) -> bool:
    """Whether a system or a file server made this file or folder for itself, or as trash."""
    is_left_over = name.startswith(_TRASHED_FILES) or _is_backup(name)
    return name in _CLUTTER or is_left_over or bool(_SYSTEM_FOLDERS.fullmatch(name))


def _is_backup(name: str) -> bool:
    """exiftool keeps a file that it edits as a.jpg_original."""
    suffix, _, mark = os.path.splitext(name.lower())[1].partition("_")  # noqa: PTH122
    return mark in ("original", "exiftool_tmp") and suffix in _PICTURES | _VIDEOS | _CAMERA_RAW


def _table_in_memory(inputs: Any, *, tables: bool) -> Source | None:
    table = Source("the table", "table", inputs) if is_table_in_memory(inputs) else None
    if table is None and hasattr(inputs, "__array__"):
        array = np.asarray(inputs)
        is_table = array.ndim == 2 and array.dtype != np.uint8 if tables else holds_vectors(array)
        table = Source("the array", "table", array) if is_table else None
    if table and not tables:
        raise UsageError(f"{table.name} holds vectors, and not pictures: {NEEDS_TABLE_PROVIDER}")
    return table


def _without_json_sidecars(sources: list[Source]) -> list[Source]:
    """A JSON file that is named beside pictures, as by photos/*, is a sidecar and no table."""
    if any(source.kind in ("picture", "video") for source in sources):
        for source in sources:
            if source.kind == "table" and source.name.lower().endswith(".json"):
                source.kind = "ignored"
    return sources


def _is_path(item: Any) -> bool:
    return isinstance(item, str | os.PathLike)


def _is_single(item: Any) -> bool:
    single = isinstance(item, bytes | bytearray | memoryview | np.ndarray)
    return single or _is_path(item) or hasattr(item, "read")


def _existing(item: Any) -> Path:
    if not os.path.lexists(item):
        if re.match(r"[a-z]{3,}:/", str(item), re.IGNORECASE):  # not quoted: it may hold a password
            raise UsageError("an input is a URL: download it first, or use watch for a camera")
        raise UsageError(f"{as_text(str(item)[:300])} doesn't exist")
    return Path(os.path.abspath(item))  # noqa: PTH100 - resolving would rename links


def _named_apart(items: list[Any], exclude: set[Path], keep_folders: bool) -> list[Source]:
    """Name each file from its own input, or from the inputs' common folder if names clash."""
    found: list[tuple[Path | None, Source]] = []
    given: set[Path] = set()
    for number, item in enumerate(items, 1):
        if not _is_path(item):
            found.append((None, source_of(item, str(number))))
        elif (path := _existing(item)) not in given:
            given.add(path)
            if exclude and path.resolve() in exclude:
                found.append((None, Source(path.name, "ignored")))
            elif path.is_dir():
                found += [(path, source) for source in _Walk(path, exclude)]
            else:
                found.append((path.parent, source_of(path, "")))
    if len(given) < 2:
        return [source for _, source in found]
    # Inputs may overlap, as a folder and a file in it do.
    unique: dict[object, tuple[Path | None, Source]] = {}
    for root, source in found:
        unique.setdefault(root / source.name if root else id(source), (root, source))
    files = [(root, s) for root, s in unique.values() if root and s.kind != "ignored"]
    if files and (keep_folders or len({source.name for _, source in files}) < len(files)):
        common = os.path.commonpath({root for root, _ in files})
        for root, source in files:
            source.name = as_text((root / source.name).relative_to(common).as_posix())
    return [source for _, source in unique.values()]


class _Walk:
    """Goes through a folder depth first. It keeps its own stack, so that any depth will do."""

    def __init__(self, root: Path, exclude: set[Path]) -> None:
        self._root, self._real_root, self._exclude = root, root.resolve(), exclude
        self._visited = {self._real_root}

    def __iter__(self) -> Iterator[Source]:
        waiting: list[_Folder | Source] = [_Folder(self._root, self._real_root, "")]
        while waiting:
            item = waiting.pop()
            if isinstance(item, Source):
                yield item
            elif item.name and not self._enters(item):
                yield Source(item.name, "ignored")
            else:
                waiting += reversed(_contents(item))

    def _enters(self, folder: _Folder) -> bool:
        real, root = folder.real, self._real_root
        loops = folder.is_link and (real.is_relative_to(root) or root.is_relative_to(real))
        ours = real in self._exclude or os.path.lexists(folder.path / MANIFEST)
        clutter = folder.path.name.startswith(".") or is_clutter(folder.path.name)
        if loops or ours or clutter or _holds_previews(folder.path) or real in self._visited:
            return False
        self._visited.add(real)
        return True


def _holds_previews(folder: Path) -> bool:
    is_in_library = folder.parent.suffix.lower() in _PHOTO_LIBRARIES
    return is_in_library and folder.name.lower() not in _ORIGINALS


class _Folder(NamedTuple):
    path: Path
    real: Path
    """The path without links."""
    name: str
    is_link: bool = False


def _contents(folder: _Folder) -> list[_Folder | Source]:
    try:
        entries = sorted(os.scandir(folder.path), key=lambda entry: natural(entry.name))
    except OSError as error:
        return [Source(folder.name or as_text(folder.path.name), "unreadable", error.strerror)]
    prefix = f"{folder.name}/" if folder.name else ""
    return [_entry(entry, folder, prefix + as_text(entry.name)) for entry in entries]


def _entry(entry: os.DirEntry[str], parent: _Folder, name: str) -> _Folder | Source:
    path = parent.path / entry.name
    try:
        if entry.is_dir(follow_symlinks=False):
            return _Folder(path, parent.real / entry.name, name)
        if entry.is_symlink() and os.path.isdir(path):  # noqa: PTH112 - false for a link that loops
            return _Folder(path, path.resolve(), name, is_link=True)
        if is_clutter(entry.name):
            return Source(name, "ignored")
        return _file(path, name, named=False)
    except OSError as error:  # such as a path that is too long for the system
        return Source(name, "unreadable", error.strerror)


def _file(path: Path, name: str, *, named: bool) -> Source:
    suffix = path.suffix.lower()
    is_sidecar = suffix in _SIDECARS and not (named and suffix in TABLE_SUFFIXES)
    if path.name in _CLUTTER or path.name.startswith("._") or is_sidecar or _is_backup(path.name):
        return Source(name, "ignored")
    if suffix in _CAMERA_RAW:
        return Source(name, "unreadable", kinds.RAW_IS_NOT_READ)
    if suffix in _UNSUPPORTED:
        return Source(name, "unreadable", f"{suffix} files aren't read: export it as a JPEG")
    if not os.path.isfile(path):  # noqa: PTH113
        return Source(name, "unreadable", "broken link" if path.is_symlink() else "not a file")
    try:
        with path.open("rb") as file:
            header = file.read(kinds.HEADER_BYTES)
    except OSError as error:
        return Source(name, "unreadable", error.strerror)
    if named and suffix in TABLE_SUFFIXES:
        return Source(name, "table", path)
    return Source(name, _kind(path, suffix, header, named), path)


def _kind(path: Path, suffix: str, header: bytes, named: bool) -> Kind:
    if kinds.is_video(header) or suffix in _MOTION_JPEGS:
        return "video"
    if kinds.is_heic(header) or (suffix in _PICTURES and not kinds.is_gif(header)):
        return "picture"
    if kinds.may_be_picture(header):
        from owca_plugin.inputs.pictures.picture import open_header

        with (
            suppress(InputError, OSError, ValueError, EOFError, SyntaxError, IndexError),
            open_header(path) as image,
        ):
            is_animated = image.format == "GIF" and image.is_animated  # type: ignore[attr-defined]
            is_motion_jpeg = image.format == "JPEG" and holds_motion_jpeg(path)
            return "video" if is_animated or is_motion_jpeg else "picture"
    is_typescript = suffix in (".ts", ".mts") and header and kinds.is_text(header)
    if (suffix in _VIDEOS and not is_typescript) or holds_video(path, header, named=named):
        return "video"
    return "picture" if named or suffix in _PICTURES else "ignored"


def as_text(name: str) -> str:
    """File names needn't be valid UTF-8, but JSON and HTML must."""
    return os.fsencode(name).decode(errors="backslashreplace")
