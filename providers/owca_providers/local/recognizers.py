"""The face recognisers SFace and ArcFace."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

import numpy as np

from owca_plugin import Embedder, Face, Option, Thresholds
from owca_plugin.face import Floats
from owca_providers.local.engine import Network, to_planes
from owca_providers.local.scaling import AROUND_ZERO, AS_BYTES, Scaling, scaling_of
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
    """A network that turns an aligned 112x112 face into a vector."""

    free = True
    reads_tables = False
    options: ClassVar[Mapping[str, Option]] = {
        **Network.options,
        # The file's hash goes into the fingerprint in place of its path.
        "recognizer": Option(_model_file, None, "another ONNX file", changes_answers=False),
    }
    measured_weights: ClassVar[tuple[str, ...]]
    """Hashes of the files that the default thresholds belong to."""
    published_scaling: ClassVar[Scaling]
    _scaling: Scaling | None = None
    _sha256: str | None = None

    def version(self) -> str:
        if not self._is_known:
            return f"{self._hash()}/own scaling"
        return self._hash() + ("/integers" if self.integers else "")

    def _hash(self) -> str:
        if self._sha256 is None:
            own = self.settings["recognizer"]
            self._sha256 = file_hash(own) if own else super().version()
        return self._sha256

    def check(self) -> None:
        if not self.settings["recognizer"]:
            super().check()

    def prepare(self) -> None:
        super().prepare()
        self._pixel_scaling()

    def fetch(self) -> Path:
        return self.settings["recognizer"] or super().fetch()

    def caveat(self) -> str | None:
        return None if self._is_measured else "was measured on other weights"

    def trusts(self, vector: Floats) -> bool:
        """The measured weights give short vectors to poor faces, and those all look alike."""
        return not self._is_measured or float(np.linalg.norm(vector)) >= _SHORTEST_VECTOR

    @property
    def _is_measured(self) -> bool:
        return self._hash() in self.measured_weights

    @property
    def _is_known(self) -> bool:
        return self._is_measured or self._hash() == self.weights.sha256

    def embed(self, face: Face) -> Floats:
        centre, spread = self._pixel_scaling()
        return self.run((to_planes(face.cutout().aligned()) - centre) / spread)[0].ravel()

    def _pixel_scaling(self) -> Scaling:
        if self._scaling is None:
            self._scaling = self.published_scaling if self._is_known else scaling_of(self.fetch())
        return self._scaling


class SFace(Recognizer):
    """SFace with YuNet, on this machine. Free for commercial use."""

    name = "sface"
    weights = SFACE
    thresholds = Thresholds(0.12, 0.275, max_duplicate=0.24, max_same_person=0.35)
    measured_weights = (_SFACE_INT8, SFACE.sha256)
    published_scaling = AS_BYTES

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
    published_scaling = AROUND_ZERO
