"""Pools and resizing, and the windows that they share with the filters."""

from collections.abc import Sequence
from typing import Literal

from snugnet.graph.tensor import Shape, Tensor, describe_type
from snugnet.graph.window import Window
from snugnet.ops.compose import layers
from snugnet.ops.window.area import ResizeArea
from snugnet.ops.window.pooling import AveragePool, MaxPool, Pooling
from snugnet.ops.window.resize import Resize, ResizeBilinear, ResizeNearest
from snugnet.sketch import checks
from snugnet.sketch.builder import SketchBuilder
from snugnet.sketch.checks import Padding, Pair
from snugnet.sketch.tensors import SketchTensor
from snugnet.support.errors import InputError

_POOLS: dict[str, type[Pooling]] = {"max": MaxPool, "average": AveragePool}
_RESIZES: dict[str, type[Resize]] = {
    "nearest": ResizeNearest,
    "bilinear": ResizeBilinear,
    "area": ResizeArea,
}


def pool2d(
    g: SketchBuilder,
    x: SketchTensor,
    kind: Literal["max", "average"],
    size: Pair,
    *,
    stride: Pair | None = None,
    padding: Padding = 0,
) -> Tensor:
    """The stride is the size unless given. Padding does not count toward an average."""
    source, pooling = image(g, x), _POOLS[checks.choice("kind", kind, *_POOLS)]
    extents = source.shape[1:3]
    windows = windows_over(extents, size, size if stride is None else stride, padding)
    result = layers.pool(g, pooling, source, windows)
    for window, extent, positions in zip(windows, extents, result.shape[1:3], strict=True):
        if window.before >= window.size or window.taps(positions - 1).start >= extent:
            raise InputError("a window lies wholly in the padding. Pad by less than its size.")
    return result


def resize(
    g: SketchBuilder,
    x: SketchTensor,
    size: Pair,
    method: Literal["nearest", "bilinear", "area"] = "bilinear",
    *,
    sampling: Literal["center", "top_left"] = "center",
    align_corners: bool = False,
) -> Tensor:
    source, kind = image(g, x), _RESIZES[checks.choice("method", method, *_RESIZES)]
    is_centred = checks.choice("sampling", sampling, "center", "top_left") == "center"
    if checks.flag("align_corners", align_corners) and is_centred:
        raise InputError("align_corners needs sampling='top_left'.")
    if method == "area" and not is_centred:
        raise InputError("an area has no point to sample at. Leave out `sampling`.")
    return g.add(kind(checks.pair("size", size), bool(align_corners), is_centred), source)


def windows_over(
    extents: Sequence[int], size: Pair, stride: Pair, padding: Padding, dilation: Pair = 1
) -> list[Window]:
    axes, given = len(extents), {"size": size, "stride": stride, "dilation": dilation}
    windows = list(map(Window, *(checks.by_axis(*each, axes) for each in given.items())))
    if isinstance(padding, str) and padding == "same":
        return list(map(Window.same, windows, extents))
    margins = checks.padding(padding, axes)
    return [window.padded(*own) for window, own in zip(windows, margins, strict=True)]


def image(g: SketchBuilder, x: SketchTensor) -> Tensor:
    expect_axes("input", source := g.reals(x)[0], "batch", "height", "width", "channels")
    return source


def expect_axes(role: str, tensor: Tensor, *axes: str) -> Shape:
    if len(tensor.shape) != len(axes):
        found = describe_type(tensor.dtype, tensor.shape)
        raise InputError(f"the {role} must be shaped ({', '.join(axes)}), not {found}.")
    return tensor.shape
