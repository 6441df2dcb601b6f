"""Rewrites published ONNX graphs into ones that onnxruntime runs faster."""

from __future__ import annotations

import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from owca_plugin.face import Floats
from owca_providers.local.runtime import runtime

_LARGE_LAYER = 256 * 256
_NARROW_LAYER = 32


def rewrite(path: Path, *, any_size: bool, for_cpu: bool, integers: bool) -> bytes:
    """The model as an ONNX file. For a GPU, only its input is changed, to take any size."""
    model = onnx.load(path)
    _make_weights_constant(model)
    if any_size:
        _free_height_and_width(model.graph)
    if for_cpu:
        model = _fold_constants(model)
        if integers:
            _quantise_large_layers(model)
        _replace_prelu(model.graph)
        _merge_narrow_convolutions(model)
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
    onnxruntime = runtime()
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


def _merge_narrow_convolutions(model: onnx.ModelProto) -> None:
    """Run convolutions that read one input and give few channels as one, and split the result.

    onnxruntime computes up to 16 channels at a time, so a detector's separate layers for scores,
    boxes and landmarks mostly compute padding. Each channel's value stays exactly the same.
    """
    graph = model.graph
    weights = {tensor.name: tensor for tensor in graph.initializer}
    alike = defaultdict(list)
    for node in graph.node:
        if node.op_type == "Conv" and len(node.input) == 3 and weights.keys() >= {*node.input[1:]}:
            channels, *shape = weights[node.input[1]].dims
            settings = {each.name: helper.get_attribute_value(each) for each in node.attribute}
            if channels < _NARROW_LAYER and settings.get("group", 1) == 1:
                alike[node.input[0], *shape, str(sorted(settings.items()))].append(node)
    opset = next(entry.version for entry in model.opset_import if not entry.domain)
    for first, *others in (nodes for nodes in alike.values() if len(nodes) > 1):
        nodes, name = [first, *others], f"{first.output[0]}/merged"
        sizes = [weights[node.input[1]].dims[0] for node in nodes]
        split = helper.make_node("Split", [name], [node.output[0] for node in nodes], axis=1)
        if opset < 13:
            split.attribute.append(helper.make_attribute("split", sizes))
        else:
            graph.initializer.append(numpy_helper.from_array(np.array(sizes), f"{name}/sizes"))
            split.input.append(f"{name}/sizes")
        for place in (1, 2):  # the kernels, then the biases
            parts = [numpy_helper.to_array(weights[node.input[place]]) for node in nodes]
            first.input[place] = f"{name}/{place}"
            graph.initializer.append(
                numpy_helper.from_array(np.concatenate(parts), f"{name}/{place}")
            )
        first.output[0] = name
        graph.node.insert(list(graph.node).index(first) + 1, split)
        for node in others:
            graph.node.remove(node)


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
