"""Tables of points or vectors: which rows are data, which column names them, and the numbers."""

from __future__ import annotations

import itertools
import re
from array import array
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from owca_plugin.errors import InputError
from owca_plugin.face import Floats
from owca_plugin.inputs.tables import SAMPLE_ROWS, Row, Table

_NUMBER = re.compile(r"[-+\u2212]?([\d.,]*\d[\d.,]*(e[-+]?\d+)?|nan|inf(inity)?)", re.IGNORECASE)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_ID_NAME = re.compile(r".*id|(.*[\W_])?(key|name|file(name)?|path|source)")
_LABEL_NAME = re.compile(
    r"#|unnamed: 0|index|idx|row|no\.?|nr\.?|number|label|person|class|cluster|subject"
)
_SUMMARY_NAME = re.compile(r"((grand |sub)?totals?|sum|mean|average):?", re.IGNORECASE)
_COORDINATE_NAME = re.compile(r"[xyz]|.*\d")
_SPOILT_NUMBER = re.compile(r"[-+(]?[$€£]?\d[\d.,'\s]*[%€$)]?")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")


class Points(NamedTuple):
    names: list[str] | None
    values: Floats


def read_points(content: Path | np.ndarray[Any, Any], *, directions: bool) -> Points:
    """With `directions`, a row of zeros is refused too: it has no cosine."""
    lines = None
    if isinstance(content, np.ndarray):
        name, points = "the array", Points(None, content)
    elif content.suffix.lower() == ".npy":
        name, points = content.name, Points(None, _read_npy(content))
    else:
        text = _TextPoints(Table(content))
        name, points, lines = content.name, text.read(), text.lines
    values = points.values
    if values.ndim != 2 or not values.size or values.dtype.kind not in "fiu":
        raise InputError(
            f"{name} must hold a row of numbers for each face, not {values.dtype} of shape "
            f"{values.shape}"
        )
    # Row sums find both faults without a mask as large as the table.
    squares = np.einsum("ij,ij->i", values, values, dtype=float)
    for faulty, cause in [
        (~np.isfinite(squares), "it has a NaN or infinite value"),
        ((squares == 0) & directions, "it is a zero vector, which has no cosine"),
    ]:
        if faulty.any():
            row = int(faulty.argmax())
            raise InputError(f"{name}, row {lines[row] if lines else row + 1}: {cause}")
    return Points(points.names, np.ascontiguousarray(values))


def _read_npy(path: Path) -> Floats:
    try:
        with path.open("rb") as file:
            return np.lib.format.read_array(file, allow_pickle=False)
    except (OSError, ValueError, EOFError, MemoryError) as error:
        raise InputError(f"{path.name} is not a .npy array of plain numbers ({error})") from None


