"""Float16 where a language lacks it: a value is its 16 bits, and is computed with as a float32.

A float32 has over twice the digits, so a sum, product or quotient that rounds to it first still
ends as the nearest float16.
"""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.ir.builder import Builder
from snugnet.ir.expr import Binary, Call, Cast, Expr, binary, const, minimum, select
from snugnet.ir.float_intrinsics import bits_of, from_bits
from snugnet.ir.function import Function
from snugnet.ir.intrinsics import operation
from snugnet.ir.types import FLOAT16, FLOAT32, FLOAT64, UINT16, UINT32

_SIGN, _INFINITY, _NAN, _LEAST_NORMAL = 0x8000, 0x7C00, 0x7E00, 0x0400
_SINGLE_INFINITY = 0x7F800000
_LOST_BITS = 23 - 10
_BIAS = 127 - 15
"""What a float32's exponent field has more than a float16's."""
_ARITHMETIC = ("+", "-", "*", "/")


@cache
def widen_half() -> Function:
    """From the bits of a float16 to a float32."""
    b = Builder()
    with b.function("widen_half", linkage="inline"):
        bits = b.parameter("bits", UINT16).cast(UINT32)
        size = b.bind("size", bits & (_SIGN - 1))
        moved = b.bind("moved", size << _LOST_BITS)
        normal = select(size < _INFINITY, moved + (_BIAS << 23), moved | _SINGLE_INFINITY)
        subnormal = bits_of(size.cast(FLOAT32) * 2.0**-24)
        unsigned = b.bind("magnitude", select(size >= _LEAST_NORMAL, normal, subnormal))
        b.give(from_bits(unsigned | (bits & _SIGN) << 16))
    return b.result


@cache
def narrow_to_half() -> Function:
    """From a float32 to the bits of the nearest float16, with ties to even. There is one NaN."""
    b = Builder()
    with b.function("narrow_to_half", linkage="inline"):
        bits = b.bind("bits", bits_of(b.parameter("x", FLOAT32)))
        size = b.bind("size", bits & 0x7FFFFFFF)
        with b.when(size > _SINGLE_INFINITY):
            b.give(const(_NAN, UINT16))

        is_normal = b.bind("is_normal", size >> 23 > _BIAS)
        rebiased = minimum(size - (_BIAS << 23), _INFINITY << _LOST_BITS)
        exact = b.bind("exact", select(is_normal, rebiased, (size & 0x7FFFFF) | 0x800000))
        lost = b.bind("lost", select(is_normal, _LOST_BITS, minimum(126 - (size >> 23), 25)))

        b.comment("A carry from rounding adds to the exponent, and may reach infinity.")
        half = (const(1, UINT32) << (lost - 1)) - 1 + ((exact >> lost) & 1)
        b.give(((exact + half) >> lost | (bits >> 16) & _SIGN).cast(UINT16))
    return b.result


@cache
def _round_to_odd() -> Function:
    """A float32 whose last bit tells that the float64 had more, so that it may round again."""
    b = Builder()
    with b.function("round_to_odd", linkage="inline"):
        x = b.parameter("x", FLOAT64)
        near = b.bind("near", x.cast(FLOAT32))
        is_beyond = abs(near.cast(FLOAT64)) > abs(x)
        truncated = b.bind("truncated", bits_of(near) - is_beyond.cast(UINT32))
        b.give(select(near.cast(FLOAT64).equals(x), near, from_bits(truncated | 1)))
    return b.result


def through_float32(value: Expr) -> Expr | None:
    """An operation on float16, for a printer that spells that type as uint16. None for any other.

    The remaining operations on vectors are intrinsics already, which go lane by lane.
    """
    match value:
        case Binary(symbol=symbol, left=left, right=right) if left.dtype.scalar == FLOAT16:
            if left.dtype.lanes > 1:
                return operation(symbol, left.dtype)(left, right) if symbol in _ARITHMETIC else None
            result = binary(symbol, left.cast(FLOAT32), right.cast(FLOAT32))
            return result.cast(value.dtype)
        case Cast(value=source) if source.type == FLOAT16:
            return Call(FLOAT32, widen_half(), (source,)).cast(value.dtype)
        case Cast(value=source) if value.type == FLOAT16:
            single = _round_to_odd()(source) if source.type == FLOAT64 else source.cast(FLOAT32)
            return Call(FLOAT16, narrow_to_half(), (single,))
    return None


def storable(values: NDArray[Any]) -> NDArray[Any]:
    """C99 has no float16, so such values become their bits."""
    return values.view(np.uint16) if values.dtype == np.float16 else values
