"""`watch`, and what looking only at changes costs in tracks."""

from __future__ import annotations

import csv
import itertools
import os
import random
import re
import resource
import subprocess
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import av
import numpy as np
from common import OWCA, Bench, table
from PIL import Image, ImageFilter

from owca_plugin import (
    Face,
    Gallery,
    Oracle,
    Track,
    group,
    identify,
    load_faces,
    load_tracks,
    watch,
)
from owca_plugin.face import Loaded
from owca_plugin.inputs.reader import Reading
from owca_plugin.live.tracker import Tracker
from owca_plugin.live.visits import View, Visit
from owca_plugin.oracle.eq5_bound import Block
from owca_plugin.oracle.requests import Asking, Embed
from owca_plugin.run import Run
from owca_plugin.testing import FaceppStandIn

_DECODE = "import av, sys\nfor frame in av.open(sys.argv[1]).decode(video=0): pass"


def visits(bench: Bench) -> None:
    _calls(bench)
    _tracks(bench)
    _empty_scene(bench)


def identities(bench: Bench) -> None:
    """Videos made from `poses`, in which a visit could pass to another person or be misjudged."""
    oracle, people, rows = Oracle(cache=False), range(1, 11), []

    def posed(person: int, pans: Iterable[int], series: int = 1) -> list[Image.Image]:
        folder = bench.data / f"poses/p{person:02}/series{series}_tilt+00"
        return [Image.open(folder / f"{pan:02}.jpg") for pan in pans]

    def video(frames: list[Image.Image]) -> Path:
        return _write(bench.scratch / "poses.mp4", frames, rate=5)

    pairs, taken_over = list(itertools.permutations(people, 2)), 0
    for number, (resident, stranger) in enumerate(pairs):
        before = posed(resident, [6] * 6)
        wall = before[0].crop((0, 0, 40, 288)).resize(before[0].size)
        (turned,) = posed(stranger, [(1, 2, 3, 9, 10)[number % 5]])
        # Coming into the light by degrees, the stranger makes no abrupt change in the picture.
        after = [Image.blend(wall, turned, step / 8) for step in range(8)] + [turned] * 10
        left = [e.time for e in watch(video(before + after), oracle) if e.event == "left"]
        taken_over += len(left) < 2 or left[0] > 1
    rows.append(["A stranger with a turned head takes over a visit", len(pairs), taken_over])

    pairs, joined = list(itertools.combinations(people, 2)), 0
    for first, second in pairs:
        a, b = posed(first, [6]) + posed(second, [6])
        a = a.filter(ImageFilter.GaussianBlur(1.5))  # so that each step is a better picture
        dissolve = [Image.blend(a, b, step / 10) for step in range(10)]
        found = group(video([a] * 10 + dissolve + [b] * 10), oracle).people
        spans = [(min(t.start for t in p.tracks), max(t.end for t in p.tracks)) for p in found]
        joined += any(start < 2 and end > 4 for start, end in spans)
    rows.append(["A dissolve joins two people in `group`", len(pairs), joined])

    halves = [Gallery(None, oracle), Gallery(None, oracle)]
    for person in people:
        halves[person % 2].add(str(person), posed(person, [6], series=2)[0])
    arrivals, faults = list(itertools.product(people, (0, 1, 11, 12))), Counter()
    for person, pan in arrivals:
        pans = [pan] * 6 + list(range(pan, 6, 1 if pan < 6 else -1)) + [6] * 3
        path = video(posed(person, pans))
        home, away = (list(watch(path, gallery=halves[(person + n) % 2])) for n in (0, 1))
        faults.update(
            {
                "A resident who arrives in profile is called a stranger": any(
                    not (event.name or event.undecided) for event in home
                ),
                "That resident is never named": str(person) not in {e.name for e in home},
                "That stay is split into two visits": len({e.visit for e in home}) > 1,
                "A stranger who arrives in profile gets a name": any(e.name for e in away),
            }
        )
    rows += [[fault, len(arrivals), int(count)] for fault, count in faults.items()]
    table(["Fault", "Videos", "With the fault"], rows)


