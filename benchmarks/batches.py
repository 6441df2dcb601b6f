"""A gallery that is filled in five batches, beside one that is filled in one run."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from pathlib import Path

from common import Bench, central, person, shuffled, table

from owca_plugin import Face, Oracle, Track, copy_to, group, load_tracks
from owca_plugin.face import Loaded
from owca_plugin.gallery.folder.index import GalleryIndex, is_person
from owca_plugin.gallery.folder.manifest import Manifest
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
