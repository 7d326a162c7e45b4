"""Softmax along the last axis."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.graph import Node
from snugnet.graph.operator import Element, Site
from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import minimum, select
from snugnet.ir.intrinsics import exp, saturate
from snugnet.ir.types import INT32, INT64, UINT32, DType
from snugnet.ops.fixed_point import Scaling, rescale
from snugnet.ops.fixed_point_functions import reciprocal
from snugnet.ops.fixed_point_math import exp_of_negative
from snugnet.ops.interpolation import interpolated
from snugnet.ops.lines import AlongLines, largest_of

_DIFFERENCE_FRACTION_BITS = 26
_SUM_INTEGER_BITS = 12
_INT16_RANGE = 10
"""How far below the largest input the table of int16 exponentials reaches."""
_INT16_SUM_BITS = 28


@dataclass(frozen=True)
class Softmax(AlongLines):
    name = "softmax"

    beta: float = 1.0

    def define(self, node: Node, site: Site) -> Element:
        b, (source,), read = site.builder, node.inputs, self.reader(node, site)
        length, largest = source.row_shape[-1], largest_of(b, source, read)

        if source.is_float:
            return _normalize_floats(b, length, lambda i: exp((read(i) - largest) * self.beta))

        if source.dtype.name == "int16":
            curve = interpolated(b, "exponentials", math.exp, -_INT16_RANGE, 0)
            scaling = Scaling.nearest(int16_factor(self.beta, source.scale))

            def exponential(i: Expr) -> Expr:
                below = read(i).cast(INT32) - largest
                return curve(rescale(below, scaling.multiplier, scaling.shift) + 32767)

            return _normalize_int16(b, length, exponential)

        table = b.constant("exponentials", exponentials(self.beta, source.scale))
        return _normalize_fixed_point(
            b,
            length,
            lambda i: table[minimum(largest - read(i).cast(INT32), table.count - 1)],
            DType.of(node.output.dtype),
        )


def _normalize_floats(b: Builder, length: int, exponential: Element) -> Element:
    total = b.variable("total", 0.0)
    with b.serial("i", length) as i:
        b.assign(total, total.value + exponential(i))
    return lambda channel: exponential(channel) / total.value


def sum_of_exponentials(b: Builder, length: int, exponential: Element) -> Buffer:
    """Exponentials have 31 fraction bits, and their sum has 19."""
    # Past 2**31 every share rounds to zero, so the sum may stop there instead of overflowing.
    total = b.variable("total", 0, UINT32)
    with b.serial("i", length) as i:
        term = ((exponential(i) >> (_SUM_INTEGER_BITS - 1)) + 1) >> 1
        b.assign(total, minimum(total.value + term.cast(UINT32), 2**31))
    return total


def _normalize_fixed_point(b: Builder, length: int, exponential: Element, dtype: DType) -> Element:
    total = sum_of_exponentials(b, length, exponential)

    b.comment("The sum is 2^exponent times a number from 1 up to 2.")
    exponent = b.variable("exponent", _SUM_INTEGER_BITS)
    with b.serial("i", _SUM_INTEGER_BITS), b.when(total.value < 2**31):
        b.assign(total, total.value << 1)
        b.assign(exponent, exponent.value - 1)

    inverse = b.bind("inverse", reciprocal((total.value - 2**31).cast(INT32)))
    shift = b.bind("shift", exponent.value + (31 - dtype.bits))

    def element(channel: Expr) -> Expr:
        share = select(shift < 32, rescale(exponential(channel), inverse, shift), 0)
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
    inverse = b.bind("inverse", curve(fraction - 2**15))

    def element(channel: Expr) -> Expr:
        product = (exponential(channel) * inverse).cast(INT64)
        return minimum(((product >> (shift.value - 1)) + 1) >> 1, 2**15 - 1)

    return element


def input_factor(beta: float, scale: float) -> float:
    """What scales a difference of stored inputs to fixed point. It must be above one."""
    return float(min(beta * scale * 2**_DIFFERENCE_FRACTION_BITS, 2**31 - 1))


def int16_factor(beta: float, scale: float) -> float:
    """What scales a difference of int16 inputs to the range of the table."""
    return beta * scale / (_INT16_RANGE / 65535)


def difference_scaling(beta: float, scale: float) -> tuple[Scaling, int]:
    """That factor, and the largest difference that it can scale."""
    scaling = Scaling.nearest(input_factor(beta, scale))
    return scaling, (31 << _DIFFERENCE_FRACTION_BITS) >> -scaling.shift


def exponentials(beta: float, scale: float) -> NDArray[np.int32]:
    """exp(-beta * scale * d) for each distance d below the largest input, up to the first zero."""
    scaling, radius = difference_scaling(beta, scale)
    table = [
        exp_of_negative(scaling(-d), _DIFFERENCE_FRACTION_BITS) for d in range(min(radius, 255) + 1)
    ]
    return np.array([*table, 0][:256], np.int32)
