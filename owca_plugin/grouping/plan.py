"""What the guide proposes: groups, and links between particular faces that would confirm them."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from owca_plugin.face import Floats, Ints
from owca_plugin.grouping import vq_faces
from owca_plugin.grouping.known import KnownPeople
from owca_plugin.grouping.merging import Groups
from owca_plugin.grouping.prototypes import Members, TrackVectors
from owca_plugin.grouping.settings import Constraints, Settings
from owca_plugin.guide import naming_rule, thresholds
from owca_plugin.guide.neighbours import NeighbourSearch
from owca_plugin.guide.vectors import Vectors
from owca_plugin.oracle.traits import OracleTraits

_TIGHTER = (0.8 ** np.arange(18)).tolist()
_SAMPLE = 5000
"""Tracks to fit a threshold on. With so many, it varies by about 0.001 from sample to sample."""
_CROWDING = 2
"""The weight of the rivals' pull at each end of a link. Chosen on half of LFW's people."""
_TYPICAL_FACES = 200


@dataclass
class Plan:
    """Tracks and faces go by their numbers. Nothing in it holds until its links are confirmed."""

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


class Crowding:
    """How much harder than a typical face each face is pulled by its rivals.

    A few faces are near many strangers, and a match between two of them is often chance.
    """

    def __init__(self, rows: Vectors, people: Vectors, threshold: float) -> None:
        self._rows, self._people, self._threshold = rows, people, threshold
        self._pulls = np.full(len(rows), np.nan)
        some = np.arange(0, len(rows), math.ceil(len(rows) / _TYPICAL_FACES))
        self._typical = np.median(self._pull_on(some))

    def __call__(self, faces: Ints) -> Floats:
        return np.asarray(_CROWDING * np.maximum(self._pull_on(faces) - self._typical, 0))

    def _pull_on(self, faces: Ints) -> Floats:
        new, count = np.unique(faces[np.isnan(self._pulls[faces])]), 1 + naming_rule.RIVALS
        found = NeighbourSearch().nearest(self._rows[new], self._people, count)
        for face, distances in zip(new, found.distances, strict=True):
            if distances[0] > self._threshold:  # its own person isn't in the sample
                distances = np.append(distances, 0)
            self._pulls[face] = naming_rule.pull_of_rivals(distances, self._threshold)
        return self._pulls[faces]


class Limits(NamedTuple):
    """How near is near enough, on the guide's scale."""

    threshold: float
    one_person: float | None = None
    """The model's own threshold, which names go by. None if `threshold` is a plain limit."""
    crowding: Crowding | None = None


def propose(
    tracks: TrackVectors,
    constraints: Constraints,
    settings: Settings,
    traits: OracleTraits,
    limits: Limits,
    radius: float,
) -> Plan:
    """Group the tracks on the guide's vectors."""
    threshold = limits.threshold
    plan = Plan(constraints.starts, np.empty((0, 2), int), threshold)

    def new_groups() -> Groups:
        spares = not traits.is_own_guide
        return Groups(tracks, constraints, crowding=limits.crowding, needs_spares=spares)

    if settings.is_literal:
        groups = new_groups()
        groups.adopt(*_solve_literally(tracks, constraints, settings, radius, plan))
        if settings.proximity != "paper" and not settings.people:
            _merge(tracks, groups, limits)  # an odd view repels most of its person one by one
    else:
        # For a known number of people, tighten until there are enough, then merge the surplus.
        for share in _TIGHTER:
            _merge(tracks, groups := new_groups(), limits, share)
            if not settings.people or len(groups.names) >= settings.people:
                break
        else:  # what is left are exact copies
            groups = new_groups()
        if settings.people:
            groups.merge_down_to(settings.people)
        if len(sound := constraints.sound) and len(tracks) <= vq_faces.MOST_TRACKS:
            weights = vq_faces.weigh(tracks.prototypes.take(sound).between(), threshold, settings)
            plan.cost = vq_faces.cost(weights, groups.labels[sound])
    groups.attach(constraints.poor, math.inf if settings.people else threshold)
    plan.labels = groups.labels
    is_cheaper = traits.faces_per_call > 1 or traits.pays_per_face  # if links share a face
    stars = _stars(tracks, groups, threshold) if is_cheaper else plan.links
    plan.links = np.vstack([stars, groups.inner_links()])
    return plan


def fit_threshold(
    tracks: TrackVectors, sound: Ints, default: float, *, is_measured: bool
) -> Limits:
    """Group a sample at the model's default, and see how near its groups come to each other.

    Args:
        is_measured: Whether the default was measured on the model that made these vectors.
    """
    if not len(sound):
        return Limits(default, default)
    sample = tracks.take(np.random.default_rng(0).permutation(sound)[:_SAMPLE])
    if not is_measured and len(sample) >= thresholds.FEWEST_TO_DOUBT:
        some = sample.prototypes.take(np.arange(min(len(sample), thresholds.ENOUGH_TO_DOUBT)))
        all_pairs = some.nearest_pairs(len(sample) ** 2)
        default = thresholds.checked_default(default, all_pairs, some.between)
    groups = Groups(sample, Constraints.none(len(sample)), needs_spares=False)
    groups.merge(default)
    strangers, found = groups.prototypes.take(groups.names).nearest_pairs, len(groups.names)
    own, people = sample.distances(*groups.inner_links().T), found * len(sound) / len(sample)
    threshold = thresholds.fitted_to_people(default, strangers, own, found, people)
    if found < thresholds.ENOUGH_PEOPLE:
        return Limits(threshold, default)
    crowding = Crowding(tracks.rows, groups.prototypes.centres(groups.names), default)
    return Limits(threshold, default, crowding)


def _merge(tracks: TrackVectors, groups: Groups, limits: Limits, share: float = 1) -> None:
    """Merge the new tracks at this share of the limits, then give the known people theirs."""
    threshold, one_person = limits.threshold, limits.one_person
    groups.merge(share * threshold)
    if groups.is_known(groups.names).any():
        for_names = share * (one_person or threshold)
        known = KnownPeople(tracks, groups, for_names, has_rivals=one_person is not None)
        known.take_in(share * threshold)


def _solve_literally(
    tracks: TrackVectors, constraints: Constraints, settings: Settings, radius: float, plan: Plan
) -> tuple[Ints, Floats]:
    """The labels, and the distances between all tracks. It fills in the areas, cost and σ."""
    proximities = distances = tracks.prototypes.between()
    if settings.proximity == "paper":
        plan.areas, proximities = vq_faces.paper_proximities(tracks, radius)
    labels, plan.cost, plan.sigma = vq_faces.solve(
        proximities, plan.threshold, constraints, settings
    )
    return labels, distances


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
