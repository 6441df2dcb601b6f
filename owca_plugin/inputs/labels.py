"""Whose face is whose, by the user's word: folders, a sequence, a column, a mapping or a table."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import numpy as np

from owca_plugin.errors import InputError, UsageError
from owca_plugin.files import PathLike
from owca_plugin.inputs.reader import Reading
from owca_plugin.inputs.sources import list_sources
from owca_plugin.inputs.tables.columns import spelled
from owca_plugin.inputs.tables.rows import RowFace
from owca_plugin.inputs.tables.text import TextRow, TextTable

Labels: TypeAlias = PathLike | Mapping[Any, Any] | Iterable[Any]
"""The word "folders", a column's name, a table's path, a mapping from ids or sources to people,
or a sequence in input order."""

FOLDERS = "folders"
_GAPS = ("None", "nan", "<NA>")
_LABEL_TITLES = ("label", "person", "identity", "subject", "class", "who", "name")


class Named(Protocol):
    """A face or a track."""

    @property
    def id(self) -> str: ...

    @property
    def source(self) -> str: ...


class _Spellings(dict[str, str]):
    """The first spelling of each label. People who type them also write "ann" for "Ann"."""

    def doubt(self, label: str) -> str | None:
        loosely = unicodedata.normalize("NFKC", label).casefold().strip(".,;:")
        if (first := self.setdefault(" ".join(loosely.split()), label)) == label:
            return None
        return f"{label!r} may be {first!r}: spell them alike, or more unlike"


def labels_of(
    faces: Sequence[Named], labels: Labels, inputs: Any = None, reading: Reading | None = None
) -> list[str | None]:
    """The person of each face, as text, or None for a face that has no label.

    A sequence has one label for each face. If the faces were just read from the pictures in
    `inputs`, it has one for each picture, which all the faces in that picture get.
    """
    if not faces:
        return []
    if isinstance(labels, str) and labels == FOLDERS:
        return [face.source.partition("/")[0] if "/" in face.source else None for face in faces]
    if path := table_path(labels):
        return _by_name(faces, _read_labels(path, names_of(faces)))
    if isinstance(labels, str):
        return _from_column(faces, labels)
    if isinstance(labels, Mapping) or _is_indexed_by_id(labels, faces):
        return _by_name(faces, dict(labels.items()))  # type: ignore[union-attr]
    if not isinstance(labels, Iterable) or isinstance(labels, set | frozenset | bytes):
        raise UsageError(
            '`labels` must be "folders", a sequence in input order, the name of a column, the '
            f"path of a table, or a mapping from ids to people, and not {type(labels).__name__}"
        )
    cells = np.asarray(labels if hasattr(labels, "__array__") else list(labels), dtype=object)
    pictures = _pictures_in(inputs, reading or Reading(), faces)
    count, unit = (len(faces), "faces") if pictures is None else (len(pictures), "pictures")
    if cells.shape not in [(count,), (count, 1)]:
        found = " by ".join(f"{side:,}" for side in cells.shape)
        raise UsageError(f"there are {found} labels for {count:,} {unit}: give one for each")
    texts = list(map(_as_text, cells.ravel()))
    return texts if pictures is None else _by_name(faces, dict(zip(pictures, texts, strict=True)))


def table_path(labels: Labels) -> Path | None:
    """The path of the table of labels, if that is what they are. Other text names a column."""
    if isinstance(labels, str):
        return Path(labels) if os.path.lexists(labels) and not Path(labels).is_dir() else None
    return Path(labels) if isinstance(labels, os.PathLike) else None


def require_labels(faces: Sequence[Named], labels: Sequence[str | None]) -> dict[str, str]:
    """Each face's label by its id, for a job that can't leave any face out."""
    label_of = {face.id: label for face, label in zip(faces, labels, strict=True) if label}
    if missing := [face.id for face in faces if face.id not in label_of]:
        others = f" and {len(missing) - 1} more have" if len(missing) > 1 else " has"
        raise InputError(f"{missing[0]}{others} no label")
    return label_of


def names_of(faces: Iterable[Named]) -> set[str]:
    """Each name by which a table may refer to one of these faces."""
    return {plain(name) for face in faces for name in (face.id, face.source)}


def plain(name: str) -> str:
    """A name as any system may have spelled it."""
    name = re.sub(r"^'(?=[-=+@])", "", name)  # the mark that keeps it text in a spreadsheet
    return unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("./")


def read_names(path: Path, known: Collection[str]) -> set[str]:
    """The ids or sources that a table lists."""
    table = TextTable(path)
    _, rows, key = _data_rows(table, list(table), known)
    for line, cells in rows:
        if key >= len(cells) or plain(cells[key]) not in known:
            raise table.error(line, f"{' '.join(cells)[:80]} is not in the result")
    return {plain(row.cells[key]) for row in rows}


def _as_text(label: Any) -> str | None:
    """pandas marks a gap as None, NaN or <NA>, and an empty cell is one too."""
    text = (label.decode(errors="replace") if isinstance(label, bytes) else str(label)).strip()
    is_gap = not text or (not isinstance(label, str) and text in _GAPS)
    return None if is_gap else unicodedata.normalize("NFC", text)


def _by_name(faces: Sequence[Named], labels: Mapping[Any, Any]) -> list[str | None]:
    table = {plain(str(name)): _as_text(label) for name, label in labels.items()}
    return [table.get(plain(face.id), table.get(plain(face.source))) for face in faces]


def _is_indexed_by_id(labels: Any, faces: Sequence[Named]) -> bool:
    """Whether it is a pandas series whose index names the faces, and so may be in any order."""
    if not (hasattr(labels, "to_frame") and hasattr(labels, "index") and labels.index.is_unique):
        return False
    index = {plain(name) for name in labels.index if isinstance(name, str)}
    return all(names_of([face]) & index for face in faces)


def _from_column(faces: Sequence[Named], title: str) -> list[str | None]:
    rows = [face for face in faces if isinstance(face, RowFace)]
    if len(rows) < len(faces):
        raise UsageError(f"the labels {title} are neither a file nor a column beside the vectors")
    cells = {}
    for table in {id(row.beside): row.beside for row in rows}.values():
        try:
            cells[id(table)] = table.named(title)[0].cells
        except InputError:
            raise UsageError(
                f"the labels {title} are neither a file nor a column beside the vectors of "
                f"{table.name}, which has {spelled(table.columns)}. If the column was read as a "
                "part of the vector, leave it out with `vector_column`"
            ) from None
    labels = [_as_text(cells[id(row.beside)][row.index]) for row in rows]
    spellings = _Spellings()
    for label in filter(None, dict.fromkeys(labels)):
        if doubt := spellings.doubt(label):
            raise InputError(f"in the column {title}, {doubt}")
    return labels


def _pictures_in(inputs: Any, reading: Reading, faces: Sequence[Named]) -> list[str] | None:
    """The names of the pictures and videos in input order, or None if the inputs aren't such."""
    if inputs is None or not any(getattr(face, "origin", None) for face in faces):
        return None
    sources = list_sources(inputs, reading.exclude, keep_folders=reading.keep_folders, tables=False)
    read = [source for source in sources if source.kind != "ignored"]
    if not read:
        raise UsageError("a sequence of `labels` needs the pictures in a list, not in an iterator")
    return None if read[0].kind == "face" else [source.name for source in read]


