"""A linear layer's constant weights, bias and quantization, apart from any graph or window."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.tensor import Quantization, Shape, Tensor
from snugnet.numerics.activation import Clamp
from snugnet.numerics.integer_filter import IntegerFilter, analyze_filter


@dataclass(frozen=True, eq=False)
class Filter:
    """Each output channel is `clamp(bias + sum(weight * input))`.

    The first axis of the weights is the output channel. Of `source` and `result`, only the type
    and the quantization count. An int32 result has no quantization, and is the accumulator itself.
    """

    source: Tensor
    weights: Tensor
    bias: Tensor | None
    result: Tensor
    clamp: Clamp = Clamp()
    has_wide_sums: bool = False
    """Accumulators may have 64 bits, and are then requantized with a single rounding."""
    has_packed_weights: bool = False
    """The weights are int4, and only a target that wants speed alone may widen them."""
    shares_weights: bool = False
    """Other filters have them too, so how they are stored should depend on nothing else."""

    def of_channels(self, channels: slice) -> "Filter":
        """The filter that computes only some of the output channels."""
        weights = _of_channels(self.weights, self.weights.shape, channels)
        bias = self.bias and _of_channels(self.bias, self.weights.shape[:1], channels)
        return replace(self, weights=weights, bias=bias)

    @property
    def is_float(self) -> bool:
        return self.source.dtype == self.result.dtype == np.float32

    @property
    def is_int8(self) -> bool:
        """Whether the inputs, weights and outputs are all int8, and the accumulators int32."""
        is_narrow = self.source.dtype == self.result.dtype == np.int8 and not self.has_wide_sums
        return is_narrow and self.integer.has_byte_weights

    @property
    def has_nibbles(self) -> bool:
        """Whether the weights are packed, and are still int4 without their zero point."""
        if not self.has_packed_weights:
            return False
        return bool(self.integer.weights.min() >= -8 and self.integer.weights.max() < 8)

    @cached_property
    def integer(self) -> IntegerFilter:
        tensors = self.source, self.weights, self.bias, self.result
        return analyze_filter(*tensors, self.clamp, self.has_wide_sums, self.shares_weights)

    @property
    def float_weights(self) -> NDArray[np.float32]:
        """The weights, dequantized if they are stored as integers."""
        assert self.weights.data is not None
        weights = self.weights.data.astype(np.float32, copy=False)
        if (quantization := self.weights.quantization) is None:
            return weights
        scales = quantization.scales.reshape(-1, *[1] * (weights.ndim - 1))
        with np.errstate(over="ignore"):
            return (weights - self.weights.zero_point) * scales

    @cached_property
    def unscaled_weights(self) -> NDArray[Any]:
        """Floats as they are stored, or integers without their zero point."""
        assert self.weights.data is not None
        if self.weights.quantization is None:
            return self.weights.data
        return self.weights.data.astype(np.int32) - self.weights.zero_point

    @property
    def weight_scales(self) -> NDArray[np.float32] | None:
        """One for each channel, if the weights are integers."""
        if (quantization := self.weights.quantization) is None:
            return None
        return np.resize(quantization.scales, self.weights.shape[0])

    @property
    def float_bias(self) -> NDArray[np.float32]:
        if self.bias is None or self.bias.data is None:
            return np.zeros(self.weights.shape[0], np.float32)
        return self.bias.data.reshape(-1)


def _of_channels(tensor: Tensor, shape: Shape, channels: slice) -> Tensor:
    assert tensor.data is not None
    data = tensor.data.reshape(shape)[channels]
    if (coding := tensor.quantization) is not None:
        scales = coding.scales[channels] if len(coding.scales) > 1 else coding.scales
        coding = Quantization(scales, coding.zero_points[:1])
    return Tensor.constant(tensor.name, data, coding)
