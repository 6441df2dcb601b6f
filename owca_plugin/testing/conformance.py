"""A check that any provider's author can run."""

from __future__ import annotations

import itertools
import tempfile
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_random_exponential

from owca_plugin.errors import NoFace, OwcaError, ProviderError, TryAgain
from owca_plugin.face import Face, Floats
from owca_plugin.files import PathLike
from owca_plugin.oracle.oracle import Oracle, ProviderLike
from owca_plugin.plugins.answers import checked_distance, checked_distances, checked_embedding
from owca_plugin.plugins.contracts import Comparer, Embedder, Provider
from owca_plugin.plugins.detection import Detector
from owca_plugin.thresholds import Thresholds

Call: TypeAlias = Callable[[], Any]

_LEEWAY = 0.25
"""A score may move with the order or the company of its faces, but not so far as to blur who is
who. This is a share of the gap between the person's distance and the stranger's."""
_MOST_THREADS = 4
_PAID_ROUNDS, _FREE_ROUNDS = 2, 20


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

    It makes about 25 calls to a paid provider.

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
        concurrency=1,
        fingerprint=fingerprint,
    )

    def measure(oracle: Oracle) -> list[float]:
        return [oracle.compare(a, b) for a, b in pairs]

    with tempfile.TemporaryDirectory() as folder:
        cache, recording = Path(folder, "cache"), Path(folder, "recording.jsonl")
        with open_oracle(cache=cache, record=recording) as first:
            distances = measure(first)
        _require(distances[0] < min(distances[1:]), f"one person isn't nearest: {distances}")
        _check_thresholds(first.provider.thresholds, stranger=min(distances[1:]))

        with open_oracle() as fresh:
            again = [fresh.compare(b, a) for a, b in pairs]
            _require(_agree(again, distances), "the pairs gave other distances the second time")
            stamp = fresh.provider.fingerprint()
            _require(stamp == first.provider.fingerprint(), "the fingerprint isn't stable")
            if faceless is not None:
                _require(_finds_no_face(fresh, same[0], faceless), "no face must raise NoFace")

        with open_oracle(cache=cache, max_calls=0 if stamp else None) as warm:
            _require(measure(warm) == distances, "the cache gave other distances")
        with open_oracle(replay=recording) as replayed:
            _require(measure(replayed) == distances, "the recording gave other distances")

    # The oracle puts a pair in one order, and remembers answers, so the rest goes round it.
    is_comparer = isinstance(first.provider, Comparer)
    with open_oracle(detector=detector or ("none" if is_comparer else None)) as oracle:
        items = [*same, other] if faceless is None else [*same, other, faceless]
        faces = [face for item in items if (face := _subject(oracle, item))]
        _check_calls(oracle.provider, faces, near=distances[0], far=distances[1])


def _check_thresholds(limits: Thresholds | None, *, stranger: float) -> None:
    if limits:
        in_order = 0 < limits.duplicate <= limits.same_person <= limits.max_same_person
        _require(in_order and limits.duplicate <= limits.max_duplicate, "thresholds out of order")
        _require(
            stranger > limits.same_person,
            f"the threshold {limits.same_person:g} matches the stranger, who is {stranger:g} away",
        )


def _check_calls(provider: Provider, faces: list[Face], *, near: float, far: float) -> None:
    provider.prepare()
    calls: list[Call]
    if isinstance(provider, Embedder):
        calls = [partial(_vector, provider, face) for face in faces[:3]]
    elif isinstance(provider, Comparer):
        pairs = list(itertools.combinations(faces[:3], 2))
        calls = [partial(checked_distance, provider, *p) for p in pairs + [p[::-1] for p in pairs]]
    alone = list(map(_answer, calls))
    if isinstance(provider, Comparer):
        for one_way, other_way in zip(alone[:3], alone[3:], strict=True):
            _require(
                abs(one_way - other_way) < _LEEWAY * (far - near),
                f"a pair's distance depends on its order: {one_way:g} and {other_way:g}",
            )
        if provider.faces_per_call > 1:
            _check_many(provider, faces, near=near, far=far)
            calls.insert(0, partial(checked_distances, provider, faces[0], faces[1:3]))
            alone.insert(0, _answer(calls[0]))
    if provider.concurrency > 1:
        _check_concurrency(provider, calls, alone)


def _check_concurrency(provider: Provider, calls: list[Call], alone: list[Any]) -> None:
    """Different calls that start at the same moment must give what each gave alone."""
    threads = min(provider.concurrency, _MOST_THREADS)
    start, fault = threading.Barrier(threads), f"with a concurrency of {provider.concurrency}"

    def check(index: int) -> str | None:
        start.wait()
        try:
            answer = _answer(calls[index])
        except OwcaError as error:
            return f"{fault}, a call failed that succeeds alone: {error}"
        return None if _agree(answer, alone[index]) else f"{fault}, the answers change"

    turns = itertools.cycle(range(len(calls)))
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(_FREE_ROUNDS if provider.free else _PAID_ROUNDS):
            for found in list(pool.map(check, itertools.islice(turns, threads))):
                _require(found is None, str(found))


@retry(
    retry=retry_if_exception_type(TryAgain),
    wait=wait_random_exponential(),
    stop=stop_after_attempt(6),
    reraise=True,
)
def _answer(call: Call) -> Any:
    return call()


def _vector(provider: Embedder, face: Face) -> Floats:
    return checked_embedding(provider, face).vector


def _agree(first: Any, second: Any) -> bool:
    """Whether two distances, or lists or vectors of them, are the same but for rounding."""
    a, b = np.asarray(first, float), np.asarray(second, float)
    return a.shape == b.shape and np.allclose(a, b, rtol=1e-4, atol=1e-4, equal_nan=True)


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
            distances = _answer(partial(checked_distances, provider, face, others))
        except (NoFace, ProviderError) as error:
            raise AssertionError(f"compare_many must answer for each face: {error}") from error
        for other, distance in zip(others, distances, strict=True):
            if other in faceless:
                _require(distance is None, "compare_many must give None where there is no face")
                continue
            _require(
                distance is not None and abs(distance - expected[other]) < _LEEWAY * (far - near),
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
