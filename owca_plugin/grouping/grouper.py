"""Takes tracks as they arrive, and groups them whenever it is asked."""

from __future__ import annotations

import contextlib
import itertools
import logging
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from owca_plugin.errors import BudgetSpent, UsageError
from owca_plugin.face import Face, Floats, Skipped, Track
from owca_plugin.grouping.best import choose_best
from owca_plugin.grouping.cast import Cast
from owca_plugin.grouping.links import Link, Prover, join, propose
from owca_plugin.grouping.medoids import Allowance, Medoids
from owca_plugin.grouping.partition import Apart, Partition
from owca_plugin.grouping.proximity import attraction
from owca_plugin.grouping.result import Area, Grouping, Person, Weights
from owca_plugin.grouping.settings import RADIUS_SHARE, Settings
from owca_plugin.grouping.solver import Problem
from owca_plugin.grouping.space import Space
from owca_plugin.grouping.vq import group_vectors
from owca_plugin.oracle.block import Block
from owca_plugin.oracle.guide import Guide
from owca_plugin.oracle.oracle import Oracle, ProviderLike, as_oracle

logger = logging.getLogger(__name__)

_SHOWN_TRACKS = 200


class _Found(NamedTuple):
    partition: Partition
    codebook: list[Area]
    evidence: Problem | list[Link]
    cost: float | None = None


