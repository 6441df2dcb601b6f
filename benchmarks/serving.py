"""`Gate`, and `owca serve` in front of a CompreFace stand-in that recognises with `arcface`."""

from __future__ import annotations

import csv
import io
import itertools
import math
import random
import re
import resource
import socket
import statistics
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from typing import Any

import av
import requests
from common import OWCA, Bench, central, table

from owca_plugin import Face, Gate, Oracle, load_faces
from owca_plugin.testing import CompreFaceStandIn
from owca_plugin.testing.server import Reply, Request

REQUESTS = 2_500
IDLE, WAITING, LARGE = 1000, 200, 200


def loads(bench: Bench) -> None:
    clips, signers = _signers(bench)
    frames = [frame for each in clips.values() for frame in each]
    with CompreFaceStandIn(Oracle("arcface")) as backend, _serving(backend) as url:
        for signer, first in {signers[clip]: each[0] for clip, each in clips.items()}.items():
            _post(url, f"faces?subject={signer}", first)
        rows = _every_frame(url, backend, clips, signers)
        rows += _soak(url, backend, frames)
    with _Stalling(Oracle("arcface")) as backend, _serving(backend) as url:
        _post(url, "faces?subject=signer", frames[0])
        rows += [_stalled(url, backend, frames[0]), _large_bodies(url)]
    table(["Load", "Result"], rows)


def gate(bench: Bench) -> None:
    """Every face of a set, in random order, through a `Gate` whose answers never expire."""
    rows = []
    for provider, name in itertools.product(("sface", "arcface"), ("wild", "poses")):
        faces = central(load_faces(bench.data / name, provider))
        random.Random(0).shuffle(faces)
        through = Gate(_person, provider, ttl=math.inf, remember=len(faces))
        wrong = sum(through(face) != _person(face) for face in faces)
        rows.append([f"`{provider}`", f"`{name}`", f"{len(faces):,}", through.reused, wrong])
    table(["Model", "Set", "Faces", "Answers reused", "Wrong names"], rows)


def _person(face: Face) -> str:
    return face.source.split("/")[0]


class _Stalling(CompreFaceStandIn):
    """It answers nothing while `stall` is held."""

    stall = threading.Lock()

    def answer(self, request: Request) -> Reply:
        with self.stall:
            return super().answer(request)


