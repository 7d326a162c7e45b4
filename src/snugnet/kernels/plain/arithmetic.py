"""How the plain C filters multiply and requantize. Layers with equal forms share their code."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import const, maximum, minimum
from snugnet.ir.float16 import storable
from snugnet.ir.types import FLOAT32, INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, DType
from snugnet.kernels.filters.problem import FilterProblem
from snugnet.kernels.kernel import require
from snugnet.numerics.activation import Clamp
from snugnet.numerics.filter import Filter
from snugnet.numerics.filter_arithmetic import Rescale, rescale_of
from snugnet.numerics.fixed_point import rescale, rescale_short, rescale_wide
from snugnet.numerics.inline import inline_function
from snugnet.numerics.stored_weights import widen

Finish = Callable[[Expr], Expr]
"""From an accumulator to the output."""

_HEADROOM_BITS = 2
"""The short requantization multiplies four times the accumulator, and keeps the upper word."""
_LARGEST_SHORT_SHIFT = 29
_LEAST_ONE_SCALE_CHANNELS = 64
"""Fewer would save less than the code of another form may take."""


@dataclass(frozen=True)
class FloatForm:
    """A channel's record is its bias, and the scale of integer weights. Both apply to the sum."""

    clamp: Clamp
    weight_type: DType
    weight_zero_point: int
    has_scales: bool

    element = result_type = record_type = FLOAT32
    cycles_to_finish = 4

    @classmethod
    def of(cls, numbers: Filter) -> Self:
        weights = numbers.weights
        stored = UINT16 if weights.dtype == np.float16 else DType.of(weights.dtype)
        return cls(numbers.clamp, stored, weights.zero_point, weights.quantization is not None)

    @property
    def record_length(self) -> int:
        return 1 + self.has_scales

    def pack(self, numbers: Filter) -> tuple[NDArray[Any], NDArray[Any]]:
        """The weights, and a record for each channel."""
        assert numbers.weights.data is not None
        scales = [] if numbers.weight_scales is None else [numbers.weight_scales]
        return storable(numbers.weights.data), np.column_stack([numbers.float_bias, *scales])

    def arguments(self, numbers: Filter) -> tuple[int, ...]:
        """What a caller passes for the parameters that `finisher` declares."""
        return ()

    def initial(self, record: Buffer) -> Expr:
        return const(0.0)

    def operand(self, stored: Expr) -> Expr:
        return stored

    def weight(self, stored: Expr) -> Expr:
        return widen(stored.cast(INT32) - self.weight_zero_point if self.has_scales else stored)

    def product(self, value: Expr, weight: Expr) -> Expr:
        return value * weight

    def finisher(self, b: Builder) -> Callable[[Buffer], Finish]:
        def for_channel(record: Buffer) -> Finish:
            bias = b.bind("bias", record[0])
            if not self.has_scales:
                return lambda total: self.clamp.apply_to_float(total + bias)
            scale = b.bind("scale", record[1])
            return lambda total: self.clamp.apply_to_float(total * scale + bias)

        return for_channel


