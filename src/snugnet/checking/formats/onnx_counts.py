"""Copies of an ONNX model whose selected boxes come out as they do from a build."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, ModelProto, helper, numpy_helper

from snugnet.importers.model import ListedTensor
from snugnet.importers.onnx.graphs import subgraphs

_OWN = "snugnet:counted"
"""The prefix of the names that are made up here."""


def with_counts(model: ModelProto, outputs: Sequence[ListedTensor]) -> ModelProto:
    """With the counts that snugnet adds to the outputs."""
    axes = {output.name: output.counted_axis for output in outputs}
    if not (counts := [output for output in outputs if output.count_of]):
        return model

    result = copy.deepcopy(model)
    for count in counts:
        counted, shape = str(count.count_of), f"{_OWN}:shape:{count.name}"
        axis = _constant(result, np.array([axes[counted]], np.int64))
        result.graph.node.append(helper.make_node("Shape", [counted], [shape]))
        result.graph.node.append(helper.make_node("Gather", [shape, axis], [count.name]))
        result.graph.output.append(helper.make_empty_tensor_value_info(count.name))
    return result


def at_capacity(
    model: ModelProto, outputs: Sequence[ListedTensor], own_types: Mapping[str, str]
) -> ModelProto:
    """Zeros fill each counted output up to the shape that snugnet gives it."""
    counted = dict.fromkeys(output for output in outputs if output.counted_axis is not None)
    if not counted:
        return model

    result = copy.deepcopy(model)
    _rename(result.graph, {output.name: f"{_OWN}:in_use:{output.name}" for output in counted})
    for output in counted:
        name, axis = output.name, output.counted_axis or 0
        zeros = _constant(result, np.zeros(output.shape, own_types.get(name, output.dtype)))
        bounds = [_constant(result, np.array([n], np.int64)) for n in (0, output.shape[axis], axis)]
        in_use, longer = f"{_OWN}:in_use:{name}", f"{_OWN}:longer:{name}"
        result.graph.node.append(helper.make_node("Concat", [in_use, zeros], [longer], axis=axis))
        result.graph.node.append(helper.make_node("Slice", [longer, *bounds], [name]))
    return result


def _constant(model: ModelProto, array: NDArray[Any]) -> str:
    name, value = f"{_OWN}:constant:{len(model.graph.node)}", numpy_helper.from_array(array)
    model.graph.node.append(helper.make_node("Constant", [], [name], value=value))
    return name


def _rename(graph: GraphProto, names: Mapping[str, str]) -> None:
    for node in graph.node:
        for listed in (node.input, node.output):
            listed[:] = [names.get(name, name) for name in listed]
        for inner in subgraphs(node):
            _rename(inner, names)
