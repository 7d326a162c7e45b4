"""Operators on (batch, height, width, channels) tensors."""

from dataclasses import replace

import numpy as np

from snugnet.errors import InputError
from snugnet.graph.tensor import Shape, Tensor
from snugnet.graph.window import Window
from snugnet.ops.convolution import Convolution
from snugnet.ops.correlation import Correlation
from snugnet.ops.pooling import AveragePool, MaxPool
from snugnet.ops.resize import ResizeBilinear, ResizeNearest
from snugnet.sketch import checks
from snugnet.sketch.checks import Padding, Pair
from snugnet.sketch.step import FLOAT, Step, expect_axes, expect_floats

_POOLS = {"max": MaxPool, "average": AveragePool}
_RESIZES = {"nearest": ResizeNearest, "bilinear": ResizeBilinear}


def conv2d(
    step: Step,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    stride: Pair,
    padding: Padding,
    dilation: Pair,
) -> Tensor:
    channels = _image(x, weights, bias)[3]
    _, *size, depth = expect_axes("weights", weights, "out", "height", "width", "in")
    if depth != channels:
        raise InputError(f"the weights are for {depth} channels, but the input has {channels}.")
    return filtered(step, x, weights, bias, _windows(x, size, stride, padding, dilation))


def depthwise_conv2d(
    step: Step,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    stride: Pair,
    padding: Padding,
    dilation: Pair,
    rounding: str,
) -> Tensor:
    channels = _image(x, weights, bias)[3]
    *size, outputs = expect_axes("weights", weights, "height", "width", "channels * multiplier")
    if outputs % channels:
        raise InputError(f"the weights' {outputs} channels are no multiple of {channels}.")

    windows = _windows(x, size, stride, padding, dilation)
    if checks.choice("rounding", rounding, "floor", "ceil") == "ceil":
        windows = [
            window.padded(0, (window.span - window.before - extent - window.after) % window.stride)
            for window, extent in zip(windows, x.shape[1:3], strict=True)
        ]
    by_output = step.reshaped(step.transposed(weights, (2, 0, 1)), (outputs, *size, 1))
    return filtered(step, x, by_output, bias, windows)


def filtered(
    step: Step, x: Tensor, weights: Tensor, bias: Tensor | None, windows: list[Window]
) -> Tensor:
    """The weights are (out, height, width, channel in the group)."""
    outputs = weights.shape[0]
    if bias is not None and bias.shape != (outputs,):
        raise InputError(f"the bias must be shaped ({outputs},), not {bias.shape}.")

    shape = _result_shape(x, windows, outputs)
    if weights.data is None or (bias is not None and bias.data is None):
        inputs = [x, weights] if bias is None else [x, weights, bias]
        return step.in_floats(Correlation(tuple(windows)), inputs, shape)

    # Packed float16 weights have no infinity and no NaN.
    packed = weights if np.isfinite(weights.data).all() else _widened(weights)
    rows, columns = windows
    return step.in_floats(Convolution(packed, bias and _widened(bias), rows, columns), [x], shape)


def pool2d(
    step: Step, x: Tensor, *, kind: str, size: Pair, stride: Pair | None, padding: Padding
) -> Tensor:
    channels = _image(x)[3]
    pool = _POOLS[checks.choice("kind", kind, *_POOLS)]
    windows = _windows(x, size, size if stride is None else stride, padding, 1)
    for window, extent in zip(windows, x.shape[1:3], strict=True):
        last = window.taps(window.output_extent(extent) - 1)
        if window.before >= window.size or last.start >= extent:
            raise InputError("a window lies wholly in the padding. Pad by less than its size.")

    rows, columns = windows
    return step.in_floats(pool(rows, columns), [x], _result_shape(x, windows, channels))


def resize(
    step: Step, x: Tensor, *, size: Pair, method: str, sampling: str, align_corners: bool
) -> Tensor:
    batch, _, _, channels = _image(x)
    kind = _RESIZES[checks.choice("method", method, *_RESIZES)]
    is_centred = checks.choice("sampling", sampling, "center", "top_left") == "center"
    if checks.flag("align_corners", align_corners) and is_centred:
        raise InputError("align_corners needs sampling='top_left'.")
    shape = (batch, *checks.pair("size", size), channels)
    return step.in_floats(kind(bool(align_corners), is_centred), [x], shape)


def _image(x: Tensor, *others: Tensor | None) -> Shape:
    expect_floats(x, *others)
    return expect_axes("input", x, "batch", "height", "width", "channels")


def _windows(x: Tensor, size: Pair, stride: Pair, padding: Padding, dilation: Pair) -> list[Window]:
    attributes = zip(
        checks.pair("size", size),
        checks.pair("stride", stride),
        checks.pair("dilation", dilation),
        checks.padding(padding),
        strict=True,
    )
    windows = [Window(taps, step, gap, *margins) for taps, step, gap, margins in attributes]
    for axis, window, extent in zip(("height", "width"), windows, x.shape[1:3], strict=True):
        if window.span > (padded := window.before + extent + window.after):
            raise InputError(f"the window spans {window.span}, but the padded {axis} is {padded}.")
    return windows


def _result_shape(x: Tensor, windows: list[Window], channels: int) -> Shape:
    return (x.shape[0], *map(Window.output_extent, windows, x.shape[1:3]), channels)


def _widened(constant: Tensor) -> Tensor:
    assert constant.data is not None
    return replace(constant, dtype=FLOAT, data=constant.data.astype(FLOAT))
