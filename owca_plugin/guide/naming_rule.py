"""The rule that says whether a face is a known person's.

The nearest of a person's pictures is a poor judge, since every picture is one more chance for a
stranger. So a face is judged against the person's template, which is the mean of their vectors.
It must be nearer still if other people are near it too, as they are in a large gallery, or when
everyone wears sunglasses.

The constants were chosen on half of the people, and docs/benchmarks.md has the other half.
"""

from __future__ import annotations

import math

import numpy as np

from owca_plugin.face import Face, Floats
from owca_plugin.guide.vectors import Vectors

RIVALS = 5
"""How many people, after the nearest, show how crowded a face's surroundings are."""
DOUBTFUL = 1.07
"""A doubt of up to 1 gives a name. From there to this, the face may be anyone."""
CLEAR_MATCH = 0.85
"""Times its threshold: how near a second model must put a doubtful face to settle its name."""

_SCATTER = 0.87
"""The mean of very unlike pictures is a bland face that suits strangers. So a person is never
nearer than this share of the mean distance to their pictures."""
_ONE_PICTURE = 1.4
"""A single picture outweighs the template only if it is this many times nearer."""
_CROWDED, _PULL = 1.35, 0.5
"""Rivals within the first, times the threshold, count against a name, with the second's weight."""
_TURNED = 0.3
"""About 30 degrees. Most known faces that miss their names are turned further."""


def template(pictures: Vectors) -> Vectors:
    """One row that stands for a person."""
    return pictures.mean().prepared()


def distance_to_person(to_template: Floats, to_pictures: Floats) -> float:
    """How far a face or a track is from a person.

    Args:
        to_template: The distance from each of its faces to the person's template.
        to_pictures: A row for each of its faces, and a column for each of the person's pictures.
    """
    overall = np.maximum(to_template, _SCATTER * to_pictures.mean(axis=1))
    return float(np.minimum(overall, _ONE_PICTURE * to_pictures.min(axis=1)).mean())


def pull_of_rivals(to_templates: Floats, threshold: float) -> float:
    """What to add to a face's distance from any person, given those to the nearest templates.

    A rival within the threshold may be the same person in a second folder, so it pulls no harder
    than one at the threshold. A small gallery's missing rivals don't pull at all.
    """
    if math.isinf(threshold):
        return 0.0
    rivals = np.maximum(np.sort(to_templates)[1 : 1 + RIVALS], threshold)
    return _PULL * float(np.maximum(_CROWDED * threshold - rivals, 0).sum()) / RIVALS


def doubt(distance: float, pull: float, threshold: float) -> float:
    """0 for a copy, and 1 at the edge of a name. `threshold` is the model's for one person."""
    return (distance + pull) / threshold if threshold else math.inf


def is_turned_away(face: Face) -> bool:
    """Whether the view is too poor to call a face that matches nobody a stranger."""
    return face.turned >= _TURNED
