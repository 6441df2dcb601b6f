"""Finds the people among tracks: the guide proposes groups, and the oracle proves their links."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from owca_plugin.errors import UsageError
from owca_plugin.face import Floats, Ints, digest
from owca_plugin.grouping import vq_faces
from owca_plugin.grouping.batched_links import Fans, Progress
from owca_plugin.grouping.best import choose_best
from owca_plugin.grouping.confirm import Measured, Proof, children
from owca_plugin.grouping.merging import Rules
from owca_plugin.grouping.plan import Plan, propose
from owca_plugin.grouping.prototypes import Tracks
from owca_plugin.grouping.result import Area, Found, Link, Person, Weights
from owca_plugin.grouping.roster import TrackRoster, best_first
from owca_plugin.grouping.settings import RADIUS_SHARE, Settings
from owca_plugin.grouping.threshold import fit_threshold
from owca_plugin.grouping.unguided import Codebook
from owca_plugin.guide.vectors import Space
from owca_plugin.oracle.requests import Asking, Rank

logger = logging.getLogger(__name__)

_SHOWN_TRACKS = 200


class PeopleFinder:
    """One grouping, which may take more tracks and be asked again under the same blocks.

    Args:
        threshold: The provider's: the one that the user gave, or else its default.
        is_measured: Whether that default was measured on the provider's own model.
    """

    def __init__(
        self,
        roster: TrackRoster,
        settings: Settings,
        threshold: float,
        *,
        is_measured: bool,
    ) -> None:
        traits = roster.free_block.traits
        self.traits, self._settings, self._threshold = traits, settings, threshold
        self._is_measured = is_measured
        self._defaults = traits.guide.thresholds if traits.guide else None
        if self.traits.is_own_guide and settings.threshold is not None:
            self._defaults = None
        self._scale = self._defaults.same_person if self._defaults else threshold
        self._radius = RADIUS_SHARE * self._scale if settings.radius is None else settings.radius
        self._roster = roster
        self._proof = Proof(roster)
        self._codebook = Codebook(self._roster, self._proof, settings, threshold, self._radius)
        if settings.radius is not None and traits.guide and settings.proximity != "paper":
            logger.warning("`radius` has no effect here: the default method needs no codebook")

    def find(self) -> Asking[Found]:
        """The people, as far as the provider's answers prove them."""
        self._proof.stopped.clear()
        yield from self._roster.look()
        rules = self._roster.rules()
        plan = (yield from self._proven(rules)) if len(rules.starts) else self._codebook.plan(rules)
        return (yield from self._outcome(plan, rules))

    def _proven(self, rules: Rules) -> Asking[Plan]:
        """Make a plan, and have its links measured."""
        if self._settings.is_literal and len(self._roster.entries) > vq_faces.MOST_TRACKS:
            raise UsageError(
                f"the paper's proximity and solver take at most {vq_faces.MOST_TRACKS:,} tracks"
            )
        if self.traits.guide:
            topic = f"plan {self._settings} {self._scale} {self._as_stars} {_mark(*rules)}"
            values = yield self._rank(topic, lambda tracks: vars(self._propose(tracks, rules)))
            plan = Plan.restored(values)
        else:
            yield from self._codebook.extend()
            plan = self._codebook.plan(rules)
            if (cut_short := len(self._codebook.cut_short)) and not self._proof.stopped:
                message = "%d tracks met the bound on calls before meeting everyone, so a person "
                logger.warning(message + "may be split: use a guide or larger blocks", cut_short)
        longest = self._longest_link(plan)
        if self.traits.guide and self.traits.faces_per_call > 1:
            spread = partial(self._spread, plan)
            yield from self._proof.prove_in_fans(plan, rules.starts, longest, spread)
        else:
            yield from self._proof.prove(plan, rules.starts, longest)
        return plan

    def _outcome(self, plan: Plan, rules: Rules) -> Asking[Found]:
        roster = self._roster
        found = Found(self._proving_threshold(plan), self._radius, plan.sigma, plan.cost)
        people = {}
        if roster.entries:
            firsts, links = self._proof.joined(plan, rules.starts, self._longest_link(plan))
            if self._settings.threshold is None:
                found.threshold = float(np.nanmax(links.distances, initial=found.threshold))
            if (is_trusted := np.isnan(links.distances)).any():
                joined = children(rules.starts[roster.owners[links.faces]], len(firsts))
                found.unchecked = {roster.entries[track].track for track in joined[is_trusted]}
            people = yield from self._people(found, plan, firsts, links)
        named = {person.name: person for person in people.values()}
        for entry in [*roster.alone, *roster.waiting]:
            if entry.is_enrolled:
                continue
            if entry.name is not None and entry.name in named:
                named[entry.name].tracks.append(entry.track)
                named[entry.name].sureness.append(0.0)
            else:
                best = best_first(roster.seen(entry.track.faces))[: self._settings.best]
                person = Person([entry.track], best, [1.0], name=entry.name)
                people[entry.place] = named[entry.name] = person
        for place in sorted(people, key=lambda place: (-len(people[place].tracks), place)):
            if people[place].best:
                found.people.append(people[place])
            else:
                found.skipped += map(roster.why_skipped, people[place].tracks)
        entries = [*roster.entries, *roster.alone]
        poor = (entry.track for entry in entries if entry.is_poor and not entry.is_enrolled)
        found.poor = {track for track in poor if roster.seen(track.faces)}
        owners = roster.owners
        for faces in plan.areas:
            tracks = [roster.entries[track].track for track in owners[faces]]
            found.codebook.append(Area([roster.faces[face] for face in faces], tracks))
        return found

    @property
    def _as_stars(self) -> bool:
        return self.traits.faces_per_call > 1 or self.traits.pays_per_face

    def _rank(self, topic: str, compute: Callable[[Tracks], Any]) -> Rank:
        roster = self._roster

        def on_tracks(space: Space) -> Any:
            return compute(Tracks(space.vectors(roster.faces), roster.lengths))

        return Rank(roster.free_block, f"{topic} {_mark(roster.lengths)}", roster.faces, on_tracks)

    def _spread(self, plan: Plan, progress: Progress, is_retry: bool) -> Rank:
        def fans(tracks: Tracks) -> Ints:
            return Fans(tracks, plan, self.traits, progress, is_retry=is_retry).links()

        sizes = f"{self.traits.faces_per_call} {self.traits.block_size} {plan.threshold}"
        mark = _mark(plan.labels, *progress)
        return self._rank(f"fans {sizes} {is_retry} {mark}", fans)

    def _propose(self, tracks: Tracks, rules: Rules) -> Plan:
        settings, threshold = self._settings, self._scale
        if self._defaults and settings.proximity != "paper":
            is_trusted = self._is_measured or not self.traits.is_own_guide or bool(settings.people)
            threshold = fit_threshold(tracks, rules.sound, threshold, is_measured=is_trusted)
            threshold = min(threshold, self._defaults.max_same_person)
        return propose(
            tracks,
            rules,
            settings,
            threshold=threshold,
            radius=self._radius,
            as_stars=self._as_stars,
        )

    def _proving_threshold(self, plan: Plan) -> float:
        """Only a provider that is its own guide shares the guide's scale."""
        return plan.threshold if self.traits.is_own_guide else self._threshold

    def _longest_link(self, plan: Plan) -> float:
        """A known number of people, and the paper's proximity, have no use for a default."""
        settings = self._settings
        if settings.people or (settings.proximity == "paper" and settings.threshold is None):
            return math.inf
        return self._proving_threshold(plan)

    def _people(
        self, found: Found, plan: Plan, firsts: Ints, links: Measured
    ) -> Asking[dict[int, Person]]:
        """Each person with new tracks, by the place of the first. It also fills in matrix W."""
        roster, count = self._roster, self._settings.best
        names, labels = np.unique(firsts, return_inverse=True)
        shown = _tracks_to_show(labels)

        def review(tracks: Tracks) -> Any:
            best = choose_best(roster, labels, count, tracks, max(plan.threshold, self._scale))
            distances = tracks.prototypes.to_the_rest(labels).round(4)
            matrix = tracks.prototypes.take(shown).between() if self.traits.is_own_guide else None
            return best, distances, matrix

        if self.traits.guide:
            topic = f"review {count} {plan.threshold} {_mark(labels)}"
            best, distances, matrix = yield self._rank(topic, review)
        else:
            best, matrix = choose_best(roster, labels, count, None, plan.threshold), None
            distances = np.full(len(labels), np.inf)
            np.minimum.at(distances, roster.owners[links.faces], links.distances[:, None])
            distances[np.isinf(distances)] = 0
        matrix = self._proof.matrix(shown) if matrix is None else matrix
        tracks = [roster.entries[track].track for track in shown]
        found.weights = Weights(tracks, vq_faces.attraction(matrix, found.threshold))

        people = [
            Person([], [roster.faces[face] for face in faces], [], name=roster.entries[first].name)
            for first, faces in zip(names.tolist(), best, strict=True)
        ]
        places: dict[int, int] = {}
        sureness = _sureness(np.asarray(distances), plan.threshold).tolist()
        for entry, label, sure in zip(roster.entries, labels.tolist(), sureness, strict=True):
            if not entry.is_enrolled:
                places.setdefault(label, entry.place)
                people[label].tracks.append(entry.track)
                people[label].sureness.append(sure)
        columns = labels[roster.owners[links.faces[:, 0]]], *links.faces.T, links.distances
        for label, a, b, distance in zip(*(column.tolist() for column in columns), strict=True):
            link = Link(
                roster.faces[a], roster.faces[b], None if math.isnan(distance) else distance
            )
            people[label].links.append(link)
        return {place: people[label] for label, place in places.items()}


def _sureness(distances: Floats, threshold: float) -> Floats:
    return np.clip(1 - distances / max(threshold, 1e-12), 0, 1).round(3)


def _tracks_to_show(labels: Ints) -> Ints:
    """A sample of the tracks of the largest groups, group by group."""
    largest = (-np.bincount(labels)).argsort(kind="stable").argsort()[labels]
    tracks = largest.argsort(kind="stable")[: (largest < _SHOWN_TRACKS // 4).sum()]
    return tracks[:: math.ceil(len(tracks) / _SHOWN_TRACKS)]


def _mark(*arrays: Ints) -> str:
    """Stands for the arrays in the topic under which a recording holds a ranking."""
    return digest(b" ".join(array.astype("<i8").tobytes() for array in arrays))
