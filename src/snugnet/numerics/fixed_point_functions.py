"""Reciprocals, roots, exp and log at run time, with TensorFlow Lite Micro's roundings."""

import math
from functools import partial

import numpy as np

from snugnet.ir import Builder, Expr
from snugnet.ir.expr import Operand, as_expr, maximum, minimum, select
from snugnet.ir.intrinsics import high_product
from snugnet.ir.types import INT32
from snugnet.numerics.fixed_point import INT32_MAX, rescale, shifted_right, times
from snugnet.numerics.fixed_point_math import (
    EXP_CENTRE,
    EXP_FACTORS,
    NEWTON_STEPS,
    RECIPROCAL_INTERCEPT,
    RECIPROCAL_SLOPE,
    as_fraction,
)
from snugnet.numerics.inline import inline_function

_ROOT_STEPS = 5
_ROOT_OF_HALF = as_fraction(math.sqrt(0.5))


def _shifted_left(value: Expr, bits: Operand) -> Expr:
    """A saturating left shift, for a value that is not negative."""
    return select(value > (as_expr(INT32_MAX) >> bits), INT32_MAX, value << bits)


@inline_function(
    "How often a number that is not negative can be doubled within int32, up to 31.", x=INT32
)
def headroom(b: Builder, x: Expr) -> Expr:
    bits = b.variable("bits", 0)
    with b.serial("i", 5) as i:
        more = b.bind("more", bits.value + (16 >> i))
        with b.when(x <= (INT32_MAX >> more)):
            b.assign(bits, more)
    return bits.value


@inline_function(
    "1 / (1 + x) for x from 0 up to 1, both with 31 fraction bits, by Newton's method.", x=INT32
)
def reciprocal(b: Builder, x: Expr) -> Expr:
    half = b.bind("half", (x >> 1) + 2**30)

    # As `times`, but a core without a long multiply has a native for it.
    product = partial(rescale, shift=0)

    # The estimate of 1 / half has 29 fraction bits.
    estimate = b.variable("estimate", product(half, RECIPROCAL_SLOPE) + RECIPROCAL_INTERCEPT)
    with b.serial("i", NEWTON_STEPS):
        error = b.bind("error", 2**29 - product(half, estimate.value))
        b.assign(estimate, estimate.value + (product(estimate.value, error) << 2))
    return select(estimate.value < 2**30, estimate.value << 1, INT32_MAX)


@inline_function(
    "1 / sqrt(x) for x from 1/2 up to 2, both with 28 fraction bits, by Newton's method.", x=INT32
)
def _inverse_root(b: Builder, x: Expr) -> Expr:
    quarter, estimate = b.bind("quarter", ((x >> 1) + 1) >> 1), b.variable("estimate", 2**28)
    with b.serial("i", _ROOT_STEPS):
        cube = b.bind("cube", times(times(estimate.value, estimate.value), estimate.value) << 6)
        b.assign(estimate, (times(estimate.value, 3 * 2**27) - times(quarter, cube)) << 3)
    return times(estimate.value, _ROOT_OF_HALF)


def inverse_root(b: Builder, x: Expr) -> tuple[Expr, Expr]:
    """The multiplier and the shift that scale by 1 / sqrt(x). Anything under one counts as one."""
    multiplier, shift = b.variable("multiplier", INT32_MAX), b.variable("shift", 0)
    with b.when(x > 1):
        pairs = b.bind("pairs", (headroom(x) >> 1) - 1)
        root = _inverse_root(select(pairs < 0, x >> 2, x << (2 * pairs)))
        b.assign(multiplier, root << maximum(pairs - 11, 0))
        b.assign(shift, maximum(11 - pairs, 0))
    return multiplier.value, shift.value


def exp_of_fixed_point(b: Builder, x: Expr, fraction_bits: int) -> Expr:
    """`fixed_point_math.exp_of_negative`, for an x from -32 to 0."""

    def product(small: Expr, other: Operand) -> Expr:
        return high_product(small << 1, other)

    b.comment("A Taylor series around -1/8 covers the part of x from -1/4 up to 0.")
    quarter = 1 << (fraction_bits - 2)
    t = b.bind("t", ((x & (quarter - 1)) << (31 - fraction_bits)) - as_fraction(1 / 8))
    square = b.bind("square", product(t, t))
    higher = b.bind("higher", ((product(square, square) + 2) >> 2) + product(t, square))
    tail = b.bind("tail", (product(higher, as_fraction(1 / 3)) + square + 1) >> 1)
    power = b.variable("power", product(t + tail, EXP_CENTRE) + EXP_CENTRE)

    b.comment("Each bit of the remaining whole quarters contributes one factor.")
    factors = b.constant("factors", np.array(EXP_FACTORS, np.int32))
    quarters, bit = b.variable("quarters", ~x >> (fraction_bits - 2)), b.variable("bit", 0)
    with b.while_(quarters.value > 0):
        with b.when((quarters.value & 1) > 0):
            b.assign(power, rescale(power.value, factors[bit.value], 0))
        b.assign(quarters, quarters.value >> 1)
        b.assign(bit, bit.value + 1)
    return select(x < 0, power.value, INT32_MAX)


@inline_function("log(x) with 26 fraction bits, for an x of at least 1 with 19.", x=INT32)
def logarithm(b: Builder, x: Expr) -> Expr:
    fourth_root = 2**0.25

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
    below = b.bind("below", times(mean, quadratic) + times(offset, as_fraction(fourth_root / 4)))

    fraction = b.bind("fraction", times(shifted_right(above, 6), reciprocal(below)))
    return (times(power, as_fraction(math.log(2))) + fraction) * 2
