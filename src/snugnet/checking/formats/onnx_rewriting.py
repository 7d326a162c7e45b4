"""Copies of an ONNX model that show its layers' results, or compute each from given operands."""

import copy
from collections.abc import Mapping, Sequence

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from snugnet.importers.onnx.graphs import names_read

_OWN = "snugnet:check"
"""The prefix of the names that are made up here."""


def showing(model: ModelProto, names: Sequence[str]) -> ModelProto:
    """The values become further outputs, under other names, since one may be an output already."""
    result = copy.deepcopy(model)
    for number, name in enumerate(names):
        result.graph.node.append(helper.make_node("Identity", [name], [f"{_OWN}:{number}"]))
        result.graph.output.append(helper.make_empty_tensor_value_info(f"{_OWN}:{number}"))
    return result


def cut_at(model: ModelProto, given: Mapping[str, str], wanted: Sequence[str]) -> ModelProto:
    """`given` has the types of values that become further inputs, which their readers then take.

    The outputs are what the writers of the `wanted` ones compute.
    """
    result = copy.deepcopy(model)
    graph, results = result.graph, {}
    for node in graph.node:
        for position, name in enumerate(node.output):
            if name in given:
                node.output[position] = results[name] = f"{_OWN}:result:{name}"

    nodes = list(graph.node)
    for name, dtype in given.items():
        code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        graph.input.append(helper.make_tensor_value_info(f"{_OWN}:given:{name}", code, None))
        if name in results:
            nodes.insert(0, helper.make_node("Identity", [f"{_OWN}:given:{name}"], [name]))

    outputs = [f"{_OWN}:output:{name}" for name in wanted]
    for name, output in zip(wanted, outputs, strict=True):
        nodes.append(helper.make_node("Identity", [results.get(name, name)], [output]))
    kept = copy.deepcopy(_needed(nodes, outputs))

    del graph.node[:], graph.output[:], graph.value_info[:]
    graph.node.extend(kept)
    graph.output.extend(map(helper.make_empty_tensor_value_info, outputs))
    return result


def _needed(nodes: Sequence[NodeProto], outputs: Sequence[str]) -> list[NodeProto]:
    writers = {name: at for at, node in enumerate(nodes) for name in node.output}
    waiting, needed = list(outputs), set()
    while waiting:
        at = writers.get(waiting.pop())
        if at is not None and at not in needed:
            needed.add(at)
            waiting += names_read(nodes[at])
    return [nodes[at] for at in sorted(needed)]


def with_float_lstms(model: ModelProto) -> ModelProto:
    """Each DynamicQuantizeLSTM becomes the LSTM of its weights' real values."""
    result = copy.deepcopy(model)
    constants = {constant.name: constant for constant in model.graph.initializer}
    for number, node in enumerate(result.graph.node):
        if node.op_type != "DynamicQuantizeLSTM":
            continue
        matrices = {1: (node.input[1], *node.input[8:10]), 2: (node.input[2], *node.input[10:12])}
        if not all(name in constants for names in matrices.values() for name in names):
            continue

        for position, names in matrices.items():
            node.input[position] = name = f"{_OWN}:weights:{number}:{position}"
            result.graph.initializer.append(_real_matrix(name, *(constants[n] for n in names)))
        del node.input[8:]
        node.op_type, node.domain = "LSTM", ""
    return result


def _real_matrix(name: str, *parts: TensorProto) -> TensorProto:
    """The stored matrix is transposed, and has a scale for each direction or for each column."""
    stored, scale, zero_point = (numpy_helper.to_array(part).astype("f4") for part in parts)
    shape = (len(stored), 1, -1)
    real = (stored - zero_point.reshape(shape)) * scale.reshape(shape)
    return numpy_helper.from_array(real.transpose(0, 2, 1), name)
