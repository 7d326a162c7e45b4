"""Import rules for the operators that combine values along axes or in windows."""

import math
from dataclasses import replace
from functools import partial

from snugnet.graph.graph import Node
from snugnet.graph.structure import as_shape
from snugnet.importers.refusals import MalformedError, NotSupportedError
from snugnet.importers.tflite.operation import INT8_ONLY, QUANTIZED, Operation, Rule
from snugnet.ops.pooling import AveragePool, MaxPool, Pool
from snugnet.ops.reduce import Fold, Largest, Mean, PositionOfExtreme, Reduction, Sum
from snugnet.ops.resize import Resize, ResizeBilinear, ResizeNearest
from snugnet.ops.softmax import Softmax, input_factor, int16_factor


def pool(kind: type[Pool], op: Operation) -> list[Node]:
    source = op.input(0, rank=4)
    op.expect_one_type(source, quantized=QUANTIZED)

    batch, height, width, channels = source.shape
    rows = op.window("H", op.options.get("FilterHeight", 0), height)
    columns = op.window("W", op.options.get("FilterWidth", 0), width)
    op.expect_output_shape(
        (batch, rows.output_extent(height), columns.output_extent(width), channels)
    )
    return [op.node(kind(rows, columns, op.clamp()), source)]


def resize(kind: type[Resize], op: Operation) -> list[Node]:
    source, size = op.input(0, rank=4), op.integers(1)
    op.expect_one_type(source, quantized=INT8_ONLY if kind is ResizeBilinear else QUANTIZED)
    if len(size) != 2:
        raise MalformedError(f"{size} is not a height and a width")
    op.expect_output_shape((source.shape[0], *size, source.shape[3]))
    corners, centres = (bool(op.options.get(name)) for name in ("AlignCorners", "HalfPixelCenters"))
    if corners and centres and kind is ResizeBilinear:
        raise MalformedError("it cannot both align corners and use half-pixel centres")
    return [op.node(kind(corners, centres), source)]


def fold(kind: type[Fold], op: Operation) -> list[Node]:
    op.expect_one_type(op.input(0))
    op.expect_modest_ratio()
    return _reduced(op, kind(_axes(op)))


def largest(op: Operation) -> list[Node]:
    if not op.input(0).is_coded_like(op.output):
        raise NotSupportedError("the input and output must have the same scale and zero point")
    return fold(Largest, op)


def position_of_extreme(op: Operation, *, is_largest: bool) -> list[Node]:
    if op.output.dtype.name not in ("int32", "int64") or len(op.integers(1)) != 1:
        raise MalformedError("it needs one axis, and an output of int32 or int64")
    return _reduced(op, PositionOfExtreme(_axes(op), is_largest))


def _axes(op: Operation) -> frozenset[int]:
    return frozenset(op.axis(axis, len(op.input(0).shape)) for axis in op.integers(1))


def _reduced(op: Operation, reduction: Reduction) -> list[Node]:
    source, axes = op.input(0), reduction.axes
    kept = tuple(1 if axis in axes else extent for axis, extent in enumerate(source.shape))
    if math.prod(kept) != op.output.count:
        raise MalformedError(f"reducing the axes {sorted(axes)} does not fit the output")
    return as_shape(op.node(reduction, source, output=replace(op.output, shape=kept)), op.output)


def softmax(op: Operation) -> list[Node]:
    source = op.input(0)
    op.expect_types(
        [source],
        ("int8", "int8"),
        ("int8", "int16"),
        ("int16", "int16"),
        ("uint8", "uint8"),
        ("float32", "float32"),
    )
    op.expect_output_shape(source.shape)

    beta = op.options.get("Beta", 0.0)
    if source.dtype.name == "int16":
        is_in_range, wide = 0 < int16_factor(beta, source.scale) < 2**14, (2**15, 0)
    else:
        is_in_range, wide = (
            source.is_float or input_factor(beta, source.scale) > 1,
            (2**16, -(2**15)),
        )
    if not (math.isfinite(beta) and is_in_range):
        raise MalformedError(f"its beta of {beta} is out of range")

    op.expect_output_coding(int8=(256, -128), uint8=(256, 0), int16=wide)
    return [op.node(Softmax(beta), source)]


RULES = {
    "ARG_MAX": Rule(partial(position_of_extreme, is_largest=True)),
    "ARG_MIN": Rule(partial(position_of_extreme, is_largest=False)),
    "AVERAGE_POOL_2D": Rule(partial(pool, AveragePool)),
    "MAX_POOL_2D": Rule(partial(pool, MaxPool)),
    "MEAN": Rule(partial(fold, Mean)),
    "REDUCE_MAX": Rule(largest),
    "RESIZE_BILINEAR": Rule(partial(resize, ResizeBilinear)),
    "RESIZE_NEAREST_NEIGHBOR": Rule(partial(resize, ResizeNearest)),
    "SOFTMAX": Rule(softmax),
    "SUM": Rule(partial(fold, Sum)),
}
