"""The tracks of one grouping, numbered, with what every method needs to know of them."""

from __future__ import annotations

from collections import defaultdict

from owca_plugin.errors import BudgetSpent
from owca_plugin.face import Face, Skipped, Track
from owca_plugin.grouping.partition import Apart
from owca_plugin.grouping.settings import Settings
from owca_plugin.oracle.block import Block
from owca_plugin.oracle.guide import Guide
from owca_plugin.oracle.oracle import Oracle

_FEWEST_FAINT_FACES = 3


class Cast:
    def __init__(
        self, tracks: list[Track], oracle: Oracle, guide: Guide | None, settings: Settings
    ) -> None:
        self.tracks: list[Track] = []
        self.faces: list[list[Face]] = []
        """Each track's trusted faces, best first. If it has none, its poor ones."""
        self.trusted: list[int] = []
        self.faint: list[int] = []
        """Tracks of large, sharp faces whose vectors aren't trusted, such as far-turned heads."""
        self.blocks: list[Block] = []
        self.shares: list[list[tuple[Block, int]]] = []
        """Each track's blocks, with the number of slots in each that come after the track."""
        self.skipped: list[Skipped] = []
        self.stopped: str | None = None
        for track, share in self._cut(tracks, oracle, guide, settings.block_size).items():
            self._add(track, list(share.items()), oracle)
        self.apart = {} if settings.mirrors else self._seen_together()

    def _cut(
        self, tracks: list[Track], oracle: Oracle, guide: Guide | None, size: int
    ) -> dict[Track, dict[Block, int]]:
        """Blocks of B tracks, or of B faces without a guide."""
        slots = [(track, track.faces) for track in tracks]
        if not guide:
            slots = [(track, [face]) for track in tracks for face in track.faces]
        shares: dict[Track, dict[Block, int]] = {track: {} for track in tracks}
        for start in range(0, len(slots), size):
            part = slots[start : start + size]
            block = oracle.block([face for _, own in part for face in own], size, slots=len(part))
            self.blocks.append(block)
            for place, (track, _) in enumerate(part, 1):
                shares[track][block] = len(part) - place
            try:
                if guide and not self.stopped:
                    guide.admit(block)
            except BudgetSpent as spent:
                self.stopped = str(spent)
        return shares

    def _add(self, track: Track, share: list[tuple[Block, int]], oracle: Oracle) -> None:
        faceless = share[0][0].faceless
        faces = [face for face in track.faces if face.key not in faceless]
        if not faces:
            self.skipped.append(Skipped(track.id, faceless[track.faces[0].key]))
            return
        if trusted := [face for face in faces if not oracle.is_poor(face)]:
            self.trusted.append(len(self.tracks))
        elif len(faces) >= _FEWEST_FAINT_FACES and not any(face.poor for face in faces):
            self.faint.append(len(self.tracks))
        self.tracks.append(track)
        self.faces.append(_best_first(trusted or faces))
        self.shares.append(share)

    def _seen_together(self) -> Apart:
        number = {track: place for place, track in enumerate(self.tracks)}
        apart = defaultdict(set)
        for track, place in number.items():
            for other in (number[seen] for seen in track.seen_with if seen in number):
                apart[place].add(other)
                apart[other].add(place)
        return dict(apart)


def _best_first(faces: list[Face]) -> list[Face]:
    """Among equals the middle one leads: a track's ends are its least typical faces."""
    order = sorted(range(len(faces)), key=lambda i: (-faces[i].quality, abs(i - len(faces) // 2)))
    return [faces[i] for i in order]
