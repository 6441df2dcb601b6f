"""A table of any format as columns: what each one holds, and how its cells become numbers."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from numbers import Number
from typing import Any, Literal

import numpy as np

from owca_plugin.errors import InputError
from owca_plugin.face import Floats

SAMPLE_ROWS = 200
EMBEDDING_LENGTH = 16
"""Boxes, poses and five landmarks have fewer values than this, and face embeddings have more."""

ID_TITLE = re.compile(r".*ids?|(.*[\W_])?(key|name|file(name)?|path|source)s?", re.I)
NAMING_TITLE = re.compile(
    rf"{ID_TITLE.pattern}|#|unnamed: 0|index|idx|row|n[or]\.?|number|labels?|person|class|cluster"
    "|subject|identity|target",
    re.I,
)
VECTOR_TITLE = re.compile(r"(.*[\W_])?(emb|embedding|vector|encoding|descriptor)s?[\W_]*\d*", re.I)
_PLACE_TITLE = re.compile(r".*(box(es)?|rect|area|location|landmarks?|kps|keypoints)[\W_\d]*", re.I)

_NUMBER = re.compile(r"[-+\u2212]?([.,]*\d[\d.,]*(e[-+]?\d+)?|nan|inf(inity)?)", re.I)
# A number, or a spoilt one such as 20%, 1 200 or 0.5], which is a fault and no name.
_NUMERAL = re.compile(r"[-+\[({]*[$€£]?\d[\d.,'\s]*([eE][-+]\d+)?[-%€$\])}]*|.*\[-?\d\.\d+")
_LIST = re.compile(r"(array\(|tensor\()?[\[({][\s\[]*([-+.\d]|nan|np\.).*[\])}]", re.S)
_PYTHON_WORDS = re.compile(r"np\.\w+\(|array|tensor|,\s*(dtype|device)=.*|\)")
_BARE_LIST = re.compile(r"[-+.\deE\s,;]+")


@dataclass(eq=False)
class Column:
    """A title, and a list or array of cells. With no header, the title is the position, from 1."""

    title: str
    cells: Any
    is_titled: bool = True

    @cached_property
    def kind(self) -> Literal["list", "number", "name", "other"]:
        if self.list_length or (self.is_titled_as_vector and not self.run):
            return "list"
        if isinstance(self._first, list | tuple | dict | bool | np.ndarray | np.bool | None):
            return "other"
        if NAMING_TITLE.fullmatch(self.title):
            return "name"
        if any(is_number(cell) and not str(cell).isdigit() for cell in self.cells[:SAMPLE_ROWS]):
            return "number"
        # A few whole numbers may be among names, as 007 is, and pandas gives its index no title.
        sample = list(filter(None, self.texts(SAMPLE_ROWS)))
        if self.title and 2 * sum(bool(_NUMERAL.fullmatch(t)) for t in sample) >= len(sample):
            return "number"
        return "other" if str(self._first).startswith("{") else "name"

    @cached_property
    def list_length(self) -> int:
        return list_length(self._first)

    @cached_property
    def run(self) -> str:
        """What it shares with the columns of its run: "v#" for v17, "xyz" for y, or else ""."""
        if self.title.lower() in ("x", "y", "z"):
            return "xyz"
        pattern, numbers = re.subn(r"\d+", "#", self.title)
        return pattern if numbers and self.is_titled else ""

    @property
    def is_titled_as_place(self) -> bool:
        """Whether it says where a face is, as a box or landmarks do."""
        return _PLACE_TITLE.fullmatch(self.title) is not None

    @property
    def is_titled_as_vector(self) -> bool:
        return VECTOR_TITLE.fullmatch(self.title) is not None

    @cached_property
    def _first(self) -> Any:
        return next((cell for cell in self.cells[:SAMPLE_ROWS] if not is_empty(cell)), None)

    def texts(self, limit: int | None = None) -> list[str]:
        cells = ("" if is_empty(cell) else cell for cell in self.cells[:limit])
        return [c.decode(errors="replace") if isinstance(c, bytes) else str(c) for c in cells]


def is_empty(cell: Any) -> bool:
    """Whether a cell is blank, null, or the NaN with which pandas marks a gap."""
    return cell is None or (isinstance(cell, str | float) and (cell == "" or cell != cell))


def is_number(cell: Any) -> bool:
    if isinstance(cell, str):
        return _NUMBER.fullmatch(cell) is not None
    return isinstance(cell, Number) and not isinstance(cell, bool)


def list_length(cell: Any) -> int:
    """How many numbers a cell lists, or 0 if it is no list of numbers."""
    if isinstance(cell, str):
        return len(list_items(cell))
    if not (isinstance(cell, list | tuple) or getattr(cell, "shape", None)) or not len(cell):
        return 0
    if len(cell) == 1 and (inner := list_length(cell[0])):  # a batch of one
        return inner
    return len(cell) if is_number(cell[0]) and not isinstance(cell[0], str) else 0


def list_items(text: str) -> list[str]:
    """The items of a list as JSON, Python, NumPy or PostgreSQL print it. Other text has none."""
    is_bare = _BARE_LIST.fullmatch(text)
    if not (is_bare or _LIST.fullmatch(text)):
        return []
    inside = (_PYTHON_WORDS.sub("", text) if ")" in text else text).strip("[]({}, \t\n")
    items = inside.split(next((mark for mark in ";," if mark in inside), None))
    # Without brackets it takes many items, or a point in each: 1,234.5 and 1 200 are one number.
    if is_bare and len(items) < EMBEDDING_LENGTH and not 1 < len(items) == inside.count("."):
        return []
    is_debit = text[0] == "(" and len(items) == 1  # as accountants write a negative number
    return items if items and is_number(items[0].strip()) and not is_debit else []


@dataclass
class Table:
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
    """Titles as `Table.named` takes them back, with v0:v127 for neighbours that count up."""

    def run_of(entry: tuple[int, Column]) -> object:
        index, title = entry[0], entry[1].title
        return re.sub(r"\d{1,9}", lambda number: f"#{int(number[0]) - index}", title)

    runs = [[c.title for _, c in run] for _, run in itertools.groupby(enumerate(columns), run_of)]
    parts = [f"{run[0]}:{run[-1]}" if len(run) > 2 else ",".join(run) for run in runs]
    return " ".join(",".join(parts[:20]).split()) + ",..." * (len(parts) > 20) or "none"
