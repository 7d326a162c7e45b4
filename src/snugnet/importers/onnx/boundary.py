"""A model's inputs and outputs, which keep the layout that the file declares."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from onnx import GraphProto, ValueInfoProto

from snugnet.graph.tensor import Quantization, Shape, Tensor
from snugnet.importers.onnx.network import Network
from snugnet.importers.onnx.scope import Item, OnnxScope
from snugnet.importers.onnx.types import array_of, check_stored, declared_type, working_type
from snugnet.importers.onnx.value import Value
from snugnet.importers.refusals import NotSupportedError, check_size
from snugnet.support.text import brief

_DECODERS = ("DequantizeLinear", "QLinearConv", "QLinearMatMul")
_MOVES = ("Identity", "Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Slice", "Split")


def import_input(
    info: ValueInfoProto, shapes: Mapping[str, Shape], graph: GraphProto, scope: OnnxScope
) -> Tensor:
    """`shapes` holds what the user gave, and the extents that this fixes for named dimensions."""
    what = f"the input {brief(info.name)}"
    if not info.type.HasField("tensor_type"):
        raise NotSupportedError(f"{what} is not a tensor. Export the model with tensors as inputs")
    dtype = working_type(declared_type(info.type.tensor_type.elem_type))
    check_stored(what, dtype)
    check_size(what, shapes[info.name], dtype)
    coding = _coding_of_input(info.name, graph, scope) if dtype.kind in "iu" else None
    return Tensor(info.name, shapes[info.name], dtype, coding)


def input_value(tensor: Tensor) -> Value:
    if tensor.count:
        return Value.of(tensor)
    return Value.constant(np.empty(tensor.shape, tensor.dtype), tensor.name)


def export_output(info: ValueInfoProto, item: Item | None, net: Network) -> Tensor:
    what = f"the output {brief(info.name)}"
    if not isinstance(item, Value):
        raise NotSupportedError(f"{what} is not a tensor. Export the model with tensors as outputs")
    code = info.type.tensor_type.elem_type
    declared = working_type(declared_type(code)) if code else item.dtype
    check_stored(what, declared)
    check_stored(what, item.dtype)
    if declared != item.dtype:
        raise NotSupportedError(
            f"{what} is declared {declared_type(code)}, but its operators give {item.dtype}. "
            "Correct it, and declare the type of each custom operator's result"
        )
    if item.data is not None:
        return net.renamed(item.stored, info.name)

    # Moving int8 is cheaper than moving the floats that it stands for.
    in_order = item.holding(net.arranged(item), tuple(range(item.rank)))
    return net.renamed(net.decoded(in_order).stored, info.name)


def labelled(output: Tensor, labels: tuple[str, ...], net: Network) -> Tensor:
    if not labels or output.is_float:
        return output
    result = replace(output, labels=labels)
    return result if output.data is not None else net.view(output, result)


def _coding_of_input(name: str, graph: GraphProto, scope: OnnxScope) -> Quantization | None:
    """The scale that the model reads an integer input with, for the header and for sketches."""
    names = {name}
    for node in graph.node:
        if not node.input or node.input[0] not in names:
            continue
        if node.op_type in _MOVES:
            names.update(node.output)
        elif node.op_type in _DECODERS and len(node.input) > 1:
            scale, has_zero = _number(node.input[1], graph, scope), any(node.input[2:3])
            zero_point = _number(node.input[2], graph, scope) if has_zero else 0
            is_sound = isinstance(scale, float) and 0 < scale < math.inf
            if scale and is_sound and isinstance(zero_point, int) and abs(zero_point) < 2**32:
                return Quantization.of(scale, zero_point)
    return None


def _number(name: str, graph: GraphProto, scope: OnnxScope) -> float | None:
    """The one value of an initializer or of a `Constant`, before any node is imported."""
    data = (value := scope.constant(name)) and value.data
    for node in graph.node:
        if node.op_type == "Constant" and name in node.output:
            data = next((array_of(each.t) for each in node.attribute if each.name == "value"), None)
    return data.item() if isinstance(data, np.ndarray) and data.size == 1 else None
