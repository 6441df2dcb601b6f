"""Selfie search: what it finds in an event, and how it scales in PostgreSQL."""

from __future__ import annotations

import io
import json
import os
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import Bench, central, person, shuffled, table
from PIL import Image

from owca_plugin import Gallery, Oracle
from owca_plugin.face import digest
from owca_plugin.gallery.storage.base import Entry
from owca_plugin.gallery.storage.opening import open_storage
from owca_plugin.inputs.reader import Reading
from owca_plugin.testing import RekognitionStandIn

_FACES, _FACES_AT_ONCE, _GALLERIES = 100_000, 500, 1000


def event(bench: Bench) -> None:
    """Each person's first photo is their selfie, and all the others are the event's."""
    photos: dict[str, list[Path]] = defaultdict(list)
    for path in sorted((bench.data / "wild").glob("p*/*.jpg")):
        photos[path.parent.name].append(path)
    selfies = {name: own.pop(0) for name, own in photos.items() if len(own) > 1}
    with RekognitionStandIn(Oracle("arcface"), saturates=True) as server:
        os.environ.update(server.environment)
        gallery = Gallery(None, Oracle("rekognition", cache=False))
        faces = [
            face
            for name, own in photos.items()
            for path in own
            for face in gallery.add_photo(path, key=f"{name}/{path.name}")
        ]
        labelled = {(face.source, face.box) for face in central(faces)}
        right = wrong = bystanders = 0
        for name, selfie in selfies.items():
            for hit in gallery.search(selfie):
                if (hit.key, hit.box) not in labelled:
                    bystanders += 1
                elif person(hit.key) == name:
                    right += 1
                else:
                    wrong += 1
    wanted = sum(len(photos[name]) for name in selfies)
    headings = [
        "Selfies",
        "Faces",
        "Photos found",
        "Wrong hits",
        "Unlabelled hits",
        "Calls a selfie",
    ]
    found = f"{right} of {wanted}, {right / wanted:.1%}"
    calls = f"{server.requests / len(selfies):.2f}"
    table(headings, [[len(selfies), len(faces), found, wrong, bystanders, calls]])


def timings(bench: Bench) -> None:
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from postgres_server import PostgresServer

    photos = shuffled(sorted((bench.data / "wild").glob("p*/*.jpg")), 0)[:100]
    with PostgresServer(durable=True) as server:
        address = server.new_database()
        _fill(address, photos)
        command = [sys.executable, __file__, address, *map(str, photos)]
        opening, megabytes, searching, embedding = json.loads(subprocess.check_output(command))
        address, oracle, galleries = server.new_database(), Oracle("cosine"), []
        for number in range(_GALLERIES):
            galleries.append(
                Gallery(address, oracle.for_account(str(number)), name="party", threshold=0.1)
            )
            galleries[-1].add_photo([1, 0], key="photo")
            assert galleries[-1].search([1, 0])
            if not number:
                for_one = server.connections(address)
        for_all = server.connections(address)
    ratio = (
        f"{searching / embedding:.2f} times the {embedding * 1000:.1f} ms that embedding it takes"
    )
    rows = [
        [f"Open {_FACES:,} faces and search once", f"{opening:.1f} s, {megabytes:.0f} MB in all"],
        ["Search with a 640x480 JPEG", f"{searching * 1000:.1f} ms, {ratio}"],
        [f"Connections for 1 gallery, and for {_GALLERIES:,}", f"{for_one}, {for_all}"],
    ]
    table(["Task", "Cost"], rows)


def _fill(address: str, photos: list[Path]) -> None:
    """Random vectors make up the number. They have no portraits, which the guide never reads."""
    oracle = Oracle(cache=False)
    gallery = Gallery(address, oracle)
    model, *_ = (face for photo in photos for face in gallery.add_photo(photo, key=str(photo)))
    ((fingerprint, embedding),) = model.embeddings.items()
    storage, _ = open_storage(address, None, oracle, Reading(), None)
    vectors = np.random.default_rng(0).standard_normal((_FACES, 128), "f4")
    for start in range(0, _FACES, _FACES_AT_ONCE):
        faces = (
            replace(
                model,
                key=digest(vector.data),
                source=str(start),
                origin=None,
                embeddings={fingerprint: embedding._replace(vector=vector)},
            )
            for vector in vectors[start : start + _FACES_AT_ONCE]
        )
        storage.put_photo(str(start), [Entry(face, picture=face.key) for face in faces])


def _measure(address: str, *photos: str) -> list[float]:
    """In a new process, so that its peak memory is the gallery's, with the models'."""
    selfies = []
    for photo in photos:
        frame, file = Image.new("RGB", (640, 480), "grey"), io.BytesIO()
        frame.paste(Image.open(photo), (200, 100))
        frame.save(file, "JPEG", quality=90)
        selfies.append(file.getvalue())
    oracle, started = Oracle(cache=False), time.perf_counter()
    gallery = Gallery(address, oracle)
    assert gallery.search(selfies[0])
    opening = time.perf_counter() - started
    pairs = [(_seconds(gallery.search, each), _seconds(oracle.embed, each)) for each in selfies]
    # Unlike `getrusage`, this doesn't start from the parent's peak.
    kilobytes = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    return [opening, kilobytes / 1000, *map(statistics.median, zip(*pairs, strict=True))]


def _seconds(work: Callable[[bytes], object], selfie: bytes) -> float:
    started = time.perf_counter()
    work(selfie)
    return time.perf_counter() - started


if __name__ == "__main__":
    print(json.dumps(_measure(*sys.argv[1:])))
