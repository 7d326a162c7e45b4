"""From a 32-bit sum to an int8 in three to six instructions, with TensorFlow Lite Micro's bits.

Each form starts from the sum shifted left, and multiplies it with SMMLA, whose addend holds the
rounding and the zero point. Under a ReLU both roundings are upward and merge into one, so every
channel can end with the same right shift, which SSAT does for free.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from snugnet.ir import Builder, Expr
from snugnet.ir.expr import maximum, minimum
from snugnet.ir.intrinsics import high_product
from snugnet.ir.types import INT32, INT64
from snugnet.ops.integer_filter import IntegerFilter
from snugnet.targets.cortex_m.assembler import Register, Routine

LARGEST_LEFT_SHIFT = 8
"""A weight shifted this far is still an int16."""
_LARGEST_FOLDED_SHIFT = 22
"""A zero point shifted this far leaves room for the product."""
_USUAL_SHIFT = 11
"""Tried first, so that layers more often share their code."""


@dataclass(frozen=True)
class Requantizer:
    """The part of requantization that is code. `ChannelScaling` is the part that is data."""

    shared_shift: int | None
    """The right shift of every channel, or None if each has its own."""
    rounds_negatives: bool
    late_zero_point: int
    """The zero point, if it does not fit in the addend."""
    low: int
    high: int

    def assemble(
        self, asm: Routine, value: Register, constants: Sequence[Register], spare: Register
    ) -> Register:
        """`constants` hold the multiplier, the addend and any shift. Returns the result's place."""
        multiplier, addend, *shift = constants
        result = spare if self.rounds_negatives else value
        asm.high_product(result, value, multiplier, addend, rounded=self.shared_shift is None)

        if self.rounds_negatives:
            asm.add_sign(result, value)
        if self.shared_shift is None:
            asm.shift_right(result, shift[0])
        asm.add(result, result, self.late_zero_point)

        asm.saturate_to_byte(result, self.shared_shift or 0)
        if self.low > -128:
            asm.limit(result, "lt", self.low)
        if self.high < 127:
            asm.limit(result, "gt", self.high)
        return result

    def define(self, b: Builder, value: Expr, constants: Sequence[Expr]) -> Expr:
        """What `assemble` computes."""
        multiplier, addend, *shift = constants
        value = b.bind("shifted", value)
        if self.shared_shift is not None:
            product = b.bind("product", value.cast(INT64) * multiplier.cast(INT64))
            result = ((product >> 32).cast(INT32) + addend) >> self.shared_shift
        else:
            sign = value >> 31 if self.rounds_negatives else 0
            result = (high_product(value, multiplier) + addend + sign) >> shift[0]
        result = b.bind("result", result + self.late_zero_point)
        return minimum(maximum(result, self.low), self.high)


@dataclass(frozen=True)
class ChannelScaling:
    requantizer: Requantizer
    left_shifts: NDArray[np.int64]
    multipliers: NDArray[np.int64]
    addends: NDArray[np.int64]
    right_shifts: NDArray[np.int64]


def choose_scaling(constants: IntegerFilter) -> ChannelScaling | None:
    """The cheapest form that is exact over each channel's whole range, if there is one."""
    return _with_shared_shift(constants) or _with_own_shifts(constants)


def _with_shared_shift(constants: IntegerFilter) -> ChannelScaling | None:
    if not constants.ignores_negatives:
        return None

    shifts = constants.shifts
    least = max(int(shifts.max()), 0) + 1
    greatest = min(int(shifts.min()) + LARGEST_LEFT_SHIFT - 1, _LARGEST_FOLDED_SHIFT)
    for shared in sorted(range(least, greatest + 1), key=lambda s: abs(s - _USUAL_SHIFT)):
        left_shifts = shared - shifts + 1
        if constants.fits_shifted(left_shifts):
            first_rounding = np.where(shifts > 0, 1 << (left_shifts - 2), 0)
            addends = first_rounding + ((2 * constants.output_zero_point + 1) << (shared - 1))
            requantizer = Requantizer(shared, False, 0, constants.low, constants.high)
            right_shifts = np.full_like(shifts, shared)
            return ChannelScaling(
                requantizer, left_shifts, constants.multipliers, addends, right_shifts
            )
    return None


def _with_own_shifts(constants: IntegerFilter) -> ChannelScaling | None:
    shifts, zero_point = constants.shifts, constants.output_zero_point
    if shifts.min() < 1 or not constants.fits_shifted(1):
        return None

    late = zero_point if shifts.max() > _LARGEST_FOLDED_SHIFT else 0
    addends = (2 * (zero_point - late) + 1) << (shifts - 1)
    rounds_negatives = not constants.ignores_negatives
    requantizer = Requantizer(None, rounds_negatives, late, constants.low, constants.high)
    return ChannelScaling(requantizer, np.ones_like(shifts), constants.multipliers, addends, shifts)
