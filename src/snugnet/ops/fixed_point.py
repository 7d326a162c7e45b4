"""TensorFlow Lite Micro's fixed-point scaling, on numbers at compile time and in the IR.

It rounds twice: the product with the multiplier to nearest with ties upward, and then the right
shift to nearest with ties away from zero. One rounding would differ on about one value in 500.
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

INT32_MAX = INT32.limits[1]


def rounded(value: SupportsFloat) -> int:
    """The nearest integer, with ties away from zero as in C. Python's `round` ties to even."""
    exact = float(value)
    return int(math.copysign(math.floor(abs(exact) + 0.5), exact))


def working_scale(tensor: Tensor) -> float:
    """A scale to form factors from. LiteRT, the reference for uint8, uses single precision."""
    return cast(float, np.float32(tensor.scale)) if tensor.dtype == np.uint8 else tensor.scale


@dataclass(frozen=True)
class Scaling:
    """The factor `multiplier / 2**31 / 2**shift`. A negative shift goes left, and first."""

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

    def wide(self, value: int) -> int:
        """What `rescale_wide` gives."""
        short = min((self.multiplier + 2**15) >> 16, 2**15 - 1)
        return (value * short * 2**17 + (1 << (self.shift + 31))) >> (self.shift + 32)


def doubling_high_product(a: int, b: int) -> int:
    return min((a * b + 2**30) >> 31, INT32_MAX)


def rounding_shift(value: int, shift: int) -> int:
    return (value + (1 << (shift - 1)) - (value < 0)) >> shift if shift else value


def _doubling_product(b: Builder, value: Expr, multiplier: Expr) -> Expr:
    if value.dtype.lanes == 1:
        return ((value.cast(INT64) * multiplier.cast(INT64) + 2**30) >> 31).cast(INT32)

    # A vector of int64 would outgrow a register. A multiplier that wraps is 2**32 short.
    doubled = b.bind("doubled", multiplier << 1)
    return high_product(value, doubled) + (value & (doubled >> 31))


@cache
def _rescale(dtype: DType) -> Function:
    b = Builder()
    summary = "Scale by multiplier / 2^31 / 2^shift, rounding as TensorFlow Lite Micro does."
    name = "rescale" if dtype.lanes == 1 else f"rescale_{dtype}"
    with b.function(name, linkage="inline", summary=summary):
        value = b.parameter("value", dtype)
        multiplier, shift = (b.parameter(n, INT32) for n in ("multiplier", "shift"))
        right = b.bind("right", maximum(shift, 0))
        shifted = b.bind("shifted", value << (right - shift))
        product = b.bind("product", _doubling_product(b, shifted, multiplier))

        mask = b.bind("mask", INT32_MAX >> (31 - right))
        threshold = b.bind("threshold", (mask >> 1) - (product >> 31))
        b.give((product >> right) + ((product & mask) > threshold).cast(INT32))
    return b.result


def rescale(value: Expr, multiplier: Operand, shift: Operand) -> Expr:
    """Apply a scaling to any int32, or to a vector of them."""
    return _rescale(INT32.with_lanes(value.dtype.lanes))(value, multiplier, shift)


def rescale_wide(value: Expr, multiplier: Operand, shift: Operand) -> Expr:
    """Scale an int64 sum to int32. Here the multiplier is cut to 16 bits, and rounds once."""
    short = minimum((as_expr(multiplier).cast(INT64) + 2**15) >> 16, 2**15 - 1)
    bits = as_expr(shift).cast(INT64) + 14
    return ((((value * short) >> bits) + 1) >> 1).cast(INT32)


def rescale_once(b: Builder, value: Expr, multiplier: Expr, shift: Expr) -> Expr:
    """Scale an int64 under 2**31 to int32 with one rounding, as LiteRT's dense layers do."""
    product, bits = b.bind("product", value * multiplier.cast(INT64)), shift.cast(INT64) + 30
    return ((((product + (product >> 63)) >> bits) + 1) >> 1).cast(INT32)


def rescale_small(b: Builder, value: Expr, scaling: Scaling) -> Expr:
    """The same more cheaply, and on vectors too, if the left-shifted value is under 2**30."""
    if scaling.multiplier == 2**30 and scaling.shift < 0:
        return value << (-scaling.shift - 1)

    product = high_product(value << (1 + max(-scaling.shift, 0)), scaling.multiplier)
    if scaling.shift <= 0:
        return product
    product = b.bind("product", product)
    return (product + (product >> 31) + (1 << (scaling.shift - 1))) >> scaling.shift
