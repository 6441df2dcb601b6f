"""Finds out from a recogniser's own first layer how it wants its pixels scaled."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import numpy as np

from owca_plugin import NotReady
from owca_providers.local.runtime import runtime


class Scaling(NamedTuple):
    """A model takes (pixel - centre) / spread."""

    centre: float
    spread: float


AROUND_ZERO, AS_BYTES = Scaling(127.5, 127.5), Scaling(0.0, 1.0)

# A trained first layer answers rightly scaled pixels with a spread of about 1. Given -1 to 1, one
# that takes 0 to 255 answers 128 times more weakly. Between the two lies doubt.
_TAKES_BYTES, _TAKES_AROUND_ZERO = (0.001, 0.05), (0.15, 20)


def scaling_of(path: Path) -> Scaling:
    """This holds whether the graph scales its input in steps of its own or within its weights."""
    try:
        response = _first_response(path)
    except Exception as error:  # onnx and onnxruntime share no narrower base
        cause = str(error).partition("\n")[0] or "it has no convolution"
        raise NotReady(f"{path} is not a recogniser for 112x112 RGB faces: {cause}") from None
    for scaling, (least, most) in [(AS_BYTES, _TAKES_BYTES), (AROUND_ZERO, _TAKES_AROUND_ZERO)]:
        if least <= response <= most:
            return scaling
    raise NotReady(
        f"can't tell whether {path} takes pixels from -1 to 1 or from 0 to 255, so it isn't run: "
        "wrap it in a provider of your own, which scales the pixels"
    )


def _first_response(path: Path) -> float:
    """The spread of the liveliest channel of the first convolution, for noise from -1 to 1."""
    import onnx

    model = onnx.load(path)
    nodes = model.graph.node
    layer = next(node.output[0] for node in nodes if node.op_type == "Conv")
    norms = (node for node in nodes if node.op_type == "BatchNormalization")
    layer = next((node.output[0] for node in norms if node.input[0] == layer), layer)
    model.graph.output.append(onnx.ValueInfoProto(name=layer))
    onnxruntime = runtime()
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    graph = model.SerializeToString()
    session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
    noise = np.random.default_rng(0).uniform(-1, 1, (1, 3, 112, 112)).astype(np.float32)
    vector, *_, channels = session.run(None, {session.get_inputs()[0].name: noise})
    if vector.squeeze().ndim != 1 or len(vector) != 1:
        raise ValueError(f"it gives values of shape {vector.shape}, and not one vector")
    return float(channels[0, :, 2:-2, 2:-2].std(axis=(1, 2)).max())  # padding shows at the edges
