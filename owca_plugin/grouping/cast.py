"""The tracks of one grouping, numbered, with what every method needs to know of them."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from owca_plugin.face import Face, Track
from owca_plugin.grouping.partition import Apart
from owca_plugin.oracle.block import Block


@dataclass
class Cast:
    tracks: list[Track] = field(default_factory=list)
    faces: list[list[Face]] = field(default_factory=list)
    """Each track's trusted faces, best first. If it has none, its poor ones."""
    trusted: list[int] = field(default_factory=list)
    blocks: list[list[tuple[Block, int]]] = field(default_factory=list)
    """Each track's blocks, with the number of slots in each that come after the track."""

    @property
    def last_block(self) -> Block:
        return self.blocks[-1][-1][0]

    def add(
        self, track: Track, faces: list[Face], blocks: list[tuple[Block, int]], *, trusted: bool
    ) -> None:
        if trusted:
            self.trusted.append(len(self.tracks))
        if len(faces) > 1:
            # Among equals the middle one leads: a track's ends are its least typical faces.
            order = sorted(
                range(len(faces)), key=lambda i: (-faces[i].quality, abs(i - len(faces) // 2))
            )
            faces = [faces[i] for i in order]
        self.tracks.append(track)
        self.faces.append(faces)
        self.blocks.append(blocks)

    def seen_together(self) -> Apart:
        number = {track: place for place, track in enumerate(self.tracks)}
        apart = defaultdict(set)
        for track, place in number.items():
            for other in (number[seen] for seen in track.seen_with if seen in number):
                apart[place].add(other)
                apart[other].add(place)
        return dict(apart)
