"""The result of a grouping."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from owca_plugin.face import Face, Floats, Ints, Skipped, Track, faces_of
from owca_plugin.result import FaceRow, Result, face_fields


class Link(NamedTuple):
    """Two faces of different tracks, and the distance that the provider measured between them."""

    face: Face
    other: Face
    distance: float | None
    """None if the link was taken on the guide's word, which happens only under `agreement`."""

    @property
    def checked(self) -> bool:
        return self.distance is not None


@dataclass(slots=True)
class Person:
    """The tracks that show one person."""

    tracks: list[Track]
    best: list[Face]
    """A few sharp, large and varied faces, none of which is a stray."""
    sureness: list[float]
    """For each track, how well it fits the others: 1 for a copy of them or for a track that is
    alone, and 0 at the threshold or beyond. It is a score to sort by, and not a probability."""
    links: list[Link] = field(default_factory=list, repr=False)
    """The pairs that tie all the tracks together, or to the enrolled faces."""
    name: str | None = None
    """The name of a known person, or their folder in a gallery, if they have one."""
    earlier: list[Track] = field(default_factory=list, repr=False)
    """Their tracks in that gallery's `unsorted` folder, which were not among the inputs."""


@dataclass(slots=True)
class Area:
    """An entry of the view codebook: one view that several tracks share."""

    faces: list[Face]
    """The prototype first, or the face nearest to it."""
    tracks: list[Track]
    """The track of each face."""


class Weights(NamedTuple):
    """Attraction and repulsion for a sample of the tracks, person by person. NaN is unmeasured."""

    tracks: list[Track]
    values: Floats


@dataclass
class Found:
    """What the algorithm finds. A `Grouping` adds the settings and the costs."""

    threshold: float
    radius: float
    sigma: float | None
    """The proximity at which attraction ends, if the paper's proximity or solver was used."""
    cost: float | None
    """The VQ-faces paper's Eq. 6 for the proposed groups, if they have at most 3,000 tracks."""
    people: list[Person] = field(default_factory=list, repr=False)
    codebook: list[Area] = field(default_factory=list, repr=False)
    """Empty unless the method used one: with the paper's proximity, or with no guide."""
    weights: Weights = field(default_factory=lambda: Weights([], np.empty((0, 0))), repr=False)
    poor: set[Track] = field(default_factory=set, repr=False)
    """The tracks that have only poor faces."""
    unchecked: set[Track] = field(default_factory=set, repr=False)
    """The tracks that joined their person by a link that the provider didn't measure."""
    skipped: list[Skipped] = field(default_factory=list, repr=False)


@dataclass(kw_only=True)
class Grouping(Result, Found):
    """The people, those with the most tracks first. `threshold` is the one that was used."""

    kind = "group"

    proximity: str
    solver: str
    gallery: str | None = None
    """The folder that the people's names come from."""
    gallery_folders: dict[str, Any] = field(default_factory=dict, repr=False)
    """What finds each name's folder again, if the user renames it before the result is copied."""
    regroup: Callable[[Any], Grouping] | None = field(default=None, repr=False, compare=False)
    """Groups tracks in the same way with that gallery as it is now, for `copy_to`."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"regroup": None}  # it holds the oracle, whose provider may not pickle

    @cached_property
    def labels(self) -> Ints:
        """For each of `faces`, the index of its person in `people`, or -1 if it was skipped."""
        return self._labels(faces_of(person.tracks) for person in self.people)

    def label(self, number: int) -> str:
        """What to call the person so numbered, from 1. A number would contradict a folder's."""
        return self.people[number - 1].name or ("no folder" if self.gallery else f"person {number}")

    def face_rows(self) -> Iterator[FaceRow]:
        for number, person in enumerate(self.people, 1):
            best = {face.id for face in person.best}
            for track, sureness in zip(person.tracks, person.sureness, strict=True):
                shared = {"person": number, "name": person.name, "track": track.id}
                for face in track.sightings or track.faces:
                    own = {"best": face.id in best, "poor": face.poor or track in self.poor}
                    checked = track not in self.unchecked
                    yield FaceRow(face, {**shared, "sureness": sureness, **own, "checked": checked})

    def _fields(self) -> dict[str, Any]:
        tracks = [track for person in self.people for track in person.tracks]
        faces = sum(track.length for track in tracks)
        return {
            "proximity": self.proximity,
            "solver": self.solver,
            "radius": self.radius,
            "sigma": self.sigma,
            "cost": self.cost,
            "counts": {"faces": faces, "tracks": len(tracks), "people": len(self.people)},
            "people": map(self._person_fields, self.people),
            "codebook": map(_area_fields, self.codebook),
        }

    def _person_fields(self, person: Person) -> dict[str, Any]:
        return {
            "name": person.name,
            "best": [face_fields(face) for face in person.best],
            "tracks": [
                {
                    "id": track.id,
                    "source": track.source,
                    "faces": track.length,
                    "box": track.faces[0].box,
                    "start": track.start,
                    "end": track.end,
                    "poor": track in self.poor,
                    "sureness": sureness,
                    "checked": track not in self.unchecked,
                }
                for track, sureness in zip(person.tracks, person.sureness, strict=True)
            ],
            "links": [
                {
                    "faces": (link.face.id, link.other.id),
                    "distance": link.distance,
                    "checked": link.checked,
                }
                for link in person.links
            ],
        }


def _area_fields(area: Area) -> dict[str, Any]:
    return {
        "prototype": face_fields(area.faces[0]),
        "faces": len(area.faces),
        "tracks": list(dict.fromkeys(track.id for track in area.tracks)),
    }
