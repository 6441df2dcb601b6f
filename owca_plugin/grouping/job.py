"""One grouping within a run: its tracks get their places, and then its people are found."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from dataclasses import replace

from owca_plugin.errors import UsageError
from owca_plugin.face import Face, Track
from owca_plugin.grouping.finder import PeopleFinder
from owca_plugin.grouping.result import Found
from owca_plugin.grouping.settings import Settings
from owca_plugin.grouping.tracks import Entry, NumberedTracks
from owca_plugin.oracle.eq5_bound import Block
from owca_plugin.run import Run

logger = logging.getLogger(__name__)


class GroupingJob:
    """It may take more tracks after `find`, and be asked again under the same blocks.

    Args:
        threshold: The provider's: the one that the user gave, or else its default.
        is_measured: Whether that default was measured on the provider's own model.
    """

    def __init__(self, run: Run, settings: Settings, threshold: float, *, is_measured: bool):
        self._run, self._settings = run, settings
        self._threshold, self._is_measured = threshold, is_measured
        self._blocks: list[Block] = []
        self._numbered: NumberedTracks | None = None
        self._finder: PeopleFinder | None = None
        self._names: set[str] = set()
        self._tracks = self._filled = 0

    def fresh(self, **changes: object) -> GroupingJob:
        """Another grouping in the same run, with these settings changed."""
        settings = replace(self._settings, **changes)  # type: ignore[arg-type]
        return GroupingJob(self._run, settings, self._threshold, is_measured=self._is_measured)

    def add_known(self, name: str, own: list[Face | Track]) -> None:
        """A face only stands for the person, and a track is an input that is known to be theirs."""
        self._names.add(name)
        faces = [each for each in own if isinstance(each, Face)]
        if faces:
            entries = [Entry(Track(f.id, f.source, [f]), -1, name, is_enrolled=True) for f in faces]
            if self._run.traits(faces[0]).pays_to_rank:
                self._place(entries)
            else:
                self._run.known_faces += len(faces)
                self._numbered_for(faces[0]).waiting += entries
        self.add((each for each in own if isinstance(each, Track)), name)

    def add(self, tracks: Iterable[Track], name: str | None = None) -> None:
        if entries := [Entry(track, -1, name) for track in tracks]:
            self._tracks += len(entries)
            self._place(entries)

    def find(self) -> Found:
        settings, people = self._settings, self._settings.people
        if people and 0 < self._tracks < people - len(self._names):
            raise UsageError(f"{self._tracks} tracks can't be {people} people")
        if not (self._tracks and self._numbered):
            return Found(self._threshold, settings.radius or 0.0, None, None)
        self._finder = self._finder or PeopleFinder(
            self._numbered, settings, self._threshold, is_measured=self._is_measured
        )
        found = self._run.drive(self._finder.find())
        if people and len(found.people) > people and not self._run.stopped:
            logger.warning("these tracks can't be fewer than %d people", len(found.people))
        return found

    def _place(self, entries: list[Entry]) -> None:
        """A track fills one place of a block. With no guide, each of its faces does."""
        numbered = self._numbered_for(entries[0].track.faces[0])
        items: list[Face | Track] = []
        for entry in entries:
            entry.position = self._filled + len(items)
            items += [entry.track] if numbered.traits.guide else entry.track.faces
        self._filled += len(items)
        self._run.place(items, self._blocks)
        numbered.waiting += entries

    def _numbered_for(self, first: Face) -> NumberedTracks:
        if self._numbered is None:
            self._numbered = NumberedTracks(
                self._run.free_block(first), self._blocks, self._settings
            )
        return self._numbered
