"""A linear layer's constant weights, bias and quantization, apart from any graph or window."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.tensor import Quantization, Shape, Tensor
from snugnet.numerics.activation import Clamp
from snugnet.numerics.integer_filter import IntegerFilter, analyze_filter
from snugnet.numerics.weight_codes import BlockScales, Codes, as_nibbles, encode

_DECODER_BYTES = 384
"""About the code that reading `Codes` takes."""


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
    """The weights keep as few bits as they need, unless the target wants speed alone."""
    block_scales: BlockScales | None = None
    shares_weights: bool = False
    """Other filters have them too, so how they are stored should depend on nothing else."""

    def of_channels(self, channels: slice) -> "Filter":
        """The filter that computes only some of the output channels."""
        weights = _of_channels(self.weights, self.weights.shape, channels)
        bias = self.bias and _of_channels(self.bias, self.weights.shape[:1], channels)
        if blocks := self.block_scales:
            blocks = blocks._replace(scales=blocks.scales[channels])
        return replace(self, weights=weights, bias=bias, block_scales=blocks)

    @property
    def is_float(self) -> bool:
        return self.source.dtype == self.result.dtype == np.float32

    @property
    def is_int8(self) -> bool:
        """Whether the inputs, weights and outputs are all int8, and the accumulators int32."""
        is_narrow = self.source.dtype == self.result.dtype == np.int8 and not self.has_wide_sums
        return is_narrow and self.integer.has_byte_weights

    @cached_property
    def codes(self) -> Codes | None:
        """Of packed weights, less their zero point. None unless they repay a decoder's code."""
        if not self.has_packed_weights:
            return None
        codes = encode(self._steps, self.block_scales)
        if self._fits_nibbles:
            # Tuned kernels read int4, so one bit less is not worth their loss.
            nibbles = as_nibbles(self._steps)
            codes = (
                codes if codes and codes.bits <= 2 and _repays(codes, nibbles.bytes) else nibbles
            )
        return codes if codes and _repays(codes, self.weights.bytes) else None

    @property
    def has_nibbles(self) -> bool:
        """Whether the weights stay int4, which many micro-kernels read themselves."""
        is_int4 = self.has_packed_weights and self._fits_nibbles
        return is_int4 and (self.codes is None or self.codes.bits == 4)

    @property
    def is_narrow(self) -> bool:
        """Whether a kernel that stored the weights at their full width would waste flash."""
        return self.has_nibbles or self.codes is not None

    @cached_property
    def _fits_nibbles(self) -> bool:
        assert self.weights.data is not None
        ranges = (self._steps, self.weights.data)
        return self.weights.dtype == np.int8 and all(-8 <= x.min() <= x.max() < 8 for x in ranges)

    @property
    def _steps(self) -> NDArray[Any]:
        if not self.result.is_float:
            return self.integer.weights
        return self.unscaled_weights if self.weights.zero_point else np.asarray(self.weights.data)

    @cached_property
    def unpacked(self) -> "Filter":
        return replace(self, has_packed_weights=False)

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


def _repays(codes: Codes, plain_bytes: int) -> bool:
    return codes.bytes + _DECODER_BYTES < plain_bytes


def _of_channels(tensor: Tensor, shape: Shape, channels: slice) -> Tensor:
    assert tensor.data is not None
    data = tensor.data.reshape(shape)[channels]
    if (coding := tensor.quantization) is not None:
        scales = coding.scales[channels] if len(coding.scales) > 1 else coding.scales
        coding = Quantization(scales, coding.zero_points[:1])
    return Tensor.constant(tensor.name, data, coding)
