"""Exp, logistic and tanh on Python integers, with TensorFlow Lite Micro's roundings.

These functions fill lookup tables at compile time. Their results are Q31: 31 fraction bits.
"""

import math

from snugnet.numerics.fixed_point import INT32_MAX, rounding_shift
from snugnet.numerics.fixed_point import doubling_high_product as times

# Newton's method for 1 / x starts from this linear estimate, with 29 fraction bits.
RECIPROCAL_INTERCEPT, RECIPROCAL_SLOPE = round(48 / 17 * 2**29), round(-32 / 17 * 2**29)
NEWTON_STEPS = 3


def as_fraction(value: float) -> int:
    return round(value * 2**31)


EXP_CENTRE = as_fraction(math.exp(-1 / 8))
EXP_FACTORS = tuple(as_fraction(math.exp(-(2**bit) / 4)) for bit in range(7))


def exp_of_negative(x: int, fraction_bits: int) -> int:
    if x == 0:
        return INT32_MAX

    # A Taylor series around -1/8 covers the part of x in [-1/4, 0).
    quarter = 1 << (fraction_bits - 2)
    near_zero = x % quarter - quarter
    t = (near_zero << (31 - fraction_bits)) + as_fraction(1 / 8)
    square = times(t, t)
    cube, fourth = times(square, t), times(square, square)
    tail = rounding_shift(times(rounding_shift(fourth, 2) + cube, as_fraction(1 / 3)) + square, 1)
    result = EXP_CENTRE + times(EXP_CENTRE, t + tail)

    # Each bit of the remaining whole quarters contributes one factor.
    quarters = (near_zero - x) // quarter
    for bit, factor in enumerate(EXP_FACTORS):
        if quarters >> bit & 1:
            result = times(result, factor)
    return result


def logistic(x: int, fraction_bits: int) -> int:
    if x == 0:
        return 2**30
    upper = min(_two_over_one_plus(exp_of_negative(-abs(x), fraction_bits)) << 1, INT32_MAX)
    return upper if x > 0 else INT32_MAX - upper


def tanh(x: int, fraction_bits: int) -> int:
    if x == 0:
        return 0
    quotient = _two_over_one_plus(exp_of_negative(-abs(x), fraction_bits - 1))
    upper = min((quotient - 2**29) << 2, INT32_MAX)
    return upper if x > 0 else -upper


def _two_over_one_plus(x: int) -> int:
    """2 / (1 + x) with 29 fraction bits, for a Q31 x from 0 up to 1."""
    half = (x >> 1) + 2**30
    estimate = RECIPROCAL_INTERCEPT + times(half, RECIPROCAL_SLOPE)
    for _ in range(NEWTON_STEPS):
        estimate += times(estimate, 2**29 - times(half, estimate)) << 2
    return estimate
