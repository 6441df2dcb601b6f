"""From a shortlist to a name: the guide proposes people, and the provider confirms one."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

from owca_plugin.face import Face, Track
from owca_plugin.gallery.result import Match
from owca_plugin.gallery.roster import Candidate, Shortlist
from owca_plugin.guide.naming_rule import CLEAR_MATCH, DOUBTFUL, is_turned_away
from owca_plugin.oracle.eq5_bound import Block
from owca_plugin.oracle.requests import (
    Answer,
    Asking,
    CapSpent,
    Confirm,
    Embed,
    Embedded,
    Faceless,
    Trusted,
)

_TOO_MANY = "the gallery is too large to search in full: use a `guide`, or raise `block_size`"
_DOUBTFUL = "the face resembles a known person, but not enough to be sure"
_TURNED = "the head is turned too far to tell"
_TAKEN = "another face in the picture matches the same person better: see `mirrors`"
_FACES_OF_A_TRACK = 3


class Query:
    """One face's or track's way from its shortlist to its `Match`."""

    def __init__(self, block: Block, asked: Face | Track) -> None:
        self.block = block
        self._track = asked if isinstance(asked, Track) else None
        self._all = best_first(asked)
        self.faces = self._all[:1] if block.traits.pays_per_face else self._all
        """The faces that stand for it."""
        self.shortlist = Shortlist([])
        self.cap: str | None = None
        """The cap that left it unfinished."""
        self.met_a_missing_file = False
        self._threshold, self._is_default = 0.0, False
        self._tries: list[list[Candidate]] = []
        self._distances: dict[Candidate, float] = {}
        self._trusted: Candidate | None = None
        self._fault: str | None = None
        """Why its own faces can't be trusted."""
        self._unseen: dict[str | None, str] = {}
        """The people with a picture that the provider couldn't use, and why. None is the query."""

    def keep_sound(self, embedded: Embedded, faults: dict[Face, str]) -> None:
        usable = [face for face in self.faces if face not in faults]
        if stopped := [embedded.stopped[face] for face in usable if face in embedded.stopped]:
            self.cap = stopped[0].reason
        elif not usable:
            self._fault = faults[self.faces[0]]
        self.faces = usable[:_FACES_OF_A_TRACK]

    def begin(self, shortlist: Shortlist, threshold: float, *, is_default: bool) -> None:
        self.shortlist, self._tries = shortlist, shortlist.tries
        self._threshold, self._is_default = threshold, is_default

    def regroup_tries(self, first: Candidate | None) -> None:
        """Ask about `first` alone, if there is one, and then about all the rest in one call."""
        rest = [each for candidates in self._tries for each in candidates if each != first]
        self._tries = [each for each in ([first] if first else [], rest) if each]

    def confirm(self) -> Asking[None]:
        while self._tries and not (self.cap or self.proof):
            candidates = self._tries[0]
            pairs = [(candidate.face, candidate.enrolled) for candidate in candidates]
            if self.block.affordable(pairs) < len(pairs):
                return
            doubts = [self._doubt_of(candidate) for candidate in candidates]
            answers = yield Confirm(self.block, pairs, "name", self._threshold, doubts)
            self._tries = self._tries[1:]
            for candidate, answer in zip(candidates, answers, strict=True):
                self._note(candidate, answer)

    @property
    def proof(self) -> Candidate | None:
        """The candidate that gives it a name, if one does."""
        matches = (each for each, distance in self._distances.items() if self._fits(each, distance))
        return min(matches, key=self._distances.__getitem__, default=self._trusted)

    def match(self) -> Match:
        if not self.cap and (proof := self.proof):
            distance = self._distances.get(proof)
            return Match(proof.face, proof.name, distance, proof.enrolled, track=self._track)
        measured = {candidate.name for candidate in self._distances}
        unseen = (why for name, why in self._unseen.items() if name not in measured)
        unanswered = self.cap or next(unseen, None)
        return Match(
            (self.faces or self._all)[0],
            distance=None if self.cap else min(self._distances.values(), default=None),
            reason=unanswered or self._fault or self._why_no_stranger(),
            track=self._track,
            stopped=unanswered is not None,
        )

    def _fits(self, candidate: Candidate, distance: float) -> bool:
        if candidate.doubt <= 1 or not self._is_default:
            return distance <= self._threshold
        return not self.block.traits.is_own_guide and distance <= CLEAR_MATCH * self._threshold

    def _doubt_of(self, candidate: Candidate) -> float:
        """Only a first try may go unchecked, and only if the guide proposes nobody else."""
        proposed, is_first = self.shortlist.typical, not (self._distances or self._unseen)
        is_alone = proposed and is_first and self._tries[0] == [candidate]
        return candidate.doubt if is_alone and candidate.doubt <= 1 else math.inf

    def _why_no_stranger(self) -> str | None:
        if self._tries or not self.shortlist.is_complete:
            return _TOO_MANY
        if self._is_default and any(map(self._is_near_miss, self._distances)):
            return _DOUBTFUL
        return _TURNED if all(map(is_turned_away, self.faces)) else None

    def _is_near_miss(self, candidate: Candidate) -> bool:
        """A second model that rejects the guide's candidate settles the doubt."""
        if self.block.traits.is_own_guide:
            return candidate.doubt <= DOUBTFUL
        return self._distances[candidate] <= self._threshold

    def _note(self, candidate: Candidate, answer: Answer | Trusted) -> None:
        if isinstance(answer, Trusted):
            self._trusted = candidate
        elif isinstance(answer, CapSpent):
            self.cap = answer.reason
        elif not isinstance(answer, Faceless):
            self._distances[candidate] = answer
        elif any(face.key == candidate.face.key for face in answer.faces):
            self._unseen[None] = answer.reason
            others = ([c for c in each if c.face is not candidate.face] for each in self._tries)
            self._tries = [each for each in others if each]
        else:
            self._unseen[candidate.name] = f"{candidate.enrolled.source}: {answer.reason}"
            self.met_a_missing_file |= answer.is_unreadable


