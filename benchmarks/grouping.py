"""`group` on its defaults, beside other methods on the same embeddings."""

from __future__ import annotations

import os
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from common import Bench, central, person, shuffled, table
from peers import chinese_whispers
from sklearn.cluster import DBSCAN, AgglomerativeClustering
from sklearn.metrics import adjusted_rand_score

from owca_plugin import Face, Oracle, Track, evaluate, group, load_faces, load_tracks
from owca_plugin.grouping.vq_faces import anneal, cost, descend
from owca_plugin.guide.metrics import Cosine
from owca_plugin.testing import FaceppStandIn, RekognitionStandIn

PEERS: dict[str, Callable[[Any, float], Any]] = {
    "Average linkage": lambda distances, threshold: AgglomerativeClustering(
        None, metric="precomputed", linkage="average", distance_threshold=threshold
    ).fit_predict(distances),
    "DBSCAN": lambda distances, threshold: DBSCAN(
        threshold, min_samples=1, metric="precomputed"
    ).fit_predict(distances),
    "Chinese whispers": chinese_whispers,
}


def accuracy(bench: Bench) -> None:
    rows = []
    for provider in ("sface", "arcface"):
        oracle = Oracle(provider)
        for name, tracks in _inputs(bench, oracle).items():
            peers = [_at_its_best(peer, tracks, oracle) for peer in PEERS.values()]
            rows.append([name, f"`{provider}`", *_ours(tracks, oracle), *peers])
    table(["Input", "Provider", "Threshold", "Groups", "owca", *PEERS], rows)

    rows, scorer = [], Oracle("arcface")
    tracks = load_tracks(bench.data / "poses", folder_tracks=True)
    for name, provider, guide, stand_in, threshold in [
        ("Face++", "facepp", "sface", FaceppStandIn(scorer), None),
        ("Face++", "facepp", "none", FaceppStandIn(scorer), None),
        (
            "Rekognition, saturating",
            "rekognition",
            "sface",
            RekognitionStandIn(scorer, saturates=True),
            None,
        ),
    ]:
        with stand_in as server:
            os.environ.update(server.environment)
            scores = _ours(tracks, Oracle(provider, guide=guide, cache=False), threshold=threshold)
        rows.append([name, f"`{guide}`", *scores, server.requests])
    table(["Stand-in", "Guide", "Threshold", "Groups", "Adjusted Rand index", "Requests"], rows)


def known_people(bench: Bench) -> None:
    """Half of the people of `poses` are known from one series, and the other series is asked."""
    rows = []
    for provider in ("sface", "arcface"):
        faces = load_faces(bench.data / "poses", provider)
        names = sorted({person(face.source) for face in faces})
        draws = [(names[:5], 1), (names[5:], 1), (names[::2], 2), (names[1::2], 2)]
        for each in (91, 5, 1):
            counts: Counter[tuple[bool, bool]] = Counter()
            for enrolled, series in draws:
                old = [face for face in faces if f"series{series}" in face.source]
                new = [face for face in faces if f"series{series}" not in face.source]
                own = {n: [face for face in old if person(face.source) == n] for n in enrolled}
                known = {name: shuffled(pictures, 0)[:each] for name, pictures in own.items()}
                for is_known in (False, True):
                    asked = [face for face in new if (person(face.source) in known) == is_known]
                    for found in group(asked, provider, known=known).people:
                        for truth in (person(track.source) for track in found.tracks):
                            is_hit = found.name == truth if is_known else bool(found.name)
                            counts[is_known, is_hit] += 1
            shares = [counts[k, True] / (counts[k, True] + counts[k, False]) for k in (False, True)]
            rows.append([f"`{provider}`", each, *(f"{share:.1%}" for share in shares)])
    table(["Provider", "Pictures a person", "Strangers named", "Known faces named rightly"], rows)


def solvers(bench: Bench) -> None:
    sys.path.append(str(Path(__file__).parent.parent / "tests"))
    from optimum import least_cost, noisy_weights

    problems = [noisy_weights(seed) for seed in range(100, 300)]
    optima = [least_cost(weights) for weights in problems]
    rows = []
    for name, solver in [("fast", descend), ("anneal", lambda weights: anneal(weights, seed=0))]:
        costs = [cost(weights, solver(weights)) for weights in problems]
        rows.append([f"`{name}`", f"{np.isclose(costs, optima, atol=1e-6).sum()} of {len(costs)}"])
    table(["Solver", "Reaches the optimum"], rows)


def _inputs(bench: Bench, oracle: Oracle) -> dict[str, list[Track]]:
    poses = load_tracks(bench.data / "poses", oracle, folder_tracks=True)
    thirds = [
        Track(f"{track.id}/{start}", track.source, track.faces[start:end])
        for track in poses
        for start, end in [(0, 4), (4, 9), (9, 13)]
    ]
    wild = load_tracks(shuffled(central(load_faces(bench.data / "wild", oracle)), 0), oracle)
    return {"`poses`": poses, "`poses` in thirds": thirds, "`wild`": wild}


def _ours(tracks: Sequence[Track], oracle: Oracle, **settings: Any) -> list[str]:
    result = group(tracks, oracle, **settings)
    scores = evaluate(result)
    groups = f"{len(result.people)} for {scores['P']}"
    return [f"{result.threshold:.3f}", groups, f"{scores['adjusted_rand_index']:.3f}"]


def _vectors(faces: list[Face], oracle: Oracle) -> Any:
    return Cosine().prepare(np.array([oracle.embed(face) for face in faces]))


def _at_its_best(peer: Callable[[Any, float], Any], tracks: Sequence[Track], oracle: Oracle) -> str:
    """On the tracks' mean vectors, at the threshold that the labels show to be best."""
    metric, vectors = Cosine(), _vectors([face for track in tracks for face in track.faces], oracle)
    rows = np.split(vectors, np.cumsum([len(track.faces) for track in tracks])[:-1])
    means = metric.prepare(np.array([own.mean(axis=0) for own in rows]))
    distances, truth = metric.between(means, means), [person(t.source) for t in tracks]
    best, threshold = max(
        (adjusted_rand_score(truth, peer(distances, threshold)), threshold)
        for threshold in np.arange(0.1, 0.42, 0.01)
    )
    return f"{best:.3f} at {threshold:.2f}"
