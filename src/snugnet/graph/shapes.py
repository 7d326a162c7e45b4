"""The rules of shape and type that several operators share."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from snugnet.graph.tensor import Shape, Tensor
from snugnet.graph.window import Window

_SPATIAL_AXES = {1: ("length",), 2: ("height", "width"), 3: ("depth", "height", "width")}


class MisfitError(Exception):
    """An operator's inputs and attributes do not fit each other.

    The message is one clause. Each front end adds which operator it is about, and the remedy.
    """


def axis_among(axis: int, rank: int) -> int:
    """A negative axis counts from the end."""
    if not -rank <= axis < rank:
        raise MisfitError(f"there is no axis {axis} among {rank}")
    return axis % rank


def with_extent(shape: Shape, axis: int, *extents: int) -> Shape:
    """The shape with one axis replaced by any number of others."""
    return (*shape[:axis], *extents, *shape[axis + 1 :])


def least_divisor(extent: int, at_least: float) -> int:
    """Into how many equal parts to cut an extent, to have at least so many if it is long enough."""
    small = [n for n in range(1, math.isqrt(extent) + 1) if not extent % n]
    divisors = (*small, *(extent // n for n in reversed(small)))
    return next((n for n in divisors if n >= at_least), extent)


def broadcast(*shapes: Shape, prefix: str = "") -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise MisfitError(f"{prefix}{' and '.join(map(str, shapes))} do not broadcast") from None


def common_dtype(tensors: Sequence[Tensor]) -> np.dtype[Any]:
    for tensor in tensors:
        if tensor.dtype != tensors[0].dtype:
            raise MisfitError(f"it cannot mix {tensors[0].dtype} and {tensor.dtype}")
    return tensors[0].dtype


def slide(windows: Sequence[Window], shape: Shape) -> Shape:
    """The shape after sliding windows along the middle axes of [batch, *spatial, channel]."""
    if len(shape) != len(windows) + 2:
        raise MisfitError(f"its window needs {len(windows) + 2} axes, not {list(shape)}")
    batch, *extents, channels = shape
    for axis, window, extent in zip(_SPATIAL_AXES[len(windows)], windows, extents, strict=True):
        if window.span > (padded := window.before + extent + window.after):
            raise MisfitError(f"the window spans {window.span}, but the padded {axis} is {padded}")
    return (batch, *map(Window.output_extent, windows, extents), channels)


def convolved(
    windows: Sequence[Window], source: Tensor, weights: Tensor, bias: Tensor | None = None
) -> Shape:
    """For weights of [output channel, *taps, input channel in the group]."""
    *pixels, channels = slide(windows, source.shape)
    outputs, *taps, depth = weights.shape
    if taps != [window.size for window in windows]:
        raise MisfitError(f"weights of {list(weights.shape)} do not fit its window")
    if channels % depth:
        raise MisfitError(f"the weights are for {depth} channels, but the input has {channels}")
    if outputs % (groups := channels // depth):
        raise MisfitError(f"the weights' {outputs} channels are no multiple of {groups} groups")
    if bias is not None and bias.count != outputs:
        raise MisfitError(f"the bias has {bias.count} values for {outputs} channels")
    return (*pixels, outputs)