class _TextPoints:
    def __init__(self, table: Table) -> None:
        self._table = table
        self.lines = array("q")
        rows = table.rows(table.delimiter or " ")
        sample = list(itertools.islice(rows, SAMPLE_ROWS))
        self._header, self._sample = self._split_header(sample)
        self._rows = itertools.chain(self._sample, rows)
        widths = [len(row.cells) for row in self._sample]
        self._width = len(self._header) or max(widths, key=widths.count)
        cells = [cell for row in self._sample for cell in row.cells if _is_number(cell)]
        self._decimal_points = any("." in cell for cell in cells)
        self._commas_are_decimal = table.delimiter == ";" or any(
            "," in cell and not _THOUSANDS.fullmatch(cell) for cell in cells
        )

    def read(self) -> Points:
        naming = [column for column in range(self._width) if self._names_rows(column)]
        columns = [column for column in range(self._width) if column not in naming]
        naming = [column for column in naming if any(self._column(column))]
        if self._table.delimiter == ";":
            self._refuse_thousands_points()
        name_column = max(naming, key=self._fitness_as_ids, default=None)
        if not columns:
            raise self._table.error(self._sample[0].line, "it has no column of numbers")
        names, values = [], array("d")
        for line, cells in self._rows:
            if columns[-1] < len(cells) < self._width:  # the last notes or names are empty
                cells += [""] * (self._width - len(cells))
            if len(cells) != self._width:
                cause = f"it has {len(cells)} values where the others have {self._width}"
                raise self._table.error(line, cause)
            try:
                numbers = [float(cells[column]) for column in columns]
            except ValueError:
                numbers = [self._number(cells[column], line, column) for column in columns]
            values.extend(numbers)
            self.lines.append(line)
            if name_column is not None:
                names.append(cells[name_column] or str(len(self.lines)))
        matrix = np.frombuffer(values).reshape(-1, len(columns))
        self._refuse_hidden_ids(matrix, columns)
        if names and _SUMMARY_NAME.fullmatch(names[-1]):
            cause = f"{names[-1]!r} may sum up the others: delete the row, or rename it"
            raise self._table.error(self.lines[-1], cause)
        return Points(names or None, matrix)

    def _split_header(self, rows: list[Row]) -> tuple[list[str], list[Row]]:
        start = next((i for i, row in enumerate(rows) if _is_data(row, rows[-1])), None)
        if start is None:
            raise InputError(f"{self._table.name} has no rows of numbers")
        above, data = rows[:start], rows[start:]
        if (
            len(data) > 2
            and not any(map(_is_number, data[1].cells))
            and _is_data(data[2], rows[-1])
        ):
            above, data = rows[: start + 2], data[2:]  # a title with numbers, above the header
        if above and above[-1].cells[0].startswith("# " if self._table.delimiter else "#"):
            line, (first, *rest) = above[-1]  # as numpy writes a header
            above[-1] = Row(line, [*filter(None, [first.lstrip("# ")]), *rest])
        if len(data) > 1 and self._is_column_numbers(data[0], data[1:]):
            return data[0].cells, data[1:]
        # A line narrower than the data is a title. So is a wider one of words between spaces.
        is_header = above and len(above[-1].cells) >= max(
            2 * bool(self._table.delimiter), min(len(row.cells) for row in data[:5])
        )
        if is_header and not self._table.delimiter:
            is_header = len(above[-1].cells) == len(data[0].cells)
        return (above[-1].cells if is_header else []), data

    def _is_column_numbers(self, first: Row, rest: list[Row]) -> bool:
        """Whether the first row is a header such as pandas writes for unnamed columns."""
        numbers = [cell for cell in first.cells if _is_number(cell)]
        counts = [[str(n) for n in range(start, start + len(numbers))] for start in (0, 1)]
        if numbers not in counts:
            return False
        words = [cell.lower() for cell in first.cells if not _is_number(cell)]
        if words and any(not word or _is_naming_title(word) for word in words):
            return True
        is_unlike_the_rest = not any(c.lstrip("-").isdigit() for row in rest for c in row.cells)
        if len(numbers) > 3 and (is_unlike_the_rest or numbers == counts[0]):
            return True
        if len(numbers) > 1 and is_unlike_the_rest and (words or numbers == counts[0]):
            cause = "it may be a header or a point: name the columns, as in x,y"
            raise self._table.error(first.line, cause)
        return False

    def _title(self, column: int) -> str:
        return self._header[column].lower() if self._header else "?"

    def _column(self, column: int) -> list[str]:
        return [row.cells[column] for row in self._sample if column < len(row.cells)]

    def _names_rows(self, column: int) -> bool:
        cells, title = self._column(column), self._title(column)
        if _is_naming_title(title):
            return True
        if not title and column == 0:
            return all(cell.isdigit() or not _is_number(cell) for cell in cells)
        # Numbers that can't be read are a fault to name, and no reason to drop a coordinate.
        is_spoilt = title in ("x", "y", "z") or (
            cells and all(map(_SPOILT_NUMBER.fullmatch, cells))
        )
        return not (is_spoilt or any(map(_is_number, cells)))

    def _fitness_as_ids(self, column: int) -> tuple[bool, int, bool]:
        cells = self._column(column)
        is_titled = bool(_ID_NAME.fullmatch(self._title(column)))
        return is_titled, len(set(cells)), not all(map(_is_number, cells))

    def _number(self, cell: str, line: int, column: int) -> float:
        text = cell.replace("\u2212", "-")
        if "," in text and _is_number(cell):
            if self._decimal_points or not self._commas_are_decimal:
                cause = f"the comma in {cell!r} may mark decimals or thousands: write plain numbers"
                raise self._table.error(line, cause)
            text = text.replace(",", ".")
        try:
            return float(text)
        except ValueError:
            cause = f"{cell[:40]!r} is not a number" if cell else "the cell is empty"
            advice = "; if the column names the rows, give it the header id" if cell else ""
            raise self._table.error(line, f"in column {column + 1}, {cause}{advice}") from None

    def _refuse_thousands_points(self) -> None:
        """Semicolons come from places where 1.200 is twelve hundred."""
        cells = [(row.line, cell) for row in self._sample for cell in row.cells if _is_number(cell)]
        pointed = [(line, cell) for line, cell in cells if "." in cell]
        is_mixed = 0 < len(pointed) < len(cells) and all(_GROUPED.fullmatch(c) for _, c in pointed)
        if is_mixed:
            line, cell = pointed[0]
            cause = f"the point in {cell!r} may mark decimals or thousands: write plain numbers"
            raise self._table.error(line, cause)

    def _refuse_hidden_ids(self, matrix: Floats, columns: list[int]) -> None:
        if len(columns) < 2 or len(matrix) < 3:
            return
        for end in (0, -1):
            column = columns[end]
            if not _COORDINATE_NAME.fullmatch(self._title(column)) and _look_like_ids(matrix, end):
                raise self._table.error(
                    self.lines[0],
                    f"column {column + 1} may be ids or a coordinate: give it the header id, or x",
                )


def _is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def _is_naming_title(title: str) -> bool:
    return bool(_ID_NAME.fullmatch(title) or _LABEL_NAME.fullmatch(title))


def _is_data(row: Row, typical: Row) -> bool:
    """A title may hold a number, such as a year, but then it has more words than a data row."""
    words = sum(not _is_number(cell) for cell in row.cells)
    if words == len(row.cells):
        return False
    same_width = len(row.cells) == len(typical.cells)
    return same_width or words <= sum(not _is_number(cell) for cell in typical.cells)


def _look_like_ids(matrix: Floats, column: int) -> bool:
    values = matrix[:, column]
    if not np.isfinite(values).all() or (values % 1).any() or len(np.unique(values)) < len(values):
        return False
    others_are_fractional = bool((np.delete(matrix[:SAMPLE_ROWS], column, 1) % 1).any())
    consecutive = bool(np.ptp(values) == len(values) - 1)
    if matrix.shape[1] == 2:
        return consecutive and others_are_fractional
    rising = len(values) > 5 and bool((np.diff(values) > 0).all())
    return consecutive or others_are_fractional or rising