def names(bench: Bench) -> None:
    """A visit has up to three tries at a name, and so more chances of a wrong one than a face.

    Five people of `poses` are enrolled from one series. In the other, everyone arrives at each
    tilt and pan, and turns to the far profile. Each visit is tried on the views that `watch` picks.
    """
    oracle, sweeps, rows = Oracle(), defaultdict(list), []
    poses = load_faces(bench.data / "poses", oracle)
    sound = set((run := Run(oracle)).drive(_sound_ones(run.reading_block(poses[0]), poses)))
    for face in poses:
        sweeps[face.folder].append(face)
    stays = [
        faces[pan:] if pan < 6 else faces[pan::-1]
        for faces in sweeps.values()
        for pan in range(len(faces))
    ]
    tries = [_views_tried([View(face, face in sound) for face in stay]) for stay in stays]
    people = sorted({folder[:3] for folder in sweeps})
    choices = random.Random(0).sample(list(itertools.combinations(people, 5)), 12)
    for label, pattern in [("1", r"\+00/06"), ("3", r"\+00/0[468]"), ("91", "")]:
        named = defaultdict(list)
        for residents, series in itertools.product(choices, ("series1", "series2")):
            gallery = Gallery(None, oracle)
            for face in poses:
                is_chosen = series in face.source and re.search(pattern, face.source)
                if is_chosen and face.source[:3] in residents and face in sound:
                    gallery.add(face.source[:3], face)
            asked = [faces for faces in tries if faces and series not in faces[0].source]
            matches = identify(
                list(dict.fromkeys(itertools.chain(*asked))), gallery=gallery
            ).matches
            name_of = {match.face.source: match.name for match in matches}
            for faces in asked:
                person = faces[0].source[:3]
                given = [name_of[face.source] for face in faces]
                kind = "resident" if person in residents else "stranger"
                final = next(filter(None, given), None)
                outcomes = {"first": given[0], "any": final}
                if "60/" not in faces[0].source:
                    outcomes["level"] = final
                for when, name in outcomes.items():
                    is_named = name == person if person in residents else name is not None
                    named[kind, when].append(is_named)
        cells = [*itertools.product(("stranger", "resident"), ("first", "any", "level"))][:-1]
        rows.append([label, *(f"{np.mean(named[cell]):.2%}" for cell in cells)])
    headings = ["Strangers named at the first try", "In the visit", "At tilts up to 30 degrees"]
    table(["Pictures each", *headings, "Right names at the first try", "In the visit"], rows)


def _sound_ones(block: Block, faces: list[Face]) -> Asking[list[Face]]:
    return (yield Embed(block, faces)).sound


def _views_tried(views: list[View]) -> list[Face]:
    visit = Visit(1, 0, views[0], views[0], views[0].face, 0)
    for view in views:
        visit.add(max(visit.best, view, key=lambda each: each.rank))
    return [view.face for view in visit.tried]


def memory(bench: Bench) -> None:
    """Drawn faces from the tests, so that each of 10,000 visitors is a new person."""
    tests = Path(__file__).parent.parent / "tests"
    sys.path.append(str(tests))
    os.environ["PYTHONPATH"] = os.pathsep.join([*sys.path[1:]])
    import toys

    gallery, rows = toys.album(bench.scratch / "toys", people=50, each=1), []
    for count in (1000, 10_000):
        scenes = (toys.scene((toys.face(n, side=56), (4, 4)), size=(64, 64)) for n in range(count))
        video = _write(bench.scratch / "crowd.mp4", (s for s in scenes for _ in (1, 2)), rate=5)
        cost = bench.run(
            *OWCA, "watch", video, "--provider", "toy", "--gallery", gallery, repeats=1
        )
        rows.append([f"{count:,}", f"{cost.megabytes:.0f}"])
    table(["Visitors", "Peak MB"], rows)


def _calls(bench: Bench) -> None:
    """Four signers are each enrolled from a clip that is left out. The fifth is a stranger."""
    folder = bench.data / "video/signers"
    with (bench.data / "video/signers.csv").open() as file:
        labels = {row["clip"]: row["person"] for row in csv.DictReader(file)}
    enrolled = {"p1": "again.mkv", "p2": "milk.mkv", "p3": "learn.mkv", "p4": "eat.mkv"}
    clips = [clip for clip in sorted(labels) if clip not in enrolled.values()]
    shown = [labels[clip] for clip in clips for _ in _frames(folder / clip)]
    frames = (frame for clip in clips for frame in _frames(folder / clip))
    video, rows = _write(bench.scratch / "joined.mp4", frames, rate=30), []
    with FaceppStandIn(Oracle("arcface")) as server:
        os.environ.update(server.environment)
        gallery = Gallery(None, Oracle("facepp", cache=False))
        for name, clip in enrolled.items():
            for face in load_faces(folder / clip, fps=0.5):
                gallery.add(name, face)
        left = [event for event in watch(video, gallery=gallery) if event.event == "left"]
        truth = [shown[round(event.time * 30)] for event in left]
        pairs = [{e.name, t} for e, t in zip(left, truth, strict=True) if e.name]
        wrong = sum(len(pair) > 1 and pair != {"p1", "p4"} for pair in pairs)  # may be one person
        missed = sum(not e.name and t in enrolled for e, t in zip(left, truth, strict=True))
        stays = len(list(itertools.groupby(shown)))
        rows.append([stays, len(left), f"{server.requests / len(left):.2f}", wrong, missed])
    table(["Stays", "Visits", "Paid calls a visit", "Wrong names", "Enrolled but unnamed"], rows)


