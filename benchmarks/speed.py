"""Wall time beside the peers, as whole processes on the same files and weights."""

from __future__ import annotations

import pickle
import sys
from pathlib import Path

import numpy as np
from camera_photos import Placed, write_photos
from common import OWCA, PEER, Bench, Cost, table

from owca_plugin import Oracle, load_faces

Found = tuple[str, np.ndarray, np.ndarray]
"""A face's file, box and embedding."""

HEADINGS = ["Work", "Peer", "Peer, s", "owca, s", "Times faster"]


def photos(bench: Bench) -> None:
    wild = bench.data / "wild"
    bench.run(*OWCA, "select", wild, "--provider", "sface", repeats=1)  # stores the fast graphs
    bench.run(*OWCA, "select", wild, "--provider", "arcface", repeats=1)
    times, agreements, peers_faces = [], [], []
    for work, folder, provider, peer, arguments in [
        (
            "`wild`, `arcface`",
            wild,
            "arcface",
            "insightface, defaults",
            ["insightface", wild, 0, 1],
        ),
        (
            "`wild`, `arcface`",
            wild,
            "arcface",
            "insightface, 256 px",
            ["insightface", wild, 256, 1],
        ),
        ("`wild`, `sface`", wild, "sface", "OpenCV", ["opencv", wild]),
    ]:
        found = bench.scratch / "peer.pickle"
        theirs = bench.run(*PEER, *arguments, found)
        ours = bench.run(*OWCA, "select", folder, "--provider", provider, cold=True)
        times.append(_row(work, peer, theirs, ours))
        peers_faces.append(pickle.loads(found.read_bytes()))
        agreements.append([work, peer, *_agreement(peers_faces[-1], _ours(folder, provider))])
    agreements.append(
        ["insightface, 256 px", "insightface, defaults", *_agreement(*peers_faces[:2])]
    )
    for provider in ("arcface", "sface"):
        first = bench.run(*OWCA, "select", wild, "--provider", provider, cold=True)
        again = bench.run(*OWCA, "select", wild, "--provider", provider)
        times.append(_row(f"`wild` again, `{provider}`", "our first run", first, again))
    table(HEADINGS, times)
    table(["Work", "Peer", "Its faces found", "Median cosine", "Within 0.98"], agreements)


def camera(bench: Bench) -> None:
    folder, output = bench.scratch / "camera", bench.scratch / "peer.pickle"
    placed = write_photos(bench.data, folder, 60)
    ours, counts, times = {}, [], []
    for provider in ("arcface", "sface"):
        found = _ours(folder, provider)  # this also stores the fast graphs
        counts.append([f"owca, `{provider}`", _placed_found(placed, found), len(found)])
        ours[provider] = bench.run(*OWCA, "select", folder, "--provider", provider, cold=True)
    for peer, reduction in [("insightface, 640 px", 1), ("the same, on a quarter-size decode", 4)]:
        theirs = bench.run(*PEER, "insightface", folder, 640, reduction, output)
        found = pickle.loads(output.read_bytes())
        counts.append([peer, _placed_found(placed, found), len(found)])
        times += [_row(f"60 photos, `{name}`", peer, theirs, cost) for name, cost in ours.items()]
    table(HEADINGS, times)
    table(["Finder", f"Of {len(placed)} placed faces", "With bystanders"], counts)


def vectors(bench: Bench) -> None:
    small, large = bench.vectors(100_000, 5000), bench.vectors(1_000_000, 5000)
    ours, ours_large = (
        bench.run(*OWCA, "select", path, "--provider", "cosine", "--json")
        for path in (small, large)
    )
    rows = [
        _row("100,000 vectors", name, bench.run(*PEER, name.lower(), small, 0.12, repeats=1), ours)
        for name in ("DBSCAN", "Birch")
    ]
    table(HEADINGS, rows)
    grouped = bench.run(
        *OWCA, "group", bench.vectors(60_000, 5000), "--provider", "cosine", "--json"
    )
    costs = {"select, 100,000": ours, "select, 1,000,000": ours_large, "group, 60,000": grouped}
    table(
        ["Vectors", "s", "MB"],
        ([k, f"{c.seconds:.1f}", f"{c.megabytes:.0f}"] for k, c in costs.items()),
    )


def video(bench: Bench) -> None:
    rows = []
    for name in ("signers", "one-by-one-person-detection.mp4"):
        path = bench.data / "video" / name
        theirs = bench.run(*PEER, "video", path, 5)
        ours = bench.run(*OWCA, "group", path, "--provider", "arcface", cold=True)
        rows.append(_row(f"`{name}`", "insightface, Chinese whispers", theirs, ours))
    table(HEADINGS, rows)
    signers = bench.run(*OWCA, "group", bench.data / "video/signers", cold=True)
    python = bench.run(sys.executable, "-c", "pass", repeats=11).seconds
    starts = {
        "`owca group signers`, `sface`": signers.seconds,
        "`owca --help`": bench.run(*OWCA, "--help", repeats=11).seconds,
        "`python -c 'import owca_plugin'`": bench.run(
            sys.executable, "-c", "import owca_plugin", repeats=11
        ).seconds,
        "`python -c pass`": python,
    }
    table(["Process", "ms"], ([name, f"{1000 * seconds:.0f}"] for name, seconds in starts.items()))


def _row(work: str, peer: str, theirs: Cost, ours: Cost) -> list[str]:
    figures = (theirs.seconds, ours.seconds)
    return [work, peer, *(f"{s:.2f}" for s in figures), f"{theirs.seconds / ours.seconds:.1f}"]


def _placed_found(placed: list[Placed], found: list[Found]) -> int:
    return sum(
        any(name == file and a < x < c and b < y < d for name, (a, b, c, d), _ in found)
        for file, x, y, _ in placed
    )


def _ours(folder: Path, provider: str) -> list[Found]:
    oracle = Oracle(provider)
    faces = load_faces(folder, oracle)
    return [(face.source, np.array(face.box), oracle.embed(face)) for face in faces]


def _agreement(theirs: list[Found], ours: list[Found]) -> list[str]:
    """Of their faces of 40 px and more: how many are ours too, and how alike the embeddings are."""
    by_source: dict[str, list[Found]] = {}
    for face in ours:
        by_source.setdefault(face[0], []).append(face)
    large = [face for face in theirs if min(face[1][2:] - face[1][:2]) >= 40]
    cosines = []
    for source, box, vector in large:
        gaps = [(np.abs(other - box).max(), own) for _, other, own in by_source.get(source, [])]
        gap, own = min(gaps, key=lambda pair: pair[0], default=(np.inf, vector))
        if gap <= 0.5 * max(box[2:] - box[:2]):
            cosines.append(own @ vector / np.linalg.norm(own) / np.linalg.norm(vector))
    close = np.mean(np.array(cosines) >= 0.98)
    return [f"{len(cosines) / len(large):.1%}", f"{np.median(cosines):.4f}", f"{close:.1%}"]