@dataclass(frozen=True)
class IntegerForm:
    """A channel's record is its bias with the input's zero point folded in, multiplier and shift.

    Accumulators are unsigned, since that bias may wrap them on the way to a sum that fits.
    """

    element: DType
    weight_type: DType
    weight_zero_point: int
    scale: Rescale | None
    """None if the accumulators are the results."""
    record_type: DType = INT32
    """Int64 if the sums may pass 32 bits. Those accumulators are signed."""
    has_one_scale: bool = False
    """The multiplier and the shift are parameters, and in no record."""

    @property
    def total_type(self) -> DType:
        return UINT32 if self.record_type == INT32 else INT64

    @property
    def result_type(self) -> DType:
        return self.element if self.scale else INT32

    @property
    def record_length(self) -> int:
        return 3 if self.scale and not self.has_one_scale else 1

    @property
    def cycles_to_finish(self) -> int:
        return 2 if self.scale is None else 12 if self.scale in _SHORT_SCALES else 26

    def pack(self, numbers: Filter) -> tuple[NDArray[Any], NDArray[Any]]:
        constants = numbers.integer
        weights = constants.weights.astype(np.int32) + self.weight_zero_point
        columns = [constants.folded_bias(), constants.multipliers, constants.shifts]
        records = np.column_stack(columns[: self.record_length])
        return weights.astype(numbers.weights.dtype), records.astype(str(self.record_type))

    def arguments(self, numbers: Filter) -> tuple[int, ...]:
        constants = numbers.integer
        ends = (constants.output_zero_point, constants.low, constants.high) if self.scale else ()
        scaling = int(constants.multipliers[0]), int(constants.shifts[0])
        return (*ends, *scaling) if self.has_one_scale else ends

    def initial(self, record: Buffer) -> Expr:
        return record[0].cast(self.total_type)

    def operand(self, stored: Expr) -> Expr:
        return stored.cast(INT32)

    def weight(self, stored: Expr) -> Expr:
        return stored.cast(INT32) - self.weight_zero_point

    def product(self, value: Expr, weight: Expr) -> Expr:
        return (value * weight).cast(self.total_type)

    def finisher(self, b: Builder) -> Callable[[Buffer], Finish]:
        if (scale := self.scale) is None:
            return lambda record: lambda accumulator: accumulator.cast(INT32)
        zero_point, low, high = (b.parameter(n, INT32) for n in ("zero_point", "low", "high"))
        names = ("multiplier", "shift")
        shared = [b.parameter(name, self.record_type) for name in names if self.has_one_scale]

        def for_channel(record: Buffer) -> Finish:
            multiplier, shift = shared or map(b.bind, names, (record[1], record[2]))

            def finish(accumulator: Expr) -> Expr:
                scaled = b.bind(
                    "scaled", scale(accumulator.cast(self.record_type), multiplier, shift)
                )
                if scale in _SHORT_SCALES:
                    shifted = scaled + zero_point
                else:
                    shifted = (scaled.cast(UINT32) + zero_point.cast(UINT32)).cast(INT32)
                return minimum(maximum(shifted, low), high)

            return finish

        return for_channel


Form = FloatForm | IntegerForm


@inline_function(
    "Scale by multiplier / 2^31 / 2^shift, with both of Micro's roundings in one addend.",
    total=INT32,
    multiplier=INT32,
    shift=INT32,
)
def _rescale_signed(b: Builder, total: Expr, multiplier: Expr, shift: Expr) -> Expr:
    product = _rounded_product(b, total, multiplier, shift)
    b.comment("A negative tie rounds away from zero.")
    return (product + ((total >> 31) << 1)) >> (shift + 1)


@inline_function(
    "Scale by multiplier / 2^31 / 2^shift. The clamp that follows hides how negative ties round.",
    total=INT32,
    multiplier=INT32,
    shift=INT32,
)
def _rescale_for_relu(b: Builder, total: Expr, multiplier: Expr, shift: Expr) -> Expr:
    return _rounded_product(b, total, multiplier, shift) >> (shift + 1)


_SHORT_SCALES = (_rescale_signed, _rescale_for_relu, rescale_short)
"""These take few instructions, and leave room for a zero point in their results."""


def _rounded_product(b: Builder, total: Expr, multiplier: Expr, shift: Expr) -> Expr:
    """The product has one bit of fraction. Adding 1 rounds that, and `1 << shift` the shift."""
    rounding = b.bind("rounding", (1 << shift) + 1)
    product = b.bind("product", (total << _HEADROOM_BITS).cast(INT64) * multiplier.cast(INT64))
    return (product >> 32).cast(INT32) + rounding


def form_of(problem: FilterProblem) -> Form:
    """Declines a layer that is neither all float32 nor in integers."""
    numbers, element = problem.filter, problem.input_type
    if numbers.is_float:
        problem.require_float_or_byte_weights()
        # Tiles multiply padding by the weights, and zero times infinity is a NaN.
        require(np.isfinite(numbers.float_weights).all(), "one of its weights is not finite")
        return FloatForm.of(numbers)

    weights, weight_type = numbers.weights, DType.of(numbers.weights.dtype)
    if element == INT16 and numbers.has_wide_sums and not numbers.integer.fits_shifted(0):
        return IntegerForm(element, weight_type, weights.zero_point, rescale_wide, INT64)

    constants = problem.require_integers(INT8, UINT8, INT16)
    scale, shifts = rescale_of(numbers), constants.shifts
    has_small_shifts = shifts.min() >= 1 and shifts.max() <= _LARGEST_SHORT_SHIFT
    if scale is rescale and has_small_shifts and constants.fits_shifted(_HEADROOM_BITS):
        scale = _rescale_for_relu if constants.ignores_negatives else _rescale_signed
    is_one = bool(scale) and constants.has_one_scale and len(shifts) >= _LEAST_ONE_SCALE_CHANNELS
    return IntegerForm(element, weight_type, weights.zero_point, scale, has_one_scale=is_one)
