"""`--copy-to`: the kept pictures, or a gallery with a folder for each person."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from owca_plugin.errors import StoreError, UsageError, require_at_least
from owca_plugin.face import Face, digest
from owca_plugin.files import PathLike, is_same, is_within, real_path
from owca_plugin.gallery.folder.copy import Copy, is_original
from owca_plugin.gallery.folder.filing import DEFAULT_MIN_SIZE, Filer
from owca_plugin.gallery.folder.managed import ManagedFolder, is_the_users
from owca_plugin.selection.result import Selection

if TYPE_CHECKING:
    from owca_plugin.grouping.result import Grouping


def check_destination(folder: Path, inputs: Iterable[Path]) -> None:
    """Refuse, before any call, a folder that is damaged or could be confused with the inputs."""
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file, and --copy-to needs a folder")
    for path in inputs:
        if is_within(path, folder):
            raise UsageError(f"--copy-to {folder} holds the input {path}: choose another folder")
        if is_within(folder, path) and is_the_users(folder):
            raise UsageError(f"--copy-to {folder} is part of the input: choose a new folder")
    ManagedFolder(folder)


def copy_to(
    result: Selection | Grouping,
    folder: PathLike,
    *,
    min_size: int = DEFAULT_MIN_SIZE,
    only_best: bool = False,
) -> int:
    """Copy a result's pictures to a folder, and return how many of them it now holds.

    A selection's kept pictures replace the unchanged copies that earlier runs made of the same
    inputs. A grouping is added to a gallery, and each `Person.name` is set to their folder. To
    find the people who are there already in new photos, give `group` that folder as `gallery`.
    A partial grouping is not copied.

    Args:
        min_size: The photos or tracks that earn a person a folder. The rest share `unsorted`.
        only_best: Copy each person's best faces alone.
    """
    require_at_least(1, min_size=min_size)
    path = Path(folder).expanduser()
    if isinstance(result, Selection):
        faces = [member.face for member in result.members]
    elif result.partial:
        return 0  # its people are in pieces, and would scatter the folders
    else:
        faces = [f for person in result.people for track in person.tracks for f in track.faces]
    try:
        inputs = _originals(faces, path)
        with ManagedFolder.editing(path) as root:
            if isinstance(result, Selection):
                return _keep(root, [Copy.of(face) for face in result.kept], inputs)
            return Filer(root, min_size, only_best).file(result)
    except OSError as error:
        raise StoreError(f"can't copy to {folder}: {error.strerror}") from None


def _originals(faces: list[Face], folder: Path) -> dict[str, set[Path | None]]:
    """The files that were read, by hash. None stands for a picture in memory."""
    if any(face.origin is None for face in faces):
        raise UsageError("only pictures can be copied; for a table's rows, use the JSON result")
    originals = defaultdict(set)
    for copy in map(Copy.of, faces):
        originals[copy.key].add(copy.original)
    parents = {real_path(path).parent for paths in originals.values() for path in paths if path}
    if any(is_within(parent, folder) for parent in parents):
        raise UsageError(f"{folder} holds some of the inputs: choose another folder")
    return originals


def _keep(root: ManagedFolder, copies: list[Copy], inputs: dict[str, set[Path | None]]) -> int:
    wanted = {(copy.name, copy.key): copy for copy in copies}
    files, held = root.notes["files"], set()
    for name, note in list(files.items()):
        path, identity = root.path / name, (note["name"], note["key"])
        if not path.is_file():
            del files[name]
        elif identity in wanted:
            held.add(identity)
        elif _is_spare(path, note, inputs) and root.remove_unchanged(path, note["hash"]):
            del files[name]
    return sum(identity in held or _write(root, copy) for identity, copy in wanted.items())


def _is_spare(copy: Path, note: dict[str, Any], inputs: dict[str, set[Path | None]]) -> bool:
    """Whether this run read the copy's original, which is another file and is still whole."""
    read = inputs.get(note["key"], set())
    if note["from"] is None:
        return None in read
    originals = [path for path in read if path]
    if is_original(noted := Path(note["from"]), note["key"]):  # else it has been moved, or is gone
        originals = [path for path in originals if is_same(path, noted)]
    return any(is_original(path, note["key"]) and not is_same(path, copy) for path in originals)


def _write(root: ManagedFolder, copy: Copy) -> bool:
    if (data := copy.content()) is None:
        return False
    content_hash = digest(data)
    path = root.free_path(root.path, copy.name, content_hash)
    if not path.exists():  # else it is the same picture but someone else's file, and stays theirs
        name = path.relative_to(root.path).as_posix()
        root.write(path, data, {"files": {name: copy.note(content_hash)}})
    return True
