"""`group` on thousands of people, beside Chinese whispers and faiss with Infomap."""

from __future__ import annotations

import csv
import json
from pathlib import Path
from typing import Any

import numpy as np
from common import OWCA, PEER, Bench, table
from peers import chinese_whispers, infomap_labels, nearest_fifty

from owca_plugin import Oracle, group
from owca_plugin.studies.scores import grouping_scores

THRESHOLDS = np.arange(0.24, 0.315, 0.01)
SUBSETS = {30: 30, 300: 6, 1500: 2}
"""How many random subsets of each number of people."""


def accuracy(bench: Bench) -> None:
    with (bench.data / "library/people.csv").open() as file:
        people = np.unique([row["person"] for row in csv.DictReader(file)], return_inverse=True)[1]
    held_out = np.arange(1, people.max() + 1, 2)
    samples = {
        f"{size:,}, {count} draws": [
            np.random.default_rng(seed).choice(held_out, size, replace=False)
            for seed in range(count)
        ]
        for size, count in SUBSETS.items()
    }
    samples[f"{len(held_out):,}, the held-out half"] = [held_out]
    samples[f"{people.max() + 1:,}, all"] = [np.unique(people)]
    rows = []
    for model in ("sface", "arcface"):
        vectors = np.load(bench.data / f"library/{model}.npy").astype(np.float32)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        for name, draws in samples.items():
            chosen = [np.isin(people, draw) for draw in draws]
            rows.append([name, f"`{model}`", *_compare([(vectors[c], people[c]) for c in chosen])])
    table(["People", "Model", "Threshold", "owca", "Chinese whispers", "Infomap"], rows)


def speed(bench: Bench) -> None:
    rows = []
    for count in (20_000, 100_000):
        path, truth = _long_tailed(bench, count)
        found, repeats = bench.scratch / "labels.npy", 1 if count > 20_000 else None
        peer = bench.run(*PEER, "infomap", path, 0.25, found, repeats=repeats)
        seconds, megabytes, score = _timed(bench, path, truth, repeats)
        peers = [f"{peer.seconds:.1f}", f"{_scores(np.load(found), truth)[0]:.4f}"]
        rows.append([f"{count:,}", *peers, f"{seconds:.1f}", score, megabytes])
        rows[-1].append(f"{peer.seconds / seconds:.1f}")
    table(["Vectors", "Peer, s", "Its F", "owca, s", "Its F", "MB", "Times faster"], rows)

    chance, path = np.random.default_rng(0), bench.scratch / "one.npy"
    np.save(path, (chance.normal(size=128) + chance.normal(0, 0.5, (50_000, 128))).astype("f4"))
    seconds, megabytes, score = _timed(bench, path, np.zeros(50_000, int), 1)
    table(["Work", "s", "MB", "F"], [["One person, 50,000", f"{seconds:.1f}", megabytes, score]])


def million(bench: Bench) -> None:
    seconds, megabytes, score = _timed(bench, *_long_tailed(bench, 1_000_000), 1)
    table(["Vectors", "s", "MB", "F"], [["1,000,000", f"{seconds:.0f}", megabytes, score]])


def _compare(draws: list[tuple[Any, Any]]) -> list[str]:
    """Mean BCubed F, and groups that mix people. Each peer has its best threshold for the row."""
    ours, whispers, flows, oracle = [], [], [], Oracle("cosine")
    for rows, truth in draws:
        result = group(rows, oracle)
        groups = [[truth[int(t.id) - 1] for t in person.tracks] for person in result.people]
        scores = grouping_scores(groups)
        ours.append([scores["bcubed_f"], scores["mixed_groups"], result.threshold])
        distances, nearest = (1 - rows @ rows.T) / 2, nearest_fifty(rows)
        whispers.append([_scores(chinese_whispers(distances, t), truth) for t in THRESHOLDS])
        flows.append([_scores(infomap_labels(*nearest, t), truth) for t in THRESHOLDS])
    score, mixed, threshold = np.mean(ours, axis=0)
    cells = [f"{threshold:.3f}", f"{score:.4f}; {mixed:.3g}"]
    for means in np.mean([whispers, flows], axis=1):
        best = means[:, 0].argmax()
        cells.append(f"{means[best, 0]:.4f}; {means[best, 1]:.3g} at {THRESHOLDS[best]:.2f}")
    return cells


def _scores(labels: Any, truth: Any) -> tuple[float, int]:
    groups: dict[int, list[int]] = {}
    for label, person in zip(labels.tolist(), truth.tolist(), strict=True):
        groups.setdefault(label, []).append(person)
    scores = grouping_scores(list(groups.values()))
    return scores["bcubed_f"], scores["mixed_groups"]


def _long_tailed(bench: Bench, count: int) -> tuple[Path, Any]:
    """Most people are seen once, and a few thousands of times. A person's two are 0.16 apart."""
    chance, people = np.random.default_rng(count), count * 45 // 100
    shares = 1 / np.arange(1, people + 1) ** 1.1
    again = chance.choice(people, count - people, p=shares / shares.sum())
    truth = chance.permutation(np.r_[np.arange(people), again])
    rows = chance.standard_normal((count, 128), np.float32) * np.float32(0.7)
    rows += chance.standard_normal((people, 128), np.float32)[truth]
    path = bench.scratch / f"long-tailed-{count}.npy"
    np.save(path, rows / np.linalg.norm(rows, axis=1, keepdims=True))
    return path, truth


def _timed(bench: Bench, path: Path, truth: Any, repeats: int | None) -> tuple[float, int, str]:
    output = bench.scratch / "people.json"
    command = [*OWCA, "group", path, "--provider", "cosine", "--json"]
    cost = bench.run("sh", "-c", 'exec "$@" > "$0"', output, *command, repeats=repeats)
    labels = np.empty(len(truth), int)
    for label, person in enumerate(json.loads(output.read_bytes())["people"]):
        labels[[int(track["id"]) - 1 for track in person["tracks"]]] = label
    return cost.seconds, round(cost.megabytes), f"{_scores(labels, truth)[0]:.4f}"
