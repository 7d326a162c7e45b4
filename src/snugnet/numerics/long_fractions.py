"""Fixed point in int64 with 61 bits of fraction, for sums whose terms cancel beyond float32.

It takes only products of two int32, so it needs no FPU, and no compiler flag changes its results.
"""

import math
from functools import cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

from snugnet.ir import Builder, Expr, Function
from snugnet.ir.expr import Operand, const, minimum, select
from snugnet.ir.intrinsics import high_product
from snugnet.ir.types import FLOAT32, INT32, INT64, UINT32, UINT64

FRACTION_BITS = 61
ONE = 1 << FRACTION_BITS
MOST_HALVINGS = FRACTION_BITS + 1
"""So many leave nothing of one."""

_TABLE_BITS, _PIECE_BITS = 5, 21


def fixed(numbers: ArrayLike, fraction_bits: int = FRACTION_BITS) -> NDArray[np.int64]:
    return np.asarray(np.rint(np.ldexp(np.asarray(numbers, float), fraction_bits)), np.int64)


def long_product(a: Expr, b: Expr) -> Expr:
    return a.cast(INT64) * b.cast(INT64)


def _halves(b: Builder, x: Expr) -> tuple[Expr, Expr]:
    """Both are signed, so that each product of two is one instruction."""
    low = b.bind("low", x.cast(INT32))
    return b.bind("high", (x >> 32).cast(INT32) - (low >> 31)), low


@cache
def _product() -> Function:
    b = Builder()
    with b.function("fraction_product", linkage="inline", summary="x * y / 2^61, within 3 units."):
        x, y = b.parameter("x", INT64), b.parameter("y", INT64)
        (x_high, x_low), (y_high, y_low) = _halves(b, x), _halves(b, y)
        crossed = b.bind("crossed", long_product(x_high, y_low) + long_product(x_low, y_high))
        b.give(long_product(x_high, y_high) * 8 + (crossed >> 29))
    return b.result


def product(x: Expr, y: Operand) -> Expr:
    return _product()(x, y)


def reciprocal(b: Builder, x: Expr) -> Expr:
    """For x from 1 to 2. Newton's method twice doubles the 15 bits of a short division."""
    guess = const(2**32 - 1, UINT32) / (x >> FRACTION_BITS - 15).cast(UINT32)
    inverse = b.variable("inverse", guess.cast(INT64) << FRACTION_BITS - 17)
    with b.serial("step", 2):
        b.assign(inverse, product(inverse.value, 2 * ONE - product(x, inverse.value)))
    return inverse.value


def power_of_half(b: Builder, x: Expr, fraction_bits: int) -> Expr:
    """2^-x, to 38 bits. x is not negative, and has at least 32 bits of fraction."""
    steps = 1 << _TABLE_BITS
    middles = b.constant("powers", fixed(0.5 ** ((np.arange(steps) + 0.5) / steps)))
    fraction = b.bind("fraction", x.cast(UINT64) << 64 - fraction_bits)
    middle = b.bind("middle", middles[(fraction >> 64 - _TABLE_BITS).cast(INT32)])

    b.comment("Taylor's series covers the rest, which is within half a step of that entry.")
    rest = b.bind("rest", ((fraction >> 32 - _TABLE_BITS).cast(UINT32) ^ 1 << 31).cast(INT32))
    last, *others = (
        round(2**31 * steps * (-math.log(2) / steps) ** n / math.factorial(n)) for n in (4, 3, 2, 1)
    )
    series = b.variable("series", last)
    for coefficient in others:
        b.assign(series, high_product(rest, series.value) + coefficient)
    slope = b.bind("slope", high_product((middle >> FRACTION_BITS - 31).cast(INT32), series.value))

    halvings = b.bind("halvings", minimum((x >> fraction_bits).cast(INT32), MOST_HALVINGS))
    power = middle + (long_product(slope, rest) >> _TABLE_BITS + 1)
    return b.bind("power", power >> halvings.cast(INT64))


def scaled_onto(b: Builder, start: Expr, x: Expr, scale: Expr) -> Expr:
    """The float32 `start + x * scale`, in which x keeps its low bits if the two cancel."""
    size, signed = b.bind("size", abs(x)), b.bind("signed", select(x < 0, -scale, scale))
    total = b.variable("total", start)
    for shift in (2 * _PIECE_BITS, _PIECE_BITS, 0):
        piece = ((size >> shift).cast(INT32) & 2**_PIECE_BITS - 1).cast(FLOAT32)
        b.assign(total, total.value + piece * 2.0 ** (shift - FRACTION_BITS) * signed)
    return total.value
