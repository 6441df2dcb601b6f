"""Writing a file so that a crash leaves the old one or the new one, never half of either."""

import errno
import os
import stat
import uuid
from pathlib import Path
from typing import TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]

DRAFTS = f".{'[0-9a-f]' * 32}.part"
"""Matches the file that `write_atomically` leaves if its process is killed."""


def real_path(path: PathLike) -> Path:
    """Where links lead. Unlike `Path.resolve`, it leaves a loop for the first use to report."""
    return Path(os.path.realpath(path))


def is_within(path: Path, folder: Path) -> bool:
    """Whether it is that folder or lies in it, by whatever links or spelling either is named."""
    real, top = real_path(path), real_path(folder)
    return real.is_relative_to(top) or any(is_same(each, top) for each in (real, *real.parents))


def is_same(first: Path, second: Path) -> bool:
    """Whether two names lead to one file, or would once it is written."""
    try:
        return first.samefile(second)
    except OSError:
        return real_path(first) == real_path(second)


def mode_of_plain_file(path: Path) -> int | None:
    """Its permissions, or None if it is absent. A pipe, device or folder raises `OSError`."""
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(mode):
        raise OSError(errno.EINVAL, "it is not a plain file", str(path))
    return stat.S_IMODE(mode)


def write_atomically(path: Path, data: bytes) -> None:
    """A file that is replaced keeps its permissions, and a link to it stays a link."""
    mode, path = mode_of_plain_file(path), real_path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        draft.touch(0o666 if mode is None else 0o600, exist_ok=False)
        draft.write_bytes(data)
        if mode is not None:
            draft.chmod(mode)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
