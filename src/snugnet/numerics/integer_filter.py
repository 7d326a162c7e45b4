"""A quantized filter's constants, worked out once for every target's kernels."""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from statistics import median_low
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.tensor import Tensor
from snugnet.ir.types import INT32, DType
from snugnet.numerics.activation import Clamp
from snugnet.numerics.fixed_point import INT32_MAX, Scaling

_LARGEST_STAND_IN_SHIFT = 12
_LARGEST_TAME_SUM, _LARGEST_TAME_SHIFT = 2**23, 16
_TIELESS_MULTIPLIER = 2**21
"""A byte's result can be a tie of one rounding only if the multiplier is a multiple of this."""


class Rounding(Enum):
    """How an accumulator times its multiplier becomes a result."""

    TWICE = auto()
    """As `rescale` does."""
    ONCE = auto()
    """To nearest, with any tie that can change a result upward."""
    ONCE_AWAY_FROM_ZERO = auto()
    NEVER = auto()
    """The int32 accumulators are the results, and wrap."""


@dataclass(frozen=True, eq=False)
class IntegerFilter:
    """A channel's accumulator is `bias + sum(weight * (input - zero point))`, then requantized.

    The first axis of every array is the output channel.
    """

    weights: NDArray[Any]
    """The weights less their zero point, as int8 if all of them fit."""
    bias: NDArray[np.int64]
    multipliers: NDArray[np.int64]
    """Where an int16 result has only one rounding, they are already cut to their upper halves."""
    shifts: NDArray[np.int64]
    magnitudes: NDArray[np.int64]
    """The largest absolute value that any input gives each accumulator."""
    input_zero_point: int
    output_zero_point: int
    low: int
    high: int
    rounding: Rounding = Rounding.TWICE

    @property
    def has_byte_weights(self) -> bool:
        return self.weights.dtype == np.int8

    @cached_property
    def weight_zero_points(self) -> NDArray[np.int32] | None:
        """What to add to each channel's weights so that they fit int8, if something does.

        A kernel that multiplies those bytes takes this many times the sum of its inputs off again.
        The channels share a zero point where they can.
        """
        flat = self.weights.reshape(len(self.weights), -1)
        if self.has_byte_weights:
            return np.zeros(len(flat), np.int32)

        for axis in (None, 1):
            least, greatest = flat.min(axis, initial=0), flat.max(axis, initial=0)
            if np.all(greatest - least <= 255):
                # Several kernels are faster without a weight of -128.
                zero_points = np.minimum(np.maximum(-127 - least, 0), 127 - greatest)
                return np.resize(zero_points, len(flat)).astype(np.int32)
        return None

    @cached_property
    def weight_bytes(self) -> NDArray[np.int8]:
        """The weights plus their `weight_zero_points`."""
        if self.has_byte_weights:
            return self.weights
        assert self.weight_zero_points is not None
        return np.ascontiguousarray((self.weights.T + self.weight_zero_points).T, np.int8)

    @property
    def has_one_scale(self) -> bool:
        return not np.ptp(self.multipliers) and not np.ptp(self.shifts)

    @property
    def rounds_once(self) -> bool:
        return self.rounding in (Rounding.ONCE, Rounding.ONCE_AWAY_FROM_ZERO)

    @property
    def ignores_negatives(self) -> bool:
        """Whether the clamp hides how negative accumulators round, as a ReLU does."""
        return self.low >= self.output_zero_point

    def folded_bias(self, offset: int = 0) -> NDArray[np.int64]:
        """The bias for a kernel that multiplies `input + offset`, with no zero point."""
        totals = self.weights.reshape(len(self.weights), -1).sum(axis=1, dtype=np.int64)
        folded: NDArray[np.int64] = self.bias - (self.input_zero_point + offset) * totals
        return folded

    def single_rounding(self) -> tuple[int, NDArray[np.int64]]:
        """A left shift, and a right shift of one or more for each channel, for `Rounding.ONCE`.

        Between them stands the upper word of the product with the multiplier, and only the right
        shift rounds.
        """
        left = max(2 - int(self.shifts.min()), 0)
        return left, self.shifts + (left - 1)

    def fits_shifted(self, left_shifts: NDArray[np.int64] | int) -> bool:
        """Whether every accumulator stays an int32 when it is shifted left."""
        return bool(np.all(self.magnitudes <= INT32_MAX >> np.minimum(left_shifts, 32)))


def channel_bias(weights: Tensor, bias: Tensor | None) -> NDArray[np.int64]:
    if bias is None or bias.data is None:
        return np.zeros(weights.shape[0], np.int64)
    return bias.data.reshape(-1).astype(np.int64)


def scalings_of(source: Tensor, weights: Tensor, output: Tensor) -> list[Scaling]:
    """A multiplier and a shift for each of the weights' scales."""
    assert weights.quantization is not None
    scales = weights.quantization.scales.tolist()
    return [Scaling.nearest(source.scale * scale / output.scale) for scale in scales]


