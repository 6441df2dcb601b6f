"""Paid calls, as requests counted by the stand-ins, which score with `arcface`."""

from __future__ import annotations

import contextlib
import functools
import os
import random
import statistics
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from common import Bench, central, person, shuffled, table
from sklearn.cluster import DBSCAN

from owca_plugin import Face, NoFace, Oracle, evaluate, group, load_faces, load_tracks, select
from owca_plugin.oracle.requests import Embed, Rank, ask
from owca_plugin.run import Run
from owca_plugin.selection.result import Selection
from owca_plugin.testing import CompreFaceStandIn, FaceppStandIn, RekognitionStandIn

SHUFFLES = range(100, 105)


def selection(bench: Bench) -> None:
    orl, wild = load_faces(bench.data / "orl"), load_faces(bench.data / "wild")
    scored = {*orl, *central(wild)}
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
            mean = statistics.fmean(m.distance for m in drops)
            return [server.requests, len(drops), len(result.kept), mean, _misplaced(result, scored)]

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


def sheets(bench: Bench) -> None:
    orl, wild = load_faces(bench.data / "orl"), load_faces(bench.data / "wild")
    poses = load_tracks(bench.data / "poses", folder_tracks=True)
    scored, rows = {*orl, *central(wild)}, []

    def thin(faces: Sequence[Face], threshold: float, oracle: Oracle) -> str:
        result = select(list(faces), oracle, threshold=threshold)
        return f"{len(result.kept)} kept, {_misplaced(result, scored)} misplaced"

    def gather(threshold: float, oracle: Oracle) -> str:
        result = group(poses, oracle, threshold=threshold)
        return f"{len(result.people)} people, ARI {evaluate(result)['adjusted_rand_index']:.3f}"

    with RekognitionStandIn(Oracle("arcface")) as server:
        os.environ.update(server.environment)
        for name, job in {
            "`select` ORL at 0.092": functools.partial(thin, orl, 0.092),
            "`select` ORL, shuffled": functools.partial(thin, shuffled(orl, SHUFFLES[0]), 0.092),
            "`select` `wild` at 0.134": functools.partial(thin, wild, 0.134),
            "`group` `poses` at 0.28": functools.partial(gather, 0.28),
            "`group` `poses` at 0.2": functools.partial(gather, 0.2),
        }.items():
            rows.append([name])
            for size in (1, 20):
                server.requests = 0
                outcome = job(Oracle("rekognition", options={"sheet": size}, cache=False))
                rows[-1] += [server.requests, outcome]
    table(["Job", "Requests, pair by pair", "Result", "Requests with sheets", "Result"], rows)

    rows = []
    inputs = {"ORL": orl, "`wild`": central(wild), "`poses`": [f for t in poses for f in t.faces]}
    for name, kind in [("rekognition", RekognitionStandIn), ("compreface", CompreFaceStandIn)]:
        with kind(Oracle("arcface")) as server:
            os.environ.update(server.environment)
            rows += [[f"`{name}`", key, *_shifts(name, faces)] for key, faces in inputs.items()]
    table(
        ["Stand-in", "Input", "No score", "Sheet against alone", "One place against another"], rows
    )


def _shifts(name: str, faces: Sequence[Face]) -> list[str]:
    """How far a face's distance moves with the way that it is sent, over ten sheets."""
    provider, faces = Oracle(name).provider, [face for face in faces if not face.poor]
    alone, moved, unscored = [], [], 0
    for start in random.Random(0).sample(range(len(faces) - 20), 10):
        face, *others = faces[start : start + 21]
        first, second = (provider.compare_many(face, each) for each in (others, others[:9:-1]))
        moved += [
            abs(a - b) for a, b in zip(first[::-1], second, strict=False) if None not in (a, b)
        ]
        unscored += first.count(None)
        for other, distance in zip(others, first, strict=True):
            with contextlib.suppress(NoFace):
                if distance is not None:
                    alone.append(abs(distance - provider.compare(face, other)))
    spreads = (np.percentile(shifts, [50, 95, 100]) for shifts in (alone, moved))
    return [f"{unscored} of 200", *(" / ".join(f"{x:.3f}" for x in each) for each in spreads)]


def _misplaced(result: Selection, scored: set[Face]) -> int:
    """Faces behind another person's, among those whose person is known."""
    drops = (m for m in result.members if m.face in scored and m.behind in scored)
    return sum(person(m.face.id) != person(m.behind.id) for m in drops)


def thresholds(bench: Bench) -> None:
    rows = []
    for provider in ("sface", "arcface"):
        oracle = Oracle(provider)
        for name in ("orl", "wild", "poses"):
            faces = load_faces(bench.data / name, oracle)
            faces = central(faces) if name == "wild" else faces
            scores = evaluate(select(shuffled(faces, 0), oracle))
            trusted, distances = _all_distances(oracle, faces)
            people = np.array([person(face.source) for face in trusted])
            closest = distances[people[:, None] != people].min()
            kept = f"{scores['faces_out']} of {len(faces)}"
            rows.append(
                [f"`{provider}`", f"`{name}`", f"{closest:.3f}", kept, scores["misclassified"]]
            )
    table(["Provider", "Input", "Closest strangers", "Kept by default", "Misplaced"], rows)


def _all_distances(
    oracle: Oracle, faces: Sequence[Face], *, poor_too: bool = False
) -> tuple[Sequence[Face], np.ndarray]:
    """The faces that a local provider trusts, and the matrix of their distances."""
    run = Run(oracle)
    block = run.free_block(faces[0])
    faces = faces if poor_too else run.drive(ask(Embed(block, faces))).sound
    ranking = Rank(block, "all", faces, lambda space: space.between(faces, faces))
    return faces, run.drive(ask(ranking))


def _spread(values: Sequence[float]) -> str:
    ends = (
        f"{end:.3f}" if isinstance(end, float) else f"{end:,}" for end in (min(values), max(values))
    )
    return " to ".join(dict.fromkeys(ends))


def _dbscan(name: str, faces: Sequence[Face], threshold: float) -> list[object]:
    """Its metric is the oracle's distance. Each distinct pair that it asks for is one request."""
    distances = _all_distances(Oracle("arcface"), faces, poor_too=True)[1].tolist()

    @functools.cache
    def request(a: int, b: int) -> float:
        return distances[a][b]

    def metric(a: Any, b: Any) -> float:
        return 0.0 if a[0] == b[0] else request(*sorted((int(a[0]), int(b[0]))))

    places = np.arange(len(faces), dtype=float)[:, None]
    labels = DBSCAN(threshold, min_samples=1, metric=metric, algorithm="brute").fit_predict(places)
    return [name, f"{request.cache_info().misses:,}", len(set(labels))]