def drop_unusable_faces(queries: Sequence[Query]) -> Asking[None]:
    """Leave each query of one block with the faces that can be trusted."""
    faces = [face for query in queries for face in query.faces]
    embedded: Embedded = yield Embed(queries[0].block, faces)
    faults = embedded.unusable()
    for query in queries:
        query.keep_sound(embedded, faults)


def share_calls(queries: Sequence[Query], *, may_trust: bool) -> None:
    """Where a call compares one face with many, a person's faces all meet the same picture.

    Any other face has its whole shortlist in one call, unless `agreement` may spare it that call.
    """
    proposed = Counter(query.shortlist.typical.name for query in queries if query.shortlist.typical)
    for query in queries:
        if query.block.traits.faces_per_call > 1:
            typical = query.shortlist.typical
            if typical and proposed[typical.name] > 1:
                query.regroup_tries(typical)
            else:
                query.regroup_tries(query.shortlist.tries[0][0] if typical and may_trust else None)


def one_name_a_picture(queries: Sequence[Query]) -> list[Match]:
    """The matches, where of the faces that are seen together only the nearest gets a name."""
    matches = [query.match() for query in queries]
    claims: dict[str, list[int]] = defaultdict(list)
    for index, match in enumerate(matches):
        if match.name is not None and _pictures_of(match):
            claims[match.name].append(index)
    for indices in claims.values():
        is_measured = all(matches[index].checked for index in indices)
        proofs = {index: proof for index in indices if (proof := queries[index].proof)}
        nearness = {i: matches[i].distance or 0 if is_measured else proofs[i].doubt for i in proofs}
        taken: set[Hashable] = set()
        for index in sorted(indices, key=nearness.__getitem__):
            if taken.isdisjoint(pictures := _pictures_of(matches[index])):
                taken.update(pictures)
            else:
                matches[index] = replace(matches[index], name=None, enrolled=None, reason=_TAKEN)
    return matches


def _pictures_of(match: Match) -> Sequence[Hashable]:
    """Marks that it shares with the other faces of its photo, or of its frames."""
    if match.track:
        return match.track.seen_with
    return [(match.face.source, match.face.time)] if match.face.box else []


def best_first(asked: Face | Track) -> list[Face]:
    if isinstance(asked, Face):
        return [asked]
    return sorted(asked.faces, key=lambda face: -face.quality)
