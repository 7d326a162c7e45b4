"""Import rules for the operators with weights, which all become convolutions."""

from dataclasses import replace

import numpy as np

from snugnet.graph.graph import Node
from snugnet.graph.structure import as_shape, reshaped
from snugnet.graph.tensor import Tensor
from snugnet.importers.tflite.operation import MalformedError, NotSupportedError, Operation
from snugnet.ops.convolution import Convolution
from snugnet.ops.pixel_shuffle import transposed_convolution
from snugnet.text import quoted

_LARGEST_FACTOR = 2.0**30


def convolution(op: Operation) -> list[Node]:
    return [_windowed(op, _weights(op, 4))]


def depthwise_convolution(op: Operation) -> list[Node]:
    weights = _weights(op, 4)
    if weights.shape[0] != 1:
        raise MalformedError(f"the first axis of {quoted(weights.name)} is not 1")
    assert weights.data is not None
    data = np.ascontiguousarray(weights.data.transpose(3, 1, 2, 0))
    return [_windowed(op, replace(weights, shape=data.shape, data=data))]


def fully_connected(op: Operation) -> list[Node]:
    if op.options.get("WeightsFormat", 0):
        raise NotSupportedError("shuffled weights are not supported")

    source, weights = op.input(0), _weights(op, 2)
    channels, depth = weights.shape
    batch = source.count // depth
    if source.count % depth or op.output.count != batch * channels:
        raise MalformedError(f"{quoted(weights.name)} does not fit the input and output")

    assert weights.data is not None
    data = weights.data.reshape(channels, 1, 1, depth)
    weights = replace(weights, shape=data.shape, data=data)
    _check_scales(op, weights)

    rows = reshaped(source, (1, batch, 1, depth), op.origin)
    dense = Convolution(weights, _bias(op, channels), clamp=op.clamp())
    result = replace(op.output, shape=(1, batch, 1, channels))
    return [rows, *as_shape(op.node(dense, rows.output, output=result), op.output)]


def transpose_convolution(op: Operation) -> list[Node]:
    # Its inputs are the output's shape, the weights, the data and the bias.
    op = replace(op, inputs=(op.input(2, rank=4), op.input(1), op.optional_input(3)))
    source, weights, shape = op.input(0), _weights(op, 4), op.output.shape
    channels, taps_y, taps_x, depth = weights.shape
    if len(shape) != 4 or (shape[0], shape[3], source.shape[3]) != (
        source.shape[0],
        channels,
        depth,
    ):
        raise MalformedError(f"{quoted(weights.name)} does not fit the input and output")
    _check_scales(op, weights)

    rows, columns = op.window("H", taps_y, shape[1]), op.window("W", taps_x, shape[2])
    if rows.stride > shape[1] * taps_y or columns.stride > shape[2] * taps_x:
        raise MalformedError("its stride is far larger than its output")
    forward = Convolution(weights, _bias(op, channels), rows, columns, op.clamp())
    return transposed_convolution(forward, source, op.output, op.origin)


def _windowed(op: Operation, weights: Tensor) -> Node:
    source = op.input(0, rank=4)
    batch, height, width, source_channels = source.shape
    channels, taps_y, taps_x, depth = weights.shape
    if source_channels % depth or channels % (source_channels // depth):
        raise MalformedError(
            f"{quoted(weights.name)} does not fit {source_channels} input channels"
        )
    _check_scales(op, weights)

    rows, columns = op.window("H", taps_y, height), op.window("W", taps_x, width)
    op.expect_output_shape(
        (batch, rows.output_extent(height), columns.output_extent(width), channels)
    )
    return op.node(Convolution(weights, _bias(op, channels), rows, columns, op.clamp()), source)


def _weights(op: Operation, rank: int) -> Tensor:
    source, weights = op.input(0), op.input(1, rank)
    op.expect_one_type(source)
    if weights.data is None:
        raise NotSupportedError(f"the weights {quoted(weights.name)} are not constant")
    if source.is_float and not weights.is_float:
        raise NotSupportedError("hybrid (dynamic-range) quantization is not supported")
    if weights.dtype != source.dtype:
        raise NotSupportedError(f"{weights.dtype} weights on {source.dtype} are not supported")
    return weights


def _check_scales(op: Operation, weights: Tensor) -> None:
    if weights.is_float:
        return

    name, quantization = quoted(weights.name), weights.quantization
    if quantization is None:
        raise NotSupportedError(f"the weights {name} have no scale")
    scales = quantization.scales
    if len(scales) not in (1, weights.shape[0]):
        raise MalformedError(f"{name} has {len(scales)} scales for {weights.shape[0]} channels")
    if not np.all(scales >= 0):
        raise MalformedError(f"{name} has a scale that is negative or not a number")
    if op.input(0).scale * float(scales.max()) / op.output.scale >= _LARGEST_FACTOR:
        raise MalformedError(f"{name} has a scale far too large for the output's")
    if quantization.zero_points.any():
        raise NotSupportedError(f"the weights {name} have a zero point, and are not symmetric")


def _bias(op: Operation, channels: int) -> Tensor | None:
    bias = op.optional_input(2)
    if bias is None:
        return None

    wanted = "float32" if op.output.is_float else "int32"
    if bias.data is None or bias.dtype.name != wanted:
        raise NotSupportedError(f"the bias {quoted(bias.name)} is not a constant of {wanted}")
    if bias.count != channels:
        raise MalformedError(f"{quoted(bias.name)} has {bias.count} values for {channels} channels")
    return bias
