"""Runs searches against the enrolled faces, from any number of threads."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

from owca_plugin.errors import BudgetSpent, UsageError
from owca_plugin.face import Face, Track
from owca_plugin.forks import Lock
from owca_plugin.gallery.limits import default_threshold
from owca_plugin.gallery.matching import Search, in_blocks, sift, unusable
from owca_plugin.gallery.result import Match
from owca_plugin.gallery.roster import Roster
from owca_plugin.inputs.load import free_block
from owca_plugin.oracle.eq5_bound import Block, OracleTraits, check_block_size
from owca_plugin.oracle.ledger import Ledger
from owca_plugin.oracle.oracle import Oracle
from owca_plugin.oracle.requests import Asking, Embed, Embedded, ask, together

_AT_ONCE = 32
"""Searches in one round, for each face that a call takes. More would share more calls, but would
also spread a cap's last calls over more searches, and so finish fewer."""


@dataclass
class Outcome:
    """The searches of one run, with its terms and the blocks that they were charged to."""

    traits: OracleTraits
    searches: list[Search] = field(default_factory=list)
    blocks: list[Block] = field(default_factory=list)
    stopped: str | None = None

    def matches(self) -> list[Match]:
        return [search.match(self.stopped) for search in self.searches]


class Lookup:
    """The roster is locked while it changes or is ranked, and never during a paid call."""

    def __init__(self, oracle: Oracle, threshold: float | None, block_size: int) -> None:
        check_block_size(block_size)
        self.oracle, self.block_size, self.ledger = oracle, block_size, oracle.new_ledger()
        self.roster = Roster()
        self._threshold_among = threshold_among(oracle, threshold)
        self._unbought: dict[Face, None] = {}
        """The enrolled faces that a paid embedder must see before it can be its own guide."""
        self._lock, self._buying = Lock(), Lock()

    @property
    def threshold(self) -> float:
        return self._threshold_among(len(self.roster.owners))

    def people(self) -> dict[str, list[Face]]:
        with self._lock:
            return dict(self.roster.people)

    def unusable(self, faces: Sequence[Face], ledger: Ledger) -> dict[Face, str]:
        """Those that can't be enrolled, and why. It makes no paid call."""
        self._check_kinds(faces)
        if not faces:
            return {}
        block = free_block(self.oracle, faces[0], ledger)
        return unusable(self.oracle.distances.run(ask(Embed(block, faces))))

    def enrol(self, people: dict[str, list[Face]]) -> None:
        """Set these people's faces, all in one step, so that no search sees half of a rename."""
        with self._lock:
            for name, faces in people.items():
                new = self.roster.enrol(name, faces)
                if new and self.traits(new[0], self.ledger).pays_to_rank:
                    self._unbought |= dict.fromkeys(new)

    def traits(self, face: Face, ledger: Ledger) -> OracleTraits:
        return self.oracle.distances.traits(face, self.block_size, ledger=ledger)

    def search(self, queries: Sequence[Face | Track]) -> Outcome:
        """A spent cap leaves searches undecided, and raises nothing."""
        firsts = [query.faces[0] if isinstance(query, Track) else query for query in queries]
        self._check_kinds(firsts)
        outcome = Outcome(self.traits(firsts[0], self.ledger))
        blocks = in_blocks(outcome.traits, queries)
        outcome.searches = [search for searches in blocks for search in searches]
        outcome.blocks = [searches[0].block for searches in blocks]
        try:
            for searches in blocks:
                self._shortlist(searches, outcome)
        except BudgetSpent as spent:
            outcome.stopped = str(spent)
        outcome.stopped = (
            confirm_all(self.oracle, outcome.traits, outcome.searches) or outcome.stopped
        )
        for block in outcome.blocks:
            block.finish()
        return outcome

    def _shortlist(self, searches: list[Search], outcome: Outcome) -> None:
        run, block = self.oracle.distances.run, searches[0].block
        run(sift(searches))
        while searches := [search for search in searches if search.faces]:
            self._buy_embeddings(outcome)
            with self._lock:
                if not self._unbought:  # else a face was enrolled just now
                    lists = run(self.roster.shortlists(block, [each.faces for each in searches]))
                    for search, shortlist in zip(searches, lists, strict=True):
                        search.begin(shortlist, self.threshold)
                    return

    def _buy_embeddings(self, outcome: Outcome) -> None:
        """They are bought once, in blocks of their own."""
        with self._buying:
            with self._lock:
                self._unbought = {f: None for f in self._unbought if f in self.roster.owners}
                faces = list(self._unbought)
            for start in range(0, len(faces), self.block_size):
                block = Block(outcome.traits, faces[start : start + self.block_size])
                outcome.blocks.append(block)
                embedded: Embedded = self.oracle.distances.run(ask(Embed(block, block.faces)))
                with self._lock:
                    for face in unusable(embedded):
                        self.roster.drop(face)
                    for face in block.faces:
                        del self._unbought[face]

    def _check_kinds(self, faces: Sequence[Face]) -> None:
        with self._lock:
            kinds = [_kind(next(iter(self.roster.owners)))] if self.roster.owners else []
        if len(kinds := list(dict.fromkeys([*kinds, *map(_kind, faces)]))) > 1:
            raise UsageError(f"a gallery of {kinds[0]} can't be used with {kinds[1]}")


def threshold_among(oracle: Oracle, given: float | None) -> Callable[[int], float]:
    """The threshold for a search with so many chances of a match. A given one is never changed."""
    return partial(_threshold, oracle.threshold("same_person", given), given is None)


def _threshold(chosen: float, is_default: bool, chances: int) -> float:
    return default_threshold(chosen, chances) if is_default else chosen


def exhaustive_calls(traits: OracleTraits, faces: int, others: Iterable[int]) -> int:
    """The calls for so many faces in all, if each query met as many as `others` says."""
    if traits.pays_per_face:
        return faces
    return sum(math.ceil(count / traits.faces_per_call) for count in others)


class Confirming(Protocol):
    """Work that asks the provider, and can go on from where a spent cap stopped it."""

    def confirm(self) -> Asking[None]: ...


def confirm_all(oracle: Oracle, traits: OracleTraits, works: Sequence[Confirming]) -> str | None:
    """Run them side by side. If a cap stops them, say so, and finish those that need no call."""
    side_by_side = together((work.confirm() for work in works), _AT_ONCE * traits.faces_per_call)
    if (stopped := oracle.distances.run_within_caps(side_by_side)) is not None:
        for work in works:
            oracle.distances.run_within_caps(work.confirm())
    return stopped


def _kind(face: Face) -> str:
    return "pictures" if face.vector is None else f"vectors of {len(face.vector)} values"
