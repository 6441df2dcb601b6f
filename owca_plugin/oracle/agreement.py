"""`agreement`: pays for the guide's unsure matches, and for a random few of its sure ones.

It stands in front of the `DistanceOracle`, and decides which pairs of each `Confirm` get there.
`evidence.py` has the statistics.
"""

from __future__ import annotations

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial
from typing import Any, TypeGuard

from owca_plugin.face import Retention, digest
from owca_plugin.oracle.distance_oracle import DistanceOracle
from owca_plugin.oracle.eq5_bound import Pair
from owca_plugin.oracle.evidence import EDGE, Evidence
from owca_plugin.oracle.packing import AskedPair, pack
from owca_plugin.oracle.requests import TRUSTED, CapSpent, Compare, Confirm, Faceless, Request
from owca_plugin.oracle.stores.evidence import EvidenceStore
from owca_plugin.oracle.stores.stores import Stores

logger = logging.getLogger(__name__)

_CALLS_A_STEP = 16
"""So many are paid for side by side, before their answers can change what is trusted."""


class _Treatment(StrEnum):
    TRUSTED = "trusted"
    UNSURE = "unsure"
    SAMPLED = "sampled"
    """Unsure too, but drawn as evidence."""
    SPOT_CHECK = "spot check"


@dataclass(slots=True)
class _Proposal:
    """One pair of a `Confirm`. Its order and its draw come from its content, so a run repeats."""

    request: Confirm
    index: int
    answers: list[Any]
    """Those of the whole request."""
    seed: str = field(init=False)
    treatment: _Treatment = _Treatment.UNSURE
    is_suspect: bool = False
    """True if the provider has just rejected most of the same face's unsure matches."""

    def __post_init__(self) -> None:
        self.seed = digest(" ".join(sorted(face.key for face in self.pair)).encode())

    @property
    def pair(self) -> Pair:
        return self.request.pairs[self.index]

    @property
    def doubt(self) -> float:
        return max(self.request.doubts[self.index], 0.0)  # in this order, NaN is never sure

    @property
    def draw(self) -> float:
        """Uniform from 0 to 1, and independent of the seed's first digits, which give the order."""
        return int(self.seed[-8:], 16) / 16**8

    @property
    def is_confirmed(self) -> bool | None:
        """None if the provider wasn't asked. If it sees no face, it confirms no match."""
        answer = self.answers[self.index]
        if isinstance(answer, Faceless) and not answer.is_unreadable:
            return False
        return answer <= self.request.limit if isinstance(answer, float) else None


