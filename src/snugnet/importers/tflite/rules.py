"""The import rule for each TensorFlow Lite operator that snugnet compiles."""

import math
from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np

from snugnet.graph.graph import Node
from snugnet.importers.tflite import filters
from snugnet.importers.tflite.operation import MalformedError, NotSupportedError, Operation
from snugnet.ops.add import Add, output_factor
from snugnet.ops.pooling import AveragePool, MaxPool, Pool
from snugnet.ops.quantize import Dequantize, Quantize, Requantize
from snugnet.ops.reshape import Reshape
from snugnet.ops.softmax import Softmax, input_factor

_QUANTIZED = ("int8", "uint8", "int16")


def _add(op: Operation) -> list[Node]:
    left, right = op.input(0), op.input(1)
    op.expect_one_type(left, right)
    try:
        op.expect_output_shape(np.broadcast_shapes(left.shape, right.shape))
    except ValueError:
        raise MalformedError(f"{[*left.shape]} and {[*right.shape]} do not broadcast") from None

    node = op.node(Add(op.clamp()), left, right)
    if not op.output.is_float and output_factor(node) >= 1:
        raise MalformedError("the output's scale is far too small for the inputs'")
    return [node]


def _pool(kind: type[Pool], op: Operation) -> list[Node]:
    source = op.input(0, rank=4)
    op.expect_one_type(source)

    batch, height, width, channels = source.shape
    rows = op.window("H", op.options.get("FilterHeight", 0), height)
    columns = op.window("W", op.options.get("FilterWidth", 0), width)
    op.expect_output_shape(
        (batch, rows.output_extent(height), columns.output_extent(width), channels)
    )
    return [op.node(kind(rows, columns, op.clamp()), source)]


def _reshape(op: Operation) -> list[Node]:
    # The output's own shape is final, so the option and the second input add nothing.
    source = op.input(0)
    if (source.count, source.dtype) != (op.output.count, op.output.dtype):
        raise MalformedError("the input and output differ in size or type")
    return [op.node(Reshape(), source)]


def _softmax(op: Operation) -> list[Node]:
    source, output = op.input(0), op.output
    op.expect_types([source], ("int8", "int8"), ("int8", "int16"), ("float32", "float32"))
    op.expect_output_shape(source.shape)

    beta = op.options.get("Beta", 0.0)
    if not math.isfinite(beta) or not (source.is_float or input_factor(beta, source.scale) > 1):
        raise MalformedError(f"its beta of {beta} is out of range")

    if not output.is_float:
        steps = 256**output.dtype.itemsize
        if output.zero_point != -steps // 2 or abs(output.scale * steps - 1) > 0.001:
            raise NotSupportedError(
                f"the output must have the scale 1/{steps} and the zero point {-steps // 2}"
            )
    return [op.node(Softmax(beta), source)]


def _quantize(op: Operation) -> list[Node]:
    source = op.input(0)
    op.expect_types([source], *product(("float32", *_QUANTIZED), _QUANTIZED))
    op.expect_output_shape(source.shape)
    if source.is_float:
        return [op.node(Quantize(), source)]

    if source.scale / op.output.scale >= 2 ** (30 - 8 * source.dtype.itemsize):
        raise MalformedError("the output's scale is far too small for the input's")
    return [op.node(Requantize(), source)]


def _dequantize(op: Operation) -> list[Node]:
    source = op.input(0)
    op.expect_types([source], *product(_QUANTIZED, ["float32"]))
    op.expect_output_shape(source.shape)
    return [op.node(Dequantize(), source)]


RULES: dict[str, Callable[[Operation], list[Node]]] = {
    "ADD": _add,
    "AVERAGE_POOL_2D": partial(_pool, AveragePool),
    "CONV_2D": filters.convolution,
    "DEPTHWISE_CONV_2D": filters.depthwise_convolution,
    "DEQUANTIZE": _dequantize,
    "FULLY_CONNECTED": filters.fully_connected,
    "MAX_POOL_2D": partial(_pool, MaxPool),
    "QUANTIZE": _quantize,
    "RESHAPE": _reshape,
    "SOFTMAX": _softmax,
}
