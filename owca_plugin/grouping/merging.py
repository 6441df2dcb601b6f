"""The default method: groups within the threshold attract and merge, and all others repel.

It looks only at neighbours, so it needs no matrix of all pairs. Each merge rests on a link: a pair
of faces, one from each side, that is itself within the threshold.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from owca_plugin.face import Floats, Ints
from owca_plugin.grouping.graphs import components, spanning_forest
from owca_plugin.grouping.prototypes import Members, TrackVectors
from owca_plugin.grouping.settings import Constraints
from owca_plugin.guide.neighbours import NeighbourSearch, nearest_earlier, some_earlier

_NEIGHBOURS = 8
"""Enough to tie a person together. Pieces that remain find each other in the next search."""
_LINK_SHARE = 1 / 3
"""The most weight that two groups' closest pair of faces gets, beside their prototypes."""
_REACH = 1.2
"""An odd view may attract a group whose prototype is up to this many thresholds away."""
_SURE = 0.75
"""Times the threshold. A pair this near is one person's, whoever else is near."""
_OFTEN = 3
"""Being seen together once may be a collage, and each further time weighs this much more. Groups
that were seen together this often, however large, merge only if they are surely one person."""
_MOST_TO_SEARCH_WHOLLY = 500

LINK = np.dtype([("faces", np.int32, 2), ("distance", np.float32)])
Links: TypeAlias = NDArray[np.void]


