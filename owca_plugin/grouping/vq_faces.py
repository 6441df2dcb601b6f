"""The VQ-faces paper (Raytchev, Murase and Kawanishi): its tessellation, and Eq. 1 to 11.

Face space is divided into areas, tracks are compared by the areas that they share, and a solver
divides them by attraction and repulsion. All of it works on a matrix of all pairs of tracks.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from owca_plugin.errors import InputError
from owca_plugin.face import Floats, Ints
from owca_plugin.grouping.graphs import components
from owca_plugin.grouping.prototypes import TrackVectors
from owca_plugin.grouping.settings import Constraints, Settings
from owca_plugin.guide.vectors import Vectors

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


class Tessellation:
    """Section 2.1: every point lies within R of its area's centroid, the area's VQ-face."""

    def __init__(self, points: Vectors, radius: float) -> None:
        self.areas: list[list[int]] = []
        self._radius = points.metric.length(radius)
        self._points = points - points[:1]  # squared lengths lose digits far from the origin
        self._centroids = points.copy()
        self._squares = np.empty(len(points), points.dtype)
        for point in range(len(points)):
            self._insert(point)

    def depths(self) -> Floats:
        """Each point's squared length from its centroid, as a share of the radius squared."""
        depths = np.empty(len(self._points))
        for area, points in enumerate(self.areas):
            depths[points] = (self._lengths(points, area) / (self._radius or 1)) ** 2
        return depths

    def _insert(self, point: int) -> None:
        """Add a point, then re-home those that the moving centroids leave behind.

        The paper's loop can pass a point back and forth for ever. Here a point that is evicted a
        second time founds an area that takes no other point until this insertion ends.
        """
        evicted: set[int] = set()
        closed: list[int] = []
        unsettled = [self._join(point, self._nearest(point, []))]
        while unsettled:
            area = unsettled[-1]
            lengths = self._lengths(self.areas[area], area)
            if len(lengths) == 1 or lengths.max() <= self._radius:
                unsettled.pop()
                continue
            stray = self.areas[area].pop(int(lengths.argmax()))
            self._centre(area)
            if stray in evicted:
                closed.append(self._join(stray, None))
            else:
                evicted.add(stray)
                unsettled.append(self._join(stray, self._nearest(stray, [area, *closed])))

    def _nearest(self, point: int, barred: list[int]) -> int | None:
        if (count := len(self.areas)) == 0:
            return None
        products = self._centroids[:count].products(self._points[point : point + 1])
        scores = self._squares[:count] - 2 * products[:, 0]
        scores[barred] = np.inf
        area = int(scores.argmin())
        is_within = area not in barred and self._lengths([point], area)[0] <= self._radius
        return area if is_within else None

    def _join(self, point: int, area: int | None) -> int:
        if area is None:
            area = len(self.areas)
            self.areas.append([])
        self.areas[area].append(point)
        self._centre(area)
        return area

    def _centre(self, area: int) -> None:
        self._centroids[area : area + 1] = centroid = self._points[self.areas[area]].mean()
        (self._squares[area],) = centroid.squared_lengths()

    def _lengths(self, points: list[int], area: int) -> Floats:
        return np.sqrt((self._points[points] - self._centroids[area : area + 1]).squared_lengths())


def shared_areas(areas: list[list[int]], depths: Floats, owners: Ints) -> list[list[int]]:
    """Section 2.2 drops the areas of one track. In the others, the prototype is put first."""
    return [sorted(faces, key=depths.item) for faces in areas if np.ptp(owners[faces])]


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


def paper_proximities(tracks: TrackVectors, radius: float) -> tuple[list[list[int]], Floats]:
    """The view codebook, and Eq. 3 on it."""
    tessellation = Tessellation(tracks.rows, radius)
    depths = tessellation.depths()
    areas = shared_areas(tessellation.areas, depths, tracks.owners)
    return areas, mahalanobis(memberships(areas, depths, tracks.owners))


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


def solve(
    proximities: Floats, threshold: float, constraints: Constraints, settings: Settings
) -> Solution:
    """Divide the sound tracks so that Eq. 6 is low."""
    sound, sigma, labels = constraints.sound, threshold, constraints.starts.copy()
    if settings.proximity == "paper":
        sigma = settings.sigma or sigmas(proximities, [0.05])[0]
    if len(sound) < 2:
        return Solution(labels, 0.0, sigma)
    weights = weigh(proximities[np.ix_(sound, sound)], sigma, settings).astype(float)
    weights = (weights + weights.T) / 2  # or rounding makes a renaming look like a gain
    strict = np.where(
        constraints.seen_together()[np.ix_(sound, sound)], -(len(sound) ** 2), weights
    )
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
    return Solution(labels[constraints.starts], cost(weights, found), sigma)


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
