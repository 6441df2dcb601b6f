"""Text tables as spreadsheets, scripts and people save them: their cells, header and decimals."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from owca_plugin.errors import InputError
from owca_plugin.inputs.tables.columns import (
    EMBEDDING_LENGTH,
    NAMING_TITLE,
    SAMPLE_ROWS,
    Column,
    Table,
    is_number,
    list_length,
)

MAX_TABLE_BYTES = 2**30
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_LIST = r"[\[({][-+.,;\deE\s]+[\])}]"
_RULING = re.compile(r":?-{3,}[-+:]*|\(\d+ rows?\)|```\w*")  # as psql and Markdown frame a table
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


class TextRow(NamedTuple):
    """The cells of one row, and the line of the file on which it ends."""

    line: int
    cells: list[str]

    @property
    def width(self) -> int:
        """How many cells it has, without the empty ones at its end."""
        return next((n for n in range(len(self.cells), 0, -1) if self.cells[n - 1]), 0)


class TextTable:
    """Rows that aren't blank, their cells stripped. Titles and headers are the caller's to find."""

    def __init__(self, path: Path) -> None:
        self.name = path.name
        self._text = read_text(path)
        head = io.StringIO(re.sub(_LIST, "0", self._text[:1_000_000]), newline=None)
        lines = [line for line in itertools.islice(head, SAMPLE_ROWS) if line.strip()]
        self.delimiter = next((mark for mark in "\t;,|" if _is_split_by(lines, mark)), None)

    def __iter__(self) -> Iterator[TextRow]:
        delimiter = self.delimiter or ","
        return self.rows(self.lines(delimiter), delimiter)

    def lines(self, delimiter: str) -> list[str]:
        """The text's lines, with each bare [1, 2, 3] quoted so that it is read as one cell."""
        text, edge = self._text, rf"[^\r\n{re.escape(delimiter)}]"
        if any(bracket in text for bracket in "[({"):
            quoted_or_list = rf'"[^"]*"|(?<!{edge}) *({_LIST}) *(?!{edge})'
            text = re.sub(quoted_or_list, lambda it: f'"{it[1]}"' if it[1] else it[0], text)
        return list(io.StringIO(text, newline=None))

    def rows(self, lines: list[str], delimiter: str) -> Iterator[TextRow]:
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        try:
            for cells in reader:
                cells = list(map(str.strip, cells))
                if not all(map(_RULING.fullmatch, filter(None, cells))):
                    yield TextRow(reader.line_num, cells)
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


def _is_split_by(lines: list[str], delimiter: str) -> bool:
    try:
        splits = [len(cells) > 1 for cells in csv.reader(lines, delimiter=delimiter)]
    except csv.Error:
        return False
    return sum(splits) > len(splits) / 2 or splits[-2:] == [True, True]


def read_text_table(path: Path) -> Table:
    """The columns of a text table, without the titles above them."""
    file = TextTable(path)
    delimiter = file.delimiter or " "
    lines = file.lines(delimiter)
    rest = file.rows(lines, delimiter)
    header, sample = _split_header(file, list(itertools.islice(rest, SAMPLE_ROWS)))
    widths = [row.width for row in sample]
    width = len(header) or max(widths, key=widths.count)
    typical = next((row for row in sample if row.width == width), sample[0]).cells[:width]
    titles = header or [str(position) for position in range(1, width + 1)]
    first, mark = sample[0].line, _decimal_mark(sample, delimiter)
    is_plain = mark == "." and len(typical) == width
    if is_plain and (cells := _read_fast(lines[first - 1 :], delimiter, titles, typical)):
        numbers: Sequence[int] = range(first, len(lines) + 1)
    else:
        cells, numbers = _read_rows(file, itertools.chain(sample, rest), typical, width)
    columns = [Column(title, cells[n], is_titled=bool(header)) for n, title in enumerate(titles)]
    return Table(path.name, columns, lines=numbers, decimal_mark=mark)


def _read_fast(
    lines: list[str], delimiter: str, titles: list[str], typical: list[str]
) -> list[Any] | None:
    """The columns by NumPy's reader, or None unless each line is a tidy row with fractions."""
    types = [
        "f8" if is_number(cell) and "." in cell and not NAMING_TITLE.fullmatch(title) else "O"
        for title, cell in zip(titles, typical, strict=True)
    ]
    has_padded_quotes = any(' "' in line for line in lines)  # NumPy would keep them in the cell
    if len(lines) > SAMPLE_ROWS and types.count("f8") > 1 and not has_padded_quotes:
        with suppress(ValueError):
            rows = np.loadtxt(lines, ",".join(types), None, delimiter, quotechar='"')
            if len(rows) == len(lines):
                columns = [rows[name] for name in rows.dtype.names or ()]
                return [c if c.dtype.kind == "f" else list(map(str.strip, c)) for c in columns]
    return None


