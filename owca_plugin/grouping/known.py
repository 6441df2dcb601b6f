"""Gives new groups to known people, by the rule that `identify` names a face by.

New tracks are grouped among themselves first. So a stranger's many photos are judged as a whole,
and the one that happens to resemble a known person can't bring in the rest.
"""

from __future__ import annotations

import math

import numpy as np

from owca_plugin.face import Ints
from owca_plugin.grouping.merging import Groups
from owca_plugin.grouping.prototypes import Members, TrackVectors
from owca_plugin.guide import naming_rule
from owca_plugin.guide.neighbours import NeighbourSearch

_MOST_FACES = 200
"""Of each side. The rule takes means over all pairs of faces, which more would hardly change."""


class KnownPeople:
    """The known people as they were given, so that no new face vouches for another.

    Args:
        threshold: The model's own, for one person.
        has_rivals: Whether other people count against a name. A user's threshold is a plain limit.
    """

    def __init__(
        self, tracks: TrackVectors, groups: Groups, threshold: float, *, has_rivals: bool
    ) -> None:
        self._tracks, self._groups = tracks, groups
        self._threshold, self._has_rivals = threshold, has_rivals
        self._people = groups.names[groups.is_known(groups.names)]
        self._templates = groups.prototypes.centres(self._people)
        self._pictures = Members.by(groups.labels[tracks.owners])

    def take_in(self, longest_link: float) -> None:
        """Join each new group to the known person whom the rule names, if any."""
        groups = self._groups
        new = groups.names[~groups.is_known(groups.names)]
        while len(new) and len(self._people):
            wanted = self._wanted_labels(new)
            self._link(wanted, longest_link)
            new = groups.combine(wanted)  # of two faces of a photo, one may be another person's

    def _wanted_labels(self, new: Ints) -> Ints:
        groups, count = self._groups, min(1 + naming_rule.RIVALS, len(self._people))
        found = NeighbourSearch().nearest(groups.prototypes.centres(new), self._templates, count)
        is_near = found.distances <= naming_rule.DOUBTFUL * self._threshold
        is_near[:, 0] = True  # one picture may outweigh a far template
        people, rows = groups.labels[self._people][found.indices], np.nonzero(is_near)[0]
        allowances = np.zeros(is_near.shape)
        allowances[is_near] = groups.allowances(new[rows], people[is_near])
        wanted, faces = groups.labels.copy(), Members.by(groups.labels[self._tracks.owners])
        for row in np.flatnonzero((allowances > 0).any(axis=1)).tolist():
            candidates = found.indices[row], allowances[row]
            limits = {
                self._people[p]: limit for p, limit in zip(*candidates, strict=True) if limit > 0
            }
            pull = naming_rule.pull_of_rivals(found.distances[row], self._threshold)
            own, pull = faces.of_one(new[row]), pull if self._has_rivals else 0.0
            if (person := self._name(own, limits, pull)) is None:
                continue
            owners = self._tracks.owners[own]
            wanted[owners] = groups.labels[person]
            # Lookalikes whom the user keeps apart may well have fallen into one group.
            for track in np.unique(owners) if len(limits) > 1 else ():
                if (other := self._name(own[owners == track], limits, pull)) is not None:
                    wanted[track] = groups.labels[other]
        return wanted

    def _name(self, faces: Ints, limits: dict[int, float], pull: float) -> int | None:
        """The nearest of the people whose doubt is within their limit."""
        distances = {each: self._distance(faces, self._pictures.of_one(each)) for each in limits}
        for person in sorted(distances, key=distances.__getitem__):
            if naming_rule.doubt(distances[person], pull, self._threshold) <= limits[person]:
                return person
        return None

    def _distance(self, new: Ints, known: Ints) -> float:
        """The side with more faces makes the better template."""
        few, many = (
            self._tracks.rows[faces[:: math.ceil(len(faces) / _MOST_FACES)]]
            for faces in sorted([new, known], key=len)
        )
        to_template = few.between(naming_rule.template(many))[:, 0]
        return naming_rule.distance_to_person(to_template, few.between(many))

    def _link(self, wanted: Ints, longest: float) -> None:
        """From each face that would move to the nearest picture of its person."""
        rows, owners, labels = self._tracks.rows, self._tracks.owners, self._groups.labels
        moving = np.flatnonzero((wanted != labels)[owners])
        by_home, links = Members.by(wanted[owners[moving]], len(labels)), [np.empty((0, 2), int)]
        for person in self._people[by_home.counts[labels[self._people]] > 0]:
            faces, pictures = moving[by_home.of_one(labels[person])], self._pictures.of_one(person)
            nearest = NeighbourSearch().nearest(rows[faces], rows[pictures], 1).indices[:, 0]
            links.append(np.column_stack([faces, pictures[nearest]]))
        self._groups.keep_links(np.vstack(links), longest)
