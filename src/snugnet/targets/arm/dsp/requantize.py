"""Requantize an accumulator in three to six instructions, with TensorFlow Lite Micro's bits.

Each form multiplies the left-shifted accumulator with SMMLA, whose addend holds the
rounding and the zero point. Under a ReLU both roundings are upward and merge into one, so every
channel can end with the same right shift, which SSAT does for free.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from snugnet.ir import Builder, Expr
from snugnet.ir.expr import maximum, minimum
from snugnet.ir.intrinsics import high_product
from snugnet.ir.types import INT8, INT16, INT32, INT64, DType
from snugnet.kernels.filters.problem import FilterProblem
from snugnet.kernels.kernel import Declined, require
from snugnet.numerics.integer_filter import IntegerFilter, Rounding
from snugnet.targets.arm.assembler import Register
from snugnet.targets.arm.dsp.assembler import Thumb2Routine

LARGEST_LEFT_SHIFT = 8
"""A weight shifted this far is still an int16."""
_USUAL_SHIFT = 11
"""This shift is tried first, so that layers more often share their code."""


@dataclass(frozen=True)
class DspRequantizer:
    """The part of requantization that is code. `ChannelScaling` is the part that is data."""

    shared_shift: int | None
    """The right shift of every channel, or None if each has its own."""
    rounds_negatives: bool
    late_zero_point: int
    """The zero point, if it does not fit in the addend."""
    low: int
    high: int
    left_shift: int | None = None
    """The left shift of every channel, or None if each has its own."""
    rounds_product: bool = False
    element: DType = INT8
    """The results' type. Int32 results are the accumulators as they are."""

    @property
    def words(self) -> int:
        """How many constants `assemble` takes."""
        if self.element == INT32:
            return 0
        return 3 if self.shared_shift is None else 2

    @property
    def cycles(self) -> int:
        """The cycles for one result, without the left shift and with the store."""
        if self.element == INT32:
            return 1
        least, greatest = self.element.limits
        steps = (self.rounds_negatives, self.shared_shift is None, self.late_zero_point != 0)
        return 3 + sum(steps) + 3 * (self.low not in (least, 0)) + 3 * (self.high < greatest)

    @property
    def _may_not_shift(self) -> bool:
        """A channel whose scale is a half or more has no second rounding for the sign to change."""
        return self.left_shift is None

    def assemble(
        self, asm: Thumb2Routine, value: Register, constants: Sequence[Register], spare: Register
    ) -> Register:
        """`constants` hold the multiplier, the addend and any shift. Returns the result's place."""
        if self.element == INT32:
            return value
        multiplier, addend, *shift = constants
        result, free = (spare, value) if self.rounds_negatives else (value, spare)
        if self.rounds_negatives and self._may_not_shift:
            # The upper word of value * shift is the sign, or zero where there is no shift.
            asm.high_product(result, value, shift[0], addend, rounded=False)
            addend = result
        asm.high_product(result, value, multiplier, addend, rounded=self.rounds_product)

        if self.rounds_negatives and not self._may_not_shift:
            asm.add_sign(result, value)
        if self.shared_shift is None:
            asm.shift_right(result, shift[0])
        asm.add(result, result, self.late_zero_point)
        return self._saturate(asm, result, free)

    def _saturate(self, asm: Thumb2Routine, result: Register, free: Register) -> Register:
        (least, greatest), is_signed = self.element.limits, self.low != 0
        bits = self.element.bits if is_signed else self.element.bits - 1
        asm.saturate(result, bits, self.shared_shift or 0, signed=is_signed)
        if self.low not in (least, 0):
            asm.limit(result, "lt", self.low, free)
        if self.high < greatest:
            asm.limit(result, "gt", self.high, free)
        return result

    def define(self, b: Builder, value: Expr, constants: Sequence[Expr]) -> Expr:
        """What `assemble` computes."""
        if self.element == INT32:
            return value
        value, multiplier, addend = b.bind("shifted", value), constants[0], constants[1]
        shift = constants[2] if self.shared_shift is None else self.shared_shift

        if self.rounds_product:
            scaled = high_product(value, multiplier)
        else:
            scaled = shifted_product(b, value, multiplier)
        if self.rounds_negatives:
            addend += (
                shifted_product(b, value, constants[2]) if self._may_not_shift else value >> 31
            )
        return self._clamped(b, ((scaled + addend) >> shift) + self.late_zero_point)

    def _clamped(self, b: Builder, result: Expr) -> Expr:
        return minimum(maximum(b.bind("result", result), self.low), self.high)


def shifted_product(b: Builder, value: Expr, factor: Expr, shift: int = 32) -> Expr:
    return (b.bind("product", value.cast(INT64) * factor.cast(INT64)) >> shift).cast(INT32)


