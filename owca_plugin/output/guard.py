"""The check that an output takes the place of nothing but an earlier output of its kind."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import BinaryIO

from owca_plugin.errors import UsageError
from owca_plugin.files import PathLike, is_same, mode_of_plain_file, real_path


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
