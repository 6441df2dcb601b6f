"""The check that a report takes the place of nothing but an earlier report."""

from __future__ import annotations

import re
from pathlib import Path

from owca_plugin.errors import UsageError
from owca_plugin.files import PathLike, is_same, mode_of_plain_file

# Every release's pages start so. A page that somebody else made may well have the same title.
_OUR_START = re.compile(
    rb"\s*<!doctype html>.*?content=\"default-src 'none';.*?<title>owca [a-z]+</title>", re.DOTALL
)
_START_BYTES = 1000


def check_report(path: PathLike, recording: PathLike | None = None) -> None:
    """Raise `UsageError` unless `path` is new, empty or a page of ours, and isn't the recording."""
    path = Path(path)
    if recording and is_same(path, Path(recording).expanduser()):
        raise UsageError(f"the report {path} would overwrite the recording: choose another name")
    try:
        if mode_of_plain_file(path) is None:
            return
        with path.open("rb") as file:
            start = file.read(_START_BYTES)
    except OSError as error:
        raise UsageError(f"can't write the report {path}: {error.strerror}") from None
    if start and not _OUR_START.match(start):
        raise UsageError(
            f"the report would overwrite {path}, which owca didn't write: choose another name"
        )