@contextmanager
def _serving(backend: CompreFaceStandIn) -> Iterator[str]:
    command = [*OWCA, "serve", "--upstream", backend.address, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process.stderr.readline().split()[-1]
        finally:
            process.terminate()


def _metric(url: str, name: str) -> float:
    return float(re.findall(f"\n{name} (.*)", requests.get(f"{url}/metrics", timeout=60).text)[0])


def _megabytes(url: str) -> float:
    return _metric(url, "process_resident_memory_bytes") / 1e6


def _tally(statuses: Iterable[int]) -> str:
    return ", ".join(f"{count:,} with HTTP {status}" for status, count in Counter(statuses).items())


def _signers(bench: Bench) -> tuple[dict[str, list[bytes]], dict[str, str]]:
    with (bench.data / "video/signers.csv").open() as file:
        signers = {row["clip"]: row["person"] for row in csv.DictReader(file)}
    clips: dict[str, list[bytes]] = {clip: [] for clip in signers}
    for clip, frames in clips.items():
        with av.open(bench.data / "video/signers" / clip) as video:
            for frame in video.decode(video=0):
                frame.to_image().save(jpeg := io.BytesIO(), "JPEG", quality=90)
                frames.append(jpeg.getvalue())
    return clips, signers


def _post(url: str, route: str, picture: bytes) -> requests.Response:
    headers, files = {"x-api-key": CompreFaceStandIn.api_key}, {"file": ("frame.jpg", picture)}
    return requests.post(
        f"{url}/api/v1/recognition/{route}", headers=headers, files=files, timeout=60
    )


def _names(reply: requests.Response) -> list[str]:
    """The largest face's name, if Double Take would accept it."""
    subjects = [face["subjects"][0] for face in reply.json().get("result", [])[:1]]
    return [subject["subject"] for subject in subjects if subject["similarity"] >= 0.6]


def _every_frame(
    url: str, backend: CompreFaceStandIn, clips: dict[str, list[bytes]], signers: dict[str, str]
) -> list[list[Any]]:
    reused_seconds, wrong, named = [], 0, set()
    for clip, frames in clips.items():
        for frame in frames:
            before, started = backend.recognitions, time.perf_counter()
            reply = _post(url, "recognize", frame)
            if backend.recognitions == before:
                reused_seconds.append(time.perf_counter() - started)
            for name in _names(reply):
                wrong += name != signers[clip] and {name, signers[clip]} != {"p1", "p4"}
                named.add(clip)
    sent, calls = sum(map(len, clips.values())), backend.recognitions
    nameable = [
        clip
        for clip, frames in clips.items()
        if any(_names(_post(backend.address, "recognize", frame)) for frame in frames)
    ]
    outcome = f"{calls} backend calls, {sent / calls:.0f} times fewer; {wrong} wrong names"
    return [
        [
            f"All {sent:,} frames of `signers`",
            f"{outcome}; {len(named)} clips named, of {len(nameable)} that the backend alone names",
        ],
        ["A reused answer, 640x480", f"median {1000 * statistics.median(reused_seconds):.1f} ms"],
    ]


def _soak(url: str, backend: CompreFaceStandIn, frames: list[bytes]) -> list[list[Any]]:
    statuses: Counter[int] = Counter()
    megabytes = []

    def burst(count: int) -> None:
        pictures = (frames[(37 * n + statuses.total()) % len(frames)] for n in range(count))
        with ThreadPoolExecutor(16) as clients:
            statuses.update(
                list(clients.map(lambda p: _post(url, "recognize", p).status_code, pictures))
            )
        megabytes.append(_megabytes(url))

    burst(REQUESTS // 5)
    burst(REQUESTS // 5)
    backend.__exit__()
    _post(url, "faces?subject=nobody", frames[0])  # so that no remembered answer hides the outage
    burst(REQUESTS // 5)
    with CompreFaceStandIn(
        Oracle("arcface"), port=int(backend.address.rpartition(":")[2])
    ) as again:
        again.examples = backend.examples
        burst(REQUESTS // 5)
        burst(REQUESTS // 5)
    memory = ", ".join(f"{each:.0f}" for each in megabytes)
    load = f"16 clients, {REQUESTS:,} requests, the upstream down for the middle fifth"
    return [[load, f"{_tally(statuses.elements())}; MB after each fifth: {memory}"]]


def _stalled(url: str, backend: _Stalling, frame: bytes) -> list[Any]:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (4 * IDLE, most_files))
    _post(url, "recognize", frame)
    with ThreadPoolExecutor(WAITING) as clients, backend.stall, ExitStack() as idle:
        for _ in range(IDLE):
            idle.enter_context(socket.create_connection(("127.0.0.1", url.rpartition(":")[2])))
        for number in range(WAITING):  # no two may share an answer
            clients.submit(_post, url, f"recognize?camera={number}", frame)
        while _metric(url, "owca_remembered") <= WAITING:
            time.sleep(0.1)
        health = max(requests.get(f"{url}/healthz", timeout=60).elapsed for _ in range(20))
        known = max(_post(url, "recognize", frame).elapsed for _ in range(20))
    load = f"{IDLE:,} idle connections, and {WAITING} requests waiting for an upstream that hangs"
    health_ms, known_ms = (f"{1000 * each.total_seconds():.0f} ms" for each in (health, known))
    return [load, f"slowest of 20: `/healthz` {health_ms}, a remembered face {known_ms}"]


def _large_bodies(url: str) -> list[Any]:
    body, peak = bytes(19_000_000), 0.0
    with ThreadPoolExecutor(LARGE) as clients:
        route = f"{url}/api/v1/recognition/recognize"
        replies = [clients.submit(requests.post, route, body, timeout=120) for _ in range(LARGE)]
        while wait(replies, 0.05).not_done:
            peak = max(peak, _megabytes(url))
    # The stand-in refuses each for want of a key, which shows that it got there.
    outcome = _tally(reply.result().status_code for reply in replies)
    return [f"{LARGE} bodies of 19 MB at once, without a key", f"{outcome}; peak {peak:.0f} MB"]
