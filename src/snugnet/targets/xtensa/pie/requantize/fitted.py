"""Requantization to int8 by one product and one shift, with constants that are fitted to Micro's.

A byte has 255 steps. So any multiplier and addend that put each step at the same sum as Micro's two
roundings do are exact, and a search finds some for a shift that all channels share. The addend
holds the bias, the rounding and the zero point. Below zero, Micro's ties round the other way, which
moves every step by the same distance.

The product keeps eight bits of fraction. So narrowing it to 16 bits clamps it, and leaves the
result in the upper byte.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest

import numpy as np
from numpy.typing import NDArray

from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import select
from snugnet.ir.types import INT8, INT64
from snugnet.numerics.integer_filter import IntegerFilter, Rounding
from snugnet.numerics.staircase import LARGEST_SHIFT, Integers, least_sums
from snugnet.targets.xtensa.pie.assembler import VECTOR_BYTES, PieRegister, PieRoutine
from snugnet.targets.xtensa.pie.lanes import LANE_SHIFT, shift_all
from snugnet.targets.xtensa.pie.requantize.requantizer import (
    FIRST_CONSTANTS,
    LIMB_BITS,
    LIMB_LANES,
    PieRequantizer,
    RawSums,
    Requantization,
    ScalingRegisters,
    add_limb_products,
    signed_limbs,
)

_FRACTION_BITS = 8
_LEAST_SHIFT, _GREATEST_SHIFT = 2 * LIMB_BITS + _FRACTION_BITS, 54
_HEADROOMS = range(LANE_SHIFT, 5, -1)
"""A sum's headroom holds the fraction of its addend. With less, few channels have a fit."""
_SIGN = 2**15
"""Flipping this bit makes a low limb signed, and takes as much off the sum."""
_LARGEST_WORD = 2**31 - _SIGN - 1
"""The largest number that has two signed limbs."""
_NUDGES = (0, *(sign * round(1.5**power) for power in range(28) for sign in (1, -1)))


@dataclass(frozen=True)
class FittedRequantizer(PieRequantizer):
    """The constants: `_SIGN`, then for each eight channels these, and then any limits.

    The multiplier's low and high limbs, the addend's low limb, [the sum that counts as zero], the
    addend's high limb, [what a sum below that loses]. The addend counts in the multiplier's high
    limb.
    """

    rounds_negatives: bool = False

    @property
    def takes_lanes_at_top(self) -> bool:
        return self.headroom == LANE_SHIFT

    @property
    def _columns(self) -> int:
        return 4 + 2 * self.rounds_negatives

    @property
    def _vectors(self) -> int:
        return 1 + self.halves * self._columns + self.clamps

    @property
    def instructions(self) -> int:
        return 5 + self.halves * (11 + 2 * self.rounds_negatives) + 4 * self.clamps

    def assemble(
        self, asm: PieRoutine, sums: RawSums, registers: ScalingRegisters
    ) -> Sequence[PieRegister]:
        sign, constant, _, product = sums.spares
        pairs = list(zip(sums.vectors[::2], sums.vectors[1::2], strict=True))
        asm.phase("Cut the sums into signed limbs")
        if not sums.has_first_constants:
            for vector in sums.spares[:FIRST_CONSTANTS]:
                asm.load_vector(vector, registers.constants, VECTOR_BYTES)
        if not sums.is_shifted:
            shift_all(asm, "l", sums.vectors, self.headroom)

        asm.set_right_shift(LIMB_BITS)
        asm.unzip(LIMB_BITS, *pairs[0])
        asm.bitwise("xor", pairs[0][0], pairs[0][0], sign)
        asm.lanewise("vmul", LIMB_BITS, product, pairs[0][0], constant)
        for pair, following in zip_longest(pairs, pairs[1:]):
            self._multiply(asm, pair, following, sums.spares, registers)

        asm.phase("The upper bytes are the results")
        results = pairs[0] if len(pairs) == 1 else sums.vectors[::2]
        self._put_in_order(asm, sums, results)
        asm.unzip(8, *results)
        if self.clamps:
            self._clamp(asm, 8, results[1:], sums, registers)
        return results[1:]

    def _multiply(
        self,
        asm: PieRoutine,
        limbs: Sequence[PieRegister],
        following: Sequence[PieRegister] | None,
        spares: Sequence[PieRegister],
        registers: ScalingRegisters,
    ) -> None:
        """Leaves the result in the low limbs' vector.

        The following channels get as far as their lowest product, in cycles that would be stalls.
        """
        (low, high), (sign, constant, factor, product) = limbs, spares
        add = partial(add_limb_products, asm, registers)

        asm.phase("Multiply eight channels, and add their addends")
        if following:
            asm.unzip(LIMB_BITS, *following)
        asm.set_qacc(product, LIMB_BITS)
        add(high, constant, constant)
        add(low, factor, low if self.rounds_negatives else None)
        add(constant, factor, constant)
        if self.rounds_negatives:
            asm.lanewise("vcmp.lt", LIMB_BITS, low, high, low)
        if following:
            asm.bitwise("xor", following[0], following[0], sign)
        asm.narrow_qacc(product, LIMB_BITS, registers.limb_bits)

        next_low, next_high = (constant, factor) if following else (None, None)
        if self.rounds_negatives:
            add(high, factor, high)
            add(constant, factor, next_low)
            add(low, high, next_high)
        else:
            add(constant, factor, next_low)
            add(high, factor, next_high)
        if following:
            asm.lanewise("vmul", LIMB_BITS, product, following[0], constant)
        asm.narrow_qacc(low, LIMB_BITS, registers.last_shift)

    def _define_product(
        self, b: Builder, raw_sum: Expr, limbs: Buffer, half: Expr, lane: Expr
    ) -> Expr:
        def constant(column: int) -> Expr:
            return limbs[half * self._columns + (column + 1), lane].cast(INT64)

        value = b.bind("value", raw_sum.cast(INT64) << self.headroom)
        factor = b.bind("factor", constant(1))
        addend = b.bind("addend", (constant(3 + self.rounds_negatives) << LIMB_BITS) + constant(2))
        lower = b.bind("lower", ((value - _SIGN) * constant(0)) >> LIMB_BITS)
        product = b.bind("product", (lower + (value - _SIGN + addend) * factor) >> LIMB_BITS)
        if self.rounds_negatives:
            is_negative = value >> LIMB_BITS < constant(3)
            product = select(is_negative, product - constant(5), product)
        return product >> _FRACTION_BITS