class SpotChecker:
    """Gathers evidence, and trusts what that allows.

    Args:
        shared: The evidence of a long-lived gallery, which meets its queries in no fixed order.
            A recording then holds the treatment of each pair. Without it, a run has its own.
    """

    def __init__(
        self,
        distances: DistanceOracle,
        stores: Stores,
        agreement: float,
        shared: EvidenceStore | None = None,
    ) -> None:
        self._distances, self._stores, self._agreement = distances, stores, agreement
        self._is_shared, self._evidence = shared is not None, shared or EvidenceStore()

    def answer(self, requests: list[Request]) -> list[Any]:
        """Answer one round, as `DistanceOracle.answer` does."""
        answers: list[Any] = [[None] * len(r.pairs) if _may_trust(r) else None for r in requests]
        proposals = [
            _Proposal(request, index, own)
            for request, own in zip(requests, answers, strict=True)
            if isinstance(request, Confirm) and own is not None
            for index in range(len(own))
        ]
        shared_calls = _in_shared_calls(requests) if proposals else set()
        by_subject: dict[tuple[str, float], list[_Proposal]] = defaultdict(list)
        unsure = []
        for each in proposals:
            a, b = each.pair
            if each.doubt < EDGE and a.key != b.key and {a.key, b.key} not in shared_calls:
                by_subject[each.request.purpose, each.request.limit].append(each)
            else:
                unsure.append(each)
        others = [request for request, own in zip(requests, answers, strict=True) if own is None]
        rest = iter(self._pay(unsure, others))
        suspects = _mostly_rejected(unsure)
        for alike in by_subject.values():
            for each in alike:
                each.is_suspect = each.pair[0].key in suspects
            # In a random order, the first answers are a fair sample of a sorted batch too.
            self._decide(sorted(alike, key=lambda each: each.seed))
        return [next(rest) if own is None else own for own in answers]

    def _decide(self, proposals: list[_Proposal]) -> None:
        request, left = proposals[0].request, iter(proposals)
        store, subject = self._store_and_subject(request)
        evidence = store.get(subject)
        while paid := self._next_to_pay_for(left, evidence):
            self._pay(paid, [])
            for each in paid:
                is_spot_check = each.treatment is _Treatment.SPOT_CHECK
                each.request.block.ledger.add(
                    spot_checks=is_spot_check and each.is_confirmed is not None,
                    disagreements=each.is_confirmed is False,
                )
            if sample := [each for each in paid if each.treatment is not _Treatment.UNSURE]:
                store, subject = self._store_and_subject(request)  # a reply may name a new model
                store.update(subject, partial(self._learn, sample=sample))
                evidence = store.get(subject)

    def _next_to_pay_for(self, left: Iterator[_Proposal], evidence: Evidence) -> list[_Proposal]:
        """Take proposals until a step's calls are filled. Those on the way are trusted."""
        cut, sampled_share = evidence.policy()
        notes = self._is_shared and self._stores.notes(self._distances.provider, "agreement")
        paid: list[_Proposal] = []
        for each in left:
            is_sure, is_drawn = each.doubt < cut, each.draw < sampled_share
            if is_drawn:
                each.treatment = _Treatment.SPOT_CHECK if is_sure else _Treatment.SAMPLED
            elif is_sure and not each.is_suspect:
                each.treatment = _Treatment.TRUSTED
            if notes:
                each.treatment = _Treatment(str(notes.get(each.seed) or each.treatment))
                notes.put(each.seed, each.treatment.value)
            if each.treatment is _Treatment.TRUSTED:
                each.answers[each.index] = TRUSTED
                each.request.block.ledger.add(trusted=1)
                continue
            paid.append(each)
            if len(paid) == _CALLS_A_STEP:
                break
        return paid

    def _pay(self, proposals: list[_Proposal], others: list[Request]) -> list[Any]:
        """Have the proposals measured in one round with `others`, and give the answers to those."""
        asked = [Compare(each.request.block, [each.pair]) for each in proposals]
        answers = self._distances.answer([*asked, *others])
        for each, (answer,) in zip(proposals, answers[: len(asked)], strict=True):
            each.answers[each.index] = answer
        return answers[len(asked) :]

    def _learn(self, evidence: Evidence, sample: list[_Proposal]) -> None:
        cut_before, _ = evidence.policy()
        answers = []
        for each in sample:
            if isinstance(each.answers[each.index], CapSpent):
                evidence.interrupt()
            # Nothing may be noted about a face from a camera, and no frame comes twice anyway.
            is_private = any(face.retention is Retention.NOTHING for face in each.pair)
            if each.is_confirmed is not None and (is_private or evidence.is_new(each.seed[:8])):
                answers.append((each.doubt, each.is_confirmed))
        evidence.add(answers, self._agreement)
        if evidence.policy()[0] < cut_before:
            logger.warning(
                "%s has begun to reject matches that the guide is sure of, so every match is "
                "paid for again until its answers prove the `agreement` anew",
                self._distances.provider.name,
                extra={"may_repeat": True},
            )

    def _store_and_subject(self, request: Confirm) -> tuple[EvidenceStore, str]:
        """Evidence holds for one kind of match, at one limit, and by the same two models."""
        subject, guide = f"{request.purpose} {request.limit}", request.block.traits.guide
        # A run's own evidence goes by nothing that a replay of it couldn't know.
        if not (self._is_shared and self._stores.may_compute and guide):
            return self._evidence.in_memory, subject
        distances = self._distances
        fingerprints = [distances.provider.fingerprint(), distances.guide_fingerprint(guide)]
        subject = digest(
            ascii([subject, self._agreement, distances.model(), fingerprints]).encode()
        )
        return self._evidence if all(fingerprints) else self._evidence.in_memory, subject


def _may_trust(request: Request) -> TypeGuard[Confirm]:
    """A provider that is its own guide has nothing to agree with."""
    traits = request.block.traits
    return isinstance(request, Confirm) and bool(traits.guide) and not traits.is_own_guide


def _mostly_rejected(paid: list[_Proposal]) -> set[str]:
    """The keys of such faces. One face's matches, like a selfie's hits, tend to fail together.

    It takes a lead of two, since a good selfie often has one look-alike among its unsure matches.
    """
    balance = Counter[str]()
    for each in paid:
        if each.is_confirmed is not None:
            balance[each.pair[0].key] += 1 if each.is_confirmed else -1
    return {key for key, lead in balance.items() if lead <= -2}


def _in_shared_calls(requests: list[Request]) -> set[frozenset[str]]:
    """The pairs that travel with others in one call, so that trusting one would save nothing."""
    if (size := requests[0].block.traits.faces_per_call) == 1:
        return set()
    comparisons = (request for request in requests if isinstance(request, Compare))
    pairs = [AskedPair(a, b, each.block.ledger) for each in comparisons for a, b in each.pairs]
    calls = (call for call in pack(pairs, size) if len(call) > 1)
    return {frozenset((pair.a.key, pair.b.key)) for call in calls for pair in call}
