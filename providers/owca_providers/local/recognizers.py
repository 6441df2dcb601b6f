"""The face recognisers SFace and ArcFace."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

import numpy as np

from owca_plugin import Embedder, Face, Option, Thresholds
from owca_plugin.face import Floats
from owca_providers.local.engine import Network, to_planes
from owca_providers.local.weights import ARCFACE, SFACE, file_hash

_MOBILEFACENET = "87a470ccad92266f5cb1271f9076232df508e64d55f4daff1348c7540780d29e"
_SFACE_INT8 = "487a139eb85ccd5ff30aef7d0add7f12d2bb7abb90c5f08a7f481b452a660e00"
_SHORTEST_VECTOR = 6


def _model_file(name: str) -> Path:
    path = Path(name).expanduser().resolve()
    if not path.is_file():
        raise ValueError("there is no such file")
    return path


class Recognizer(Network, Embedder):
    free = True
    reads_tables = False
    options: ClassVar[Mapping[str, Option]] = {
        **Network.options,
        # The file's hash goes into the fingerprint in place of its path.
        "recognizer": Option(_model_file, None, "another ONNX file", changes_answers=False),
    }
    measured_weights: ClassVar[tuple[str, ...]]
    """Hashes of the files that the default thresholds belong to."""
    pixel_centre: ClassVar[float]
    pixel_scale: ClassVar[float]

    def version(self) -> str:
        return self._hash() + ("/integers" if self.integers else "")

    def _hash(self) -> str:
        own = self.settings["recognizer"]
        return file_hash(own) if own else super().version()

    def check(self) -> None:
        if not self.settings["recognizer"]:
            super().check()

    @functools.cached_property
    def path(self) -> Path:
        return self.settings["recognizer"] or self.weights.fetch(self.models)

    def caveat(self) -> str | None:
        return None if self._is_measured else "was measured on other weights"

    def trusts(self, vector: Floats) -> bool:
        """The measured weights give short vectors to poor faces, and those all look alike."""
        return not self._is_measured or float(np.linalg.norm(vector)) >= _SHORTEST_VECTOR

    @functools.cached_property
    def _is_measured(self) -> bool:
        return self._hash() in self.measured_weights

    def embed(self, face: Face) -> Floats:
        planes = to_planes(face.cutout().aligned())
        return self.run((planes - self.pixel_centre) / self.pixel_scale)[0].ravel()


class SFace(Recognizer):
    """SFace with YuNet, on this machine. Free for commercial use."""

    name = "sface"
    weights = SFACE
    thresholds = Thresholds(0.12, 0.275, max_duplicate=0.24, max_same_person=0.35)
    measured_weights = (_SFACE_INT8, SFACE.sha256)
    pixel_centre, pixel_scale = 0.0, 1.0

    @property
    def integers(self) -> bool:
        """A third faster on a CPU, at a cosine of 0.998 to the exact vector."""
        return self._is_measured and self.settings["device"] == "cpu"


class ArcFace(Recognizer):
    """ArcFace with SCRFD, on this machine. For non-commercial research only."""

    name = "arcface"
    weights = ARCFACE
    detector = "scrfd"
    thresholds = Thresholds(0.16, 0.28, max_duplicate=0.24, max_same_person=0.35)
    measured_weights = (_MOBILEFACENET,)
    pixel_centre, pixel_scale = 127.5, 127.5
