"""The tracks of one grouping, numbered, with what every method needs to know of them."""

from __future__ import annotations

from collections import defaultdict

from owca_plugin.blocks import Block
from owca_plugin.errors import BudgetSpent
from owca_plugin.face import Face, Skipped, Track
from owca_plugin.grouping.driven import Driven
from owca_plugin.grouping.partition import Apart
from owca_plugin.grouping.settings import Settings

_FEWEST_FAINT_FACES = 3


class Cast:
    def __init__(self, tracks: list[Track], oracle: Driven, settings: Settings) -> None:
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
        for track, share in self._cut(tracks, oracle, settings.block_size).items():
            self._add(track, list(share.items()), oracle)
        self.apart = {} if settings.mirrors else self._seen_together()

    def _cut(self, tracks: list[Track], oracle: Driven, size: int) -> dict[Track, dict[Block, int]]:
        """Blocks of B tracks, or of B faces without a guide."""
        slots = [(track, track.faces) for track in tracks]
        if not tracks:
            return {}
        terms = oracle.terms(tracks[0].faces[0], size)
        if not terms.guide:
            slots = [(track, [face]) for track in tracks for face in track.faces]
        shares: dict[Track, dict[Block, int]] = {track: {} for track in tracks}
        for start in range(0, len(slots), size):
            part = slots[start : start + size]
            block = Block(terms)
            block.admit([face for _, own in part for face in own], len(part))
            self.blocks.append(block)
            for place, (track, _) in enumerate(part, 1):
                shares[track][block] = len(part) - place
            try:
                if not self.stopped:
                    oracle.embed(block)
            except BudgetSpent as spent:
                self.stopped = str(spent)
        return shares

    def _add(self, track: Track, share: list[tuple[Block, int]], oracle: Driven) -> None:
        faceless = oracle.faceless
        faces = [face for face in track.faces if face.key not in faceless]
        if not faces:
            self.skipped.append(Skipped(track.id, faceless[track.faces[0].key]))
            return
        if trusted := [face for face in faces if face not in oracle.poor]:
            self.trusted.append(len(self.tracks))
        elif len(faces) >= _FEWEST_FAINT_FACES and not any(face.poor for face in faces):
            self.faint.append(len(self.tracks))
        self.tracks.append(track)
        self.faces.append(_best_first(trusted or faces))
        self.shares.append(share)

    def _seen_together(self) -> Apart:
        scenes = defaultdict(set)
        apart: dict[int, set[int]] = defaultdict(set)
        for place, track in enumerate(self.tracks):
            for mark in track.scenes:
                scenes[mark].add(place)
        for places in scenes.values():
            for place in places:
                apart[place] |= places - {place}
        return dict(apart)


def _best_first(faces: list[Face]) -> list[Face]:
    """Among equals the middle one leads: a track's ends are its least typical faces."""
    order = sorted(range(len(faces)), key=lambda i: (-faces[i].quality, abs(i - len(faces) // 2)))
    return [faces[i] for i in order]