def fit_requantization(
    constants: IntegerFilter, least: Integers, greatest: Integers
) -> Requantization | None:
    """For each channel's raw sums from `least` to `greatest`, if all channels have a fit."""
    if constants.rounding is not Rounding.TWICE or constants.shifts.max() > LARGEST_SHIFT:
        return None

    steps = _Steps.of(constants, least, greatest)
    reach = int(np.maximum(-least, greatest).max())
    for headroom in _HEADROOMS:
        if reach << headroom < 2**31 and (fitted := _fit_layer(constants, steps, headroom)):
            return fitted
    return None


@dataclass(frozen=True)
class _Steps:
    """For each channel and each result but the lowest, the raw sums that must bracket it."""

    results: Integers
    at: Integers
    """The least that gives the result or more."""
    before: Integers
    """The greatest that gives less."""
    has_at: NDArray[np.bool_]
    has_before: NDArray[np.bool_]

    @staticmethod
    def of(constants: IntegerFilter, least: Integers, greatest: Integers) -> "_Steps":
        results = np.arange(constants.low, constants.high, dtype=np.int64) + 1
        scaled = results - constants.output_zero_point
        sums = least_sums(constants.multipliers, constants.shifts, scaled)
        sums -= constants.folded_bias()[:, None]

        least, greatest = least[:, None], greatest[:, None]
        at, before = (np.clip(each, least, greatest) for each in (sums, sums - 1))
        return _Steps(results, at, before, sums <= greatest, sums > least)


def _fit_layer(constants: IntegerFilter, steps: _Steps, headroom: int) -> Requantization | None:
    # The largest multiplier fills its two limbs.
    shifts = constants.shifts.astype(np.int32)  # The exponent of ldexp is a C long.
    factors = np.ldexp(1.0 * constants.multipliers, -31 - shifts - headroom)
    shift = min(int(np.log2(_LARGEST_WORD / factors.max())), _GREATEST_SHIFT)
    if shift < _LEAST_SHIFT:
        return None
    nearest = np.rint(np.ldexp(factors, shift)).astype(np.int64)

    rounds_negatives = not constants.ignores_negatives
    has_ties = rounds_negatives & (constants.shifts > 0)
    losses = np.rint(np.ldexp(has_ties * 1.0, shift - 32 - shifts)).astype(np.int64)
    zeros = np.rint(np.ldexp(-1.0 * constants.folded_bias(), headroom - LIMB_BITS))
    zeros = np.clip(zeros, -_SIGN, _SIGN - 1).astype(np.int64)

    def missing(sums: Integers, channels: Integers, multipliers: Integers) -> Integers:
        """What the addend must bring for each sum to reach its result, after the first shift."""
        values = sums[channels] << headroom
        products = ((values - _SIGN) * multipliers[:, None]) >> LIMB_BITS
        lost = (values >> LIMB_BITS < zeros[channels, None]) * losses[channels, None]
        rest: Integers = (steps.results << (shift - LIMB_BITS)) - products + (lost << LIMB_BITS)
        return rest

    found, pending = np.zeros((2, len(nearest)), np.int64), np.arange(len(nearest))
    for nudge in _NUDGES:
        multipliers = np.clip(nearest[pending] + nudge, _SIGN, _LARGEST_WORD)
        units = signed_limbs(multipliers, 2)[1][:, None]
        enough = -(-missing(steps.at, pending, multipliers) // units)
        too_much = -(-missing(steps.before, pending, multipliers) // units)
        addends = enough.max(axis=1, where=steps.has_at[pending], initial=-_LARGEST_WORD)
        limits = too_much.min(axis=1, where=steps.has_before[pending], initial=_LARGEST_WORD)

        found[:, pending] = multipliers, addends
        pending = pending[addends >= limits]
        if not len(pending):
            break
    else:
        return None

    addend_low, addend_high = signed_limbs(found[1], 2)
    rest = [zeros, addend_high, losses] if rounds_negatives else [addend_high]
    clamps = (constants.low, constants.high) != INT8.limits
    return Requantization(
        FittedRequantizer(INT8, headroom, rounds_negatives=rounds_negatives, clamps=clamps),
        last_shift=shift - _LEAST_SHIFT,
        columns=np.stack([*signed_limbs(found[0], 2), addend_low, *rest]),
        head=[-_SIGN] * LIMB_LANES,
        tail=[constants.low, constants.high] * clamps,
    )
