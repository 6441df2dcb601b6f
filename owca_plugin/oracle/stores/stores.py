"""Decides which shelf each component gets, from the cache, recording and replay settings."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from owca_plugin.errors import UsageError
from owca_plugin.forks import Lock
from owca_plugin.oracle.stores.answer_store import AnswerStore, MemoryStore, NoStore
from owca_plugin.oracle.stores.cache import Cache
from owca_plugin.oracle.stores.recording import Recording, RecordingStore, ReplayStore
from owca_plugin.plugins.contracts import Comparer, Component, Provider


class Recorder:
    """The recording that is being written or replayed, if any, and what has passed through it."""

    def __init__(self, record: Path | None, replay: Path | None) -> None:
        if record and replay:
            raise UsageError("a run can record or replay, but not both")
        self.replay = Recording.read(replay) if replay else None
        self.recording = Recording.start(record) if record else None
        self.is_on = bool(record or replay)
        self.paid_calls: list[list[str]] = []
        """The keys of each call that an empty cache would pay for, recorded or replayed alike."""
        self.shelves: dict[tuple[Component, bool], AnswerStore] = {}
        self._used: set[str] = set()
        self._lock = Lock()
        if self.recording:  # for callers who never close their oracle
            self._save_at_exit = weakref.finalize(self, self.recording.save)

    def note_call(self, provider: Provider, keys: list[str]) -> bool:
        """Note the answers that one call gives, and return whether any of them is new."""
        with self._lock:
            is_new = not self._used.issuperset(keys)
            self._used.update(keys)
            if is_new and not provider.free:
                self.paid_calls.append(keys)
        return is_new

    def notes(self, component: Component, subject: str) -> AnswerStore | None:
        """A shelf for what belongs in a recording but in no cache, such as a guide's rankings."""
        label = f"{component.label} {subject}"
        if self.replay:
            return ReplayStore(self.replay, label)
        if self.recording:
            return RecordingStore(self.recording, label, component.fingerprint(), NoStore())
        return None

    def refuse_if_replaying(self, what: str) -> None:
        if self.replay:
            raise self.replay.missing(what)

    def save(self) -> None:
        if self.recording:
            self.recording.save()

    def close(self) -> None:
        if self.recording:
            self._save_at_exit()


class Stores:
    """The cache and the tape of one oracle."""

    def __init__(
        self, cache: Path | None = None, record: Path | None = None, replay: Path | None = None
    ) -> None:
        self.tape = Recorder(record, replay)
        self._cache = Cache(cache) if cache else None
        self._lock = Lock()

    @property
    def cache(self) -> Cache | None:
        """A replay never touches the cache."""
        return None if self.tape.replay else self._cache

    @property
    def cache_folder(self) -> Path | None:
        """Where the cache is, even in a replay."""
        return self._cache.folder if self._cache else None

    def shelf(
        self, component: Component, *, on_disk: bool = True, recorded: bool = True
    ) -> AnswerStore:
        """The same shelf each time. Without `on_disk`, the cache is neither read nor written."""
        shelves = self.tape.shelves
        if (component, on_disk) not in shelves:
            with self._lock:
                if (component, on_disk) not in shelves:
                    shelves[component, on_disk] = self._new_shelf(component, on_disk, recorded)
        return shelves[component, on_disk]

    @contextmanager
    def playing(self, tape: Recorder) -> Iterator[None]:
        """Record or replay for a while, as a test does with an oracle that was made before it."""
        before, self.tape = self.tape, tape
        try:
            yield
        finally:
            self.tape = before
            tape.close()

    def close(self) -> None:
        self.tape.close()
        if self._cache:
            self._cache.close()

    def _new_shelf(self, component: Component, on_disk: bool, recorded: bool) -> AnswerStore:
        if self.tape.replay:
            return ReplayStore(self.tape.replay, component.label)
        paid = isinstance(component, Provider) and not component.free
        fingerprint = component.fingerprint()
        shelf: AnswerStore | None = None
        if self._cache and fingerprint and on_disk:
            shelf = self._cache.shelf(fingerprint, paid=paid)
        shelf = shelf or (MemoryStore() if paid or isinstance(component, Comparer) else NoStore())
        if self.tape.recording and recorded:
            return RecordingStore(self.tape.recording, component.label, fingerprint, shelf)
        return shelf
