"""TensorFlow Lite Micro's requantization, on numbers at compile time and in the IR.

Requantizing rounds twice: the product with the multiplier to nearest with ties upward, and then the
right shift to nearest with ties away from zero. One rounding would differ on about 1 value in 500.
"""

import math
from dataclasses import dataclass
from functools import cache
from typing import SupportsFloat, cast

import numpy as np

from snugnet.graph.tensor import Tensor
from snugnet.ir import Builder, Expr
from snugnet.ir.expr import Operand, as_expr, maximum, minimum
from snugnet.ir.function import Function
from snugnet.ir.intrinsics import high_product
from snugnet.ir.types import INT32, INT64, DType
from snugnet.numerics.inline import inline_function

INT32_MAX = INT32.limits[1]


def rounded(value: SupportsFloat) -> int:
    """The nearest integer, with ties away from zero as in C. Python's `round` ties to even."""
    exact = float(value)
    return int(math.copysign(math.floor(abs(exact) + 0.5), exact))


def working_scale(tensor: Tensor) -> float:
    """The scale that multipliers are made from. LiteRT, the reference for uint8, uses float32."""
    return cast(float, np.float32(tensor.scale)) if tensor.dtype == np.uint8 else tensor.scale


@dataclass(frozen=True)
class Scaling:
    """The factor `multiplier / 2**31 / 2**shift`. A negative shift is left, before the product."""

    multiplier: int
    shift: int

    @staticmethod
    def nearest(factor: float) -> "Scaling":
        fraction, exponent = math.frexp(factor)
        multiplier = rounded(fraction * 2**31)
        if multiplier == 2**31:
            multiplier, exponent = 2**30, exponent + 1
        return Scaling(0, 0) if exponent < -31 else Scaling(multiplier, -exponent)

    def __call__(self, value: int) -> int:
        """The exact result, for a value whose left shift fits 32 bits."""
        product = doubling_high_product(value << max(-self.shift, 0), self.multiplier)
        return rounding_shift(product, max(self.shift, 0))

    @property
    def short(self) -> int:
        """The multiplier cut to 16 bits, as `rescale_wide` takes it."""
        return min((self.multiplier + 2**15) >> 16, 2**15 - 1)

    def wide(self, value: int) -> int:
        """The exact result of `rescale_wide`."""
        return (value * self.short * 2**17 + (1 << (self.shift + 31))) >> (self.shift + 32)

    def once(self, value: int) -> int:
        """The exact result of `rescale_once`."""
        return rounding_shift(value * self.multiplier, self.shift + 31)


def doubling_high_product(a: int, b: int) -> int:
    return min((a * b + 2**30) >> 31, INT32_MAX)


def rounding_shift(value: int, shift: int) -> int:
    return (value + (1 << (shift - 1)) - (value < 0)) >> shift if shift else value


def times(a: Expr, b: Operand) -> Expr:
    """The rounding doubling high product of two Q31 numbers, with ties upward."""
    return ((a.cast(INT64) * as_expr(b).cast(INT64) + 2**30) >> 31).cast(INT32)


def shifted_right(value: Expr, bits: int) -> Expr:
    """A rounding right shift, with ties away from zero, for a value well inside int32."""
    return (value + (value >> 31) + (1 << (bits - 1))) >> bits


def _doubling_product(b: Builder, value: Expr, multiplier: Expr) -> Expr:
    if value.dtype.lanes == 1:
        return times(value, multiplier)

    # A vector of int64 would outgrow a register. A multiplier that wraps is 2**32 short.
    doubled = b.bind("doubled", multiplier << 1)
    return high_product(value, doubled) + (value & (doubled >> 31))


@cache
def _rescale(dtype: DType, factors: DType) -> Function:
    b = Builder()
    summary = "Scale by multiplier / 2^31 / 2^shift, rounding as TensorFlow Lite Micro does."
    name = "rescale" if dtype.lanes == 1 else f"rescale{'_each' * (factors.lanes > 1)}_{dtype}"
    with b.function(name, linkage="inline", summary=summary):
        value = b.parameter("value", dtype)
        multiplier, shift = (b.parameter(n, factors) for n in ("multiplier", "shift"))
        right = b.bind("right", maximum(shift, 0))
        shifted = b.bind("shifted", value << (right - shift))
        product = b.bind("product", _doubling_product(b, shifted, multiplier))

        mask = b.bind("mask", INT32_MAX >> (31 - right))
        threshold = b.bind("threshold", (mask >> 1) - (product >> 31))
        b.give((product >> right) + ((product & mask) > threshold).cast(INT32))
    return b.result


def rescale(value: Expr, multiplier: Operand, shift: Operand) -> Expr:
    """Requantize any int32, or a vector of them, by a multiplier and a shift or one for each."""
    factors = INT32.with_lanes(max(as_expr(each).dtype.lanes for each in (multiplier, shift)))
    return _rescale(INT32.with_lanes(value.dtype.lanes), factors)(value, multiplier, shift)


