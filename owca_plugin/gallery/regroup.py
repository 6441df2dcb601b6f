"""Groups tracks together with the people of a gallery, where the user's edits are the truth."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from owca_plugin.face import Face, Loaded, Track
from owca_plugin.gallery.enrolment import Enrolment, read_gallery
from owca_plugin.gallery.folder.copy import Copy
from owca_plugin.gallery.folder.index import REMOVED, Places, is_person
from owca_plugin.gallery.folder.layout import UNSORTED, files_in
from owca_plugin.gallery.folder.managed import ManagedFolder
from owca_plugin.grouping.result import Found, Person
from owca_plugin.grouping.roster import best_first
from owca_plugin.inputs.reader import Reading
from owca_plugin.inputs.sources import source_within
from owca_plugin.run import Run

if TYPE_CHECKING:
    from owca_plugin.grouping.job import GroupingJob


def reading_for(root: Path, reading: Reading) -> Reading:
    """How to read the inputs that are grouped with this gallery."""
    return reading


class FiledTracks:
    """The input's tracks, divided by what a gallery says about them. It makes no paid call."""

    def __init__(self, root: Path, tracks: Sequence[Track], run: Run, reading: Reading):
        self._root, self._places = root, Places(ManagedFolder(root))
        enrolment = read_gallery(root, run, reading)
        self._explain(enrolment)
        self.known: dict[str, list[Face | Track]] = {name: [] for name in enrolment.people}
        """For each person, the input's tracks that are in their folder, and their other faces."""
        self.folders: dict[str, object] = {}
        self.new: list[Track] = []
        self.removed: list[Track] = []
        """The user took these out of the gallery, so they get no name."""
        for track in tracks:
            place = self._places.of_track(track)
            if place and is_person(place):
                self.known[place].append(track)
            else:
                (self.removed if place == REMOVED else self.new).append(track)
        for name, faces in enrolment.people.items():
            self.known[name] += self._enrolled(name, faces)
        unsorted = self._read_unsorted(run, reading)
        self.earlier = self._waiting(unsorted, tracks)
        """The tracks in `unsorted` that a new one may show again."""
        self.has_history = bool(any(self.known.values()) or self.earlier or self.removed)

    def group(self, job: GroupingJob, known: Mapping[str, list[Face | Track]]) -> Found:
        """`known` adds to the gallery's people."""
        for name in {**self.known, **known}:
            job.add_known(name, [*self.known.get(name, ()), *known.get(name, ())])
        job.add([*self.new, *self.earlier])
        of_removed = job.fresh()
        of_removed.add(self.removed)
        found, more = job.find(), of_removed.find()
        self._set_aside_earlier(found)
        found.people = sorted(found.people + more.people, key=lambda person: -len(person.tracks))
        found.poor |= more.poor
        found.skipped += more.skipped
        return found

    def _explain(self, enrolment: Enrolment) -> None:
        for name, faces in enrolment.people.items():
            for face in faces:
                if name in self._places.unexplained.get(Copy.of(face).key, ()):
                    self._places.explain(face, name)

    def _enrolled(self, name: str, faces: list[Face]) -> list[Face]:
        """The folder's faces, without those that an input stands for or that are someone else's."""
        places = self._places
        tracks = [track for track in self.known[name] if isinstance(track, Track)]
        given = {places.filing_of(face) for track in tracks for face in track.faces}
        return [
            face
            for face, filing in zip(faces, map(places.filing_of, faces), strict=True)
            if not filing or (places.places[filing] == name and filing not in given)
        ]

    def _read_unsorted(self, run: Run, reading: Reading) -> Loaded[Track]:
        folder = self._root / UNSORTED
        sources = [source_within(folder, path) for path in files_in(folder) if self.new]
        pictures = [source for source in sources if source.kind == "picture"]
        return run.read_tracks(pictures, reading)

    def _waiting(self, unsorted: list[Track], inputs: Sequence[Track]) -> list[Track]:
        """Leave out the faces that have a folder, that were removed, or that are inputs too."""
        keys = {Copy.of(face).key for track in inputs for face in track.faces}
        waiting = []
        for track in unsorted:
            (face,) = track.faces
            filing = self._places.filing_of(face)
            is_waiting = not filing or self._places.places[filing] == UNSORTED
            if is_waiting and (filing or Copy.of(face)).key not in keys:
                face = replace(face, id=f"{UNSORTED}/{face.id}")
                waiting.append(replace(track, id=face.id, faces=[face]))
        return waiting

    def _set_aside_earlier(self, result: Found) -> None:
        """A result lists only its inputs."""
        earlier = set(self.earlier)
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
        result.skipped = [entry for entry in result.skipped if entry.source not in ids]

    def _may_join(self, track: Track, person: Person) -> bool:
        """Somebody who stands beside this person in a photo is not them, however alike."""
        return person.name not in self._places.pictures.get(Copy.of(track.faces[0]).key, ())
