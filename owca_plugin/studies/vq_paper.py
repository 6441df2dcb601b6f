"""The VQ-faces paper's Table 1, on any folder of labelled tracks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from owca_plugin.api.group import group
from owca_plugin.api.oracle import Oracle
from owca_plugin.errors import BudgetSpent, InputError
from owca_plugin.face import Track
from owca_plugin.studies.evaluation import evaluate

PUBLISHED = [
    {"method": "I", "N": 98, "P": 14, "K": 17, "S": 27, "E_AB": 4, "E_O": 0, "rho": 95.9},
    {"method": "II", "N": 552, "P": 33, "K": 58, "S": 64, "E_AB": 8, "E_O": 52, "rho": 89.1},
    {"method": "III", "N": 275, "P": 17, "K": 30, "S": 47, "E_AB": 6, "E_O": 0, "rho": 97.8},
]

_WIDER = 1.25
_MOST_RADII = 10


def reproduce_vq_faces(tracks: Sequence[Track], oracle: Oracle, pixels: Oracle) -> dict[str, Any]:
    rows = [
        _literal("literal, on pixels", tracks, pixels) if tracks[0].faces[0].origin else None,
        _literal("literal, on embeddings", tracks, oracle),
        _literal("... without repulsion", tracks, oracle, repulsion=False),
        _row("owca's default", tracks, oracle),
    ]
    return {
        "provider": oracle.provider.name,
        "published": PUBLISHED,
        "runs": [r for r in rows if r],
    }


def _literal(
    method: str, tracks: Sequence[Track], oracle: Oracle, **settings: Any
) -> dict[str, Any]:
    """The paper leaves R open. It is widened until Eq. 3 stops being degenerate."""
    radius = None
    for _ in range(_MOST_RADII):
        try:
            literal = {"proximity": "paper", "solver": "anneal", "radius": radius}
            return _row(method, tracks, oracle, **literal, **settings)
        except InputError:
            radius = _WIDER * (radius or oracle.threshold("same_person"))
    return {"method": method, "problem": "Eq. 3 is degenerate at every radius tried"}


def _row(method: str, tracks: Sequence[Track], oracle: Oracle, **settings: Any) -> dict[str, Any]:
    result = group(tracks, oracle, **settings)
    if result.stopped:
        raise BudgetSpent(result.stopped)
    scores = evaluate(result, "folders")
    del scores["kind"]
    return {"method": method, "radius": result.radius, **scores}
