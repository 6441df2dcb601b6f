"""Tables that say something about each source: whose face it is, or that it is special."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection
from pathlib import Path

from owca_plugin.errors import InputError
from owca_plugin.inputs.tables.cells import Row, Table

_LABEL_TITLES = ("label", "person", "identity", "subject", "class", "who", "name")


def plain(name: str) -> str:
    """A name as any system may have spelled it."""
    name = re.sub(r"^'(?=[-=+@])", "", name)  # the mark that keeps it text in a spreadsheet
    return unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("./")


def read_labels(path: Path, known: Collection[str]) -> dict[str, str]:
    """The person for each id or source. `known` has the plain names that the result uses."""
    table = Table(path)
    above, rows, key = _data_rows(table, list(table), known)
    column = _label_column(table, above, rows, key)
    labels: dict[str, str] = {}
    spellings: dict[str, str] = {}
    for line, cells in rows:
        name = plain(cells[key]) if key < len(cells) else ""
        if name not in known:
            continue
        label = plain(cells[column]) if column < len(cells) else ""
        if not label:
            raise table.error(line, f"{name} has no label")
        loosely = unicodedata.normalize("NFKC", label).casefold().strip(".,;:")
        if (first := spellings.setdefault(" ".join(loosely.split()), label)) != label:
            raise table.error(line, f"{label!r} may be {first!r}: spell them alike, or more unlike")
        if labels.setdefault(name, label) != label:
            raise table.error(line, f"{name} is labelled both {labels[name]} and {label}")
    return labels


def read_names(path: Path, known: Collection[str]) -> set[str]:
    """The ids or sources that a table lists."""
    table = Table(path)
    _, rows, key = _data_rows(table, list(table), known)
    for line, cells in rows:
        if key >= len(cells) or plain(cells[key]) not in known:
            raise table.error(line, f"{' '.join(cells)[:80]} is not in the result")
    return {plain(row.cells[key]) for row in rows}


def _data_rows(
    table: Table, rows: list[Row], known: Collection[str]
) -> tuple[list[Row], list[Row], int]:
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


def _label_column(table: Table, above: list[Row], rows: list[Row], key: int) -> int:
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