def _read_rows(
    file: TextTable, rows: Iterator[TextRow], typical: list[str], width: int
) -> tuple[list[Any], list[int]]:
    """The columns as text, and each row's line."""
    # A row may leave out names or notes at its end, but no number.
    needed = max(n for n, cell in enumerate(typical, 1) if n == 1 or _is_value(cell))
    lines = []

    def fitted(row: TextRow) -> list[str]:
        if len(row.cells) < needed or any(row.cells[width:]):
            raise file.error(row.line, f"it has {row.width} values where the others have {width}")
        lines.append(row.line)
        return row.cells[:width] + [""] * (width - len(row.cells))

    # NumPy's strings take a quarter of the memory of Python's.
    cells = np.fromiter(itertools.chain.from_iterable(map(fitted, rows)), np.dtypes.StringDType())
    return list(cells.reshape(-1, width).T), lines


def _split_header(file: TextTable, rows: list[TextRow]) -> tuple[list[str], list[TextRow]]:
    """The header is the row just above the data, if it is as wide. Rows above it are titles."""
    usual_words = max(map(_count_words, rows[len(rows) // 2 :][-5:]), default=0)
    with_values = (n for n, row in enumerate(rows) if _count_values(row))
    start = next((n for n in with_values if _count_words(rows[n]) <= usual_words), None)
    if start is None:
        raise InputError(f"{file.name} has no rows of numbers")
    while start and _is_faulty_data(rows[start - 1], rows[start]):
        start -= 1
    start += _numbers_the_columns(file, rows[start], rows[start + 1 :])
    data = rows[start:]
    width = min(row.width for row in data[:5])
    above = [_without_comment_mark(row, file.delimiter) for row in reversed(rows[:start])]

    def fits(cells: list[str]) -> bool:
        return len(cells) >= max(2, width) if file.delimiter else len(cells) == width

    # Of a header and a row of units, the header has more different cells.
    headers = [cells for cells in itertools.takewhile(fits, above) if len(cells) == len(above[0])]
    return max(headers, key=lambda cells: len(set(cells)), default=[]), data


def _without_comment_mark(row: TextRow, delimiter: str | None) -> list[str]:
    first, *rest = row.cells[: row.width]
    if first.startswith("# " if delimiter else "#"):  # as NumPy writes a header
        return [*filter(None, [first.lstrip("# ")]), *rest]
    return [first, *rest]


def _is_faulty_data(row: TextRow, below: TextRow) -> bool:
    """Whether a row with too many words is data all the same, which must not pass for a title."""
    values = 0 if row.cells[0].split(" ")[0] == "#" else _count_values(row)
    has_vector = len(re.findall(r"\d\.\d", " ".join(row.cells))) >= EMBEDDING_LENGTH
    return has_vector or (values > 0 and (row.width == below.width or values > _count_words(row)))


def _numbers_the_columns(file: TextTable, row: TextRow, below: list[TextRow]) -> bool:
    """Whether a row is a header such as 0,1,2, which pandas writes for unnamed columns."""
    numbers = [cell for cell in row.cells if is_number(cell)]
    first = int(numbers[:1] == ["1"])
    if not (below and numbers) or numbers != [str(first + n) for n in range(len(numbers))]:
        return False
    words = [cell for cell in row.cells[: row.width] if not is_number(cell)]
    if any(map(list_length, words)):
        return False
    if any(not word or NAMING_TITLE.fullmatch(word) for word in words):
        return True
    stands_out = not any(cell.lstrip("-").isdigit() for other in below for cell in other.cells)
    if (len(numbers) > 3 and (stands_out or not first)) or any(map(list_length, below[0].cells)):
        return True
    if len(numbers) > 1 and stands_out and (words or not first):
        raise file.error(row.line, "it may be a header or a point: name the columns, as in x,y")
    return False


def _decimal_mark(rows: list[TextRow], delimiter: str) -> str:
    numbers = [cell for row in rows[:50] for cell in row.cells if is_number(cell)]
    points, commas = ([cell for cell in numbers if mark in cell] for mark in ".,")
    if delimiter != ";":
        return "." if points or all(map(_THOUSANDS.fullmatch, commas)) else ","
    # Semicolons come from places where 1.200 is twelve hundred.
    may_be_thousands = len(points) < len(numbers) and all(map(_THOUSANDS.fullmatch, points))
    return "," if may_be_thousands and (points or commas) else "."


def _is_value(cell: str) -> bool:
    return is_number(cell) or list_length(cell) > 0


def _count_values(row: TextRow) -> int:
    return sum(map(_is_value, row.cells))


def _count_words(row: TextRow) -> int:
    return sum(map(bool, row.cells)) - _count_values(row)
