"""Convolutions, dense layers and products of matrices."""

from collections.abc import Sequence
from functools import partial
from typing import Literal, Unpack

from snugnet.graph.shapes import slide
from snugnet.graph.tensor import Tensor
from snugnet.graph.window import Window
from snugnet.ops.compose import layers, matrices
from snugnet.ops.compose.movement import transpose_matrices
from snugnet.ops.movement.transpose import Transpose
from snugnet.sketch import checks
from snugnet.sketch.builder import SketchBuilder, is_literal
from snugnet.sketch.checks import Padding, Pair
from snugnet.sketch.operators.weights import linear, weights_for
from snugnet.sketch.operators.windows import expect_axes, image, windows_over
from snugnet.sketch.scales import ResultScale
from snugnet.sketch.tensors import Operand, SketchTensor
from snugnet.support.errors import InputError


def conv1d(
    g: SketchBuilder,
    x: SketchTensor,
    weights: Operand,
    bias: Operand | None = None,
    *,
    stride: int = 1,
    padding: Pair | Literal["same"] = 0,
    dilation: int = 1,
    groups: int = 1,
    **result: Unpack[ResultScale],
) -> Tensor:
    """The weights are (out, time, in). A pair of paddings is (before, after)."""
    source, taps = _filter_operands(g, x, weights, groups, "time")
    margins = padding if isinstance(padding, str) else [padding]
    windows = windows_over(source.shape[1:-1], taps.shape[1:-1], stride, margins, dilation)
    return _convolved(g, source, taps, bias, windows, result)


def conv2d(
    g: SketchBuilder,
    x: SketchTensor,
    weights: Operand,
    bias: Operand | None = None,
    *,
    stride: Pair = 1,
    padding: Padding = 0,
    dilation: Pair = 1,
    groups: int = 1,
    **result: Unpack[ResultScale],
) -> Tensor:
    """The weights are (out, height, width, in), where `in` counts the channels of one group."""
    source, taps = _filter_operands(g, x, weights, groups, "height", "width")
    windows = windows_over(source.shape[1:-1], taps.shape[1:-1], stride, padding, dilation)
    return _convolved(g, source, taps, bias, windows, result)


def conv3d(
    g: SketchBuilder,
    x: SketchTensor,
    weights: Operand,
    bias: Operand | None = None,
    *,
    stride: int | Sequence[int] = 1,
    padding: Padding = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    **result: Unpack[ResultScale],
) -> Tensor:
    """The weights are (out, depth, height, width, in)."""
    source, taps = _filter_operands(g, x, weights, groups, "depth", "height", "width")
    windows = windows_over(source.shape[1:-1], taps.shape[1:-1], stride, padding, dilation)
    return _convolved(g, source, taps, bias, windows, result)


def depthwise_conv2d(
    g: SketchBuilder,
    x: SketchTensor,
    weights: Operand,
    bias: Operand | None = None,
    *,
    stride: Pair = 1,
    padding: Padding = 0,
    dilation: Pair = 1,
    rounding: Literal["floor", "ceil"] = "floor",
    **result: Unpack[ResultScale],
) -> Tensor:
    """The weights are (height, width, channels * multiplier)."""
    taps = weights_for(g, source := image(g, x), weights)
    *size, outputs = expect_axes("weights", taps, "height", "width", "channels * multiplier")
    windows = windows_over(source.shape[1:3], size, stride, padding, dilation)
    if checks.choice("rounding", rounding, "floor", "ceil") == "ceil":
        slide(windows, source.shape)  # Rounding up must not hide a window that is too large.
        windows = [
            window.padded(0, (window.span - window.before - extent - window.after) % window.stride)
            for window, extent in zip(windows, source.shape[1:3], strict=True)
        ]
    by_output = g.reshape(g.add(Transpose((2, 0, 1)), taps), (outputs, *size, 1))
    return _convolved(g, source, by_output, bias, windows, result)


def transposed_conv2d(
    g: SketchBuilder,
    x: SketchTensor,
    weights: Operand,
    bias: Operand | None = None,
    *,
    stride: Pair = 1,
    padding: Padding = 0,
    dilation: Pair = 1,
    **result: Unpack[ResultScale],
) -> Tensor:
    """The weights are (out, height, width, in). Padding is cut from the result.

    With "same", the result is `stride` times as high and as wide as the input.
    """
    source, taps = _filter_operands(g, x, weights, 1, "height", "width")
    positions, size = source.shape[1:3], taps.shape[1:3]
    extents = tuple(map(int.__mul__, positions, checks.pair("stride", stride)))
    windows = windows_over(extents, size, stride, padding, dilation)
    if not isinstance(padding, str):
        extents = tuple(map(Window.input_extent, windows, positions))
    g.tensor((source.shape[0], *extents, taps.shape[0]), source)
    compute = partial(layers.transposed_convolution, g, windows=windows, extents=extents)
    return linear(g, compute, source, taps, bias, result)


def dense(
    g: SketchBuilder,
    x: SketchTensor,
    weights: Operand,
    bias: Operand | None = None,
    **result: Unpack[ResultScale],
) -> Tensor:
    """Along the last axis. The weights are (out, in)."""
    expect_axes("weights", matrix := weights_for(g, source := g.reals(x)[0], weights), "out", "in")
    _check_depth(source := g.with_rank(source, 1), matrix)
    return linear(g, partial(layers.dense, g), source, matrix, bias, result)


def matmul(
    g: SketchBuilder,
    left: Operand,
    right: Operand,
    *,
    transpose_left: bool = False,
    transpose_right: bool = False,
    **result: Unpack[ResultScale],
) -> Tensor:
    """The last two axes are the matrices, and the others broadcast."""
    x = g.reals(left, right)[0] if is_literal(left) else g.reals(left)[0]
    weights = weights_for(g, x, right)
    for shape in (x.shape, weights.shape):
        if len(shape) < 2:
            raise InputError(f"{shape} is no matrix. Reshape it to two axes or more.")
    if checks.flag("transpose_left", transpose_left):
        x = transpose_matrices(g, x)
    if checks.flag("transpose_right", transpose_right):
        weights = transpose_matrices(g, weights)
    return linear(g, partial(matrices.matmul, g), x, weights, None, result, is_matrix=True)


def _filter_operands(
    g: SketchBuilder, x: SketchTensor, weights: Operand, groups: int, *axes: str
) -> tuple[Tensor, Tensor]:
    expect_axes("input", source := g.reals(x)[0], "batch", *axes, "channels")
    expect_axes("weights", taps := weights_for(g, source, weights), "out", *axes, "in")
    _check_depth(source, taps, groups)
    return source, taps


def _convolved(
    g: SketchBuilder,
    source: Tensor,
    weights: Tensor,
    bias: Operand | None,
    windows: Sequence[Window],
    result: ResultScale,
) -> Tensor:
    return linear(g, partial(layers.convolve, g, windows=windows), source, weights, bias, result)


def _check_depth(source: Tensor, weights: Tensor, groups: int = 1) -> None:
    depth, channels = weights.shape[-1] * checks.integer("groups", groups), source.shape[-1]
    if depth != channels:
        raise InputError(f"the weights are for {depth} channels, but the input has {channels}.")
