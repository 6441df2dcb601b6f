"""The result of a grouping."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from owca_plugin.face import Face, Floats, Track
from owca_plugin.result import Result, face_fields


@dataclass(slots=True)
class Person:
    """The tracks that show one person, and the few faces that show them best."""

    tracks: list[Track]
    best: list[Face]
    name: str | None = None
    """Their folder in a gallery, if they have one."""
    earlier: list[Track] = field(default_factory=list, repr=False)
    """Their tracks in that gallery's `unsorted` folder, which were not among the inputs."""


@dataclass(slots=True)
class Area:
    """An entry of the view codebook: one view that several tracks share."""

    faces: list[Face]
    """The prototype first: the face nearest the centroid, or the medoid."""
    tracks: list[Track]
    """The track of each face."""


class Weights(NamedTuple):
    """Matrix W for a sample of the tracks, person by person. NaN where nothing was measured."""

    tracks: list[Track]
    values: Floats


@dataclass(kw_only=True)
class Grouping(Result):
    kind = "group"

    proximity: str
    solver: str
    radius: float
    cost: float | None
    people: list[Person] = field(repr=False)
    codebook: list[Area] = field(repr=False)
    weights: Weights = field(repr=False)
    poor: set[Track] = field(repr=False)
    """Tracks with no face that can be trusted."""
    gallery: str | None = None
    """The folder that the people's names come from."""

    def label(self, number: int) -> str:
        """What to call the person at this place, from 1. A number would contradict a folder's."""
        return self.people[number - 1].name or ("no folder" if self.gallery else f"person {number}")

    def _fields(self) -> dict[str, Any]:
        tracks = [track for person in self.people for track in person.tracks]
        faces = sum(track.length for track in tracks)
        return {
            "proximity": self.proximity,
            "solver": self.solver,
            "radius": self.radius,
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
                }
                for track in person.tracks
            ],
        }


def _area_fields(area: Area) -> dict[str, Any]:
    return {
        "prototype": face_fields(area.faces[0]),
        "faces": len(area.faces),
        "tracks": list(dict.fromkeys(track.id for track in area.tracks)),
    }
