"""OWCA as its paper's Table 1 gives it, to the letter."""

from __future__ import annotations

import math

from owca_plugin.face import Face
from owca_plugin.oracle.requests import Asking, compare
from owca_plugin.selection.decisions import Decisions
from owca_plugin.selection.result import Member


class _Cluster:
    def __init__(self, founder: Face) -> None:
        self.faces = [founder]
        self.distances = [[0.0]]
        self.weights = [0.0]
        self._centre = 0

    @property
    def centre(self) -> Face:
        return self.faces[self._centre]

    def add(self, face: Face, distances: list[float]) -> None:
        """Steps 3.2 to 3.4."""
        for index, distance in enumerate(distances):
            self.distances[index].append(distance)
            self.weights[index] += distance
        self.faces.append(face)
        self.distances.append([*distances, 0.0])
        self.weights.append(sum(distances))
        self._centre = self.weights.index(min(self.weights))

    def members(self) -> dict[Face, Member]:
        centre = self.centre
        return {
            face: Member(face, None if face is centre else centre, row[self._centre], weight)
            for face, row, weight in zip(self.faces, self.distances, self.weights, strict=True)
        }


class Owca:
    """The strategy `paper`. Each block starts afresh, as in steps 1 and 4."""

    forgotten = 0

    def __init__(self, threshold: float) -> None:
        self._threshold = threshold

    def decide(self, decisions: Decisions, faces: list[Face]) -> Asking[None]:
        clusters: list[_Cluster] = []
        for face in faces:
            clusters = [cluster for cluster in clusters if decisions.block.sees(cluster.centre)]
            to_centres = yield from compare(decisions.block, [(face, c.centre) for c in clusters])
            nearest = min(to_centres, default=math.inf)
            if nearest <= self._threshold:  # step 2.1, by Eq. 4
                cluster = clusters[to_centres.index(nearest)]
                pairs = [(face, member) for member in cluster.faces]  # step 3.1
                if math.inf not in (to_members := (yield from compare(decisions.block, pairs))):
                    cluster.add(face, to_members)
                    decisions.placed |= cluster.members()
                    continue
            clusters.append(_Cluster(face))  # step 2.2
            decisions.placed[face] = Member(face)
