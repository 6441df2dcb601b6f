"""The check that a report takes the place of nothing but an earlier report."""

from __future__ import annotations

import re
from pathlib import Path

from owca_plugin.errors import UsageError
from owca_plugin.files import PathLike, is_same
from owca_plugin.output.guard import check_output

# Every release's pages start so. A page that somebody else made may well have the same title.
_OUR_START = re.compile(
    rb"\s*<!doctype html>.*?content=\"default-src 'none';.*?<title>owca [a-z]+</title>", re.DOTALL
)
_START_BYTES = 1000


def check_report(path: PathLike, recording: PathLike | None = None) -> None:
    """Raise `UsageError` unless `path` is new, empty or a page of ours, and isn't the recording."""
    if recording and is_same(Path(path), Path(recording).expanduser()):
        raise UsageError(f"the report {path} would overwrite the recording: choose another name")
    check_output(path, "report", lambda file: bool(_OUR_START.match(file.read(_START_BYTES))))
