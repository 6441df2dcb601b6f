"""What the guide proposes: groups, and links between particular faces that would prove them."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from owca_plugin.face import Ints
from owca_plugin.grouping import vq_faces
from owca_plugin.grouping.merging import Groups
from owca_plugin.grouping.prototypes import Members, TrackVectors
from owca_plugin.grouping.settings import Constraints, Settings
from owca_plugin.guide import thresholds

_TIGHTER = (0.8 ** np.arange(18)).tolist()
_SAMPLE = 5000
"""Tracks to fit a threshold on. With so many, it varies by about 0.001 from sample to sample."""


@dataclass
class Plan:
    """Tracks and faces go by their numbers. Nothing in it holds until its links are proven."""

    labels: Ints
    """The group of each track."""
    links: Ints
    """Pairs of faces, the most promising first. Those after the first few are spares."""
    threshold: float
    """The one that the groups were formed at, on the guide's scale."""
    cost: float | None = None
    sigma: float | None = None
    areas: list[list[int]] = field(default_factory=list)
    """The faces of each area that several tracks share, the prototype first."""

    @classmethod
    def restored(cls, values: dict[str, Any]) -> Plan:
        """From its fields, in which a recording has turned the arrays into lists."""
        plan = cls(**values)
        plan.labels = np.asarray(plan.labels)
        plan.links = np.asarray(plan.links, int).reshape(-1, 2)
        return plan


def propose(
    tracks: TrackVectors,
    constraints: Constraints,
    settings: Settings,
    *,
    threshold: float,
    radius: float,
    as_stars: bool,
) -> Plan:
    """Group the tracks on the guide's vectors.

    Args:
        as_stars: Whether it is cheaper to ask for links that share a face.
    """
    plan = Plan(constraints.starts, np.empty((0, 2), int), threshold)
    if settings.is_literal:
        groups = _solve_literally(tracks, constraints, settings, radius, plan)
    else:
        groups = _merge(tracks, constraints, settings.people, threshold)
        if len(sound := constraints.sound) and len(tracks) <= vq_faces.MOST_TRACKS:
            weights = vq_faces.weigh(tracks.prototypes.take(sound).between(), threshold, settings)
            plan.cost = vq_faces.cost(weights, groups.labels[sound])
    groups.attach(constraints.poor, math.inf if settings.people else threshold)
    plan.labels = groups.labels
    stars = _stars(tracks, groups, threshold) if as_stars else plan.links
    plan.links = np.vstack([stars, groups.inner_links()])
    return plan


def fit_threshold(tracks: TrackVectors, sound: Ints, default: float, *, is_measured: bool) -> float:
    """Group a sample at the model's default, and see how near its groups come to each other.

    Args:
        is_measured: Whether the default was measured on the model that made these vectors.
    """
    if not len(sound):
        return default
    sample = tracks.take(np.random.default_rng(0).permutation(sound)[:_SAMPLE])
    if not is_measured and len(sample) >= thresholds.FEWEST_TO_DOUBT:
        some = sample.prototypes.take(np.arange(min(len(sample), thresholds.ENOUGH_TO_DOUBT)))
        default = thresholds.checked_default(default, some.each_pair(), some.between)
    groups = Groups(sample, Constraints.none(len(sample)))
    groups.merge(default)
    strangers, found = groups.prototypes.take(groups.names).each_pair(), len(groups.names)
    own, people = sample.distances(*groups.inner_links().T), found * len(sound) / len(sample)
    return thresholds.fitted_to_people(default, strangers, own, found, people)


def _merge(
    tracks: TrackVectors, constraints: Constraints, people: int | None, threshold: float
) -> Groups:
    """For a known number of people, tighten until there are enough, then merge the surplus."""
    for share in _TIGHTER:
        groups = Groups(tracks, constraints)
        groups.merge(share * threshold)
        if not people or len(groups.names) >= people:
            break
    else:  # what is left are exact copies
        groups = Groups(tracks, constraints)
    if people:
        groups.merge_down_to(people)
    return groups


def _solve_literally(
    tracks: TrackVectors, constraints: Constraints, settings: Settings, radius: float, plan: Plan
) -> Groups:
    """Fills in the plan's areas, cost and σ."""
    proximities = distances = tracks.prototypes.between()
    if settings.proximity == "paper":
        plan.areas, proximities = vq_faces.paper_proximities(tracks, radius)
    labels, plan.cost, plan.sigma = vq_faces.solve(
        proximities, plan.threshold, constraints, settings
    )
    groups = Groups(tracks, constraints)
    groups.adopt(labels, distances)
    if settings.proximity != "paper" and not settings.people:
        groups.merge(plan.threshold)  # an odd view repels most of its person's tracks one by one
    return groups


def _stars(tracks: TrackVectors, groups: Groups, threshold: float) -> Ints:
    """A link from each track to the most central face of its group, if within the threshold."""
    names, homes = np.unique(groups.labels, return_inverse=True)
    faces = Members.by(groups.labels[tracks.owners])
    hubs = tracks.nearest_faces(faces, names, groups.prototypes.means, names)[homes]
    spokes = tracks.nearest_faces(
        Members.by(tracks.owners), np.arange(len(hubs)), tracks.rows, hubs
    )
    is_safe = (spokes != hubs) & (tracks.distances(spokes, hubs) <= threshold)
    return np.column_stack([spokes[is_safe], hubs[is_safe]])