@inline_function(
    "Scale a long sum as `rescale` would, and saturate at 2^30.",
    value=INT64,
    multiplier=INT64,
    shift=INT64,
)
def rescale_long(b: Builder, value: Expr, multiplier: Expr, shift: Expr) -> Expr:
    right = b.bind("right", maximum(shift, 0))
    left = b.bind("left", right - shift)
    limit = b.bind("limit", 2**60 >> left)
    shifted = b.bind("shifted", minimum(maximum(value, -limit), limit) << left)

    b.comment("The whole product would not fit 64 bits.")
    low = b.bind("low", ((shifted & INT32_MAX) * multiplier + 2**30) >> 31)
    product = b.bind("product", (shifted >> 31) * multiplier + low)

    mask = b.bind("mask", (1 << right) - 1)
    threshold = b.bind("threshold", (mask >> 1) - (product >> 63))
    result = b.bind("result", (product >> right) + ((product & mask) > threshold).cast(INT64))
    return minimum(maximum(result, -(2**30)), 2**30).cast(INT32)


def rescale_wide(value: Expr, multiplier: Operand, shift: Operand) -> Expr:
    """Requantize an int64 accumulator to int32, with a 16-bit multiplier and one rounding."""
    short = minimum((as_expr(multiplier).cast(INT64) + 2**15) >> 16, 2**15 - 1)
    bits = as_expr(shift).cast(INT64) + 14
    return ((((value * short) >> bits) + 1) >> 1).cast(INT32)


@inline_function(
    "Scale by a multiplier's upper half with one rounding, for a shift of two or more.",
    value=INT32,
    multiplier=INT32,
    shift=INT32,
)
def rescale_short(b: Builder, value: Expr, multiplier: Expr, shift: Expr) -> Expr:
    short = b.bind("upper", multiplier >> 16)
    product = b.bind("product", (value >> 16) * short + (((value & 0xFFFF) * short) >> 16))
    return ((product >> (shift - 2)) + 1) >> 1


@inline_function(
    "Scale a sum under 2^31 with one rounding, as LiteRT's uint8 dense layers do.",
    value=INT64,
    multiplier=INT32,
    shift=INT32,
)
def rescale_once(b: Builder, value: Expr, multiplier: Expr, shift: Expr) -> Expr:
    product, bits = b.bind("product", value * multiplier.cast(INT64)), shift.cast(INT64) + 30
    return ((((product + (product >> 63)) >> bits) + 1) >> 1).cast(INT32)


def rescale_by(b: Builder, value: Expr, scaling: Scaling) -> Expr:
    """`rescale` by constants. A scalar takes a high product where its rounding cannot overflow."""
    multiplier, shift = scaling.multiplier, scaling.shift
    if value.dtype.lanes > 1 or shift < 1 or not 2**30 <= multiplier <= 2**31 - 2**shift:
        return rescale(value, multiplier, shift)

    # The doubled multiplier wraps, and so is 2**32 short.
    product = high_product(value, 2 * multiplier - 2**32) + value
    return shifted_right(b.bind("product", product), shift)


@cache
def _small_product(dtype: DType) -> Function:
    """`times`, for a vector that can be doubled."""
    b = Builder()
    with b.function(f"small_product_{dtype}", linkage="inline"):
        value, multiplier = b.parameter("value", dtype), b.parameter("multiplier", INT32)
        b.give(high_product(value << 1, multiplier))
    return b.result


def rescale_small(b: Builder, value: Expr, scaling: Scaling) -> Expr:
    """A cheaper `rescale`, for scalars or vectors whose left-shifted value is under 2**30."""
    if scaling.multiplier == 2**30 and scaling.shift < 0:
        return value << (-scaling.shift - 1)

    if scaling.multiplier == 2**30:
        product = (value + 1) >> 1
    elif value.dtype.lanes > 1:
        shifted = value << -scaling.shift if scaling.shift < 0 else value
        product = _small_product(value.dtype)(shifted, scaling.multiplier)
    else:
        product = high_product(value << (1 + max(-scaling.shift, 0)), scaling.multiplier)
    if scaling.shift <= 0:
        return product
    return shifted_right(b.bind("product", product), scaling.shift)


def rescale_within(b: Builder, value: Expr, scaling: Scaling, bound: int) -> Expr:
    """The cheapest `rescale` for a value whose magnitude is under `bound`."""
    if bound << max(-scaling.shift, 0) <= 2**30 and scaling.shift < 31:
        return rescale_small(b, value, scaling)
    if bound <= 2**30 + 1 and 0 < scaling.shift < 31 and value.dtype.lanes == 1:
        # The value cannot be doubled, so the multiplier is. That wraps, and is 2**32 short.
        value = b.bind("value", value)
        product = high_product(value, 2 * scaling.multiplier - 2**32) + value
        return shifted_right(b.bind("product", product), scaling.shift)
    return rescale(value, scaling.multiplier, scaling.shift)


def is_modest_factor(factor: float, bits: int) -> bool:
    """Whether a number of so many bits can be scaled by the factor without overflow."""
    return bool(factor < 2 ** (30 - bits))
