"""The one onnxruntime engine behind all local detectors and recognisers."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import platformdirs
from numpy.typing import NDArray

from owca_plugin import NotReady, Option
from owca_plugin.face import Floats
from owca_plugin.files import write_atomically
from owca_plugin.plugins.contracts import Component
from owca_providers.local.weights import Weights, file_hash

_DEVICES = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}
_REWRITE_VERSION = 1
_loading = threading.Lock()


def _device(name: str) -> str:
    if name not in _DEVICES:
        raise ValueError(f"choose from {', '.join(_DEVICES)}")
    return name


class Network(Component):
    """A component that runs one model. The model loads on first use, once in each process."""

    weights: ClassVar[Weights]
    any_size: ClassVar[bool] = False
    options: ClassVar[Mapping[str, Option]] = {
        "device": Option(_device, "cpu", "cpu or cuda", changes_answers=False)
    }

    def __init__(self, options: Mapping[str, Any] | None = None, models: Path | None = None):
        super().__init__(options, models)
        if self.settings["device"] == "cuda":
            _require_cuda()

    @property
    def integers(self) -> bool:
        """Whether the largest layers run on integers, which is faster and not quite exact."""
        return False

    def version(self) -> str:
        return self.weights.hash(self.models)

    def check(self) -> None:
        self.weights.check(self.models)

    def prepare(self) -> None:
        self.path  # noqa: B018

    @functools.cached_property
    def path(self) -> Path:
        return self.weights.fetch(self.models)

    def run(self, batch: Floats) -> list[Floats]:
        session = self.__dict__.get("_session")
        if session is None:
            with _loading:
                path = self.path
                session = _load(
                    path, file_hash(path), self.settings["device"], self.any_size, self.integers
                )
            self._session = session
        outputs: list[Floats] = session.run(None, {session.get_inputs()[0].name: batch})
        return outputs

    def __getstate__(self) -> dict[str, Any]:
        """A worker on another machine finds and loads the model for itself."""
        return {"models": self.models, "settings": self.settings}


def to_planes(pixels: NDArray[np.uint8]) -> Floats:
    """A height x width x 3 picture as the 1 x 3 x height x width floats that a network takes."""
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32)


def _require_cuda() -> None:
    import onnxruntime

    if _DEVICES["cuda"] not in onnxruntime.get_available_providers():
        raise NotReady(
            "device=cuda needs onnxruntime's CUDA build: pip uninstall onnxruntime, "
            "then pip install onnxruntime-gpu"
        )


@functools.cache
def _load(path: Path, sha256: str, device: str, any_size: bool, integers: bool) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    # Pictures run side by side, one a core, which beats splitting each across the cores.
    options.intra_op_num_threads = 1
    # A plan is kept for each input size, and a detector sees many.
    options.enable_mem_pattern = not any_size
    try:
        graph = _fast_graph(path, sha256, any_size, integers)
        session = onnxruntime.InferenceSession(graph, options, [_DEVICES[device]])
    except Exception as error:  # onnx and onnxruntime share no narrower base
        cause = str(error).partition("\n")[0]
        raise NotReady(f"can't load the model {path}: {cause}") from None
    if _DEVICES[device] not in session.get_providers():
        raise NotReady("device=cuda didn't start: check the NVIDIA driver, CUDA and cuDNN")
    return session


def _fast_graph(path: Path, sha256: str, any_size: bool, integers: bool) -> Path | bytes:
    name = f"{sha256}-{_REWRITE_VERSION}{'-integers' if integers else ''}.onnx"
    stored = platformdirs.user_cache_path("owca") / "graphs" / name
    if stored.is_file() and stored.stat().st_size:  # a power cut can leave it empty
        return stored
    from owca_providers.local.graphs import rewrite

    graph = rewrite(path, any_size=any_size, integers=integers)
    with contextlib.suppress(OSError):  # storing it only saves time
        write_atomically(stored, graph)
    return graph
