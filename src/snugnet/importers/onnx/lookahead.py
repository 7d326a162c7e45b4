"""Find the quantization that a float result is about to get, so that it is computed in integers."""

from typing import NamedTuple

import numpy as np
from onnx import NodeProto, TensorProto

from snugnet.graph.tensor import Quantization
from snugnet.importers.onnx.scope import Scope
from snugnet.importers.onnx.types import INT8, UINT8
from snugnet.importers.onnx.value import UINT8_OFFSET, Value, coding_of

_COMMUTING = frozenset(
    ["Clip", "Flatten", "Identity", "Relu", "Reshape", "Squeeze", "Transpose", "Unsqueeze"]
)
"""Quantizing before these gives the same as quantizing after."""


class Addition(NamedTuple):
    constant: Value
    result: str


def byte_coding(scale: Value | None, zero_point: Value | None) -> Quantization | None:
    """The int8 coding for one constant scale and one constant 8-bit zero point."""
    if scale is None or scale.data is None or zero_point is None or zero_point.data is None:
        return None
    if (scale.count, zero_point.count) != (1, 1) or zero_point.dtype not in (INT8, UINT8):
        return None
    if not (scale.is_float and np.finfo("f4").tiny <= scale.data.item() < np.inf):
        return None
    offset = UINT8_OFFSET if zero_point.dtype == UINT8 else 0
    return coding_of(scale.data.item(), zero_point.data.item() - offset)


def coding_ahead(scope: Scope, name: str) -> Quantization | None:
    """The coding that all readers of a value give it."""
    readers = scope.readers.get(name, [])
    while len(readers) == 1 and (node := readers[0]) and node.op_type in _COMMUTING:
        readers = scope.readers.get(node.output[0], []) if node.input[0] == name else []
        name = node.output[0]

    codings = [_coding_by(scope, reader, name) for reader in readers]
    keys = {coding and (coding.scale, coding.zero_point) for coding in codings}
    return codings[0] if len(keys) == 1 else None


def addition_ahead(scope: Scope, name: str) -> Addition | None:
    """If all that happens to a value is that a constant is added to it."""
    readers = scope.readers.get(name, [])
    if len(readers) != 1 or (node := readers[0]) is None or node.op_type != "Add":
        return None
    constants = [constant for other in node.input if (constant := scope.constant(other))]
    return Addition(constants[0], node.output[0]) if constants else None


def _coding_by(scope: Scope, node: NodeProto | None, name: str) -> Quantization | None:
    if node is None or node.op_type != "QuantizeLinear" or list(node.input[:1]) != [name]:
        return None
    scale, zero_point = (*node.input[1:], "", "")[:2]
    if zero_point:
        return byte_coding(scope.constant(scale), scope.constant(zero_point))

    asked = next((given.i for given in node.attribute if given.name == "output_dtype"), 0)
    dtype = {0: UINT8, TensorProto.UINT8: UINT8, TensorProto.INT8: INT8}.get(asked)
    zero = None if dtype is None else Value.constant(np.zeros((), dtype))
    return byte_coding(scope.constant(scale), zero)
