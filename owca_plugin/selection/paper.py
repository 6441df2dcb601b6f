"""OWCA as its paper's Table 1 gives it, to the letter."""

from __future__ import annotations

import math

from owca_plugin.face import Face
from owca_plugin.oracle.block import Block
from owca_plugin.oracle.rounds import Rounds
from owca_plugin.selection.result import Member
from owca_plugin.selection.strategy import Placed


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
        for place, distance in enumerate(distances):
            self.distances[place].append(distance)
            self.weights[place] += distance
        self.faces.append(face)
        self.distances.append([*distances, 0.0])
        self.weights.append(sum(distances))
        self._centre = self.weights.index(min(self.weights))

    def members(self) -> Placed:
        centre = self.centre
        return {
            face: Member(face, None if face is centre else centre, row[self._centre], weight)
            for face, row, weight in zip(self.faces, self.distances, self.weights, strict=True)
        }


def table_1(threshold: float, block: Block, faces: list[Face], placed: Placed) -> Rounds:
    clusters: list[_Cluster] = []  # step 1, and step 4: each block starts afresh
    for face in faces:
        clusters = [cluster for cluster in clusters if cluster.centre.key not in block.faceless]
        to_centres = (yield [(face, cluster.centre) for cluster in clusters]) if clusters else []
        nearest = min(to_centres, default=math.inf)
        if nearest <= threshold:  # step 2.1, by Eq. 4
            cluster = clusters[to_centres.index(nearest)]
            to_members = yield [(face, member) for member in cluster.faces]  # step 3.1
            if math.inf not in to_members:
                cluster.add(face, to_members)
                placed |= cluster.members()
                continue
        clusters.append(_Cluster(face))  # step 2.2
        placed[face] = Member(face)
