"""Reads a gallery into the faces that each of its people is known by."""

from __future__ import annotations

import itertools
import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path

from owca_plugin.errors import MissingAnswer, UsageError
from owca_plugin.face import Face, Loaded, Skipped
from owca_plugin.files import PathLike
from owca_plugin.gallery.folder.copy import Photo
from owca_plugin.gallery.folder.index import GalleryIndex, is_person
from owca_plugin.gallery.folder.layout import LOOSE, composed, is_person_name, list_gallery
from owca_plugin.gallery.folder.manifest import Manifest
from owca_plugin.gallery.folder.records import FiledFaces
from owca_plugin.gallery.sidecars import carried_names
from owca_plugin.gallery.subjects import SAMPLE, Photos, are_several_people, choose_subjects
from owca_plugin.inputs.reader import NO_FACE, Reading
from owca_plugin.inputs.sources import source_within
from owca_plugin.run import Run

logger = logging.getLogger(__name__)

_VIDEO = "a gallery enrols pictures, not videos"
_UNCLEAR = "it shows several faces, and it is unclear which is this person's: crop it to theirs"


@dataclass
class Enrolment:
    """The people of a gallery. A face's `source` is its path there, such as `ann/1.jpg`."""

    people: dict[str, list[Face]] = field(default_factory=dict)
    """One face for each usable picture, poor ones too. An empty folder has an empty list."""
    photos: dict[str, Photos] = field(default_factory=dict)
    """For each of a person's pictures, the faces in it that could be theirs."""
    read: Loaded[Face] = field(default_factory=Loaded)
    """Every face that was found, with what was skipped and what the reading took."""


def read_gallery(root: Path, run: Run, reading: Reading) -> Enrolment:
    """A gallery's folder, or a table with ids like `ann/1.jpg`."""
    if root.is_file():
        return _read_table(root, run, reading)
    if not root.is_dir():
        raise UsageError(f"the gallery {root} doesn't exist")
    listing = list_gallery(root)
    enrolment = read_people(root, listing.files, run, reading)
    enrolment.read.skipped += listing.unreadable + listing.loose
    return enrolment


def nobody_in(gallery: PathLike, skipped: list[Skipped]) -> UsageError:
    why = f" ({skipped[0].source}: {skipped[0].reason})" if skipped else ""
    return UsageError(
        f"the gallery {gallery} knows nobody{why}: it needs a subfolder of pictures for each "
        "person, or pictures with names like Ann.jpg"
    )


def read_people(
    root: Path,
    files: Mapping[str, list[Path]],
    run: Run,
    reading: Reading,
    others: Mapping[str, Sequence[Face]] | None = None,
    index: GalleryIndex | None = None,
) -> Enrolment:
    """Some of a gallery's people, from their files. It makes no paid call.

    Args:
        others: The enrolled faces of the people who aren't read again.
        index: The gallery's, if the caller has it already.
    """
    if not files:
        return Enrolment()
    filed = _WhatWasFiled(root, index)
    sources = {name: [source_within(root, path) for path in own] for name, own in files.items()}
    everyones = [source for own in sources.values() for source in own]
    pictures = [source for source in everyones if source.kind != "video"]
    read = run.read_faces(pictures, replace(reading, withheld=filed.records.is_withheld))
    read.skipped += [Skipped(each.name, _VIDEO) for each in everyones if each.kind == "video"]
    by_source: defaultdict[str, list[Face]] = defaultdict(list)
    for face in read:
        by_source[face.source].append(face)
    enrolment = Enrolment(read=read)
    for name, own in sources.items():
        photos = {
            s.name: filed.candidates(by_source[s.name], name) for s in own if by_source[s.name]
        }
        read.skipped += [Skipped(source, NO_FACE) for source in photos if not photos[source]]
        enrolment.photos[name] = [faces for faces in photos.values() if faces]
    rest = [face for name, own in (others or {}).items() if name not in files for face in own]
    enrolment.people = _subjects_of_all(enrolment.photos, run, read, rest)
    for name, faces in enrolment.people.items():
        _warn_of_several_people(name, faces, run)
    return enrolment


