"""The check that an output takes the place of nothing but an earlier output of its kind."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import BinaryIO

from owca_plugin.errors import UsageError
from owca_plugin.files import PathLike, is_same, mode_of_plain_file, real_path

# Every release's pages start so. A page that somebody else made may well have the same title.
_OUR_START = re.compile(
    rb"\s*<!doctype html>.*?content=\"default-src 'none';.*?<title>owca [a-z]+</title>", re.DOTALL
)
_START_BYTES = 1000


def check_output(
    path: PathLike, what: str, is_ours: Callable[[BinaryIO], bool], in_use: Iterable[PathLike] = ()
) -> None:
    """Raise `UsageError` unless `path` can be written, and is new, empty or our own.

    `in_use` has the files that the same run reads or writes.
    """
    path = Path(path)
    if any(is_same(path, Path(other).expanduser()) for other in in_use):
        raise UsageError(
            f"the {what} would overwrite {path}, which this run uses: choose another name"
        )
    try:
        if mode_of_plain_file(path) is not None and path.stat().st_size:
            with path.open("rb") as file:
                if not is_ours(file):
                    raise UsageError(
                        f"the {what} would overwrite {path}, which owca didn't write: choose "
                        "another name"
                    )
        folder = next(parent for parent in real_path(path).parents if parent.exists())
    except OSError as error:
        raise UsageError(f"can't write the {what} {path}: {error.strerror}") from None
    if not os.access(folder, os.W_OK | os.X_OK):
        raise UsageError(f"can't write the {what} {path}: its folder is read-only")


def check_report(path: PathLike, recording: PathLike | None = None) -> None:
    """Raise `UsageError` unless `path` is new, empty or a page of ours, and isn't the recording."""
    if recording and is_same(Path(path), Path(recording).expanduser()):
        raise UsageError(f"the report {path} would overwrite the recording: choose another name")
    check_output(path, "report", lambda file: bool(_OUR_START.match(file.read(_START_BYTES))))
