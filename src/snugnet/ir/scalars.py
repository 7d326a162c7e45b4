"""What each operator gives on numbers. The interpreter and the simplifier both compute here.

Unsigned types, 8-bit and 16-bit types, `<<` and casts between integers wrap. `>>` keeps the sign.
`//` and `%` floor as in Python, and `/` on integers rounds toward zero as in C. What C leaves
undefined raises `UndefinedError`. Floats round to their own type after every operation.
"""

import math
import operator
from collections.abc import Callable
from ctypes import c_float
from typing import Any

import numpy as np

from snugnet.ir.types import DType

Number = int | float


class UndefinedError(Exception):
    """An operation has no meaning. Whoever knows the statement turns this into an `IRError`."""


def _truncated(a: int, b: int) -> int:
    return a // b if (a < 0) == (b < 0) else -(-a // b)


def _float_quotient(a: float, b: float) -> float:
    if b != 0:
        return a / b
    return math.nan if a == 0 or math.isnan(a) else math.copysign(math.inf, a) * math.copysign(1, b)


_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _truncated,
    "//": operator.floordiv,
    "%": operator.mod,
    "<<": operator.lshift,
    ">>": operator.rshift,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "min": lambda a, b: b if b < a else a,
    "max": lambda a, b: b if b > a else a,
}


def apply(symbol: str, dtype: DType, a: Number, b: Number) -> Number:
    """`a symbol b`, for operands of a scalar type."""
    if symbol in _COMPARISONS:
        return int(_COMPARISONS[symbol](a, b))
    if dtype.kind == "float":
        return _rounded((_float_quotient if symbol == "/" else OPERATIONS[symbol])(a, b), dtype)

    low, high = dtype.limits
    if symbol in ("/", "//", "%") and (b == 0 or (a == low and b == -1)):
        raise UndefinedError(f"{a} {symbol} {b} is undefined in {dtype}")
    if symbol in ("<<", ">>") and not 0 <= b < dtype.bits:
        raise UndefinedError(f"{dtype} cannot be shifted by {b}")

    result: int = OPERATIONS[symbol](a, b)
    if low <= result <= high:
        return result
    if dtype.wraps or symbol == "<<":
        return _wrapped(result, dtype)
    raise UndefinedError(f"{a} {symbol} {b} overflows {dtype}")


def convert(value: Number, dtype: DType) -> Number:
    """A cast to a scalar type. A float loses its fraction, and must then fit."""
    if dtype.kind == "float":
        return _rounded(value if isinstance(value, float) else _as_double(value, dtype), dtype)
    if not isinstance(value, float):
        return _wrapped(value, dtype)

    low, high = dtype.limits
    if not low - 1 < value < high + 1:
        raise UndefinedError(f"{value} does not fit {dtype}")
    return int(value)


def _as_double(value: int, dtype: DType) -> float:
    # On its way to float32 a long integer must not round twice, so its lost bits leave a mark.
    spare = abs(value).bit_length() - 53
    if spare <= 0 or dtype.bits == 64:
        return float(value)
    kept, lost = divmod(value, 1 << spare)
    return float((kept | bool(lost)) << spare)


def _rounded(value: float, dtype: DType) -> float:
    if dtype.bits == 16:
        with np.errstate(over="ignore"):
            return float(np.float16(value))
    return value if dtype.bits == 64 else c_float(value).value


def _wrapped(value: int, dtype: DType) -> int:
    low = dtype.limits[0]
    return (value - low) % (1 << dtype.bits) + low