@dataclass(frozen=True)
class ChannelScaling:
    requantizer: DspRequantizer
    left_shifts: NDArray[np.int64]
    multipliers: NDArray[np.int64]
    addends: NDArray[np.int64]
    right_shifts: NDArray[np.int64]

    @property
    def columns(self) -> list[NDArray[np.int64]]:
        """The constants that `DspRequantizer.assemble` takes, for every channel."""
        return [self.multipliers, self.addends, self.right_shifts][: self.requantizer.words]

    def of(self, channels: slice) -> "ChannelScaling":
        tables = (self.left_shifts, self.multipliers, self.addends, self.right_shifts)
        return ChannelScaling(self.requantizer, *(table[channels] for table in tables))


def scaling_of(
    problem: FilterProblem, largest_left_shift: int = LARGEST_LEFT_SHIFT
) -> ChannelScaling:
    """Declines all but int8 or int16 activations with byte weights, and 32-bit accumulators."""
    constants = problem.require_bytes(INT8, INT16)
    if constants.rounding is Rounding.NEVER:
        raw = DspRequantizer(0, False, 0, constants.low, constants.high, left_shift=0)
        scaling: ChannelScaling | None = ChannelScaling(raw, *[constants.shifts] * 4)
    elif constants.rounds_once:
        require(constants.rounding is Rounding.ONCE, "its scale may give ties of one rounding")
        scaling = _with_one_rounding(constants)
    else:
        scaling = choose_scaling(constants, largest_left_shift)

    if scaling is None or scaling.left_shifts.max() > largest_left_shift:
        raise Declined("its accumulators are too large to requantize exactly in 32 bits")
    return replace(scaling, requantizer=replace(scaling.requantizer, element=problem.output_type))


def scaling_in_weights(problem: FilterProblem) -> ChannelScaling:
    """For a kernel whose int16 weights carry the left shift. Nine bits leave one less for it."""
    is_ninth_bit_used = not problem.require_bytes(INT8, INT16).has_byte_weights
    return scaling_of(problem, LARGEST_LEFT_SHIFT - is_ninth_bit_used)


def choose_scaling(
    constants: IntegerFilter, largest_left_shift: int = LARGEST_LEFT_SHIFT
) -> ChannelScaling | None:
    """The cheapest form that is exact over each channel's whole range, if there is one."""
    return _with_shared_shift(constants, largest_left_shift) or _with_own_shifts(constants)


def _largest_folded_shift(constants: IntegerFilter) -> int:
    """The zero point shifted this far leaves room for the product."""
    return 29 - max(abs(constants.output_zero_point) - 1, 127).bit_length()


def _with_shared_shift(constants: IntegerFilter, largest_left_shift: int) -> ChannelScaling | None:
    if not constants.ignores_negatives:
        return None

    shifts = constants.shifts
    least = max(int(shifts.max()), 0) + 1
    greatest = min(int(shifts.min()) + largest_left_shift - 1, _largest_folded_shift(constants))
    for shared in sorted(range(least, greatest + 1), key=lambda s: abs(s - _USUAL_SHIFT)):
        left_shifts = shared - shifts + 1
        if constants.fits_shifted(left_shifts):
            first_rounding = np.where(shifts > 0, 1 << (left_shifts - 2), 0)
            addends = first_rounding + ((2 * constants.output_zero_point + 1) << (shared - 1))
            requantizer = DspRequantizer(shared, False, 0, constants.low, constants.high)
            right_shifts = np.full_like(shifts, shared)
            return ChannelScaling(
                requantizer, left_shifts, constants.multipliers, addends, right_shifts
            )
    return None


def _with_own_shifts(constants: IntegerFilter) -> ChannelScaling | None:
    right = np.maximum(constants.shifts, 0)
    left = right - constants.shifts + 1
    if left.max() > LARGEST_LEFT_SHIFT or not constants.fits_shifted(left):
        return None

    has_large_scales, rounds_negatives = right.min() == 0, not constants.ignores_negatives
    if has_large_scales and np.any((constants.magnitudes << left) * right >= 2**32):
        return None

    late, addends = _addends(constants, right)
    requantizer = DspRequantizer(
        None,
        rounds_negatives,
        late,
        constants.low,
        constants.high,
        left_shift=None if has_large_scales else 1,
        rounds_product=True,
    )
    return ChannelScaling(requantizer, left, constants.multipliers, addends, right)


def _with_one_rounding(constants: IntegerFilter) -> ChannelScaling | None:
    left, right = constants.single_rounding()
    if right.max() > 30 or not constants.fits_shifted(left):
        return None

    late, addends = _addends(constants, right)
    requantizer = DspRequantizer(None, False, late, constants.low, constants.high, left_shift=left)
    lefts = np.full_like(right, left)
    return ChannelScaling(requantizer, lefts, constants.multipliers, addends, right)


def _addends(constants: IntegerFilter, right: NDArray[np.int64]) -> tuple[int, NDArray[np.int64]]:
    """What is left of the zero point, and the addends that hold the rest of it and a half."""
    zero_point = constants.output_zero_point
    late = zero_point if right.max() > _largest_folded_shift(constants) else 0
    return late, ((2 * (zero_point - late) + 1) << right) >> 1