class Groups:
    """Tracks in groups, each tied together by links. A group goes by the number of a track.

    Args:
        crowding: For each face, how much further from others it counts.
        needs_spares: Whether the provider may refuse a link. If not, a quicker search will do.
    """

    def __init__(
        self,
        tracks: TrackVectors,
        constraints: Constraints,
        *,
        crowding: Callable[[Ints], Floats] | None = None,
        needs_spares: bool = True,
    ) -> None:
        self._tracks, self._constraints = tracks, constraints
        self._crowding, self._needs_spares = crowding, needs_spares
        self.labels = np.arange(len(tracks))
        self.prototypes = tracks.prototypes.take(self.labels)
        self._links = [np.empty(0, LINK)]
        self._relabel(constraints.starts)

    @property
    def names(self) -> Ints:
        """The groups of sound tracks."""
        sound = self._constraints.sound
        return np.extract(self.labels[sound] == sound, sound)

    def is_known(self, groups: Ints) -> NDArray[np.bool]:
        return np.isin(groups, self.labels[self._constraints.known])

    def merge(self, threshold: float) -> None:
        """Merge while any two groups attract. Known people take no part."""
        self._merge_all(threshold)
        if len(self._constraints.marks) > len(self._constraints.known):
            self._reunite(threshold)

    def combine(self, wanted: Ints) -> Ints:
        """Give the tracks these labels, as far as links tie them together.

        Of two that were seen together, the one that fits worse is left alone. Those are returned.
        """
        constraints, own, everyone = (
            self._constraints,
            self._tracks.prototypes,
            np.arange(len(wanted)),
        )
        labels, marked = np.unique(wanted, return_inverse=True)[1], constraints.marked
        centres = own.pooled(everyone, labels).centres(labels[marked])
        is_new = ~self.is_known(self.labels[marked])
        order = np.lexsort((own.to_centres(marked, centres), is_new))
        firsts = np.unique(
            (constraints.marks * len(wanted) + labels[marked])[order], return_index=True
        )[1]
        later = np.delete(order, firsts)
        odd = np.unique(marked[later[is_new[later]]])
        labels[odd] = len(wanted) + odd
        edges = self._tracks.owners[np.concatenate(self._links)["faces"]]
        edges = edges[labels[edges[:, 0]] == labels[edges[:, 1]]]
        edges = np.vstack([edges, np.column_stack([everyone, constraints.starts])])
        self.labels, self.prototypes = everyone, own.take(everyone)
        self._relabel(components(edges, len(wanted)))
        return odd

    def keep_links(self, faces: Ints, threshold: float) -> Links:
        """Those of these pairs of faces that are within the threshold, the shortest first."""
        distances = self._tracks.distances(*faces.T)
        is_short = distances <= np.float64(threshold)  # as the oracle's answer will be compared
        links = np.empty(is_short.sum(), LINK)
        links["faces"], links["distance"] = faces[is_short], distances[is_short]
        self._links.append(links)
        return links[links["distance"].argsort(kind="stable")]

    def allowances(self, a: Ints, b: Ints) -> Floats:
        """The share of the threshold that each pair of groups keeps, for being seen together.

        It falls with the share of the smaller group that was seen with the other: to 0 for a face
        that is alone, and for a large group that was seen with the other a third of the time.
        """
        times = self._times_together(a, b)
        smaller = np.minimum(self.prototypes.sizes[a], self.prototypes.sizes[b])
        shares = np.where(times > 0, 1 + _OFTEN * (times - 1), 0) / smaller
        return np.asarray(np.where(times < _OFTEN, 1 - shares**2, np.minimum(1 - shares, _SURE)))

    def merge_down_to(self, count: int) -> None:
        """Merge the nearest groups, however far apart, except those that were seen together."""
        if len(self.names) > count:
            self._merge_all(math.inf, count)
        if count < len(names := self.names) <= _MOST_TO_SEARCH_WHOLLY:
            # Those seen together may have filled each other's lists of neighbours.
            a, b = self._near(names, names, len(names), math.inf)
            self._merge_along(self._links_between(a, b, math.inf), math.inf, count)

    def attach(self, poor: Ints, threshold: float) -> None:
        """Put each poor track with the group that attracts it most. It moves no prototype."""
        while len(poor := poor[self.labels[poor] == poor]) and len(self.names):
            a, b = self._near(poor, self.names, _NEIGHBOURS, _REACH * threshold)
            links = self._attracting(self._links_between(a, b, threshold), threshold)
            if not len(links):
                return
            a, b = self._ends(links)
            chosen = np.sort(np.unique(a, return_index=True)[1])
            chosen = chosen[self._admitted(a[chosen], b[chosen])]
            self.labels[a[chosen]] = b[chosen]

    def adopt(self, labels: Ints, distances: Floats) -> None:
        """Take the groups that another solver found, and link them along the nearest tracks."""
        a, b = np.nonzero(np.tril(labels[:, None] == labels, -1))
        order = distances[a, b].argsort(kind="stable")
        a, b = self.labels[a[order]], self.labels[b[order]]
        chosen = spanning_forest(np.column_stack([a, b]), len(labels))
        self._links_between(a[chosen], b[chosen], math.inf)
        self._relabel(labels)

    def inner_links(self) -> Ints:
        """Pairs of faces that tie each group together, with some to spare, the shortest first."""
        links = np.concatenate(self._links)
        links = links[np.equal(*self._ends(links))]
        return links["faces"][links["distance"].argsort(kind="stable")]

    def _merge_all(self, threshold: float, fewest: int = 0) -> None:
        """With `fewest`, it stops at so many groups, and known people take part."""
        names = self._active(with_known=fewest > 0)
        centres = self.prototypes.centres(names)
        if self._needs_spares or fewest:
            found = nearest_earlier(centres, _NEIGHBOURS, threshold)
        else:
            found = some_earlier(centres, _NEIGHBOURS, threshold, _SURE * threshold)
        a, b = (names[indices] for indices in found.pairs())
        del centres, found
        grown = names[self.prototypes.sizes[names] > 1]
        while True:
            sizes = self.prototypes.sizes.copy()
            self._merge_along(self._links_between(a, b, threshold), threshold, fewest)
            names = self._active(with_known=fewest > 0)
            grown = np.union1d(grown, names[self.prototypes.sizes[names] > sizes[names]])
            grown = np.unique(self.labels[grown])
            if not len(grown) or len(names) <= max(fewest, 1):
                return
            a, b = self._near(names, grown, _NEIGHBOURS // 2, _REACH * threshold)
            grown = grown[:0]

    def _active(self, *, with_known: bool) -> Ints:
        names = self.names
        return names if with_known else names[~self.is_known(names)]

    def _reunite(self, threshold: float) -> None:
        """A collage or a mirror shows a person twice, and each face gathers some of their photos.

        Where two groups are near enough for how seldom they were seen together, they are one.
        """
        links = self._shortest_of_each_pair(np.concatenate(self._links))
        links = links[self._times_together(*self._ends(links)) > 0]
        a, b = ends = self._ends(links)
        is_one = self._proximities(links) < threshold * self.allowances(a, b)
        if (is_one := is_one & ~self.is_known(ends).any(axis=0)).any():
            self.combine(components(ends.T[is_one], len(self.labels))[self.labels])
            self._merge_all(threshold)

    def _closest_faces(self, a: Ints, b: Ints) -> Ints:
        """A near pair of faces for each pair of groups, found from `b`'s prototype."""
        tracks = self._tracks
        faces = Members.by(self.labels[tracks.owners])
        first = tracks.nearest_faces(faces, a, self.prototypes.means, b)
        second = tracks.nearest_faces(faces, b, tracks.rows, first)
        return np.column_stack([tracks.nearest_faces(faces, a, tracks.rows, second), second])

    def _near(self, some: Ints, others: Ints, count: int, within: float) -> tuple[Ints, Ints]:
        queries, rows = self.prototypes.centres(some), self.prototypes.centres(others)
        a, b = NeighbourSearch(len(some)).nearest(queries, rows, count, within).pairs()
        return some[a], others[b]

    def _links_between(self, a: Ints, b: Ints, threshold: float) -> Links:
        """Find and keep a link for each of these pairs of groups that has one."""
        return self.keep_links(self._closest_faces(a[a != b], b[a != b]), threshold)

    def _ends(self, links: Links) -> Ints:
        return np.asarray(self.labels[self._tracks.owners[links["faces"].T]])

    def _shortest_of_each_pair(self, links: Links) -> Links:
        links = links[links["distance"].argsort(kind="stable")]
        a, b = np.sort(self._ends(links), axis=0)
        shortest = np.sort(np.unique(a * len(self.labels) + b, return_index=True)[1])
        return np.asarray(links[shortest[a[shortest] != b[shortest]]])

    def _proximities(self, links: Links) -> Floats:
        a, b = self._ends(links)
        sizes, overall = self.prototypes.sizes, self.prototypes.along(a, b)
        # A group much smaller than another may be one odd view of it, so its link counts too.
        # A name needs more than that.
        share = _LINK_SHARE * (1 - np.minimum(sizes[a], sizes[b]) / np.maximum(sizes[a], sizes[b]))
        share[self.is_known(a) | self.is_known(b)] = 0
        return np.asarray(overall - share * np.maximum(overall - links["distance"], 0))

    def _attracting(self, links: Links, threshold: float) -> Links:
        """The links whose groups attract, the strongest first."""
        proximities = self._proximities(links)
        kept = (proximities <= threshold) & (self._times_together(*self._ends(links)) == 0)
        if self._crowding:
            is_unsure = kept & (proximities > _SURE * threshold)
            unsure = links[is_unsure]
            sizes = self.prototypes.sizes[self._ends(unsure).T]  # a prototype has lost the noise
            proximities[is_unsure] += (self._crowding(unsure["faces"]) / sizes).sum(axis=1)
            kept &= proximities <= threshold
        return np.asarray(links[kept][proximities[kept].argsort(kind="stable")])

    def _merge_along(self, links: Links, threshold: float, fewest: int) -> None:
        """In each round, two groups that are each other's nearest merge, and take in every group
        whose nearest is one of them. So a person with thousands of photos needs few rounds."""
        while (surplus := len(self.names) - max(fewest, 1)) > 0:
            links = self._shortest_of_each_pair(links)
            pairs = self._ends(self._attracting(links, threshold)).T
            if not len(pairs):
                return
            strongest = np.sort(np.unique(pairs, return_index=True)[1])
            a, b = pairs.ravel()[strongest], pairs.ravel()[strongest ^ 1]
            nearest = np.full(len(self.labels), -1)
            nearest[a] = b
            homes = np.minimum(b, nearest[b])
            moves = np.flatnonzero((nearest[nearest[b]] == b) & (a != homes))
            moves = moves[self._admitted(a[moves], homes[moves])]
            if fewest > 1:  # each merge changes who is nearest, so the last ones go one by one
                moves = moves[: max(1, surplus // 8)]
            self._move(a[moves], homes[moves])

    def _relabel(self, labels: Ints) -> None:
        movers = np.flatnonzero((self.labels == np.arange(len(labels))) & (labels != self.labels))
        self._move(movers, labels[movers])

    def _move(self, movers: Ints, homes: Ints) -> None:
        if not len(movers):
            return
        names, labels = np.unique(homes, return_inverse=True)
        own = self.prototypes
        pooled = own.pooled(np.r_[names, movers], np.r_[np.arange(len(names)), labels])
        own.means[names], own.spreads[names] = pooled.means, pooled.spreads
        own.sizes[names] = pooled.sizes
        renamed = np.arange(len(self.labels))
        renamed[movers] = homes
        self.labels = renamed[self.labels]

    def _marks_of(self, groups: Ints) -> tuple[Ints, Ints]:
        """Every mark of these groups, each with the index of its group."""
        seen = Members.by(self.labels[self._constraints.marked], len(self.labels))
        entries, indices = seen.of(groups)
        return self._constraints.marks[entries], indices

    def _times_together(self, a: Ints, b: Ints) -> Ints:
        """How many marks each pair of groups shares."""
        constraints, count = self._constraints, len(self.labels)
        if not len(constraints.marks):
            return np.zeros(len(a), int)
        seen = self.labels[constraints.marked]
        totals = np.bincount(seen, minlength=count)
        fewer, more = np.where(totals[a] <= totals[b], [a, b], [b, a])
        marks, indices = self._marks_of(fewer)
        is_shared = np.isin(marks * count + more[indices], constraints.marks * count + seen)
        return np.bincount(indices[is_shared], minlength=len(a))

    def _admitted(self, movers: Ints, homes: Ints) -> Ints:
        """Which moves bring no mark to a home that it, or an earlier mover, already has."""
        admitted = self._times_together(movers, homes) == 0
        marks, indices = self._marks_of(movers)
        _, firsts, entries = np.unique(
            marks * len(self.labels) + homes[indices], return_index=True, return_inverse=True
        )
        admitted[indices[indices != indices[firsts][entries]]] = False
        return np.asarray(admitted)
