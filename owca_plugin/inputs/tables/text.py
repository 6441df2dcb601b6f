"""A text table of numbers as a sheet: where its header ends, and how it writes decimals."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from owca_plugin.errors import InputError
from owca_plugin.inputs.tables.cells import Row, Table
from owca_plugin.inputs.tables.columns import (
    EMBEDDING_LENGTH,
    NAMING_TITLE,
    SAMPLE_ROWS,
    Column,
    is_number,
    list_length,
)
from owca_plugin.inputs.tables.sheets import Sheet

_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


def read_text_sheet(path: Path) -> Sheet:
    """The columns of a text table, without the titles above them."""
    table = Table(path)
    delimiter = table.delimiter or " "
    lines = table.lines(delimiter)
    rest = table.rows(lines, delimiter)
    header, sample = _split_header(table, list(itertools.islice(rest, SAMPLE_ROWS)))
    widths = [row.width for row in sample]
    width = len(header) or max(widths, key=widths.count)
    typical = next((row for row in sample if row.width == width), sample[0]).cells[:width]
    titles = header or [str(position) for position in range(1, width + 1)]
    first, mark = sample[0].line, _decimal_mark(sample, delimiter)
    is_plain = mark == "." and len(typical) == width
    if is_plain and (cells := _read_fast(lines[first - 1 :], delimiter, titles, typical)):
        numbers: Sequence[int] = range(first, len(lines) + 1)
    else:
        cells, numbers = _read_rows(table, itertools.chain(sample, rest), typical, width)
    columns = [Column(title, cells[n], is_titled=bool(header)) for n, title in enumerate(titles)]
    return Sheet(path.name, columns, lines=numbers, decimal_mark=mark)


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
    table: Table, rows: Iterator[Row], typical: list[str], width: int
) -> tuple[list[Any], list[int]]:
    """The columns as text, and each row's line."""
    # A row may leave out names or notes at its end, but no number.
    needed = max(n for n, cell in enumerate(typical, 1) if n == 1 or _is_value(cell))
    lines = []

    def fitted(row: Row) -> list[str]:
        if len(row.cells) < needed or any(row.cells[width:]):
            raise table.error(row.line, f"it has {row.width} values where the others have {width}")
        lines.append(row.line)
        return row.cells[:width] + [""] * (width - len(row.cells))

    # NumPy's strings take a quarter of the memory of Python's.
    cells = np.fromiter(itertools.chain.from_iterable(map(fitted, rows)), np.dtypes.StringDType())
    return list(cells.reshape(-1, width).T), lines


def _split_header(table: Table, rows: list[Row]) -> tuple[list[str], list[Row]]:
    """The header is the row just above the data, if it is as wide. Rows above it are titles."""
    usual_words = max(map(_count_words, rows[len(rows) // 2 :][-5:]), default=0)
    with_values = (n for n, row in enumerate(rows) if _count_values(row))
    start = next((n for n in with_values if _count_words(rows[n]) <= usual_words), None)
    if start is None:
        raise InputError(f"{table.name} has no rows of numbers")
    while start and _is_faulty_data(rows[start - 1], rows[start]):
        start -= 1
    start += _numbers_the_columns(table, rows[start], rows[start + 1 :])
    data = rows[start:]
    width = min(row.width for row in data[:5])
    above = [_without_comment_mark(row, table.delimiter) for row in reversed(rows[:start])]

    def fits(cells: list[str]) -> bool:
        return len(cells) >= max(2, width) if table.delimiter else len(cells) == width

    # Of a header and a row of units, the header has more different cells.
    headers = [cells for cells in itertools.takewhile(fits, above) if len(cells) == len(above[0])]
    return max(headers, key=lambda cells: len(set(cells)), default=[]), data


def _without_comment_mark(row: Row, delimiter: str | None) -> list[str]:
    first, *rest = row.cells[: row.width]
    if first.startswith("# " if delimiter else "#"):  # as NumPy writes a header
        return [*filter(None, [first.lstrip("# ")]), *rest]
    return [first, *rest]


def _is_faulty_data(row: Row, below: Row) -> bool:
    """Whether a row with too many words is data all the same, which must not pass for a title."""
    values = 0 if row.cells[0].split(" ")[0] == "#" else _count_values(row)
    has_vector = len(re.findall(r"\d\.\d", " ".join(row.cells))) >= EMBEDDING_LENGTH
    return has_vector or (values > 0 and (row.width == below.width or values > _count_words(row)))


def _numbers_the_columns(table: Table, row: Row, below: list[Row]) -> bool:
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
        raise table.error(row.line, "it may be a header or a point: name the columns, as in x,y")
    return False


def _decimal_mark(rows: list[Row], delimiter: str) -> str:
    numbers = [cell for row in rows[:50] for cell in row.cells if is_number(cell)]
    points, commas = ([cell for cell in numbers if mark in cell] for mark in ".,")
    if delimiter != ";":
        return "." if points or all(map(_THOUSANDS.fullmatch, commas)) else ","
    # Semicolons come from places where 1.200 is twelve hundred.
    may_be_thousands = len(points) < len(numbers) and all(map(_THOUSANDS.fullmatch, points))
    return "," if may_be_thousands and (points or commas) else "."


def _is_value(cell: str) -> bool:
    return is_number(cell) or list_length(cell) > 0


def _count_values(row: Row) -> int:
    return sum(map(_is_value, row.cells))


def _count_words(row: Row) -> int:
    return sum(map(bool, row.cells)) - _count_values(row)
