"""The one reader of tables, as spreadsheets, scripts and people save them."""

from __future__ import annotations

import csv
import io
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from owca_plugin.errors import InputError

MAX_TABLE_BYTES = 2**30
SAMPLE_ROWS = 200
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


class Row(NamedTuple):
    line: int
    cells: list[str]


class Table:
    """Rows that aren't blank, their cells stripped. Titles and headers are the caller's to find."""

    def __init__(self, path: Path) -> None:
        self.name = path.name
        self._text = _read_text(path)
        self.delimiter = next((d for d in "\t;,|" if self._splits_on(d)), None)

    def __iter__(self) -> Iterator[Row]:
        return self.rows(self.delimiter or ",")

    def rows(self, delimiter: str) -> Iterator[Row]:
        reader = csv.reader(
            io.StringIO(self._text, newline=None), delimiter=delimiter, skipinitialspace=True
        )
        try:
            for cells in reader:
                cells = list(map(str.strip, cells))
                while cells and not cells[-1]:
                    cells.pop()
                if cells:
                    yield Row(reader.line_num, cells)
        except csv.Error as error:
            raise self.error(reader.line_num, f"it can't be read as CSV ({error})") from None

    def error(self, line: int, cause: str) -> InputError:
        return InputError(f"{self.name}, row {line}: {cause}")

    def _splits_on(self, delimiter: str) -> bool:
        head = io.StringIO(self._text[:1_000_000], newline=None)
        lines = [line for line in itertools.islice(head, SAMPLE_ROWS) if line.strip()]
        try:
            splits = [len(cells) > 1 for cells in csv.reader(lines, delimiter=delimiter)]
        except csv.Error:
            return False
        return sum(splits) > len(splits) / 2 or splits[-2:] == [True, True]


def _read_text(path: Path) -> str:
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
