"""Convolutions, dense layers and pools, on channels-last tensors.

Whatever has constant weights becomes a `Convolution`, which streams and has the tuned kernels.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from snugnet.graph.builder import GraphBuilder, Like
from snugnet.graph.shapes import MisfitError, with_extent
from snugnet.graph.tensor import Quantization, Shape, Tensor
from snugnet.graph.window import Window
from snugnet.numerics.activation import Clamp
from snugnet.numerics.stored_weights import halved
from snugnet.numerics.weight_codes import BlockScales
from snugnet.ops.compose.movement import depth_to_space, slice_axes
from snugnet.ops.linear.convolution import Convolution
from snugnet.ops.linear.general_convolution import Correlation
from snugnet.ops.movement.pad import Pad
from snugnet.ops.window.pooling import Pooling


@dataclass(frozen=True)
class LinearLayer:
    """Weights and a bias, constant or not, and what becomes of the accumulators."""

    weights: Tensor
    bias: Tensor | None = None
    like: Like | None = None
    """The output's type and quantization, unless they are the input's."""
    clamp: Clamp = Clamp()
    has_wide_sums: bool = False
    has_packed_weights: bool = False
    may_halve_weights: bool = False
    """Float weights are stored as float16 if that loses nothing."""
    block_scales: BlockScales | None = None

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return (self.weights,) if self.bias is None else (self.weights, self.bias)

    @property
    def is_constant(self) -> bool:
        return all(tensor.data is not None for tensor in self.operands)


def convolve(g: GraphBuilder, layer: LinearLayer, x: Tensor, windows: Sequence[Window]) -> Tensor:
    """Along one to three axes. The weights are [output channel, *taps, channel in the group]."""
    if len(windows) > 2 or not layer.is_constant:
        general = Correlation(tuple(windows), layer.has_wide_sums, clamp=layer.clamp)
        return g.add(general, x, *layer.operands, like=layer.like)
    if len(windows) == 1:
        layer = replace(layer, weights=_as_image(g, layer.weights))
        return _as_signal(g, convolve(g, layer, _as_image(g, x), [*windows, Window()]))

    weights = halved(layer.weights) if layer.may_halve_weights else layer.weights
    rows, columns = windows
    tuned = Convolution(
        weights,
        layer.bias,
        rows,
        columns,
        layer.has_wide_sums,
        layer.has_packed_weights,
        block_scales=layer.block_scales,
        clamp=layer.clamp,
    )
    return g.add(tuned, x, like=layer.like)


def dense(g: GraphBuilder, layer: LinearLayer, x: Tensor) -> Tensor:
    """A 1x1 convolution with a row for each vector of `x`. The weights are [output, input].

    If the vectors are not the last axis of `x`, the result is a matrix.
    """
    channels, depth = layer.weights.shape
    vectors, rest = divmod(x.count, depth)
    if rest:
        raise MisfitError(f"the weights are for vectors of {depth}, not for {list(x.shape)}")
    layer = replace(layer, weights=g.reshape(layer.weights, (channels, 1, 1, depth)))
    result = convolve(g, layer, g.reshape(x, (1, vectors, 1, depth)), [Window(), Window()])
    leading = x.shape[:-1] if x.shape[-1:] == (depth,) else (vectors,)
    return g.reshape(result, (*leading, channels))


def pool(g: GraphBuilder, kind: type[Pooling], x: Tensor, windows: Sequence[Window]) -> Tensor:
    """Along any number of axes."""
    if len(windows) == 1:
        return _as_signal(g, g.add(kind(windows[0], Window()), _as_image(g, x)))
    if len(windows) == 2 and windows[1].dilation == 1:
        return g.add(kind(windows[0], windows[1]), x)

    # Pooling is separable, so it can take one axis at a time.
    for axis, window in enumerate(windows, start=1):
        before, extent, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        image = g.reshape(x, (math.prod(before), extent, 1, math.prod(after)))
        pooled = g.add(kind(window, Window()), image)
        x = g.reshape(pooled, (*before, pooled.shape[1], *after))
    return x


def _as_image(g: GraphBuilder, signal: Tensor) -> Tensor:
    """Time becomes the height, so that the signal streams."""
    return g.reshape(signal, (*signal.shape[:2], 1, signal.shape[2]))


def _as_signal(g: GraphBuilder, image: Tensor) -> Tensor:
    return g.reshape(image, with_extent(image.shape, 2))


def transposed_convolution(
    g: GraphBuilder, layer: LinearLayer, x: Tensor, windows: Sequence[Window], extents: Shape
) -> Tensor:
    """`extents` are the output's spatial ones, and the windows lead from there back to `x`."""
    is_plain = layer.is_constant and layer.weights.shape[-1] == x.shape[-1] and len(windows) < 3
    is_plain &= all(w.dilation == 1 and min(w.before, w.after) >= 0 for w in windows)
    if not is_plain or all(window.stride == 1 for window in windows):
        return _by_zero_insertion(g, layer, x, windows, extents)
    if len(windows) == 2:
        return _by_phases(g, layer, x, windows, extents)
    layer = replace(layer, weights=_as_image(g, layer.weights))
    return _as_signal(g, _by_phases(g, layer, _as_image(g, x), [*windows, Window()], (*extents, 1)))


