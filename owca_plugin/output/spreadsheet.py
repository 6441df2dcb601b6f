"""A result as CSV, with one row for each face."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

from owca_plugin.files import PathLike, write_atomically
from owca_plugin.output.guard import check_output
from owca_plugin.result import Tabular

_FACE_COLUMNS = "id,source,left,top,right,bottom,time"
_HEADERS = {
    "select": "cluster,kept,behind,special,distance,weight,representativeness,poor,undecided",
    "group": "person,name,track,sureness,best,poor",
    "identify": "name,distance,undecided,reason,enrolled,start,end",
    "audit": "name,finding,likely,distance,same_as",
    "calibrate": "label,pairs,farthest_same,nearest_stranger,nearest_stranger_id",
    "embed": "poor,embedding",
}
_FORMULA = re.compile(r"[\t\r]|\s*[-=+@\uff0d\uff1d\uff0b\uff20]")
_LONGEST_HEADER = 1000


def write_csv(result: Tabular, path: PathLike) -> None:
    """Write `result.rows()`. Text that a spreadsheet would run as a formula gets a leading '.

    Raises:
        UsageError: The file exists, and isn't a table that owca wrote.
    """
    check_csv(path)
    text = io.StringIO()
    writer = csv.DictWriter(text, f"{_FACE_COLUMNS},{_HEADERS[result.kind]}".split(","))
    writer.writeheader()
    writer.writerows({key: _inert(cell) for key, cell in row.items()} for row in result.rows())
    # Excel needs a byte order mark to see UTF-8, and other readers are better off without one.
    encoding = "ascii" if text.getvalue().isascii() else "utf-8-sig"
    write_atomically(Path(path), text.getvalue().encode(encoding, "backslashreplace"))


def check_csv(path: PathLike, in_use: Iterable[PathLike] = ()) -> None:
    check_output(path, "table", _has_our_header, in_use)


def _has_our_header(file: BinaryIO) -> bool:
    header = file.readline(_LONGEST_HEADER).decode("utf-8-sig", "replace").rstrip()
    return any(header == f"{_FACE_COLUMNS},{columns}" for columns in _HEADERS.values())


def _inert(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
