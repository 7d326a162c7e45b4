"""Floats as int32 keys in the same order, so that comparing them needs no FPU.

A key is a float's magnitude bits with the float's sign, so both zeros have the key 0. A NaN has
two keys, one below all others and one above, and each split reads the one that sends it its way.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from snugnet.ir import Builder, Expr
from snugnet.ir.expr import select
from snugnet.ir.float_intrinsics import bits_of
from snugnet.ir.types import INT32

INFINITY = 0x7F800000
_MAGNITUDE = 0x7FFFFFFF


def keys_around(numbers: NDArray[np.float64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The greatest key whose float is less than each number, and the greatest that is no more."""
    nearest = numbers.astype(np.float32)
    bits = nearest.view(np.int32).astype(np.int64)
    keys = np.where(bits < 0, -(bits & _MAGNITUDE), bits)
    return keys - (nearest >= numbers), keys - (nearest > numbers)


def floats_of(keys: Sequence[int]) -> NDArray[np.float32]:
    array = np.array(keys, np.int32)
    return np.copysign(
        np.minimum(np.abs(array), INFINITY).view(np.float32), array, dtype=np.float32
    )


def keys_of(b: Builder, value: Expr, rounded: Callable[[Expr], Expr]) -> tuple[Expr, Expr]:
    """The key that is low for a NaN, and the key that is high for it."""
    bits = b.bind("bits", bits_of(value).cast(INT32))
    magnitude = b.bind("magnitude", bits & _MAGNITUDE)
    key = b.bind("key", select(bits < 0, -magnitude, magnitude))
    is_nan = magnitude > INFINITY
    return select(is_nan, -_MAGNITUDE - 1, rounded(key)), select(is_nan, _MAGNITUDE, rounded(key))
