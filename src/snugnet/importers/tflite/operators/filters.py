"""Import rules for the operators with weights, which all become convolutions."""

from dataclasses import replace

import numpy as np

from snugnet.graph.graph import Node
from snugnet.graph.structure import as_shape, reshaped
from snugnet.graph.tensor import Tensor
from snugnet.graph.window import Window
from snugnet.importers.refusals import MalformedError, NotSupportedError
from snugnet.importers.tflite.operation import QUANTIZED, Operation, Rule
from snugnet.ops.convolution import Convolution
from snugnet.ops.pixel_shuffle import transposed_convolution
from snugnet.text import quoted

_WEIGHT_TYPES = {
    "float32": ["float32", "int8"],
    "int8": ["int8"],
    "int16": ["int8"],
    "uint8": ["uint8"],
}
_BIAS_TYPES = {
    "float32": ["float32"],
    "int8": ["int32"],
    "uint8": ["int32"],
    "int16": ["int64", "int32"],
}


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
    dense = _convolution(op, weights, Window(), Window())
    result = replace(op.output, shape=(1, batch, 1, channels))
    return [rows, *as_shape(op.node(dense, rows.output, output=result), op.output)]


def transpose_convolution(op: Operation) -> list[Node]:
    # Its inputs are the output's shape, the weights, the data and the bias.
    op = replace(op, inputs=(op.input(2, rank=4), op.input(1), op.optional_input(3)))
    source, weights, shape = op.input(0), _weights(op, 4), op.output.shape
    channels, taps_y, taps_x, depth = weights.shape
    fits_output = len(shape) == 4 and shape[0] == source.shape[0] and shape[3] == channels
    if not fits_output or source.shape[3] != depth:
        raise MalformedError(f"{quoted(weights.name)} does not fit the input and output")
    _check_scales(op, weights)

    rows, columns = op.window("H", taps_y, shape[1]), op.window("W", taps_x, shape[2])
    if rows.stride > shape[1] * taps_y or columns.stride > shape[2] * taps_x:
        raise MalformedError("its stride is far larger than its output")
    forward = _convolution(op, weights, rows, columns)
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
    return op.node(_convolution(op, weights, rows, columns), source)


def _convolution(op: Operation, weights: Tensor, rows: Window, columns: Window) -> Convolution:
    bias = _bias(op, weights.shape[0])
    is_wide = op.output.dtype.name == "int16" and (bias is None or bias.dtype.name == "int64")
    is_wide |= op.output.dtype.name == "uint8" and op.origin.name == "FULLY_CONNECTED"
    return Convolution(weights, bias, rows, columns, op.clamp(), is_wide)


def _weights(op: Operation, rank: int) -> Tensor:
    source, weights = op.input(0), op.input(1, rank)
    op.expect_one_type(source, quantized=QUANTIZED)
    if weights.data is None:
        raise NotSupportedError(f"the weights {quoted(weights.name)} are not constant")
    if weights.dtype.name not in _WEIGHT_TYPES[source.dtype.name]:
        raise NotSupportedError(f"{weights.dtype} weights on {source.dtype} are not supported")

    # Float16 weights reach here through a DEQUANTIZE, and need not stay expanded.
    if weights.is_float:
        with np.errstate(over="ignore"):
            halves = weights.data.astype(np.float16)
        if np.array_equal(halves, weights.data) and np.isfinite(halves).all():
            return replace(weights, dtype=halves.dtype, data=halves)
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
    if not np.all((scales >= 0) & (scales < np.inf)):
        raise MalformedError(f"{name} has a scale that is negative or not a number")

    bits = {"int16": 23, "uint8": 1}.get(op.output.dtype.name, 0)
    op.expect_modest_factor(lambda: op.input(0).scale * float(scales.max()) / op.output.scale, bits)

    zero_points = set(quantization.zero_points.tolist())
    if weights.dtype.name == "int8" and zero_points != {0}:
        raise NotSupportedError(f"the weights {name} have a zero point, and are not symmetric")
    if len(zero_points) > 1 or not 0 <= weights.zero_point <= 255:
        raise NotSupportedError(f"the weights {name} must have one zero point, within their range")


def _bias(op: Operation, channels: int) -> Tensor | None:
    bias = op.optional_input(2)
    if bias is None:
        return None

    wanted = _BIAS_TYPES[op.output.dtype.name]
    if bias.data is None or bias.dtype.name not in wanted:
        raise NotSupportedError(f"the bias {quoted(bias.name)} is not a constant of {wanted[0]}")
    if bias.count != channels:
        raise MalformedError(f"{quoted(bias.name)} has {bias.count} values for {channels} channels")
    return bias


RULES = {
    "CONV_2D": Rule(convolution),
    "DEPTHWISE_CONV_2D": Rule(depthwise_convolution),
    "FULLY_CONNECTED": Rule(fully_connected),
    "TRANSPOSE_CONV": Rule(transpose_convolution),
}
