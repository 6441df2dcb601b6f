"""A check that any provider's author can run."""

from __future__ import annotations

import itertools
import math
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from owca_plugin.errors import NoFace
from owca_plugin.oracle.oracle import Oracle, ProviderLike


def check_provider(
    provider: ProviderLike,
    *,
    same: tuple[Any, Any],
    other: Any,
    faceless: Any = None,
    **oracle_options: Any,
) -> None:
    """Raise `AssertionError` unless the provider keeps its side of the contract.

    It makes about ten calls.

    Args:
        same: Two different pictures, or vectors, of one person.
        other: One of someone else.
        faceless: A picture with no face, if the provider can tell.
        oracle_options: Passed to each `Oracle` that the check builds.
    """
    pairs = list(itertools.combinations([*same, other], 2))

    def open_oracle(**stores: Any) -> Oracle:
        return Oracle(provider, **{"cache": False, "replay": False, **stores, **oracle_options})

    def measure(oracle: Oracle) -> list[float]:
        return [oracle.compare(a, b) for a, b in pairs]

    with tempfile.TemporaryDirectory() as folder:
        cache, recording = Path(folder, "cache"), Path(folder, "recording.jsonl")
        with open_oracle(cache=cache, record=recording) as first:
            distances = measure(first)
        _require(distances[0] < min(distances[1:]), f"one person isn't nearest: {distances}")
        if limits := first.provider.thresholds:
            in_order = 0 < limits.duplicate <= limits.same_person <= limits.max_same_person
            _require(
                in_order and limits.duplicate <= limits.max_duplicate, "thresholds out of order"
            )

        with open_oracle() as fresh, ThreadPoolExecutor(fresh.provider.concurrency) as threads:
            again = threads.map(lambda pair: fresh.compare(*reversed(pair)), pairs)
            agree = all(
                math.isclose(*two, abs_tol=1e-4) for two in zip(again, distances, strict=True)
            )
            _require(agree, "the same pairs gave other distances the second time")
            fingerprint = fresh.provider.fingerprint()
            _require(fingerprint == first.provider.fingerprint(), "the fingerprint isn't stable")
            if faceless is not None:
                _require(_finds_no_face(fresh, same[0], faceless), "no face must raise NoFace")

        with open_oracle(cache=cache, max_calls=0 if fingerprint else None) as warm:
            _require(measure(warm) == distances, "the cache gave other distances")
        with open_oracle(replay=recording) as replayed:
            _require(measure(replayed) == distances, "the recording gave other distances")


def _finds_no_face(oracle: Oracle, face: Any, faceless: Any) -> bool:
    try:
        oracle.compare(face, faceless)
    except NoFace as error:
        return len(error.faces) <= 1
    return False


def _require(holds: bool, fault: str) -> None:
    if not holds:
        raise AssertionError(fault)
