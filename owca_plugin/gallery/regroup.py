"""Groups tracks together with the people of a gallery, where the user's edits are the truth."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from owca_plugin.face import Face, Loaded, Skipped, Track, faces_of
from owca_plugin.files import is_same
from owca_plugin.gallery.enrolment import Enrolment, read_gallery, read_people
from owca_plugin.gallery.folder.copy import Photo, is_original, pixel_hash
from owca_plugin.gallery.folder.index import DELETED, FORGOTTEN, GalleryIndex, commonest, is_person
from owca_plugin.gallery.folder.layout import UNSORTED, is_unnamed, list_gallery
from owca_plugin.gallery.folder.manifest import Manifest
from owca_plugin.gallery.folder.records import FiledFaces
from owca_plugin.gallery.sidecars import carried_names
from owca_plugin.gallery.subjects import SAMPLE, resembling
from owca_plugin.grouping.result import Found, Grouping, Person
from owca_plugin.grouping.tracks import best_first
from owca_plugin.inputs.reader import Reading
from owca_plugin.inputs.sources import source_within
from owca_plugin.run import Run

if TYPE_CHECKING:
    from owca_plugin.grouping.job import GroupingJob


def reading_for(root: Path, reading: Reading) -> Reading:
    """A way of reading inputs that stores no embedding of the people whom this gallery forgot."""
    records = FiledFaces(Manifest(root))
    if any(record.is_forgotten for record in records):
        records.upgrade_originals()
    return replace(reading, withheld=records.is_withheld)


def meet_new_people(result: Grouping, manifest: Manifest) -> None:
    """Name the result's people after the folders that the gallery has gained since it was made."""
    unnamed = [person for person in result.people if not person.name]
    if not (unnamed and result.regroup and is_same(Path(result.gallery or ""), manifest.folder)):
        return
    folders = result.gallery_folders
    if list_gallery(manifest.folder).files.keys() <= {seen.name for seen in folders.values()}:
        return
    tracks: Loaded[Track] = Loaded()
    tracks += (track for person in unnamed for track in person.tracks)
    again = result.regroup(tracks)
    result.blocks, result.stopped = result.blocks + again.blocks, again.stopped
    vars(result).pop("ledger", None)  # it is the cached sum of the blocks
    names = {track: person.name for person in again.people for track in person.tracks}
    for person in unnamed:
        name = person.name = commonest(Counter(map(names.get, person.tracks)))
        if name in again.gallery_folders:
            folders[name] = again.gallery_folders[name]