class Grouper:
    """VQ-faces on a stream of tracks. The keyword arguments are those of `Settings`.

    >>> grouper = Grouper("euclidean", threshold=1)
    >>> for points in ([0.0, 0.2], [5.0], [0.3, 0.5]):
    ...     grouper.add(points)
    >>> [[track.id for track in person.tracks] for person in grouper.result().people]
    [['1', '3'], ['2']]
    """

    def __init__(self, oracle: Oracle | ProviderLike | None = None, **settings: Any) -> None:
        self.settings = Settings(**settings)
        self.oracle = as_oracle(oracle)
        self.threshold = self.oracle.threshold("same_person", self.settings.threshold)
        self._tracks: list[Track] = []
        self._space: Space | None = None
        self._stopped: str | None = None

    def add(self, track: Track | Any) -> None:
        """Take a `Track`, or a list of faces, pictures or vectors that all show one person."""
        if not isinstance(track, Track):
            name = str(len(self._tracks) + 1)
            items = enumerate(track if isinstance(track, list) else [track], 1)
            faces = [self.oracle.reader.largest_face(item, f"{name}.{n}") for n, item in items]
            track = Track(name, name, faces)
        self._tracks.append(track)

    def result(self) -> Grouping:
        """Group the tracks so far. Links that were measured before are not bought again."""
        settings, self._stopped = self.settings, None
        guide = self.oracle.guide_for(self._tracks[0].faces[0]) if self._tracks else None
        self._check(guide)
        cast, blocks, skipped = self._admit(guide)
        apart = {} if settings.mirrors else cast.seen_together()
        if not cast.tracks or self._stopped:
            found = _Found(Partition(range(len(cast.tracks)), apart), [], [])
        elif guide is None:
            found = self._by_medoids(cast, apart)
        elif guide.exact:
            found = self._by_vectors(cast, apart, guide)
        else:
            found = self._by_links(cast, apart, guide)
        for block in blocks:
            block.finish()

        faceless = {key: why for block in blocks for key, why in block.faceless.items()}
        groups = []
        for group in sorted(map(sorted, found.partition.groups), key=lambda g: (-len(g), g)):
            if faceless and all(f.key in faceless for t in group for f in cast.faces[t]):
                skipped += [
                    Skipped(cast.tracks[t].id, faceless[cast.faces[t][0].key]) for t in group
                ]
            else:
                groups.append(group)
        if settings.people and len(groups) > settings.people and not self._stopped:
            logger.warning("these tracks can't be fewer than %d people", len(groups))
        ranker = None if self._stopped and guide and guide.exact else guide
        return Grouping(
            provider=self.oracle.provider.name,
            guide=guide.name if guide and not guide.exact else None,
            threshold=self.threshold,
            block_size=settings.block_size,
            proximity=settings.proximity,
            solver=settings.solver,
            radius=self._radius(self._sigma(guide)),
            cost=found.cost,
            people=[
                Person(
                    [cast.tracks[t] for t in group],
                    choose_best([cast.faces[t] for t in group], settings.best, ranker),
                )
                for group in groups
            ],
            codebook=found.codebook,
            weights=self._weights(cast, groups, found.evidence),
            poor=set(cast.tracks) - {cast.tracks[t] for t in cast.trusted},
            blocks=[block.ledger for block in blocks],
            skipped=skipped,
            stopped=self._stopped,
        )

    def _check(self, guide: Guide | None) -> None:
        settings = self.settings
        if settings.people and 0 < len(self._tracks) < settings.people:
            raise UsageError(f"{len(self._tracks)} tracks can't be {settings.people} people")
        if (
            self._tracks
            and not guide
            and (settings.proximity, settings.solver) != ("robust", "fast")
        ):
            raise UsageError("the paper's proximity and solver need vectors, or a guide")

    def _admit(self, guide: Guide | None) -> tuple[Cast, list[Block], list[Skipped]]:
        """Cut blocks of B tracks, or of B faces without a guide, and sort out the poor faces."""
        size = self.settings.block_size
        slots = [(t, t.faces) for t in self._tracks]
        if not guide:
            slots = [(t, [face]) for t in self._tracks for face in t.faces]
        blocks = []
        shares: dict[Track, dict[Block, int]] = {track: {} for track in self._tracks}
        for start in range(0, len(slots), size):
            part = slots[start : start + size]
            block = self.oracle.block(
                [f for _, faces in part for f in faces], size, slots=len(part)
            )
            blocks.append(block)
            for place, (track, _) in enumerate(part, 1):
                shares[track][block] = len(part) - place
            if guide and not self._stopped:
                with self._until_the_calls_run_out():
                    guide.admit(block)
        cast, skipped = Cast(), []
        for track, share in shares.items():
            faceless = next(iter(share)).faceless
            if faces := [face for face in track.faces if face.key not in faceless]:
                trusted = [face for face in faces if not self.oracle.is_poor(face)]
                cast.add(track, trusted or faces, list(share.items()), trusted=bool(trusted))
            else:
                skipped.append(Skipped(track.id, faceless[track.faces[0].key]))
        return cast, blocks, skipped

    def _by_vectors(self, cast: Cast, apart: Apart, guide: Guide) -> _Found:
        space = self._catch_up(cast, guide)
        partition, problem, cost, work = group_vectors(
            space, cast.trusted, apart, self.threshold, self.settings
        )
        cast.last_block.ledger.add(guide_distances=work)
        return _Found(partition, _codebook(cast, _area_points(space)), problem, cost)

    def _by_links(self, cast: Cast, apart: Apart, guide: Guide) -> _Found:
        def plan() -> Any:
            space = self._catch_up(cast, guide)
            solution = group_vectors(space, cast.trusted, apart, self._sigma(guide), self.settings)
            proposals = propose(solution, across_groups=not self.settings.people)
            return proposals, _area_points(space), solution.guide_distances

        topic = f"links {self.settings} {[len(faces) for faces in cast.faces]} {len(apart)}"
        proposals, areas, work = guide.derive(topic, list(itertools.chain(*cast.faces)), plan)
        cast.last_block.ledger.add(guide_distances=work)
        prover = Prover(self.oracle, self.threshold, cast.faces, [b[0][0] for b in cast.blocks])
        with self._until_the_calls_run_out():
            prover.prove([(a, b, likely) for a, b, likely in proposals], apart)
        return _Found(self._join(cast, prover.links, apart), _codebook(cast, areas), prover.links)

    def _by_medoids(self, cast: Cast, apart: Apart) -> _Found:
        medoids = Medoids(self.threshold, self._radius(self.threshold), apart)
        with self._until_the_calls_run_out():
            for track in cast.trusted:
                medoids.add(track, cast.faces[track], Allowance(cast.blocks[track]))
        if medoids.cut_short:
            message = "%d tracks met Eq. 5 before meeting everyone, so a person may be split: %s"
            logger.warning(message, medoids.cut_short, "use a guide or a larger --block-size")
        codebook = []
        for area in medoids.areas:
            if len(members := dict.fromkeys([area.medoid, *area.members])) > 1:
                codebook.append(Area([f for _, f in members], [cast.tracks[t] for t, _ in members]))
        return _Found(self._join(cast, medoids.links, apart), codebook, medoids.links)

    def _join(self, cast: Cast, links: list[Link], apart: Apart) -> Partition:
        return join(len(cast.tracks), links, apart, None if self._stopped else self.settings.people)

    def _catch_up(self, cast: Cast, guide: Guide) -> Space:
        """Tessellate the tracks that have arrived since the last result."""
        self._space = self._space or Space(guide.metric, self._radius(self._sigma(guide)))
        if new := cast.faces[len(self._space.counts) :]:
            self._space.add(
                guide.matrix(list(itertools.chain(*new))), [len(faces) for faces in new]
            )
        return self._space

    def _sigma(self, guide: Guide | None) -> float:
        """The same-person distance, on the scale of the vectors."""
        if guide and not guide.exact and guide.thresholds:
            return guide.thresholds.same_person
        return self.threshold

    def _radius(self, sigma: float) -> float:
        return RADIUS_SHARE * sigma if self.settings.radius is None else self.settings.radius

    def _weights(
        self, cast: Cast, groups: list[list[int]], evidence: Problem | list[Link]
    ) -> Weights:
        largest = list(itertools.chain(*groups[: _SHOWN_TRACKS // 4]))
        shown = largest[:: max(1, -(-len(largest) // _SHOWN_TRACKS))]
        values: Floats = np.full((len(shown), len(shown)), np.nan)
        if isinstance(evidence, Problem) and shown:
            values = evidence.weigh(evidence.proximity.between(shown, shown), evidence.sigma)
        elif isinstance(evidence, list):
            place = {track: i for i, track in enumerate(shown)}
            for a, b, distance, _ in evidence:
                if a in place and b in place:
                    values[place[a], place[b]] = values[place[b], place[a]] = distance
            values = np.where(np.isnan(values), np.nan, attraction(values, self.threshold))
        return Weights([cast.tracks[track] for track in shown], values)

    @contextlib.contextmanager
    def _until_the_calls_run_out(self) -> Iterator[None]:
        try:
            yield
        except BudgetSpent as spent:
            self._stopped = str(spent)


def _area_points(space: Space) -> list[list[int]]:
    return [points.tolist() for points, _ in space.shared_areas()]


def _codebook(cast: Cast, areas: list[list[int]]) -> list[Area]:
    faces: list[Face] = list(itertools.chain(*cast.faces))
    tracks = [track for track, own in zip(cast.tracks, cast.faces, strict=True) for _ in own]
    return [Area([faces[p] for p in points], [tracks[p] for p in points]) for points in areas]
