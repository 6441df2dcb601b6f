"""What the guide finds odd in a gallery. It is all free, and none of it is proven yet."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from owca_plugin.face import Face, Floats, Ints
from owca_plugin.gallery.limits import CLOSE_CALL, default_threshold, reach
from owca_plugin.guide.vectors import Space

_FAR = 1.25
"""Times the threshold. Hardly any picture is this far from all of its person's others."""
_SLACK = 1.05
"""Times the threshold. Two folders of one person are this near on average, and look-alikes not."""
_LENIENCE = 10
"""A false pair of folders costs its reader a glance, so it may be likelier than a wrong name."""
_OWN_WITNESSES, _TWIN_WITNESSES, _MOST_TWINS = 2, 3, 3
_CELLS = 4_000_000
"""The most distances to hold at once."""


class Suspect(NamedTuple):
    """A face that may be in the wrong folder. Faces go by their places in the gallery."""

    face: int
    own: list[int]
    """The nearest of the faces that its folder usually shows."""
    rival: int | None
    """A near face that another folder usually shows."""
    is_far: bool
    """True if it is so unlike its folder that it needs no rival to be wrong."""
    faction: int | None
    """Set if its folder shows several people equally often, and says which of those it is."""


class Twins(NamedTuple):
    """A folder's most typical face, and the faces near it in another folder."""

    face: int
    others: list[int]
    chances: int
    """How strict to be: it stands for the chances that two folders like these match by luck."""


class Survey:
    """A folder's core is its largest set of faces that are linked within the threshold.

    Args:
        faces, sizes: The gallery's faces, folder by folder, and how many each folder has.
        threshold: The guide's own, for one person.
    """

    def __init__(
        self, space: Space, faces: Sequence[Face], sizes: Sequence[int], threshold: float
    ) -> None:
        self._rows, self._threshold = space.vectors(faces), threshold
        self._folder = np.repeat(np.arange(len(sizes)), sizes)
        self._is_core = np.zeros(len(faces), bool)
        self._factions = np.full(len(faces), -1)
        self._own = np.zeros((len(faces), _OWN_WITNESSES), int)
        self._own_guesses = np.full(self._own.shape, np.inf)
        self._typical: list[int] = []
        for start, stop in itertools.pairwise(itertools.accumulate(sizes, initial=0)):
            self._look_within(np.arange(start, stop))
        self._core_sizes = np.bincount(self._folder[self._is_core], minlength=len(sizes))

    def findings(self) -> tuple[list[Suspect], list[Twins]]:
        twins, elsewhere = [], np.full(len(self._rows), np.inf)
        for face, guide_distances in self._to_other_folders(self._typical):
            twins += self._twins_of(face, guide_distances)
            np.minimum(elsewhere, guide_distances, out=elsewhere)
        own = self._own_guesses[:, 0]
        is_drawn_away = elsewhere <= np.minimum(own - CLOSE_CALL * self._threshold, self._threshold)
        odd = np.flatnonzero(np.isfinite(own) & (is_drawn_away | ~self._is_core)).tolist()
        suspects = [self._suspect(*each) for each in self._to_other_folders(odd)]
        return [each for each in suspects if each.is_far or each.rival is not None], twins

    def _look_within(self, places: Ints) -> None:
        guide_distances = self._rows[places].between(self._rows[places])
        parts, largest = _largest_parts(guide_distances <= self._threshold)
        if len(largest) > 1:  # two hard pictures of one person are no reason to doubt either
            parts, largest = _largest_parts(guide_distances <= _FAR * self._threshold)
        is_usual = np.isin(parts, largest)
        if len(largest) == 1:
            self._is_core[places] = is_usual
            totals = np.where(is_usual, guide_distances[:, is_usual].sum(axis=1), np.inf)
            self._typical.append(int(places[totals.argmin()]))
            np.fill_diagonal(guide_distances, np.inf)
        else:
            self._factions[places[is_usual]] = parts[is_usual]
            guide_distances[parts[:, None] == parts] = np.inf
        guide_distances[:, ~is_usual] = np.inf
        nearest = np.argsort(guide_distances, axis=1, kind="stable")[:, :_OWN_WITNESSES]
        self._own[places, : nearest.shape[1]] = places[nearest]
        self._own_guesses[places, : nearest.shape[1]] = np.take_along_axis(
            guide_distances, nearest, 1
        )

    def _to_other_folders(self, faces: list[int]) -> Iterator[tuple[int, Floats]]:
        """Each face with its distances to all faces. Those of its own folder are infinite."""
        step = max(1, _CELLS // len(self._rows))
        for start in range(0, len(faces), step):
            some = faces[start : start + step]
            guide_distances = self._rows[some].between(self._rows)
            guide_distances[self._folder[some][:, None] == self._folder] = np.inf
            yield from zip(some, guide_distances, strict=True)

    def _twins_of(self, face: int, guide_distances: Floats) -> list[Twins]:
        """The smaller folder asks, so that each pair comes once."""
        sizes, own = self._core_sizes, self._folder[face]
        found = []
        for folder in np.unique(
            self._folder[self._is_core & (guide_distances <= _SLACK * self._threshold)]
        ):
            if (sizes[folder], folder) < (sizes[own], own):
                continue
            ours, theirs = self._core(own), self._core(folder)
            # Look-alikes have a few close pairs, but on average theirs are far apart.
            guide_distance = self._rows[ours].between(self._rows[theirs]).mean()
            chances = math.comb(len(sizes), 2) // (_LENIENCE * len(ours) * len(theirs))
            if guide_distance <= _SLACK * default_threshold(self._threshold, chances):
                nearest = theirs[
                    np.argsort(guide_distances[theirs], kind="stable")[:_TWIN_WITNESSES]
                ]
                found.append((guide_distance, Twins(face, nearest.tolist(), chances)))
        return [twins for _, twins in sorted(found)[:_MOST_TWINS]]

    def _core(self, folder: int) -> Ints:
        return np.flatnonzero(self._is_core & (self._folder == folder))

    def _suspect(self, face: int, guide_distances: Floats) -> Suspect:
        guide_distances = np.where(self._is_core, guide_distances, np.inf)
        rival, own = int(guide_distances.argmin()), self._own_guesses[face]
        is_near = guide_distances[rival] <= min(
            own[0], reach(self._threshold, len(guide_distances))
        )
        return Suspect(
            face,
            own=self._own[face][np.isfinite(own)].tolist(),
            rival=rival if is_near else None,
            is_far=bool(own[0] > _FAR * self._threshold),
            faction=None if self._factions[face] < 0 else int(self._factions[face]),
        )


def _largest_parts(is_linked: np.ndarray) -> tuple[Ints, Ints]:
    """The part that each face is linked into, and the parts that no other outnumbers."""
    if is_linked.all(axis=0).any():
        return np.zeros(len(is_linked), int), np.zeros(1, int)
    from scipy.sparse.csgraph import connected_components

    parts = connected_components(is_linked, directed=False)[1]
    sizes = np.bincount(parts)
    return parts, np.flatnonzero(sizes == sizes.max())
