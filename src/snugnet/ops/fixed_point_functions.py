"""Reciprocals, roots and logarithms at run time, with TensorFlow Lite Micro's roundings."""

import math

from snugnet.ir import Builder, Expr
from snugnet.ir.expr import Operand, as_expr, maximum, minimum, select
from snugnet.ir.function import Function
from snugnet.ir.types import INT32, INT64
from snugnet.ops.fixed_point import INT32_MAX
from snugnet.ops.fixed_point_math import (
    NEWTON_STEPS,
    RECIPROCAL_INTERCEPT,
    RECIPROCAL_SLOPE,
    as_fraction,
)

_ROOT_STEPS = 5
_ROOT_OF_HALF = as_fraction(math.sqrt(0.5))


def times(a: Expr, b: Operand) -> Expr:
    """The product of two fractions of 31 bits, with ties upward."""
    return ((a.cast(INT64) * as_expr(b).cast(INT64) + 2**30) >> 31).cast(INT32)


def shifted_right(value: Expr, bits: int) -> Expr:
    """With ties away from zero, for a value well inside int32."""
    return (value + (value >> 31) + (1 << (bits - 1))) >> bits


def _shifted_left(value: Expr, bits: Operand) -> Expr:
    """Saturating, for a value that is not negative."""
    return select(value > (as_expr(INT32_MAX) >> bits), INT32_MAX, value << bits)


def _define_headroom() -> Function:
    b = Builder()
    summary = "How often a number that is not negative can be doubled within int32, up to 31."
    with b.function("headroom", linkage="inline", summary=summary):
        x, bits = b.parameter("x", INT32), b.variable("bits", 0)
        with b.serial("i", 5) as i:
            more = b.bind("more", bits.value + (16 >> i))
            with b.when(x <= (INT32_MAX >> more)):
                b.assign(bits, more)
        b.give(bits.value)
    return b.result


def _define_reciprocal() -> Function:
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


headroom = _define_headroom()
reciprocal = _define_reciprocal()


def _define_inverse_root() -> Function:
    b = Builder()
    summary = "1 / sqrt(x) for x from 1/2 up to 2, both with 28 fraction bits, by Newton's method."
    with b.function("inverse_root", linkage="inline", summary=summary):
        x = b.parameter("x", INT32)
        quarter, estimate = b.bind("quarter", ((x >> 1) + 1) >> 1), b.variable("estimate", 2**28)
        with b.serial("i", _ROOT_STEPS):
            cube = b.bind("cube", times(times(estimate.value, estimate.value), estimate.value) << 6)
            b.assign(estimate, (times(estimate.value, 3 * 2**27) - times(quarter, cube)) << 3)
        b.give(times(estimate.value, _ROOT_OF_HALF))
    return b.result


_INVERSE_ROOT = _define_inverse_root()


def inverse_root(b: Builder, x: Expr) -> tuple[Expr, Expr]:
    """The multiplier and the shift that scale by 1 / sqrt(x). Anything under one counts as one."""
    multiplier, shift = b.variable("multiplier", INT32_MAX), b.variable("shift", 0)
    with b.when(x > 1):
        pairs = b.bind("pairs", (headroom(x) >> 1) - 1)
        root = _INVERSE_ROOT(select(pairs < 0, x >> 2, x << (2 * pairs)))
        b.assign(multiplier, root << maximum(pairs - 11, 0))
        b.assign(shift, maximum(11 - pairs, 0))
    return multiplier.value, shift.value


def _define_logarithm() -> Function:
    b, fourth_root = Builder(), 2**0.25
    summary = "log(x) with 26 fraction bits, for an x of at least 1 with 19."
    with b.function("logarithm", linkage="inline", summary=summary):
        x = b.parameter("x", INT32)

        b.comment("Split x into a power of sqrt(2) and a rest from sqrt(1/2) up to 1.")
        first = b.bind("first", headroom(x))
        second = b.bind("second", headroom(times(x, _ROOT_OF_HALF)))
        turned = b.bind("turned", times(x << first, _ROOT_OF_HALF))
        rest = b.bind("rest", minimum(_shifted_left(turned, 1), _shifted_left(x, second)))
        power = b.bind("power", maximum(45 - 4 * first, 47 - 4 * second) << 23)

        b.comment("A rational function gives the logarithm of the rest, around its middle.")
        middle = as_fraction(1 / fourth_root)
        offset = b.bind("offset", (rest - middle) * 2)
        mean = b.bind("mean", middle + ((rest - middle + 1) >> 1))
        square = b.bind("square", times(offset, offset))
        cubic = times(times(offset, square), as_fraction(11 / 240 * fourth_root))
        above = b.bind("above", times(offset, rest) + cubic)
        linear = offset + as_fraction(2 / fourth_root - fourth_root)
        quadratic = b.bind("quadratic", linear + times(square, as_fraction(fourth_root / 20)))
        below = b.bind(
            "below", times(mean, quadratic) + times(offset, as_fraction(fourth_root / 4))
        )

        fraction = b.bind("fraction", times(shifted_right(above, 6), reciprocal(below)))
        b.give((times(power, as_fraction(math.log(2))) + fraction) * 2)
    return b.result


logarithm = _define_logarithm()
