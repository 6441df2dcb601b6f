"""Forgetting a person: their pictures in a gallery, their embeddings, their name in sidecars."""

from __future__ import annotations

import logging
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from owca_plugin.errors import InputError, NotReady, StoreError, UsageError
from owca_plugin.face import KEY_LENGTH, Box, Face, Retention
from owca_plugin.files import DRAFTS
from owca_plugin.gallery.enrolment import Enrolment, read_people
from owca_plugin.gallery.folder.copy import Photo, file_hash, is_original, pixel_hash
from owca_plugin.gallery.folder.index import DELETED, FORGOTTEN, GalleryIndex, is_person
from owca_plugin.gallery.folder.layout import MARKER, composed, list_gallery, marker_of
from owca_plugin.gallery.folder.manifest import Manifest, has_manifest
from owca_plugin.gallery.folder.records import FiledFace, centre
from owca_plugin.gallery.regions import Geometry, regions_in
from owca_plugin.gallery.sidecars import UNKNOWN_GALLERY, Sidecar, foreign_sidecars
from owca_plugin.gallery.subjects import SAMPLE, resembling, shows_one_person
from owca_plugin.inputs.origins import face_key, read_file
from owca_plugin.inputs.photo_store import first_keys
from owca_plugin.inputs.reader import Reading
from owca_plugin.inputs.sources import source_within
from owca_plugin.inputs.video.scan import stored_detections
from owca_plugin.run import Run

if TYPE_CHECKING:
    from owca_plugin.oracle.oracle import Oracle
    from owca_plugin.oracle.stores.cache import Cache

logger = logging.getLogger(__name__)


