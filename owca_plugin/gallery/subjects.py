"""Which face of a picture is the person in whose folder it lies. Only the free guide is asked."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from owca_plugin.face import Face, Floats
from owca_plugin.guide.vectors import Space, Vectors
from owca_plugin.oracle.eq5_bound import Block
from owca_plugin.oracle.requests import Asking, Rank

Photos: TypeAlias = list[list[Face]]
"""The faces in each of one person's pictures."""

SAMPLE = 50
"""So many of a folder's pictures are enough to show whose folder it is."""
_DOMINANT = 2
"""A face that is so many times as wide as any other is the subject, and they are background."""
_NEARLY_ALL = 0.75
"""The share of a person's pictures in which the guide should find them, hard views aside."""


def choose_subjects(
    block: Block, people: list[Photos], others: Sequence[Face] = ()
) -> Asking[list[list[Face | None]]]:
    """For each picture of each person, their face in it, or None where that stays unclear.

    Args:
        others: The enrolled faces of further people.
    """
    chooser = _Chooser(block, people, others)
    if block.traits.guide:
        topic = f"whose faces {[[len(faces) for faces in photos] for photos in people]}"
        chosen = yield Rank(block, topic, chooser.faces, chooser.choose)
    else:
        chosen = chooser.choose(None)
    return [[chooser.faces[row] if row >= 0 else None for row in own] for own in chosen]


def shows_one_person(block: Block, photos: Photos) -> Asking[bool]:
    """Whether somebody is in nearly all of these pictures, some of which may have no face."""
    shown = [faces for faces in photos if faces]
    faces = list(itertools.chain(*shown))

    def most_pictures(space: Space) -> int:
        distances = _to_each_picture(space.between(faces, faces), list(map(len, shown)))
        return int((distances <= _limits(block)[1]).sum(axis=1).max())

    most = yield Rank(block, f"one person {list(map(len, shown))}", faces, most_pictures)
    return bool(most >= _NEARLY_ALL * len(photos))


def are_several_people(block: Block, groups: list[list[Face]]) -> Asking[bool]:
    """Whether most of these groups of faces are strangers to one another."""
    faces = list(itertools.chain(*groups))

    def usual_distance(space: Space) -> float:
        weights = np.repeat(np.eye(len(groups), dtype=np.float32), list(map(len, groups)), axis=1)
        means = (
            space.vectors(faces).weighted_sums(weights / weights.sum(axis=1)[:, None]).prepared()
        )
        return float(np.median(means.between(means)[np.triu_indices(len(groups), 1)]))

    distance = yield Rank(block, f"apart {list(map(len, groups))}", faces, usual_distance)
    return bool(distance > _limits(block)[1])


def resembling(block: Block, faces: list[Face], others: list[Face]) -> Asking[list[Face]]:
    """Those of `faces` that the guide takes for the same person as one of `others`."""
    if not (faces and others and block.traits.guide):
        return []

    def rows(space: Space) -> list[int]:
        distances = _nearest(space.vectors(faces), space.vectors(others))
        return [int(row) for row in np.flatnonzero(distances <= _limits(block)[0])]

    found = yield Rank(block, f"resembling {len(faces)}", [*faces, *others], rows)
    return [faces[row] for row in found]


