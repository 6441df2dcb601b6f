"""The VQ-faces paper's Table 1, on any folder of labelled tracks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from owca_plugin.errors import BudgetSpent, InputError
from owca_plugin.face import Track
from owca_plugin.grouping import vq_faces
from owca_plugin.grouping.group import group
from owca_plugin.grouping.prototypes import TrackVectors
from owca_plugin.grouping.settings import Settings
from owca_plugin.grouping.tracks import Entry, NumberedTracks
from owca_plugin.oracle.oracle import Oracle
from owca_plugin.oracle.requests import ask
from owca_plugin.run import Run
from owca_plugin.studies.evaluation import evaluate
from owca_plugin.studies.scores import grouping_scores

PUBLISHED = [
    {"method": "I", "N": 98, "P": 14, "K": 17, "S": 27, "E_AB": 4, "E_O": 0, "rho": 95.9},
    {"method": "II", "N": 552, "P": 33, "K": 58, "S": 64, "E_AB": 8, "E_O": 52, "rho": 89.1},
    {"method": "III", "N": 275, "P": 17, "K": 30, "S": 47, "E_AB": 6, "E_O": 0, "rho": 97.8},
]

_RADII = (0.2 * 1.25 ** np.arange(14)).tolist()
"""Times the same-person distance. Pixels need the widest, before tracks share any area."""
_SIGMAS = (0.01, 0.02, 0.035, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4)
"""Quantiles of Eq. 3's proximities, whose scale changes with R."""


def reproduce_vq_faces(tracks: Sequence[Track], oracle: Oracle, pixels: Oracle) -> dict[str, Any]:
    """The paper leaves R and σ open, so its rows have those that the labels show to be best."""
    default = _row("owca's default", tracks, oracle)
    rows = [
        _literal("literal, on pixels", tracks, pixels) if tracks[0].faces[0].origin else None,
        _literal("literal, on embeddings", tracks, oracle),
        _literal("... without repulsion", tracks, oracle, repulsion=False),
        default,
    ]
    return {
        "provider": oracle.provider.name,
        "published": PUBLISHED,
        "runs": [row for row in rows if row],
    }


def _literal(
    method: str, tracks: Sequence[Track], oracle: Oracle, *, repulsion: bool = True
) -> dict[str, Any]:
    settings = Settings(proximity="paper", repulsion=repulsion)
    best = _sweep(tracks, oracle, settings)
    literal = {"proximity": "paper", "solver": "anneal", "repulsion": repulsion, **best}
    try:
        return _row(f"{method} (best R and σ)" if best else method, tracks, oracle, **literal)
    except InputError:
        return {"method": method, "problem": "Eq. 3 is degenerate at every radius tried"}


def _sweep(tracks: Sequence[Track], oracle: Oracle, settings: Settings) -> dict[str, float]:
    """The R and σ with the best adjusted Rand index. It is free work, so it needs a guide."""
    run = Run(oracle)
    traits = run.traits(tracks[0].faces[0])
    if not traits.guide or len(tracks) > vq_faces.MOST_TRACKS:
        return {}
    numbered = NumberedTracks(run.free_block(tracks[0].faces[0]), run.place(tracks), settings)
    numbered.waiting += [Entry(track, index) for index, track in enumerate(tracks)]
    run.drive(numbered.embed())
    if run.stopped:
        raise BudgetSpent(run.stopped)
    constraints = numbered.constraints()
    people = np.array([entry.track.source.partition("/")[0] for entry in numbered.entries])
    defaults = traits.guide.thresholds
    scale = defaults.same_person if defaults else oracle.threshold("same_person")

    def compute(vectors: TrackVectors) -> dict[str, float]:
        scored = []
        for radius in (round(share * scale, 4) for share in _RADII):
            try:
                _, proximities = vq_faces.paper_proximities(vectors, radius)
            except InputError:
                continue
            for sigma in vq_faces.sigmas(proximities, _SIGMAS):
                labels = vq_faces.solve(
                    proximities, 0, constraints, replace(settings, sigma=sigma)
                ).labels
                scores = grouping_scores([people[labels == n].tolist() for n in set(labels)])
                scored.append((scores["adjusted_rand_index"], {"radius": radius, "sigma": sigma}))
        return max(scored, key=lambda entry: entry[0])[1] if scored else {}

    ranking = numbered.rank(f"sweep {settings} {people.tolist()}", [], compute)
    return run.drive(ask(ranking)) if numbered.faces else {}


def _row(method: str, tracks: Sequence[Track], oracle: Oracle, **settings: Any) -> dict[str, Any]:
    result = group(tracks, oracle, **settings)
    if result.stopped:
        raise BudgetSpent(result.stopped)
    scores = evaluate(result, "folders")
    del scores["kind"]
    return {"method": method, "radius": result.radius, "sigma": result.sigma, **scores}
