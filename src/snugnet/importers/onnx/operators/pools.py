"""Import rules for pooling in windows."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.tensor import Quantization
from snugnet.graph.window import Window
from snugnet.importers.onnx.moves import padded
from snugnet.importers.onnx.network import Network
from snugnet.importers.onnx.operation import Imported, OnnxOp, OnnxRule
from snugnet.importers.onnx.types import FLOAT
from snugnet.importers.onnx.value import Value, channels_last
from snugnet.importers.onnx.windows import windows_of
from snugnet.importers.refusals import NotSupportedError, check_size
from snugnet.ops.compose.layers import pool
from snugnet.ops.window.pooling import AveragePool, MaxPool, Pooling


def _windows(op: OnnxOp) -> tuple[list[Window], list[Window]]:
    """As declared, and with the further padding that `ceil_mode` implies."""
    declared = windows_of(op, op.attributes["kernel_shape"])
    reaching = []
    for window, extent in zip(declared, op.input().shape[2:], strict=True):
        positions = window.output_extent(extent)
        is_partial = (window.before + extent + window.after - window.span) % window.stride
        if op.attributes.get("ceil_mode") and is_partial:
            positions += positions * window.stride < window.before + extent
        reaching.append(window.padded(0, max(window.input_extent(positions) - extent, 0)))
    return declared, reaching


def _pooled(net: Network, kind: type[Pooling], source: Value, windows: Sequence[Window]) -> Value:
    axes = channels_last(source.rank)
    return source.holding(pool(net, kind, net.arranged(source, axes), windows), axes)


def max_pool(op: OnnxOp) -> Imported:
    _, windows = _windows(op)
    source = op.input()
    if not source.stored.is_float and source.stored.quantization is None:
        source = source.holding(op.net.recoded(source.stored, Quantization.of(1, 0)))
    largest = _pooled(op.net, MaxPool, source, windows)
    return [largest, _positions_of_largest(op, windows) if op.wants(1) else None]


def _positions_of_largest(op: OnnxOp, windows: Sequence[Window]) -> Value:
    source, net = op.input(), op.net
    batch, channels, *space = source.shape

    # A tap in the padding reads the nearest one that is not, so it changes nothing.
    taps = []
    for axis, (window, extent) in enumerate(zip(windows, space, strict=True)):
        rows = [window.taps(position) for position in range(window.output_extent(extent))]
        inside = [[tap for tap in row if 0 <= tap < extent] or [0] for row in rows]
        table = np.array(
            [np.clip(row, kept[0], kept[-1]) for row, kept in zip(rows, inside, strict=True)]
        )
        taps.append(
            np.expand_dims(table, [a for a in range(2 * len(space)) if a % len(space) != axis])
        )
    places = np.broadcast_arrays(*taps)
    outputs = places[0].shape[: len(space)]

    def flat(order: Any) -> NDArray[np.int64]:
        return np.ravel_multi_index(places, space, order=order).reshape(math.prod(outputs), -1)

    planes = net.reshaped(source, (batch * channels, math.prod(space)))
    best = op.call("ArgMax", op.call("Gather", planes, flat("C"), axis=1), axis=2, keepdims=0)
    numbers = flat("F" if op.attributes.get("storage_order") else "C")
    chosen = op.call("Add", best, np.arange(0, numbers.size, numbers.shape[1], dtype=np.int64))
    starts = np.arange(0, planes.count, planes.shape[1], dtype=np.int64)[:, None]
    positions = op.call("Add", op.call("Gather", numbers.ravel(), chosen), starts)
    return net.reshaped(positions, (batch, channels, *outputs))


def max_unpool(op: OnnxOp) -> Value:
    source, net = op.input(), op.net
    windows = windows_of(op, op.attributes["kernel_shape"])
    shape = op.integers(2) or (
        *source.shape[:2],
        *map(Window.input_extent, windows, source.shape[2:]),
    )
    check_size("its result", tuple(shape), FLOAT)
    indices, updates = (net.reshaped(value, [value.count]) for value in (op.input(1), source))
    flat = op.call("ScatterElements", np.zeros(math.prod(shape), FLOAT), indices, updates)
    return net.reshaped(flat, shape)


def _with_zeros(
    net: Network, source: Value, counted: Sequence[Window], windows: Sequence[Window]
) -> tuple[Value, list[Window]]:
    """Make the padding of `counted` part of the source, so that an average counts it."""
    amounts = [(0, 0), (0, 0), *((window.before, window.after) for window in counted)]
    rest = [w.padded(-own.before, -own.after) for w, own in zip(windows, counted, strict=True)]
    return padded(net, source, amounts), rest


def average_pool(op: OnnxOp) -> Value:
    source, (declared, windows) = op.input(), _windows(op)
    if op.attributes.get("count_include_pad"):
        if windows != declared and any(window.dilation > 1 for window in windows):
            raise NotSupportedError(
                "ONNX and onnxruntime disagree on dilations with both ceil_mode and "
                "count_include_pad. Turn one of them off"
            )
        source, windows = _with_zeros(op.net, source, declared, windows)

    result = op.quantized if source.is_quantized and len(windows) < 3 else None
    coding = result.quantization if result else None
    if coding is None or any(window.dilation > 1 for window in windows):
        return _pooled(op.net, AveragePool, op.net.plain(source), windows)
    if coding.scale >= source.stored.scale:
        return _pooled(op.net, AveragePool, source, windows)
    if any(window.is_padded for window in windows):
        return _pooled(op.net, AveragePool, op.net.plain(source), windows)

    # The result has finer steps than its input, which a depthwise convolution can give.
    sizes, channels = [window.size for window in windows], source.shape[1]
    shares = np.full((channels, 1, *sizes), 1 / math.prod(sizes), FLOAT)
    strides = [window.stride for window in windows]
    weights = Value.constant(shares, steps=shares)
    return op.call("Conv", source, weights, quantized=result, group=channels, strides=strides)


def lp_pool(op: OnnxOp) -> Value:
    p, (_, windows) = op.order_of_norm(), _windows(op)
    powers = op.call("Pow", op.call("Abs", op.input()), p)
    means = _pooled(op.net, AveragePool, *_with_zeros(op.net, powers, windows, windows))
    taps = np.float32(math.prod(window.size for window in windows))
    return op.call("Pow", op.call("Mul", means, taps), 1 / p)


RULES = {
    "AveragePool": OnnxRule(average_pool),
    "LpPool": OnnxRule(lp_pool),
    "MaxPool": OnnxRule(max_pool),
    "MaxUnpool": OnnxRule(max_unpool),
}
