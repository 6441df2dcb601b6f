"""Keeping a gallery: filling it in batches, enrolling group photos, and keeping portraits."""

from __future__ import annotations

import shutil
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from common import Bench, central, person, shuffled, table

from owca_plugin import Face, Oracle, Track, copy_to, group, identify, load_faces, load_tracks
from owca_plugin.face import Loaded
from owca_plugin.gallery.enrolment import read_gallery
from owca_plugin.gallery.folder.index import GalleryIndex, is_person
from owca_plugin.gallery.folder.manifest import Manifest
from owca_plugin.inputs.reader import Reading
from owca_plugin.run import Run
from owca_plugin.studies.scores import grouping_scores

BATCHES = 5


def accuracy(bench: Bench) -> None:
    rows = []
    for provider in ("sface", "arcface"):
        oracle = Oracle(provider)
        tracks = load_tracks(bench.data / "wild", oracle)
        scored = central(track.faces[0] for track in tracks)
        photos = sorted({track.source for track in tracks})
        splits = {"One run": [photos]}
        for seed in (1, 2):
            order = shuffled(photos, seed)
            splits[f"Five batches, shuffle {seed}"] = [order[n::BATCHES] for n in range(BATCHES)]
        for name, batches in splits.items():
            gallery = Path(tempfile.mkdtemp(dir=bench.scratch))
            for batch in map(set, batches):
                own = Loaded[Track](track for track in tracks if track.source in batch)
                copy_to(group(own, oracle, gallery=gallery), gallery)
            rows.append([f"`{provider}`", name, *_scores(gallery, scored)])
    table(
        [
            "Provider",
            "Photos arrive in",
            "BCubed F",
            "Folders that mix people",
            "People split",
            "Folders",
        ],
        rows,
    )


def enrolment(bench: Bench) -> None:
    """Of the photos with several clear faces, how often the central one is enrolled."""
    oracle, wild, rows = Oracle(), bench.data / "wild", []
    faces = load_faces(wild, oracle)
    subjects = {face.source: face.key for face in central(faces)}
    sizes = Counter(face.source for face in faces if not face.poor)
    photos: dict[str, list[str]] = {}
    for source in subjects:
        photos.setdefault(person(source), []).append(source)
    for each in (1, 2, 5):
        outcomes: Counter[str] = Counter()
        for seed in range(5):
            gallery = Path(tempfile.mkdtemp(dir=bench.scratch))
            enough = (own for own in photos.values() if len(own) >= max(each, 2))
            chosen = [source for own in enough for source in shuffled(own, seed)[:each]]
            for source in chosen:
                (gallery / source).parent.mkdir(exist_ok=True)
                shutil.copyfile(wild / source, gallery / source)
            people = read_gallery(gallery, Run(oracle), Reading()).people
            enrolled = {face.source: face.key for own in people.values() for face in own}
            for source in (source for source in chosen if sizes[source] > 1):
                is_right = enrolled.get(source) == subjects[source]
                outcomes["right" if is_right else "wrong" if source in enrolled else "none"] += 1
        rows.append(
            [each, outcomes.total(), *(outcomes[key] for key in ("right", "wrong", "none"))]
        )
    headings = ["Photos a person", "With several faces", "The subject", "A bystander", "Nobody"]
    table(headings, rows)


def portraits(bench: Bench) -> None:
    """Half of the photos fill a gallery, which then names the other half."""
    oracle, rows = Oracle(), []
    tracks = load_tracks(bench.data / "wild", oracle)
    first = set(shuffled(sorted({track.source for track in tracks}), 1)[::2])
    scored = central(track.faces[0] for track in tracks)
    asked = Loaded[Face](face for face in scored if face.source not in first)
    for kind in ("Whole photos", "Portraits"):
        gallery = Path(tempfile.mkdtemp(dir=bench.scratch))
        filed = group(Loaded[Track](t for t in tracks if t.source in first), oracle)
        copy_to(filed, gallery, portraits=kind == "Portraits")
        index, votes = GalleryIndex(Manifest(gallery)), dict[str | None, Counter[str]]()
        for face in (face for face in scored if face.source in first):
            votes.setdefault(index.location_of(face), Counter())[person(face.source)] += 1
        whose = {name: own.most_common(1)[0][0] for name, own in votes.items() if is_person(name)}
        result = identify(asked, oracle, gallery=gallery)
        right = [whose.get(m.name) == person(m.face.source) for m in result.matches if m.name]
        sizes = [path.stat().st_size / 1000 for path in gallery.glob("person-*/[!.]*")]
        figures = len(sizes), f"{sum(sizes) / len(sizes):.0f}", f"{max(sizes):.0f}"
        rows.append([kind, *figures, len(result.not_enrolled), sum(right), right.count(False)])
    headings = ["Files", "Mean kB", "Largest kB", "Not enrolled", "Named rightly", "Named wrongly"]
    table(["The folders hold", *headings], rows)


def _scores(gallery: Path, faces: Sequence[Face]) -> list[object]:
    """By the folder that each face ended up in. A face in `unsorted` is a group of its own."""
    index, groups = GalleryIndex(Manifest(gallery)), dict[object, list[str]]()
    for face in faces:
        name = index.location_of(face)
        groups.setdefault(name if is_person(name) else face, []).append(person(face.source))
    scores = grouping_scores(list(groups.values()))
    return [
        f"{scores['bcubed_f']:.4f}",
        scores["mixed_groups"],
        scores["split_people"],
        len(index.listing.folders),
    ]
