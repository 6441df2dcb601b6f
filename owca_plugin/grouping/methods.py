"""The three ways to a partition: on the provider's vectors, on a guide's, or on none."""

from __future__ import annotations

import itertools
import logging
from typing import Any, NamedTuple

from owca_plugin.asking import Space as Vectors
from owca_plugin.blocks import Guide
from owca_plugin.errors import BudgetSpent
from owca_plugin.grouping.cast import Cast
from owca_plugin.grouping.driven import Driven
from owca_plugin.grouping.links import Link, Prover, join, propose
from owca_plugin.grouping.medoids import Allowance, Medoids
from owca_plugin.grouping.partition import Partition
from owca_plugin.grouping.result import Area
from owca_plugin.grouping.settings import RADIUS_SHARE, Settings
from owca_plugin.grouping.solver import Problem
from owca_plugin.grouping.space import Space
from owca_plugin.grouping.vq import Solution, group_vectors

logger = logging.getLogger(__name__)


class Found(NamedTuple):
    partition: Partition
    codebook: list[Area]
    evidence: Problem | list[Link]
    cost: float | None = None
    stopped: str | None = None


class Methods:
    def __init__(
        self, oracle: Driven, guide: Guide | None, threshold: float, settings: Settings
    ) -> None:
        self.guide = guide
        self._oracle, self._threshold, self._settings = oracle, threshold, settings
        self._sigma = threshold  # the same-person distance on the scale of the vectors
        if guide and not guide.is_provider and guide.thresholds:
            self._sigma = guide.thresholds.same_person
        self.radius = RADIUS_SHARE * self._sigma if settings.radius is None else settings.radius
        self._space: Space | None = None

    def run(self, cast: Cast) -> Found:
        if not cast.tracks or cast.stopped:
            return Found(Partition(range(len(cast.tracks)), {}), [], [], stopped=cast.stopped)
        if self.guide is None:
            return self._by_medoids(cast)
        return (self._by_vectors if self.guide.is_provider else self._by_links)(cast, self.guide)

    def _by_vectors(self, cast: Cast, guide: Guide) -> Found:
        solved = self._oracle.rank(cast.blocks[-1], "", [], lambda v: self._solve(cast, v))
        (partition, problem, cost, _), areas = solved
        return Found(partition, _codebook(cast, areas), problem, cost)

    def _by_links(self, cast: Cast, guide: Guide) -> Found:
        def plan(vectors: Vectors) -> Any:
            solution, areas = self._solve(cast, vectors)
            proposals = propose(solution, across_groups=not self._settings.people)
            return proposals, areas

        topic = f"links {self._settings} {[len(faces) for faces in cast.faces]} {len(cast.apart)}"
        faces = list(itertools.chain(*cast.faces))
        proposals, areas = self._oracle.rank(cast.blocks[-1], topic, faces, plan)
        prover = Prover(self._oracle, self._threshold, cast.faces, [s[0][0] for s in cast.shares])
        stopped = None
        try:
            prover.prove([(a, b, likely) for a, b, likely in proposals], cast.apart)
        except BudgetSpent as spent:
            stopped = str(spent)
        return self._joined(cast, prover.links, _codebook(cast, areas), stopped)

    def _by_medoids(self, cast: Cast) -> Found:
        medoids, stopped = Medoids(self._threshold, self.radius, cast.apart), None
        try:
            for track in cast.trusted:
                medoids.add(track, cast.faces[track], Allowance(self._oracle, cast.shares[track]))
        except BudgetSpent as spent:
            stopped = str(spent)
        if medoids.cut_short:
            message = "%d tracks met Eq. 5 before meeting everyone, so a person may be split: %s"
            logger.warning(message, medoids.cut_short, "use a guide or a larger --block-size")
        codebook = []
        for area in medoids.areas:
            if len(members := dict.fromkeys([area.medoid, *area.members])) > 1:
                codebook.append(Area([f for _, f in members], [cast.tracks[t] for t, _ in members]))
        return self._joined(cast, medoids.links, codebook, stopped)

    def _joined(
        self, cast: Cast, links: list[Link], codebook: list[Area], stopped: str | None
    ) -> Found:
        people = None if stopped else self._settings.people
        partition = join(len(cast.tracks), links, cast.apart, people)
        return Found(partition, codebook, links, stopped=stopped)

    def _solve(self, cast: Cast, guide: Vectors) -> tuple[Solution, list[list[int]]]:
        """Only the tracks that have arrived since the last time are tessellated."""
        space = self._space = self._space or Space(guide.metric, self.radius)
        if new := cast.faces[len(space.counts) :]:
            space.add(guide.rows(list(itertools.chain(*new))), [len(faces) for faces in new])
        solution = group_vectors(space, cast, self._sigma, self._settings)
        guide.metric.computed += solution.guide_distances
        return solution, [points.tolist() for points, _ in space.shared_areas()]


def _codebook(cast: Cast, areas: list[list[int]]) -> list[Area]:
    faces = list(itertools.chain(*cast.faces))
    tracks = [track for track, own in zip(cast.tracks, cast.faces, strict=True) for _ in own]
    return [Area([faces[p] for p in points], [tracks[p] for p in points]) for points in areas]