class Forgetting:
    """What forgetting one person would delete and leave. Nothing changes until `carry_out`."""

    def __init__(self, root: Path, name: str, oracle: Oracle) -> None:
        self._root, self._name, self._oracle = root, composed(name), oracle
        self._survey(Manifest(root))

    def carry_out(self) -> int:
        """Count the embeddings that go. The pictures go last, so that a fault can be retried."""
        try:
            with Manifest.editing(self._root) as manifest:
                self._survey(manifest)  # another run may have had its turn first
                seen = self._find_unfiled_faces()
                cache = self._oracle.stores.cache
                erased = cache.erase_embeddings(self._face_keys(cache, seen)) if cache else 0
                self._erase_name()
                self._leave_only_hashes()
                self._delete_files()
        except OSError as error:
            raise StoreError(f"can't forget {self._name}: {error}") from None
        return erased

    def _survey(self, manifest: Manifest) -> None:
        index = self._index = GalleryIndex(manifest)
        if self._name not in index.listing.files:
            raise UsageError(f"the gallery has no person named {self._name!r}")
        self._folders = index.listing.folders.get(self._name, [])
        if any(map(_holds_output, self._folders)):
            raise UsageError(f"{self._folders[0]} is not a person: it holds another run's output")
        markers = {marker_of(path.parent) for own in self._folders for path in own.rglob(MARKER)}
        self._theirs = [
            record
            for record, location in index.locations.items()
            if location == self._name or (location == DELETED and record.folder in markers)
        ]
        listed = index.listing.files[self._name]
        self._pictures = {
            path: key for path in listed if _is_picture(path) if (key := pixel_hash(path))
        }
        everything = [path for path in listed if path.parent == self._root]
        everything += (path for folder in self._folders for path in _everything_in(folder))
        self._bookkeeping = list(filter(_is_bookkeeping, everything))
        self.files = list(filter(_is_picture, everything))
        """The pictures that will be deleted. Of a link to a folder, only the link will."""
        self.left = sorted({*everything} - {*self.files, *self._bookkeeping})
        """The other files in their folder, which stay."""
        noted = {Path(each.original): each.photo for each in self._theirs if each.original}
        noted = {path: noted[path] for path in noted.keys() - self.files}
        self.originals = sorted(path for path, key in noted.items() if is_original(path, key))
        """The photos and videos that their pictures were copied from."""
        self.missing = sorted(noted.keys() - self.originals)
        """Those that have been moved or changed, so that their sidecars may be out of reach."""
        self.copies = self._find_copies()
        """The gallery's other files that show them."""
        whole = set(self.originals)
        backed = {each.copy for each in self._theirs if Path(each.original or "") in whole}
        backed |= {pixel_hash(path) for path in self.copies}
        self.only_copies = [path for path in self.files if pixel_hash(path) not in backed]
        """The pictures of which no other copy is known."""
        others = (
            p for each in self.originals + self.copies for p in [each, *foreign_sidecars(each)]
        )
        self.still_named = [p for p in others if any(r.name == self._name for r in regions_in(p))]
        """The photos, and other programs' sidecars, that have their name in a region."""

    def _find_copies(self) -> list[Path]:
        index, moments = self._index, {(each.photo, each.time) for each in self._theirs}
        whole = (r for r in index.records if (r.photo, r.time) in moments and not r.is_portrait)
        showing = {*self._pictures.values(), *(r.copy for r in whole), *(k for k, _ in moments)}
        files = {*index.unsorted, *(path for own in index.listing.files.values() for path in own)}
        return sorted(path for path in files - {*self.files} if (pixel_hash(path) or "") in showing)

    def _find_unfiled_faces(self) -> list[Face]:
        """Look at their pictures, and for them in those that the user put in other folders.

        It gives every face of their pictures, which leads to embeddings that the cache has lost
        track of.
        """
        index, name = self._index, self._name
        files = {
            other: [
                path for path in own if other in index.unexplained.get(pixel_hash(path) or "", ())
            ]
            for other, own in index.listing.files.items()
        }
        files[name] = list(self._pictures)
        run, found = Run(self._oracle), Enrolment()
        try:
            found = read_people(self._root, files, run, Reading(), index=index)
        except NotReady as error:
            logger.warning("only what the cache and the manifest list is erased, as %s", error)
        keys, own = set(self._pictures.values()), found.people.pop(name, [])
        enrolled = {face.key for faces in found.people.values() for face in faces}
        bystanders = [face for face in found.read if face.key not in enrolled and not face.poor]
        bystanders = [face for face in bystanders if Photo.of(face).key not in keys]
        if own and bystanders:
            block = run.reading_block(own[0])
            own = own + run.drive(resembling(block, bystanders, own[:SAMPLE]))
        for other, faces in found.people.items():
            for face in (face for face in faces if Photo.of(face).key in keys):
                index.explain(face, other)
        for face in own:
            if not is_person(index.location_of(face)):
                self._theirs.append(index.records.find_or_add(face))
        for key in keys - {each for r in self._theirs for each in (r.photo, r.copy)}:
            self._theirs.append(index.records.add(FiledFace(photo=key, source=key)))
        index.locations |= dict.fromkeys(self._theirs, FORGOTTEN)
        return [*own, *(face for face in found.read if Photo.of(face).key in keys)]

    def _face_keys(self, cache: Cache, seen: list[Face]) -> set[str]:
        """Every face that any detector found in their files, but for those of other people."""
        records = self._index.records
        others = {r for r, location in self._index.locations.items() if location != FORGOTTEN}
        sources: defaultdict[str, set[FiledFace]] = defaultdict(set)
        """For each hash that the cache may know a file by, the other people's faces in it."""
        files = [(pixel_hash(p) or "", file_hash(p) or "") for p in self.files + self.copies]
        for key, known_as in [*files, *((each.photo, each.source) for each in self._theirs)]:
            there = others.intersection(records.of_picture(key))
            for source in {known_as[:KEY_LENGTH], *first_keys(cache, key[:KEY_LENGTH])}:
                sources[source] |= there
        keys = {each.face for each in self._theirs if each.face}
        for face in (face for face in seen if records.find(face) not in others):
            firsts = first_keys(cache, Photo.of(face).key) | {Photo.of(face).file_key}
            keys |= {face.key, *(face_key(first, face.box) for first in firsts if face.box)}
        keys |= {source for source in sources if not sources[source]}  # a face with no detector
        for key, answer in cache.answers_about(sources.keys() - {""}):
            for scene, spots in stored_detections(key, answer):
                spared = () if "@" in scene else sources[scene[:KEY_LENGTH]]
                boxes = (s.box for s in spots if not any(_is_at(r, s.box) for r in spared))
                keys |= {face_key(scene, box) for box in boxes}
        return keys - {each.face for each in others} - {""}

    def _erase_name(self) -> None:
        manifest, records = self._index.manifest, defaultdict(list)
        for record in self._theirs:
            if record.original and record.time is None:
                records[Sidecar.path_for(Path(record.original))].append(record)
        paths = {*map(Path, manifest.notes["sidecars"]), *records}
        for path in sorted(paths):
            try:
                if (sidecar := Sidecar(path)).exists:
                    self._erase_name_in(sidecar, records[path])
                if not path.exists() and path.parent.exists():  # else its disk may be unplugged
                    manifest.notes["sidecars"].pop(str(path), None)
                elif not sidecar.exists and any(r.name == self._name for r in regions_in(path)):
                    self.still_named = sorted({*self.still_named, path})
            except OSError:
                self.still_named.append(path)

    def _erase_name_in(self, sidecar: Sidecar, records: list[FiledFace]) -> None:
        """A label on their face goes too, as it may hold the name that their folder had before."""
        points = []
        with suppress(InputError):
            for record in records:
                geometry = Geometry.of(read_file(Path(record.original or "")))
                points.append(geometry.area((round(record.x), round(record.y)) * 2))
        ours = (self._index.manifest.id, UNKNOWN_GALLERY)

        def is_theirs(name: str, gallery: str, is_on_them: bool) -> bool:
            """One sign alone may be a namesake, or another gallery's opinion of the face."""
            return (name == self._name) + (gallery in ours) + is_on_them >= 2

        sidecar.labels = [
            label
            for label in sidecar.labels
            if not is_theirs(label.name, label.gallery, any(map(label.area.holds, points)))
        ]
        sidecar.photos_own = [each for each in sidecar.photos_own if each.name != self._name]
        sidecar.save()

    def _leave_only_hashes(self) -> None:
        """They keep a rerun from bringing the pictures back, and tell nothing about the person."""
        for record in self._theirs:
            record.face = record.file = record.original = None
            record.is_forgotten, record.is_portrait = True, False
        self._index.save()

    def _delete_files(self) -> None:
        for path in self.files + self._bookkeeping:
            path.unlink(missing_ok=True)
        for folder in self._folders:
            if folder.is_symlink():
                folder.unlink()
            for parent, _, _ in os.walk(folder, topdown=False):
                with suppress(OSError):
                    Path(parent).rmdir()


