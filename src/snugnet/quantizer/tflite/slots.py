"""Where an operator has its weights, and what they multiply."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from snugnet.quantizer.network import Array
from snugnet.quantizer.patches import convolution_patches, dense_patches
from snugnet.support.tflite_schema import schema

LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"
LSTM_HIDDEN, LSTM_CELL = 18, 19
SVDF_TIME, SVDF_BIAS, SVDF_STATE = 2, 3, 4

_LSTM_EXTRAS = (9, 10, 11, 16, 17, 20, 21, 22, 23)
"""Peepholes, a projection and layer norms, which only the float kernel has."""


@dataclass(frozen=True)
class WeightSlot:
    """Positions among an operator's inputs."""

    weights: int
    bias: int | None
    source: int | None
    """None for recurrent weights, which multiply the operator's own output."""
    channel_axis: int | None = 0
    """The axis of the weights' scales. None if the kernel takes only one."""

    def as_matrices(self, stored: Array, groups: int) -> Array:
        by_channel = np.moveaxis(stored, self.channel_axis or 0, 0)
        return by_channel.reshape(groups, len(by_channel) // groups, -1)

    def as_stored(self, matrices: Array, shape: Sequence[int]) -> Array:
        rest = list(shape)
        channels = rest.pop(self.channel_axis or 0)
        return np.moveaxis(matrices.reshape(channels, *rest), 0, self.channel_axis or 0)


SLOTS = {
    "CONV_2D": [WeightSlot(1, 2, 0)],
    "DEPTHWISE_CONV_2D": [WeightSlot(1, 2, 0, channel_axis=3)],
    "FULLY_CONNECTED": [WeightSlot(1, 2, 0)],
    "SVDF": [WeightSlot(1, None, 0, None)],
    "TRANSPOSE_CONV": [WeightSlot(1, 3, 2)],
    LSTM: [
        *(WeightSlot(1 + gate, 12 + gate, 0, None) for gate in range(4)),
        *(WeightSlot(5 + gate, None, None, None) for gate in range(4)),
    ],
}


def input_at(op: Any, position: int | None) -> int:
    """-1 if the operator leaves it out."""
    return -1 if position is None or position >= len(op.inputs) else int(op.inputs[position])


def is_plain_lstm(op: Any) -> bool:
    has_tanh = op.builtinOptions.fusedActivationFunction == schema.ActivationFunctionType.TANH
    return has_tanh and all(input_at(op, position) < 0 for position in _LSTM_EXTRAS)


def patches_of(
    name: str, options: Any, shape: Sequence[int], groups: int
) -> Callable[[Array], Array]:
    """`shape` is that of the weights."""
    if name == "TRANSPOSE_CONV":
        return partial(_transposed_patches, options, shape[1:3])
    if name in ("CONV_2D", "DEPTHWISE_CONV_2D"):
        return partial(_window_patches, options, shape[1:3], groups)
    return partial(dense_patches, depth=shape[-1])


def _window_patches(options: Any, taps: Sequence[int], groups: int, source: Array) -> Array:
    strides = (options.strideH, options.strideW)
    dilations = (options.dilationHFactor, options.dilationWFactor)
    pads = []
    for extent, count, stride, dilation in zip(
        source.shape[1:3], taps, strides, dilations, strict=True
    ):
        missing = (extent - 1) // stride * stride + (count - 1) * dilation + 1 - extent
        total = max(missing, 0) if options.padding == schema.Padding.SAME else 0
        pads.append((total // 2, total - total // 2))
    return convolution_patches(source, taps, strides, dilations, pads, groups)


def _transposed_patches(options: Any, taps: Sequence[int], source: Array) -> Array:
    """It is a convolution with mirrored taps, over the source with zeros between its pixels."""
    (batch, height, width, channels), strides = source.shape, (options.strideH, options.strideW)
    sides = ((height - 1) * strides[0] + 1, (width - 1) * strides[1] + 1)
    spread = np.zeros((batch, *sides, channels), source.dtype)
    spread[:, :: strides[0], :: strides[1]] = source

    pads = []
    for count, stride in zip(taps, strides, strict=True):
        cropped = max(count - stride, 0) if options.padding == schema.Padding.SAME else 0
        pads.append((count - 1 - cropped // 2, count - 1 - (cropped - cropped // 2)))
    patches = convolution_patches(spread, taps, (1, 1), (1, 1), pads, 1)
    return patches.reshape(-1, taps[0] * taps[1], channels)[:, ::-1].reshape(patches.shape)
