"""`Oracle`: one provider with its detector, guide, stores and caps."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self
from weakref import WeakSet

from owca_plugin.errors import require_at_least
from owca_plugin.face import Embedding, Face, Floats, Retention
from owca_plugin.files import PathLike
from owca_plugin.inputs.reader import Reader
from owca_plugin.oracle.caps import Budget
from owca_plugin.oracle.distance_oracle import DistanceOracle
from owca_plugin.oracle.eq5_bound import DEFAULT_BLOCK_SIZE
from owca_plugin.oracle.ledger import Ledger
from owca_plugin.oracle.open_block import OpenBlock
from owca_plugin.oracle.parts import (
    DEFAULT_PROVIDER,
    Purpose,
    build_detector,
    build_guides,
    build_provider,
    choose_threshold,
)
from owca_plugin.oracle.parts import ProviderLike as ProviderLike
from owca_plugin.oracle.requests import distance_or_error
from owca_plugin.oracle.stores.cache import default_folder
from owca_plugin.oracle.stores.stores import Stores
from owca_plugin.plugins.contracts import Embedder
from owca_plugin.plugins.detection import Detector
from owca_plugin.plugins.registry import registry
from owca_plugin.run import Run
from owca_plugin.threads import in_thread

following_the_environment: WeakSet[Oracle] = WeakSet()
"""The live oracles that left recording and replay to `OWCA_RECORD` and `OWCA_REPLAY`."""


class Oracle:
    """Answers "how far apart are these two faces?", and pays once for each answer.

    It is safe to share among threads and forked processes, and it can be pickled.

    >>> Oracle(lambda a, b: abs(a - b).sum(), cache=False).compare([1, 2], [2, 4])
    3.0

    Args:
        provider: A name from `owca providers`, a `Provider`, or a plain function:
            `(a, b) -> distance` or `crop -> vector`.
        options: The provider's options, as `-o KEY=VALUE` gives them.
        detector: A name, a `Detector`, or "none" to take each picture as one face.
        guide: The free embedding provider that ranks candidates, or "none" to rank nothing. By
            default a free provider guides itself, and "sface" guides a paid one.
        cache: A folder, or False for none. The default is `OWCA_CACHE` or the user's data folder.
        record, replay: A recording to write or to answer from. Unless one is given, or is
            False, `OWCA_RECORD` and `OWCA_REPLAY` say.
        models: A folder of model files. Also `OWCA_MODELS`; without either they are downloaded.
        max_calls: The most attempts for this oracle. Only this process can spend them.
        monthly_calls: The most attempts in the UTC month, over all processes that share the cache.
        concurrency: How many calls run at once.
        fingerprint: For a plain function, a text that changes whenever its answers would. With
            one, its answers are cached on disk.
    """

    def __init__(
        self,
        provider: ProviderLike = DEFAULT_PROVIDER,
        *,
        options: Mapping[str, Any] | None = None,
        detector: str | Detector | None = None,
        guide: ProviderLike | None = None,
        cache: PathLike | bool | None = None,
        record: PathLike | Literal[False] | None = None,
        replay: PathLike | Literal[False] | None = None,
        models: PathLike | None = None,
        max_calls: int | None = None,
        monthly_calls: int | None = None,
        concurrency: int | None = None,
        fingerprint: str | None = None,
    ) -> None:
        require_at_least(1, concurrency=concurrency)
        models = _path(models, "OWCA_MODELS")
        cache = default_folder() if cache is None or cache is True else _path(cache)
        self.provider = build_provider(provider, options, models, fingerprint=fingerprint)
        self.detector = build_detector(detector, self.provider, models)
        guides = build_guides(guide, self.provider, self.detector, models)
        if record is None and replay is None:
            following_the_environment.add(self)
            record, replay = _path(None, "OWCA_RECORD"), _path(None, "OWCA_REPLAY")
        self.stores = Stores(cache, _path(record), _path(replay))
        self.budget = Budget(self.provider.name, self.stores, max_calls, monthly_calls)
        self.distances = DistanceOracle(
            self.provider, guides, self.stores, self.budget, concurrency
        )
        self.ledger = self.distances.ledger
        """Everything that this oracle has been asked."""
        self._detects_for_compare = detector is not None or isinstance(self.provider, Embedder)
        self._rebuild = partial(
            Oracle,
            provider,
            options=options,
            detector=detector,
            guide=guide,
            cache=cache or False,
            record=_path(record) or False,
            replay=_path(replay) or False,
            models=models,
            max_calls=max_calls,
            monthly_calls=monthly_calls,
            concurrency=concurrency,
            fingerprint=fingerprint,
        )
        registry().notify("owca_oracle_opened", oracle=self)

    def compare(self, a: Any, b: Any) -> float:
        """The distance between two faces, or between the subjects of two pictures.

        Pictures go whole to a provider that scores pairs, unless a detector was named.

        Raises:
            NoFace: A picture shows no face.
            BudgetSpent: The answer isn't stored, and a cap allows no call.
        """
        first, second = self._face(a, "the first picture"), self._face(b, "the second picture")
        return distance_or_error(self.distances.distance(first, second))

    async def acompare(self, a: Any, b: Any) -> float:
        """As `compare`, for asyncio. It never blocks the event loop."""
        return await in_thread(partial(self.compare, a, b))

    def embed(self, picture: Any) -> Floats:
        """The provider's vector for a face, or for the subject of a picture. It isn't normalised.

        Raises:
            UsageError: The provider only compares pairs.
            NoFace, BudgetSpent: As for `compare`.
        """
        self.distances.embedder()
        (answer,) = self.distances.embeddings([self._face(picture, "the picture")], self.ledger)
        if not isinstance(answer, Embedding):
            raise answer.error()
        return answer.vector.copy()

    def block(self, faces: Iterable[Face], block_size: int = DEFAULT_BLOCK_SIZE) -> OpenBlock:
        """Open a block for an algorithm of your own, with Eq. 5's bound for these faces.

        >>> from owca_plugin import load_faces
        >>> oracle = Oracle("euclidean")
        >>> a, b = load_faces([[0, 0], [3, 4]], oracle)
        >>> with oracle.block([a, b]) as block:
        ...     block.compare(a, b), block.ledger.asked, block.ledger.bound
        (5.0, 1, 20)
        """
        return OpenBlock(Run(self, block_size, guided=False), faces)

    def with_provider(self, provider: ProviderLike) -> Oracle:
        """An oracle for a free provider of rows, which has this one's guide and counts in it."""
        other = Oracle(provider, guide=self._rebuild.keywords["guide"], cache=False, record=False)
        other.ledger.parent = self.ledger
        return other

    def threshold(self, purpose: Purpose, given: float | None = None) -> float:
        """The given threshold if it is safe for this provider, or else the provider's default."""
        return choose_threshold(self.provider, self.distances.thresholds, purpose, given)

    @property
    def reader(self) -> Reader:
        """Finds faces with this oracle's detector."""
        return self.new_reader(self.ledger)

    def new_reader(
        self, ledger: Ledger, *, guided: bool = True, retention: Retention = Retention.EVERYTHING
    ) -> Reader:
        """A reader that counts in `ledger`. With `guided`, it embeds for the guide as it goes."""
        embeddings = self.distances.free_embeddings(ledger, guided=guided)
        return Reader(self.provider, self.detector, self.stores, embeddings, retention)

    def new_ledger(self) -> Ledger:
        """A ledger for one part of the work. What is added to it reaches the oracle's too."""
        return Ledger(parent=self.ledger)

    def close(self) -> None:
        """Write the recording, and let go of threads and files."""
        self.distances.close()
        self.stores.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return _copy_for_a_worker, (self._rebuild,)

    def _face(self, picture: Any, name: str) -> Face:
        if isinstance(picture, Face):
            return picture
        if self._detects_for_compare:
            return self.new_reader(self.ledger, guided=False).subject(picture, name)
        return self.new_reader(self.ledger, guided=False).unopened(picture, name)


def as_oracle(oracle: Oracle | ProviderLike | None) -> Oracle:
    return oracle if isinstance(oracle, Oracle) else Oracle(oracle or DEFAULT_PROVIDER)


def _copy_for_a_worker(rebuild: partial[Oracle]) -> Oracle:
    oracle = rebuild()
    oracle.budget.counted_by = None  # the original holds the count of `max_calls`
    return oracle


def _path(given: PathLike | Literal[False] | None, variable: str = "") -> Path | None:
    name = given or os.environ.get(variable)
    return Path(name).expanduser().absolute() if name else None
