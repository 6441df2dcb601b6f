"""What `identify` and `audit` return."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from owca_plugin.face import Face, Skipped, Track
from owca_plugin.result import FaceRow, Result, face_fields


@dataclass(frozen=True, slots=True)
class Match:
    """Who one face or track is: a person of the gallery, a stranger, or undecided."""

    face: Face
    """The face that was looked up. Of a track, the one that matched, or else its best."""
    name: str | None = None
    """None for a stranger, and if it is undecided."""
    distance: float | None = None
    """The provider's distance to `enrolled`. Without a name, the smallest that it measured."""
    enrolled: Face | None = field(default=None, repr=False)
    """The gallery's face that the name rests on."""
    reason: str | None = None
    """Why it is undecided."""
    track: Track | None = field(default=None, repr=False)
    stopped: bool = field(default=False, repr=False)
    """True if it is undecided for want of the provider's answer, as when a cap is spent."""

    @property
    def checked(self) -> bool | None:
        """Whether the provider checked the name. Only `agreement` gives a name unchecked.

        It is None if there is no name.
        """
        return None if self.name is None else self.distance is not None

    @property
    def undecided(self) -> bool:
        """True if it may be anyone, such as when the face is poor or a cap is spent."""
        return self.reason is not None

    def to_dict(self) -> dict[str, Any]:
        """Its entry in the JSON document."""
        return {**face_fields(self.face), **self.columns()}

    def columns(self) -> dict[str, Any]:
        """What it says about its face, as plain values."""
        return {
            "name": self.name,
            "distance": None if self.distance is None else round(self.distance, 6),
            "checked": self.checked,
            "undecided": self.undecided,
            "reason": self.reason,
            "enrolled": self.enrolled.id if self.enrolled else None,
            "start": self.track.start if self.track else None,
            "end": self.track.end if self.track else None,
        }


@dataclass(kw_only=True)
class GalleryResult(Result):
    """What the results about a gallery share."""

    gallery_people: int
    gallery_faces: int
    exhaustive_calls: int
    """The calls that comparing with every face would take. For a free provider, the pairs."""

    def _gallery_counts(self) -> dict[str, int]:
        names = ("gallery_people", "gallery_faces", "exhaustive_calls")
        return {name: getattr(self, name) for name in names}


@dataclass(kw_only=True)
class Identification(GalleryResult):
    """A `Match` for each face of a photo, each track of a video and each row of a table."""

    kind = "identify"

    matches: list[Match] = field(repr=False)
    not_enrolled: list[Skipped] = field(repr=False)
    """The gallery's pictures that couldn't be used, and why."""
    gallery: str | None = None
    """The folder that the names come from, if they come from one."""

    @property
    def counts(self) -> dict[str, int]:
        kinds = Counter((match.name is not None, match.undecided) for match in self.matches)
        return {
            "faces": len(self.matches),
            "named": kinds[True, False],
            "strangers": kinds[False, False],
            "undecided": kinds[False, True],
            **self._gallery_counts(),
        }

    def by_name(self) -> dict[str, list[Match]]:
        """The matches of each person who was seen, the most seen first."""
        people: dict[str, list[Match]] = {}
        for match in self.matches:
            if match.name is not None:
                people.setdefault(match.name, []).append(match)
        return dict(sorted(people.items(), key=lambda person: -len(person[1])))

    def face_rows(self) -> Iterator[FaceRow]:
        return (FaceRow(match.face, match.columns()) for match in self.matches)

    def _fields(self) -> dict[str, Any]:
        return {
            "counts": self.counts,
            "faces": (match.to_dict() for match in self.matches),
            "not_enrolled": (entry._asdict() for entry in self.not_enrolled),
        }


@dataclass(frozen=True, slots=True)
class Misfiled:
    """A picture that doesn't show the person whose folder it is in."""

    face: Face
    name: str
    """The folder that it is in."""
    usual: Face = field(repr=False)
    """The nearest of the faces that the folder usually shows."""
    distance: float
    """The provider's distance to `usual`."""
    likely: str | None = None
    """The person whom it matches, if there is one."""
    likely_face: Face | None = field(default=None, repr=False)
    likely_distance: float | None = None

    def to_dict(self) -> dict[str, Any]:
        return {
            **face_fields(self.face),
            "name": self.name,
            "distance": round(self.distance, 6),
            "likely": self.likely,
            "likely_distance": self.likely_distance and round(self.likely_distance, 6),
        }


@dataclass(frozen=True, slots=True)
class SamePerson:
    """Two folders that show one person, with a face of each and the provider's distance."""

    names: tuple[str, str]
    faces: tuple[Face, Face] = field(repr=False)
    distance: float


@dataclass(kw_only=True)
class Audit(GalleryResult):
    """What is wrong in a gallery. Each finding rests on distances that the provider measured."""

    kind = "audit"

    names: list[str] = field(repr=False)
    """The people who have a usable picture."""
    owners: dict[Face, str] = field(repr=False)
    """Each face that was checked, with the folder that it is in."""
    misfiled: list[Misfiled]
    same_person: list[SamePerson]
    mixed: dict[str, list[Face]]
    """Folders that show several people equally often, with a face of each."""
    undecided: list[Face]
    """Faces whose check couldn't be finished."""

    @property
    def counts(self) -> dict[str, int]:
        lists = ("misfiled", "same_person", "mixed", "undecided")
        return {**{name: len(getattr(self, name)) for name in lists}, **self._gallery_counts()}

    def face_rows(self) -> Iterator[FaceRow]:
        findings = dict.fromkeys(self.undecided, "undecided")
        findings |= {face: "mixed" for faces in self.mixed.values() for face in faces}
        misfiled = {entry.face: entry for entry in self.misfiled}
        pairs = (order for pair in self.same_person for order in (pair.names, pair.names[::-1]))
        same_as = dict(pairs)
        for face, name in self.owners.items():
            entry = misfiled.get(face)
            values = {
                "name": name,
                "finding": "misfiled" if entry else findings.get(face),
                "likely": entry.likely if entry else None,
                "distance": entry.likely_distance if entry else None,
                "same_as": same_as.get(name),
            }
            yield FaceRow(face, values)

    def _fields(self) -> dict[str, Any]:
        return {
            "counts": self.counts,
            "misfiled": (entry.to_dict() for entry in self.misfiled),
            "same_person": (entry.names for entry in self.same_person),
            "mixed": list(self.mixed),
            "undecided": [face.id for face in self.undecided],
        }
