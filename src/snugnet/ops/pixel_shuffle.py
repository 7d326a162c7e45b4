"""Moving blocks of pixels to and from the channels, and the transposed convolution built on that.

All are made of other operators, so they stream and get the tuned kernels.
"""

from dataclasses import replace

import numpy as np

from snugnet.graph.graph import Node, Origin
from snugnet.graph.structure import as_shape, reshaped
from snugnet.graph.tensor import Quantization, Shape, Tensor
from snugnet.graph.window import Window
from snugnet.ops.convolution import Convolution
from snugnet.ops.correlation import Correlation
from snugnet.ops.pad import Pad
from snugnet.ops.slice import slice_of
from snugnet.ops.transpose import transposition


def depth_to_space(source: Tensor, block_height: int, output: Tensor, origin: Origin) -> list[Node]:
    batch, height, width, depth = source.shape
    parts = (batch, height, width, block_height, depth // block_height)
    return _with_middle_axes_swapped(source, parts, output, origin)


def space_to_depth(source: Tensor, block_height: int, output: Tensor, origin: Origin) -> list[Node]:
    batch, height, width, depth = output.shape
    parts = (batch, height, block_height, width, depth // block_height)
    return _with_middle_axes_swapped(source, parts, output, origin)


def _with_middle_axes_swapped(
    source: Tensor, parts: Shape, output: Tensor, origin: Origin
) -> list[Node]:
    view, order = reshaped(source, parts, origin), (0, 1, 3, 2, 4)
    swapped = replace(output, shape=tuple(parts[axis] for axis in order))
    (transpose,) = transposition(view.output, order, swapped, origin)
    return [view, *as_shape(transpose, output)]


def transposed_convolution(
    forward: Convolution, source: Tensor, output: Tensor, origin: Origin
) -> list[Node]:
    """The windows of `forward` are those that would lead from the output back to the source.

    Each position within a stride is an ordinary convolution of its own. Together they are one,
    with that many times the channels, which are then spread over the pixels.
    """
    (batch, height, width, channels), strides = (
        output.shape,
        (forward.rows.stride, forward.columns.stride),
    )
    rows = _gathering(forward.rows, source.shape[1], height)
    columns = _gathering(forward.columns, source.shape[2], width)
    weights = _by_phase(forward.weights, strides, (rows.size, columns.size))

    bias, phases = forward.bias, strides[0] * strides[1]
    if bias is not None and bias.data is not None:
        bias = replace(bias, shape=(phases * channels,), data=np.tile(bias.data.ravel(), phases))

    grid = rows.output_extent(source.shape[1]), columns.output_extent(source.shape[2])
    deep = replace(output, shape=(batch, *grid, phases * channels))
    wide = replace(output, shape=(batch, grid[0] * strides[0], grid[1] * strides[1], channels))
    top, left = forward.rows.before, forward.columns.before
    kept = (range(batch), range(top, top + height), range(left, left + width), range(channels))
    return [
        Node(
            replace(forward, weights=weights, bias=bias, rows=rows, columns=columns),
            (source,),
            deep,
            origin,
        ),
        *depth_to_space(deep, strides[0], wide, origin),
        Node(slice_of(wide, kept), (wide,), output, origin),
    ]


def transposed_correlation(
    forward: Correlation, inputs: tuple[Tensor, ...], output: Tensor, origin: Origin
) -> list[Node]:
    """The same for weights known only at run time, on any number of spatial axes.

    They are mirrored, and slide over the source with zeros put between its pixels.
    """
    (source, weights, *bias), windows = inputs, forward.windows
    batch, *extents, depth = source.shape
    apart = reshaped(
        source, (batch, *(n for extent in extents for n in (extent, 1)), depth), origin
    )
    gaps = ((0, 0), *(gap for w in windows for gap in ((0, 0), (0, w.stride - 1))), (0, 0))
    widths = tuple(n + after for n, (_, after) in zip(apart.output.shape, gaps, strict=True))
    padded = Node(
        Pad(gaps, source.zero_point), (apart.output,), replace(apart.output, shape=widths), origin
    )
    spaced = [extent * w.stride for extent, w in zip(extents, windows, strict=True)]
    spread = reshaped(padded.output, (batch, *spaced, depth), origin)

    backwards = (
        range(weights.shape[0]),
        *(range(w.size)[::-1] for w in windows),
        range(weights.shape[-1]),
    )
    mirrored = Node(slice_of(weights, backwards), (weights,), replace(weights, data=None), origin)
    backward = replace(forward, windows=tuple(map(_backward, windows, spaced, output.shape[1:-1])))
    result = Node(backward, (spread.output, mirrored.output, *bias), output, origin)
    return [apart, padded, spread, mirrored, result]


def _backward(forward: Window, spread_extent: int, output_extent: int) -> Window:
    before, after = (
        forward.span - 1 - forward.before,
        output_extent + forward.before - spread_extent,
    )
    return Window(forward.size, 1, forward.dilation, before, max(after, 0))


def _gathering(forward: Window, source_extent: int, output_extent: int) -> Window:
    taps = -(-forward.size // forward.stride)
    positions = -(-(forward.before + output_extent) // forward.stride)
    return Window(taps, before=taps - 1, after=max(positions - source_extent, 0))


def _by_phase(weights: Tensor, strides: tuple[int, int], taps: tuple[int, int]) -> Tensor:
    assert weights.data is not None
    channels, size_y, size_x, depth = weights.shape
    missing = [
        (0, 0),
        (0, taps[0] * strides[0] - size_y),
        (0, taps[1] * strides[1] - size_x),
        (0, 0),
    ]
    split = np.pad(weights.data, missing, constant_values=weights.zero_point).reshape(
        channels, taps[0], strides[0], taps[1], strides[1], depth
    )
    data = split[:, ::-1, :, ::-1].transpose(2, 4, 0, 1, 3, 5).reshape(-1, *taps, depth)

    quantization = weights.quantization
    if quantization is not None:
        quantization = Quantization(
            np.resize(quantization.scales, len(data)), quantization.zero_points
        )
    return Tensor(weights.name, data.shape, weights.dtype, quantization, np.ascontiguousarray(data))
