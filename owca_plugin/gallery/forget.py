"""Forgetting a person: their pictures in a gallery, their embeddings, their name in sidecars."""

from __future__ import annotations

import logging
import math
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from owca_plugin.errors import InputError, NotReady, StoreError, UsageError
from owca_plugin.face import KEY_LENGTH, Box, Face, Retention
from owca_plugin.files import DRAFTS
from owca_plugin.gallery.enrolment import Enrolment, read_people
from owca_plugin.gallery.folder.copy import Photo, file_hash, is_original, pixel_hash
from owca_plugin.gallery.folder.index import DELETED, FORGOTTEN, GalleryIndex, is_person
from owca_plugin.gallery.folder.layout import MARKER, UNSORTED, composed, marker_of
from owca_plugin.gallery.folder.manifest import Manifest
from owca_plugin.gallery.folder.records import FiledFace, centre
from owca_plugin.gallery.forget_checks import check_are_people, is_picture
from owca_plugin.gallery.forget_vectors import cached_faces_of
from owca_plugin.gallery.regions import Geometry, regions_in
from owca_plugin.gallery.sidecars import UNKNOWN_GALLERY, Label, Sidecar, foreign_sidecars
from owca_plugin.gallery.subjects import SAMPLE, resembling
from owca_plugin.inputs.origins import face_key, read_file
from owca_plugin.inputs.photo_store import first_keys
from owca_plugin.inputs.reader import Reading
from owca_plugin.inputs.video.scan import stored_detections
from owca_plugin.run import Run

if TYPE_CHECKING:
    from owca_plugin.oracle.oracle import Oracle
    from owca_plugin.oracle.stores.cache import Cache

logger = logging.getLogger(__name__)


