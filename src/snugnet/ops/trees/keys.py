"""Floats as int32 keys in the same order, so that comparing them needs no FPU.

A key is a float's magnitude bits with the float's sign, so both zeros have the key 0. A NaN has
two keys, one below all others and one above, and each split reads the one that sends it its way.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from snugnet.ir import Builder, Expr
from snugnet.ir.expr import select
from snugnet.ir.float_intrinsics import bits_of
from snugnet.ir.types import INT32

INFINITY = 0x7F800000
_MAGNITUDE, _MANTISSA_BITS = 0x7FFFFFFF, 23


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


@dataclass(frozen=True)
class KeyScale:
    """Keys as finely as some thresholds need them. Between whole numbers, those take few bits."""

    is_signed: bool
    """Whether a threshold is negative. If none is, the order of negative floats does not matter."""
    shift: int = 0
    least: int = 0

    @staticmethod
    def of(thresholds: NDArray[np.int64]) -> "KeyScale":
        least = int(thresholds.min())
        gaps = int(np.bitwise_or.reduce(thresholds - least)) | 1 << _MANTISSA_BITS
        shift = (gaps & -gaps).bit_length() - 1
        is_narrow = shift > 0 and (thresholds.max() - least) >> shift < 2**16
        return KeyScale(least < 0, shift, least) if is_narrow else KeyScale(least < 0)

    def threshold(self, key: int) -> int:
        return (key - self.least) >> self.shift

    def keys(self, b: Builder, value: Expr, rounded: Callable[[Expr], Expr]) -> tuple[Expr, Expr]:
        """The key that is low for a NaN, and the key that is high for it."""
        key = bits = b.bind("bits", bits_of(value).cast(INT32))
        magnitude = b.bind("magnitude", bits & _MAGNITUDE)
        if self.is_signed:
            key = b.bind("key", select(bits < 0, -magnitude, magnitude))
        if self.shift:
            # This is the difference from the least threshold, rounded up, in a form that fits.
            key = ((key + ~self.least % 2**self.shift) >> self.shift) - (self.least >> self.shift)
        key, is_nan = rounded(key), magnitude > INFINITY
        return select(is_nan, -_MAGNITUDE - 1, key), select(is_nan, _MAGNITUDE, key)
