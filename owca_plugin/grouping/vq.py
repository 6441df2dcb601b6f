"""VQ-faces on vectors: from the codebook to proximities to groups."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from owca_plugin.errors import UsageError
from owca_plugin.grouping.adoption import adopt_faint_tracks, adopt_small_groups, place_nearest
from owca_plugin.grouping.annealing import anneal
from owca_plugin.grouping.cast import Cast
from owca_plugin.grouping.partition import Partition
from owca_plugin.grouping.proximity import Matrix, Robust, affinity, attraction, mahalanobis
from owca_plugin.grouping.settings import Settings
from owca_plugin.grouping.solver import Problem, solve, solve_for
from owca_plugin.grouping.space import Space

MOST_DENSE_TRACKS = 3000
"""The paper's proximity and its annealer need a tracks x tracks matrix."""


class Solution(NamedTuple):
    partition: Partition
    problem: Problem
    cost: float | None
    """Eq. 6 as the solver left it, for a problem small enough to sum."""
    guide_distances: int


def group_vectors(space: Space, cast: Cast, sigma: float, settings: Settings) -> Solution:
    """Tracks that aren't trusted take no part in solving, so they never join two people."""
    everyone, people = list(range(len(cast.tracks))), settings.people
    trusted, apart = cast.trusted, cast.apart
    is_small = len(everyone) <= MOST_DENSE_TRACKS
    if not is_small and settings.is_literal:
        raise UsageError(
            f"the paper's proximity and solver take at most {MOST_DENSE_TRACKS} tracks"
        )
    weigh = attraction if settings.repulsion else affinity
    robust = None
    if settings.proximity == "paper":
        memberships = space.memberships()
        proximities = mahalanobis(memberships)
        # Tracks in no shared area have equal rows, which says nothing about who they are.
        trusted = [track for track in trusted if memberships[track].any()]
        sigma = settings.sigma or float(np.quantile(proximities[proximities > 1e-9], 0.05))
        problem = Problem(trusted, Matrix(proximities), sigma, apart, weigh)
    else:
        robust = Robust(space)
        proximity = Matrix(robust.between(everyone, everyone)) if is_small else robust
        problem = Problem(trusted, proximity, sigma, apart, weigh)
    if people and len(trusted) < people:
        problem = Problem(everyone, problem.proximity, sigma, apart, weigh)

    partition, cost = Partition((), apart), None
    if problem.tracks:
        links = () if is_small else _area_mates(space, set(trusted))
        if settings.solver == "fast":
            partition = solve_for(problem, people) if people else solve(problem, links)
        else:
            start = solve_for(problem, people) if people else None
            partition = anneal(problem, seed=settings.seed, start=start)
        cost = problem.cost(partition.groups) if is_small else None
        if settings.proximity == "robust" and not people:
            adopt_small_groups(problem, partition)
            adopt_faint_tracks(problem, partition, cast.faint)
    left_over = [track for track in everyone if track not in partition.label]
    if people and left_over:
        place_nearest(problem, partition, left_over)
    else:
        for track in left_over:
            partition.move(track, None)
    return Solution(partition, problem, cost, robust.computed if robust else len(everyone) ** 2)


def _area_mates(space: Space, trusted: set[int]) -> list[tuple[int, int]]:
    """Each track of an area, paired with the one nearest the area's centroid."""
    owners, links = space.owners, []
    for points, _ in space.shared_areas():
        tracks = [track for track in dict.fromkeys(owners[points].tolist()) if track in trusted]
        links += [(tracks[0], track) for track in tracks[1:]]
    return links
