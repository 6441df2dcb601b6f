"""Which stored photos show a person: the guide proposes faces, and the provider confirms each."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

from owca_plugin.errors import NoFace
from owca_plugin.face import Box, Face
from owca_plugin.forks import Lock
from owca_plugin.gallery.face_index import Candidate, FaceIndex, reach_among
from owca_plugin.gallery.lookup import check_one_kind, kind_of
from owca_plugin.gallery.storage.base import Entry, Storage
from owca_plugin.oracle.eq5_bound import Block
from owca_plugin.oracle.requests import (
    TRUSTED,
    CapSpent,
    Confirm,
    Embed,
    Embedded,
    Faceless,
    Request,
    ask,
)
from owca_plugin.run import Run

_FEWEST_IN_A_ROUND = 5
"""For a guide that states no threshold: so many misses in a row end a search."""


@dataclass(frozen=True, slots=True)
class Hit:
    """A stored photo that shows the person who was searched for."""

    key: str
    """The photo's key. For a picture that is enrolled under a name, such as `ann/1.jpg`."""
    box: Box | None
    """Where their face is in that photo. None for a vector, or with no detector."""
    distance: float | None
    """The provider's. None if the hit was taken on the guide's word, under `agreement`."""
    name: str | None
    """The name that the face is enrolled under, if it is."""
    face: Face = field(repr=False, compare=False)
    """The stored face, whose `cutout().portrait()` can be shown."""

    @property
    def checked(self) -> bool:
        """Whether the provider confirmed it."""
        return self.distance is not None


