"""`--copy-to`: the kept pictures, or a folder for each person."""

from __future__ import annotations

import functools
import io
import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from owca_plugin.errors import StoreError, UsageError
from owca_plugin.face import Face
from owca_plugin.files import PathLike
from owca_plugin.inputs.origins import PhotoFile, PictureOrigin, VideoFrame, key_of_file, picture_of
from owca_plugin.inputs.sources import MANIFEST
from owca_plugin.output.folder import Copy, ManagedFolder
from owca_plugin.selection.result import Selection

if TYPE_CHECKING:
    from owca_plugin.grouping.result import Grouping, Person

_GUEST_MANIFEST = ".owca-copies.json"
"""For a folder that has the user's own files too, and so must stay readable as an input."""
_PERSON_MANIFEST = ".owca-person.json"
_OUR_NAME = re.compile(r"person-\d+")


def check_destination(folder: Path, inputs: Iterable[Path]) -> None:
    """Refuse, before any call, a folder whose files could be confused with the inputs."""
    folder = folder.resolve()
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file, and --copy-to needs a folder")
    for path in (path.resolve() for path in inputs):
        if path.is_relative_to(folder):
            raise UsageError(f"--copy-to {folder} holds the input {path}: choose another folder")
        if folder.is_relative_to(path) and _is_the_users(folder):
            raise UsageError(f"--copy-to {folder} is part of the input: choose a new folder")


def _is_the_users(folder: Path) -> bool:
    """Whether it held something before owca first wrote to it."""
    if (folder / MANIFEST).exists():
        return False
    return folder.is_dir() and any(folder.iterdir())


def copy_to(result: Selection | Grouping, folder: PathLike) -> int:
    """Copy a selection's kept pictures, or each person's pictures, and return how many.

    A rerun removes only copies that it made itself, that nobody has changed since, and whose
    originals still exist. A partial grouping is not copied.
    """
    if result.partial and not isinstance(result, Selection):
        return 0  # its people are in pieces, and would scatter the folders
    if isinstance(result, Selection):
        faces = [member.face for member in result.members]
    else:
        faces = [face for person in result.people for face in _faces(person)]
    if any(face.origin is None for face in faces):
        raise UsageError("only pictures can be copied; for a table's rows, use --json")
    copies = [_copy(face) for face in faces]
    root = ManagedFolder(Path(folder), _GUEST_MANIFEST if _is_the_users(Path(folder)) else MANIFEST)
    if any(c.original and c.original.is_relative_to(root.path.absolute()) for c in copies):
        raise UsageError(f"{folder} holds some of the inputs: choose another folder")
    inputs = {copy.key for copy in copies}

    @functools.cache
    def has_original(key: str, original: Path | None) -> bool:
        """A copy whose original is gone, or is now another picture, may be the only one left."""
        return key in inputs or bool(
            original and original.is_file() and key_of_file(original) == key
        )

    try:
        root.save()
        if isinstance(result, Selection):
            return root.fill([_copy(face) for face in result.kept], has_original)
        return _copy_people(result.people, root.path, inputs)
    except OSError as error:
        raise StoreError(f"can't copy to {folder}: {error.strerror}") from None


def _copy_people(people: list[Person], root: Path, inputs: set[str]) -> int:
    """Each folder's manifest lists its faces, and so goes along when the user renames it.

    Pictures that this run didn't read stay where they are.
    """

    def was_read(key: str, original: Path | None) -> bool:
        return key in inputs

    manifests = sorted(root.rglob(_PERSON_MANIFEST))
    folders = [ManagedFolder(manifest.parent, _PERSON_MANIFEST) for manifest in manifests]
    homes = _match(people, folders)
    taken = set(homes.values())
    for folder in folders:
        folder.notes["faces"] = [s for s in folder.notes.get("faces", ()) if s[0] not in inputs]
        if folder not in taken:
            folder.fill([], was_read)
            if _OUR_NAME.fullmatch(folder.path.name):
                folder.remove_if_empty()
    names = (root / f"person-{number:03}" for number in itertools.count(len(folders) + 1))
    free_names = (path for path in names if not path.exists())
    copied = 0
    for number, person in enumerate(people):
        folder = homes.get(number) or ManagedFolder(next(free_names), _PERSON_MANIFEST)
        folder.notes.setdefault("faces", []).extend(map(_sighting, _faces(person)))
        copied += folder.fill([_copy(face) for face in _pictures(person)], was_read)
    return copied


def _sighting(face: Face) -> tuple[str, float | None, float, float]:
    """Its file, time and centre. A face's key would change with the detector."""
    left, top, right, bottom = face.box or (0, 0, 0, 0)
    return _copy(face).key, face.time, (left + right) / 2, (top + bottom) / 2


def _match(people: list[Person], folders: list[ManagedFolder]) -> dict[int, ManagedFolder]:
    """A folder goes to the person with most of its faces. Of several, a renamed one wins."""
    seen = defaultdict(list)
    for number, person in enumerate(people):
        for face in _faces(person):
            key, time, *centre = _sighting(face)
            seen[key, time].append((centre, face.size / 2 or math.inf, number))
    claims = []
    for folder in folders:
        votes = Counter(
            number
            for key, time, *then in folder.notes.get("faces", ())
            for now, reach, number in seen[key, time]
            if math.dist(then, now) <= reach
        )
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

    if isinstance(origin, VideoFrame):
        return Copy(f"{face.id}.jpg", origin.key, origin.path, as_jpeg)
    return Copy(f"{face.id}.jpg", face.key, None, as_jpeg)
