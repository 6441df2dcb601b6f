"""What has been decided about one block, and the strategies that decide it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Protocol

from owca_plugin.face import Face
from owca_plugin.oracle.eq5_bound import Block, Pair
from owca_plugin.oracle.requests import Asking, Compare, Embed, Embedded, Faceless
from owca_plugin.selection.result import Member


class Decisions:
    """A strategy notes each decision here at once, since a cap may stop it at any round."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self.placed: dict[Face, Member] = {}
        self.unseen: dict[str, str] = {}
        """The keys of the faces that the provider can't see, with the reason."""

    @property
    def members(self) -> list[Member]:
        """Every face of the block. One that wasn't reached is kept, as undecided."""
        return [
            self.placed.get(face) or Member(face, poor=face.poor, undecided=not face.poor)
            for face in self.block.faces
        ]

    def sees(self, face: Face) -> bool:
        return face.key not in self.unseen

    def sound_faces(self) -> Asking[list[Face]]:
        """The faces that are left to decide, once the poor ones are kept alone."""
        embedded: Embedded = yield Embed(self.block, self.block.faces)
        self.placed |= {face: Member(face, poor=True) for face in embedded.poor}
        for answer in embedded.faceless:
            self._note(answer)
        return embedded.sound

    def compare(self, pairs: Sequence[Pair]) -> Asking[list[float]]:
        """A pair with a face that the provider can't see is infinitely far apart."""
        answers = (yield Compare(self.block, pairs)) if pairs else []
        return [self._note(each) if isinstance(each, Faceless) else each for each in answers]

    def _note(self, answer: Faceless) -> float:
        self.unseen |= {face.key: answer.reason for face in answer.faces}
        return math.inf


class Strategy(Protocol):
    """Decides the blocks of one stream or collection, one after another."""

    @property
    def forgotten(self) -> int:
        """How many kept faces it had no room to remember."""

    def decide(self, decisions: Decisions, faces: list[Face]) -> Asking[None]: ...
