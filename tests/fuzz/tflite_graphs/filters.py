"""Convolutions, matrix products and pools."""

import math
import struct
from dataclasses import replace

import numpy as np

from fuzz.tflite_graphs.drawing import REAL, require, step
from fuzz.tflite_graphs.records import Value
from fuzz.tflite_graphs.references import by_either
from fuzz.tflite_graphs.weights import draw_layer
from support.spectra import flex_options
from support.volumes import volume_pooled

SAME, VALID = 0, 1


def draw_channels(d):
    return d.one_of(1, 2, 3, 3, 4, 5, 7, 8, 8, 12, 16, 16, 19, 24, 32, 33, 48)


def _window(d, x, *, is_dilated=True, keeps_shape=False):
    """The kernel's size, the output's leading extents, and the options."""
    require(x.rank == 4)
    kernel = d.one_of((1, 1), (3, 3), (3, 3), [d.one_of(1, 2, 3, 4, 5, 7, 11) for _ in "hw"])
    if x.shape[2] == 1 and x.shape[1] > 8:
        kernel = (kernel[0], 1)  # A signal, with time as its height.
    strides = d.one_of((1, 1), (1, 1), (2, 2), [d.one_of(1, 2, 3) for _ in "hw"])
    gaps = [d.one_of(1, 2, 3) for _ in "hw"] if is_dilated and d.chance(0.2) else (1, 1)
    padding = d.one_of(SAME, SAME, VALID)
    if keeps_shape:
        strides, padding = (1, 1), SAME

    options = {"padding": padding, "strideH": strides[0], "strideW": strides[1], **d.activation()}
    if is_dilated:
        options |= {"dilationHFactor": gaps[0], "dilationWFactor": gaps[1]}
    extents = slid(x.shape[1:3], kernel, strides, gaps, padding)
    return kernel, (x.shape[0], *extents), options


def slid(extents, kernel, strides, gaps, padding):
    for extent, size, stride, gap in zip(extents, kernel, strides, gaps, strict=True):
        span = 1 if padding == SAME else (size - 1) * gap + 1
        require(span <= extent)
        yield (extent - span) // stride + 1


def _present(*values):
    return [value for value in values if value is not None]


