"""`--copy-to`: the kept pictures, or a folder for each person."""

from __future__ import annotations

import io
import itertools
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from owca_plugin.errors import StoreError, UsageError
from owca_plugin.face import Face
from owca_plugin.files import PathLike
from owca_plugin.inputs.origins import PhotoFile, PictureOrigin, VideoFrame, picture_of
from owca_plugin.inputs.sources import MANIFEST
from owca_plugin.output.folder import Copy, ManagedFolder
from owca_plugin.selection.result import Selection

if TYPE_CHECKING:
    from owca_plugin.grouping.result import Grouping, Person

_PERSON_MANIFEST = ".owca-person.json"
_OUR_NAME = re.compile(r"person-\d+")


def check_destination(folder: Path, inputs: Iterable[Path]) -> None:
    """Refuse, before any call, a folder whose files could be confused with the inputs."""
    folder = folder.resolve()
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file, and --copy-to needs a folder")
    is_foreign = folder.is_dir() and not (folder / MANIFEST).exists() and any(folder.iterdir())
    for path in (path.resolve() for path in inputs):
        if path.is_relative_to(folder):
            raise UsageError(f"--copy-to {folder} holds the input {path}: choose another folder")
        if is_foreign and folder.is_relative_to(path):
            raise UsageError(f"--copy-to {folder} is part of the input: choose a new folder")


def copy_to(result: Selection | Grouping, folder: PathLike) -> int:
    """Copy a selection's kept pictures, or each person's pictures, and return how many.

    A rerun removes only copies that it made itself, that nobody has changed since, and whose
    originals still exist.
    """
    if isinstance(result, Selection):
        faces = [member.face for member in result.members]
    else:
        faces = [face for person in result.people for face in _faces(person)]
    if any(face.origin is None for face in faces):
        raise UsageError("only pictures can be copied; for a table's rows, use --json")
    copies = [_copy(face) for face in faces]
    root = ManagedFolder(Path(folder), MANIFEST)
    if any(c.original and c.original.is_relative_to(root.path.absolute()) for c in copies):
        raise UsageError(f"{folder} holds some of the inputs: choose another folder")
    inputs = {copy.key for copy in copies}
    try:
        root.save()
        if isinstance(result, Selection):
            return root.fill([_copy(face) for face in result.kept], inputs)
        return _copy_people(result.people, root.path, inputs)
    except OSError as error:
        raise StoreError(f"can't copy to {folder}: {error.strerror}") from None


def _copy_people(people: list[Person], root: Path, inputs: set[str]) -> int:
    """Each folder's manifest lists its faces, and so goes along when the user renames it."""
    manifests = sorted(root.rglob(_PERSON_MANIFEST))
    folders = [ManagedFolder(manifest.parent, _PERSON_MANIFEST) for manifest in manifests]
    homes = _match(people, folders)
    for folder in set(folders) - set(homes.values()):
        folder.fill([], inputs)
        if _OUR_NAME.fullmatch(folder.path.name):
            folder.remove_if_empty()
    names = (root / f"person-{number:03}" for number in itertools.count(len(folders) + 1))
    free_names = (path for path in names if not path.exists())
    copied = 0
    for number, person in enumerate(people):
        folder = homes.get(number) or ManagedFolder(next(free_names), _PERSON_MANIFEST)
        folder.notes["faces"] = sorted({face.key for face in _faces(person)})
        copied += folder.fill([_copy(face) for face in _pictures(person)], inputs)
    return copied


def _match(people: list[Person], folders: list[ManagedFolder]) -> dict[int, ManagedFolder]:
    """A folder goes to the person with most of its faces. Of several, a renamed one wins."""
    owners = {face.key: number for number, person in enumerate(people) for face in _faces(person)}
    claims = []
    for folder in folders:
        votes = Counter(owners[key] for key in folder.notes.get("faces", ()) if key in owners)
        is_renamed = not _OUR_NAME.fullmatch(folder.path.name)
        claims += [(is_renamed, count, number, folder) for number, count in votes.most_common(1)]
    claims.sort(key=lambda claim: claim[:2])
    return {number: folder for _, _, number, folder in claims}


def _faces(person: Person) -> list[Face]:
    return [face for track in person.tracks for face in track.faces]


def _pictures(person: Person) -> list[Face]:
    """Every photo, and of a video only the best frames."""
    return [face for face in _faces(person) if face.time is None or face in person.best]


def _copy(face: Face) -> Copy:
    origin = face.origin
    if isinstance(origin, PhotoFile):
        return Copy(face.source, origin.key, origin.path, origin.content)

    def as_jpeg() -> bytes:
        file = io.BytesIO()
        if isinstance(origin, PictureOrigin):
            picture_of(origin.content()).image.save(file, "JPEG", quality=95)
        else:
            face.cutout().portrait().save(file, "JPEG", quality=95)
        return file.getvalue()

    video = origin.path if isinstance(origin, VideoFrame) else None
    return Copy(f"{face.id}.jpg", face.key, video, as_jpeg)
