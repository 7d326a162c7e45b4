"""From a 32-bit sum to an int8 with TensorFlow Lite Micro's bits, and only 32-bit multiplies.

The sum and the multiplier are cut into halves, whose four products give the first rounding
exactly. Under a ReLU a negative sum needs none of them, and a sum under 2^16 needs two.
"""

from dataclasses import dataclass

from snugnet.ir import Expr
from snugnet.ir.expr import maximum, minimum
from snugnet.ops.fixed_point import rescale
from snugnet.ops.integer_filter import IntegerFilter
from snugnet.targets.thumb1.assembler import Register, Routine

_HEADROOM_BITS = 2
"""What the sum must leave free, so that the middle products cannot overflow together."""


@dataclass(frozen=True)
class Scale:
    """The registers that hold a multiplier's halves and a shift, and two to work in."""

    lower: Register
    upper: Register
    shift: Register
    half: Register
    spare: Register

    def load(self, asm: Routine, base: Register, offset: int) -> None:
        """From a multiplier's word, and the byte after it."""
        asm.load_unsigned_half(self.lower, base, offset)
        asm.load_unsigned_half(self.upper, base, offset + 2)
        asm.load_unsigned_byte(self.shift, base, offset + 4)


@dataclass(frozen=True)
class Requantizer:
    zero_point: int
    low: int
    high: int

    @property
    def is_rectifier(self) -> bool:
        return self.low == self.zero_point

    @property
    def instructions(self) -> int:
        """About how many a value takes."""
        return 12 if self.is_rectifier else 23

    def define(self, total: Expr, multiplier: Expr, shift: Expr) -> Expr:
        """What `assemble` computes."""
        result = rescale(total, multiplier, shift) + self.zero_point
        return minimum(maximum(result, self.low), self.high)

    def assemble(self, asm: Routine, value: Register, scale: Scale) -> None:
        if self.is_rectifier:
            self._rectified(asm, value, scale)
        else:
            self._signed(asm, value, scale)
        asm.add(value, self.low)

    def _rectified(self, asm: Routine, value: Register, scale: Scale) -> None:
        negative, small, scaled, done = (asm.label() for _ in range(4))
        upper = scale.half
        asm.shift_right(upper, value, 16, signed=True)
        asm.skip_to(negative, "mi")
        asm.skip_to(small, "eq")

        asm.lower_half(value, value, signed=False)
        _scale_lower_half(asm, value, scale, signed=False)
        _scale_upper_half(asm, upper, value, scale)
        asm.shift_right(value, value, 15, signed=False)
        asm.add_with_carry(value, upper)
        asm.set(upper, 0)
        asm.skip_to(scaled)

        asm.place(negative)
        asm.set(value, 0)
        asm.skip_to(done)

        asm.place(small)
        _scale_lower_half(asm, value, scale, signed=False)
        asm.shift_right(value, value, 15, signed=False)
        asm.add_with_carry(value, upper)

        asm.place(scaled)
        asm.shift_right(value, value, scale.shift, signed=False)
        asm.add_with_carry(value, upper)
        asm.compare(value, self.high - self.low)
        asm.skip_to(done, "ls")
        asm.set(value, self.high - self.low)
        asm.place(done)

    def _signed(self, asm: Routine, value: Register, scale: Scale) -> None:
        lower, spare = scale.half, scale.spare
        asm.lower_half(lower, value, signed=True)
        asm.subtract(value, lower)
        asm.shift_right(value, value, 16, signed=True)
        _scale_lower_half(asm, lower, scale, signed=True)
        _scale_upper_half(asm, value, lower, scale)
        asm.add_rounded(value, lower, 15, signed=True)

        # One less makes a negative tie round away from zero.
        asm.shift_right(spare, value, 31, signed=True)
        asm.add(value, spare)
        asm.set(spare, self.zero_point - self.low)
        asm.shift_right(value, value, scale.shift, signed=True)
        asm.add_with_carry(value, spare)

        asm.compare(value, self.high - self.low)
        with asm.skip_if("ls"):
            asm.shift_right(spare, value, 31, signed=True)
            asm.set(value, self.high - self.low)
            asm.clear_bits(value, spare)


def _scale_lower_half(asm: Routine, half: Register, scale: Scale, *, signed: bool) -> None:
    """Multiply, and keep bit 16 and up."""
    asm.move(scale.spare, half)
    asm.multiply(scale.spare, scale.lower)
    asm.shift_right(scale.spare, scale.spare, 16, signed=signed)
    asm.multiply(half, scale.upper)
    asm.add(half, scale.spare)


def _scale_upper_half(asm: Routine, half: Register, middle: Register, scale: Scale) -> None:
    """Add one product to `middle`, which counts from bit 16. The other counts from bit 31."""
    asm.move(scale.spare, half)
    asm.multiply(scale.spare, scale.lower)
    asm.add(middle, scale.spare)
    asm.multiply(half, scale.upper)
    asm.shift_left(half, half, 1)


def filter_requantizer(constants: IntegerFilter) -> Requantizer | None:
    """None unless it is exact over every channel's whole range."""
    if constants.shifts.min() < 1 or not constants.fits_shifted(_HEADROOM_BITS):
        return None
    return Requantizer(constants.output_zero_point, constants.low, constants.high)
