"""The frugal strategy with no guide, for a provider that compares many faces in one call."""

from __future__ import annotations

from owca_plugin.face import Face
from owca_plugin.oracle.requests import Asking, compare
from owca_plugin.selection.decisions import Decisions
from owca_plugin.selection.result import Member

_RECENT_FACES = 32


class Sweeps:
    """Compares one kept face after another with all of a block's faces that are still open."""

    def __init__(self, threshold: float, remember: float) -> None:
        self._threshold, self._remember = threshold, int(min(remember, _RECENT_FACES))
        self._recent: list[Face] = []
        self.forgotten = 0
        """Always 0: it never looks further back than the last few faces, whatever it may hold."""

    def decide(self, decisions: Decisions, faces: list[Face]) -> Asking[None]:
        block, open_faces = decisions.block, list(faces)
        useful: list[Face] = []
        for kept in self._recent:
            # Half of the bound is saved for the faces that this block keeps.
            if block.remaining - len(open_faces) < block.ledger.bound / 2:
                break
            if (yield from self._sweep(decisions, kept, open_faces)):
                useful.append(kept)
        while open_faces:
            kept = open_faces.pop(0)
            yield from self._sweep(decisions, kept, open_faces)
            decisions.placed[kept] = Member(kept)
            useful.append(kept)
        latest = dict.fromkeys([*reversed(useful), *self._recent])
        self._recent = [face for face in latest if decisions.block.sees(face)][: self._remember]

    def _sweep(self, decisions: Decisions, kept: Face, open_faces: list[Face]) -> Asking[bool]:
        """Take the faces that match out of `open_faces`, and return whether there were any."""
        pairs = [(face, kept) for face in open_faces[: decisions.block.remaining]]
        distances = yield from compare(decisions.block, pairs)
        for (face, _), distance in zip(pairs, distances, strict=True):
            if distance <= self._threshold:
                decisions.placed[face] = Member(face, kept, distance)
        open_faces[:] = [
            f for f in open_faces if f not in decisions.placed and decisions.block.sees(f)
        ]
        return any(distance <= self._threshold for distance in distances)