class PhotoSearch:
    """The index is locked while it changes or is ranked, and never during a comparison.

    In its methods, a `threshold` of None stands for the provider's default.
    """

    def __init__(self, storage: Storage, default_threshold: float) -> None:
        self._storage, self._default_threshold = storage, default_threshold
        self._index, self._lock = FaceIndex(), Lock()
        self._kind: str | None = None

    def __len__(self) -> int:
        return len(self._index)

    def ids(self) -> list[str]:
        with self._lock:
            return list(self._index.ids())

    def check_kind(self, face: Face) -> None:
        """Refuse a face that can't be compared with those that are stored."""
        with self._lock:
            if self._kind is None:
                first = self._storage.get(list(itertools.islice(self._index.ids(), 1)))
                self._kind = next((kind_of(entry.face) for entry in first.values()), None)
            check_one_kind(filter(None, [self._kind, kind_of(face)]))

    def update(self, removed: Iterable[str], added: Iterable[str]) -> None:
        with self._lock:
            for id in removed:
                self._index.remove(id)
            if not self._index:  # it may now be filled with faces of another kind
                self._index, self._kind = FaceIndex(), None
            for id in added:
                self._index.add(id)

    def hits(self, run: Run, selfie: Face, threshold: float | None) -> list[Hit]:
        """One for each photo, nearest first."""
        entries = self._confirmed(run, selfie, threshold)
        hits = [Hit(e.key, e.face.box, distance, e.name, e.face) for e, distance in entries]
        if all(hit.checked for hit in hits):  # else the guide's order is the only one there is
            hits.sort(key=lambda hit: (hit.distance, hit.key))
        nearest: dict[str, Hit] = {}
        for hit in hits:
            nearest.setdefault(hit.key, hit)
        return list(nearest.values())

    def findable(self, run: Run, face: Face, threshold: float | None) -> list[Entry]:
        """The faces that a search for this one could find. Where it can, the guide alone says."""
        block = run.reading_block(face)
        if block.traits.guide and (reach := self._reach(block, threshold)) is not None:
            ids = [each.id for each in self._within(run, block, face, reach)]
            return list(self._storage.get(ids).values())
        try:
            return [entry for entry, _ in self._confirmed(run, face, threshold)]
        except NoFace:  # a search for it finds nothing either
            return []

    def _confirmed(
        self, run: Run, selfie: Face, threshold: float | None
    ) -> list[tuple[Entry, float | None]]:
        limit = self._default_threshold if threshold is None else threshold
        blocks = run.place([selfie])
        embedded: Embedded = run.drive(ask(Embed(blocks[0], [selfie])))
        for spent in embedded.stopped.values():
            raise spent.error()
        for reason in embedded.unusable().values():
            raise NoFace(reason, faces=(selfie,))
        confirm = partial(self._confirm, run, blocks, selfie, limit)
        if not blocks[0].traits.guide:
            return confirm([Candidate(id, math.inf) for id in sorted(self.ids())])
        if (reach := self._reach(blocks[0], threshold)) is not None:
            return confirm(self._within(run, blocks[0], selfie, reach))
        confirmed: list[tuple[Entry, float | None]] = []
        asked = 0
        while True:
            count = asked + max(_FEWEST_IN_A_ROUND, blocks[0].traits.faces_per_call)
            with self._lock:
                load = partial(self._load, run, selfie)
                nearest = run.drive(self._index.nearest(blocks[0], selfie, count, load))
            if not (more := confirm(nearest[asked:])):
                return confirmed
            confirmed, asked = confirmed + more, len(nearest)

    def _reach(self, block: Block, threshold: float | None) -> float | None:
        """None for a guide that states no threshold."""
        guide = block.traits.guide
        if guide and guide.is_provider and threshold is not None:
            return threshold
        if guide and guide.thresholds:
            return reach_among(len(self._index), guide.thresholds.same_person)
        return None

    def _within(self, run: Run, block: Block, face: Face, reach: float) -> list[Candidate]:
        with self._lock:
            return run.drive(self._index.within(block, face, reach, partial(self._load, run, face)))

    def _confirm(
        self,
        run: Run,
        blocks: list[Block],
        selfie: Face,
        limit: float,
        candidates: list[Candidate],
    ) -> list[tuple[Entry, float | None]]:
        """Each candidate gets a place in a block, so no number of hits can pass Eq. 5's bound."""
        found = self._storage.get([each.id for each in candidates])
        guide = blocks[0].traits.guide
        edge = guide.thresholds.same_person if guide and guide.thresholds else None
        candidates = [each for each in candidates if each.id in found]
        by_block: dict[Block, list[Candidate]] = {}
        for each in candidates:
            by_block.setdefault(run.place([found[each.id].face], blocks)[-1], []).append(each)
        requests: list[Request] = [
            Confirm(
                block,
                [(selfie, found[each.id].face) for each in own],
                "hit",
                limit,
                [each.guide_distance / edge if edge else math.inf for each in own],
            )
            for block, own in by_block.items()
        ]
        answers = [answer for own in run.drive(ask(requests)) for answer in own]
        for answer in answers:
            is_selfies_fault = isinstance(answer, Faceless) and selfie in answer.faces
            if isinstance(answer, CapSpent) or is_selfies_fault:
                raise answer.error()
        return [
            (found[each.id], answer if isinstance(answer, float) else None)
            for each, answer in zip(candidates, answers, strict=True)
            if answer is TRUSTED or (isinstance(answer, float) and answer <= limit)
        ]

    def _load(self, run: Run, selfie: Face, ids: Sequence[str]) -> dict[str, Face]:
        """A face that has no vector from this guide's model gets one, from its portrait."""
        entries = self._storage.get(ids)
        faces = [entry.face for entry in entries.values()]
        if run.traits(selfie).pays_to_rank:
            requests: list[Request] = [Embed(block, block.faces) for block in run.place(faces)]
        else:
            requests = [Embed(run.free_block(selfie), faces)]
        answers: list[Embedded] = run.drive(ask(requests))
        self._storage.keep_embeddings(list(entries.values()))
        for spent in (spent for each in answers for spent in each.stopped.values()):
            raise spent.error()
        sound = {face for each in answers for face in each.sound}
        return {id: entry.face for id, entry in entries.items() if entry.face in sound}
