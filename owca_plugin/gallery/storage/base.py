"""What a `Gallery` asks of the place that keeps its faces."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from owca_plugin.face import Box, Face, digest


@dataclass(frozen=True, slots=True)
class Entry:
    """One face of a gallery. The face's `source` is the key of its photo."""

    face: Face
    name: str | None = None
    picture: str = ""
    """For a face without a name, the hash of its photo's pixels."""
    id: str = field(init=False, compare=False)
    """The same on every machine, and in every run, so that a recording can hold it."""

    def __post_init__(self) -> None:
        text = ascii((self.key, self.face.key, self.name))
        object.__setattr__(self, "id", digest(text.encode()))

    @classmethod
    def named(cls, name: str, face: Face) -> Entry:
        """With a key like that of a file in the person's folder."""
        key = f"{name}/{face.key[:16]}"
        return cls(replace(face, id=key, source=key), name)

    @property
    def key(self) -> str:
        return self.face.source

    def is_among(self, erased: Sequence[Box | None]) -> bool:
        """Whether it is one of these faces of its photo, even if a new detector moved its box."""
        if not (box := self.face.box):
            return bool(erased)
        x, y = (box[0] + box[2]) / 2, (box[1] + box[3]) / 2
        return any(not at or (at[0] <= x <= at[2] and at[1] <= y <= at[3]) for at in erased)


class Changes(NamedTuple):
    """What happened to a gallery. The removals came first."""

    removed: list[str]
    unnamed: list[str]
    """Only the ids of the new faces without a name, since there may be very many."""
    named: list[Entry]


class Storage(ABC):
    """One `Gallery`'s faces. Each change is made whole or not at all, and from any thread."""

    @abstractmethod
    def changes(self) -> Changes:
        """What anybody has changed since the last call. Only one thread may ask at a time."""

    @abstractmethod
    def get(self, ids: Sequence[str]) -> dict[str, Entry]:
        """Those of these entries that still exist."""

    @abstractmethod
    def with_key(self, key: str) -> list[Entry]:
        """The entries of one photo."""

    @abstractmethod
    def enrol(self, name: str, face: Face, picture: Any) -> Face:
        """Add a face of this picture under a name, and return it with its key."""

    @abstractmethod
    def put_photo(self, key: str, entries: Sequence[Entry]) -> list[Entry]:
        """Replace this key's unnamed faces, and return those of them that weren't once erased."""

    @abstractmethod
    def erase_unnamed(self, entries: Sequence[Entry]) -> None:
        """Erase these faces, and note their boxes so that `put_photo` never brings them back."""

    @abstractmethod
    def remove_person(self, name: str) -> list[Path]:
        """Erase the faces that have this name, and return any files of theirs that are left."""

    @abstractmethod
    def remove_photo(self, key: str) -> None:
        """Erase this key's faces, and the notes of those that were erased from it."""

    @abstractmethod
    def clear(self) -> None:
        """Erase everything."""

    def keep_embeddings(self, entries: Sequence[Entry]) -> None:  # noqa: B027
        """Save the vectors that these entries have been given since `get`, as by a new model."""
