"""Import rules for the operators with weights, which all become convolutions."""

import struct
from dataclasses import replace

from tflite import Padding

from snugnet.graph.graph import Node
from snugnet.graph.tensor import Tensor
from snugnet.graph.window import Window
from snugnet.importers.refusals import MalformedError, NotSupportedError
from snugnet.importers.tflite.operation import FLOAT, QUANTIZED, Operation, Rule
from snugnet.importers.tflite.weights import Filter, read_weights, rearranged
from snugnet.ops.correlation import Correlation
from snugnet.ops.pixel_shuffle import transposed_convolution, transposed_correlation
from snugnet.text import quoted

_MEDIAPIPE_OPTIONS = struct.Struct("<3i")
_MEDIAPIPE_PADDINGS = {1: Padding.SAME, 2: Padding.VALID}


def convolution(op: Operation) -> list[Node]:
    return [_windowed(op, _weights(op, rank=4))]


def volume_convolution(op: Operation) -> list[Node]:
    source, stored = op.input(0, rank=5), op.input(1, rank=5)
    op.expect_stored_type(source, stored, types=FLOAT)
    (batch, *extents, source_channels), (*taps, depth, channels) = source.shape, stored.shape
    if source_channels != depth:
        raise MalformedError(f"{quoted(stored.name)} does not fit {source_channels} input channels")

    windows = tuple(map(op.window, "DHW", taps, extents))
    op.expect_output_shape((batch, *map(Window.output_extent, windows, extents), channels))
    weights, nodes = rearranged(op, stored, stored.shape, (4, 0, 1, 2, 3))
    operands = Filter.of(op, weights).operands
    return [*nodes, op.node(Correlation(windows, op.clamp()), source, *operands)]


def depthwise_convolution(op: Operation) -> list[Node]:
    stored = _weights(op, rank=4, channel_axis=3)
    if stored.shape[0] != 1:
        raise MalformedError(f"the first axis of {quoted(stored.name)} is not 1")
    weights, nodes = rearranged(op, stored, stored.shape, (3, 1, 2, 0))
    return [*nodes, _windowed(op, weights)]


def fully_connected(op: Operation) -> list[Node]:
    if op.options.get("WeightsFormat", 0):
        raise NotSupportedError("shuffled weights are not supported")

    stored = _weights(op, rank=2)
    source, (channels, depth) = op.input(0), stored.shape
    leading = source.shape[:-1] if op.options.get("KeepNumDims") else (source.count // depth,)
    op.settle_output_shapes((*leading, channels))

    weights, nodes = rearranged(op, stored, (channels, 1, 1, depth), (0, 1, 2, 3))
    return [*nodes, *Filter.of(op, weights).dense(source)]


def transpose_convolution(op: Operation) -> list[Node]:
    # Its inputs are the output's shape, the weights, the data and the bias.
    if op.placeholders:
        op.settle_output_shapes(tuple(op.integers(0)))
    return _transposed(replace(op, inputs=(op.input(2), op.input(1), op.optional_input(3))))


def mediapipe_transpose_convolution(op: Operation) -> list[Node]:
    """Its options are a C struct."""
    if len(op.custom_options) < _MEDIAPIPE_OPTIONS.size:
        raise MalformedError("its options do not hold a padding and two strides")
    padding, across, down = _MEDIAPIPE_OPTIONS.unpack_from(op.custom_options)
    if padding not in _MEDIAPIPE_PADDINGS:
        raise MalformedError(f"there is no padding {padding}")

    (batch, *extents, _), (channels, *taps, _) = (op.input(n, rank=4).shape for n in range(2))
    is_same = _MEDIAPIPE_PADDINGS[padding] == Padding.SAME
    sizes = (
        extent * stride + (0 if is_same else size - stride)
        for extent, size, stride in zip(extents, taps, (down, across), strict=True)
    )
    op.settle_output_shapes((batch, *sizes, channels))

    options = {"Padding": _MEDIAPIPE_PADDINGS[padding], "StrideW": across, "StrideH": down}
    return _transposed(replace(op, options=options))


def _transposed(op: Operation) -> list[Node]:
    source, weights, shape = op.input(0, rank=4), _weights(op, rank=4), op.output.shape
    channels, taps_y, taps_x, depth = weights.shape
    fits_output = len(shape) == 4 and shape[0] == source.shape[0] and shape[3] == channels
    if not fits_output or source.shape[3] != depth:
        raise MalformedError(f"{quoted(weights.name)} does not fit the input and output")

    rows, columns = op.window("H", taps_y, shape[1]), op.window("W", taps_x, shape[2])
    if rows.stride > shape[1] * taps_y or columns.stride > shape[2] * taps_x:
        raise MalformedError("its stride is far larger than its output")

    layer = Filter.of(op, weights)
    if layer.is_constant:
        forward = layer.convolution(rows, columns)
        return transposed_convolution(forward, source, op.output, op.origin)
    inputs = (source, *layer.operands)
    return transposed_correlation(layer.correlation(rows, columns), inputs, op.output, op.origin)


def _windowed(op: Operation, weights: Tensor) -> Node:
    source = op.input(0, rank=4)
    batch, height, width, source_channels = source.shape
    channels, taps_y, taps_x, depth = weights.shape
    if source_channels % depth or channels % (source_channels // depth):
        raise MalformedError(
            f"{quoted(weights.name)} does not fit {source_channels} input channels"
        )

    rows, columns = op.window("H", taps_y, height), op.window("W", taps_x, width)
    op.expect_output_shape(
        (batch, rows.output_extent(height), columns.output_extent(width), channels)
    )
    return Filter.of(op, weights).node(source, rows, columns, op.output)


def _weights(op: Operation, rank: int, channel_axis: int = 0) -> Tensor:
    op.input(1, rank)
    op.expect_one_type(op.input(0), quantized=QUANTIZED)
    return read_weights(op, channel_axis, is_matrix=rank == 2)


_TYPES = ("float32", "int8", "int16", "uint8")

RULES = {
    "CONV_2D": Rule(
        convolution, _TYPES, "Any kernel size, stride, dilation, padding, batch and groups."
    ),
    "CONV_3D": Rule(volume_convolution, FLOAT, "Any kernel size, stride, dilation and padding."),
    "CUSTOM:Convolution2DTransposeBias": Rule(
        mediapipe_transpose_convolution, ("float32",), "MediaPipe's transposed convolution."
    ),
    "DEPTHWISE_CONV_2D": Rule(
        depthwise_convolution, _TYPES, "Any window, batch and depth multiplier."
    ),
    "FULLY_CONNECTED": Rule(fully_connected, _TYPES, "Any batch; no shuffled weights."),
    "TRANSPOSE_CONV": Rule(transpose_convolution, _TYPES, "Any kernel size, stride and padding."),
}
