"""One column of a table, and what its title and cells say that it holds."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property
from numbers import Number
from typing import Any, Literal

import numpy as np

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
