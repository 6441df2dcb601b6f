"""The search for one face or track: the guide shortlists, and the provider confirms."""

from __future__ import annotations

from collections.abc import Sequence

from owca_plugin.face import Face, Track
from owca_plugin.gallery.result import Match
from owca_plugin.gallery.roster import Candidate, Shortlist
from owca_plugin.oracle.eq5_bound import Block
from owca_plugin.oracle.requests import Answer, Asking, CapSpent, Compare, Embed, Embedded, Faceless

_TOO_MANY = "the gallery is too large to search in full: use a `guide`, or raise `block_size`"
_FACES_OF_A_TRACK = 3


class Search:
    """One query's way from its shortlist to its `Match`."""

    def __init__(self, block: Block, query: Face | Track) -> None:
        self.block = block
        self._track = query if isinstance(query, Track) else None
        self._all = best_first(query)
        self.faces = self._all[:1] if block.traits.pays_per_face else self._all
        """The faces that stand for the query."""
        self.met_a_missing_file = False
        self._doubt: str | None = None
        self._shortlist: Shortlist | None = None
        self._untried: list[Candidate] = []
        self._distances: dict[Candidate, float] = {}
        self._unseen: dict[str, str] = {}
        """The people with a photo that the provider couldn't use, and why."""
        self._threshold = 0.0
        self.stopped: str | None = None
        """The cap that left it unfinished."""

    def keep_sound(self, faults: dict[Face, str]) -> None:
        if not (usable := [face for face in self.faces if face not in faults]):
            self._doubt = faults[self.faces[0]]
        self.faces = usable[:_FACES_OF_A_TRACK]

    def begin(self, shortlist: Shortlist, threshold: float) -> None:
        self._shortlist, self._threshold = shortlist, threshold
        self._untried = list(shortlist.candidates)

    def confirm(self) -> Asking[None]:
        while not self.stopped and (turn := self._next_turn()):
            pairs = [(candidate.face, candidate.enrolled) for candidate in turn]
            if self.block.affordable(pairs) < len(pairs):
                return
            answers = yield Compare(self.block, pairs)
            self._untried = [candidate for candidate in self._untried if candidate not in turn]
            for candidate, answer in zip(turn, answers, strict=True):
                self._note(candidate, answer)

    def match(self) -> Match:
        nearest, face = self._nearest, (self.faces or self._all)[0]
        if self.faces and (self.stopped or self._next_turn()):
            return Match(face, reason=self.stopped or _TOO_MANY, track=self._track)
        distance = self._distances[nearest] if nearest else None
        if nearest and self._is_match(nearest):
            return Match(nearest.face, nearest.name, distance, nearest.enrolled, track=self._track)
        return Match(face, distance=distance, reason=self._why_undecided(), track=self._track)

    def _why_undecided(self) -> str | None:
        measured = {candidate.name for candidate in self._distances}
        unseen = (why for name, why in self._unseen.items() if name not in measured)
        is_complete = self._shortlist is None or self._shortlist.is_complete
        return self._doubt or next(unseen, None if is_complete else _TOO_MANY)

    @property
    def _nearest(self) -> Candidate | None:
        return min(self._distances, key=self._distances.__getitem__, default=None)

    def _is_match(self, candidate: Candidate) -> bool:
        return self._distances[candidate] <= self._threshold

    def _next_turn(self) -> list[Candidate]:
        untried, nearest = self._untried, self._nearest
        if not (untried and self._shortlist) or self.block.traits.faces_per_call > 1:
            return untried
        if not (nearest and self._is_match(nearest)):
            return [
                candidate
                for candidate in untried
                if candidate.guide_distance == untried[0].guide_distance
            ]
        # The first match needn't be the best one, if the guide could hardly tell two people apart.
        limit = nearest.guide_distance + self._shortlist.margin
        measured = {candidate.name for candidate in self._distances}
        return [
            each for each in untried if each.guide_distance <= limit and each.name not in measured
        ][:1]

    def _note(self, candidate: Candidate, answer: Answer) -> None:
        if isinstance(answer, CapSpent):
            self.stopped = answer.reason
        elif not isinstance(answer, Faceless):
            self._distances[candidate] = answer
        elif any(face.key == candidate.face.key for face in answer.faces):
            self._doubt = answer.reason
            self._untried = [each for each in self._untried if each.face is not candidate.face]
        else:
            self._unseen[candidate.name] = f"{candidate.enrolled.source}: {answer.reason}"
            self.met_a_missing_file |= answer.is_unreadable


def sift(searches: Sequence[Search]) -> Asking[None]:
    """Leave each search of one block with the faces that can be trusted."""
    faces = [face for search in searches for face in search.faces]
    embedded: Embedded = yield Embed(searches[0].block, faces)
    faults = embedded.unusable() | {face: cap.reason for face, cap in embedded.stopped.items()}
    for search in searches:
        search.keep_sound(faults)


def best_first(query: Face | Track) -> list[Face]:
    if isinstance(query, Face):
        return [query]
    return sorted(query.faces, key=lambda face: -face.quality)
