"""Groups tracks together with the people of a gallery, where the user's edits are the truth."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from owca_plugin.face import Face, Loaded, Track
from owca_plugin.files import real_path
from owca_plugin.gallery.enrolment import Enrolment, read_gallery
from owca_plugin.gallery.folder.copy import Copy
from owca_plugin.gallery.folder.index import REMOVED, Places, is_person
from owca_plugin.gallery.folder.layout import UNSORTED, files_in
from owca_plugin.gallery.folder.managed import ManagedFolder
from owca_plugin.grouping.result import Grouping, Person
from owca_plugin.grouping.roster import best_first
from owca_plugin.inputs.load import read_tracks
from owca_plugin.inputs.reader import Reading
from owca_plugin.inputs.sources import source_within
from owca_plugin.oracle.ledger import Ledger
from owca_plugin.oracle.oracle import Oracle

if TYPE_CHECKING:
    from owca_plugin.grouping.group import Grouper


class FiledTracks:
    """The input's tracks, divided by what a gallery says about them. It makes no paid call."""

    def __init__(self, root: Path, tracks: Sequence[Track], oracle: Oracle, reading: Reading):
        self._root, self._places = root, Places(ManagedFolder(root))
        enrolment = read_gallery(root, oracle, reading)
        self._explain(enrolment)
        self.known: dict[str, list[Face | Track]] = {name: [] for name in enrolment.people}
        """For each person, the input's tracks that are in their folder, and their other faces."""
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
        unsorted = self._read_unsorted(oracle, reading)
        self.earlier = self._waiting(unsorted, tracks)
        """The tracks in `unsorted` that a new one may show again."""
        self._ledgers = [enrolment.read.ledger, unsorted.ledger]
        self.has_history = bool(any(self.known.values()) or self.earlier or self.removed)

    def group(
        self, new_grouper: Callable[..., Grouper], known: Mapping[str, Iterable[Any]]
    ) -> Grouping:
        """`new_grouper` takes the keyword `known`, and `known` adds to the gallery's people."""
        everyone = {
            name: [*self.known.get(name, ()), *known.get(name, ())]
            for name in {**self.known, **known}
        }
        result = _grouped(new_grouper(known=everyone), [*self.new, *self.earlier])
        self._set_aside_earlier(result)
        if self.removed:
            _extend(result, _grouped(new_grouper(), self.removed))
        result.people.sort(key=lambda person: -len(person.tracks))
        result.blocks[:1] = [Ledger.total([*self._ledgers, *result.blocks[:1]])]
        result.gallery = str(real_path(self._root))
        return result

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

    def _read_unsorted(self, oracle: Oracle, reading: Reading) -> Loaded[Track]:
        folder = self._root / UNSORTED
        sources = [source_within(folder, path) for path in files_in(folder) if self.new]
        pictures = [source for source in sources if source.kind == "picture"]
        return read_tracks(pictures, oracle, reading, by_folder=False)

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

    def _set_aside_earlier(self, result: Grouping) -> None:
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


def extra_tracks(root: Path, tracks: Sequence[Track], oracle: Oracle) -> list[Track]:
    """What a gallery adds to the tracks that may be paid for, for an estimate."""
    filed = FiledTracks(root, tracks, oracle, Reading())
    faces = (face for own in filed.known.values() for face in own if isinstance(face, Face))
    is_paid_for = oracle.distances.pays_per_face
    return filed.earlier + [Track(face.id, face.source, [face]) for face in faces if is_paid_for]


def _grouped(grouper: Grouper, tracks: list[Track]) -> Grouping:
    for track in tracks:
        grouper.add(track)
    return grouper.result()


def _extend(result: Grouping, more: Grouping) -> None:
    result.people += more.people
    result.poor |= more.poor
    result.skipped += more.skipped
    result.blocks += more.blocks
    result.guide, result.stopped = result.guide or more.guide, result.stopped or more.stopped
