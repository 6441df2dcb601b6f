"""Helpers that several test modules use."""

import io
import json
import random
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from owca_plugin.cli import main
from owca_plugin.guide.metrics import METRICS
from owca_plugin.guide.vectors import DistanceCount, Vectors

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
ORL_EMBEDDINGS = ROOT / "fixtures" / "orl-sface.csv"
OWCA = [sys.executable, "-m", "owca_plugin"]


@dataclass
class Run:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status in (0, 3), self.err
        return json.loads(self.out)

    def refused(self, status, *words):
        """Whether it ended with one line that has these words."""
        (line,) = self.err.splitlines()
        assert (self.status, self.out) == (status, "")
        return all(word in line for word in words)


def run_cli(capfd, arguments):
    capfd.readouterr()
    status = main([str(argument) for argument in arguments])
    return Run(status, *capfd.readouterr())


def run_process(*arguments, **options):
    done = subprocess.run([*OWCA, *map(str, arguments)], capture_output=True, text=True, **options)
    return Run(done.returncode, done.stdout, done.stderr)


def peak_megabytes(*arguments):
    """Through a small process, since a child's peak starts from its parent's."""
    watcher = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    peak = int(
        subprocess.check_output([sys.executable, "-c", watcher, *OWCA, *map(str, arguments)])
    )
    return peak / (1e6 if sys.platform == "darwin" else 1e3)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)


def point_at(server, monkeypatch):
    """Send a provider to this stand-in, and leave the cache as it is."""
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)


def vectors_of(rows, metric="euclidean", count=None):
    """Rows as the guide hands them to an algorithm."""
    return Vectors(np.asarray(rows), METRICS[metric], count or DistanceCount()).prepared()


def clusters_of(document):
    return {c["kept"]: [member["id"] for member in c["members"]] for c in document["clusters"]}


def shuffled(items, seed=0):
    return random.Random(seed).sample(list(items), len(items))


def central(faces):
    """In wild's 250x250 photos, the folder names the face at the centre."""

    def off_centre(face):
        left, top, right, bottom = face.box
        return abs(left + right - 250) + abs(top + bottom - 250)

    chosen = {face.source: face for face in sorted(faces, key=off_centre, reverse=True)}
    return [chosen[source] for source in sorted(chosen)]


def put(path, source):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(source if isinstance(source, bytes) else source.read_bytes())
    return path


def visible(folder):
    files = (path for path in folder.rglob("[!.]*") if path.is_file())
    return sorted(path.relative_to(folder).as_posix() for path in files)


def some_of_orl(data, folder, people=4):
    for number in range(1, people + 1):
        shutil.copytree(
            data / "orl" / f"s{number}", folder / f"s{number}", copy_function=shutil.copyfile
        )
        (folder / f"s{number}").chmod(0o755)
    return folder


def encoded(image, format="JPEG", **options):
    file = io.BytesIO()
    image.save(file, format, **{"quality": 92, **options})
    return file.getvalue()


def blank(size=(200, 200), shade=128):
    return Image.new("RGB", size, (shade,) * 3)


def collage(size, *placed):
    """Photos pasted on grey, each given with its top left corner."""
    canvas = blank(size)
    for photo, corner in placed:
        canvas.paste(photo if isinstance(photo, Image.Image) else Image.open(photo), corner)
    return canvas


def assert_every_drop_is_proven(result, rows, measured, *, threshold):
    """No row is lost, each is behind a kept face at a measured distance, and the bound holds."""
    assert sorted(int(member.face.id) for member in result.members) == list(range(1, len(rows) + 1))
    for cluster in result.clusters:
        assert cluster.kept in [member.face for member in cluster.members if not member.behind]
        for member in cluster.members:
            pair = frozenset((member.face.vector[0], cluster.kept.vector[0]))
            assert member.distance == (measured[pair] if len(pair) == 2 else 0) <= threshold
    assert all(block.asked <= block.bound for block in result.blocks)