def _read_labels(path: Path, known: Collection[str]) -> dict[str, str]:
    """The person for each id or source. `known` has the plain names that the result uses."""
    table = TextTable(path)
    above, rows, key = _data_rows(table, list(table), known)
    column = _label_column(table, above, rows, key)
    labels: dict[str, str] = {}
    spellings = _Spellings()
    for line, cells in rows:
        name = plain(cells[key]) if key < len(cells) else ""
        if name not in known:
            continue
        label = plain(cells[column]) if column < len(cells) else ""
        if not label:
            raise table.error(line, f"{name} has no label")
        if doubt := spellings.doubt(label):
            raise table.error(line, doubt)
        if labels.setdefault(name, label) != label:
            raise table.error(line, f"{name} is labelled both {labels[name]} and {label}")
    return labels


def _data_rows(
    table: TextTable, rows: list[TextRow], known: Collection[str]
) -> tuple[list[TextRow], list[TextRow], int]:
    """The column that names the result's faces shows where titles and headers end."""
    width = max((len(row.cells) for row in rows), default=0)
    named = [
        {plain(row.cells[column]) for row in rows if column < len(row.cells)} & set(known)
        for column in range(width)
    ]
    if not any(named):
        raise InputError(f"no row of {table.name} names a face of the result, such as {min(known)}")
    key = max(range(width), key=lambda column: len(named[column]))
    start = next(
        i for i, r in enumerate(rows) if key < len(r.cells) and plain(r.cells[key]) in known
    )
    return rows[:start], rows[start:], key


def _label_column(table: TextTable, above: list[TextRow], rows: list[TextRow], key: int) -> int:
    filled = {column for row in rows for column, cell in enumerate(row.cells) if cell} - {key}
    if len(filled) == 1:
        return filled.pop()
    for title in _LABEL_TITLES:
        for header in above:
            titles = [cell.lower() for cell in header.cells]
            if title in titles and titles.index(title) != key:
                return titles.index(title)
    cause = "it isn't clear which column is the label: give it the header label"
    raise table.error(rows[0].line, cause if filled else "it has no label")
