"""Floats as integer keys in the same order, so that comparing them needs no FPU.

A whole key is a float's magnitude bits with the float's sign, so both zeros have the key 0. A NaN
has two keys, the least and the greatest, and each split reads the one that sends it its way.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from snugnet.ir import Builder, Expr
from snugnet.ir.expr import Operand, maximum, minimum
from snugnet.ir.float_intrinsics import bits_of
from snugnet.ir.types import INT32, UINT32, DType

INFINITY = 0x7F800000
_MAGNITUDE, _MANTISSA_BITS = 0x7FFFFFFF, 23
_LEADING_ONE, _EXPONENT_OF_INTEGERS = 1 << _MANTISSA_BITS, 150
_MOST_FRACTION_BITS = 64
_NARROW = (np.dtype("uint8"), np.dtype("uint16"))


def keys_of(floats: ArrayLike) -> list[int]:
    bits = np.asarray(floats, np.float32).view(np.int32)
    return list(np.where(bits < 0, -(bits & _MAGNITUDE), bits).tolist())


def floats_of(keys: ArrayLike) -> NDArray[np.float32]:
    array = np.array(keys, np.int32)
    return np.copysign(
        np.minimum(np.abs(array), INFINITY).view(np.float32), array, dtype=np.float32
    )


@dataclass(frozen=True)
class KeyScale:
    """Keys that are only as fine as some thresholds need, and so may fit a byte or a halfword.

    Such a key counts steps from the least threshold, rounded up, and saturates.
    """

    least: int
    shift: int = 0
    """A step is two to this power of whole keys."""
    dtype: DType = INT32

    def thresholds(self, keys: ArrayLike) -> NDArray[np.int64]:
        whole = np.array(keys, np.int64)
        return whole if self.dtype == INT32 else (whole - self.least) >> self.shift

    def write(self, b: Builder, value: Expr, store: Callable[[Operand, Operand], None]) -> None:
        """`store` takes the key that is low for a NaN, and the key that is high for it."""
        bits = b.bind("bits", bits_of(value).cast(INT32))
        lowest, highest = self.dtype.limits

        def store_steps(steps: Operand) -> None:
            if isinstance(steps, Expr) and self.dtype != INT32:
                steps = b.bind("key", maximum(minimum(steps, highest), 0).cast(self.dtype))
            store(steps, steps)

        with b.if_(self._is_positive(bits.cast(UINT32))):
            with b.then():
                store_steps(self._of_positive(b, bits))
            with b.otherwise():
                magnitude = b.bind("magnitude", bits & _MAGNITUDE)
                with b.if_(magnitude > INFINITY):
                    with b.then():
                        store(lowest, highest)
                    with b.otherwise():
                        store_steps(self._of_negative(b, magnitude) if self.least < 0 else 0)

    def _is_positive(self, bits: Expr) -> Expr:
        return bits <= INFINITY

    def _of_positive(self, b: Builder, bits: Expr) -> Expr:
        if self.dtype == INT32:
            return bits
        # The distance from a negative threshold could overflow, so most of it is added in steps.
        below = min(self.least, 0) >> self.shift
        return ((bits + (((below + 1) << self.shift) - 1 - self.least)) >> self.shift) - below

    def _of_negative(self, b: Builder, magnitude: Expr) -> Expr:
        return self._of_positive(b, -magnitude)


class _FixedPointScale(KeyScale):
    """For thresholds between a sensor's counts. A step is 2 ** -shift, and `least` is in steps."""

    def thresholds(self, keys: ArrayLike) -> NDArray[np.int64]:
        return np.array(np.ldexp(floats_of(keys), self.shift), np.int64) - self.least

    def _is_positive(self, bits: Expr) -> Expr:
        return bits - 1 < INFINITY

    def _of_positive(self, b: Builder, bits: Expr) -> Expr:
        """Rounded up, a float is one step more than the float before it, rounded down."""
        return self._rounded_down(b, b.bind("before", bits - 1)) + (1 - self.least)

    def _of_negative(self, b: Builder, magnitude: Expr) -> Expr:
        return -self.least - self._rounded_down(b, magnitude)

    def _rounded_down(self, b: Builder, magnitude: Expr) -> Expr:
        """In steps. A result of 2 ** 23 or more only says that the float is at least that large."""
        fraction_bits = _EXPONENT_OF_INTEGERS - self.shift - (magnitude >> _MANTISSA_BITS)
        dropped = b.bind("dropped", minimum(maximum(fraction_bits, 0), 31))
        return (magnitude & _LEADING_ONE - 1 | _LEADING_ONE) >> dropped


def scale_for(thresholds: NDArray[np.int64], *, may_convert: bool) -> KeyScale:
    """A float's own bits are quicker to cut than to convert, so they come first."""
    least = int(thresholds.min())
    shift = _trailing_zeros(np.append(thresholds - least, _LEADING_ONE))
    # Without a shift, a key's distance from the least threshold could overflow.
    if shift and (dtype := _narrow_type((int(thresholds.max()) - least) >> shift)):
        return KeyScale(least, shift, dtype)

    values = floats_of(thresholds).astype(float)
    for shift in range(_MOST_FRACTION_BITS if may_convert else 0):
        steps = np.ldexp(values, shift)
        if np.abs(steps).max() >= _LEADING_ONE or not (dtype := _narrow_type(np.ptp(steps))):
            break
        if np.array_equal(steps, np.rint(steps)):
            return _FixedPointScale(int(steps.min()), shift, dtype)
    return KeyScale(least)


def _trailing_zeros(integers: NDArray[np.int64]) -> int:
    bits = int(np.bitwise_or.reduce(integers))
    return (bits & -bits).bit_length() - 1


def _narrow_type(greatest_threshold: float) -> DType | None:
    """Its greatest key must exceed every threshold."""
    return next((DType.of(t) for t in _NARROW if greatest_threshold < np.iinfo(t).max), None)
