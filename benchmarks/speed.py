"""Wall time beside the peers, as whole processes on the same files and weights."""

from __future__ import annotations

import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
from common import OWCA, PEER, Bench, Cost, table
from PIL import Image

from owca_plugin import Oracle, load_faces

HEADINGS = ["Work", "Peer", "Peer, s", "owca, s", "Times faster"]


def photos(bench: Bench) -> None:
    wild, large = bench.data / "wild", _large_photos(bench)
    bench.run(*OWCA, "select", wild, "--provider", "sface", repeats=1)  # stores the fast graphs
    bench.run(*OWCA, "select", wild, "--provider", "arcface", repeats=1)
    times, agreements = [], []
    for work, folder, provider, peer, arguments in [
        ("`wild`, `arcface`", wild, "arcface", "insightface, defaults", ["insightface", wild, 0]),
        ("`wild`, `arcface`", wild, "arcface", "insightface, 256 px", ["insightface", wild, 256]),
        ("`wild`, `sface`", wild, "sface", "OpenCV", ["opencv", wild]),
        ("60 JPEGs of 12 MP", large, "arcface", "insightface, defaults", ["insightface", large, 0]),
    ]:
        found = bench.scratch / "peer.pickle"
        theirs = bench.run(*PEER, *arguments, found)
        ours = bench.run(*OWCA, "select", folder, "--provider", provider, cold=True)
        times.append(_row(work, peer, theirs, ours))
        agreements.append([work, peer, *_agreement(found, folder, provider)])
    for provider in ("arcface", "sface"):
        first = bench.run(*OWCA, "select", wild, "--provider", provider, cold=True)
        again = bench.run(*OWCA, "select", wild, "--provider", provider)
        times.append(_row(f"`wild` again, `{provider}`", "our first run", first, again))
    table(HEADINGS, times)
    table(["Work", "Peer", "Its faces found", "Median cosine", "Within 0.98"], agreements)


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


def _large_photos(bench: Bench) -> Path:
    """Two of wild's photos, enlarged and with grain, on each 4000x3000 picture."""
    folder = bench.scratch / "large"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    sources = sorted((bench.data / "wild").rglob("*.jpg"))[::7]
    grain = np.random.default_rng(0).normal(0, 3, (3000, 4000, 1)).astype(np.int16)
    for number in range(60):
        canvas = Image.new("RGB", (4000, 3000), (110, 120, 130))
        for place, side in enumerate((1900, 900)):
            photo = Image.open(sources[2 * number + place]).resize(
                (side, side), Image.Resampling.BICUBIC
            )
            canvas.paste(photo, (200 + 2400 * place, 500))
        pixels = (np.asarray(canvas) + grain).clip(0, 255).astype(np.uint8)
        Image.fromarray(pixels).save(folder / f"{number}.jpg", quality=90)
    return folder


def _agreement(found: Path, folder: Path, provider: str) -> list[str]:
    """Of the peer's faces of 40 px and more: how many we find, and how alike the embeddings are."""
    oracle = Oracle(provider)
    ours: dict[str, list] = {}
    for face in load_faces(folder, oracle):
        ours.setdefault(face.source, []).append(face)
    cosines, missed = [], 0
    for source, box, vector in pickle.loads(found.read_bytes()):
        if min(box[2:] - box[:2]) < 40:
            continue
        gaps = {face: np.abs(face.box - box).max() for face in ours.get(source, [])}
        face = min(gaps, key=gaps.__getitem__, default=None)
        if face is None or gaps[face] > 0.5 * max(box[2:] - box[:2]):
            missed += 1
            continue
        own = oracle.provider.embed(face)
        cosines.append(own @ vector / np.linalg.norm(own) / np.linalg.norm(vector))
    share = len(cosines) / (len(cosines) + missed)
    return [
        f"{share:.1%}",
        f"{np.median(cosines):.4f}",
        f"{np.mean(np.array(cosines) >= 0.98):.1%}",
    ]
