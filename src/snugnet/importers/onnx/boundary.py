"""A model's inputs and outputs, which keep the layout and the type that the file declares."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from onnx import ValueInfoProto

from snugnet.errors import InputError
from snugnet.graph.tensor import Quantization, Shape, Tensor
from snugnet.importers.onnx.network import Network
from snugnet.importers.onnx.scope import Item, Scope
from snugnet.importers.onnx.types import check_stored, declared_type
from snugnet.importers.onnx.value import Value, coding_of
from snugnet.importers.refusals import NotSupportedError, check_size
from snugnet.text import brief, printable


def import_input(info: ValueInfoProto, shapes: Mapping[str, Shape], scope: Scope) -> Tensor:
    """`shapes` holds what the user gave, and the extents that this fixes for named dimensions."""
    what = f"the input {brief(info.name)}"
    if not info.type.HasField("tensor_type"):
        raise NotSupportedError(f"{what} is not a tensor. Export the model with tensors as inputs")
    dtype = declared_type(info.type.tensor_type.elem_type)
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
    declared = info.type.tensor_type.elem_type
    check_stored(what, declared_type(declared) if declared else item.dtype)
    check_stored(what, item.dtype)
    if item.data is not None:
        return replace(item.stored, name=info.name)

    # Moving int8 is cheaper than moving the floats that it stands for.
    in_order = item.holding(net.arranged(item), tuple(range(item.rank)))
    return net.renamed(net.decoded(in_order).stored, info.name)


def input_shapes(inputs: list[ValueInfoProto], given: Mapping[str, Shape]) -> dict[str, Shape]:
    """A free dimension takes its extent from `given`, or from one of its name, or is a batch."""
    declared = {info.name: _dimensions(info) for info in inputs}
    others = {info.name for info in inputs if not info.type.HasField("tensor_type")}
    named: dict[str, int] = {}
    for name, shape in given.items():
        dimensions = declared[name]
        if dimensions is None or name in others:
            continue
        pairs = list(zip(dimensions, shape, strict=False))
        if len(shape) != len(dimensions) or any(d != n for d, n in pairs if isinstance(d, int)):
            raise InputError(
                f"--shape gives {brief(name)} the shape {list(shape)}, "
                f"but the model has {_described(dimensions)}."
            )
        named.update((d, extent) for d, extent in pairs if isinstance(d, str))

    for dimensions in declared.values():
        if dimensions and isinstance(dimensions[0], str):
            named.setdefault(dimensions[0], 1)

    shapes, free = {}, []
    for name, dimensions in declared.items():
        extents = [
            d if isinstance(d, int) else named.get(d) if d else None if axis else 1
            for axis, d in enumerate(dimensions or [])
        ]
        if name not in given and (dimensions is None or None in extents):
            example = "x".join(str(extent or "N") for extent in extents) or "1x3x96x96"
            shown = "no shape" if dimensions is None else f"the shape {_described(dimensions)}"
            free.append(f"{brief(name)} has {shown}: give --shape {printable(name)}={example}")
        shapes[name] = given.get(name, tuple(extent or 0 for extent in extents))
    if free:
        raise NotSupportedError(f"each input needs a fixed shape, but {'; '.join(free)}")
    return shapes


def _dimensions(info: ValueInfoProto) -> list[int | str] | None:
    """A free dimension is its name, which may be empty."""
    if not info.type.HasField("tensor_type"):
        return []
    if not info.type.tensor_type.HasField("shape"):
        return None
    return [
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param.strip("?")
        for d in info.type.tensor_type.shape.dim
    ]


def _described(dimensions: list[int | str]) -> str:
    return f"[{', '.join(printable(str(d)) or '?' for d in dimensions)}]"


def _coding_of_input(name: str, scope: Scope) -> Quantization | None:
    """The scale that the model reads an integer input with, for the header to tell."""
    for node in scope.readers.get(name, []):
        is_decoder = node and node.op_type in ("DequantizeLinear", "QLinearConv", "QLinearMatMul")
        if node and is_decoder and node.input[0] == name and len(node.input) > 2:
            scale, zero_point = (scope.constant(other) for other in node.input[1:3])
            if scale and zero_point and scale.count == zero_point.count == 1:
                assert scale.data is not None and zero_point.data is not None
                is_sound = scale.is_float and 0 < scale.data.item() < math.inf
                if is_sound and zero_point.dtype.kind in "iu" and zero_point.dtype.itemsize <= 4:
                    return coding_of(scale.data.item(), zero_point.data.item())
    return None
