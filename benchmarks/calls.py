"""Paid calls for `select`, as requests counted by the Face++ stand-in scoring with `arcface`."""

from __future__ import annotations

import functools
import os
import statistics
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from common import Bench, central, person, shuffled, table
from sklearn.cluster import DBSCAN

from owca_plugin import Face, Oracle, evaluate, load_faces, select
from owca_plugin.testing import FaceppStandIn

SHUFFLES = range(100, 105)


def selection(bench: Bench) -> None:
    orl, wild = load_faces(bench.data / "orl"), load_faces(bench.data / "wild")
    scored = {face.id for face in central(wild)}
    rows = []
    with FaceppStandIn(Oracle("arcface")) as server:
        os.environ.update(server.environment)

        def measure(
            faces: Sequence[Face], threshold: float, guide: str, strategy: Any
        ) -> list[float]:
            server.requests = 0
            oracle = Oracle("facepp", guide=guide, cache=False)
            result = select(list(faces), oracle, threshold=threshold, strategy=strategy)
            drops = [m for m in result.members if m.behind]
            pairs = [(m.face.id, m.behind.id) for m in drops if m.behind]
            pairs = [pair for pair in pairs if faces[0] in orl or scored.issuperset(pair)]
            misplaced = sum(person(a) != person(b) for a, b in pairs)
            mean = statistics.fmean(m.distance for m in drops)
            return [server.requests, len(drops), len(result.kept), mean, misplaced]

        for name, orders, threshold, methods in [
            ("ORL in order", [orl], 0.092, ["sface", "none", "paper"]),
            (
                "ORL shuffled",
                [shuffled(orl, s) for s in SHUFFLES],
                0.092,
                ["sface", "none", "paper"],
            ),
            ("`wild` in order", [wild], 0.134, ["sface", "paper"]),
            ("`wild` shuffled", [shuffled(wild, s) for s in SHUFFLES], 0.134, ["sface"]),
        ]:
            for method in methods:
                guide, strategy = ("none", "paper") if method == "paper" else (method, "frugal")
                runs = [measure(faces, threshold, guide, strategy) for faces in orders]
                label = "`paper`" if method == "paper" else f"`frugal`, guide {guide}"
                rows.append([name, len(orders[0]), label, *map(_spread, zip(*runs, strict=True))])
        headings = [
            "Input",
            "Faces",
            "Method",
            "Requests",
            "Floor",
            "Kept",
            "Mean drop",
            "Misplaced",
        ]
        table(headings, rows)

        server.latency, server.most_at_once, server.requests = 0.05, 8, 0
        oracle, started = Oracle("facepp", cache=False, concurrency=8), time.perf_counter()
        select(bench.data / "orl", oracle, threshold=0.092, strategy="paper")
        seconds = time.perf_counter() - started
        print(f"\n8 at once, 50 ms each: {server.requests} requests in {seconds:.1f} s")
    table(
        ["Input", "DBSCAN's requests", "Clusters"],
        [_dbscan("ORL", orl, 0.092), _dbscan("`wild`", wild, 0.134)],
    )


def thresholds(bench: Bench) -> None:
    rows = []
    for provider in ("sface", "arcface"):
        oracle = Oracle(provider)
        for name in ("orl", "wild", "poses"):
            faces = load_faces(bench.data / name, oracle)
            faces = central(faces) if name == "wild" else faces
            scores = evaluate(select(shuffled(faces, 0), oracle))
            trusted = [face for face in faces if not oracle.is_poor(face)]
            distances = oracle.guide_for(faces[0]).between(trusted, trusted)
            people = np.array([person(face.source) for face in trusted])
            closest = distances[people[:, None] != people].min()
            kept = f"{scores['faces_out']} of {len(faces)}"
            rows.append(
                [f"`{provider}`", f"`{name}`", f"{closest:.3f}", kept, scores["misclassified"]]
            )
    table(["Provider", "Input", "Closest strangers", "Kept by default", "Misplaced"], rows)


def _spread(values: Sequence[float]) -> str:
    ends = (
        f"{end:.3f}" if isinstance(end, float) else f"{end:,}" for end in (min(values), max(values))
    )
    return " to ".join(dict.fromkeys(ends))


def _dbscan(name: str, faces: Sequence[Face], threshold: float) -> list[object]:
    """Its metric is the oracle's distance. Each distinct pair that it asks for is one request."""
    oracle = Oracle("arcface")
    oracle.block(faces, len(faces))
    distances = oracle.guide_for(faces[0]).between(faces, faces).tolist()

    @functools.cache
    def request(a: int, b: int) -> float:
        return distances[a][b]

    def metric(a: Any, b: Any) -> float:
        return 0.0 if a[0] == b[0] else request(*sorted((int(a[0]), int(b[0]))))

    places = np.arange(len(faces), dtype=float)[:, None]
    labels = DBSCAN(threshold, min_samples=1, metric=metric, algorithm="brute").fit_predict(places)
    return [name, f"{request.cache_info().misses:,}", len(set(labels))]
