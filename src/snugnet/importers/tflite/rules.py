"""The import rule for each TensorFlow Lite operator that snugnet compiles."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from snugnet.graph.graph import Node
from snugnet.graph.operator import Operator
from snugnet.graph.structure import as_shape
from snugnet.importers.tflite import filters, shapes
from snugnet.importers.tflite.operation import (
    Imported,
    MalformedError,
    NotSupportedError,
    Operation,
)
from snugnet.ops.activation import Clamp
from snugnet.ops.add import Add, output_factor
from snugnet.ops.extremes import Maximum, Minimum, Relu
from snugnet.ops.mean import Mean
from snugnet.ops.multiply import Multiply, product_factor
from snugnet.ops.pooling import AveragePool, MaxPool, Pool
from snugnet.ops.quantize import Dequantize, Quantize, Requantize
from snugnet.ops.resize import Resize, ResizeBilinear, ResizeNearest
from snugnet.ops.softmax import Softmax, input_factor

_QUANTIZED = ("int8", "uint8", "int16")


def _binary(op: Operation, operator: Operator) -> Node:
    left, right = op.input(0), op.input(1)
    op.expect_one_type(left, right)
    try:
        op.expect_output_shape(np.broadcast_shapes(left.shape, right.shape))
    except ValueError:
        raise MalformedError(f"{[*left.shape]} and {[*right.shape]} do not broadcast") from None
    return op.node(operator, left, right)


def _add(op: Operation) -> list[Node]:
    node = _binary(op, Add(op.clamp()))
    if not op.output.is_float and output_factor(node) >= 1:
        raise MalformedError("the output's scale is far too small for the inputs'")
    return [node]


def _multiply(op: Operation) -> list[Node]:
    node = _binary(op, Multiply(op.clamp()))
    if not op.output.is_float:
        _expect_modest_factor(product_factor(node), 16)
    return [node]


def _relu(clamp: Clamp, op: Operation) -> list[Node]:
    source = op.input(0)
    op.expect_one_type(source)
    op.expect_output_shape(source.shape)
    if not source.is_float:
        _expect_modest_factor(source.scale / op.output.scale, 8)
    return [op.node(Relu(clamp), source)]


def _relu6(op: Operation) -> list[Node]:
    # Unlike its RELU, TensorFlow Lite Micro's RELU6 does not rescale.
    if not op.input(0).is_coded_like(op.output):
        raise NotSupportedError("the input and output must have the same scale and zero point")
    return _relu(Clamp(0, 6), op)


def _mean(op: Operation) -> list[Node]:
    source = op.input(0)
    op.expect_one_type(source)
    axes = frozenset(op.axis(axis, len(source.shape)) for axis in op.integers(1))
    kept = tuple(1 if axis in axes else extent for axis, extent in enumerate(source.shape))
    if math.prod(kept) != op.output.count:
        raise MalformedError(f"a mean over the axes {sorted(axes)} does not fit the output")
    if not source.is_float:
        _expect_modest_factor(source.scale / op.output.scale, 8)
    return as_shape(op.node(Mean(axes), source, output=replace(op.output, shape=kept)), op.output)


def _resize(kind: type[Resize], op: Operation) -> list[Node]:
    source, size = op.input(0, rank=4), op.integers(1)
    op.expect_one_type(source)
    op.expect_output_shape((source.shape[0], *size, source.shape[3]))
    corners, centres = (bool(op.options.get(name)) for name in ("AlignCorners", "HalfPixelCenters"))
    return [op.node(kind(corners, centres), source)]


def _expect_modest_factor(factor: float, bits: int) -> None:
    """Scaling a number of so many bits must not overflow."""
    if factor >= 2 ** (30 - bits):
        raise MalformedError("the output's scale is far too small for the input's")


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

    _expect_modest_factor(source.scale / op.output.scale, 8 * source.dtype.itemsize)
    return [op.node(Requantize(), source)]


def _dequantize(op: Operation) -> list[Node]:
    source = op.input(0)
    op.expect_types([source], *product(_QUANTIZED, ["float32"]))
    op.expect_output_shape(source.shape)
    return [op.node(Dequantize(), source)]


RULES: dict[str, Callable[[Operation], Imported]] = {
    "ADD": _add,
    "AVERAGE_POOL_2D": partial(_pool, AveragePool),
    "CONCATENATION": shapes.concatenation,
    "CONV_2D": filters.convolution,
    "DEPTHWISE_CONV_2D": filters.depthwise_convolution,
    "DEQUANTIZE": _dequantize,
    "EXPAND_DIMS": shapes.reshape,
    "FULLY_CONNECTED": filters.fully_connected,
    "MAXIMUM": lambda op: [_binary(op, Maximum())],
    "MAX_POOL_2D": partial(_pool, MaxPool),
    "MEAN": _mean,
    "MINIMUM": lambda op: [_binary(op, Minimum())],
    "MUL": _multiply,
    "PACK": shapes.pack,
    "PAD": shapes.pad,
    "PADV2": shapes.pad,
    "QUANTIZE": _quantize,
    "RELU": partial(_relu, Clamp(0)),
    "RELU6": _relu6,
    "RESHAPE": shapes.reshape,
    "RESIZE_BILINEAR": partial(_resize, ResizeBilinear),
    "RESIZE_NEAREST_NEIGHBOR": partial(_resize, ResizeNearest),
    "SHAPE": shapes.shape_of,
    "SLICE": shapes.plain_slice,
    "SOFTMAX": _softmax,
    "SQUEEZE": shapes.reshape,
    "STRIDED_SLICE": shapes.strided_slice,
    "TRANSPOSE": shapes.transpose,
}
