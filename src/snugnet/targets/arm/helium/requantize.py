"""Requantize vectors of accumulators to int8, with TensorFlow Lite Micro's bits.

VQRDMULH is its first rounding. VRSHL is its second, but rounds ties upward, so a negative product
first loses one. Under a ReLU that step is left out. Where a layer rounds only once, VQDMULH
truncates in place of the first.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from snugnet.ir import Builder, Expr
from snugnet.ir.expr import maximum, minimum
from snugnet.ir.types import INT8, INT32, INT64
from snugnet.kernels.kernel import require
from snugnet.numerics.fixed_point import rescale, rescale_once
from snugnet.numerics.integer_filter import IntegerFilter, Rounding
from snugnet.targets.arm.assembler import Register
from snugnet.targets.arm.helium.assembler import Bits, Vector, VectorRoutine

QUAD = 4
"""The accumulators in a vector."""


@dataclass(frozen=True)
class Narrowing:
    """Adds the zero point, and clamps."""

    zero_point: int
    low: int
    high: int

    def assemble(
        self, asm: VectorRoutine, values: Sequence[Vector], zero_point: Register, spare: Vector
    ) -> None:
        """Leaves one or two vectors in the first: in the low bytes of its even and odd halves."""
        result = values[0]
        asm.narrow(result, result, 32, "b")
        if len(values) > 1:
            asm.narrow(result, values[1], 32, "t")
        if self.zero_point:
            asm.apply("qadd", result, result, zero_point, 16)
        asm.narrow(result, result, 16, "b")
        clamp_bytes(asm, result, self.low, self.high, spare)

    def define(self, scaled: Expr) -> Expr:
        return minimum(maximum(scaled + self.zero_point, self.low), self.high)


def clamp_bytes(asm: VectorRoutine, value: Vector, low: int, high: int, spare: Vector) -> None:
    if low > -128:
        asm.fill_bytes(spare, low)
        asm.apply("max", value, value, spare, 8)
    if high < 127:
        asm.fill_bytes(spare, high)
        asm.apply("min", value, value, spare, 8)


@dataclass(frozen=True)
class HeliumRequantizer:
    """For four channels the constants hold multipliers, then a byte each for the negated shifts.

    If any channel does not shift right, bytes for the left shifts come before those.
    """

    shifts_left: bool
    rounds_negatives: bool
    narrowing: Narrowing
    rounds_once: bool = False

    @property
    def words(self) -> int:
        return QUAD + 1 + self.shifts_left

    @property
    def instructions(self) -> int:
        """The instructions for one vector of accumulators, without its share of the loads."""
        return 4 + self.shifts_left + 2 * self.rounds_negatives

    def pack(self, constants: IntegerFilter, channels: NDArray[np.intp]) -> NDArray[np.int32]:
        """A row of words for each row of four channels."""
        shifts = constants.shifts[channels]
        parts = [
            *[as_words(np.maximum(-shifts, 0))] * self.shifts_left,
            constants.multipliers[channels].astype(np.int32),
            as_words(-np.maximum(shifts, 0)),
        ]
        return np.hstack(parts)

    def scale(
        self,
        asm: VectorRoutine,
        sums: Sequence[Vector],
        base: Register,
        spares: Sequence[Vector],
        *,
        advances: bool = True,
    ) -> None:
        """Scale vectors of the same four channels. `base` points at their constants."""
        constant, sign = spares

        def load(offset: int, bits: Bits) -> None:
            step, offset = (QUAD * bits // 8, 0) if advances else (0, offset)
            asm.load_vector(constant, base, offset=offset, step=step, bits=bits, lanes=32)

        if self.shifts_left:
            load(0, 8)
            for value in sums:
                asm.apply("shl", value, value, constant)

        load(QUAD * self.shifts_left, 32)
        for value in sums:
            asm.apply("qdmulh" if self.rounds_once else "qrdmulh", value, value, constant)

        load(QUAD * (self.words - 1), 8)
        for value in sums:
            if self.rounds_negatives:
                if self.shifts_left:
                    asm.apply("and", sign, value, constant)
                asm.signs(sign, sign if self.shifts_left else value)
                asm.apply("add", value, value, sign)
            asm.apply("rshl", value, value, constant)

    def define(self, b: Builder, total: Expr, start: Expr, lane: Expr) -> Expr:
        """What `scale` and the narrowing compute, from a pointer to the constants."""
        words = b.view("scaling", start, (self.words,))
        shifts = b.view("shifts", words.data, (QUAD * self.words,), INT8)
        left = shifts[lane].cast(INT32) if self.shifts_left else 0
        right = -shifts[lane + QUAD * (self.words - 1)].cast(INT32)
        multiplier = words[lane + int(self.shifts_left)]
        if self.rounds_once:
            scaled = rescale_once(total.cast(INT32).cast(INT64), multiplier, right)
        else:
            scaled = rescale(total.cast(INT32), multiplier, right - left)
        return self.narrowing.define(b.bind("scaled", scaled))


def choose_requantizer(constants: IntegerFilter) -> HeliumRequantizer:
    """Declines the layer if adding the zero point could wrap, which a right shift prevents."""
    shifts = constants.shifts
    shifts_left = bool(shifts.min() < 1)
    fits = not shifts_left or constants.fits_shifted(np.maximum(1 - shifts, 0))
    require(fits, "its accumulators are too large for a requantization factor of a half or more")
    narrowing = Narrowing(constants.output_zero_point, constants.low, constants.high)
    if constants.rounds_once:
        require(constants.rounding is Rounding.ONCE, "its scale may give ties of one rounding")
        require(not shifts_left, "it rounds once, by a requantization factor of a half or more")
        return HeliumRequantizer(False, False, narrowing, rounds_once=True)
    return HeliumRequantizer(shifts_left, not constants.ignores_negatives, narrowing)


def as_words(values: NDArray[np.integer]) -> NDArray[np.int32]:
    """Each row of int8 values as words, with zeros to fill the last."""
    rows = np.pad(values.astype(np.int8), ((0, 0), (0, -values.shape[1] % 4)))
    return np.ascontiguousarray(rows).view("<i4")
