"""Read and check the matrices and the state of a recurrent operator."""

import math
from dataclasses import replace

import numpy as np

from snugnet.graph.tensor import Shape, Tensor
from snugnet.importers.refusals import MalformedError, NotSupportedError
from snugnet.importers.tflite.operation import TfliteOp
from snugnet.importers.tflite.tensors import storage_of
from snugnet.importers.tflite.weights import (
    QUANTIZES_INPUTS,
    before_dequantizing,
    expect_modest_scales,
)
from snugnet.ops.recurrent.dense import Dense
from snugnet.support.text import quoted

_BIAS_TYPES = {"float32": "float32", "int8": "int32", "int16": "int64"}


def checked(op: TfliteOp, position: int, shape: Shape, *types: str) -> Tensor:
    """An input of this shape and of one of these types."""
    tensor = op.input(position)
    name = quoted(tensor.name)
    if tensor.shape != shape:
        raise MalformedError(f"{name} has the shape {[*tensor.shape]}, not {[*shape]}")
    if tensor.dtype.name not in types:
        raise NotSupportedError(f"{name} is {tensor.dtype}, not {' or '.join(types)}")
    return tensor


def state(op: TfliteOp, position: int, shape: Shape, *types: str) -> Tensor:
    """A variable input with as many elements as `shape`."""
    tensor = checked(op, position, op.input(position).shape, *types)
    if tensor.count != math.prod(shape):
        raise MalformedError(f"{quoted(tensor.name)} does not hold {[*shape]} values")
    replace(op, outputs=(tensor,)).expect_one_type(tensor, types=types)
    return tensor


def weights(op: TfliteOp, position: int, shape: Shape, dtype: str) -> Tensor:
    """Of this type or int8. Floats may be computed; integers must be symmetric constants."""
    tensor = checked(op, position, shape, *dict.fromkeys((dtype, "int8")))
    name, quantization = quoted(tensor.name), tensor.quantization
    if tensor.is_float:
        return tensor
    if tensor.data is None or quantization is None or quantization.zero_points.any():
        raise NotSupportedError(f"the weights {name} must be constant, scaled and symmetric")
    if op.output.is_float:
        op.depart(QUANTIZES_INPUTS)
    scales = quantization.scales
    if len(scales) not in (1, shape[0]) or not np.all((scales >= 0) & (scales < np.inf)):
        raise MalformedError(f"the scales of {name} do not fit it")
    return tensor


def dense(
    op: TfliteOp, source: Tensor, result: Tensor, shape: Shape, at: int, bias_at: int | None = None
) -> Dense:
    """The layer whose weights, of this shape, and optional bias are inputs at these positions."""
    matrix = weights(op, at, shape, "float32" if source.is_float else "int8")
    bias = None
    if bias_at is not None and op.optional_input(bias_at) is not None:
        bias = checked(op, bias_at, shape[:1], _BIAS_TYPES[source.dtype.name])
        if bias.data is None and not matrix.is_float:
            raise NotSupportedError(f"the bias {quoted(bias.name)} is not constant")
    expect_modest_scales(op, source, matrix, result, bits=23 if source.dtype == np.int16 else 0)

    stored, whole = storage_of(matrix), before_dequantizing(matrix, 0)
    if whole.dtype == np.int8 and not whole.zero_point and (bias is None or bias.data is not None):
        matrix = whole
    layer = Dense(source, matrix, bias, result)
    return replace(layer, has_packed_weights=stored.is_packed, block_scales=stored.block_scales)