class Forgetting:
    """What forgetting some people would delete and leave. Nothing changes until `carry_out`.

    Raises:
        UsageError: One of the names isn't plainly one person in this gallery.
    """

    def __init__(self, root: Path, names: str | Collection[str], oracle: Oracle) -> None:
        self._root, self._oracle = root, oracle
        self._names = sorted({*map(composed, [names] if isinstance(names, str) else names)})
        check_are_people(root, self._names, oracle)
        self._survey(Manifest(root))

    def carry_out(self) -> int:
        """Count the embeddings that go. The pictures go last, so that a fault can be retried."""
        try:
            with Manifest.editing(self._root) as manifest:
                self._survey(manifest)  # the gallery may have changed since it was listed
                found = self._read_pictures()
                self._add_unfiled_faces(found)
                erased = self._erase_embeddings(found)
                self._erase_names(found)
                self._leave_only_hashes()
                self._delete_files()
        except OSError as error:
            raise StoreError(f"can't forget {', '.join(self._names)}: {error}") from None
        return erased

    def _survey(self, manifest: Manifest) -> None:
        index = self._index = GalleryIndex(manifest, ())
        if missing := [name for name in self._names if name not in index.listing.files]:
            raise UsageError(f"{self._root} has no person named {missing[0]!r}")
        self._folders = [f for name in self._names for f in index.listing.folders.get(name, ())]
        markers = {marker_of(path.parent) for own in self._folders for path in own.rglob(MARKER)}
        self._theirs = [
            record
            for record, location in index.locations.items()
            if location in self._names or (location == DELETED and record.folder in markers)
        ]
        listed = [path for name in self._names for path in index.listing.files[name]]
        self._pictures = {
            path: key for path in listed if is_picture(path) if (key := pixel_hash(path))
        }
        everything = [path for path in listed if path.parent == self._root]
        everything += (path for folder in self._folders for path in _everything_in(folder))
        self._bookkeeping = list(filter(_is_bookkeeping, everything))
        self.files = list(filter(is_picture, everything))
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
        staying = self.originals + self.copies
        sidecars = [path for photo in staying for path in foreign_sidecars(photo)]
        self.still_named = sorted(filter(self._has_their_name, {*staying, *sidecars}))
        """The photos, and other programs' sidecars, that have their name in a region."""

    def _has_their_name(self, path: Path) -> bool:
        return any(region.name in self._names for region in regions_in(path))

    def _find_copies(self) -> list[Path]:
        index, moments = self._index, {(each.photo, each.time) for each in self._theirs}
        whole = (r for r in index.records if (r.photo, r.time) in moments and not r.is_portrait)
        showing = {*self._pictures.values(), *(r.copy for r in whole), *(k for k, _ in moments)}
        files = {*index.unsorted, *(path for own in index.listing.files.values() for path in own)}
        return sorted(path for path in files - {*self.files} if (pixel_hash(path) or "") in showing)

    def _read_pictures(self) -> Enrolment:
        """Their pictures, and those that the user put in other people's folders."""
        index, files = self._index, {}
        for name, own in index.listing.files.items():
            added = (p for p in own if name in index.unexplained.get(pixel_hash(p) or "", ()))
            files[name] = [p for p in own if p in self._pictures] or list(added)
        try:
            return read_people(self._root, files, Run(self._oracle), Reading(), index=index)
        except NotReady as error:
            logger.warning("only what the cache and the manifest list is erased, as %s", error)
            return Enrolment()

    def _add_unfiled_faces(self, found: Enrolment) -> None:
        """Give a record to each face of theirs that has none, also in other people's pictures."""
        index, run, keys = self._index, Run(self._oracle), set(self._pictures.values())
        enrolled = {face.key for faces in found.people.values() for face in faces}
        bystanders = [face for face in found.read if face.key not in enrolled and not face.poor]
        bystanders = [face for face in bystanders if Photo.of(face).key not in keys]
        for name, faces in found.people.items():
            for face in faces:
                if name not in self._names and Photo.of(face).key in keys:
                    index.explain(face, name)
        for name in self._names:
            if (own := found.people.get(name, [])) and bystanders:
                own += run.drive(resembling(run.reading_block(own[0]), bystanders, own[:SAMPLE]))
            unfiled = (face for face in own if not is_person(index.location_of(face)))
            self._theirs += map(index.records.find_or_add, unfiled)
        self._add_hashes(keys - {each for r in self._theirs for each in (r.photo, r.copy)})

    def _add_hashes(self, keys: set[str]) -> None:
        """Record pictures or faces of theirs of which only a hash is known."""
        for key in sorted(keys):
            self._theirs.append(self._index.records.add(FiledFace(photo=key, source=key)))

    def _erase_embeddings(self, found: Enrolment) -> int:
        if not (cache := self._oracle.stores.cache):
            return 0
        matching = self._matching_faces(cache, found)
        others = {r for r in self._index.locations.keys() - self._theirs if not r.is_forgotten}
        self._theirs += (record for record in others if record.face in matching)
        keys = self._face_keys(cache, found, others.difference(self._theirs))
        self._add_hashes(matching - keys)
        return cache.erase_embeddings(keys | matching)

    def _matching_faces(self, cache: Cache, found: Enrolment) -> set[str]:
        """The cached faces that are like theirs, and not known to be somebody else's."""
        known = defaultdict(set, {n: {f.key for f in faces} for n, faces in found.people.items()})
        for record, location in self._index.locations.items():
            if record.face and is_person(location):
                known[location].add(record.face)
        people = [known.pop(name, set()) for name in self._names]
        elsewhere = {key for own in known.values() for key in own}
        matching = cached_faces_of(people, elsewhere.difference(*people), self._oracle, cache)
        moments = {(record.photo, record.time) for record in self._theirs}
        beside = (
            r for r in {*self._index.records} - {*self._theirs} if (r.photo, r.time) in moments
        )
        return matching - elsewhere - {record.face for record in beside}

    def _face_keys(self, cache: Cache, found: Enrolment, others: set[FiledFace]) -> set[str]:
        """Every face that any detector found in their files, but for those of other people."""
        records, pictures = self._index.records, set(self._pictures.values())
        # Read anew, these lead to paid embeddings though the cache's detections were cleared.
        seen = [face for face in found.read if Photo.of(face).key in pictures]
        seen += (face for name in self._names for face in found.people.get(name, ()))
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
            for picture, spots in stored_detections(key, answer):
                spared = () if "@" in picture else sources[picture[:KEY_LENGTH]]
                boxes = (s.box for s in spots if not any(_is_at(r, s.box) for r in spared))
                keys |= {face_key(picture, box) for box in boxes}
        return keys - {each.face for each in others} - {""}

    def _erase_names(self, found: Enrolment) -> None:
        manifest, points = self._index.manifest, defaultdict(list)
        for record in self._theirs:
            if record.original and record.time is None:
                points[Sidecar.path_for(Path(record.original))].append((record.x, record.y))
        own = [face for name in self._names for face in found.people.get(name, ())[:SAMPLE]]
        for path in sorted({*map(Path, manifest.notes["sidecars"]), *points}):
            try:
                if (sidecar := Sidecar(path)).exists:
                    self._erase_names_in(sidecar, points[path] or self._points_in(sidecar, own))
                if not path.exists() and path.parent.exists():  # else its disk may be unplugged
                    manifest.notes["sidecars"].pop(str(path), None)
                elif not sidecar.exists and self._has_their_name(path):
                    self.still_named = sorted({*self.still_named, path})
            except OSError:
                self.still_named.append(path)

    def _points_in(self, sidecar: Sidecar, own: list[Face]) -> list[tuple[float, float]]:
        """Where they are in a photo that was never filed, if it has a folder's earlier name."""
        names = {each.name for each in sidecar.labels if each.gallery == self._index.manifest.id}
        if not (own and names - self._index.listing.files.keys() and sidecar.photo.is_file()):
            return []
        run = Run(self._oracle)
        faces = run.reader(Retention.NOTHING).faces(sidecar.photo, Reading())
        return [centre(f.box) for f in run.drive(resembling(run.reading_block(own[0]), faces, own))]

    def _erase_names_in(self, sidecar: Sidecar, points: list[tuple[float, float]]) -> None:
        """A label on their face goes too, as it may hold the name that their folder had before."""
        areas = []
        with suppress(InputError):
            if points:
                geometry = Geometry.of(read_file(sidecar.photo))
                areas = [geometry.area((round(x), round(y)) * 2) for x, y in points]
        ours = (self._index.manifest.id, UNKNOWN_GALLERY)

        def is_theirs(label: Label) -> bool:
            """One sign alone may be a namesake, or another gallery's opinion of the face."""
            is_on_them = any(map(label.area.holds, areas))
            return (label.name in self._names) + (label.gallery in ours) + is_on_them >= 2

        sidecar.labels = [label for label in sidecar.labels if not is_theirs(label)]
        sidecar.photos_own = [each for each in sidecar.photos_own if each.name not in self._names]
        sidecar.save()

    def _leave_only_hashes(self) -> None:
        """They keep a rerun from bringing the pictures back, and tell nothing about the person."""
        for record in self._theirs:
            if record.is_portrait and record.folder == UNSORTED:
                record.folder = DELETED  # which makes the portrait a spare copy
            record.face = record.file = record.original = None
            record.is_forgotten, record.is_portrait = True, False
            self._index.locations[record] = FORGOTTEN
        self._index.save()

    def _delete_files(self) -> None:
        for path in self.files + self._bookkeeping:
            path.unlink(missing_ok=True)
        for name in self._index.spare_copies():
            self._index.manifest.remove_unchanged(name)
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


def _everything_in(folder: Path) -> Iterator[Path]:
    """Hidden files too, since an editor may keep the unretouched pictures among them."""
    for parent, folders, names in () if folder.is_symlink() else os.walk(folder):
        links = [name for name in folders if Path(parent, name).is_symlink()]
        folders.sort()
        yield from (Path(parent, name) for name in sorted(names + links))


def _is_bookkeeping(path: Path) -> bool:
    """Our own files, and a file manager's, which hold the pictures' names and thumbnails."""
    is_sidecar = path.suffix == ".xmp" and Sidecar(path).exists
    return path.name in (MARKER, ".DS_Store", "Thumbs.db") or path.match(DRAFTS) or is_sidecar


def _is_at(record: FiledFace, box: Box) -> bool:
    side = max(box[2] - box[0], box[3] - box[1])
    return math.dist((record.x, record.y), centre(box)) <= side / 2
