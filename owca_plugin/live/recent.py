"""The backend's recent answers, each tied to the very face that the backend saw."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, field, replace
from typing import Any, Self

from owca_plugin.errors import require_at_least
from owca_plugin.face import Face
from owca_plugin.forks import Lock
from owca_plugin.guide.memory import Memory, Neighbour
from owca_plugin.oracle.eq5_bound import Block
from owca_plugin.oracle.requests import Asking, Embed, compare
from owca_plugin.selection.cutoff import Cutoff, ceiling_for_default

DEFAULT_REMEMBER = 1000
_LONGEST_WAIT = 10
"""Seconds to wait for a look-alike's answer, after which its call counts as stuck."""
_MOST_GROWTH = 1.25
"""A face this many times the size of the one that was answered is a better view: half as much
area again. The backend's score for the small one says too little about it."""
_CANDIDATES = 3
"""How many of the nearest faces to look through for one that hasn't been outgrown."""


@dataclass(eq=False)
class KeptAnswer:
    """One face that went to the backend, with the answer once that has come."""

    face: Face
    context: Hashable
    answer: Any = None
    expires: float = math.inf
    settled: Future[bool] = field(default_factory=Future)
    """Done when the backend's call is over. Its result says whether the answer may be reused."""


@dataclass
class _Context:
    """The entries of requests that differ in nothing but the picture."""

    entries: dict[Face, KeptAnswer] = field(default_factory=dict)
    vectors: Memory = field(default_factory=Memory)
    awaited: set[Face] = field(default_factory=set)
    """The faces whose answers are still on their way."""


class AnswerMemory:
    """Finds the answered faces that a new picture's faces are proven to be near. Thread-safe."""

    def __init__(
        self,
        threshold: float,
        remember: int,
        clock: Callable[[], float],
        *,
        is_default_threshold: bool,
    ) -> None:
        require_at_least(1, remember=remember)
        self._is_default_threshold = is_default_threshold
        self._threshold, self._capacity, self._clock = threshold, remember, clock
        self._contexts: dict[Hashable, _Context] = {}
        self._oldest_first: dict[KeptAnswer, None] = {}
        self._next_expiry = math.inf
        self._cutoff: Cutoff | None = None
        self._lock = Lock()

    def __len__(self) -> int:
        return len(self._oldest_first)

    def look_up(self, block: Block, context: Hashable) -> Asking[Attempt]:
        """Look for answers to reuse for the picture whose faces are the block's."""
        faces = block.faces
        if len((yield Embed(block, faces)).sound) < len(faces):
            return Attempt(self)
        attempt = Attempt(self, block, context)
        with self._lock:  # held until the faces are added, so that only one of many asks
            candidates = yield from self._candidates(block, context)
            if not candidates:
                attempt.claimed = self._add(block, context)
                return attempt
        pairs = [(face, entry.face) for face, entry in zip(faces, candidates, strict=True)]
        distances = yield from compare(block, pairs)
        if self._cutoff:
            for guide_distance, distance in zip(candidates.values(), distances, strict=True):
                self._cutoff.learn(guide_distance, distance)
        if max(distances) <= self._threshold:
            attempt.matches = list(candidates)
        else:
            attempt.claimed = self.claim(block, context)
        return attempt

    def claim(self, block: Block, context: Hashable) -> list[KeptAnswer]:
        """Note that these faces are going to the backend, so that look-alikes wait for them."""
        with self._lock:
            return self._add(block, context)

    def settle(self, entry: KeptAnswer, answer: Any = None, seconds: float = 0) -> None:
        """End the wait for an entry. It is reused for so many seconds, and with none is dropped."""
        with self._lock:
            if entry.settled.done():
                return
            entry.answer, entry.expires = answer, self._clock() + seconds
            if seconds > 0:
                self._next_expiry = min(self._next_expiry, entry.expires)
                self._contexts[entry.context].awaited.discard(entry.face)
                entry.settled.set_result(True)
            else:
                self._drop(entry)

    def forget(self, entries: Iterable[KeptAnswer] | None = None) -> None:
        """Drop these answers, or else every answer, also those that are on their way."""
        with self._lock:
            for entry in list(self._oldest_first if entries is None else entries):
                if entry in self._oldest_first:
                    self._drop(entry)

    def _candidates(self, block: Block, key: Hashable) -> Asking[dict[KeptAnswer, float]]:
        """A different entry for each face, with its guide distance; or none at all."""
        if self._next_expiry <= (now := self._clock()):
            for entry in [entry for entry in self._oldest_first if entry.expires <= now]:
                self._drop(entry)
            self._next_expiry = min((e.expires for e in self._oldest_first), default=math.inf)
        if not (context := self._contexts.get(key)):
            return {}
        limit = math.inf
        if guide := block.traits.guide:
            ceiling = ceiling_for_default(block.traits) if self._is_default_threshold else math.inf
            self._cutoff = self._cutoff or Cutoff(guide, self._threshold, ceiling)
            # A guide of unknown scale can't rule a face out, so its nearest is always tried.
            limit = self._cutoff.limit if guide.thresholds or guide.is_provider else math.inf
            count = _CANDIDATES + len(context.awaited)
            nearest = yield from context.vectors.nearest(block, block.faces, count)
        else:
            nearest = [[Neighbour(face, 0.0)] for face in context.entries][-len(block.faces) :]
        chosen = {}
        for face, neighbours in zip(block.faces, nearest, strict=False):
            # An answer that has come beats a nearer one that a stalled backend still owes.
            for known, guide_distance in sorted(
                neighbours, key=lambda near: near[0] in context.awaited
            ):
                if guide_distance <= limit and face.size <= _MOST_GROWTH * known.size:
                    chosen[context.entries[known]] = guide_distance
                    break
        return chosen if len(chosen) == len(block.faces) else {}

    def _add(self, block: Block, key: Hashable) -> list[KeptAnswer]:
        context = self._contexts.setdefault(key, _Context())
        # A provider that is its own guide has the vectors, and won't need the pixels again.
        needs_pixels = not block.traits.is_own_guide
        faces = [replace(f, origin=f.origin if needs_pixels else None) for f in block.faces]
        context.vectors.remember(faces)
        context.awaited.update(faces)
        entries = [KeptAnswer(face, key) for face in faces]
        context.entries |= {entry.face: entry for entry in entries}
        self._oldest_first |= dict.fromkeys(entries)
        while len(self._oldest_first) > self._capacity:
            self._drop(next(iter(self._oldest_first)))
        return entries

    def _drop(self, entry: KeptAnswer) -> None:
        del self._oldest_first[entry]
        if not entry.settled.done():
            entry.settled.set_result(False)
        context = self._contexts[entry.context]
        del context.entries[entry.face]
        context.awaited.discard(entry.face)
        context.vectors.forget(entry.face)
        if not context.entries:
            del self._contexts[entry.context]


