"""Rewrites published ONNX graphs into ones that onnxruntime runs faster."""

from __future__ import annotations

import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from owca_plugin.face import Floats

_LARGE_LAYER = 256 * 256


def rewrite(path: Path, *, any_size: bool, integers: bool) -> bytes:
    model = onnx.load(path)
    _make_weights_constant(model)
    if any_size:
        _free_height_and_width(model.graph)
    model = _fold_constants(model)
    if integers:
        _quantise_large_layers(model)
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
    two products as depthwise 1x1 convolutions, the whole network stays in that layout. Where
    only a convolution reads the result, the factor 1 - a moves into that one's weights.
    """
    weights = {tensor.name: tensor for tensor in graph.initializer}

    def scale(source: str, factors: Floats, result: str) -> onnx.NodeProto:
        kernel = numpy_helper.from_array(factors.reshape(-1, 1, 1, 1), f"{result}/kernel")
        graph.initializer.append(kernel)
        return helper.make_node(
            "Conv", [source, kernel.name], [result], group=factors.size, kernel_shape=[1, 1]
        )

    readers = defaultdict(list)
    for node in graph.node:
        for name in node.input:
            readers[name].append(node)
    nodes = []
    for node in graph.node:
        slopes = weights.get(node.input[1]) if node.op_type == "PRelu" else None
        if slopes is None or slopes.dims[-2:] != [1, 1] or np.prod(slopes.dims) == 1:
            nodes.append(node)
            continue
        x, y, a = node.input[0], node.output[0], numpy_helper.to_array(slopes)
        bent, reader = f"{y}/relu", readers[y][0] if len(readers[y]) == 1 else None
        nodes.append(helper.make_node("Relu", [x], [bent]))
        if reader and reader.op_type == "Conv" and len(readers[reader.input[1]]) == 1:
            rest = np.where(a == 1, np.float32(1e-9), 1 - a)
            _scale_inputs(weights[reader.input[1]], rest.ravel())
            a = a / rest
        else:
            bent = f"{y}/bent"
            nodes.append(scale(f"{y}/relu", 1 - a, bent))
        nodes.append(scale(x, a, f"{y}/straight"))
        nodes.append(helper.make_node("Add", [f"{y}/straight", bent], [y]))
    del graph.node[:]
    graph.node.extend(nodes)


def _scale_inputs(kernel: onnx.TensorProto, factors: Floats) -> None:
    """Multiply a convolution's weights by a factor for each input channel, whatever its groups."""
    values = numpy_helper.to_array(kernel)
    groups = factors.reshape(-1, values.shape[1])
    by_output = groups.repeat(len(values) // len(groups), axis=0)
    kernel.CopyFrom(numpy_helper.from_array(values * by_output[:, :, None, None], kernel.name))


def _quantise_large_layers(model: onnx.ModelProto) -> None:
    """Run the largest 1x1 convolutions, and the dense layer, as integer matrix products.

    The weights get 7 bits, since with 8 the sums overflow on processors that lack VNNI.
    """
    graph = model.graph
    weights = {tensor.name: tensor for tensor in graph.initializer}

    def product(source: str, matrix: Floats, bias: str, result: str) -> onnx.NodeProto:
        scales = np.abs(matrix).max(axis=1) / 64 + np.float32(1e-20)
        whole = np.ascontiguousarray(np.round(matrix.T / scales).astype(np.int8))
        tensors = {f"{result}/weights": whole, f"{result}/scales": scales}
        graph.initializer.extend(numpy_helper.from_array(v, name) for name, v in tensors.items())
        inputs = [source, *tensors, "", bias]
        return helper.make_node("DynamicQuantizeMatMul", inputs, [result], domain="com.microsoft")

    nodes = []
    for node in graph.node:
        if not (len(node.input) == 3 and _is_large_product(node, weights.get(node.input[1]))):
            nodes.append(node)
            continue
        (x, kernel, bias), y = node.input, node.output[0]
        matrix = numpy_helper.to_array(weights[kernel]).reshape(weights[kernel].dims[:2])
        if node.op_type == "Gemm":
            nodes.append(product(x, matrix, bias, y))
        else:
            nodes += [
                helper.make_node("Transpose", [x], [f"{y}/in"], perm=[0, 2, 3, 1]),
                product(f"{y}/in", matrix, bias, f"{y}/out"),
                helper.make_node("Transpose", [f"{y}/out"], [y], perm=[0, 3, 1, 2]),
            ]
    used = {name for node in nodes for name in node.input}
    needed = [tensor for tensor in graph.initializer if tensor.name in used]
    del graph.node[:], graph.initializer[:]
    graph.node.extend(nodes)
    graph.initializer.extend(needed)
    if all(entry.domain != "com.microsoft" for entry in model.opset_import):
        model.opset_import.append(helper.make_opsetid("com.microsoft", 1))


def _is_large_product(node: onnx.NodeProto, weights: onnx.TensorProto | None) -> bool:
    if weights is None or np.prod(weights.dims[:2]) < _LARGE_LAYER:
        return False
    found = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    if node.op_type == "Gemm":
        plain = {"alpha": 1, "beta": 1, "transA": 0}
        return found.get("transB") == 1 and all(found.get(k, v) == v for k, v in plain.items())
    is_pointwise = weights.dims[2:] == [1, 1] and found.get("group", 1) == 1
    is_dense = set(found.get("strides", [1])) == {1} and not any(found.get("pads", []))
    return node.op_type == "Conv" and is_pointwise and is_dense
