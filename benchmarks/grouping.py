"""`group` on its defaults, beside other methods on the same embeddings."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from common import Bench, central, person, shuffled, table
from owca_plugin.grouping.annealing import anneal
from owca_plugin.grouping.solver import solve
from peers import chinese_whispers
from sklearn.cluster import DBSCAN, AgglomerativeClustering
from sklearn.metrics import adjusted_rand_score

from owca_plugin import InputError, Oracle, Track, evaluate, group, load_faces, load_tracks
from owca_plugin.testing import FaceppStandIn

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
    rows, window = [], []
    for provider in ("sface", "arcface"):
        oracle = Oracle(provider)
        inputs = _inputs(bench, oracle)
        for name, tracks in inputs.items():
            peers = [_at_its_best(peer, tracks, oracle) for peer in PEERS.values()]
            rows.append(
                [name, f"`{provider}`", *_ours(tracks, oracle), _literal(tracks, oracle), *peers]
            )
        strangers = list({person(t.source): t for t in inputs["`wild`"]}.values())
        for threshold in (0.25, 0.26, 0.27, 0.28, 0.29, 0.30, 0.31):
            indices = [_ours(tracks, oracle, threshold=threshold)[2] for tracks in inputs.values()]
            apart = len(group(strangers, oracle, threshold=threshold).people)
            window.append([f"`{provider}`", threshold, *indices, f"{apart} of {len(strangers)}"])
    table(["Input", "Provider", "Groups", "ρ", "owca", "Literal", *PEERS], rows)
    table(["Provider", "Threshold", *inputs, "Strangers apart"], window)

    rows = []
    with FaceppStandIn(Oracle("arcface")) as server:
        os.environ.update(server.environment)
        tracks = load_tracks(bench.data / "poses", folder_tracks=True)
        for guide in ("sface", "none"):
            server.requests = 0
            scores = _ours(tracks, Oracle("facepp", guide=guide, cache=False))
            rows.append([guide, *scores, f"{server.requests / len(tracks):.2f}"])
    table(["Guide", "Groups", "ρ", "Adjusted Rand index", "Requests a track"], rows)


def solvers(bench: Bench) -> None:
    sys.path.append(str(Path(__file__).parent.parent / "tests"))
    from optimum import least_cost, noisy_problem

    problems = [noisy_problem(seed) for seed in range(100, 300)]
    optima = [least_cost(problem) for problem in problems]
    rows = []
    for name, solver in [("fast", solve), ("anneal", lambda problem: anneal(problem, seed=0))]:
        costs = [problem.cost(solver(problem).groups) for problem in problems]
        on_poses = [
            group(bench.data / "poses", provider, folder_tracks=True, solver=name).cost
            for provider in ("sface", "arcface")
        ]
        reached = np.isclose(costs, optima, atol=1e-6).sum()
        rows.append([f"`{name}`", f"{reached} of {len(problems)}", *(f"{c:.1f}" for c in on_poses)])
    table(["Solver", "Reaches the optimum", "Cost on `poses`, `sface`", "`arcface`"], rows)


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
    scores = evaluate(group(tracks, oracle, **settings))
    groups = f"{scores['K'] + scores['S']} for {scores['P']}"
    return [groups, f"{scores['rho']:.1f}", f"{scores['adjusted_rand_index']:.3f}"]


def _literal(tracks: Sequence[Track], oracle: Oracle) -> str:
    try:
        return _ours(tracks, oracle, proximity="paper", solver="anneal")[2]
    except InputError:
        return "degenerate"


def _at_its_best(peer: Callable[[Any, float], Any], tracks: Sequence[Track], oracle: Oracle) -> str:
    """On the tracks' mean vectors, at the threshold that the labels show to be best."""
    guide = oracle.guide_for(tracks[0].faces[0])
    means = guide.metric.prepare(np.array([guide.matrix(t.faces).mean(axis=0) for t in tracks]))
    distances, truth = guide.metric.between(means, means), [person(t.source) for t in tracks]
    best, threshold = max(
        (adjusted_rand_score(truth, peer(distances, threshold)), threshold)
        for threshold in np.arange(0.1, 0.42, 0.01)
    )
    return f"{best:.3f} at {threshold:.2f}"
