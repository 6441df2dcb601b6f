"""What the guide finds odd in a gallery. It is all free, and none of it is proven yet."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from owca_plugin.face import Face, Ints
from owca_plugin.gallery.templates import Nearby, Templates
from owca_plugin.guide.naming_rule import DOUBTFUL
from owca_plugin.guide.vectors import Space

MARGIN = 0.2
"""Times the threshold. A face is taken for another person's only if it is this much nearer."""
_FAR = 1.25
"""Times the threshold. Hardly any picture is this far from all of its person's others."""
_SETTLED = 0.5
"""Times the threshold. To save time, a face this near one of its folder's is not looked up."""
_SAMPLE = 1000
"""So many of a folder's faces stand for it, so that time and memory grow only with its size."""
_TYPICAL_FACES = 3
"""So many of a folder's faces are looked up together, to find another folder of its person."""


class Suspect(NamedTuple):
    """A face that may be in the wrong folder. Faces go by their indices in the gallery."""

    picture: int
    """The face that stood for its picture. It differs from `face` if a bystander says more."""
    face: int
    own: int
    """The nearest of the faces that its folder usually shows."""
    rival: int | None
    """The nearest face of the other person whom it may show, by the naming rule."""
    is_far: bool
    """True if it is so unlike its folder that it needs no rival to be wrong."""
    faction: int | None
    """Set if its folder shows several people equally often, and says which of those it is."""


class Split(NamedTuple):
    """A person who may have two folders: a typical face of one, and those near it in the other."""

    face: int
    others: list[int]


