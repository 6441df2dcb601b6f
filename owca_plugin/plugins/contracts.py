"""The base classes of providers and detectors."""

from __future__ import annotations

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import ArrayLike

from owca_plugin.errors import UsageError
from owca_plugin.face import Face, Floats, digest
from owca_plugin.thresholds import Thresholds

_YES, _NO = ("true", "yes", "on", "1"), ("false", "no", "off", "0")


@dataclass(frozen=True)
class Option:
    """One `-o KEY=VALUE` setting. `parse` raises ValueError for a value that it won't take.

    With `bool` as `parse`, it takes true or false, yes or no, on or off, and 1 or 0.
    """

    parse: Callable[[Any], Any]
    default: Any
    help: str
    changes_answers: bool = True
    secret: bool = False
    """True for a key. It is kept out of labels, fingerprints and messages, and so it must not
    change the answers."""

    @property
    def is_in_fingerprint(self) -> bool:
        return self.changes_answers and not self.secret


class Secret(str):
    """Text that a debugger, a traceback's variables or a printed dict doesn't show."""

    def __repr__(self) -> str:
        return "'***'"


def _boolean(value: Any) -> bool:
    """`bool` itself would take the text "false" for true."""
    word = str(value).strip().lower()
    if word not in (*_YES, *_NO):
        raise ValueError("it must be true or false")
    return word in _YES


def positive(value: Any) -> float:
    number = float(value)
    if not 0 < number < math.inf:
        raise ValueError("it must be a number above 0")
    return number


class Component(ABC):
    """A named, configurable part. Building one is cheap and needs no key, model or network."""

    name: str
    options: ClassVar[Mapping[str, Option]] = {}

    def __init__(self, options: Mapping[str, Any] | None = None, models: Path | None = None):
        self.models = models
        self.settings = {key: option.default for key, option in self.all_options().items()}
        for key, value in (options or {}).items():
            self.settings[key] = self._parse(key, value)

    @classmethod
    def all_options(cls) -> Mapping[str, Option]:
        return cls.options

    def version(self) -> str | None:
        """What else decides the answers, such as a model's hash. None keeps them off the disk."""
        return ""

    def check(self) -> None:  # noqa: B027
        """Raise `NotReady`, saying what to do, if a key, model or package is missing."""

    def prepare(self) -> None:
        """Get ready to answer, downloading what is needed. Called before the first miss."""
        self.check()

    @property
    def label(self) -> str:
        """The name, with each option that changes answers and isn't at its default."""
        changed = [
            f"{key}={self.settings[key]}"
            for key, option in sorted(self.all_options().items())
            if option.is_in_fingerprint and self.settings[key] != option.default
        ]
        return " ".join([self.name, *changed])

    def fingerprint(self) -> str | None:
        """Equal fingerprints promise equal answers."""
        version = self.version()
        if version is None:
            return None
        options = self.all_options()
        settings = {k: v for k, v in self.settings.items() if options[k].is_in_fingerprint}
        described = json.dumps([version, settings], sort_keys=True, default=str)
        return f"{self.name}-{digest(described.encode())[:16]}"

    def redacted(self, text: str) -> str:
        """The text without any of this component's keys."""
        for secret in sorted(filter(None, self._secrets()), key=len, reverse=True):
            text = text.replace(secret, "***")
        return text

    def _secrets(self) -> list[str]:
        return [value for value in self.settings.values() if isinstance(value, Secret)]

    def _parse(self, key: str, value: Any) -> Any:
        options = self.all_options()
        if key not in options:
            known = ", ".join(options) or "none"
            raise UsageError(f"{self.name} has no option {key!r}; its options: {known}")
        option = options[key]
        try:
            parsed = (_boolean if option.parse is bool else option.parse)(value)
        except (TypeError, ValueError) as error:
            if option.secret:  # the parser's own words may quote the value
                raise UsageError(
                    f"{self.name} can't take this {key}: it is empty or malformed"
                ) from None
            raise UsageError(f"{self.name} can't take {key}={value}: {error}") from None
        return Secret(parsed) if option.secret and isinstance(parsed, str) else parsed


