"""The tracks of one grouping, numbered, with their faces and the blocks that pay for them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from owca_plugin.face import Face, Ints, Skipped, Track, digest
from owca_plugin.grouping.prototypes import TrackVectors
from owca_plugin.grouping.settings import Constraints, Settings
from owca_plugin.guide.vectors import Space
from owca_plugin.oracle.eq5_bound import Block, eq5_bound
from owca_plugin.oracle.requests import Asking, Embed, Embedded, Rank

_FEW_FACES = 3
"""So many stand for a track with a paid embedder, and show a poor track's person well enough."""
_KNOWN = object()
"""A mark that all known people share, so that no two of them are ever joined."""


@dataclass(slots=True)
class Entry:
    """A track, or one enrolled face of a known person."""

    track: Track
    position: int
    """The first place that it fills, counted through all the blocks, or -1 if it fills none."""
    name: str | None = None
    is_enrolled: bool = False
    """Whether it only stands for a known person, and is no part of the result."""
    is_poor: bool = False
    is_settled: bool = False
    """Whether it has its number, or is known to stay alone."""


class NumberedTracks:
    """Tracks wait here until the guide has seen them. Then they get a number, or stay alone."""

    def __init__(self, free_block: Block, blocks: Sequence[Block], settings: Settings) -> None:
        """`blocks` grows as the run gives more tracks their places."""
        self.waiting: list[Entry] = []
        self.alone: list[Entry] = []
        """Tracks too poor to be compared with any other."""
        self.entries: list[Entry] = []
        """The numbered tracks, known people first."""
        self.faces: list[Face] = []
        """Their faces, track after track. Each has its sound ones, best first, or else the poor."""
        self.firsts = [0]
        """The number of each track's first face, and then the number of faces."""
        self.owners = np.empty(0, int)
        """The track of each face."""
        self.faceless = free_block.unanswered.unusable
        """The keys of the faces that the provider can't see, with the reason."""
        self.free_block = free_block
        """It counts the free work on enrolled faces and on all tracks at once."""
        self._blocks, self.traits, self._settings = blocks, free_block.traits, settings

    def faces_of(self, track: int) -> range:
        return range(self.firsts[track], self.firsts[track + 1])

    def block_at(self, position: int) -> Block:
        return self.free_block if position < 0 else self._blocks[position // self.traits.block_size]

    def embed(self) -> Asking[None]:
        """Have the waiting tracks embedded, a block at a time, and number them.

        A track for which a cap allows no embedding goes on waiting.
        """
        for block, group in itertools.groupby(self.waiting, lambda e: self.block_at(e.position)):
            entries = [entry for entry in group if not entry.is_settled]
            shown = [self._shown(entry.track.faces) for entry in entries]
            asked = [face for faces in shown for face in faces]
            embedded: Embedded = yield Embed(block, asked)
            sound = set(embedded.sound) if len(embedded.sound) < len(asked) else None
            for entry, faces in zip(entries, shown, strict=True):
                if own := faces if sound is None else [face for face in faces if face in sound]:
                    self._number(entry, own)
                elif any(face in embedded.stopped for face in faces):
                    continue
                else:
                    yield from self._embed_more(entry, faces)
                entry.is_settled = True
        self.waiting = [entry for entry in self.waiting if not entry.is_settled]
        self.owners = np.repeat(np.arange(len(self.entries)), np.diff(self.firsts))

    def rank(
        self, topic: str, given: Iterable[Ints], compute: Callable[[TrackVectors], Any]
    ) -> Rank:
        """Free work on all the numbered tracks. The topic and `given` must settle its answer."""
        lengths = np.bincount(self.owners)
        arrays = digest(b" ".join(array.astype("<i8").tobytes() for array in [lengths, *given]))

        def on_tracks(space: Space) -> Any:
            return compute(TrackVectors(space.vectors(self.faces), lengths))

        return Rank(self.free_block, f"{topic} {arrays}", self.faces, on_tracks)

    def seen(self, faces: Iterable[Face]) -> list[Face]:
        return [face for face in faces if face.key not in self.faceless]

    def why_skipped(self, track: Track) -> Skipped:
        reasons = (self.faceless[face.key] for face in track.faces if face.key in self.faceless)
        return Skipped(track.id, next(reasons))

    def constraints(self) -> Constraints:
        names: dict[str, int] = {}
        marks: dict[Hashable, int] = {}
        starts, known, seen = np.arange(len(self.entries)), [], []
        for track, entry in enumerate(self.entries):
            if entry.name is not None:
                starts[track] = names.setdefault(entry.name, track)
                known.append(track)
                seen.append((track, marks.setdefault(_KNOWN, len(marks))))
            if entry.track.seen_with and not self._settings.mirrors:
                seen += [(track, marks.setdefault(m, len(marks))) for m in entry.track.seen_with]
        is_poor = np.array([entry.is_poor for entry in self.entries], bool)
        if (~is_poor).sum() < (self._settings.people or 0):
            is_poor[:] = False
        marked = np.array(seen, int).reshape(-1, 2).T
        sound, poor = np.flatnonzero(~is_poor), np.flatnonzero(is_poor)
        return Constraints(starts, sound, poor, np.array(known, int), *marked)

    def _shown(self, faces: list[Face]) -> list[Face]:
        """A paid embedder sees only the best face of each of a few stretches."""
        count = min(_FEW_FACES, eq5_bound(1, self.traits.block_size))
        if not self.traits.pays_to_rank or len(faces) <= count:
            return faces
        cuts = [len(faces) * n // count for n in range(count + 1)]
        return [best_first(faces[cuts[n] : cuts[n + 1]])[0] for n in range(count)]

    def _embed_more(self, entry: Entry, shown: list[Face]) -> Asking[None]:
        """Deal with a track that has shown no sound face."""
        block, faces = self.block_at(entry.position), self.seen(shown)
        if self.traits.pays_to_rank:
            room = eq5_bound(1, self.traits.block_size) - len(shown)
            others = [face for face in entry.track.faces if not face.poor and face not in shown]
            for face in best_first(others)[:room]:
                embedded = yield Embed(block, [face])
                if embedded.sound:
                    self._number(entry, [face])
                    return
        entry.is_poor = True
        if entry.name is not None:
            self.alone.append(entry)
            return
        if self._settings.people and self.traits.guide:
            # Every track must go somewhere, so here even a poor face needs its vector.
            embedded = yield Embed(block, [replace(face, poor=False) for face in faces])
            faces = [] if embedded.stopped else self.seen(faces)
        elif len(faces) < _FEW_FACES or any(face.poor for face in faces) or not self.traits.guide:
            faces = []  # only a track of large, sharp faces, such as a far-turned head, may join
        if faces:
            self._number(entry, faces)
        else:
            self.alone.append(entry)

    def _number(self, entry: Entry, faces: list[Face]) -> None:
        self.entries.append(entry)
        self.faces += faces if len(faces) == 1 else best_first(faces)
        self.firsts.append(len(self.faces))


def best_first(faces: Sequence[Face]) -> list[Face]:
    """Among equals the middle one leads: a track's ends are its least typical faces."""
    order = sorted(range(len(faces)), key=lambda i: (-faces[i].quality, abs(i - len(faces) // 2)))
    return [faces[i] for i in order]
