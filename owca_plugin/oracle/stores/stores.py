"""Gives each component its store, from the cache, record and replay settings.

The rest of owca sees only this class and `AnswerStore`, and can't tell which kind answers.
"""

from __future__ import annotations

import json
import os
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal, TypeAlias

from owca_plugin.errors import UsageError
from owca_plugin.face import Retention
from owca_plugin.files import PathLike, local_path
from owca_plugin.forks import Lock
from owca_plugin.oracle.ledger import Ledger
from owca_plugin.oracle.stores import legacy
from owca_plugin.oracle.stores.answer_store import AnswerStore, MemoryStore, NoStore, ReadThrough
from owca_plugin.oracle.stores.cache import Cache, cache_address, open_cache
from owca_plugin.oracle.stores.recording import Recording, RecordingStore, ReplayStore
from owca_plugin.plugins.contracts import Comparer, Component, Provider
from owca_plugin.thresholds import Thresholds

Cached: TypeAlias = bool | Literal["read"]
RecordingPath: TypeAlias = PathLike | Literal[False] | None

CACHED_BY_RETENTION: dict[Retention, Cached] = {
    Retention.EVERYTHING: True,
    Retention.DISTANCES: "read",
    Retention.NOTHING: False,
}
"""How the cache is used for a face's box and embeddings."""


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
        self.stores: dict[tuple[Component, Cached], AnswerStore] = {}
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

    def save(self) -> None:
        if self.recording:
            self.recording.save()

    def close(self) -> None:
        if self.recording:
            self._save_at_exit()


class Stores:
    """Every store of one oracle. The arguments are those of `Oracle`; by default there is none."""

    def __init__(
        self,
        cache: PathLike | bool | None = False,
        record: RecordingPath = False,
        replay: RecordingPath = False,
    ) -> None:
        self.follows_the_environment = record is None and replay is None
        if self.follows_the_environment:
            record, replay = os.environ.get("OWCA_RECORD"), os.environ.get("OWCA_REPLAY")
        record = local_path(record, "`record` must be a file") if record else None
        replay = local_path(replay, "`replay` must be a file") if replay else None
        if cache is None or cache:
            cache = cache_address(None if cache is True else cache)
        self.settings: dict[str, Any] = {
            "cache": cache or False,
            "record": record or False,
            "replay": replay or False,
        }
        """The arguments that give another process these same stores."""
        self._cache = open_cache(cache) if cache else None
        self.recorder = Recorder(record, replay)
        self._lock = Lock()

    def answers(
        self, component: Component, *, cached: Cached = True, recorded: bool = True
    ) -> AnswerStore:
        """The component's store, the same one each time.

        Args:
            cached: With "read", nothing is written to the cache. With False, it isn't read either.
            recorded: False for answers that a repeat of the run has no need of.
        """
        stores = self.recorder.stores
        if (component, cached) not in stores:
            with self._lock:
                if (component, cached) not in stores:
                    stores[component, cached] = self._new_store(component, cached, recorded)
        return stores[component, cached]

    def notes(self, component: Component, subject: str) -> AnswerStore | None:
        """A store for what only a repeat of this run needs, such as a guide's rankings, if any."""
        label, recorder = f"{component.label} {subject}", self.recorder
        if recorder.replay:
            return ReplayStore(recorder.replay, label)
        if recorder.recording:
            return RecordingStore(recorder.recording, label, component.fingerprint(), NoStore())
        return None

    @property
    def cache(self) -> Cache | None:
        """None also in a replay, which never touches the cache."""
        return self._cache if self.may_compute else None

    @property
    def may_compute(self) -> bool:
        """False if every answer must come from the stores, with no model or service behind them."""
        return not self.recorder.replay

    def check_may_compute(self, what: str) -> None:
        """Call this before computing an answer that is missing. It may raise `MissingAnswer`."""
        if self.recorder.replay:
            raise self.recorder.replay.missing(what)

    @property
    def is_transcribing(self) -> bool:
        """True if each answer that a run rests on must pass through its store, with no shortcut."""
        return self.recorder.is_on

    def count_calls(
        self, provider: Provider, calls: Iterable[tuple[list[str], Ledger]]
    ) -> dict[str, bool]:
        """Learn of the calls that a run would make with empty stores, by their answers' keys.

        It gives the keys of the calls that are new to it. Each is True if the store stands in for
        the provider and has counted the call, so that its answers are no cache hits. Unless it
        `is_transcribing`, it never looks at `calls`.
        """
        new: dict[str, bool] = {}
        for keys, ledger in calls if self.recorder.is_on else ():
            if self.recorder.note_call(provider, keys):
                if self.recorder.replay:
                    ledger.add(calls=1, replayed_calls=1)
                new |= dict.fromkeys(keys, bool(self.recorder.replay))
        return new

    def faces_per_call(self, provider: Comparer) -> int:
        """It decides what is asked, so a replay has the number that its recording was made with."""
        if not (notes := self.notes(provider, "calls")):
            return provider.faces_per_call
        noted = int(notes.get("faces per call") or 1)
        if noted != provider.faces_per_call:
            notes.put("faces per call", provider.faces_per_call)
        return provider.faces_per_call if self.may_compute else noted

    def thresholds(self, provider: Provider) -> Thresholds | None:
        """The provider's defaults, or in a replay those that its recording was made with."""
        notes = self.notes(provider, "calls") if isinstance(provider, Comparer) else None
        if not (notes and provider.thresholds):
            return provider.thresholds
        if self.may_compute:
            notes.put("thresholds", json.dumps(asdict(provider.thresholds)))
            return provider.thresholds
        if isinstance(noted := notes.get("thresholds"), str):
            with suppress(TypeError, ValueError):
                return Thresholds(**json.loads(noted))
            self.check_may_compute("default thresholds that this owca can read")
        edition = int(notes.get(legacy.EDITION_NOTE) or 1)
        return legacy.THRESHOLDS_BY_EDITION.get((provider.name, edition), provider.thresholds)

    @property
    def epoch(self) -> object:
        """Changes when the stores are swapped. What was learnt from the earlier ones must go."""
        return self.recorder

    @contextmanager
    def using(self, recorder: Recorder) -> Iterator[None]:
        """Record or replay for a while, though the oracle was made without."""
        before, self.recorder = self.recorder, recorder
        try:
            yield
        finally:
            self.recorder = before
            recorder.close()

    def flush(self) -> None:
        """Call this when a job ends. It leaves a recording sorted."""
        self.recorder.save()

    def close(self) -> None:
        self.recorder.close()
        if self._cache:
            self._cache.close()

    def _new_store(self, component: Component, cached: Cached, recorded: bool) -> AnswerStore:
        if self.recorder.replay:
            return ReplayStore(self.recorder.replay, component.label)
        paid = isinstance(component, Provider) and not component.free
        fingerprint = component.fingerprint()
        is_worth_holding = paid or isinstance(component, Comparer)
        store: AnswerStore = MemoryStore() if is_worth_holding else NoStore()
        if self._cache and fingerprint and cached:
            in_cache = self._cache.answers(fingerprint, paid=paid, spare=store)
            store = ReadThrough(store, in_cache) if cached == "read" else in_cache
        if self.recorder.recording and recorded:
            return RecordingStore(self.recorder.recording, component.label, fingerprint, store)
        return store