class _Chooser:
    """Works on the faces' rows. In `chosen`, -1 stands for a picture that is still unclear."""

    def __init__(self, block: Block, people: list[Photos], others: Sequence[Face]) -> None:
        self._same, self._far = _limits(block)
        self.faces = [*(face for photos in people for faces in photos for face in faces), *others]
        rows = itertools.count()
        self._people = [[[next(rows) for _ in faces] for faces in photos] for photos in people]
        self._others = list(range(len(self.faces) - len(others), len(self.faces)))
        self._copies = Counter(
            key for photos in people for key in {face.key for faces in photos for face in faces}
        )

    def choose(self, space: Space | None) -> list[list[int]]:
        chosen = [[rows[0] if len(rows) == 1 else -1 for rows in own] for own in self._people]
        vectors = space.vectors(self.faces) if space else None
        # Whoever the first round finds is a rival in the second, which alone may go by size.
        for is_last in (False, True):
            known = [[r for r in own if r >= 0 and not self.faces[r].poor] for own in chosen]
            rivals = self._distances_to_rivals(vectors, chosen, known) if vectors else {}
            for pictures, own, theirs in zip(self._people, chosen, known, strict=True):
                if unclear := {n: pictures[n] for n, row in enumerate(own) if row < 0}:
                    for n, row in self._settle(vectors, unclear, theirs, rivals, is_last).items():
                        own[n] = row
        return chosen

    def _distances_to_rivals(
        self, vectors: Vectors, chosen: list[list[int]], known: list[list[int]]
    ) -> dict[int, float]:
        """For each face of an unclear picture, how near the nearest face of another person is."""
        everyones = [*itertools.chain(*known), *self._others]
        owners = np.repeat(np.arange(len(known) + 1), [*map(len, known), len(self._others)])
        rivals, distances = vectors[everyones], dict[int, float]()
        for person, (pictures, own) in enumerate(zip(self._people, chosen, strict=True)):
            rows = [r for rows, row in zip(pictures, own, strict=True) if row < 0 for r in rows]
            if rows and everyones:
                nearest = _nearest(vectors[rows], rivals, owners != person)
                distances |= dict(zip(rows, nearest.tolist(), strict=True))
        return distances

    def _settle(
        self,
        vectors: Vectors | None,
        pictures: dict[int, list[int]],
        known: list[int],
        rivals: dict[int, float],
        may_go_by_size: bool,
    ) -> dict[int, int]:
        """The face that the person's `known` faces show, unless it is more like a rival's."""
        rows = list(itertools.chain(*pictures.values()))

        def distances_to(anchors: list[int]) -> dict[int, float]:
            if not (vectors and anchors):
                return dict.fromkeys(rows, np.inf)
            nearest = _nearest(vectors[rows], vectors[anchors[:SAMPLE]])
            return dict(zip(rows, nearest.tolist(), strict=True))

        own = distances_to(known)
        taken = {row for row in rows if rivals.get(row, np.inf) < min(own[row], self._same)}
        is_rival_in_several = sum(not taken.isdisjoint(each) for each in pictures.values()) > 1
        pictures = {
            n: left for n in pictures if (left := [r for r in pictures[n] if r not in taken])
        }
        if vectors and not known and (known := self._most_shown(vectors, list(pictures.values()))):
            own = distances_to(known)
        if is_rival_in_several and not known:
            return {}  # that rival may be this very person, who has a second folder
        settled = {}
        for n, left in pictures.items():
            if own[nearest := min(left, key=own.__getitem__)] < self._far:
                settled[n] = nearest
            # One picture that shows somebody else may be the misfiled one, but several are not.
            elif may_go_by_size and len(known) < 2 and (not known or len(left) > 1):
                settled[n] = self._dominant(left)
        return settled

    def _most_shown(self, vectors: Vectors, pictures: list[list[int]]) -> list[int]:
        """A face whose person is in more pictures than anybody beside them, if there is one."""
        if len(pictures := pictures[:SAMPLE]) < 2:
            return []
        rows = list(itertools.chain(*pictures))
        among = vectors[rows].between(vectors[rows])
        distances = _to_each_picture(among, list(map(len, pictures)))
        counts = dict(zip(rows, (distances <= self._same).sum(axis=1).tolist(), strict=True))
        best = max(rows, key=counts.__getitem__)
        is_other = among[rows.index(best)] > self._far
        runner_up = max((counts[r] for r in itertools.compress(rows, is_other)), default=1)
        return [best] if counts[best] > runner_up else []

    def _dominant(self, rows: list[int]) -> int:
        """Size says nothing of a picture that lies in several people's folders."""
        largest, *rest = sorted(rows, key=lambda row: -self.faces[row].size)
        face = self.faces[largest]
        stands_out = all(face.size >= _DOMINANT * self.faces[row].size for row in rest)
        return largest if not rest or (stands_out and self._copies[face.key] == 1) else -1


def _limits(block: Block) -> tuple[float, float]:
    """Within the first distance two faces are one person's, and beyond the second they aren't."""
    known = block.traits.guide.thresholds if block.traits.guide else None
    return (known.same_person, known.max_same_person) if known else (0, np.inf)


def _to_each_picture(distances: Floats, sizes: list[int]) -> Floats:
    """From a column for each face to one for each picture, by its nearest face."""
    return np.minimum.reduceat(distances, [0, *itertools.accumulate(sizes[:-1])], axis=1)


def _nearest(faces: Vectors, others: Vectors, counts: np.ndarray | bool = True) -> Floats:
    """Each face's distance to the nearest of the others that count, a few rows at a time."""
    parts = (faces[start : start + SAMPLE] for start in range(0, len(faces), SAMPLE))
    return np.concatenate(
        [p.between(others).min(axis=1, where=counts, initial=np.inf) for p in parts]
    )
