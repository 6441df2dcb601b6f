"""`embed`: the vector of every face in the inputs."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from owca_plugin.face import Face, Loaded, Skipped, Track
from owca_plugin.inputs.load import Folders, Progress, read_tracks, seen_together
from owca_plugin.inputs.reader import DEFAULT_FPS, Reading
from owca_plugin.inputs.tables.saved import Model, Saved
from owca_plugin.inputs.tables.saved_model import oracle_for
from owca_plugin.oracle.ledger import Ledger
from owca_plugin.oracle.oracle import Oracle, ProviderLike
from owca_plugin.oracle.requests import Faceless
from owca_plugin.result import FORMAT, FaceRow, Tabular


@dataclass
class Embeddings(Saved, Tabular):
    """The `faces` of some inputs, their `vectors`, and what was `skipped`."""

    kind = "embed"

    ignored: int
    """Files and folders that aren't pictures or videos, and weren't read."""
    ledger: Ledger = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        """The JSON document of `owca embed`. The vectors are in its file."""
        return {
            "format": FORMAT,
            "kind": self.kind,
            "provider": self.model.provider,
            "counts": {"faces": len(self.faces)},
            "skipped": [entry._asdict() for entry in self.skipped],
            "ignored": self.ignored,
            "ledger": self.ledger.to_dict(),
        }

    def face_rows(self) -> Iterator[FaceRow]:
        for face in self.faces:
            vector = np.asarray(face.vector).tolist()
            yield FaceRow(face, {"poor": face.poor or not face.trusted, "embedding": vector})


def embed(
    inputs: Any,
    oracle: Oracle | ProviderLike | None = None,
    *,
    fps: float = DEFAULT_FPS,
    exclude: Folders = (),
    vector_column: str | None = None,
    id_column: str | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    progress: Progress | None = None,
) -> Embeddings:
    """Embed every face that `load_faces` finds. `write_embeddings` saves the result.

    Raises:
        UsageError: The provider only compares pairs.
        BudgetSpent: A cap allows no further call. What was bought so far is in the cache.
    """
    oracle = oracle_for(inputs, oracle)
    provider = oracle.distances.embedder()
    reading = Reading(
        fps=fps,
        exclude=exclude,
        vector_column=vector_column,
        id_column=id_column,
        workers=workers,
        executor=executor,
        progress=progress,
    )
    pictures, tracks = _read(inputs, oracle, reading)
    try:
        groups = [*pictures, *(track.faces for track in tracks)]
        embedded = _embedded([face for faces in groups for face in faces], oracle, pictures.ledger)
    finally:
        oracle.stores.tape.save()

    def seen(faces: list[Face]) -> list[Face]:
        return [answer for face in faces if isinstance(answer := embedded[face], Face)]

    answers = ((face.id, embedded[face]) for faces in pictures for face in faces)
    unseen = [Skipped(id, answer.reason) for id, answer in answers if isinstance(answer, Faceless)]
    return Embeddings(
        model=Model(provider.label, provider.metric, provider.thresholds, provider.caveat()),
        pictures=list(filter(None, map(seen, pictures))),
        tracks=[replace(track, faces=faces) for track in tracks if (faces := seen(track.faces))],
        skipped=pictures.skipped + unseen,
        ignored=pictures.ignored,
        ledger=pictures.ledger,
    )


def _read(inputs: Any, oracle: Oracle, reading: Reading) -> tuple[Loaded[list[Face]], list[Track]]:
    """The faces of each photo or frame, and the videos' tracks."""
    pictures: Loaded[list[Face]] = Loaded()
    pictures.ledger, videos, tracks = oracle.new_ledger(), {}, []
    for scene in oracle.new_reader(pictures.ledger, guided=False).scenes(inputs, reading, pictures):
        pictures += [scene.faces] if scene.moment else seen_together(scene)
        tracks += scene.tracks or []
        if scene.moment and scene.faces:
            videos[id(scene.source)] = scene.source
    quietly = replace(reading, progress=None)
    followed = read_tracks(list(videos.values()), oracle, quietly, by_folder=False)
    pictures.ledger = Ledger.total([pictures.ledger, followed.ledger])
    pictures.ledger.parent = oracle.ledger
    return pictures, tracks + followed


def _embedded(faces: list[Face], oracle: Oracle, ledger: Ledger) -> dict[Face, Face | Faceless]:
    """Each face with its embedding as its vector, or why it has none."""
    # As in `select` and `group`, only a free provider's doubts make a face poor.
    may_doubt = oracle.provider.free
    return {
        face: answer
        if isinstance(answer, Faceless)
        else replace(face, vector=answer.vector, trusted=answer.trusted or not may_doubt)
        for face, answer in zip(faces, oracle.distances.embeddings(faces, ledger), strict=True)
    }
