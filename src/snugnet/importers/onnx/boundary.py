"""A model's inputs and outputs, which keep the layout that the file declares."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from onnx import ValueInfoProto

from snugnet.graph.tensor import Quantization, Shape, Tensor
from snugnet.importers.onnx.network import Network
from snugnet.importers.onnx.scope import Item, OnnxScope
from snugnet.importers.onnx.types import check_stored, declared_type, working_type
from snugnet.importers.onnx.value import Value
from snugnet.importers.refusals import NotSupportedError, check_size
from snugnet.support.text import brief


def import_input(info: ValueInfoProto, shapes: Mapping[str, Shape], scope: OnnxScope) -> Tensor:
    """`shapes` holds what the user gave, and the extents that this fixes for named dimensions."""
    what = f"the input {brief(info.name)}"
    if not info.type.HasField("tensor_type"):
        raise NotSupportedError(f"{what} is not a tensor. Export the model with tensors as inputs")
    dtype = working_type(declared_type(info.type.tensor_type.elem_type))
    check_stored(what, dtype)
    check_size(what, shapes[info.name], dtype)
    return Tensor(info.name, shapes[info.name], dtype, _coding_of_input(info.name, scope))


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


def _coding_of_input(name: str, scope: OnnxScope) -> Quantization | None:
    """The scale that the model reads an integer input with, for the header to tell."""
    for node in scope.readers.get(name, []):
        is_decoder = node and node.op_type in ("DequantizeLinear", "QLinearConv", "QLinearMatMul")
        if node and is_decoder and node.input[0] == name and len(node.input) > 2:
            scale, zero_point = (scope.constant(other) for other in node.input[1:3])
            if scale and zero_point and scale.count == zero_point.count == 1:
                assert scale.data is not None and zero_point.data is not None
                is_sound = scale.is_float and 0 < scale.data.item() < math.inf
                if is_sound and zero_point.dtype.kind in "iu" and zero_point.dtype.itemsize <= 4:
                    return Quantization.of(scale.data.item(), zero_point.data.item())
    return None
