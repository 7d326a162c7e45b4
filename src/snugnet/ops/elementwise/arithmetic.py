"""Scalar functions of plain numbers, for `Formula`. Each is defined for every input.

Integers wrap, and an integer divided by zero gives zero. An argument may be used several times.
"""

import math
import operator
from collections.abc import Callable
from functools import partial

import numpy as np

from snugnet.ir import Builder, Expr, libm
from snugnet.ir.expr import binary, const, maximum, minimum, select
from snugnet.ir.types import INT64, DType
from snugnet.numerics.float_curves import expm1_of_negative
from snugnet.numerics.inline import inline_function


def _is_float(x: Expr) -> bool:
    return x.dtype.kind == "float"


def _wrapping(combine: Callable[[Expr, Expr], Expr], a: Expr, b: Expr) -> Expr:
    if _is_float(a) or a.dtype.wraps:
        return combine(a, b)
    unsigned = DType("uint", a.dtype.bits)
    return combine(a.cast(unsigned), b.cast(unsigned)).cast(a.dtype)


add = partial(_wrapping, operator.add)
subtract = partial(_wrapping, operator.sub)
multiply = partial(_wrapping, operator.mul)


def negate(x: Expr) -> Expr:
    return -x if _is_float(x) else subtract(const(0, x.dtype), x)


def absolute(x: Expr) -> Expr:
    if _is_float(x):
        return libm("fabs", x)
    return x if x.dtype.kind == "uint" else select(x < 0, negate(x), x)


def sign(x: Expr) -> Expr:
    one = const(1, x.dtype)
    return select(x > 0, one, x if x.dtype.kind == "uint" else select(x < 0, -one, x))


def _dividing(result: Expr, divisor: Expr, by_minus_one: Expr | int) -> Expr:
    """C leaves two integer divisors undefined: zero, and -1 under the least value."""
    if divisor.dtype.kind == "int":
        result = select(divisor.equals(-1), by_minus_one, result)
    return select(divisor.equals(0), 0, result)


def divide(a: Expr, b: Expr) -> Expr:
    """Integers round toward zero."""
    return a / b if _is_float(a) else _dividing(a / b, b, negate(a))


def floor_divide(a: Expr, b: Expr) -> Expr:
    return libm("floor", a / b) if _is_float(a) else _dividing(a // b, b, negate(a))


def remainder(a: Expr, b: Expr) -> Expr:
    """The result has the sign of `a`."""
    return libm("fmod", a, b) if _is_float(a) else _dividing(a - a / b * b, b, 0)


def modulo(a: Expr, b: Expr) -> Expr:
    """The result has the sign of `b`."""
    if not _is_float(a):
        return _dividing(a % b, b, 0)
    rest = remainder(a, b)
    return select((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)


def least(a: Expr, b: Expr) -> Expr:
    """The result is NaN if either argument is."""
    if a.dtype.kind == "bool":
        return a & b
    return select(is_nan(b), b, minimum(a, b)) if _is_float(a) else minimum(a, b)


def greatest(a: Expr, b: Expr) -> Expr:
    """The result is NaN if either argument is."""
    if a.dtype.kind == "bool":
        return a | b
    return select(is_nan(b), b, maximum(a, b)) if _is_float(a) else maximum(a, b)


def shift_left(x: Expr, amount: Expr) -> Expr:
    return select(_is_within(amount, x.dtype.bits), x << amount, const(0, x.dtype))


def shift_right(x: Expr, amount: Expr) -> Expr:
    beyond = const(0, x.dtype) if x.dtype.kind == "uint" else x >> (x.dtype.bits - 1)
    return select(_is_within(amount, x.dtype.bits), x >> amount, beyond)


def _is_within(amount: Expr, bits: int) -> Expr:
    return amount.cast(DType("uint", bits)) < bits


def is_nan(x: Expr) -> Expr:
    return binary("!=", x, x)


def power(base: Expr, exponent: Expr) -> Expr:
    """The result has the type of the base. An integer to a negative power rounds toward zero."""
    if _is_float(base):
        return libm("pow", base, exponent.cast(base.dtype))
    if _is_float(exponent):
        return convert(libm("pow", base.cast(exponent.dtype), exponent), base.dtype)
    return _integer_power(base.cast(INT64), exponent.cast(INT64)).cast(base.dtype)


@inline_function(base=INT64, exponent=INT64)
def _integer_power(b: Builder, base: Expr, exponent: Expr) -> Expr:
    with b.when((exponent < 0) & ((base < -1) | (base.equals(0)) | (base > 1))):
        b.give(const(0, INT64))

    result, square = b.variable("result", 1, INT64), b.variable("square", base)
    bits = b.variable("bits", exponent.cast("uint64"))
    with b.while_(bits.value > 0):
        with b.when((bits.value & 1) > 0):
            b.assign(result, multiply(result.value, square.value))
        b.assign(square, multiply(square.value, square.value))
        b.assign(bits, bits.value >> 1)
    return result.value


def convert(x: Expr, dtype: DType) -> Expr:
    """A float that becomes an integer loses its fraction and saturates, and NaN gives zero."""
    if not (_is_float(x) and dtype.is_integer):
        return x.cast(dtype)
    low, high = dtype.limits
    inside = select(x >= float(high + 1), high, select(is_nan(x), 0, x.cast(dtype)))
    return select(x <= float(low), low, inside)


def elu(x: Expr, alpha: float) -> Expr:
    return select(x < 0, expm1_of_negative(x) * alpha, x)


def hard_sigmoid(x: Expr, alpha: float = 1 / 6, beta: float = 0.5) -> Expr:
    return minimum(maximum(x * alpha + beta, 0), 1)


def extremes(dtype: np.dtype[np.generic]) -> tuple[float, float]:
    """The least and the greatest value of a type, which for floats are infinite."""
    return (-math.inf, math.inf) if dtype.kind == "f" else DType.of(dtype).limits
