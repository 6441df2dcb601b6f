"""A table of any format as a list of columns, and how their cells become numbers."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from owca_plugin.errors import InputError
from owca_plugin.face import Floats
from owca_plugin.inputs.tables.columns import Column, is_empty, is_number, list_items


@dataclass
class Sheet:
    """The columns of one table, with what is needed to read them and to point at a fault."""

    name: str
    columns: list[Column]
    ids: Column | None = None
    """The column that the format itself gives as the rows' names, such as a data frame's index."""
    lines: Sequence[int] | None = None
    """Each row's line in a text file."""
    decimal_mark: str = "."

    def error(self, row: int, cause: str) -> InputError:
        return InputError(f"{self.name}, row {self.lines[row] if self.lines else row + 1}: {cause}")

    def named(self, names: str | int) -> list[Column]:
        """The columns for a title, or for titles, ranges (v0:v127) and patterns (v*) in a list."""
        titles = [column.title.lower() for column in self.columns]
        indices: list[int] = []
        names = str(names).lower()
        for name in [names] if names in titles else names.split(","):
            first, _, last = (name := name.strip()).partition(":")
            found = [n for n, t in enumerate(titles) if t == name or fnmatchcase(t, name)]
            found = found or [n for n, title in enumerate(titles) if title.endswith(f".{name}")]
            if not found and first in titles and last in titles:
                found = list(range(titles.index(first), titles.index(last) + 1))
            if not found:
                raise InputError(f"{self.name} has no column {name}, only {spelled(self.columns)}")
            indices += found
        return [self.columns[index] for index in dict.fromkeys(indices)]

    def matrix(self, columns: list[Column]) -> Floats:
        """The columns side by side. Arrays keep their type, since a row's key hashes its bytes."""
        if len({len(column.cells) for column in columns}) != 1 or not len(columns[0].cells):
            raise InputError(f"{self.name} has no rows of numbers in columns {spelled(columns)}")
        parts = list(map(self._numbers, columns))
        return np.ascontiguousarray(parts[0] if len(parts) == 1 else np.column_stack(parts))

    def _numbers(self, column: Column) -> Floats:
        """The column as a matrix: at one go if it can be, or else cell by cell."""
        with suppress(ValueError, TypeError):
            cells = np.asarray(column.cells)
            if self.decimal_mark == ",":  # a point is then no part of a number
                cells = np.array([float(c.replace(".", "?").replace(",", ".")) for c in cells])
            if cells.ndim <= 2:
                numbers = cells if cells.dtype.kind in "fiu" else cells.astype(float)
                return numbers.reshape(len(cells), -1)
        rows: list[Floats] = []
        for index, cell in enumerate(column.cells):
            try:
                rows.append(self._read(cell, is_list=column.kind == "list"))
                if (found := len(rows[-1])) != len(rows[0]):
                    raise ValueError(f"it has {found} values where the first has {len(rows[0])}")
            except ValueError as error:
                raise self.error(index, f"in column {column.title}, {error}") from None
        return np.array(rows)

    def _read(self, cell: Any, *, is_list: bool) -> Floats:
        if is_empty(cell):
            raise ValueError("the cell is empty")
        if isinstance(cell, str):
            cell = (is_list and list_items(cell)) or [self._with_decimal_point(cell)]
        with suppress(ValueError, TypeError, OverflowError):
            is_float = isinstance(cell, np.ndarray) and cell.dtype.kind == "f"
            if (values := np.asarray(cell, None if is_float else float).squeeze()).ndim <= 1:
                return values.reshape(-1)
        items = [str(item).strip() for item in cell] if isinstance(cell, list) else [str(cell)]
        fault = next(itertools.filterfalse(is_number, items), items[0])
        raise ValueError(f"{fault[:40]!r} is not a number")

    def _with_decimal_point(self, cell: str) -> str:
        if not is_number(cell):
            return cell
        other_mark, word = (",", "comma") if self.decimal_mark == "." else (".", "point")
        if other_mark in cell:
            raise ValueError(
                f"the {word} in {cell!r} may mark decimals or thousands: write plain numbers"
            )
        return cell.replace(",", ".").replace("\u2212", "-")


def spelled(columns: list[Column]) -> str:
    """Titles as `Sheet.named` takes them back, with v0:v127 for neighbours that count up."""

    def run_of(entry: tuple[int, Column]) -> object:
        index, title = entry[0], entry[1].title
        return re.sub(r"\d{1,9}", lambda number: f"#{int(number[0]) - index}", title)

    runs = [[c.title for _, c in run] for _, run in itertools.groupby(enumerate(columns), run_of)]
    parts = [f"{run[0]}:{run[-1]}" if len(run) > 2 else ",".join(run) for run in runs]
    return " ".join(",".join(parts[:20]).split()) + ",..." * (len(parts) > 20) or "none"
