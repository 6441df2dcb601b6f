"""`owca serve` as a process, in front of a CompreFace stand-in that recognises with `arcface`."""

from __future__ import annotations

import csv
import io
import re
import statistics
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import av
import requests
from common import OWCA, Bench, table

from owca_plugin import Oracle
from owca_plugin.testing import CompreFaceStandIn

REQUESTS = 10_000


def loads(bench: Bench) -> None:
    clips, signers = _signers(bench)
    with CompreFaceStandIn(Oracle("arcface")) as backend:
        command = [*OWCA, "serve", "--upstream", backend.address, "--port", "0"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            try:
                url = process.stderr.readline().split()[-1]
                for signer, frames in {signers[c]: f for c, f in clips.items()}.items():
                    _post(url, f"faces?subject={signer}", frames[0])
                rows = _every_frame(url, backend, clips, signers)
                rows += _soak(url, backend, [frame for each in clips.values() for frame in each])
            finally:
                process.terminate()
    table(["Load", "Result"], rows)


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
        metrics = requests.get(f"{url}/metrics", timeout=60).text
        megabytes.append(
            float(re.findall(r"\nprocess_resident_memory_bytes (.*)", metrics)[0]) / 1e6
        )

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
    answered = ", ".join(f"{count:,} with HTTP {status}" for status, count in statuses.items())
    memory = ", ".join(f"{each:.0f}" for each in megabytes)
    load = f"16 clients, {REQUESTS:,} requests, the upstream down for the middle fifth"
    return [[load, f"{answered}; MB after each fifth: {memory}"]]