_PAID_OPTIONS = {
    "qps": Option(positive, None, "most requests a second", changes_answers=False),
    "price": Option(positive, None, "cost of one call, for estimates", changes_answers=False),
    "patience": Option(positive, 300.0, "seconds to keep retrying", changes_answers=False),
}


class Provider(Component):
    """A source of distances. Subclass `Comparer` or `Embedder`."""

    free: ClassVar[bool] = False
    """A free provider is never capped or paced, and `owca cache clear` drops its answers."""
    reads_pixels: ClassVar[bool] = True
    reads_tables: ClassVar[bool] = True
    thresholds: Thresholds | None = None
    max_distance: float = 1.0
    detector: str = "yunet"
    """The detector to use unless the user names one."""
    concurrency: int = 1
    """The most calls that it gets at once, over all the threads of a process. Raise it only if
    calls share no state. For a paid provider, the user's `concurrency` takes its place."""
    run_concurrency: int | None = None
    """How many of those calls one job makes at once, unless the user says. None means all."""

    @classmethod
    def all_options(cls) -> Mapping[str, Option]:
        return cls.options if cls.free else {**cls.options, **_PAID_OPTIONS}

    def caveat(self) -> str | None:
        """Why the default thresholds may not fit, if they may not."""
        return None

    def convert(self, threshold: float) -> str:
        """How to bring a threshold from another tool to this provider's scale."""
        return ""


class Comparer(Provider):
    """A provider that scores a pair."""

    model: str | None = None
    """For a service that can change its model, the one that its latest reply named. Stored
    answers from any other model aren't used."""

    @abstractmethod
    def compare(self, a: Face, b: Face) -> float:
        """The distance, from at most one request: the oracle counts, paces and retries.

        Raise `TryAgain` or `Throttled` to be retried, and `NoFace` for a picture with no face.
        """

    @property
    def faces_per_call(self) -> int:
        """How many faces one call can compare with one other. Above 1, write `compare_many`."""
        return 1

    def compare_many(self, face: Face, others: Sequence[Face]) -> Sequence[float | None]:
        """The distance from `face` to each of `others`, from at most one request.

        Give None for a face that got no score, and the oracle asks for that pair alone.
        """
        raise NotImplementedError

    def look_up_model(self) -> str | None:
        """The service's `model`, if asking is free. Called before a stored answer is used."""
        return None

    def must_upload(self, face: Face) -> bool:
        """True if the next `compare` uploads this face for later ones, which then wait for it."""
        return False


class Embedder(Provider):
    """A provider that turns a face into a vector."""

    metric: ClassVar[Literal["cosine", "euclidean"]] = "cosine"
    """`cosine` gives (1 - cosine) / 2."""
    stored: ClassVar[bool] = True
    """False if a vector is quicker to make than to look up."""
    rows_are_vectors: ClassVar[bool] = False
    """True if a table's row is taken as it is, so that there is nothing to compute or count."""

    @abstractmethod
    def embed(self, face: Face) -> ArrayLike:
        """The face's vector, of any length that is the same for all faces."""

    def embed_all(self, faces: Sequence[Face]) -> Floats:
        """A row for each face. It is used in place of `embed` if `rows_are_vectors`."""
        return np.array([self.embed(face) for face in faces], dtype=float)

    def trusts(self, vector: Floats) -> bool:
        """False if the vector shows that its face is too poor to match on."""
        return True

    def convert(self, threshold: float) -> str:
        return (
            f"Distances here are (1 - cosine) / 2, so {threshold:g} is cosine "
            f"{1 - 2 * threshold:.2g}. A cosine distance of {threshold:g} (Immich, deepface) is "
            f"{threshold / 2:g} here, and a cosine similarity of {threshold:g} is "
            f"{(1 - threshold) / 2:g}"
        )
