"""The VQ-faces paper's equations and solvers. They work on a matrix of all pairs of tracks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from owca_plugin.errors import InputError
from owca_plugin.face import Floats, Ints
from owca_plugin.grouping.merging import Rules, components
from owca_plugin.grouping.settings import Settings

MOST_TRACKS = 3000

_DECAY = 0.01
"""C of Eq. 2: a face's weight at the edge of its area."""
_TEMPERATURES = np.geomspace(4.0, 0.01, 100)
_MOST_STEPS_A_TEMPERATURE = 50_000


class Solution(NamedTuple):
    """A division of the tracks, with its cost by Eq. 6 and the σ that it was found at."""

    labels: Ints
    """Each track's group, which goes by its first track."""
    cost: float
    sigma: float


def memberships(areas: list[list[int]], depths: Floats, owners: Ints) -> Floats:
    """Matrix A of Eq. 1 and 2: a row for each track, and a column for each shared area.

    `depths` has each face's squared length from its prototype, as a share of R squared.
    """
    matrix = np.zeros((owners[-1] + 1, len(areas)))
    for column, faces in enumerate(areas):
        np.add.at(matrix[:, column], owners[faces], _DECAY ** depths[faces])
    return matrix


def mahalanobis(memberships: Floats) -> Floats:
    """Eq. 3, from matrix A."""
    tracks, areas = memberships.shape
    centred = memberships - memberships.mean(axis=0)
    if not areas or np.linalg.matrix_rank(centred) >= tracks - 1:
        raise InputError(
            f"the paper's Eq. 3 is degenerate for {tracks} tracks in {areas} shared areas: it puts "
            "all pairs equally far apart. Use more tracks, another radius, or the default proximity"
        )
    products = centred @ np.linalg.pinv(centred.T @ centred / tracks, hermitian=True) @ centred.T
    squares = products.diagonal()
    proximities = np.maximum(squares[:, None] + squares - 2 * products, 0)
    # Tracks in no shared area have equal rows, which says nothing about who they are.
    is_shared = memberships.sum(axis=1) > 0
    return np.where(is_shared[:, None] & is_shared, proximities, np.inf)


def attraction(proximities: Floats, sigma: float) -> Floats:
    """Eq. 5: from about 0.86 for the same view, through 0 at σ, to -1 from 2σ on."""
    scaled = np.minimum(proximities / max(sigma, 1e-12), 2)
    weights = np.exp(-(scaled**2) / 2) - np.exp(-((scaled - 2) ** 2) / 2)
    return np.where(scaled >= 2, -1, weights)


def affinity(proximities: Floats, sigma: float) -> Floats:
    """Eq. 4, which has no repulsion. It is cut to 0 where Eq. 5 turns negative."""
    scaled = proximities / max(sigma, 1e-12)
    return np.where(scaled < 1, np.exp(-(scaled**2) / 2), 0)


def weigh(proximities: Floats, sigma: float, settings: Settings) -> Floats:
    """Matrix W. A track doesn't pull on itself, and nor does a pair that wasn't measured."""
    weights = np.nan_to_num((attraction if settings.repulsion else affinity)(proximities, sigma))
    np.fill_diagonal(weights, 0)
    return weights


def sigmas(proximities: Floats, quantiles: Sequence[float]) -> list[float]:
    """Choices of σ on the scale of Eq. 3's proximities."""
    scale = proximities[(proximities > 1e-9) & (proximities < np.inf)]
    return [float(np.quantile(scale, share)) if len(scale) else 1.0 for share in quantiles]


def cost(weights: Floats, labels: Ints) -> float:
    """Eq. 6, without its constant diagonal."""
    within = weights[labels[:, None] == labels].sum(dtype=float)
    return float(weights.sum(dtype=float) - 2 * within)


