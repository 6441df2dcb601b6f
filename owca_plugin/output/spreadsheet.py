"""A result as CSV, with one row for each face."""

from __future__ import annotations

import csv
import io
import re
from codecs import BOM_UTF8
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

from owca_plugin.errors import UsageError
from owca_plugin.face import digest, file_digest
from owca_plugin.files import PathLike, real_path, write_atomically
from owca_plugin.output.guard import check_output
from owca_plugin.result import Tabular

_FACE_COLUMNS = "id,source,left,top,right,bottom,time"
_START = _FACE_COLUMNS.encode()
_HEADERS = {
    "select": "cluster,kept,behind,special,distance,weight,representativeness,poor,undecided",
    "group": "person,name,track,sureness,best,poor,checked",
    "identify": "name,distance,checked,undecided,reason,enrolled,start,end",
    "audit": "name,finding,likely,distance,same_as",
    "calibrate": "label,pairs,farthest_same,nearest_stranger,nearest_stranger_id,likely",
    "embed": "poor,embedding",
}
"""For a table with no rows."""
_FORMULA = re.compile(r"[\t\r]|\s*[-=+@\uff0d\uff1d\uff0b\uff20]")


def write_csv(result: Tabular, path: PathLike) -> None:
    """Write `result.rows()`. Text that a spreadsheet would run as a formula gets a leading '.

    Raises:
        UsageError: The file exists, and isn't a table that is still as owca wrote it.
    """
    check_csv(path)
    text, rows = io.StringIO(), result.rows()
    titles = list(rows[0]) if rows else f"{_FACE_COLUMNS},{_HEADERS[result.kind]}".split(",")
    writer = csv.DictWriter(text, titles)
    writer.writeheader()
    writer.writerows({key: _inert(cell) for key, cell in row.items()} for row in rows)
    # Excel needs a byte order mark to see UTF-8, and other readers are better off without one.
    encoding = "ascii" if text.getvalue().isascii() else "utf-8-sig"
    table = text.getvalue().encode(encoding, "backslashreplace")
    # The old table's checksum stays, in case this process ends between the two writes.
    old = [_checksum(Path(path))] if Path(path).exists() else []
    write_atomically(_checksum_file(path), "\n".join([digest(table), *old, ""]).encode())
    write_atomically(Path(path), table)


def check_csv(path: PathLike, in_use: Iterable[PathLike] = ()) -> None:
    """Raise `UsageError` unless `path` is new, empty, or a table that is as owca wrote it."""

    def is_ours(file: BinaryIO) -> bool:
        if not file.read(len(BOM_UTF8 + _START)).removeprefix(BOM_UTF8).startswith(_START):
            return False
        if _checksum(Path(path)) not in (noted := _noted_checksums(path)):
            cause = "was changed after owca wrote it" if noted else "may have been edited"
            raise UsageError(
                f"the table would overwrite {path}, which {cause}: choose another name, or delete "
                "it if you don't need it"
            )
        return True

    check_output(path, "table", is_ours, in_use)


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return file_digest(file)


def _checksum_file(path: PathLike) -> Path:
    """It is a file of its own, since any line or column more would reach the table's readers."""
    table = real_path(path)
    return table.with_name(f".{table.name}.owca-checksum")


def _noted_checksums(path: PathLike) -> list[str]:
    try:
        return _checksum_file(path).read_text("ascii", "replace").split()
    except FileNotFoundError:
        return []


def _inert(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
