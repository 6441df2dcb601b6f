"""A check that any provider's author can run."""

from __future__ import annotations

import itertools
import math
import tempfile
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from owca_plugin.errors import NoFace, ProviderError
from owca_plugin.face import Face
from owca_plugin.files import PathLike
from owca_plugin.oracle.oracle import Oracle, ProviderLike
from owca_plugin.plugins.answers import checked_distances
from owca_plugin.plugins.contracts import Comparer
from owca_plugin.plugins.detection import Detector
from owca_plugin.thresholds import Thresholds


def check_provider(
    provider: ProviderLike,
    *,
    same: tuple[Any, Any],
    other: Any,
    faceless: Any = None,
    options: Mapping[str, Any] | None = None,
    detector: str | Detector | None = None,
    models: PathLike | None = None,
    fingerprint: str | None = None,
) -> None:
    """Raise `AssertionError` unless the provider keeps its side of the contract.

    It makes about ten calls.

    Args:
        same: Two different pictures, or vectors, of one person.
        other: One of someone else.
        faceless: A picture with no face, if the provider can tell.
        options, detector, models, fingerprint: As for `Oracle`.
    """
    pairs = list(itertools.combinations([*same, other], 2))
    open_oracle = partial(
        Oracle,
        provider,
        options=options,
        detector=detector,
        guide="none",
        cache=False,
        replay=False,
        models=models,
        fingerprint=fingerprint,
    )

    def measure(oracle: Oracle) -> list[float]:
        return [oracle.compare(a, b) for a, b in pairs]

    with tempfile.TemporaryDirectory() as folder:
        cache, recording = Path(folder, "cache"), Path(folder, "recording.jsonl")
        with open_oracle(cache=cache, record=recording) as first:
            distances = measure(first)
        _require(distances[0] < min(distances[1:]), f"one person isn't nearest: {distances}")
        _check_thresholds(first.provider.thresholds)

        with open_oracle() as fresh, ThreadPoolExecutor(fresh.provider.concurrency) as threads:
            again = threads.map(lambda pair: fresh.compare(*reversed(pair)), pairs)
            agree = all(
                math.isclose(*two, abs_tol=1e-4) for two in zip(again, distances, strict=True)
            )
            _require(agree, "the same pairs gave other distances the second time")
            stamp = fresh.provider.fingerprint()
            _require(stamp == first.provider.fingerprint(), "the fingerprint isn't stable")
            if faceless is not None:
                _require(_finds_no_face(fresh, same[0], faceless), "no face must raise NoFace")

        with open_oracle(cache=cache, max_calls=0 if stamp else None) as warm:
            _require(measure(warm) == distances, "the cache gave other distances")
        with open_oracle(replay=recording) as replayed:
            _require(measure(replayed) == distances, "the recording gave other distances")

    if isinstance(first.provider, Comparer) and first.provider.faces_per_call > 1:
        with open_oracle(detector=detector or "none") as oracle:
            items = [*same, other] if faceless is None else [*same, other, faceless]
            faces = [face for item in items if (face := _subject(oracle, item))]
            _check_many(first.provider, faces, near=distances[0], far=distances[1])


def _check_thresholds(limits: Thresholds | None) -> None:
    if limits:
        in_order = 0 < limits.duplicate <= limits.same_person <= limits.max_same_person
        _require(in_order and limits.duplicate <= limits.max_duplicate, "thresholds out of order")


def _subject(oracle: Oracle, item: Any) -> Face | None:
    faces = oracle.reader.faces_in(item, "a picture")
    return max(faces, key=lambda face: face.size, default=None)


def _check_many(provider: Comparer, faces: list[Face], *, near: float, far: float) -> None:
    """Each face keeps its own distance, wherever it comes in a call, and in a full call too."""
    face, alike, unlike, *faceless = faces
    expected = {alike: near, unlike: far}
    full = list(
        itertools.islice(itertools.cycle([*faceless, unlike, alike]), provider.faces_per_call)
    )
    for others in ([alike, unlike], full):
        try:
            distances = checked_distances(provider, face, others)
        except (NoFace, ProviderError) as error:
            raise AssertionError(f"compare_many must answer for each face: {error}") from error
        for other, distance in zip(others, distances, strict=True):
            if other in faceless:
                _require(distance is None, "compare_many must give None where there is no face")
                continue
            # A score may move a little in company, but not so far as to blur who is who.
            _require(
                distance is not None and abs(distance - expected[other]) < (far - near) / 4,
                f"compare_many gave {distance} where compare gave {expected[other]}",
            )


def _finds_no_face(oracle: Oracle, face: Any, faceless: Any) -> bool:
    try:
        oracle.compare(face, faceless)
    except NoFace as error:
        return len(error.faces) <= 1
    return False


def _require(holds: bool, fault: str) -> None:
    if not holds:
        raise AssertionError(fault)
