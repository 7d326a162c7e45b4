"""Import rules for the operators with weights, which all become convolutions."""

import math
import struct
from dataclasses import replace

from snugnet.graph.tensor import Shape, Tensor
from snugnet.graph.window import Window
from snugnet.importers.refusals import MalformedError, NotSupportedError
from snugnet.importers.tflite.operation import Rule, TfliteOp
from snugnet.importers.tflite.types import FLOAT, REALS
from snugnet.importers.tflite.weights import read_layer, read_weights
from snugnet.ops.compose.layers import convolve, dense, transposed_convolution
from snugnet.ops.movement.transpose import Transpose
from snugnet.support.text import quoted
from snugnet.support.tflite_schema import schema

_MEDIAPIPE_OPTIONS = struct.Struct("<3i")
_MEDIAPIPE_PADDINGS = {1: schema.Padding.SAME, 2: schema.Padding.VALID}


def convolution(op: TfliteOp) -> Tensor:
    return _convolved(op, _weights(op, rank=4))


def volume_convolution(op: TfliteOp) -> Tensor:
    source, stored = op.input(0, rank=5), op.input(1, rank=5)
    op.expect_stored_type(source, stored)
    if source.shape[4] != stored.shape[3]:
        raise MalformedError(f"{quoted(stored.name)} does not fit {source.shape[4]} input channels")
    return _convolved(op, op.net.add(Transpose((4, 0, 1, 2, 3)), stored))


def depthwise_convolution(op: TfliteOp) -> Tensor:
    stored = _weights(op, rank=4, channel_axis=3)
    if stored.shape[0] != 1:
        raise MalformedError(f"the first axis of {quoted(stored.name)} is not 1")
    return _convolved(op, op.net.add(Transpose((3, 1, 2, 0)), stored))


def _convolved(op: TfliteOp, weights: Tensor) -> Tensor:
    source = op.input(0, rank=len(weights.shape))
    windows = op.windows(weights.shape[1:-1], source.shape)
    return convolve(op.net, read_layer(op, weights, op.optional_input(2)), source, windows)


def fully_connected(op: TfliteOp) -> Tensor:
    if op.options.get("WeightsFormat", 0):
        raise NotSupportedError("shuffled weights are not supported")
    layer = read_layer(op, _weights(op, rank=2), op.optional_input(2))
    result = dense(op.net, layer, op.input(0))
    matrix = (math.prod(result.shape[:-1]), result.shape[-1])
    return op.reshaped(result, result.shape if op.options.get("KeepNumDims") else matrix)


def transpose_convolution(op: TfliteOp) -> Tensor:
    # The inputs are the output's shape, the weights, the data and the bias.
    asked = tuple(op.integers(0)) if op.has_free_axes else ()
    return _transposed(replace(op, inputs=(op.input(2), op.input(1), op.optional_input(3))), asked)


def mediapipe_transpose_convolution(op: TfliteOp) -> Tensor:
    """MediaPipe stores the options as a C struct."""
    if len(op.custom_options) < _MEDIAPIPE_OPTIONS.size:
        raise MalformedError("its options do not hold a padding and two strides")
    padding, across, down = _MEDIAPIPE_OPTIONS.unpack_from(op.custom_options)
    if padding not in _MEDIAPIPE_PADDINGS:
        raise MalformedError(f"there is no padding {padding}")

    (batch, *extents, _), (channels, *taps, _) = (op.input(n, rank=4).shape for n in range(2))
    is_same = _MEDIAPIPE_PADDINGS[padding] == schema.Padding.SAME
    sizes = (
        extent * stride if is_same else Window(size, stride).input_extent(extent)
        for extent, size, stride in zip(extents, taps, (down, across), strict=True)
    )
    options = {"Padding": _MEDIAPIPE_PADDINGS[padding], "StrideW": across, "StrideH": down}
    return _transposed(replace(op, options=options), (batch, *sizes, channels))


def _transposed(op: TfliteOp, asked: Shape) -> Tensor:
    """With a stride, several output shapes fit one input. So the file has to choose."""
    source, weights, (shape,) = op.input(0, rank=4), _weights(op, rank=4), op.output_shapes(asked)
    if len(shape) != 4 or source.shape[3] != weights.shape[3]:
        raise MalformedError(f"{quoted(weights.name)} does not fit the input and output")
    op.expect_output_shape(shape)

    windows, extents = op.windows(weights.shape[1:3], shape), shape[1:3]
    if any(w.stride > extent * w.size for w, extent in zip(windows, extents, strict=True)):
        raise MalformedError("its stride is far larger than its output")
    layer = read_layer(op, weights, op.optional_input(2))
    return transposed_convolution(op.net, layer, source, windows, extents)


def _weights(op: TfliteOp, rank: int, channel_axis: int = 0) -> Tensor:
    op.input(1, rank)
    op.expect_one_type(op.input(0), types=REALS)
    return read_weights(op, channel_axis, is_matrix=rank == 2)


RULES = {
    "CONV_2D": Rule(
        convolution, REALS, "Any kernel size, stride, dilation, padding, batch and groups."
    ),
    "CONV_3D": Rule(volume_convolution, FLOAT, "Any kernel size, stride, dilation and padding."),
    "CUSTOM:Convolution2DTransposeBias": Rule(
        mediapipe_transpose_convolution, ("float32",), "MediaPipe's transposed convolution."
    ),
    "DEPTHWISE_CONV_2D": Rule(
        depthwise_convolution, REALS, "Any window, batch and depth multiplier."
    ),
    "FULLY_CONNECTED": Rule(fully_connected, REALS, "Any batch; no shuffled weights."),
    "TRANSPOSE_CONV": Rule(transpose_convolution, REALS, "Any kernel size, stride and padding."),
}
