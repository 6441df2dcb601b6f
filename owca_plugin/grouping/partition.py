"""Tracks in groups, which never join two tracks that were seen side by side."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

Apart: TypeAlias = Mapping[int, set[int]]
"""For each track, those that must be in other groups."""


class Partition:
    def __init__(self, tracks: Iterable[int], apart: Apart) -> None:
        self.label = {track: track for track in tracks}
        self.members = {track: [track] for track in self.label}
        self._apart = apart
        self._unused_label = -1

    @property
    def groups(self) -> list[list[int]]:
        return list(self.members.values())

    def group_of(self, track: int) -> list[int]:
        return self.members[self.label[track]]

    def admits(self, label: int, tracks: Sequence[int]) -> bool:
        others = (other for track in tracks for other in self._apart.get(track, ()))
        return not self._apart or all(self.label.get(other) != label for other in others)

    def can_merge(self, a: int, b: int) -> bool:
        """Whether two tracks are in different groups that may become one."""
        if len(self.group_of(a)) < len(self.group_of(b)):
            a, b = b, a
        return self.label[a] != self.label[b] and self.admits(self.label[a], self.group_of(b))

    def merge(self, a: int, b: int) -> None:
        if len(self.group_of(a)) < len(self.group_of(b)):
            a, b = b, a
        moved = self.members.pop(self.label[b])
        self.group_of(a).extend(moved)
        self.label.update(dict.fromkeys(moved, self.label[a]))

    def move(self, track: int, label: int | None) -> None:
        """To another group, or to a new one of its own."""
        if track in self.label:
            self.group_of(track).remove(track)
            if not self.group_of(track):
                del self.members[self.label[track]]
        if label is None:
            label, self._unused_label = self._unused_label, self._unused_label - 1
        self.label[track] = label
        self.members.setdefault(label, []).append(track)
