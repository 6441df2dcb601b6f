"""Finds the people among tracks: the guide proposes groups, and the oracle confirms their links."""

from __future__ import annotations

import logging
import math
from functools import partial
from typing import Any

import numpy as np

from owca_plugin.errors import UsageError
from owca_plugin.face import Ints
from owca_plugin.grouping import vq_faces
from owca_plugin.grouping.confirm import Confirmer
from owca_plugin.grouping.graphs import children
from owca_plugin.grouping.people import add_lone_tracks, people_of, review, tracks_to_show
from owca_plugin.grouping.plan import Limits, Plan, fit_threshold, propose
from owca_plugin.grouping.prototypes import TrackVectors
from owca_plugin.grouping.result import Area, Found, Person, Weights
from owca_plugin.grouping.settings import RADIUS_SHARE, Constraints, Settings
from owca_plugin.grouping.tracks import NumberedTracks
from owca_plugin.grouping.unguided import Codebook
from owca_plugin.oracle.requests import Asking

logger = logging.getLogger(__name__)


class PeopleFinder:
    """One grouping, which may take more tracks and be asked again under the same blocks.

    Args:
        threshold: The provider's: the one that the user gave, or else its default.
        is_measured: Whether that default was measured on the provider's own model.
    """

    def __init__(
        self,
        numbered: NumberedTracks,
        settings: Settings,
        threshold: float,
        *,
        is_measured: bool,
    ) -> None:
        traits = numbered.traits
        self.traits, self._settings, self._threshold = traits, settings, threshold
        self._is_measured = is_measured
        self._defaults = traits.guide.thresholds if traits.guide else None
        if self.traits.is_own_guide and settings.threshold is not None:
            self._defaults = None
        self._scale = self._defaults.same_person if self._defaults else threshold
        self._radius = RADIUS_SHARE * self._scale if settings.radius is None else settings.radius
        self._numbered = numbered
        self._confirmer = Confirmer(numbered)
        self._codebook = Codebook(
            self._numbered, self._confirmer, settings, threshold, self._radius
        )
        if settings.radius is not None and traits.guide and settings.proximity != "paper":
            logger.warning("`radius` has no effect here: the default method needs no codebook")

    def find(self) -> Asking[Found]:
        """The people, as far as the provider's answers confirm them."""
        self._confirmer.stopped.clear()
        yield from self._numbered.embed()
        constraints = self._numbered.constraints()
        plan = (
            (yield from self._confirmed_plan(constraints))
            if len(constraints.starts)
            else self._codebook.plan(constraints)
        )
        return (yield from self._outcome(plan, constraints))

    def _confirmed_plan(self, constraints: Constraints) -> Asking[Plan]:
        """Make a plan, and have its links measured."""
        if self._settings.is_literal and len(self._numbered.entries) > vq_faces.MOST_TRACKS:
            raise UsageError(
                f"the paper's proximity and solver take at most {vq_faces.MOST_TRACKS:,} tracks"
            )
        if self.traits.guide:
            pricing = self.traits.faces_per_call, self.traits.pays_per_face
            topic = f"plan {self._settings} {self._scale} {pricing}"
            compute = partial(self._propose, constraints=constraints)
            plan = Plan.restored((yield self._numbered.rank(topic, constraints, compute)))
        else:
            yield from self._codebook.extend()
            plan = self._codebook.plan(constraints)
            if (cut_short := len(self._codebook.cut_short)) and not self._confirmer.stopped:
                message = "%d tracks met the bound on calls before meeting everyone, so a person "
                logger.warning(message + "may be split: use a guide or larger blocks", cut_short)
        yield from self._confirmer.confirm(plan, constraints.starts, self._longest_link(plan))
        return plan

    def _outcome(self, plan: Plan, constraints: Constraints) -> Asking[Found]:
        numbered = self._numbered
        found = Found(self._provider_threshold(plan), self._radius, plan.sigma, plan.cost)
        people = (
            (yield from self._people(found, plan, constraints.starts)) if numbered.entries else {}
        )
        add_lone_tracks(people, numbered, self._settings.best)
        for _, person in sorted(people.items(), key=lambda item: (-len(item[1].tracks), item[0])):
            if person.best:
                found.people.append(person)
            else:
                found.skipped += map(numbered.why_skipped, person.tracks)
        entries = [*numbered.entries, *numbered.alone]
        poor = (entry.track for entry in entries if entry.is_poor and not entry.is_enrolled)
        found.poor = {track for track in poor if numbered.seen(track.faces)}
        for faces in plan.areas:
            tracks = [numbered.entries[track].track for track in numbered.owners[faces]]
            found.codebook.append(Area([numbered.faces[face] for face in faces], tracks))
        return found

    def _people(self, found: Found, plan: Plan, starts: Ints) -> Asking[dict[int, Person]]:
        """The people of the numbered tracks. It also fills in what their links say of `found`."""
        numbered, settings = self._numbered, self._settings
        firsts, links = self._confirmer.joined(plan, starts, self._longest_link(plan))
        if settings.threshold is None:
            found.threshold = float(np.nanmax(links.distances, initial=found.threshold))
        if (is_trusted := np.isnan(links.distances)).any():
            joined = children(starts[numbered.owners[links.faces]], len(starts))
            found.unchecked = {numbered.entries[track].track for track in joined[is_trusted]}
        labels, stray = np.unique(firsts, return_inverse=True)[1], max(plan.threshold, self._scale)
        reviewed = yield from review(numbered, labels, links, settings.best, stray)
        shown = tracks_to_show(labels)
        matrix = self._confirmer.matrix(shown) if reviewed.matrix is None else reviewed.matrix
        tracks = [numbered.entries[track].track for track in shown]
        found.weights = Weights(tracks, vq_faces.attraction(matrix, found.threshold))
        return people_of(numbered, labels, links, reviewed, plan.threshold)

    def _propose(self, tracks: TrackVectors, constraints: Constraints) -> dict[str, Any]:
        settings, limits = self._settings, Limits(self._scale)
        if self._defaults and settings.proximity != "paper":
            is_trusted = self._is_measured or not self.traits.is_own_guide or bool(settings.people)
            limits = fit_threshold(tracks, constraints.sound, self._scale, is_measured=is_trusted)
            limits = limits._replace(
                threshold=min(limits.threshold, self._defaults.max_same_person)
            )
        return vars(propose(tracks, constraints, settings, self.traits, limits, self._radius))

    def _provider_threshold(self, plan: Plan) -> float:
        """Only a provider that is its own guide shares the guide's scale."""
        return plan.threshold if self.traits.is_own_guide else self._threshold

    def _longest_link(self, plan: Plan) -> float:
        """A known number of people, and the paper's proximity, have no use for a default."""
        settings = self._settings
        if settings.people or (settings.proximity == "paper" and settings.threshold is None):
            return math.inf
        return self._provider_threshold(plan)
