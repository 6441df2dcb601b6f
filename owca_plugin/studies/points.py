"""The OWCA paper's Figs. 1 and 2: OWCA beside k-means, on 23 points of our own."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.cluster.vq import kmeans2

from owca_plugin.face import Floats, Ints
from owca_plugin.oracle.oracle import Oracle
from owca_plugin.selection.select import select

THRESHOLD = 2.6

_CLOUDS = [
    [(2.0, 8.0), (1.2, 8.5), (2.7, 8.7), (1.4, 7.2), (2.8, 7.4), (2.0, 9.1), (0.9, 7.8)],
    [(8.0, 8.2), (7.2, 8.8), (8.8, 8.9), (7.3, 7.5), (8.7, 7.4), (8.1, 9.3), (9.1, 8.2)],
    # Five close together and three far out, so the mean isn't where the distances sum least.
    [
        (3.2, 2.2),
        (3.0, 2.6),
        (2.9, 1.9),
        (3.5, 2.4),
        (2.7, 2.3),
        (4.1, 1.9),
        (5.4, 1.4),
        (5.5, 2.6),
    ],
]
POINTS = np.array([*_CLOUDS[0], *_CLOUDS[1], *_CLOUDS[2], (9.6, 3.6)])

# Each k-means run, by the points that it starts from.
_STARTS = {
    "k-means, K = 4, a lucky start": [0, 7, 14, 22],
    "K = 2 is too few: clusters are joined": [0, 7],
    "K = 4, a poor start: one split, one mixed": [1, 4, 7, 14],
    "K = 3: the outlier is lost in a cluster": [0, 7, 14],
}


def reproduce_points() -> dict[str, Any]:
    """Each panel has every point's centre, and the sum of the distances to them (Eq. 3)."""
    result = select(
        POINTS,
        Oracle("euclidean", cache=False),
        threshold=THRESHOLD,
        strategy="paper",
        block_size=len(POINTS),
    )
    kept_for = {int(m.face.id): int((m.behind or m.face).id) for m in result.members}
    ours = np.array([kept_for[row] - 1 for row in sorted(kept_for)])
    panels = [_panel(f"OWCA, threshold {THRESHOLD}, no K and no start", ours)]
    panels += [_panel(title, _k_means(POINTS[start])) for title, start in _STARTS.items()]
    return {"points": POINTS.tolist(), "threshold": THRESHOLD, "panels": panels}


def _k_means(start: Floats) -> Ints:
    """As in the paper, a cluster is stood for by the point nearest its mean."""
    means, labels = kmeans2(POINTS, start, iter=50, minit="matrix")
    nearest = np.linalg.norm(POINTS[:, None] - means, axis=2).argmin(axis=0)
    return np.asarray(nearest[labels])


def _panel(title: str, centres: Ints) -> dict[str, Any]:
    return {
        "title": title,
        "kept": len(set(centres.tolist())),
        "distance_sum": round(float(np.linalg.norm(POINTS - POINTS[centres], axis=1).sum()), 2),
        "centres": centres.tolist(),
    }
