"""Takes tracks as they arrive, and groups them whenever it is asked."""

from __future__ import annotations

import itertools
import logging

import numpy as np

from owca_plugin.errors import UsageError
from owca_plugin.face import Floats, Skipped, Track
from owca_plugin.grouping.best import choose_best
from owca_plugin.grouping.cast import Cast
from owca_plugin.grouping.driven import Driven
from owca_plugin.grouping.methods import Found, Methods
from owca_plugin.grouping.proximity import attraction
from owca_plugin.grouping.result import Grouping, Person, Weights
from owca_plugin.grouping.settings import Settings
from owca_plugin.grouping.solver import Problem

logger = logging.getLogger(__name__)

_SHOWN_TRACKS = 200


class TrackGrouper:
    def __init__(self, oracle: Driven, threshold: float, settings: Settings) -> None:
        self.oracle, self.threshold, self.settings = oracle, threshold, settings
        self.tracks: list[Track] = []
        self._methods: Methods | None = None

    def result(self) -> Grouping:
        """Group the tracks so far. Links that were measured before are not bought again."""
        settings, methods = self.settings, self._checked_methods()
        guide = methods.guide
        cast = Cast(self.tracks, self.oracle, settings)
        found = methods.run(cast)
        for block in cast.blocks:
            block.finish()
        groups, skipped = _without_the_faceless(cast, found, self.oracle.faceless)
        if settings.people and len(groups) > settings.people and not found.stopped:
            logger.warning("these tracks can't be fewer than %d people", len(groups))
        ranker = (
            cast.blocks[-1] if guide and not cast.stopped else None
        )  # which may lack the vectors
        return Grouping(
            provider=self.oracle.provider,
            guide=guide.name if guide else None,
            threshold=self.threshold,
            block_size=settings.block_size,
            proximity=settings.proximity,
            solver=settings.solver,
            radius=methods.radius,
            cost=found.cost,
            people=[
                Person(
                    [cast.tracks[t] for t in group],
                    choose_best([cast.faces[t] for t in group], settings.best, self.oracle, ranker),
                )
                for group in groups
            ],
            codebook=found.codebook,
            weights=self._weights(cast, groups, found),
            poor=set(cast.tracks) - {cast.tracks[t] for t in cast.trusted},
            blocks=[block.ledger for block in cast.blocks],
            skipped=cast.skipped + skipped,
            stopped=found.stopped,
        )

    def _checked_methods(self) -> Methods:
        """The first face shows whether the oracle has a guide for this kind of input."""
        settings = self.settings
        if not self.tracks:
            return Methods(self.oracle, None, self.threshold, settings)
        if settings.people and len(self.tracks) < settings.people:
            raise UsageError(f"{len(self.tracks)} tracks can't be {settings.people} people")
        guide = self.oracle.terms(self.tracks[0].faces[0], settings.block_size).guide
        if settings.is_literal and not guide:
            raise UsageError("the paper's proximity and solver need vectors, or a guide")
        self._methods = self._methods or Methods(self.oracle, guide, self.threshold, settings)
        return self._methods

    def _weights(self, cast: Cast, groups: list[list[int]], found: Found) -> Weights:
        largest = list(itertools.chain(*groups[: _SHOWN_TRACKS // 4]))
        shown = largest[:: max(1, -(-len(largest) // _SHOWN_TRACKS))]
        values: Floats = np.full((len(shown), len(shown)), np.nan)
        if isinstance(evidence := found.evidence, Problem):
            values = evidence.weigh(evidence.proximity.between(shown, shown), evidence.sigma)
        else:
            place = {track: i for i, track in enumerate(shown)}
            for a, b, distance, _ in evidence:
                if a in place and b in place:
                    values[place[a], place[b]] = values[place[b], place[a]] = distance
            values = np.where(np.isnan(values), np.nan, attraction(values, self.threshold))
        return Weights([cast.tracks[track] for track in shown], values)


def _without_the_faceless(
    cast: Cast, found: Found, faceless: dict[str, str]
) -> tuple[list[list[int]], list[Skipped]]:
    """The groups, largest first, and the tracks in which the provider turned out to see no face."""
    groups, skipped = [], []
    for group in sorted(map(sorted, found.partition.groups), key=lambda g: (-len(g), g)):
        if faceless and all(face.key in faceless for t in group for face in cast.faces[t]):
            skipped += [Skipped(cast.tracks[t].id, faceless[cast.faces[t][0].key]) for t in group]
        else:
            groups.append(group)
    return groups, skipped
