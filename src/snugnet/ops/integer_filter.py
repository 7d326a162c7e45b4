"""A quantized filter's constants, worked out once for every target's kernels."""

from dataclasses import dataclass
from statistics import median_low
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.tensor import Tensor
from snugnet.ir.types import DType
from snugnet.ops.activation import Clamp
from snugnet.ops.fixed_point import INT32_MAX, Scaling

_LARGEST_STAND_IN_SHIFT = 12


@dataclass(frozen=True, eq=False)
class IntegerFilter:
    """A channel's sum is `bias + sum(weight * (input - zero point))`, which is then scaled.

    The first axis of every array is the output channel.
    """

    weights: NDArray[Any]
    """Without their zero point. Int8 where all fit that."""
    bias: NDArray[np.int64]
    multipliers: NDArray[np.int64]
    shifts: NDArray[np.int64]
    magnitudes: NDArray[np.int64]
    """The largest absolute sum that any input gives."""
    input_zero_point: int
    output_zero_point: int
    low: int
    high: int

    @property
    def has_byte_weights(self) -> bool:
        return self.weights.dtype == np.int8

    @property
    def ignores_negatives(self) -> bool:
        """Whether the clamp hides how negative sums round, as a ReLU does."""
        return self.low >= self.output_zero_point

    def folded_bias(self, offset: int = 0) -> NDArray[np.int64]:
        """The bias for a kernel that multiplies `input + offset`, with no zero point."""
        totals = self.weights.reshape(len(self.weights), -1).sum(axis=1, dtype=np.int64)
        folded: NDArray[np.int64] = self.bias - (self.input_zero_point + offset) * totals
        return folded

    def fits_shifted(self, left_shifts: NDArray[np.int64] | int) -> bool:
        """Whether every sum stays an int32 when it is shifted left."""
        return bool(np.all(self.magnitudes <= INT32_MAX >> np.minimum(left_shifts, 32)))


def channel_bias(weights: Tensor, bias: Tensor | None) -> NDArray[np.int64]:
    if bias is None or bias.data is None:
        return np.zeros(weights.shape[0], np.int64)
    return bias.data.reshape(-1).astype(np.int64)


def scalings_of(source: Tensor, weights: Tensor, output: Tensor) -> list[Scaling]:
    """One for each of the weights' scales."""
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
) -> IntegerFilter:
    """Find each channel's range, and give plain constants to those whose output never changes.

    Training leaves dead channels with huge biases and shifts, which would rule out every
    kernel that relies on a narrow range.
    """
    assert weights.data is not None
    values, channels = weights.data.astype(np.int32) - weights.zero_point, weights.shape[0]
    if values.min() >= -128 and values.max() <= 127:
        values = values.astype(np.int8)
    offsets, scalings = channel_bias(weights, bias), channel_scalings(source, weights, output)
    least, greatest = _sum_range(source, values, offsets)
    low, high = clamp.stored_bounds(output)

    def result(channel: int, total: int) -> int:
        is_cut = has_wide_sums and output.dtype == np.int16
        scaled = scalings[channel].wide(total) if is_cut else scalings[channel](total)
        return min(max(scaled + output.zero_point, low), high)

    constants = {}
    for channel, ends in enumerate(zip(least.tolist(), greatest.tolist(), strict=True)):
        may_wrap = max(map(abs, ends)) << max(-scalings[channel].shift, 0) > INT32_MAX
        if not may_wrap and result(channel, ends[0]) == result(channel, ends[1]):
            constants[channel] = result(channel, ends[0])

    live_shifts = [scalings[c].shift for c in range(channels) if c not in constants]
    shift = min(max(median_low(live_shifts or [1]), 1), _LARGEST_STAND_IN_SHIFT)
    for channel, constant in constants.items():
        values[channel] = 0
        scalings[channel] = Scaling(2**30, shift)
        offsets[channel] = (constant - output.zero_point) << (shift + 1)

    least, greatest = _sum_range(source, values, offsets)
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
    )


def _sum_range(
    source: Tensor, weights: NDArray[Any], bias: NDArray[np.int64]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    below, above = (limit - source.zero_point for limit in DType.of(source.dtype).limits)
    flat = weights.reshape(len(weights), -1)
    positive = np.maximum(flat, 0).sum(axis=1, dtype=np.int64)
    negative = np.minimum(flat, 0).sum(axis=1, dtype=np.int64)
    return bias + positive * below + negative * above, bias + positive * above + negative * below