def subjects(
    photos: Photos, run: Run, read: Loaded[Face], others: Sequence[Face] = ()
) -> list[Face]:
    """One person's face in each of their pictures. An unclear picture goes to `read.skipped`."""
    return _subjects_of_all({"": photos}, run, read, others)[""]


def _subjects_of_all(
    people: dict[str, Photos], run: Run, read: Loaded[Face], others: Sequence[Face] = ()
) -> dict[str, list[Face]]:
    clear = [
        [[face for face in faces if not face.poor] or faces[:1] for faces in photos]
        for photos in people.values()
    ]
    chosen: Sequence[Sequence[Face | None]] = [[faces[0] for faces in own] for own in clear]
    if crowd := next((faces for own in clear for faces in own if faces[1:]), None):
        chosen = run.drive(choose_subjects(run.reading_block(crowd[0]), clear, others))
    for faces, face in zip(itertools.chain(*clear), itertools.chain(*chosen), strict=True):
        if face is None:
            read.skipped.append(Skipped(faces[0].source, _UNCLEAR))
    return {name: list(filter(None, own)) for name, own in zip(people, chosen, strict=True)}


def _warn_of_several_people(name: str, faces: list[Face], run: Run) -> None:
    """Only the faces tell `Family/Ann` and `Family/Bob` from `Ann/2019` and `Ann/2020`."""
    subfolders: defaultdict[str, list[Face]] = defaultdict(list)
    for face in faces:
        if len(parts := face.source.split("/")) > 2 and not face.poor:
            subfolders[parts[1]].append(face)
    if len(subfolders) < 2 or not (block := run.reading_block(faces[0])).traits.guide:
        return
    groups = [own[:SAMPLE] for own in subfolders.values()][:SAMPLE]
    with suppress(MissingAnswer):  # a recording that lacks a mere warning still replays
        if run.drive(are_several_people(block, groups)):
            logger.warning(
                "%s holds several people's folders (%s), and all of them get its name: move those "
                "to the top of the gallery",
                name,
                ", ".join(itertools.islice(subfolders, 5)),
            )


class _WhatWasFiled:
    """What the manifest and the pictures' own regions say about whose face is whose."""

    def __init__(self, root: Path, index: GalleryIndex | None) -> None:
        self._given = index
        self.records = index.records if index else FiledFaces(Manifest(root))

    def candidates(self, faces: list[Face], name: str) -> list[Face]:
        """The faces of one of this person's pictures that could be theirs."""
        allowed = [face for face in faces if not self.records.is_withheld(face)]
        if self.records.is_portrait(Photo.of(faces[0]).key):
            return allowed
        if len(faces) == 1:
            return faces  # the user has put it here, even if its person was once forgotten
        locations = {face: self._location_of(face) for face in allowed or faces}
        if theirs := [face for face, location in locations.items() if location == name]:
            return theirs
        names = carried_names(faces)
        if tagged := [face for face in locations if names.get(face) == name]:
            return tagged
        return [face for face in locations if not is_person(locations[face])] or [*locations]

    def _location_of(self, face: Face) -> str | None:
        return self._index.location_of(face) if self.records.manifest.exists else None

    @cached_property
    def _index(self) -> GalleryIndex:
        """It hashes every picture, which a gallery of single faces is spared."""
        return self._given or GalleryIndex(self.records.manifest)


def _read_table(path: Path, run: Run, reading: Reading) -> Enrolment:
    enrolment = Enrolment(read=run.read_faces(path, reading))
    if not enrolment.read or enrolment.read[0].vector is None:
        why = f": {enrolment.read.skipped[0].reason}" if enrolment.read.skipped else ""
        raise UsageError(f"the gallery {path} is neither a folder nor a table of embeddings{why}")
    photos: dict[str, list[Face]] = {}
    for face in enrolment.read:  # only saved embeddings have boxes, and so share a photo
        photos.setdefault(face.source if face.box else face.id, []).append(face)
    is_name = cache(is_person_name)
    for faces in photos.values():
        name, slash, _ = faces[0].source.partition("/")
        if is_name(name) if slash else not faces[0].box:
            enrolment.photos.setdefault(composed(name), []).append(faces)
        else:
            enrolment.read.skipped.append(Skipped(faces[0].source, LOOSE))
    enrolment.people = _subjects_of_all(enrolment.photos, run, enrolment.read)
    return enrolment
