"""The OWCA paper's experiment, its Table 4: on ORL, or on any faces or points."""

from __future__ import annotations

import itertools
import random
import statistics
from collections.abc import Sequence
from typing import Any, get_args

from owca_plugin.errors import BudgetSpent, InputError, UsageError
from owca_plugin.face import Face
from owca_plugin.inputs.labels import FOLDERS, labels_of, require_labels
from owca_plugin.oracle.oracle import Oracle
from owca_plugin.run import Run
from owca_plugin.selection.select import by_folder, select
from owca_plugin.selection.thinning import StrategyName
from owca_plugin.studies.evaluation import costs, evaluate

PUBLISHED = {
    "threshold": 0.11,
    "block_size": 20,
    "faces_in": 400,
    "faces_out": 97,
    "people_in": 40,
    "people_out": 40,
    "bound": 4180,
    "asked": 2172,
    "seconds_a_call": 0.2704,
    "special_in": 80,
    "special_out": 22,
    "special_hit_ratio": 81.8,
    "misclassified": 0,
}

THRESHOLD_PAIRS = 5 * 45

# Table 3: for each person in turn, the last digits of the numbers of their two special faces.
_SPECIAL_DIGITS = (
    "19 19 59 26 46 78 27 57 45 45 67 39 16 08 69 01 58 28 37 29 "
    "48 69 06 38 49 67 09 79 05 57 28 02 26 69 39 19 29 12 79 17"
)
SPECIAL_NUMBERS = [
    10 * person + int(digit)
    for person, digits in enumerate(_SPECIAL_DIGITS.split())
    for digit in digits
]


def reproduce_owca(
    faces: Sequence[Face],
    oracle: Oracle,
    *,
    labels: str | None = None,
    block_sizes: Sequence[int] = (20,),
    thresholds: Sequence[float] = (),
    shuffle: int | None = None,
) -> dict[str, Any]:
    """A run of both strategies for each block size and threshold.

    Without `labels`, the folders name the people. If there are none, no run has figures on people.
    """
    problems = threshold_problems(oracle, thresholds)
    ordered, special = list(faces), None
    if labels is None and all(face.folder for face in faces):
        # The paper numbers the pictures as plain text sorts them: s1, s10, s11; 1, 10, 2.
        ordered.sort(key=lambda face: face.source.split("/"))
        labels = FOLDERS
    label_of = None if labels is None else require_labels(ordered, labels_of(ordered, labels))
    people = by_folder(ordered) if labels == FOLDERS else _by_label(ordered, label_of or {})
    if labels == FOLDERS and [len(own) for own in people] == [10] * 40:
        special = [ordered[number].id for number in SPECIAL_NUMBERS]
    derived = [] if thresholds else [_threshold_as_published(people, oracle)]
    if shuffle is not None:
        random.Random(shuffle).shuffle(ordered)
    runs = []
    for size, threshold in itertools.product(block_sizes, thresholds or derived):
        for strategy in get_args(StrategyName)[::-1]:
            settings = {"strategy": strategy, "block_size": size, "threshold": threshold}
            if threshold in problems:
                runs.append(dict.fromkeys(PUBLISHED) | settings | {"problem": problems[threshold]})
                continue
            result = select(ordered, oracle, **settings)
            if result.stopped:
                raise BudgetSpent(result.stopped)
            scores = evaluate(result, label_of, special) if label_of else costs(result.to_dict())
            runs.append({name: scores.get(name) for name in PUBLISHED} | settings)
    return {
        "provider": oracle.provider.name,
        "derived_threshold": derived[0] if derived else None,
        "shuffle": shuffle,
        "published": PUBLISHED,
        "runs": runs,
    }


def threshold_problems(oracle: Oracle, thresholds: Sequence[float]) -> dict[float, str]:
    """Why the provider refuses each threshold that it does. If it refuses all, so does this."""
    problems = {}
    for threshold in thresholds:
        try:
            oracle.threshold("duplicate", threshold)
        except UsageError as error:
            problems[threshold] = str(error)
    if thresholds and problems.keys() >= set(thresholds):
        raise UsageError(problems[thresholds[0]])
    return problems


def _by_label(faces: list[Face], label_of: dict[str, str]) -> list[list[Face]]:
    people: dict[str, list[Face]] = {}
    for face in faces if label_of else []:
        people.setdefault(label_of[face.id], []).append(face)
    return list(people.values())


def _threshold_as_published(people: list[list[Face]], oracle: Oracle) -> float:
    """The mean same-person distance of the first five people."""
    pairs = [pair for faces in people[:5] for pair in itertools.combinations(faces[:10], 2)]
    run = Run(oracle)
    distances = [answer for answer in run.measure(pairs) if isinstance(answer, float)]
    if run.stopped:
        raise BudgetSpent(run.stopped)
    if not distances:
        raise InputError("give a `threshold`: the paper's needs labelled people with several faces")
    return round(statistics.fmean(distances), 3)
