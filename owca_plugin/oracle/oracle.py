"""`Oracle`: one provider with its detector, guide, stores and caps."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self
from weakref import WeakSet

from owca_plugin.errors import UsageError, require_at_least
from owca_plugin.face import Embedding, Face, Floats, Retention
from owca_plugin.files import PathLike
from owca_plugin.inputs.reader import Reader
from owca_plugin.oracle.caps import Caps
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
    is_plain_function,
)
from owca_plugin.oracle.parts import ProviderLike as ProviderLike
from owca_plugin.oracle.requests import distance_or_error
from owca_plugin.oracle.stores.stores import Stores
from owca_plugin.plugins.contracts import Embedder, Secret
from owca_plugin.plugins.detection import Detector
from owca_plugin.plugins.registry import registry
from owca_plugin.run import Run
from owca_plugin.threads import in_thread

live_oracles: WeakSet[Oracle] = WeakSet()
"""Every oracle of this process that is still in use, without those for accounts."""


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
        cache: A folder, a postgresql:// address, or False for none. The default is `OWCA_CACHE`,
            or else the user's data folder.
        record, replay: A recording to write or to answer from. Unless one is given, or is
            False, `OWCA_RECORD` and `OWCA_REPLAY` say.
        models: A folder of model files. Also `OWCA_MODELS`; without either they are downloaded.
        max_calls: The most attempts for this oracle. Only this process can spend them.
        monthly_calls: The most attempts in the UTC month, over all processes that share the cache.
        agreement: Take the guide's sure matches on trust, once the provider's answers prove that
            it would confirm this share of all matches. Without it, every match is paid for.
        concurrency: The most calls at once, over all threads. The default is what the provider
            declares: 1 for a plain function.
        fingerprint: For a plain function, a text that changes whenever its answers would. With
            one, its answers are cached.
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
        agreement: float | None = None,
        concurrency: int | None = None,
        fingerprint: str | None = None,
    ) -> None:
        require_at_least(1, concurrency=concurrency)
        if agreement is not None and not (isinstance(agreement, float) and 0.5 <= agreement < 1):
            raise UsageError(
                f"`agreement` is a share from 0.5 to below 1, such as 0.99, not {agreement!r}"
            )
        self.agreement = agreement
        models = models or os.environ.get("OWCA_MODELS")
        models = Path(models).expanduser().absolute() if models else None
        self.provider = build_provider(provider, options, models, fingerprint=fingerprint)
        self.detector = build_detector(detector, self.provider, models)
        guides = build_guides(guide, self.provider, self.detector, models)
        self.stores = Stores(cache, record, replay)
        # Functions that have one name are told apart by their fingerprints.
        variant = (fingerprint or "") if is_plain_function(provider) else None
        self.caps = Caps(self.provider.name, self.stores, max_calls, monthly_calls, variant)
        self.distances = DistanceOracle(self.provider, guides, self.stores, self.caps, concurrency)
        self.ledger = self.distances.ledger
        """Everything that this oracle has been asked."""
        self._detects_for_compare = detector is not None or isinstance(self.provider, Embedder)
        # As a `Secret`, a key stays out of the repr of `_rebuild`.
        secrets = {k: v for k, v in self.provider.settings.items() if isinstance(v, Secret)}
        self._rebuild = partial(
            Oracle,
            provider,
            options=options and {**options, **secrets},
            detector=detector,
            guide=guide,
            models=models,
            max_calls=max_calls,
            monthly_calls=monthly_calls,
            agreement=agreement,
            concurrency=concurrency,
            fingerprint=fingerprint,
            **self.stores.settings,
        )
        self._account_of: tuple[Oracle, str, int | None] | None = None
        live_oracles.add(self)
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

    def for_account(self, name: str, *, monthly_calls: int | None = None) -> Oracle:
        """An oracle for one customer, with a monthly count and cap of its own under this one's.

        It is cheap enough to make for each request. It shares this oracle's models, limits and
        cache, so an answer is paid for by the first account that asks for it.
        """
        account = object.__new__(type(self))
        vars(account).update(vars(self))
        account.caps = self.caps.for_account(name, monthly_calls)
        account.distances = self.distances.for_account(account.caps)
        account.ledger, account._account_of = account.distances.ledger, (self, name, monthly_calls)
        return account

    @property
    def account(self) -> str | None:
        """The name that was given to `for_account`, if this oracle came from there."""
        return self.caps.account

    def spent(self) -> int:
        """The requests of this UTC month, retries included, over all who share the cache.

        For an account, they are its own. Otherwise they are the provider's, of all accounts.
        """
        return self.caps.spent()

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
        """Write the recording, and let go of threads and files. An account has none of its own."""
        if self._account_of:
            return self.stores.flush()
        self.distances.close()
        self.stores.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        if self._account_of:
            return _account_for_a_worker, self._account_of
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
    oracle.caps.counted_by = None  # the original holds the count of `max_calls`
    return oracle


def _account_for_a_worker(oracle: Oracle, name: str, monthly_calls: int | None) -> Oracle:
    return oracle.for_account(name, monthly_calls=monthly_calls)
