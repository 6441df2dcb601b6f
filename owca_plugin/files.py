"""Telling paths apart, and writing a file so that a crash never leaves half of one."""

import errno
import os
import re
import stat
import uuid
from pathlib import Path
from typing import TypeAlias

from owca_plugin.errors import UsageError

PathLike: TypeAlias = str | os.PathLike[str]

DRAFTS = f".{'[0-9a-f]' * 32}.part"
"""Matches the file that `write_atomically` leaves if its process is killed."""

# A URL, also one whose slashes `Path` has merged; a host and port; or libpq's keywords.
_ADDRESS = re.compile(
    r"(?P<scheme>[a-z][a-z\d+.-]+):(\w+:)?[/\\]|[\w.-]{2,}:\d+(/\d*)?$|[^/\\:]{2,}:[^/\\]+@[\w.-]+"
    r"|(host|dbname|user|password|port|service)\s*=\s*\S+\s+\w+\s*=",
    re.IGNORECASE,
)


def is_database_address(name: object) -> bool:
    return isinstance(name, str) and name.startswith(("postgresql://", "postgres://"))


def local_path(name: PathLike, rule: str) -> Path:
    """An absolute path. An address is refused with `rule`, and never shown or made a folder."""
    if found := _ADDRESS.match(os.fspath(name).strip().strip("'\"")):
        kind = f"a {found['scheme']}: address" if found["scheme"] else "a server's address"
        raise UsageError(f"{rule}, not {kind}{'' if isinstance(name, str) else ' in a Path'}")
    return Path(name).expanduser().absolute()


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
