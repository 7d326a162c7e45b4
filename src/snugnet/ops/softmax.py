"""Softmax along the last axis."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.graph import Node
from snugnet.graph.operator import Element, Operator, RowAccess, Site
from snugnet.ir import Builder, Expr
from snugnet.ir.expr import maximum, minimum, select
from snugnet.ir.function import Function
from snugnet.ir.intrinsics import exp, saturate
from snugnet.ir.types import INT32, INT64, UINT32, DType
from snugnet.ops.fixed_point import (
    INT32_MAX,
    Scaling,
    rescale,
)
from snugnet.ops.fixed_point_math import (
    NEWTON_STEPS,
    RECIPROCAL_INTERCEPT,
    RECIPROCAL_SLOPE,
    exp_of_negative,
)
from snugnet.ops.interpolation import interpolated

_DIFFERENCE_FRACTION_BITS = 26
_SUM_INTEGER_BITS = 12
_INT16_RANGE = 10
"""How far below the largest input the table of int16 exponentials reaches."""
_INT16_SUM_BITS = 28


@dataclass(frozen=True)
class Softmax(Operator):
    name = "softmax"

    beta: float = 1.0

    def row_access(self, node: Node, operand: int) -> RowAccess:
        return RowAccess()

    def along_height(self, node: Node) -> Operator:
        return self

    def define(self, node: Node, site: Site) -> Element:
        b, (source,) = site.builder, node.inputs
        row, line = site.row(0), site.index[len(source.row_grid) :]
        length = source.row_shape[-1]

        largest = b.variable("largest", row[(*line, 0)], None if source.is_float else INT32)
        if length > 1:
            with b.serial("i", length, start=1) as i:
                b.assign(largest, maximum(largest.value, row[(*line, i)].cast(largest.value.dtype)))

        if source.is_float:
            return _normalize_floats(
                b, length, lambda i: exp((row[(*line, i)] - largest.value) * self.beta)
            )

        if source.dtype.name == "int16":
            curve = interpolated(b, "exponentials", math.exp, -_INT16_RANGE, 0)
            scaling = Scaling.nearest(int16_factor(self.beta, source.scale))

            def exponential(i: Expr) -> Expr:
                below = row[(*line, i)].cast(INT32) - largest.value
                return curve(rescale(below, scaling.multiplier, scaling.shift) + 32767)

            return _normalize_int16(b, length, exponential)

        table = b.constant("exponentials", exponentials(self.beta, source.scale))
        return _normalize_fixed_point(
            b,
            length,
            lambda i: table[minimum(largest.value - row[(*line, i)].cast(INT32), table.count - 1)],
            DType.of(node.output.dtype),
        )


def _normalize_floats(b: Builder, length: int, exponential: Element) -> Element:
    total = b.variable("total", 0.0)
    with b.serial("i", length) as i:
        b.assign(total, total.value + exponential(i))
    return lambda channel: exponential(channel) / total.value


def _normalize_fixed_point(b: Builder, length: int, exponential: Element, dtype: DType) -> Element:
    """Exponentials have 31 fraction bits, and their sum has 19."""
    # Past 2**31 every share rounds to zero, so the sum may stop there instead of overflowing.
    total = b.variable("total", 0, UINT32)
    with b.serial("i", length) as i:
        term = ((exponential(i) >> (_SUM_INTEGER_BITS - 1)) + 1) >> 1
        b.assign(total, minimum(total.value + term.cast(UINT32), 2**31))

    b.comment("The sum is 2^exponent times a number from 1 up to 2.")
    exponent = b.variable("exponent", _SUM_INTEGER_BITS)
    with b.serial("i", _SUM_INTEGER_BITS), b.when(total.value < 2**31):
        b.assign(total, total.value << 1)
        b.assign(exponent, exponent.value - 1)

    reciprocal = b.bind("reciprocal", _RECIPROCAL((total.value - 2**31).cast(INT32)))
    shift = b.bind("shift", exponent.value + (31 - dtype.bits))

    def element(channel: Expr) -> Expr:
        share = select(shift < 32, rescale(exponential(channel), reciprocal, shift), 0)
        return saturate(share + dtype.limits[0], dtype)

    return element


def _normalize_int16(b: Builder, length: int, exponential: Element) -> Element:
    """Exponentials and results have 15 fraction bits."""
    total = b.variable("total", 0, INT64)
    with b.serial("i", length) as i:
        b.assign(total, total.value + exponential(i).cast(INT64))

    b.comment("The sum is 2^shift times a number from 1 up to 2.")
    shift = b.variable("shift", 14, INT64)
    with b.serial("i", _INT16_SUM_BITS), b.when((total.value >> shift.value) >= 2):
        b.assign(shift, shift.value + 1)

    fraction = ((((total.value << 17) >> shift.value) + 1) >> 1).cast(INT32) - 2**16
    curve = interpolated(b, "reciprocals", lambda x: 1 / (1 + x), 0, 1)
    reciprocal = b.bind("reciprocal", curve(fraction - 2**15))

    def element(channel: Expr) -> Expr:
        product = (exponential(channel) * reciprocal).cast(INT64)
        return minimum(((product >> (shift.value - 1)) + 1) >> 1, 2**15 - 1)

    return element


def _define_reciprocal() -> Function:
    def times(a: Expr, b: Expr) -> Expr:
        return ((a.cast(INT64) * b.cast(INT64) + 2**30) >> 31).cast(INT32)

    b = Builder()
    summary = "1 / (1 + x) for x from 0 up to 1, both with 31 fraction bits, by Newton's method."
    with b.function("reciprocal", linkage="inline", summary=summary):
        x = b.parameter("x", INT32)
        half = b.bind("half", (x >> 1) + 2**30)

        # The estimate of 1 / half has 29 fraction bits.
        slope = b.bind("slope", RECIPROCAL_SLOPE)
        estimate = b.variable("estimate", times(half, slope) + RECIPROCAL_INTERCEPT)
        with b.serial("i", NEWTON_STEPS):
            error = b.bind("error", 2**29 - times(half, estimate.value))
            b.assign(estimate, estimate.value + (times(estimate.value, error) << 2))
        b.give(select(estimate.value < 2**30, estimate.value << 1, INT32_MAX))
    return b.result


_RECIPROCAL = _define_reciprocal()


def input_factor(beta: float, scale: float) -> float:
    """What scales a difference of stored inputs to fixed point. It must be above one."""
    return float(min(beta * scale * 2**_DIFFERENCE_FRACTION_BITS, 2**31 - 1))


def int16_factor(beta: float, scale: float) -> float:
    """What scales a difference of int16 inputs to the range of the table."""
    return beta * scale / (_INT16_RANGE / 65535)


def exponentials(beta: float, scale: float) -> NDArray[np.int32]:
    """exp(-beta * scale * d) for each distance d below the largest input, up to the first zero."""
    scaling = Scaling.nearest(input_factor(beta, scale))
    radius = (31 << _DIFFERENCE_FRACTION_BITS) >> -scaling.shift
    table = [
        exp_of_negative(scaling(-d), _DIFFERENCE_FRACTION_BITS) for d in range(min(radius, 255) + 1)
    ]
    return np.array([*table, 0][:256], np.int32)