def solve(proximities: Floats, threshold: float, rules: Rules, settings: Settings) -> Solution:
    """Divide the sound tracks so that Eq. 6 is low."""
    sound, sigma, labels = rules.sound, threshold, rules.starts.copy()
    if settings.proximity == "paper":
        sigma = settings.sigma or sigmas(proximities, [0.05])[0]
    if len(sound) < 2:
        return Solution(labels, 0.0, sigma)
    weights = weigh(proximities[np.ix_(sound, sound)], sigma, settings).astype(float)
    weights = (weights + weights.T) / 2  # or rounding makes a renaming look like a gain
    strict = np.where(rules.seen_together()[np.ix_(sound, sound)], -(len(sound) ** 2), weights)
    strict[labels[sound, None] == labels[sound]] = len(sound) ** 2
    np.fill_diagonal(strict, 0)
    if settings.solver == "fast":
        found = descend(strict, settings.people)
    else:
        start = descend(strict, settings.people) if settings.people else None
        found = anneal(strict, seed=settings.seed, start=start)
    if not settings.people:  # parts that don't attract each other can be parted at no cost
        found = components(np.argwhere((found[:, None] == found) & (strict > 0)), len(found))
    _, firsts, groups = np.unique(found, return_index=True, return_inverse=True)
    labels[sound] = sound[firsts][groups]
    return Solution(labels[rules.starts], cost(weights, found), sigma)


def descend(weights: Floats, people: int | None = None) -> Ints:
    """Merge groups, then move single tracks, while that lowers Eq. 6, or to `people` groups."""
    from scipy.cluster.hierarchy import linkage

    count, top = len(weights), weights.max()
    tree = linkage(top - weights[np.triu_indices(count, 1)], "average")
    pulls = top - tree[:, 2]  # each merge's mean weight, which is under -1 only if it is forbidden
    if people:
        cuts = [min(int((pulls >= -1.01).sum()), max(0, count - people))]
    else:  # a merge too many or too few often leads the moves to a better end
        gainful = int((pulls > 1e-7).sum())
        cuts = [gainful + extra for extra in (0, -1, 1, -2, 2, -3) if 0 <= gainful + extra < count]
    found = []
    for merges in cuts:
        edges = np.c_[
            tree[:merges, :2].astype(int).ravel(), np.repeat(count + np.arange(merges), 2)
        ]
        found.append(
            _moved(weights, components(edges, 2 * count)[:count], keeps_count=bool(people))
        )
    return min(found, key=lambda labels: round(cost(weights, labels), 6))


def _moved(weights: Floats, labels: Ints, *, keeps_count: bool) -> Ints:
    has_moved = True
    while has_moved:
        has_moved = False
        for track, own in enumerate(labels.tolist()):
            sizes, gains = (np.bincount(labels, w, len(labels)) for w in (None, weights[track]))
            if keeps_count:
                gains[sizes == 0] = -np.inf
            if gains.max() > gains[own] + 1e-7 and not (keeps_count and sizes[own] == 1):
                labels[track], has_moved = gains.argmax(), True
    return labels


def anneal(weights: Floats, *, seed: int, start: Ints | None = None) -> Ints:
    """Eq. 7 to 11, from singletons. From `start`, the number of groups stays what it is there."""
    count, keeps_count = len(weights), start is not None
    label: list[int] = list(range(count)) if start is None else start.tolist()
    sizes = np.bincount(label, minlength=count).tolist()
    empty = [group for group, size in enumerate(sizes) if not size]
    pulls = np.zeros((count, count))  # of each group on each track
    np.add.at(pulls, label, weights)

    random = np.random.default_rng(seed)
    steps = min(_MOST_STEPS_A_TEMPERATURE, count * count + 100)
    change, best_change, best = 0.0, 0.0, list(label)
    for temperature in _TEMPERATURES:
        # Eq. 7 accepts a rise with probability exp(-rise / T), so if under an exponential draw.
        allowances = random.exponential(temperature, steps).tolist()
        pairs = random.integers(count, size=(steps, 2)).tolist()
        for (i, j), allowance in zip(pairs, allowances, strict=True):
            old, splits = label[j], label[i] == label[j]
            if i == j or (keeps_count and (splits or sizes[old] == 1)):
                continue
            new = empty[-1] if splits else label[i]  # Eq. 11, or Eq. 9 and 10
            rise = 4 * (pulls.item(old, j) - (0 if splits else pulls.item(new, j)))
            if rise > allowance:
                continue
            pulls[old] -= weights[j]
            pulls[new] += weights[j]
            label[j], sizes[old], sizes[new] = new, sizes[old] - 1, sizes[new] + 1
            if splits:
                empty.pop()
            if not sizes[old]:
                empty.append(old)
            change += rise
            if change < best_change - 1e-9:
                best_change, best = change, list(label)
    return np.array(best)
