"""Rewrites published ONNX graphs into equivalent ones that onnxruntime runs faster."""

from __future__ import annotations

import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from owca_plugin.face import Floats


def rewrite(path: Path, *, any_size: bool) -> bytes:
    model = onnx.load(path)
    _make_weights_constant(model)
    if any_size:
        _free_height_and_width(model.graph)
    model = _fold_constants(model)
    _replace_prelu(model.graph)
    return bytes(model.SerializeToString())


def _make_weights_constant(model: onnx.ModelProto) -> None:
    """Weights that are also listed as inputs can be overridden, so nothing folds them."""
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in weights]
    del model.graph.input[:]
    model.graph.input.extend(inputs)
    model.ir_version = max(model.ir_version, 4)  # older ones must list weights as inputs


def _free_height_and_width(graph: onnx.GraphProto) -> None:
    height, width = graph.input[0].type.tensor_type.shape.dim[2:]
    height.dim_param, width.dim_param = "height", "width"
    del graph.value_info[:]
    for output in graph.output:
        output.type.tensor_type.ClearField("shape")


def _fold_constants(model: onnx.ModelProto) -> onnx.ModelProto:
    """Fold batch norms and int8 weights. The basic level adds nothing tied to this processor."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(Path(folder, "folded.onnx"))
        onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        return onnx.load(options.optimized_model_filepath)


def _replace_prelu(graph: onnx.GraphProto) -> None:
    """PRelu(x) = a·x + (1 - a)·Relu(x).

    onnxruntime leaves its blocked memory layout for each PRelu, which triples the time. With the
    two products as depthwise 1x1 convolutions, the whole network stays in that layout.
    """
    weights = {tensor.name: tensor for tensor in graph.initializer}

    def scale(source: str, factors: Floats, result: str) -> onnx.NodeProto:
        kernel = numpy_helper.from_array(factors.reshape(-1, 1, 1, 1), f"{result}/kernel")
        graph.initializer.append(kernel)
        return helper.make_node(
            "Conv", [source, kernel.name], [result], group=factors.size, kernel_shape=[1, 1]
        )

    nodes = []
    for node in graph.node:
        slopes = weights.get(node.input[1]) if node.op_type == "PRelu" else None
        if slopes is None or slopes.dims[-2:] != [1, 1] or np.prod(slopes.dims) == 1:
            nodes.append(node)
            continue
        x, y, a = node.input[0], node.output[0], numpy_helper.to_array(slopes)
        nodes += [
            helper.make_node("Relu", [x], [f"{y}/relu"]),
            scale(f"{y}/relu", 1 - a, f"{y}/bent"),
            scale(x, a, f"{y}/straight"),
            helper.make_node("Add", [f"{y}/bent", f"{y}/straight"], [y]),
        ]
    del graph.node[:]
    graph.node.extend(nodes)