class FiledTracks:
    """The input's tracks, divided by what a gallery says about them. It makes no paid call."""

    def __init__(self, root: Path, tracks: Sequence[Track], run: Run, reading: Reading):
        self._root, self._run = root, run
        enrolment = self._read_gallery(tracks, reading)
        index = self._index
        self.folders = {name: index.identity_of(name) for name in index.listing.files}
        """For `Grouping.gallery_folders`."""
        self.known: dict[str, list[Face | Track]] = {name: [] for name in enrolment.people}
        """For each person, the input's tracks that are in their folder, and their other faces."""
        self.new: list[Track] = []
        self._deleted: list[Track] = []
        self._forgotten: list[Track] = []
        elsewhere = {DELETED: self._deleted, FORGOTTEN: self._forgotten}
        for track in tracks:
            location = index.location_of_track(track) or UNSORTED
            if is_person(location):
                self.known[location].append(track)
            else:
                elsewhere.get(location, self.new).append(track)
        for name, faces in enrolment.people.items():
            self.known[name] += self._enrolled(name, faces)
        self._earlier = self._read_unsorted(tracks, reading) if self.new else []
        """The tracks in `unsorted` that a new one may show again."""
        self._tags = self._tags_of(tracks)
        self._take_tags()
        gone = self._deleted + self._forgotten
        self.has_history = bool(any(self.known.values()) or self._earlier or gone)

    def group(self, job: GroupingJob, known: Mapping[str, list[Face | Track]]) -> Found:
        """`known` adds to the gallery's people."""
        for name in {**self.known, **known}:
            job.add_known(name, [*self.known.get(name, ()), *known.get(name, ())])
        job.add([*self.new, *self._earlier])
        of_deleted = job.fresh()
        of_deleted.add(self._deleted)
        found, more = job.find(), of_deleted.find()
        self._set_aside_earlier(found)
        self._name_by_tags(found.people)
        # A forgotten person's faces are compared with nothing, so each stands alone.
        alone = [Person([track], best_first(track.faces)[:1], [1.0]) for track in self._forgotten]
        found.people = sorted(found.people + more.people + alone, key=lambda p: -len(p.tracks))
        found.poor |= more.poor
        found.unchecked |= more.unchecked
        found.skipped += more.skipped + [
            Skipped(f"{self._root.name}/{source}", reason)
            for source, reason in self._index.listing.unreadable
        ]
        return found

    def _read_gallery(self, tracks: Sequence[Track], reading: Reading) -> Enrolment:
        """It is read again if the user moved pictures meanwhile, since those went unread."""
        while True:
            index = self._index = GalleryIndex(Manifest(self._root), faces_of(tracks))
            if self._root.is_file():
                return read_gallery(self._root, self._run, reading)
            files = index.listing.files
            enrolment = read_people(self._root, files, self._run, reading, index=index)
            if index.listing.is_current():
                break
        for name, faces in enrolment.people.items():
            for face in faces:
                index.explain(face, name)
        return enrolment

    def _enrolled(self, name: str, faces: list[Face]) -> list[Face]:
        """The folder's faces, without those that an input stands for or that are someone else's."""
        find = self._index.records.find
        given = {find(face) for face in faces_of(self.known[name])} - {None}
        return [
            face
            for face in faces
            if self._index.location_of(face) in (None, name) and find(face) not in given
        ]

    def _read_unsorted(self, inputs: Sequence[Track], reading: Reading) -> list[Track]:
        """Leave out the faces that have a folder, that were deleted, or that are inputs too."""
        index, given = self._index, {Photo.of(face).key for face in faces_of(inputs)}
        spare = {self._root / name for name in index.spare_copies()}
        sources, originals = {}, set()
        for path in (path for path in index.unsorted if path not in spare):
            source = source_within(self._root / UNSORTED, path)
            key = pixel_hash(path) or ""
            record = next(iter(index.records.by_copy.get(key, ())), None)
            if source.kind != "picture" or (record.photo if record else key) in given:
                continue
            # The original's answers are in the cache, and it makes the whole copy for a folder.
            is_of_a_photo = record and record.is_portrait and record.time is None
            if record and is_of_a_photo and is_original(Path(record.original or ""), record.photo):
                original = Path(record.original or "")
                source = source_within(original.parent, original)
                originals.add(original)
            sources[source.content] = source
        reading = replace(reading, withheld=index.records.is_withheld)
        waiting = []
        for track in self._run.read_tracks(list(sources.values()), reading):
            (face,) = track.faces
            location = index.location_of(face)
            is_added = not (location or Photo.of(face).path in originals)
            if location == UNSORTED or (is_added and not index.records.is_withheld(face)):
                face = replace(face, id=f"{UNSORTED}/{face.id}")
                waiting.append(replace(track, id=face.id, faces=[face]))
        return waiting

    def _set_aside_earlier(self, result: Found) -> None:
        """A result lists only its inputs."""
        earlier = set(self._earlier)
        faces, ids = {track.faces[0] for track in earlier}, {track.id for track in earlier}
        for person in result.people:
            person.earlier = [
                t for t in person.tracks if t in earlier and self._may_join(t, person)
            ]
            person.sureness = [
                s for t, s in zip(person.tracks, person.sureness, strict=True) if t not in earlier
            ]
            person.tracks = [track for track in person.tracks if track not in earlier]
            own = [face for track in person.tracks for face in track.faces]
            person.best = [face for face in person.best if face not in faces] or best_first(own)[:1]
        result.people = [person for person in result.people if person.tracks]
        result.poor -= earlier
        result.unchecked -= earlier
        result.skipped = [entry for entry in result.skipped if entry.source not in ids]

    def _may_join(self, track: Track, person: Person) -> bool:
        """Somebody who stands beside this person in a photo is not them, however alike."""
        index, face = self._index, track.faces[0]
        record = index.records.find(face)
        beside = index.records.by_photo[record.photo] if record else []
        there = {
            index.locations.get(other) for other in beside if record and other.time == record.time
        }
        return person.name not in {*there, *index.pictures.get(Photo.of(face).key, ())} - {None}

    def _tags_of(self, tracks: Sequence[Track]) -> dict[Track, str]:
        """The names that other programs gave. A face that the user took out keeps none."""
        gone = {*self._deleted, *self._forgotten}
        names = carried_names(faces_of(tracks))
        votes = {t: Counter(filter(None, map(names.get, t.faces))) for t in tracks if t not in gone}
        return {track: tag for track, own in votes.items() if (tag := commonest(own))}

    def _take_tags(self) -> None:
        """A tag names its faces as a folder would, unless the gallery has another name for them."""
        new, filed = defaultdict(list), defaultdict[str, Counter[str]](Counter)
        unfiled, enrolled = set(self.new), faces_of([e for own in self.known.values() for e in own])
        for track, tag in self._tags.items():
            if track in unfiled:
                new[tag].append(track)
            elif location := self._index.location_of_track(track):
                filed[tag][location] += 1
        samples = {
            tag: faces_of(tracks)[:SAMPLE]
            for tag, tracks in new.items()
            if tag not in self.known and tag not in filed
        }
        alike = set()
        if faces := [face for own in samples.values() for face in own]:
            alike = set(
                self._run.drive(resembling(self._run.reading_block(faces[0]), faces, enrolled))
            )
        for tag, tracks in new.items():
            if tag in samples and 2 * len(alike.intersection(samples[tag])) > len(samples[tag]):
                continue  # they look like somebody who has a folder, so the provider decides
            name = tag if tag in self.known else commonest(filed[tag]) or tag
            self.known.setdefault(name, []).extend(tracks)
            unfiled -= set(tracks)
        self.new = [track for track in self.new if track in unfiled]

    def _name_by_tags(self, people: list[Person]) -> None:
        """Give a tag's name to a numbered folder, and a person's name to the rest of their tag."""
        tags = [Counter(filter(None, map(self._tags.get, person.tracks))) for person in people]
        tagged = [(p, tag) for p, own in zip(people, tags, strict=True) if (tag := commonest(own))]
        names = {name: name for name in self.known}
        for person, tag in tagged:
            if person.name and tag not in names:
                if is_unnamed(person.name) and person.name in self.folders:
                    self.folders[tag] = self.folders.pop(person.name)
                    person.name = tag
                names[tag] = person.name
        for person, tag in tagged:
            person.name = person.name or names.get(tag, tag)
