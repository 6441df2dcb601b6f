"""Runs queries against the enrolled faces, from any number of threads."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence

from owca_plugin.errors import UsageError
from owca_plugin.face import Face, Track
from owca_plugin.forks import Lock
from owca_plugin.gallery.matching import Query, best_first, drop_unusable_faces, share_calls
from owca_plugin.gallery.roster import Roster
from owca_plugin.oracle.eq5_bound import check_block_size
from owca_plugin.oracle.oracle import Oracle
from owca_plugin.oracle.requests import Embed, Embedded, ask, together
from owca_plugin.oracle.stores.evidence import EvidenceStore
from owca_plugin.oracle.traits import OracleTraits
from owca_plugin.run import Run


class Lookup:
    """The roster is locked while it changes or is ranked, and never during a paid call.

    Args:
        evidence: What single queries have proven for `agreement`.
    """

    def __init__(
        self, oracle: Oracle, threshold: float | None, block_size: int, evidence: EvidenceStore
    ) -> None:
        check_block_size(block_size)
        self.oracle, self.block_size, self.ledger = oracle, block_size, oracle.new_ledger()
        self.roster = Roster(
            oracle.threshold("same_person", threshold), is_default=threshold is None
        )
        self.evidence = evidence
        self._unbought: dict[Face, None] = {}
        """The enrolled faces that a paid embedder must see before it can be its own guide."""
        self._lock, self._buying = Lock(), Lock()

    @property
    def threshold(self) -> float:
        return self.roster.threshold

    def people(self) -> dict[str, list[Face]]:
        with self._lock:
            return dict(self.roster.people)

    def new_run(self, *, is_batch: bool = False) -> Run:
        """Single queries share their evidence. A batch gathers its own, so that it repeats."""
        evidence = None if is_batch else self.evidence
        return Run(self.oracle, self.block_size, ledger=self.ledger, evidence=evidence)

    def unusable(self, faces: Sequence[Face], run: Run) -> dict[Face, str]:
        """Those that can't be enrolled, and why. It makes no paid call."""
        self._check_kinds(faces)
        if not faces:
            return {}
        embedded: Embedded = run.drive(ask(Embed(run.reading_block(faces[0]), faces)))
        return embedded.unusable()

    def enrol(self, people: dict[str, list[Face]]) -> None:
        """Set these people's faces, all in one step, so that no query sees half of a rename."""
        with self._lock:
            new = [face for name, own in people.items() for face in self.roster.enrol(name, own)]
            if new and self.oracle.distances.traits(new[0]).pays_to_rank:
                self._unbought |= dict.fromkeys(new)

    def identify(self, run: Run, asked: Sequence[Face | Track]) -> list[Query]:
        """A face or a whole track fills one place. A spent cap leaves queries undecided."""
        firsts, size = [best_first(each)[0] for each in asked], self.block_size
        self._check_kinds(firsts)
        by_block = [
            [Query(block, each) for each in asked[number * size : (number + 1) * size]]
            for number, block in enumerate(run.place(firsts))
        ]
        run.known_faces = len(self.roster.owners)
        for queries in by_block:
            self._shortlist(run, queries)
        queries = [query for each in by_block for query in each]
        share_calls(queries, may_trust=run.may_trust)
        run.drive(together((query.confirm() for query in queries), len(queries)))
        run.finish_blocks()
        return queries

    def _shortlist(self, run: Run, queries: list[Query]) -> None:
        block, roster = queries[0].block, self.roster
        if not (run.stopped or all(face.poor for face in block.faces)):
            self._buy_embeddings(run)
        run.drive(drop_unusable_faces(queries))
        while queries := [query for query in queries if query.faces and not query.cap]:
            with self._lock:
                if not self._unbought:
                    asking = roster.shortlists(block, [query.faces for query in queries])
                    for query, shortlist in zip(queries, run.drive(asking), strict=True):
                        query.begin(shortlist, roster.threshold, is_default=roster.is_default)
                    return
            for query in queries:
                query.cap = run.stopped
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
            enrolled = list(itertools.islice(self.roster.owners, 1))
        check_one_kind(map(kind_of, [*enrolled, *faces]))


def exhaustive_calls(traits: OracleTraits, faces: int, others: Iterable[int]) -> int:
    """The calls for so many faces in all, if each query met as many as `others` says."""
    if traits.pays_per_face:
        return faces
    return sum(math.ceil(count / traits.faces_per_call) for count in others)


def check_one_kind(kinds: Iterable[str]) -> None:
    """Refuse faces that can't be compared. The gallery's own kind comes first."""
    if len(distinct := list(dict.fromkeys(kinds))) > 1:
        raise UsageError(f"a gallery of {distinct[0]} can't be used with {distinct[1]}")


def kind_of(face: Face) -> str:
    return "pictures" if face.vector is None else f"vectors of {len(face.vector)} values"