class Attempt:
    """One picture's try at reusing answers. Use it in a `with`, around the backend's call.

    Look-alikes that arrive meanwhile wait for it, and go on to the backend if it keeps no answer.
    An attempt without a block is that of a picture whose answer can't be shared.
    """

    def __init__(self, memory: AnswerMemory, block: Block | None = None, context: Hashable = None):
        self.matches: list[KeptAnswer] = []
        """For each face, a proven look-alike. Its answer may still be on its way."""
        self.claimed: Sequence[KeptAnswer] = ()
        """For each face, the entry that `keep` fills."""
        self._memory, self._block, self._context = memory, block, context

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.end()

    def end(self) -> None:
        """Stop look-alikes from waiting for an answer that hasn't been kept."""
        for entry in self.claimed:
            self._memory.settle(entry)

    @property
    def must_wait(self) -> bool:
        """Whether a match's answer is still on its way."""
        return bool(self._pending())

    def reusable(self) -> list[KeptAnswer] | None:
        """Wait for the matches' answers. None means that the backend must be asked."""
        if pending := self._pending():
            wait(pending, _LONGEST_WAIT)
        return self._answered()

    async def areusable(self) -> list[KeptAnswer] | None:
        """As `reusable`, for asyncio."""
        import asyncio

        if pending := self._pending():
            await asyncio.wait([*map(asyncio.wrap_future, pending)], timeout=_LONGEST_WAIT)
        return self._answered()

    def replace(self, unfit: Iterable[KeptAnswer]) -> None:
        """Drop matches that the caller can't reuse after all. The backend must then be asked."""
        self._memory.forget(unfit)
        if self._block:
            self.claimed = self._memory.claim(self._block, self._context)

    def keep(self, index: int, answer: Any, seconds: float) -> None:
        """Note the backend's answer for one of the picture's faces, and how long it holds."""
        if self.claimed:
            self._memory.settle(self.claimed[index], answer, seconds)

    def _pending(self) -> list[Future[bool]]:
        return [entry.settled for entry in self.matches if not entry.settled.done()]

    def _answered(self) -> list[KeptAnswer] | None:
        if not (self.matches and self._block):
            return None
        for entry in self.matches:
            self._memory.settle(entry)  # one that is still unsettled is stuck
        if all(entry.settled.result() for entry in self.matches):
            return self.matches
        self.claimed = self._memory.claim(self._block, self._context)
        return None
