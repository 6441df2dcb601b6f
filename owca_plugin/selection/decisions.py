"""What has been decided about one block, and the strategies that decide it."""

from __future__ import annotations

from dataclasses import replace
from typing import Protocol

from owca_plugin.face import Face
from owca_plugin.oracle.eq5_bound import Block
from owca_plugin.oracle.requests import Asking, Embed, Embedded
from owca_plugin.selection.result import Member


class Decisions:
    """What a strategy has decided about the faces of one block."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self.placed: dict[Face, Member] = {}

    @property
    def members(self) -> list[Member]:
        """The faces that the provider can see. One that nothing stands for is kept."""
        block = self.block
        members = [self.placed.get(f) or Member(f) for f in block.faces if block.sees(f)]
        if not (stopped := block.unanswered.stopped):
            return members
        return [
            replace(member, undecided=not member.behind and member.face in stopped)
            for member in members
        ]

    def sound_faces(self) -> Asking[list[Face]]:
        """The faces that are left to decide, once the poor ones are kept alone."""
        embedded: Embedded = yield Embed(self.block, self.block.faces)
        self.placed |= {face: Member(face, poor=True) for face in embedded.poor}
        return embedded.sound


class Strategy(Protocol):
    """Decides the blocks of one stream or collection, one after another."""

    @property
    def forgotten(self) -> int:
        """How many kept faces it had no room to remember."""

    def decide(self, decisions: Decisions, faces: list[Face]) -> Asking[None]: ...
