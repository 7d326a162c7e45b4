"""Requantize from six bytes a channel: its multiplier, and its right shift as a 16-bit factor.

SMMLAR makes Micro's first rounding. SMLAWB then shifts by multiplying, and adds the second
rounding and the zero point, which are the same for all channels. SSAT takes the rest of the shift.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from snugnet.ir import Builder, Expr
from snugnet.ir.intrinsics import high_product
from snugnet.ir.types import INT16, DType
from snugnet.numerics.integer_filter import IntegerFilter, Rounding
from snugnet.targets.arm.assembler import Register
from snugnet.targets.arm.dsp.assembler import Half, Thumb2Routine
from snugnet.targets.arm.dsp.requantize import DspRequantizer, shifted_product

_LARGEST_FACTOR_BITS = 14
_SHARED_SHIFTS = range(1, 14)
_USUAL_SHIFT_WITH_EXCESS = 4
"""This shift is tried first, so that layers more often share their code."""


@dataclass(frozen=True)
class FactorRequantizer(DspRequantizer):
    """Its constants are the multiplier, a word that holds the factor, and the addend."""

    half: Half = "t"
    """Where the factor is in its word."""
    has_excess: bool = False
    """The accumulator comes shifted left, and a fourth constant holds the first rounding."""

    @property
    def words(self) -> int:
        return 3 + self.has_excess

    @property
    def cycles(self) -> int:
        return super().cycles + 1

    def assemble(
        self, asm: Thumb2Routine, value: Register, constants: Sequence[Register], spare: Register
    ) -> Register:
        multiplier, factors, addend = constants[:3]
        if self.has_excess:
            asm.high_product(value, value, multiplier, constants[3], rounded=False)
        else:
            asm.high_product(value, value, multiplier, value, rounded=self.rounds_product)
        if self.rounds_negatives:
            asm.add_sign(value, value)
        asm.multiply_by_half(value, value, factors, addend, self.half)
        return self._saturate(asm, value, spare)

    def define(self, b: Builder, value: Expr, constants: Sequence[Expr]) -> Expr:
        value, (multiplier, factors, addend) = b.bind("accumulator", value), constants[:3]
        if self.has_excess:
            scaled = shifted_product(b, value, multiplier) + constants[3]
        elif self.rounds_product:
            scaled = high_product(value, multiplier) + value
        else:
            scaled = shifted_product(b, value, multiplier) + value
        scaled = b.bind("scaled", scaled)
        if self.rounds_negatives:
            scaled += scaled >> 31

        assert self.shared_shift is not None
        factor = factors >> 16 if self.half == "t" else factors.cast(INT16)
        result = (shifted_product(b, scaled, factor, 16) + addend) >> self.shared_shift
        return self._clamped(b, result)


@dataclass(frozen=True)
class FactorScaling:
    requantizer: FactorRequantizer
    multipliers: NDArray[np.int64]
    factors: NDArray[np.int64]
    addend: int
    rounding: int
    """For the accumulators that have excess bits."""


def scaling_by_factors(
    constants: IntegerFilter, element: DType, excess_bits: NDArray[np.int64] | int = 0
) -> FactorScaling | None:
    """If the shifts allow. Each accumulator comes shifted left by zero, or by one other amount."""
    is_twice = constants.rounding is Rounding.TWICE
    rounds_negatives = is_twice and not constants.ignores_negatives
    if not (is_twice or constants.rounding is Rounding.ONCE):
        return None
    if constants.shifts.min() < 1 or constants.multipliers.min() < 2**30:
        return None
    if rounds_negatives and np.any(excess_bits):
        return None

    # Micro doubles its product. An excess bit does that, or else a multiplier of 33 bits, for
    # whose highest the accumulator is its own addend.
    multipliers = np.where(excess_bits, constants.multipliers, 2 * constants.multipliers - 2**32)
    right = constants.shifts + np.maximum(excess_bits - 1, 0)
    rounding = 2 ** int(np.max(excess_bits)) // 4 if is_twice else 0

    for shared in [_USUAL_SHIFT_WITH_EXCESS] * bool(np.any(excess_bits)) + [*_SHARED_SHIFTS]:
        bits = 16 + shared - right
        if bits.min() >= 0 and bits.max() <= _LARGEST_FACTOR_BITS:
            requantizer = FactorRequantizer(
                shared, rounds_negatives, 0, constants.low, constants.high, 0, is_twice, element
            )
            addend = (2 * constants.output_zero_point + 1) << (shared - 1)
            return FactorScaling(requantizer, multipliers, 1 << bits, addend, rounding)
    return None
