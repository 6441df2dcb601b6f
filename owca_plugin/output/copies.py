"""`--copy-to`: the kept pictures, or a gallery with a folder for each person."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

from owca_plugin.errors import StoreError, UsageError, require_at_least
from owca_plugin.face import Face
from owca_plugin.files import PathLike, is_same, is_within, local_path, real_path
from owca_plugin.gallery.folder.copy import (
    Photo,
    copy_of,
    file_hash,
    is_original,
    name_of_copy,
    pixel_hash,
    variants,
)
from owca_plugin.gallery.folder.filing import DEFAULT_MIN_SIZE, Filer
from owca_plugin.gallery.folder.manifest import Manifest, is_the_users
from owca_plugin.gallery.regroup import meet_new_people
from owca_plugin.selection.result import Selection

if TYPE_CHECKING:
    from owca_plugin.grouping.result import Grouping


def check_destination(folder: Path, inputs: Iterable[Path]) -> None:
    """Refuse, before any call, a folder that is damaged or could be confused with the inputs."""
    local_path(folder, "--copy-to must be a folder")
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file, and --copy-to needs a folder")
    for path in inputs:
        if is_within(path, folder):
            raise UsageError(f"--copy-to {folder} holds the input {path}: choose another folder")
        if is_within(folder, path) and is_the_users(folder):
            raise UsageError(f"--copy-to {folder} is part of the input: choose a new folder")
    Manifest(folder)


def copy_to(
    result: Selection | Grouping,
    folder: PathLike,
    *,
    min_size: int = DEFAULT_MIN_SIZE,
    only_best: bool = False,
    portraits: bool = False,
) -> int:
    """Copy a result's pictures to a folder, and return how many of them it now holds.

    A selection's kept pictures replace the unchanged copies that earlier runs made of the same
    inputs. A grouping is added to a gallery, and each `Person.name` is set to their folder. To
    find the people who are there already in new photos, give `group` that folder as `gallery`.
    If another run has added people since, the faces are compared with them too, which may make
    paid calls. A partial grouping is not copied.

    Args:
        min_size: The photos or tracks that earn a person a folder. The rest share `unsorted`.
        only_best: Copy each person's best faces alone.
        portraits: Give people's folders a small portrait of each face, in place of its photo.
    """
    require_at_least(1, min_size=min_size)
    path = local_path(folder, "the copies need a folder")
    if isinstance(result, Selection):
        faces = [member.face for member in result.members]
    elif result.partial:
        return 0  # its people are in pieces, and would scatter the folders
    else:
        faces = [f for person in result.people for track in person.tracks for f in track.faces]
    try:
        inputs = _originals(faces, path)
        with Manifest.editing(path) as manifest:
            if isinstance(result, Selection):
                return _keep(manifest, result.kept, inputs)
            meet_new_people(result, manifest)
            return (
                0
                if result.partial
                else Filer(manifest, result, min_size, only_best, portraits).file()
            )
    except OSError as error:
        raise StoreError(f"can't copy to {folder}: {error.strerror}") from None


def _originals(faces: list[Face], folder: Path) -> dict[str, set[Path | None]]:
    """The files that were read, by hash. None stands for a picture in memory."""
    if any(face.origin is None for face in faces):
        raise UsageError("only pictures can be copied; for a table's rows, use the JSON result")
    originals = defaultdict(set)
    for photo in map(Photo.of, faces):
        for key in (photo.key, photo.file_key):
            originals[key].add(photo.path)
    parents = {real_path(path).parent for paths in originals.values() for path in paths if path}
    if any(is_within(parent, folder) for parent in parents):
        raise UsageError(f"{folder} holds some of the inputs: choose another folder")
    return originals


def _keep(manifest: Manifest, kept: list[Face], inputs: dict[str, set[Path | None]]) -> int:
    wanted = {(name_of_copy(face), Photo.of(face).key): face for face in kept}
    held = set()
    manifest.drop_missing_files()
    for name, note in list(manifest.notes["files"].items()):
        path = manifest.folder / name
        if note["key"] == note["hash"] == file_hash(path):  # format 1 knew a photo by its file
            note["key"] = pixel_hash(path) or note["key"]
        if (identity := (note["name"], note["key"])) in wanted:
            held.add(identity)
        elif _is_spare(path, note, inputs):
            manifest.remove_unchanged(name)
    return sum(identity in held or _write(manifest, face) for identity, face in wanted.items())


def _is_spare(copy: Path, note: dict[str, Any], inputs: dict[str, set[Path | None]]) -> bool:
    """Whether this run read the copy's original, which is another file and is still whole."""
    read = inputs.get(note["key"], set())
    if note["from"] is None:
        return None in read
    originals = [path for path in read if path]
    if is_original(noted := Path(note["from"]), note["key"]):  # else it has been moved, or is gone
        originals = [path for path in originals if is_same(path, noted)]
    return any(is_original(path, note["key"]) and not is_same(path, copy) for path in originals)


def _write(manifest: Manifest, face: Face) -> bool:
    if not (copy := copy_of(face)):
        return False
    *parts, last = (part for part in PurePosixPath(copy.name).parts if part not in ("/", ".."))
    folder = manifest.folder
    for part in parts:
        # Never through a link, which could lead among the originals.
        paths = map(folder.joinpath, variants(part))
        folder = next(p for p in paths if not p.is_symlink() and (p.is_dir() or not p.exists()))
    paths = map(folder.joinpath, variants(last))
    path = next(p for p in paths if not os.path.lexists(p) or pixel_hash(p) == copy.key)
    if not path.exists():  # else it is the same picture but someone else's file, and stays theirs
        folder.mkdir(parents=True, exist_ok=True)
        name = path.relative_to(manifest.folder).as_posix()
        manifest.write(path, copy.data, {"files": {name: copy.note()}}, copy.modified)
    return True
