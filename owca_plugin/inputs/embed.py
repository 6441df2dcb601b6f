"""`embed`: the vector of every face in the inputs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Unpack

import numpy as np

from owca_plugin.face import Embedding, Face, Loaded, Skipped, Track, faces_of
from owca_plugin.inputs.reader import Reading
from owca_plugin.inputs.tables.saved import Model, Saved
from owca_plugin.inputs.tables.saved_model import oracle_for
from owca_plugin.inputs.tracks import seen_together
from owca_plugin.oracle.ledger import Ledger
from owca_plugin.oracle.oracle import Oracle, ProviderLike
from owca_plugin.oracle.requests import CapSpent, Faceless
from owca_plugin.result import FORMAT, FaceRow, Tabular
from owca_plugin.run import ReadingOptions, Run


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
    **reading: Unpack[ReadingOptions],
) -> Embeddings:
    """Embed every face that `load_faces` finds. `write_embeddings` saves the result.

    Raises:
        UsageError: The provider only compares pairs.
        BudgetSpent: A cap allows no further call. What was bought so far is in the cache.
    """
    oracle = oracle_for(inputs, oracle)
    provider = oracle.distances.embedder()
    with Run(oracle, guided=False) as run:
        pictures, tracks = _read(inputs, oracle, run, Reading(**reading))
        faces = [*(face for faces in pictures for face in faces), *faces_of(tracks)]
        # As in `select` and `group`, only a free provider's doubts make a face poor.
        embedded = _embedded(faces, run, may_doubt=provider.free)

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
        ledger=run.outside_blocks,
    )


def _read(
    inputs: Any, oracle: Oracle, run: Run, reading: Reading
) -> tuple[Loaded[list[Face]], list[Track]]:
    """The faces of each photo or frame, and the videos' tracks."""
    pictures: Loaded[list[Face]] = Loaded()
    videos, tracks = {}, []
    for found in run.reader().detections(inputs, reading, pictures):
        pictures += [found.faces] if found.moment else seen_together(found)
        tracks += found.tracks or []
        if found.moment and found.faces:
            videos[id(found.source)] = found.source
    tracking = Run(oracle, ledger=run.outside_blocks)  # only this part needs the guide
    followed = tracking.read_tracks(list(videos.values()), replace(reading, progress=None))
    return pictures, tracks + followed


def _embedded(faces: list[Face], run: Run, *, may_doubt: bool) -> dict[Face, Face | Faceless]:
    """Each face with its embedding as its vector, or why it has none."""
    embedded: dict[Face, Face | Faceless] = {}
    for face, answer in zip(faces, run.embed(faces) if faces else (), strict=True):
        match answer:
            case CapSpent():
                raise answer.error()
            case Faceless():
                embedded[face] = answer
            case Embedding(vector, trusted):
                embedded[face] = replace(face, vector=vector, trusted=trusted or not may_doubt)
    return embedded
