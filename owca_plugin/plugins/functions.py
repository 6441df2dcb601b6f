"""Plain functions as providers: `(a, b) -> distance`, or `crop -> vector`."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeVar

import numpy as np

from owca_plugin.errors import NoFace, ProviderError, UsageError
from owca_plugin.face import Face
from owca_plugin.plugins.contracts import Comparer, Embedder, Provider
from owca_plugin.threads import awaited

F = TypeVar("F", bound=Callable[..., Any])

_FACES_PER_CALL = "owca_faces_per_call"
_COROUTINES_AT_ONCE = 16


def compares_many(*, faces_per_call: int) -> Callable[[F], F]:
    """Mark a function `(face, others) -> distances`, which compares many faces in one call.

    It returns a distance for each of `others`, or None for one in which it found no face.

    >>> from owca_plugin import Oracle
    >>> @compares_many(faces_per_call=50)
    ... def gaps(face, others):
    ...     return [abs(face - other).sum() for other in others]
    >>> Oracle(gaps, cache=False).compare([1, 2], [2, 4])
    3.0
    """
    if not isinstance(faces_per_call, int) or faces_per_call < 1:
        raise UsageError(f"faces_per_call must be a whole number, 1 or more, not {faces_per_call}")

    def mark(function: F) -> F:
        if not _takes(function, 2):
            raise UsageError("a function that compares many takes a face, and a list of others")
        setattr(function, _FACES_PER_CALL, faces_per_call)
        return function

    return mark


class _Function(Provider):
    function: ClassVar[Callable[..., Any]]
    given_fingerprint: ClassVar[str | None]

    @property
    def label(self) -> str:
        """A recording goes by this, and all lambdas share one name."""
        return f"{self.name} {self.given_fingerprint or ''}".strip()

    def version(self) -> str | None:
        return self.given_fingerprint

    def _call(self, *faces: Any) -> Any:
        returned = type(self).function(*faces)
        return awaited(returned) if inspect.isawaitable(returned) else returned

    def __reduce__(self) -> tuple[Any, ...]:
        """The class was made on the fly, so another process has to make it again."""
        parts = type(self).function, self.name, self.given_fingerprint, self.free
        return _new_provider, parts, vars(self)


class _Embedding(_Function, Embedder):
    def embed(self, face: Face) -> Any:
        return self._call(face.cutout().aligned() if face.vector is None else face.vector)


class _Pair(_Function, Comparer):
    max_distance = math.inf

    def compare(self, a: Face, b: Face) -> Any:
        return self._call(_portrait(a), _portrait(b))


class _Many(_Pair):
    @property
    def faces_per_call(self) -> int:
        return int(getattr(type(self).function, _FACES_PER_CALL))

    def compare(self, a: Face, b: Face) -> Any:
        distances = list(self.compare_many(a, [b]))
        if len(distances) != 1:
            raise ProviderError(f"{self.name} gave {len(distances)} distances for one face")
        if distances[0] is None:
            raise NoFace
        return distances[0]

    def compare_many(self, face: Face, others: Sequence[Face]) -> Any:
        return self._call(_portrait(face), [_portrait(other) for other in others])


def provider_class(
    function: Callable[..., Any],
    *,
    name: str | None = None,
    fingerprint: str | None = None,
    free: bool = False,
) -> type[Provider]:
    """Wrap a function. It gets a table's rows as they are, and pictures as RGB arrays."""
    members = {
        "__doc__": function.__doc__,
        "name": name or getattr(function, "__name__", type(function).__name__),
        "free": free,
        "function": staticmethod(function),
        "given_fingerprint": fingerprint,
    }
    if inspect.iscoroutinefunction(function):  # coroutines are written to overlap
        members |= {"concurrency": _COROUTINES_AT_ONCE, "run_concurrency": 1}
    return type("Function", (_kind_of(function),), members)


def _kind_of(function: Callable[..., Any]) -> type:
    if isinstance(getattr(function, _FACES_PER_CALL, None), int):
        return _Many
    if _takes(function, 1):
        return _Embedding
    if _takes(function, 2):
        return _Pair
    raise UsageError("a function as a provider takes two faces, or one face to embed")


def _new_provider(
    function: Callable[..., Any], name: str, fingerprint: str | None, free: bool
) -> Provider:
    return provider_class(function, name=name, fingerprint=fingerprint, free=free)()


def _takes(function: Callable[..., Any], count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    return True


def _portrait(face: Face) -> Any:
    return np.asarray(face.cutout().portrait()) if face.vector is None else face.vector