class Survey:
    """A folder's core is its largest set of faces that are linked within the threshold.

    The cores are then taken for a gallery, and the naming rule says whom else a face may show.

    Args:
        faces: One face of each picture, folder by folder, and then all the bystanders.
        sizes: How many pictures each folder has.
        beside: For each bystander, the index of the face that stands for their picture.
        threshold: The guide's own, for one person.
    """

    def __init__(
        self,
        space: Space,
        faces: Sequence[Face],
        sizes: Sequence[int],
        beside: Sequence[int],
        threshold: float,
    ) -> None:
        self._space, self._faces, self._sizes, self._threshold = space, faces, sizes, threshold
        self._rows = space.vectors(faces)
        self._picture = np.array([*range(sum(sizes)), *beside])
        self._folder = np.repeat(np.arange(len(sizes)), sizes)[self._picture]
        self._cores: dict[int, list[int]] = {}
        """The most typical come first. A folder that shows several people equally has none."""
        self._factions = np.full(len(faces), -1)
        """In such a folder, which of those people each face is."""
        self._own = np.zeros(len(faces), int)
        self._to_own = np.full(self._own.shape, np.inf)
        by_folder = np.argsort(self._folder, kind="stable")
        for folder, own in enumerate(np.split(by_folder, np.bincount(self._folder).cumsum()[:-1])):
            usual = self._find_usual(folder, own[: sizes[folder]])
            for start in range(0, len(own), _SAMPLE):
                self._find_nearest(own[start : start + _SAMPLE], usual)
        people = {folder: [faces[each] for each in core] for folder, core in self._cores.items()}
        self._templates = Templates(people, threshold, is_plain=False)

    def suspects(self) -> list[Suspect]:
        """A picture is judged by its face that is most like the folder's.

        If even that one is far, any face that is another person's says whose picture it is.
        """
        to_own = self._to_own
        is_settled = np.isinf(to_own) | (to_own <= _SETTLED * self._threshold)
        odd = np.flatnonzero(~np.isin(self._picture, self._picture[is_settled]))
        odd = odd[np.argsort(to_own[odd], kind="stable")].tolist()
        rivals = self._others_near([[face] for face in odd], DOUBTFUL)
        suspects = {each.face: each for each in map(self._suspect, odd, rivals)}
        chosen: dict[int, Suspect] = {}
        for suspect in suspects.values():
            nearer = chosen.setdefault(suspect.picture, suspect)
            if nearer.is_far and nearer.rival is None and suspect.rival is not None:
                chosen[suspect.picture] = suspect
        claimed = Counter(self._folder[p] for p, each in chosen.items() if each.rival is not None)
        for picture in chosen:  # a bystander must not take a folder's last picture
            if claimed[folder := self._folder[picture]] == self._sizes[folder]:
                chosen[picture] = suspects[picture]
        return sorted(each for each in chosen.values() if each.is_far or each.rival is not None)

    def splits(self) -> list[Split]:
        """Two folders may each find the other, and then the smaller one's finding is kept."""
        smallest_first = sorted(self._cores, key=lambda folder: len(self._cores[folder]))
        typical = [self._cores[folder][:_TYPICAL_FACES] for folder in smallest_first]
        found: dict[frozenset[int], Split] = {}
        for faces, others in zip(typical, self._others_near(typical, 1), strict=True):
            for other in (each for each in others if self._mostly_match(faces, each.person)):
                theirs = [self._cores[other.person][picture] for _, picture in other.pairs]
                split = Split(faces[other.pairs[0][0]], list(dict.fromkeys(theirs)))
                found.setdefault(frozenset([self._folder[faces[0]], other.person]), split)
        return list(found.values())

    def _mostly_match(self, faces: list[int], folder: int) -> bool:
        """One stray picture in a small folder mustn't make two people one."""
        distances = self._rows[faces].between(self._rows[self._cores[folder][:_TYPICAL_FACES]])
        return bool((distances <= _FAR * self._threshold).mean() > 0.5)

    def _find_usual(self, folder: int, indices: Ints) -> Ints:
        """The folder's core, or else the faces of its factions."""
        sample = indices[:: math.ceil(len(indices) / _SAMPLE)]
        distances = self._rows[sample].between(self._rows[sample])
        parts, largest = _largest_parts(distances <= self._threshold)
        if len(largest) > 1:  # two hard pictures of one person are no reason to doubt either
            parts, largest = _largest_parts(distances <= _FAR * self._threshold)
        is_usual = np.isin(parts, largest)
        usual = sample[is_usual]
        if len(largest) == 1:
            totals = distances[is_usual][:, is_usual].sum(axis=1).round(4)
            self._cores[folder] = usual[np.argsort(totals, kind="stable")].tolist()
        else:
            self._factions[usual] = parts[is_usual]
        return usual

    def _find_nearest(self, faces: Ints, usual: Ints) -> None:
        """For each face, the nearest usual one, outside its own picture and faction."""
        distances = self._rows[faces].between(self._rows[usual])
        pictures, factions = self._picture[faces, None], self._factions
        is_ally = (factions[pictures] == factions[usual]) & (factions[usual] >= 0)
        distances[is_ally | (pictures == usual)] = np.inf
        self._own[faces] = usual[distances.argmin(axis=1)]
        self._to_own[faces] = distances.min(axis=1)

    def _others_near(self, queries: list[list[int]], doubt: float) -> Iterator[list[Nearby]]:
        """For each query, the other folders that the naming rule leaves within this doubt."""
        for start in range(0, len(queries), _SAMPLE):
            some = queries[start : start + _SAMPLE]
            faces = [[self._faces[index] for index in query] for query in some]
            for query, people in zip(some, self._templates.nearby(self._space, faces), strict=True):
                own = self._folder[query[0]]
                yield [each for each in people if each.person != own and each.doubt <= doubt]

    def _suspect(self, face: int, others: list[Nearby]) -> Suspect:
        to_own, picture, rival = self._to_own[face], int(self._picture[face]), None
        if others:
            nearest = self._cores[others[0].person][others[0].pairs[0][1]]
            distance = self._rows[[face]].along(self._rows[[nearest]])[0]
            rival = nearest if distance <= to_own - MARGIN * self._threshold else None
        return Suspect(
            picture,
            face,
            own=int(self._own[face]),
            rival=rival,
            is_far=bool(to_own > _FAR * self._threshold),
            faction=None if self._factions[picture] < 0 else int(self._factions[picture]),
        )


def likelier_subjects(
    space: Space, folders: Sequence[Sequence[Sequence[Face]]], threshold: float
) -> list[list[int]]:
    """For each picture of each folder, which of its faces should stand for it.

    That is the first, unless no other picture of the folder shows that face, and one does show a
    bystander. Enrolment passes over the face of a person who has a second folder, for instance.
    """
    found = []
    for pictures in folders:
        sample = list(enumerate(pictures))[:: math.ceil(len(pictures) / _SAMPLE)]
        numbers = np.array([number for number, faces in sample for _ in faces])
        rows = space.vectors([face for _, faces in sample for face in faces])
        found.append([0] * len(pictures))
        for number, faces in enumerate(pictures):
            if len(faces) > 1:
                distances = space.vectors(faces).between(rows)
                nearest = distances.min(axis=1, where=numbers != number, initial=np.inf)
                if nearest[0] > _FAR * threshold and nearest.min() <= threshold:
                    found[-1][number] = int(nearest.argmin())
    return found


def _largest_parts(is_linked: np.ndarray) -> tuple[Ints, Ints]:
    """The part that each face is linked into, and the parts that no other outnumbers."""
    if is_linked.all(axis=0).any():
        return np.zeros(len(is_linked), int), np.zeros(1, int)
    from scipy.sparse.csgraph import connected_components

    parts = connected_components(is_linked, directed=False)[1]
    sizes = np.bincount(parts)
    return parts, np.flatnonzero(sizes == sizes.max())