def _by_zero_insertion(
    g: GraphBuilder, layer: LinearLayer, x: Tensor, windows: Sequence[Window], extents: Shape
) -> Tensor:
    """Put zeros between the pixels, and convolve them with the mirrored weights."""
    weights, backward = layer.weights, []
    for axis, (window, extent) in enumerate(zip(windows, extents, strict=True), start=1):
        spread = x.shape[axis] * window.stride
        if window.stride > 1:
            apart = g.reshape(x, with_extent(x.shape, axis, x.shape[axis], 1))
            gaps = [(0, 0)] * len(apart.shape)
            gaps[axis + 1] = (0, window.stride - 1)
            padded = g.add(Pad(tuple(gaps), x.zero_point), apart)
            x = g.reshape(padded, with_extent(x.shape, axis, spread))

        before, after = window.span - 1 - window.before, extent + window.before - spread
        x = slice_axes(g, x, {axis: range(max(-before, 0), spread - max(-after, 0))})
        weights = slice_axes(g, weights, {axis: range(window.size)[::-1]})
        backward.append(Window(window.size, 1, window.dilation, max(before, 0), max(after, 0)))
    return convolve(g, replace(layer, weights=weights), x, backward)


def _by_phases(
    g: GraphBuilder, layer: LinearLayer, x: Tensor, windows: Sequence[Window], extents: Shape
) -> Tensor:
    """The sub-pixel form, which multiplies no inserted zeros.

    Each position within a stride is an ordinary convolution of its own. Together they are one,
    with that many times the channels, which are then spread over the pixels.
    """
    gathering, kept = [], {}
    for axis, (window, extent) in enumerate(zip(windows, extents, strict=True), start=1):
        kept[axis] = range(window.before, window.before + extent)
        taps, positions = (-(-n // window.stride) for n in (window.size, kept[axis].stop))
        gathering.append(Window(taps, before=taps - 1, after=max(positions - x.shape[axis], 0)))

    strides, bias = (windows[0].stride, windows[1].stride), layer.bias
    weights = _phase_weights(layer.weights, strides, (gathering[0].size, gathering[1].size))
    if bias is not None and bias.data is not None:
        tiled = np.tile(bias.data.ravel(), math.prod(strides))
        bias = replace(bias, shape=tiled.shape, data=tiled)
    deep = convolve(g, replace(layer, weights=weights, bias=bias), x, gathering)
    return slice_axes(g, depth_to_space(g, deep, *strides), kept)


def _phase_weights(weights: Tensor, strides: tuple[int, int], taps: tuple[int, int]) -> Tensor:
    assert weights.data is not None
    channels, size_y, size_x, depth = weights.shape
    missing_y, missing_x = taps[0] * strides[0] - size_y, taps[1] * strides[1] - size_x
    margins = [(0, 0), (0, missing_y), (0, missing_x), (0, 0)]
    padded = np.pad(weights.data, margins, constant_values=weights.zero_point)
    split = padded.reshape(channels, taps[0], strides[0], taps[1], strides[1], depth)
    data = split[:, ::-1, :, ::-1].transpose(2, 4, 0, 1, 3, 5).reshape(-1, *taps, depth)

    if (quantization := weights.quantization) is not None:
        scales = np.resize(quantization.scales, len(data))
        quantization = Quantization(scales, quantization.zero_points)
    return Tensor(weights.name, data.shape, weights.dtype, quantization, np.ascontiguousarray(data))
