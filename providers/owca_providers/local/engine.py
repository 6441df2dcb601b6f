"""The one onnxruntime engine behind all local detectors and recognisers."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import platformdirs
from numpy.typing import NDArray

from owca_plugin import NotReady, Option
from owca_plugin.face import Floats
from owca_plugin.files import write_atomically
from owca_plugin.forks import Lock, PerProcess
from owca_plugin.plugins.concurrency import THREAD_SAFE
from owca_plugin.plugins.contracts import Component
from owca_providers.local.runtime import runtime
from owca_providers.local.weights import Weights, file_hash

_DEVICES = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}
# cuDNN's default is to time every algorithm for each new input size, and a detector sees many.
_DEVICE_OPTIONS = {"cpu": {}, "cuda": {"cudnn_conv_algo_search": "HEURISTIC"}}
_REWRITE_VERSION = 2


class _Model(NamedTuple):
    """A model file, and how it is to run."""

    path: Path
    sha256: str
    device: str
    any_size: bool
    integers: bool


# A forked child loads its own, since another thread may have held a session's locks at the fork.
_sessions: PerProcess[dict[_Model, Any]] = PerProcess(dict)
_loading = Lock()


def _device(name: str) -> str:
    if name not in _DEVICES:
        raise ValueError(f"choose from {', '.join(_DEVICES)}")
    return name


class Network(Component):
    """A component that runs one model. The model loads on first use, once in each process."""

    weights: ClassVar[Weights]
    concurrency = THREAD_SAFE
    any_size: ClassVar[bool] = False
    _model: _Model | None = None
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
        self.fetch()

    def fetch(self) -> Path:
        """The model file, downloaded first if need be."""
        return self.weights.fetch(self.models)

    def run(self, batch: Floats) -> list[Floats]:
        session = self._session()
        outputs: list[Floats] = session.run(None, {session.get_inputs()[0].name: batch})
        return outputs

    def _session(self) -> Any:
        if self._model is None:
            path, device = self.fetch(), self.settings["device"]
            self._model = _Model(path, file_hash(path), device, self.any_size, self.integers)
        sessions = _sessions.get()
        if self._model not in sessions:
            with _loading:
                if self._model not in sessions:
                    sessions[self._model] = _load(self._model)
        return sessions[self._model]

    def __getstate__(self) -> dict[str, Any]:
        """A worker on another machine finds and loads the model for itself."""
        return {"models": self.models, "settings": self.settings}


def to_planes(pixels: NDArray[np.uint8]) -> Floats:
    """A height x width x 3 picture as the 1 x 3 x height x width floats that a network takes."""
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32)


def _require_cuda() -> None:
    if _DEVICES["cuda"] not in runtime().get_available_providers():
        raise NotReady(
            "device=cuda needs onnxruntime's CUDA build: pip uninstall onnxruntime, "
            'then pip install "onnxruntime-gpu[cuda,cudnn]"'
        )


def _load(model: _Model) -> Any:
    onnxruntime = runtime()
    if model.device == "cuda":
        # This finds the CUDA and cuDNN that pip installed, and prints what it misses.
        with contextlib.redirect_stdout(sys.stderr):
            onnxruntime.preload_dlls()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    # Pictures run side by side, one a core, which beats splitting each across the cores.
    options.intra_op_num_threads = 1
    # A plan is kept for each input size, and a detector sees many.
    options.enable_mem_pattern = not model.any_size
    providers = [(_DEVICES[model.device], _DEVICE_OPTIONS[model.device])]
    try:
        session = onnxruntime.InferenceSession(
            _fast_graph(model), options, providers, enable_fallback=False
        )
    except Exception as error:  # onnx and onnxruntime share no narrower base
        cause = str(error).partition("\n")[0]
        raise NotReady(f"can't load the model {model.path}: {cause}") from None
    session.disable_fallback()  # or a fault on the GPU would move the work to the CPU unseen
    if _DEVICES[model.device] not in session.get_providers():
        raise NotReady("device=cuda didn't start: check the NVIDIA driver, CUDA and cuDNN")
    return session


def _fast_graph(model: _Model) -> Path | bytes:
    kind = "integers" if model.integers else model.device
    name = f"{model.sha256}-{_REWRITE_VERSION}-{kind}.onnx"
    stored = platformdirs.user_cache_path("owca") / "graphs" / name
    if stored.is_file() and stored.stat().st_size:  # a power cut can leave it empty
        return stored
    from owca_providers.local.graphs import rewrite

    graph = rewrite(
        model.path, any_size=model.any_size, for_cpu=model.device == "cpu", integers=model.integers
    )
    with contextlib.suppress(OSError):  # storing it only saves time
        write_atomically(stored, graph)
    return graph
