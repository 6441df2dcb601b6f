"""What the benchmark's sections share."""

from __future__ import annotations

import os
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from owca_plugin import Face

T = TypeVar("T")

OWCA = [sys.executable, "-m", "owca_plugin"]
PEER = [sys.executable, Path(__file__).with_name("peers.py")]

# A child's peak memory starts from its parent's, so a small process in between takes the reading.
_WATCHER = (
    "import resource, subprocess, sys, time;"
    "start = time.perf_counter();"
    "subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True);"
    "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


class Cost(NamedTuple):
    seconds: float
    megabytes: float


@dataclass(frozen=True)
class Bench:
    data: Path
    scratch: Path
    repeats: int

    def run(self, *command: object, cold: bool = False, repeats: int | None = None) -> Cost:
        """The median cost of a whole process. `cold` gives each run an empty cache."""
        costs = []
        for _ in range(repeats or self.repeats):
            cache = {"OWCA_CACHE": str(self.scratch / f"cold-{time.time_ns()}")} if cold else {}
            watched = [sys.executable, "-c", _WATCHER, *map(str, command)]
            done = subprocess.run(watched, env=os.environ | cache, capture_output=True, text=True)
            if done.returncode:
                raise RuntimeError(done.stderr)
            seconds, kilobytes = map(float, done.stdout.split())
            costs.append(Cost(seconds, kilobytes / 1000))
        return Cost(*map(statistics.median, zip(*costs, strict=True)))

    def vectors(self, count: int, people: int) -> Path:
        """128-d vectors in random order, two of one person being about 0.08 apart."""
        path = self.scratch / f"vectors-{count}-{people}.npy"
        chance = np.random.default_rng(count)
        rows = chance.standard_normal((count, 128), np.float32) * np.float32(0.42)
        rows += chance.standard_normal((people, 128), np.float32)[
            chance.integers(people, size=count)
        ]
        np.save(path, rows / np.linalg.norm(rows, axis=1, keepdims=True))
        return path


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n| {' | '.join(headings)} |\n|{' --- |' * len(headings)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def shuffled(items: Sequence[T], seed: int) -> list[T]:
    return random.Random(seed).sample(list(items), len(items))


def person(source: str) -> str:
    return source.partition("/")[0]


def central(faces: Iterable[Face]) -> list[Face]:
    """In wild's 250x250 photos, the folder names the face at the centre."""

    def off_centre(face: Face) -> int:
        left, top, right, bottom = face.box or (0, 0, 0, 0)
        return abs(left + right - 250) + abs(top + bottom - 250)

    chosen = {face.source: face for face in sorted(faces, key=off_centre, reverse=True)}
    return [chosen[source] for source in sorted(chosen)]
