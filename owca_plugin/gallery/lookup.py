"""Runs searches against the enrolled faces, from any number of threads."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from owca_plugin.errors import UsageError
from owca_plugin.face import Face, Track
from owca_plugin.forks import Lock
from owca_plugin.gallery.limits import default_threshold
from owca_plugin.gallery.matching import Search, best_first, sift
from owca_plugin.gallery.roster import Roster
from owca_plugin.oracle.eq5_bound import check_block_size
from owca_plugin.oracle.oracle import Oracle
from owca_plugin.oracle.requests import Embed, Embedded, ask, together
from owca_plugin.oracle.traits import OracleTraits
from owca_plugin.run import Run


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

    def new_run(self) -> Run:
        return Run(self.oracle, self.block_size, ledger=self.ledger)

    def unusable(self, faces: Sequence[Face], run: Run) -> dict[Face, str]:
        """Those that can't be enrolled, and why. It makes no paid call."""
        self._check_kinds(faces)
        if not faces:
            return {}
        embedded: Embedded = run.drive(ask(Embed(run.reading_block(faces[0]), faces)))
        return embedded.unusable()

    def enrol(self, people: dict[str, list[Face]]) -> None:
        """Set these people's faces, all in one step, so that no search sees half of a rename."""
        with self._lock:
            for name, faces in people.items():
                new = self.roster.enrol(name, faces)
                if new and self.oracle.distances.traits(new[0]).pays_to_rank:
                    self._unbought |= dict.fromkeys(new)

    def search(self, run: Run, queries: Sequence[Face | Track]) -> list[Search]:
        """A face or a whole track fills one place. A spent cap leaves searches undecided."""
        firsts, size = [best_first(query)[0] for query in queries], self.block_size
        self._check_kinds(firsts)
        by_block = [
            [Search(block, query) for query in queries[number * size : (number + 1) * size]]
            for number, block in enumerate(run.place(firsts))
        ]
        run.known_faces = len(self.roster.owners)
        for searches in by_block:
            self._shortlist(run, searches)
        searches = [search for each in by_block for search in each]
        run.drive(together((search.confirm() for search in searches), len(searches)))
        run.finish_blocks()
        return searches

    def _shortlist(self, run: Run, searches: list[Search]) -> None:
        block = searches[0].block
        if not (run.stopped or all(face.poor for face in block.faces)):
            self._buy_embeddings(run)
        run.drive(sift(searches))
        while searches := [search for search in searches if search.faces and not search.stopped]:
            with self._lock:
                if not self._unbought:
                    asking = self.roster.shortlists(block, [each.faces for each in searches])
                    for search, shortlist in zip(searches, run.drive(asking), strict=True):
                        search.begin(shortlist, self.threshold)
                    return
            for search in searches:
                search.stopped = run.stopped
            if not run.stopped:  # a face was enrolled just now
                self._buy_embeddings(run)

    def _buy_embeddings(self, run: Run) -> None:
        """They are bought once, in blocks of their own."""
        with self._buying:
            with self._lock:
                self._unbought = {f: None for f in self._unbought if f in self.roster.owners}
                faces = list(self._unbought)
            for block in run.place(faces):
                embedded: Embedded = run.drive(ask(Embed(block, block.faces)))
                with self._lock:
                    for face in embedded.unusable():
                        self.roster.drop(face)
                    for face in block.faces:
                        if face not in embedded.stopped:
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


def _kind(face: Face) -> str:
    return "pictures" if face.vector is None else f"vectors of {len(face.vector)} values"
