"""Plain functions as providers: `(a, b) -> distance`, or `crop -> vector`."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from owca_plugin.errors import UsageError
from owca_plugin.face import Face
from owca_plugin.plugins.contracts import Comparer, Embedder, Provider


def provider_class(
    function: Callable[..., Any],
    *,
    name: str | None = None,
    fingerprint: str | None = None,
    free: bool = False,
) -> type[Provider]:
    """Wrap a function. It gets a table's rows as they are, and pictures as RGB arrays."""

    def compare(_: Provider, a: Face, b: Face) -> Any:
        return function(_portrait(a), _portrait(b))

    def embed(_: Provider, face: Face) -> Any:
        return function(face.cutout().aligned() if face.vector is None else face.vector)

    members = {
        "__doc__": function.__doc__,
        "name": name or getattr(function, "__name__", type(function).__name__),
        "free": free,
        # A recording goes by this, and all lambdas share one name.
        "label": property(lambda self: f"{self.name} {fingerprint or ''}".strip()),
        "version": lambda _: fingerprint,
    }
    if _takes(function, 1):
        return type("Function", (Embedder,), {**members, "embed": embed})
    if _takes(function, 2):
        return type(
            "Function", (Comparer,), {**members, "compare": compare, "max_distance": math.inf}
        )
    raise UsageError("a function as a provider takes two faces, or one face to embed")


def _takes(function: Callable[..., Any], count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    return True


def _portrait(face: Face) -> Any:
    return np.asarray(face.cutout().portrait()) if face.vector is None else face.vector
