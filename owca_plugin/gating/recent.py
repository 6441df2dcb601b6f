"""The backend's recent answers, each tied to the very face that the backend saw."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from owca_plugin.errors import OwcaError, require_at_least
from owca_plugin.face import Face
from owca_plugin.oracle.block import DEFAULT_BLOCK_SIZE, Block
from owca_plugin.oracle.guide import Guide
from owca_plugin.oracle.oracle import Oracle
from owca_plugin.selection.memory import Memory
from owca_plugin.selection.reach import Reach

DEFAULT_REMEMBER = 1000
_LONGEST_WAIT = 10
"""Seconds to wait for a look-alike's answer, after which its call counts as stuck."""


@dataclass(eq=False)
class Entry:
    face: Face
    context: Hashable
    answer: Any = None
    expires: float = math.inf
    usable: bool = False
    settled: threading.Event = field(default_factory=threading.Event)


@dataclass
class Turn:
    """One picture's passage: `reused` has an entry for each face, or the backend is asked."""

    reused: list[Entry] | None = None
    waiting: list[Entry] = field(default_factory=list)
    answers: dict[int, tuple[Any, float]] = field(default_factory=dict)

    def keep(self, place: int, answer: Any, seconds: float) -> None:
        """Note the backend's answer for one of the picture's faces, and how long it holds."""
        self.answers[place] = answer, seconds


class _Context:
    def __init__(self, guide: Guide | None, capacity: int) -> None:
        self.entries: dict[Face, Entry] = {}
        self.memory = Memory(guide, capacity + DEFAULT_BLOCK_SIZE) if guide else None


class Recent:
    def __init__(
        self,
        oracle: Oracle,
        threshold: float | None,
        remember: int = DEFAULT_REMEMBER,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        require_at_least(1, remember=remember)
        self.oracle = oracle.off_the_disk()
        self.threshold = self.oracle.threshold("duplicate", threshold)
        self._capacity, self._clock = remember, clock
        self._contexts: dict[Hashable, _Context] = {}
        self._oldest_first: dict[Entry, None] = {}
        self._reach: Reach | None = None
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._oldest_first)

    @contextmanager
    def turn(self, faces: Sequence[Face], context: Hashable) -> Iterator[Turn]:
        """Look-alikes that arrive during the body wait for it. If it raises, nothing is kept."""
        turn = Turn()
        try:
            if 0 < len(faces) <= DEFAULT_BLOCK_SIZE:
                self._begin(turn, faces, context)
            yield turn
        except BaseException:
            turn.answers.clear()
            raise
        finally:
            self._settle(turn)

    def forget(self) -> None:
        """Drop every answer, also those that are on their way."""
        with self._lock:
            for entry in list(self._oldest_first):
                self._drop(entry)

    def _begin(self, turn: Turn, faces: Sequence[Face], context: Hashable) -> None:
        block = self.oracle.block(faces)
        guide = self.oracle.guide_for(faces[0])
        try:
            if guide:
                guide.admit(block)
            if block.faceless or any(map(self.oracle.is_poor, faces)):
                return
            with self._lock:
                candidates = self._candidates(block, context, guide)
                if candidates is None:  # decided under the lock, so that only one of many asks
                    turn.waiting = self._add(faces, context, guide)
                    return
            turn.reused = self._proven(block, candidates)
            if turn.reused is None:
                with self._lock:
                    turn.waiting = self._add(faces, context, guide)
        except OwcaError:
            return  # in doubt, or out of calls, the backend is asked
        finally:
            block.finish()

    def _candidates(
        self, block: Block, key: Hashable, guide: Guide | None
    ) -> list[tuple[Entry, float]] | None:
        """A different entry for each face, with its guide distance."""
        if context := self._contexts.get(key):
            now = self._clock()
            for entry in [entry for entry in context.entries.values() if entry.expires <= now]:
                self._drop(entry)
        if not (context and context.entries):
            return None
        if guide and context.memory:
            self._reach = self._reach or Reach(guide, self.threshold)
            nearest = [found[0] for found in context.memory.nearest(block.faces, 1, block.ledger)]
            nearest = [(face, guess) for face, guess in nearest if guess <= self._reach.limit]
        else:
            nearest = [(face, 0.0) for face in list(context.entries)[-len(block.faces) :]]
        if len(dict(nearest)) < len(block.faces):
            return None
        return [(context.entries[face], guess) for face, guess in nearest]

    def _proven(self, block: Block, candidates: list[tuple[Entry, float]]) -> list[Entry] | None:
        entries = [entry for entry, _ in candidates]
        distances = block.distances(
            [(f, e.face) for f, e in zip(block.faces, entries, strict=True)]
        )
        if self._reach:
            for (_, guess), distance in zip(candidates, distances, strict=True):
                self._reach.learn(guess, distance)
        if max(distances) > self.threshold:
            return None
        for entry in entries:
            if not entry.settled.wait(_LONGEST_WAIT):
                with self._lock:
                    self._drop(entry)
        return entries if all(entry.usable for entry in entries) else None

    def _add(self, faces: Sequence[Face], key: Hashable, guide: Guide | None) -> list[Entry]:
        context = self._contexts.setdefault(key, _Context(guide, self._capacity))
        # With vectors at hand the pixels aren't needed again.
        own = [replace(f, origin=None if guide and guide.exact else f.origin) for f in faces]
        if context.memory:
            context.memory.remember(own)
        entries = [Entry(face, key) for face in own]
        context.entries |= {entry.face: entry for entry in entries}
        self._oldest_first |= dict.fromkeys(entries)
        while len(self._oldest_first) > self._capacity:
            self._drop(next(iter(self._oldest_first)))
        return entries

    def _settle(self, turn: Turn) -> None:
        with self._lock:
            for place, entry in enumerate(turn.waiting):
                entry.answer, seconds = turn.answers.get(place, (None, 0))
                entry.expires = self._clock() + seconds
                entry.usable = seconds > 0 and entry in self._oldest_first
                if not entry.usable:
                    self._drop(entry)
                entry.settled.set()

    def _drop(self, entry: Entry) -> None:
        if entry not in self._oldest_first:
            return
        del self._oldest_first[entry]
        entry.settled.set()
        context = self._contexts[entry.context]
        del context.entries[entry.face]
        if context.memory:
            context.memory.forget(entry.face)
        if not context.entries:
            del self._contexts[entry.context]
