"""Every other feature, at a usual size and at ten times that."""

from __future__ import annotations

import json
import math
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from common import Bench, table
from PIL import Image

import owca_plugin as owca


def timings(bench: Bench) -> None:
    rows = []
    for name, prepare, size in [
        ("`Selector.add`, vectors", _stream, 10_000),
        ("`Gate`, vectors", _gate, 2_000),
        ("`select` from a CSV, 128 columns", _csv, 10_000),
        ("`select`, a plain function, cached on disk", _function, 2_000),
        ("`select --replay` of that", _replay, 2_000),
        ("`group`, vectors", _group, 6_000),
        ("`evaluate`", _evaluate, 10_000),
        ("`calibrate`, vectors", _calibrate, 10_000),
        ("`--report`, photos", _report, 1_000),
        ("`--csv`", _write_csv, 10_000),
        ("`--xmp`, a photo for each face", _write_xmp, 1_000),
        ("Saving and opening the file of `owca embed`", _saved, 10_000),
        ("Reading a CSV with the vector in one cell", partial(_table, ".csv"), 10_000),
        ("Reading JSON Lines", partial(_table, ".jsonl"), 10_000),
    ]:
        rows.append(
            [name, f"{size:,}", *(f"{_seconds(prepare(bench, n)):.2f}" for n in (size, 10 * size))]
        )
    table(["Work", "Faces", "s", "s at 10 times"], rows)

    oracle = owca.Oracle(math.dist, fingerprint="overhead")
    a, b = owca.load_faces([[0, 0], [1, 1]], oracle)
    each = _seconds(lambda: _each(range(100_000), lambda _: oracle.compare(a, b))) * 10
    print(f"\nA cached pair: {each:.1f} µs")


def _seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _each(items: Iterable[object], work: Callable[[object], object]) -> None:
    for item in items:
        work(item)


def _rows(bench: Bench, count: int) -> np.ndarray:
    return np.load(bench.vectors(count, 500))


def _stream(bench: Bench, count: int) -> Callable[[], object]:
    rows = _rows(bench, count)
    return lambda: _each(rows, owca.Selector("cosine", threshold=0.12).add)


def _gate(bench: Bench, count: int) -> Callable[[], object]:
    rows = _rows(bench, count)
    return lambda: _each(rows, owca.Gate(lambda row: "someone", "cosine", threshold=0.12))


def _csv(bench: Bench, count: int) -> Callable[[], object]:
    np.savetxt(path := bench.scratch / "rows.csv", _rows(bench, count), "%.5f", ",")
    return lambda: owca.select(path, "cosine", threshold=0.12)


def _function(bench: Bench, count: int, **stores: Path) -> Callable[[], object]:
    rows = _rows(bench, count)
    oracle = owca.Oracle(math.dist, guide="cosine", fingerprint=f"{count} {bool(stores)}", **stores)
    return lambda: owca.select(rows, oracle, threshold=0.7)


def _replay(bench: Bench, count: int) -> Callable[[], object]:
    _function(bench, count, record=(path := bench.scratch / f"{count}.jsonl"))()
    return lambda: _function(bench, count, replay=path)()


def _group(bench: Bench, count: int) -> Callable[[], object]:
    rows = _rows(bench, count)
    return lambda: owca.group(rows, "cosine", threshold=0.275)


def _labelled(bench: Bench, count: int) -> list[owca.Face]:
    faces = owca.load_faces(_rows(bench, count), "cosine")
    return [replace(face, source=f"{n % 500}/{n}") for n, face in enumerate(faces)]


def _evaluate(bench: Bench, count: int) -> Callable[[], object]:
    result = owca.select(_labelled(bench, count), "cosine", threshold=0.12)
    return lambda: owca.evaluate(result)


def _calibrate(bench: Bench, count: int) -> Callable[[], object]:
    faces = _labelled(bench, count)
    return lambda: owca.calibrate(faces, "cosine")


def _report(bench: Bench, count: int) -> Callable[[], object]:
    photos = owca.load_faces(bench.data / "wild")
    result = owca.select([photos[n % len(photos)] for n in range(count)])
    return lambda: owca.write_report(result, bench.scratch / "report.html")


def _write_csv(bench: Bench, count: int) -> Callable[[], object]:
    result = owca.select(_rows(bench, count), "cosine", threshold=0.12)
    return lambda: owca.write_csv(result, bench.scratch / "faces.csv")


def _write_xmp(bench: Bench, count: int) -> Callable[[], object]:
    (folder := bench.scratch / f"sidecars-{count}").mkdir()
    Image.open(bench.data / "orl/s1/1.pgm").save(first := folder / "0.jpg")
    for number in range(1, count):
        (folder / f"{number}.jpg").hardlink_to(first)
    result = owca.group(folder)
    for person in result.people:
        person.name = "Ann"
    return lambda: owca.write_xmp(result)


def _saved(bench: Bench, count: int) -> Callable[[], object]:
    result, path = owca.embed(_rows(bench, count), "cosine"), bench.scratch / "faces.npz"
    return lambda: (owca.write_embeddings(result, path), owca.load_faces(path))


def _table(suffix: str, bench: Bench, count: int) -> Callable[[], object]:
    with (path := bench.scratch / f"cells{suffix}").open("w") as file:
        for number, row in enumerate(_rows(bench, count).astype(float).round(5).tolist()):
            record = json.dumps({"id": number, "embedding": row})
            print(f'{number},"{row}"' if suffix == ".csv" else record, file=file)
    return lambda: owca.load_faces(path, "cosine")
