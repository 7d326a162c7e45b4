"""Import rules for the operators that combine values along axes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from snugnet.graph.graph import Node
from snugnet.graph.structure import as_shape
from snugnet.graph.tensor import Tensor
from snugnet.importers.refusals import MalformedError, NotSupportedError
from snugnet.importers.tflite.operation import (
    ANY,
    BOOL,
    FLOAT,
    INT8_ONLY,
    INTEGERS,
    NUMBERS,
    QUANTIZED,
    UNSCALED,
    Operation,
    Rule,
)
from snugnet.ir import Expr
from snugnet.ir.expr import maximum, minimum
from snugnet.ir.types import INT32, INT64, DType
from snugnet.ops import arithmetic
from snugnet.ops.add import total_factor, total_to_output
from snugnet.ops.cumulate import Cumulate, cumulated
from snugnet.ops.formula import Formula
from snugnet.ops.reduce import Fold, Largest, Mean, PlainFold, PositionOfExtreme, Reduction, Sum

Combine = Callable[[Expr, Expr], Expr]


def _scaled(kind: type[Fold], op: Operation) -> list[Node]:
    op.expect_one_type(op.input(0), quantized=QUANTIZED)
    # Keras's normalizations take the mean of centred values, whose scale is next to zero.
    op.expect_modest_factor(lambda: op.input(0).scale / op.output.scale, bits=0)
    return _reduced(op, kind(op.axes(1)))


def plain(function: Combine, initial: float, types: Sequence[str], op: Operation) -> list[Node]:
    op.expect_stored_type(op.input(0), types=types)
    return _reduced(op, PlainFold(op.axes(1), function, initial))


def total(op: Operation) -> list[Node]:
    if op.output.dtype.name in INTEGERS:
        return plain(arithmetic.add, 0, INTEGERS, op)
    return _scaled(Sum, op)


def mean(op: Operation) -> list[Node]:
    if op.output.dtype.name not in INTEGERS:
        return _scaled(Mean, op)

    source, dtype = op.input(0), DType.of(op.output.dtype)
    op.expect_stored_type(source, types=INTEGERS)
    wide, sums = (Tensor(t.name, t.shape, np.dtype(np.int64)) for t in (source, op.output))
    count = source.count // op.output.count
    return [
        op.node(Formula("widen", lambda x: x.cast(INT64)), source, output=wide),
        *total(replace(op, inputs=(wide, op.input(1)), outputs=(sums,))),
        op.node(op.formula(lambda x: (x / count).cast(dtype)), sums),
    ]


def extreme(op: Operation, *, is_largest: bool) -> list[Node]:
    source = op.input(0)
    op.expect_stored_type(source, types=NUMBERS)
    if not source.is_coded_like(op.output):
        raise NotSupportedError("the input and output must have the same scale and zero point")

    if not is_largest:
        greatest = -source.lowest if source.is_float else DType.of(source.dtype).limits[1]
        return plain(minimum, greatest, NUMBERS, op)
    if source.dtype.name in INTEGERS:
        return plain(maximum, source.lowest, INTEGERS, op)
    return _reduced(op, Largest(op.axes(1)))


def position_of_extreme(op: Operation, *, is_largest: bool) -> list[Node]:
    if op.output.dtype.name not in ("int32", "int64") or len(op.integers(1)) != 1:
        raise MalformedError("it needs one axis, and an output of int32 or int64")
    return _reduced(op, PositionOfExtreme(op.axes(1), is_largest))


def _reduced(op: Operation, reduction: Reduction) -> list[Node]:
    source, axes = op.input(0), reduction.axes
    kept = tuple(1 if axis in axes else extent for axis, extent in enumerate(source.shape))
    dropped = tuple(extent for axis, extent in enumerate(source.shape) if axis not in axes)
    op.settle_output_shapes(kept if op.options.get("KeepDims") else dropped)
    if math.prod(kept) != op.output.count:
        raise MalformedError(f"reducing the axes {sorted(axes)} does not fit the output")
    return as_shape(op.node(reduction, source, output=replace(op.output, shape=kept)), op.output)


def running_total(op: Operation) -> list[Node]:
    source, axes = op.input(0), op.integers(1)
    if len(axes) != 1:
        raise MalformedError(f"it cannot add along the axes {axes}")
    op.expect_output_shape(source.shape)

    def totals(combine: Combine, output: Tensor) -> list[Node]:
        is_exclusive, is_reversed = (bool(op.options.get(n)) for n in ("Exclusive", "Reverse"))
        operator = Cumulate(combine, 0, is_exclusive, is_reversed)
        return cumulated(operator, source, op.axis(axes[0], len(source.shape)), output, op.origin)

    if source.dtype.name not in QUANTIZED:
        op.expect_stored_type(source, types=UNSCALED)
        return totals(arithmetic.add, op.output)

    op.expect_one_type(source, quantized=INT8_ONLY)
    op.expect_modest_factor(lambda: total_factor(source, op.output), bits=30)
    steps = Tensor(op.output.name, source.shape, np.dtype(np.int32))
    return [
        *totals(lambda so_far, x: arithmetic.add(so_far, x.cast(INT32) - source.zero_point), steps),
        op.node(op.formula(partial(total_to_output, source=source, output=op.output)), steps),
    ]


_KEEPS_SCALE = "Any axes. The output has the input's scale."
_POSITIONS = "To int32 or int64."

RULES = {
    "ARG_MAX": Rule(partial(position_of_extreme, is_largest=True), ANY, _POSITIONS),
    "ARG_MIN": Rule(partial(position_of_extreme, is_largest=False), ANY, _POSITIONS),
    "CUMSUM": Rule(
        running_total,
        (*FLOAT, *INT8_ONLY, *INTEGERS),
        "As in Micro, an int8 input's zero point is taken off once more.",
    ),
    "MEAN": Rule(mean, NUMBERS, "Any axes."),
    "REDUCE_ALL": Rule(partial(plain, arithmetic.least, True, BOOL), BOOL, "Any axes."),
    "REDUCE_ANY": Rule(partial(plain, arithmetic.greatest, False, BOOL), BOOL, "Any axes."),
    "REDUCE_MAX": Rule(partial(extreme, is_largest=True), NUMBERS, _KEEPS_SCALE),
    "REDUCE_MIN": Rule(partial(extreme, is_largest=False), NUMBERS, _KEEPS_SCALE),
    "REDUCE_PROD": Rule(partial(plain, arithmetic.multiply, 1, UNSCALED), UNSCALED, "Any axes."),
    "SUM": Rule(total, NUMBERS, "Any axes."),
}
