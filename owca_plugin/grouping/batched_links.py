"""Links for a provider that compares one face with many in a call.

A fan is the links of one call, which all share a face, its hub. A plan's spare links share none,
so each would take a whole call and leave the rest of it empty.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from owca_plugin.face import Ints
from owca_plugin.grouping.plan import Plan
from owca_plugin.grouping.prototypes import Members, Tracks
from owca_plugin.oracle.eq5_bound import eq5_bound
from owca_plugin.oracle.traits import OracleTraits

_FACES_A_PIECE = 6
"""More gain little, and give a stranger whom the guide misplaced more chances to pass."""
_NEAR_SHARE = 0.7
"""Times the guide's threshold. A piece whose link failed needs a hub this near, or its own."""


class Progress(NamedTuple):
    """How far a proof has come. A piece is a set of tracks that proven links tie together."""

    pieces: Ints
    """For each track, the first of its piece."""
    wanted: Ints
    """The fewest links that would tie each group's pieces together."""
    hubs: Ints
    """The hubs so far. Two pieces that each have one are tried no more."""
    asked: Ints
    faceless: Ints


class Fans:
    """One round's fans. The first round keeps the plan's hubs, and a retry chooses new ones."""

    def __init__(
        self,
        tracks: Tracks,
        plan: Plan,
        traits: OracleTraits,
        progress: Progress,
        *,
        is_retry: bool,
    ) -> None:
        self._tracks, self._progress, self._is_retry = tracks, progress, is_retry
        self._threshold, self._size = plan.threshold, traits.faces_per_call
        self._tries = min(_FACES_A_PIECE, eq5_bound(1, traits.block_size))
        self._groups = plan.labels[tracks.owners]
        self._members = Members.by(self._groups)
        self._tied = progress.pieces[tracks.owners]
        """Each face's piece, as it will be if this round's links hold."""
        self._asked = {(a, b) for a, b in np.vstack([progress.asked, progress.asked[:, ::-1]])}
        self._is_seen = ~np.isin(np.arange(len(self._tied)), progress.faceless)

    def links(self) -> Ints:
        """In place of the wanted links: rows of a face, its hub, and the track that pays."""
        links, tied = [], self._tied
        is_spent = np.isin(tied, tied[self._progress.hubs])
        for a, b in self._progress.wanted.tolist():
            if tied[a] == tied[b] or (is_spent[a] and is_spent[b]):
                continue
            ends = [(h, o) for h, o in [(b, a), (a, b)] if not is_spent[h]]
            fans = {h: self._spokes(h, o) for h, o in (ends if self._is_retry else [(b, a)])}
            hub = max(fans, key=lambda hub: (len(set(tied[fans[hub]])), len(fans[hub])))
            links += self._tie(hub, fans[hub])
        return np.array(links, int).reshape(-1, 3)

    def _spokes(self, hub: int, other: int) -> list[int]:
        """`other`, and the nearest face of each near piece. Then more, while the call has room."""
        tied, (faces, _) = self._tied, self._members.of(self._groups[[hub]])
        is_loose = tied[faces] != tied[hub]
        faces = faces[is_loose & self._is_seen[faces] & (faces != other)]
        guide_distances = self._tracks.distances(faces, np.full(len(faces), hub))
        order = guide_distances.argsort(kind="stable")[: (guide_distances <= self._threshold).sum()]
        near = self._threshold * (_NEAR_SHARE if self._is_retry else 1)
        by_piece = {tied[other]: [other]}
        for face, guide_distance in zip(faces[order].tolist(), guide_distances[order], strict=True):
            if len(by_piece) == self._size:
                break
            if (guide_distance <= near or tied[face] in by_piece) and (
                face,
                hub,
            ) not in self._asked:
                by_piece.setdefault(tied[face], []).append(face)
        # The farthest pieces are the likeliest to need another try.
        lists = by_piece.values()
        extras = [own[n] for n in range(1, self._tries) for own in reversed(lists) if n < len(own)]
        return [*(own[0] for own in lists), *extras][: self._size]

    def _tie(self, hub: int, spokes: list[int]) -> list[tuple[int, int, int]]:
        """Each piece but the earliest pays, by its first track. So a known person never does."""
        tied, (faces, _) = self._tied, self._members.of(self._groups[[hub]])
        first = tied[[hub, *spokes]].min()
        links = [(s, hub, tied[hub] if tied[s] == first else tied[s]) for s in spokes]
        tied[faces[np.isin(tied[faces], tied[[hub, *spokes]])]] = first
        return links
