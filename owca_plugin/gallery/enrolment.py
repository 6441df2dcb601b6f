"""Reads a gallery into the faces that each of its people is known by."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from owca_plugin.errors import UsageError
from owca_plugin.face import Face, Loaded, Skipped
from owca_plugin.files import PathLike
from owca_plugin.gallery.folder.index import Places
from owca_plugin.gallery.folder.layout import files_in, is_person_name, person_folders
from owca_plugin.gallery.folder.managed import ManagedFolder
from owca_plugin.inputs.photo_tracks import subjects_of
from owca_plugin.inputs.reader import Reading
from owca_plugin.inputs.sources import source_within
from owca_plugin.run import Run

_LOOSE = "it is in no person's folder"
_VIDEO = "a gallery enrols pictures, not videos"
_AMBIGUOUS = "it shows several faces, and there is no guide to tell which is this person's"


@dataclass
class Enrolment:
    """The people of a gallery. A face's `source` is its path there, such as `ann/1.jpg`."""

    people: dict[str, list[Face]] = field(default_factory=dict)
    """One face for each usable picture, poor ones too. An empty folder has an empty list."""
    photos: dict[str, list[list[Face]]] = field(default_factory=dict)
    """For each of a person's pictures, the faces in it that could be theirs."""
    read: Loaded[Face] = field(default_factory=Loaded)
    """Every face that was found, with what was skipped and what the reading took."""


def read_gallery(root: Path, run: Run, reading: Reading) -> Enrolment:
    """A folder with a subfolder for each person, or a table with ids like `ann/1.jpg`."""
    if root.is_file():
        return _read_table(root, run, reading)
    enrolment = read_people(root, list_people(root), run, reading)
    enrolment.read.skipped += loose_pictures(root)
    return enrolment


def nobody_in(gallery: PathLike, skipped: list[Skipped]) -> UsageError:
    why = f" ({skipped[0].source}: {skipped[0].reason})" if skipped else ""
    return UsageError(
        f"the gallery {gallery} knows nobody{why}: it needs a subfolder of pictures for each person"
    )


def list_people(root: Path) -> dict[str, list[Path]]:
    """The files of each person's folder."""
    if not root.is_dir():
        raise UsageError(f"the gallery {root} doesn't exist")
    return {folder.name: list(files_in(folder)) for folder in person_folders(root)}


def loose_pictures(root: Path) -> list[Skipped]:
    sources = (source_within(root, path) for path in sorted(root.iterdir()) if path.is_file())
    return [Skipped(source.name, _LOOSE) for source in sources if source.kind == "picture"]


def read_people(
    root: Path, files: Mapping[str, list[Path]], run: Run, reading: Reading
) -> Enrolment:
    """Some of a gallery's people, from their files. It makes no paid call."""
    sources = {name: [source_within(root, path) for path in own] for name, own in files.items()}
    everyones = [source for own in sources.values() for source in own]
    read = run.read_faces([each for each in everyones if each.kind != "video"], reading)
    read.skipped += [Skipped(each.name, _VIDEO) for each in everyones if each.kind == "video"]
    by_source: dict[str, list[Face]] = {}
    for face in read:
        by_source.setdefault(face.source, []).append(face)
    enrolment, notes = Enrolment(read=read), _Notes(root)
    for name, own in sources.items():
        photos = [notes.narrowed(by_source[s.name], name) for s in own if s.name in by_source]
        enrolment.photos[name] = photos
        enrolment.people[name] = subjects(photos, run, read)
    return enrolment


def subjects(photos: list[list[Face]], run: Run, read: Loaded[Face]) -> list[Face]:
    """From each of one person's pictures, the face that the other pictures show."""
    photos = [[face for face in faces if not face.poor] or faces[:1] for faces in photos]
    plain = [faces[0] for faces in photos if len(faces) == 1]
    if len(plain) == len(photos):
        return plain
    block = run.reading_block(photos[0][0])
    if plain and not block.traits.guide:  # a guess could give a bystander this person's name
        read.skipped += [Skipped(faces[0].source, _AMBIGUOUS) for faces in photos if faces[1:]]
        return plain
    return run.drive(subjects_of(block, photos))


class _Notes:
    """What `group --copy-to` noted about whose face is whose in the pictures that it copied."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def narrowed(self, faces: list[Face], name: str) -> list[Face]:
        """The faces of one picture that were filed under this person, or else all of them."""
        if len(faces) == 1 or not (places := self._places):
            return faces
        filings = {face: places.filing_of(face) for face in faces}
        return [f for f, note in filings.items() if note and places.places[note] == name] or faces

    @cached_property
    def _places(self) -> Places | None:
        folder = ManagedFolder(self._root)
        return Places(folder) if folder.exists else None


def _read_table(path: Path, run: Run, reading: Reading) -> Enrolment:
    enrolment = Enrolment(read=run.read_faces(path, reading))
    if not enrolment.read or enrolment.read[0].vector is None:
        why = f": {enrolment.read.skipped[0].reason}" if enrolment.read.skipped else ""
        raise UsageError(f"the gallery {path} is neither a folder nor a table of embeddings{why}")
    photos: dict[str, list[Face]] = {}
    for face in enrolment.read:  # only saved embeddings have boxes, and so share a photo
        photos.setdefault(face.source if face.box else face.id, []).append(face)
    for faces in photos.values():
        name, slash, _ = faces[0].source.partition("/")
        if is_person_name(name) if slash else not faces[0].box:
            enrolment.photos.setdefault(name, []).append(faces)
        else:
            enrolment.read.skipped.append(Skipped(faces[0].source, _LOOSE))
    enrolment.people = {
        n: subjects(own, run, enrolment.read) for n, own in enrolment.photos.items()
    }
    return enrolment
