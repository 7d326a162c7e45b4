"""From a camera's frame to a network's input: colours, crops and normalisation."""

from functools import partial
from typing import Literal, Unpack

import numpy as np
from numpy.typing import ArrayLike

from snugnet.graph.tensor import ElementType, Tensor
from snugnet.ir import Expr
from snugnet.ops.elementwise.formula import Formula
from snugnet.ops.elementwise.quantize import real
from snugnet.ops.image.colours import BYTES_OF_A_PIXEL, CHANNELS, convert_pixels
from snugnet.ops.movement.slice import Slice
from snugnet.sketch import checks
from snugnet.sketch.builder import FLOAT, SketchBuilder
from snugnet.sketch.checks import Pair
from snugnet.sketch.operators.windows import expect_axes
from snugnet.sketch.scales import ResultScale, given_type
from snugnet.sketch.tensors import SketchTensor, describe
from snugnet.support.errors import InputError

Format = Literal["rgb565_be", "rgb565_le", "yuyv", "yvyu", "uyvy", "vyuy", "rgb", "bgr", "grey"]


def pixels(
    g: SketchBuilder,
    frame: SketchTensor,
    format: Format,
    *,
    to: Literal["rgb", "bgr", "grey"] = "rgb",
    video_range: bool = False,
) -> Tensor:
    """From uint8 of (batch, height, width, bytes of a pixel) to int8 that stands for 0 to 255."""
    source, size = (
        g.value(frame),
        BYTES_OF_A_PIXEL[checks.choice("format", format, *BYTES_OF_A_PIXEL)],
    )
    if source.dtype != np.uint8 or source.shape[3:] != (size,):
        wanted = f"uint8 of (batch, height, width, {size})"
        raise InputError(f"a frame of {format} is {wanted}, not {describe(source)}.")
    if checks.flag("video_range", video_range) and "u" not in format:
        raise InputError(f"video_range is for YUV, and not for {format}.")
    to_channels = checks.choice("to", to, *CHANNELS)
    return convert_pixels(g, source, format, to_channels, is_video_range=bool(video_range))


def crop(g: SketchBuilder, x: SketchTensor, size: Pair, *, corner: Pair | None = None) -> Tensor:
    """`corner` is the top and the left of what is kept. By default that lies in the middle."""
    source, size = g.value(x), checks.pair("size", size)
    batch, *extents, channels = expect_axes("input", source, "batch", "height", "width", "channels")
    room = [extent - kept for extent, kept in zip(extents, size, strict=True)]
    starts = [each // 2 for each in room] if corner is None else checks.pair("corner", corner, 0)
    if not all(0 <= start <= most for start, most in zip(starts, room, strict=True)):
        place = "" if corner is None else f" from {starts} on"
        raise InputError(f"an image of {tuple(extents)} has no {size} pixels{place}.")
    kept = (range(start, start + length) for start, length in zip(starts, size, strict=True))
    return g.add(Slice((range(batch), *kept, range(channels))), source)


def normalize(
    g: SketchBuilder,
    x: SketchTensor,
    mean: ArrayLike = 0,
    std: ArrayLike = 1,
    **result: Unpack[ResultScale],
) -> Tensor:
    """`(x - mean) / std`, of one number or one a channel. It is float32, or int8 with a scale."""
    (source,) = g.numbers(x)
    means, stds = _by_channel("mean", mean, source), _by_channel("std", std, source)
    if stds.data is None or not stds.data.all():
        raise InputError("std must not be zero.")

    formula = Formula("normalize", partial(_normalized, source))
    reals = g.add(formula, source, means, stds, like=ElementType(FLOAT))
    wanted = given_type(np.dtype(np.int8), result)
    return g.recoded(reals, wanted) if wanted else reals


def _normalized(source: Tensor, x: Expr, mean: Expr, std: Expr) -> Expr:
    return ((real(x, source) if source.quantization else x.cast(mean.dtype)) - mean) / std


def _by_channel(name: str, given: ArrayLike, image: Tensor) -> Tensor:
    values, channels = np.atleast_1d(checks.constant(given, FLOAT)), image.row_shape[-1]
    if values.shape not in ((1,), (channels,)) or not np.isfinite(values).all():
        raise InputError(f"{name} must be a finite number, or {channels} of them, not {given!r}.")
    return Tensor.constant(name, values[:1].reshape(()) if (values == values[0]).all() else values)
