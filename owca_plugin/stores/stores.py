"""Decides which shelf each component gets, from the cache, recording and replay settings."""

from __future__ import annotations

import threading
import weakref
from pathlib import Path

from owca_plugin.errors import UsageError
from owca_plugin.plugins.contracts import Comparer, Component, Provider
from owca_plugin.stores.cache import Cache
from owca_plugin.stores.recording import Recording, RecordingShelf, ReplayShelf
from owca_plugin.stores.shelf import MemoryShelf, NoShelf, Shelf


class Stores:
    def __init__(
        self, cache: Path | None = None, record: Path | None = None, replay: Path | None = None
    ) -> None:
        if record and replay:
            raise UsageError("a run can record or replay, but not both")
        self.replay = Recording.read(replay) if replay else None
        self.recording = Recording.start(record) if record else None
        self.cache = Cache(cache) if cache and not replay else None
        self._shelves: dict[Component, Shelf] = {}
        self._lock = threading.Lock()
        # For callers who never close their oracle.
        self._save_at_exit = self.recording and weakref.finalize(self, self.recording.save)

    def shelf(self, component: Component, *, recorded: bool = True) -> Shelf:
        """The same shelf each time, whichever thread asks first."""
        with self._lock:
            if component not in self._shelves:
                self._shelves[component] = self._new_shelf(component, recorded)
            return self._shelves[component]

    def _new_shelf(self, component: Component, recorded: bool) -> Shelf:
        if self.replay:
            return ReplayShelf(self.replay, component.label)
        paid = isinstance(component, Provider) and not component.free
        fingerprint = component.fingerprint()
        shelf: Shelf | None = None
        if self.cache and fingerprint:
            shelf = self.cache.shelf(fingerprint, paid=paid)
        shelf = shelf or (MemoryShelf() if paid or isinstance(component, Comparer) else NoShelf())
        if self.recording and recorded:
            return RecordingShelf(self.recording, component.label, fingerprint, shelf)
        return shelf

    def rankings(self, guide: Component) -> Shelf | None:
        """Where a guide's verdicts go, so that a recording needs none of its embeddings."""
        label = f"{guide.label} rankings"
        if self.replay:
            return ReplayShelf(self.replay, label)
        if self.recording:
            return RecordingShelf(self.recording, label, guide.fingerprint(), NoShelf())
        return None

    def refuse_if_replaying(self, what: str) -> None:
        if self.replay:
            raise self.replay.missing(what)

    def save(self) -> None:
        if self.recording:
            self.recording.save()

    def close(self) -> None:
        if self._save_at_exit:
            self._save_at_exit()
        if self.cache:
            self.cache.close()
