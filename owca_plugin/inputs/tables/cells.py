"""Text tables as spreadsheets, scripts and people save them, cut into rows of cells."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from owca_plugin.errors import InputError
from owca_plugin.inputs.tables.columns import SAMPLE_ROWS

MAX_TABLE_BYTES = 2**30
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_LIST = r"[\[({][-+.,;\deE\s]+[\])}]"
_RULING = re.compile(r":?-{3,}[-+:]*|\(\d+ rows?\)|```\w*")  # as psql and Markdown frame a table


class Row(NamedTuple):
    """The cells of one row, and the line of the file on which it ends."""

    line: int
    cells: list[str]

    @property
    def width(self) -> int:
        """How many cells it has, without the empty ones at its end."""
        return next((n for n in range(len(self.cells), 0, -1) if self.cells[n - 1]), 0)


class Table:
    """Rows that aren't blank, their cells stripped. Titles and headers are the caller's to find."""

    def __init__(self, path: Path) -> None:
        self.name = path.name
        self._text = read_text(path)
        head = io.StringIO(re.sub(_LIST, "0", self._text[:1_000_000]), newline=None)
        lines = [line for line in itertools.islice(head, SAMPLE_ROWS) if line.strip()]
        self.delimiter = next((mark for mark in "\t;,|" if _splits(lines, mark)), None)

    def __iter__(self) -> Iterator[Row]:
        delimiter = self.delimiter or ","
        return self.rows(self.lines(delimiter), delimiter)

    def lines(self, delimiter: str) -> list[str]:
        """The text's lines, with each bare [1, 2, 3] quoted so that it is read as one cell."""
        text, edge = self._text, rf"[^\r\n{re.escape(delimiter)}]"
        if any(bracket in text for bracket in "[({"):
            quoted_or_list = rf'"[^"]*"|(?<!{edge}) *({_LIST}) *(?!{edge})'
            text = re.sub(quoted_or_list, lambda it: f'"{it[1]}"' if it[1] else it[0], text)
        return list(io.StringIO(text, newline=None))

    def rows(self, lines: list[str], delimiter: str) -> Iterator[Row]:
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        try:
            for cells in reader:
                cells = list(map(str.strip, cells))
                if not all(map(_RULING.fullmatch, filter(None, cells))):
                    yield Row(reader.line_num, cells)
        except csv.Error as error:
            raise self.error(reader.line_num, f"it can't be read as CSV ({error})") from None

    def error(self, line: int, cause: str) -> InputError:
        return InputError(f"{self.name}, row {line}: {cause}")


def read_text(path: Path) -> str:
    from charset_normalizer import from_bytes

    try:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise InputError(f"{path.name} is over the 1 GB limit for text: save it as .npy")
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"can't read {path}: {error.strerror}") from None
    readings = from_bytes(data, cp_isolation=_ENCODINGS, threshold=1)
    text = min(readings, key=lambda reading: reading.encoding == "cp1252", default=None)
    if text is None or "\0" in str(text):
        raise InputError(f"{path.name} is not a text table: save it as CSV in UTF-8")
    return str(text)


def _splits(lines: list[str], delimiter: str) -> bool:
    try:
        splits = [len(cells) > 1 for cells in csv.reader(lines, delimiter=delimiter)]
    except csv.Error:
        return False
    return sum(splits) > len(splits) / 2 or splits[-2:] == [True, True]
