"""The result of a selection."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from owca_plugin.face import Face, Ints
from owca_plugin.result import FaceRow, Result, face_fields


@dataclass(slots=True)
class Member:
    """What was decided about one face."""

    face: Face
    behind: Face | None = None
    """The kept face that stands for it, or None if it is kept itself."""
    distance: float | None = 0.0
    """To the kept face. None if the drop was taken on trust, under `agreement`."""
    weight: float | None = None
    """The sum of its distances to the rest of its cluster, if they were all measured."""
    poor: bool = False
    undecided: bool = False
    """Kept only because the calls ran out."""

    @property
    def checked(self) -> bool:
        """False only for a drop that the provider was not asked about."""
        return self.distance is not None

    @property
    def representativeness(self) -> float | None:
        """Eq. 1. A face that is alone has none."""
        return 1 / self.weight if self.weight else None


@dataclass(slots=True)
class Cluster:
    """A kept face, and the faces that it stands for."""

    kept: Face
    members: list[Member]
    """In input order, the kept face among them."""

    @property
    def special(self) -> bool:
        """Alone because nothing is like it, and not because it is poor or undecided."""
        first = self.members[0]
        return len(self.members) == 1 and not (first.poor or first.undecided)


@dataclass(kw_only=True)
class Selection(Result):
    """The faces that were kept, each with those that it stands for."""

    kind = "select"

    strategy: str
    clusters: list[Cluster] = field(repr=False)
    forgotten: int = 0
    """Kept faces that `remember` had no room for, so that their later look-alikes were kept too."""

    @property
    def kept(self) -> list[Face]:
        return [cluster.kept for cluster in self.clusters]

    @property
    def members(self) -> list[Member]:
        return [member for cluster in self.clusters for member in cluster.members]

    @cached_property
    def labels(self) -> Ints:
        """For each of `faces`, the index of its cluster in `clusters`, or -1 if it was skipped."""
        return self._labels((each.face for each in cluster.members) for cluster in self.clusters)

    @cached_property
    def is_kept(self) -> NDArray[np.bool]:
        """For each of `faces`, whether it was kept."""
        return np.asarray(self._labels([self.kept]) == 0)

    def kept_alone(self) -> dict[str, list[Face]]:
        """The kept faces that stand for no other, by the reason: special, poor or undecided."""
        alone = [cluster for cluster in self.clusters if len(cluster.members) == 1]
        return {
            "special": [cluster.kept for cluster in alone if cluster.special],
            "poor": [cluster.kept for cluster in alone if cluster.members[0].poor],
            "undecided": [cluster.kept for cluster in alone if cluster.members[0].undecided],
        }

    def face_rows(self) -> Iterator[FaceRow]:
        for number, cluster in enumerate(self.clusters, 1):
            for member in cluster.members:
                values = {
                    "cluster": number,
                    "kept": member.behind is None,
                    "behind": member.behind.id if member.behind else None,
                    "special": cluster.special,
                }
                yield FaceRow(member.face, values | _decision_fields(member))

    def _fields(self) -> dict[str, Any]:
        faces = sum(len(cluster.members) for cluster in self.clusters)
        return {
            "strategy": self.strategy,
            "counts": {"faces": faces, "kept": len(self.clusters)},
            "forgotten": self.forgotten,
            "clusters": map(_cluster_fields, self.clusters),
        }


def gather(members: Iterable[Member]) -> list[Cluster]:
    """Clusters, in the order of their first members."""
    clusters: dict[Face, list[Member]] = {}
    for member in members:
        clusters.setdefault(member.behind or member.face, []).append(member)
    for cluster in clusters.values():
        for member in cluster if len(cluster) > 1 else ():
            member.undecided = False  # it has a reason to be kept, whatever a cap left unasked
        distances = [member.distance for member in cluster if member.distance is not None]
        # If each drop was measured against its kept face, that completes these weights.
        total = sum(distances) if len(distances) == len(cluster) else None
        for member in cluster if len(cluster) <= 2 else [m for m in cluster if m.behind is None]:
            if member.weight is None:
                member.weight = total
    return [Cluster(kept, cluster) for kept, cluster in clusters.items()]


def _cluster_fields(cluster: Cluster) -> dict[str, Any]:
    return {
        "kept": cluster.kept.id,
        "special": cluster.special,
        "members": [face_fields(each.face) | _decision_fields(each) for each in cluster.members],
    }


def _decision_fields(member: Member) -> dict[str, Any]:
    return {
        "distance": member.distance,
        "checked": member.checked,
        "weight": member.weight,
        "representativeness": member.representativeness,
        "poor": member.poor,
        "undecided": member.undecided,
    }