@step(REAL, weight=40)
def convolution(d, x, keeps_shape=False, window=None):
    kernel, leading, options = window or _window(d, x, keeps_shape=keeps_shape)
    channels, depth = x.shape[3] if keeps_shape else draw_channels(d), x.shape[3]
    groups = math.gcd(channels, depth) if x.dtype != "uint8" and d.chance(0.1) else 1
    shape = (channels, *kernel, depth // groups)
    weights, bias, y = draw_layer(d, x, shape, 0, (*leading, channels))
    return d.apply("CONV_2D", _present(x, weights, bias), y, "Conv2DOptions", options)


@step(REAL, weight=3)
def convolutions_of_equal_weights(d, x):
    """Each has its own bias, scales and zero points."""
    _, _, options = window = _window(d, x, keeps_shape=True)
    shape, first = (x.shape[3], *window[0], x.shape[3]), None
    for _ in range(3):
        weights, bias, y = draw_layer(d, x, shape, 0, x.shape, may_be_packed=False)
        first = first or weights
        if x.dtype == "float32":
            weights = first
        weights.data, weights.zero_point = first.data, first.zero_point
        x = d.apply("CONV_2D", _present(x, weights, bias), y, "Conv2DOptions", options)
    return x


@step("float32 int16", weight=2)
def wide_convolution(d, x):
    """With too many patterns of padding for each to have its own code."""
    require(x.size % 2 == 0 and x.size >= 280)
    shape, channels = (1, 2, x.size // 2, 1), d.one_of(1, 2)
    x = _reshaped(d, x, shape)
    weights, bias, y = draw_layer(d, x, (channels, 1, 135, 1), 0, (*shape[:3], channels))
    options = {"padding": SAME, "strideH": 1, "strideW": 1, **d.activation()}
    return d.apply("CONV_2D", _present(x, weights, bias), y, "Conv2DOptions", options)


def _reshaped(d, x, shape):
    require(math.prod(shape) == x.size)
    return d.apply("RESHAPE", [x, d.integers(shape)], x.like(shape), is_exact=True)


def _along(d, x, axis, taps, stride, padding):
    """As `_window`, for a filter along the height or along the width."""
    kernel, strides = ((n, 1) if axis == 1 else (1, n) for n in (taps, stride))
    options = {"padding": padding, "strideH": strides[0], "strideW": strides[1], **d.activation()}
    return kernel, (x.shape[0], *slid(x.shape[1:3], kernel, strides, (1, 1), padding)), options


@step(REAL, weight=3)
def hopping_convolution(d, x):
    """Along a signal, with a window and padding of whole hops, as an STFT has."""
    depth = d.one_of(1, 2)
    x = _reshaped(d, x, (1, x.size // (8 * depth) * 8, 1, depth))
    window = _along(d, x, 1, *d.one_of((24, 8, SAME), (16, 8, VALID), (8, 8, VALID)))
    return convolution(d, x, window=window)


@step(REAL, weight=3)
def long_depthwise(d, x):
    """With too many taps to unroll."""
    axis, channels = d.one_of(1, 2, 2), math.gcd(x.size, d.one_of(2, 3, 8))
    length = x.size // channels
    require(length >= 20)
    x = _reshaped(d, x, (1, length, 1, channels) if axis == 1 else (1, 1, length, channels))
    window = _along(d, x, axis, d.one_of(33, 70, 107), d.one_of(1, 1, 2), d.one_of(SAME, VALID))
    return depthwise(d, x, window=window)


def history_filter(d, x):
    """A depthwise filter that covers all moments of a column."""
    return depthwise(d, x, window=_along(d, x, 1, x.shape[1], 1, VALID))


@step(REAL, weight=25)
def depthwise(d, x, keeps_shape=False, window=None):
    kernel, leading, options = window or _window(d, x, keeps_shape=keeps_shape)
    multiplier = 1 if keeps_shape else d.one_of(1, 1, 1, 1, 2, 3, 8)
    channels, options["depthMultiplier"] = x.shape[3] * multiplier, multiplier
    weights, bias, y = draw_layer(d, x, (1, *kernel, channels), 3, (*leading, channels))
    inputs = _present(x, weights, bias)
    return d.apply("DEPTHWISE_CONV_2D", inputs, y, "DepthwiseConv2DOptions", options)


@step(REAL, weight=10)
def dense(d, x):
    require(x.rank)
    channels, keeps_axes = draw_channels(d), d.chance(0.4)
    depth = math.prod(x.shape[-1 if keeps_axes else d.axis(x) :])
    leading = x.shape[:-1] if keeps_axes else (x.size // depth,)
    weights, bias, y = draw_layer(d, x, (channels, depth), 0, (*leading, channels))
    options = {"keepNumDims": keeps_axes, **d.activation()}
    return d.apply("FULLY_CONNECTED", [x, weights, bias], y, "FullyConnectedOptions", options)


@step(REAL, weight=4)
def transposed_convolution(d, x):
    require(x.rank == 4)
    kernel, strides = ([d.one_of(*sizes) for _ in "hw"] for sizes in ((1, 2, 3, 4), (1, 2, 2, 3)))
    padding, channels = d.one_of(SAME, VALID), draw_channels(d)
    extents = [
        extent * stride + (max(size - stride, 0) if padding == VALID else 0)
        for extent, size, stride in zip(x.shape[1:3], kernel, strides, strict=True)
    ]
    shape, filter_shape = (x.shape[0], *extents, channels), (channels, *kernel, x.shape[3])
    weights, bias, y = draw_layer(d, x, filter_shape, 0, shape, may_be_packed=False)

    inputs = _present(d.integers(shape), weights, x, bias)
    options = {"padding": padding, "strideH": strides[0], "strideW": strides[1]}
    built_in = {"name": "TRANSPOSE_CONV", "inputs": inputs, "table": "TransposeConvOptions"}
    is_plain_float = weights.dtype == "float32" and weights.data is not None and bias is not None
    if not (is_plain_float and padding == SAME and d.chance(0.5)):
        return d.apply(**built_in, outputs=y, options=options | d.activation())

    def by_built_in(operator, arrays):
        return by_either(replace(operator, **built_in, options=options, custom=None), arrays)

    custom = struct.pack("<3i", 1, *strides[::-1])
    name = "CUSTOM:Convolution2DTransposeBias"
    return d.apply(name, [x, weights, bias], y, custom=custom, reference=by_built_in)


@step("float32")
def convolution_of_volumes(d, x):
    require(x.rank in (4, 5))
    if x.rank == 4:
        x = _reshaped(d, x, (1, *x.shape))
    kernel, strides, gaps = ([d.one_of(1, 1, 2, most) for _ in "dhw"] for most in (3, 2, 1))
    padding, channels = d.one_of(SAME, VALID), d.one_of(1, 3, 4)

    options = {"padding": padding, **d.activation()}
    for axis, stride, gap in zip("DHW", strides, gaps, strict=True):
        options |= {f"stride{axis}": stride, f"dilation{axis}Factor": gap}
    extents = slid(x.shape[1:4], kernel, strides, gaps, padding)
    weights = d.filled(Value((*kernel, x.shape[4], channels), "float32"), (-0.3, 0.3))
    inputs = [x, weights, d.filled(x.like([channels]))][: d.one_of(2, 3)]
    y = x.like((x.shape[0], *extents, channels))
    return d.apply("CONV_3D", inputs, y, "Conv3DOptions", options)


@step("float32")
def volume_pool(d, x):
    require(x.rank >= 3 and not x.shape[-1] % (channels := d.one_of(1, 2, x.shape[-1])))
    shape = (x.size // math.prod(x.shape[-3:]), *x.shape[-3:-1], x.shape[-1] // channels, channels)
    x = d.apply("RESHAPE", [x, d.integers(shape)], x.like(shape), is_exact=True)
    name, padding = d.one_of("MaxPool3D", "AvgPool3D"), d.one_of("SAME", "VALID")
    sizes, strides = ([min(d.one_of(1, 2, 3), n) for n in shape[1:4]] for _ in range(2))

    def reference(_, arrays):
        pools = (volume_pooled(name, run, sizes, strides, padding) for run in arrays[0])
        return [np.stack(list(pools))]

    attributes = {"ksize": [1, *sizes, 1], "strides": [1, *strides, 1], "padding": padding}
    y = x.like(reference(None, [x.runs[:1]])[0].shape[1:])
    prefix, custom = d.one_of(("", attributes), ("Flex", flex_options(name, attributes)))
    return d.apply(f"CUSTOM:{prefix}{name}", [x], y, custom=custom, reference=reference)


@step(REAL, weight=14)
def pool(d, x, keeps_shape=False):
    kernel, leading, options = _window(d, x, is_dilated=False, keeps_shape=keeps_shape)
    if not keeps_shape and d.chance(0.15):
        kernel, leading, options["padding"] = x.shape[1:3], (x.shape[0], 1, 1), VALID
    options |= {"filterHeight": kernel[0], "filterWidth": kernel[1]}
    kind = d.one_of("MAX", "AVERAGE", *["L2"] * (x.dtype == "float32"))
    y = x.like((*leading, x.shape[3]))
    return d.apply(f"{kind}_POOL_2D", [x], y, "Pool2DOptions", options, is_exact=kind == "MAX")


@step(REAL, weight=5)
def resize(d, x, size=None):
    require(x.rank == 4)
    size = size or [d.one_of(2 * n, d.random.randint(1, 2 * n + 1)) for n in x.shape[1:3]]
    options = d.one_of({}, {"alignCorners": True}, {"halfPixelCenters": True})
    name, table = d.one_of(("BILINEAR", "Bilinear"), ("NEAREST_NEIGHBOR", "NearestNeighbor"))
    y, inputs = x.like((x.shape[0], *size, x.shape[3])), [x, d.integers(size)]
    is_exact = name != "BILINEAR"
    return d.apply(f"RESIZE_{name}", inputs, y, f"Resize{table}Options", options, is_exact=is_exact)


@step("float32")
def local_response(d, x):
    """LiteRT's reference kernel leaves out the last channel of each window, so NumPy stands in."""
    require(x.rank == 4)
    radius, bias, alpha, beta = d.one_of(0, 1, 2, 5), 1.5, 0.25, d.one_of(0.5, 0.75, 1.0)

    def by_numpy(_, arrays):
        channels = np.arange(x.shape[3])
        sums = arrays[0].astype(float) ** 2 @ (np.abs(channels[:, None] - channels) <= radius)
        return [np.float32(arrays[0] * (bias + alpha * sums) ** -beta)]

    name, table = "LOCAL_RESPONSE_NORMALIZATION", "LocalResponseNormalizationOptions"
    options = {"radius": radius, "bias": bias, "alpha": alpha, "beta": beta}
    return d.apply(name, [x], x.like(), table, options, reference=by_numpy)