def _tracks(bench: Bench) -> None:
    rows = []
    videos = [
        p for p in sorted((bench.data / "video").rglob("*")) if p.suffix in (".mkv", ".gif", ".mp4")
    ]
    for provider in ("sface", "arcface"):
        oracle = Oracle(provider)
        lasting = as_tracks = as_visits = 0
        for video in videos:
            whole = [t for t in _whole_tracks(video, oracle) if t.end - t.start >= 0.999]
            ours, events = load_tracks(video, oracle), list(watch(video, oracle))
            ends = {e.visit: e.time for e in events}
            stays = [(e.time, ends[e.visit], e.box) for e in events if e.box]
            lasting += len(whole)
            as_tracks += sum(
                _shows(t, [(o.start, o.end, o.faces[0].box) for o in ours]) for t in whole
            )
            as_visits += sum(_shows(t, stays) for t in whole)
        rows.append([f"`{provider}`", lasting, as_tracks, as_visits])
    table(["Models", "Tracks of a second, with whole looks", "Found as tracks", "As visits"], rows)


def _whole_tracks(video: Path, oracle: Oracle) -> list[Track]:
    """The same tracker, given every face of every sample."""
    tracker, run = Tracker(video.name, Reading().fps), Run(oracle)
    for found in oracle.reader.detections(video, Reading(), Loaded()):
        tracker.pass_time(found.moment)
        if found.faces:
            block = run.reading_block(found.faces[0])
            run.drive(tracker.see(block, found.faces, found.moment))
    return tracker.tracks


def _shows(track: Track, spans: list[tuple]) -> bool:
    """Whether some span shares time with the track, and began where one of its faces is."""
    return any(
        start <= track.end and end >= track.start and np.abs(np.subtract(box, f.box)).max() < f.size
        for start, end, box in spans
        for f in track.faces
    )


def _empty_scene(bench: Bench) -> None:
    """A room with new noise in every frame, as a camera's 4 Mbit/s stream. Whole processes."""
    room = next(_frames(bench.data / "video/one-by-one-person-detection.mp4")).resize((1920, 1080))
    noise = np.random.default_rng(0).normal(0, 6, (1200, 1920, 1)).astype(np.int16)
    frames = (
        (room + noise[n * 37 % 120 :][:1080]).clip(0, 255).astype(np.uint8) for n in range(60)
    )
    clip = _write(bench.scratch / "empty.ts", frames, rate=15, b="4M", g="30", bf="0")
    video = bench.scratch / "empty.h264"
    with av.open(clip) as source:
        video.write_bytes(b"".join(map(bytes, source.demux(video=0))) * 15)
    alone = _cpu_seconds(sys.executable, "-c", _DECODE, video)
    ours = _cpu_seconds(*OWCA, "watch", video)
    table(
        ["A minute of an empty 1080p scene", "Decoding alone", "`watch`", "Times"],
        [["CPU seconds", f"{alone:.2f}", f"{ours:.2f}", f"{ours / alone:.2f}"]],
    )


def _cpu_seconds(*command: object) -> float:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(list(map(str, command)), check=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def _frames(path: Path) -> Iterator[Image.Image]:
    with av.open(path) as container:
        yield from (frame.to_image() for frame in container.decode(video=0))


def _write(path: Path, frames: Iterable[object], rate: int, **options: str) -> Path:
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", rate, {"preset": "veryfast", **options})
        for number, pixels in enumerate(map(np.asarray, frames)):
            if not number:
                stream.codec_context.height, stream.codec_context.width = pixels.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    return path