def channel_scalings(source: Tensor, weights: Tensor, output: Tensor) -> list[Scaling]:
    scalings = scalings_of(source, weights, output)
    return scalings * weights.shape[0] if len(scalings) == 1 else scalings


def analyze_filter(
    source: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    output: Tensor,
    clamp: Clamp,
    has_wide_sums: bool = False,
    shares_weights: bool = False,
) -> IntegerFilter:
    """Find each accumulator's range, and give tame constants to the channels that never change.

    Training leaves dead channels with huge biases and shifts, which would rule out every
    kernel that relies on a narrow range. Taming clears a channel's weights, so a filter that
    shares those tames only the channels that need it.
    """
    assert weights.data is not None
    values, channels = weights.data.astype(np.int32) - weights.zero_point, weights.shape[0]
    if values.min() >= -128 and values.max() <= 127:
        values = values.astype(np.int8)
    offsets = channel_bias(weights, bias)
    least, greatest = sum_range(source, values, offsets)
    if output.quantization is None:
        unscaled, magnitudes = np.zeros(channels, np.int64), np.maximum(-least, greatest)
        tables = (values, offsets, unscaled, unscaled, magnitudes)
        return IntegerFilter(*tables, source.zero_point, 0, *INT32.limits, Rounding.NEVER)

    scalings, (low, high) = channel_scalings(source, weights, output), clamp.stored_bounds(output)
    scale = Scaling.once if has_wide_sums else Scaling.__call__
    if has_wide_sums and output.dtype == np.int16:
        scalings = [Scaling(scaling.short << 16, scaling.shift) for scaling in scalings]
        scale = Scaling.wide

    def result(channel: int, total: int) -> int:
        return min(max(scale(scalings[channel], total) + output.zero_point, low), high)

    constants = {}
    for channel, ends in enumerate(zip(least.tolist(), greatest.tolist(), strict=True)):
        magnitude, own_shift = max(map(abs, ends)), scalings[channel].shift
        if shares_weights and magnitude < _LARGEST_TAME_SUM and own_shift <= _LARGEST_TAME_SHIFT:
            continue
        may_wrap = magnitude << max(-own_shift, 0) > INT32_MAX
        if not may_wrap and result(channel, ends[0]) == result(channel, ends[1]):
            constants[channel] = result(channel, ends[0])

    live = [scalings[c] for c in range(channels) if c not in constants]
    rounding = Rounding.ONCE if has_wide_sums else Rounding.TWICE
    has_ties = any(scaling.multiplier % _TIELESS_MULTIPLIER == 0 for scaling in live)
    if scale is Scaling.once and has_ties and low < output.zero_point:
        rounding = Rounding.ONCE_AWAY_FROM_ZERO

    usual_shift = median_low([scaling.shift for scaling in live] or [1])
    shift = min(max(usual_shift, 1), _LARGEST_STAND_IN_SHIFT)
    has_one_scale = len(set(live)) == 1
    for channel, constant in constants.items():
        values[channel], steps = 0, constant - output.zero_point
        if has_one_scale and 1 <= live[0].shift <= _LARGEST_STAND_IN_SHIFT:
            # A step is at least two sums wide, so the nearest to its middle lies within it.
            scalings[channel] = live[0]
            offsets[channel] = round(steps * 2 ** (31 + live[0].shift) / live[0].multiplier)
        else:
            scalings[channel] = Scaling(2**30, shift)
            offsets[channel] = steps << (shift + 1)

    least, greatest = sum_range(source, values, offsets)
    return IntegerFilter(
        weights=values,
        bias=offsets,
        multipliers=np.array([scaling.multiplier for scaling in scalings], np.int64),
        shifts=np.array([scaling.shift for scaling in scalings], np.int64),
        magnitudes=np.maximum(-least, greatest),
        input_zero_point=source.zero_point,
        output_zero_point=output.zero_point,
        low=low,
        high=high,
        rounding=rounding,
    )


def sum_range(
    source: Tensor, weights: NDArray[Any], bias: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each channel's least and greatest accumulator. The weights are less their zero point."""
    below, above = (limit - source.zero_point for limit in DType.of(source.dtype).limits)
    flat = weights.reshape(len(weights), -1)
    positive = np.maximum(flat, 0).sum(axis=1, dtype=np.int64)
    negative = np.minimum(flat, 0).sum(axis=1, dtype=np.int64)
    return bias + positive * below + negative * above, bias + positive * above + negative * below


def one_channel(
    scaling: Scaling | None, magnitude: int, zero_point: int, low: int, high: int
) -> IntegerFilter:
    """The constants of sums that share a scale, and come from no weights. None leaves them raw."""
    factors = (scaling.multiplier, scaling.shift) if scaling else (0, 0)
    zero, *numbers = (np.array([each], np.int64) for each in (0, *factors, magnitude))
    rounding = Rounding.TWICE if scaling else Rounding.NEVER
    multiplier, shift, bound = numbers
    return IntegerFilter(zero, zero, multiplier, shift, bound, 0, zero_point, low, high, rounding)
