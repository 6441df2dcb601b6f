"""What the results of all jobs share: settings, costs, and the JSON document."""

from __future__ import annotations

import io
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import IO, Any, ClassVar, NamedTuple

import numpy as np
import orjson

from owca_plugin.face import Face, Ints, Skipped
from owca_plugin.oracle.ledger import Ledger

FORMAT = 1


class FaceRow(NamedTuple):
    """A face, and what a result says about it."""

    face: Face
    values: dict[str, Any]


class Tabular(ABC):
    """A result that can be a table with one row for each face."""

    kind: ClassVar[str]

    def rows(self) -> list[dict[str, Any]]:
        """One dict of plain values for each face, as `pandas.DataFrame` takes them."""
        return [{**_face_columns(face), **values} for face, values in self.face_rows()]

    @abstractmethod
    def face_rows(self) -> Iterator[FaceRow]:
        """Each face, with the columns that this kind of result adds."""


@dataclass(kw_only=True)
class Result(Tabular):
    """What every run returns: its settings, what it left out, and what it cost."""

    provider: str
    guide: str | None
    """What ranked the candidates for free. It may be the provider itself."""
    threshold: float
    block_size: int
    agreement: float | None = None
    """The share of the matches that the provider would confirm, if not all had to be checked."""
    blocks: list[Ledger] = field(repr=False)
    faces: list[Face] = field(repr=False)
    """The inputs' faces, in their order."""
    skipped: list[Skipped] = field(repr=False)
    ignored: int = 0
    """Files and folders that aren't pictures or videos, and weren't read."""
    stopped: str | None = None
    """Why the run stopped asking, if a cap made it."""

    @property
    def partial(self) -> bool:
        return self.stopped is not None

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger.total(self.blocks)

    def to_dict(self) -> dict[str, Any]:
        """The JSON document, as plain values."""
        document = io.BytesIO()
        self.write_json(document)
        values: dict[str, Any] = orjson.loads(document.getbuffer())
        return values

    def write_json(self, stream: IO[bytes]) -> None:
        """Write the JSON document, a line for each cluster or person, without building it first."""
        fields = {
            "format": FORMAT,
            "kind": self.kind,
            "provider": self.provider,
            "guide": self.guide,
            "threshold": self.threshold,
            "block_size": self.block_size,
            "agreement": self.agreement,
            "partial": self.partial,
            **self._fields(),
            "skipped": (entry._asdict() for entry in self.skipped),
            "ignored": self.ignored,
            "ledger": {**self.ledger.to_dict(), "blocks": [b.to_dict() for b in self.blocks]},
        }
        for index, (name, value) in enumerate(fields.items()):
            stream.write(b'%s"%s": ' % (b",\n " if index else b"{", name.encode()))
            if isinstance(value, Iterator):
                stream.write(b"[")
                for count, item in enumerate(value):
                    stream.write((b",\n  " if count else b"\n  ") + orjson.dumps(item))
                stream.write(b"]")
            else:
                stream.write(orjson.dumps(value))
        stream.write(b"}\n")

    def _labels(self, groups: Iterable[Iterable[Face]]) -> Ints:
        """For each of `faces`, the index of the group that has it, or -1 if none has."""
        indices = {face: index for index, faces in enumerate(groups) for face in faces}
        return np.fromiter((indices.get(face, -1) for face in self.faces), int, len(self.faces))

    @abstractmethod
    def _fields(self) -> dict[str, Any]:
        """This kind's own fields. An iterator is written as a list."""


def face_fields(face: Face) -> dict[str, Any]:
    return {"id": face.id, "source": face.source, "box": face.box, "time": face.time}


def _face_columns(face: Face) -> dict[str, Any]:
    edges = zip(("left", "top", "right", "bottom"), face.box or (None,) * 4, strict=True)
    return {"id": face.id, "source": face.source, **dict(edges), "time": face.time}
