"""The oracle: one provider, with its detector, guide, stores, budget and ledger."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias
from weakref import WeakSet

from owca_plugin.errors import FaceGone, InputError, NoFace, UsageError, require_at_least
from owca_plugin.face import Face
from owca_plugin.files import PathLike
from owca_plugin.inputs.analysis import WholePicture
from owca_plugin.inputs.reader import Reader, unopened_face
from owca_plugin.oracle.block import DEFAULT_BLOCK_SIZE, Block, Question, eq5_bound
from owca_plugin.oracle.budget import Budget
from owca_plugin.oracle.caller import Caller
from owca_plugin.oracle.guide import Guide
from owca_plugin.oracle.ledger import Ledger
from owca_plugin.oracle.pairs import Pairs
from owca_plugin.oracle.thresholds import Purpose, choose_threshold
from owca_plugin.oracle.vectors import Vectors
from owca_plugin.plugins.contracts import Comparer, Component, Detector, Embedder, Provider
from owca_plugin.plugins.functions import provider_class
from owca_plugin.plugins.registry import registry
from owca_plugin.stores.cache import default_folder
from owca_plugin.stores.stores import Stores

ProviderLike: TypeAlias = str | Provider | type[Provider] | Callable[..., Any]

DEFAULT_PROVIDER = DEFAULT_GUIDE = "sface"

following_the_environment: WeakSet[Oracle] = WeakSet()
"""The live oracles that left recording and replay to `OWCA_RECORD` and `OWCA_REPLAY`."""


class Oracle:
    """Answers "how far apart are these two faces?", paying once for each answer. Thread-safe.

    >>> Oracle(lambda a, b: abs(a - b).sum(), cache=False).compare([1, 2], [2, 4])
    3.0

    Args:
        provider: A name from `owca providers`, a `Provider`, or a plain function:
            `(a, b) -> distance` or `crop -> vector`.
        options: The provider's options, as `-o KEY=VALUE` gives them.
        detector: A name, a `Detector`, or "none" to take each picture as one face.
        guide: What ranks candidates for a provider that isn't free: a free embedding provider,
            or "none". The default is "sface".
        cache: A folder, or False for none. The default is `OWCA_CACHE` or the user's data folder.
        record, replay: A recording to write or to answer from. Unless one is given, or is
            False, `OWCA_RECORD` and `OWCA_REPLAY` say.
        models: A folder of model files. Also `OWCA_MODELS`; without either they are downloaded.
        max_calls, monthly_calls: Caps on attempts, for this oracle and for the UTC month.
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
        self._models = _path(models, "OWCA_MODELS")
        self.provider = self._build_provider(provider, options, fingerprint=fingerprint)
        self.detector = self._build_detector(detector)
        self._detects_for_compare = detector is not None or isinstance(self.provider, Embedder)
        self._guide_provider = self._build_guide(guide)
        if record is None and replay is None:
            following_the_environment.add(self)
            record, replay = _path(None, "OWCA_RECORD"), _path(None, "OWCA_REPLAY")
        folder = default_folder() if cache is None or cache is True else _path(cache)
        stores = Stores(folder, _path(record), _path(replay))
        self.ledger = Ledger()
        """Everything that this oracle has been asked."""
        self.budget = Budget(self.provider.name, stores, max_calls, monthly_calls)
        paying = None if self.provider.free else self.budget
        self._caller = Caller(self.provider, paying, concurrency or self.provider.concurrency)
        self._connect(stores)
        registry().notify("owca_oracle_opened", oracle=self)

    def _connect(self, stores: Stores) -> None:
        self.stores = stores
        self._source: Pairs | Vectors
        self._own_guide = self._guide = None
        vars(self).pop("_pixel_guide", None)  # it was made for the stores before these
        own, guides = [], []  # the free embeddings that are made while a picture is decoded
        if isinstance(self.provider, Embedder):
            self._source = Vectors(self.provider, stores, self._caller, recorded=True)
            self._own_guide = Guide(self._source, stores, exact=True)
            own = [self._source.embeddings] if self.provider.free else []
        else:
            assert isinstance(self.provider, Comparer)
            self._source = Pairs(self.provider, stores, self._caller)
        if self._guide_provider:
            vectors = self._guide_vectors(self._guide_provider)
            self._guide = Guide(vectors, stores, exact=False)
            guides = [] if stores.replay else [vectors.embeddings]
        self.reader = Reader(self.provider, self.detector, own + guides, stores)
        self._compare_reader = Reader(self.provider, self.detector, own, stores)

    @contextmanager
    def rewired(self, *, record: Path | None, replay: Path | None) -> Iterator[None]:
        """Record or replay for a while, with a new ledger: for a test that meets an old oracle."""
        before = dict(vars(self))
        self.ledger = Ledger()
        self._connect(
            Stores(self.stores.cache.folder if self.stores.cache else None, record, replay)
        )
        try:
            yield
        finally:
            self.stores.close()
            self.__dict__ = before

    def off_the_disk(self) -> Oracle:
        """This oracle with the same caps and ledger, but with no cache or recording."""
        twin = copy.copy(self)
        twin._connect(Stores())
        return twin

    def compare(self, a: Any, b: Any) -> float:
        """The distance between two faces, or between the largest faces of two pictures.

        Pictures go whole to a provider that scores pairs, unless a detector was named.

        Raises:
            NoFace: A picture shows no face.
            BudgetSpent: The answer isn't stored, and a cap allows no call.
        """
        read = self._compare_reader.largest_face if self._detects_for_compare else self._whole
        first, second = read(a, "the first picture"), read(b, "the second picture")
        self.ledger.add(asked=1)
        try:
            return self._source.distance(first, second, self.ledger)
        except FaceGone as error:
            raise InputError(f"{error.faces[0].id}: {error}") from None
        except NoFace as error:
            names = " or ".join(face.id for face in error.faces)
            raise NoFace(f"{error}: {names}", faces=error.faces) from None

    def block(
        self, faces: Sequence[Face], size: int = DEFAULT_BLOCK_SIZE, *, slots: int | None = None
    ) -> Block:
        """Open a block under Eq. 5. `slots` is its length, if it counts tracks and not faces."""
        require_at_least(2, block_size=size)
        slots = len(faces) if slots is None else slots
        if slots > size:
            raise UsageError(f"a block of size {size} can't hold {slots} faces")
        block = Block(faces, Ledger(parent=self.ledger), self.measure)
        block.ledger.add(faces=slots, bound=eq5_bound(slots, size))
        if isinstance(self._source, Vectors) and self._source.is_direct:
            block.ledger.add(calls=len(faces))
        elif self.provider.free and self._own_guide:
            self._own_guide.admit(block)
        return block

    def measure(self, questions: Sequence[Question]) -> list[list[float]]:
        """One round for each of several blocks, as one batch."""
        for block, pairs in questions:
            block.charge(len(pairs))
        return self._source.measure(questions)

    def guide_for(self, face: Face) -> Guide | None:
        """The guide that can rank faces like this one."""
        ranks_rows = self._guide_provider and self._guide_provider.reads_tables
        is_ranked = face.landmarks or (face.vector is not None and ranks_rows)
        return self._guide if self._guide and is_ranked else self._own_guide

    def free_guide_for(self, face: Face) -> Guide:
        """A guide that costs nothing, for a picture's face: raw pixels, if there is no better."""
        guide = self.guide_for(face)
        return guide if guide and (self.provider.free or not guide.exact) else self._pixel_guide

    def is_poor(self, face: Face) -> bool:
        """Whether a block's face can't be trusted, by its pixels or a free provider's vector."""
        if face.poor or face.vector is not None or not self.provider.free:
            return face.poor
        return isinstance(self._source, Vectors) and not self._source.trusts(face)

    def threshold(self, purpose: Purpose, given: float | None = None) -> float:
        return choose_threshold(self.provider, purpose, given)

    def close(self) -> None:
        """Write the recording, and let go of threads and files."""
        self._caller.close()
        self.stores.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    @cached_property
    def _pixel_guide(self) -> Guide:
        pixels = self._build_provider("pixels", None)
        assert isinstance(pixels, Embedder)
        return Guide(self._guide_vectors(pixels), self.stores, exact=False)

    def _guide_vectors(self, guide: Embedder) -> Vectors:
        return Vectors(guide, self.stores, Caller(guide, None, 1), recorded=False)

    def _whole(self, picture: Any, name: str) -> Face:
        return unopened_face(picture, name, self.provider)

    def _build_provider(
        self, wanted: ProviderLike, options: Mapping[str, Any] | None, **function_settings: Any
    ) -> Provider:
        if isinstance(wanted, Provider):
            if options:
                raise UsageError("give options to the provider's own constructor")
            return wanted
        if isinstance(wanted, str):
            wanted = registry().provider(wanted)
        elif not callable(wanted):
            raise UsageError(f"a {type(wanted).__name__} can't be a provider")
        elif not (isinstance(wanted, type) and issubclass(wanted, Provider)):
            wanted = provider_class(wanted, **function_settings)
        return wanted(options, self._models)

    def _build_detector(self, wanted: str | Detector | None) -> Detector:
        if isinstance(wanted, Detector):
            return wanted
        name = wanted or self.provider.detector
        detector = WholePicture if name == WholePicture.name else registry().detector(name)
        return detector(self._shared_options(detector), self._models)

    def _build_guide(self, wanted: ProviderLike | None) -> Embedder | None:
        if wanted == "none" or (wanted is None and self.provider.free):
            return None
        guide = self._build_provider(wanted or DEFAULT_GUIDE, None, free=True)
        if not (isinstance(guide, Embedder) and guide.free):
            raise UsageError(f"a guide must be a free embedding provider, and {guide.name} is not")
        is_own_guide = isinstance(self.provider, Embedder) and self.provider.free
        is_blind = isinstance(self.detector, WholePicture) and not guide.reads_tables
        return None if is_own_guide or is_blind else guide

    def _shared_options(self, component: type[Component]) -> dict[str, Any]:
        """The detector runs on the provider's device."""
        shared = {"device"} & self.provider.settings.keys() & component.options.keys()
        return {key: self.provider.settings[key] for key in shared}


def as_oracle(oracle: Oracle | ProviderLike | None) -> Oracle:
    return oracle if isinstance(oracle, Oracle) else Oracle(oracle or DEFAULT_PROVIDER)


def _path(given: PathLike | Literal[False] | None, variable: str = "") -> Path | None:
    name = given or os.environ.get(variable)
    return Path(name).expanduser().absolute() if name else None