def erase_embeddings(oracle: Oracle, faces: Iterable[Face]) -> int:
    """For a gallery that is no folder: erase these faces' embeddings, and count them."""
    cache = oracle.stores.cache
    return cache.erase_embeddings({face.key for face in faces}) if cache else 0


def check_is_person(path: Path, oracle: Oracle) -> None:
    """Refuse what isn't plainly one person in a gallery: a slip must not delete the originals."""
    if doubt := _doubt_about(path, oracle):
        raise UsageError(
            f"{path} is not a person, as {doubt}: name one person's folder in a gallery"
        )


def _doubt_about(path: Path, oracle: Oracle) -> str | None:
    root, people = path.parent, list_gallery(path.parent).files
    files = people.get(composed(path.name))
    if has_manifest(path) or (files is not None and _holds_output(path)):
        return "it is a gallery, or holds one"
    if files is None:
        return f"{root} has nobody of that name"
    if marker_of(path):
        return None
    if not (pictures := list(filter(_is_picture, files))):
        return "it holds no picture"
    if not has_manifest(root):
        have_pictures = [any(map(_is_picture, own)) for own in people.values() if own]
        if 2 * sum(have_pictures) <= len(have_pictures) or any(map(has_manifest, root.iterdir())):
            return f"{root} holds more than people's folders"
    run = Run(oracle)
    sources = [source_within(root, p) for p in pictures[:: math.ceil(len(pictures) / SAMPLE)]]
    faces = run.reader(Retention.NOTHING).faces(sources, Reading())
    photos = [[face for face in faces if face.source == source.name] for source in sources]
    block = run.reading_block(faces[0]) if faces else None
    if not (block and block.traits.guide and run.drive(shows_one_person(block, photos))):
        return "its pictures don't plainly show the same face"
    return None


def _holds_output(folder: Path) -> bool:
    return any(has_manifest(Path(parent)) for parent, _, _ in os.walk(folder))


def _everything_in(folder: Path) -> Iterator[Path]:
    """Hidden files too, since an editor may keep the unretouched pictures among them."""
    for parent, folders, names in () if folder.is_symlink() else os.walk(folder):
        links = [name for name in folders if Path(parent, name).is_symlink()]
        folders.sort()
        yield from (Path(parent, name) for name in sorted(names + links))


def _is_picture(path: Path) -> bool:
    is_backup = re.search(r"\.(jpe?g|png|heic|tiff?|webp)_original$", path.name, re.IGNORECASE)
    return bool(is_backup) or source_within(path.parent, path).kind == "picture"


def _is_bookkeeping(path: Path) -> bool:
    """Our own files, and a file manager's, which hold the pictures' names and thumbnails."""
    is_sidecar = path.suffix == ".xmp" and Sidecar(path).exists
    return path.name in (MARKER, ".DS_Store", "Thumbs.db") or path.match(DRAFTS) or is_sidecar


def _is_at(record: FiledFace, box: Box) -> bool:
    side = max(box[2] - box[0], box[3] - box[1])
    return math.dist((record.x, record.y), centre(box)) <= side / 2
