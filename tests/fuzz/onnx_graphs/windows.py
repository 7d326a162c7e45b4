"""Convolutions and pools."""

import math

import numpy as np

from fuzz.onnx_graphs.moves import divisors
from fuzz.onnx_graphs.operands import bias, pick, pick_float, weights

IMAGES = (4, 3, 5)
"""Their ranks."""


def window(g, extents, may_dilate=True):
    """The attributes of one that fits. No position of it lies wholly in the padding."""
    sizes = g.each(len(extents), 1, 2, 3, 3, 4, 5)
    sizes = [g.one_of(1, 3, 3)] * len(extents) if g.chance(0.4) else sizes
    strides = g.each(len(extents), 1, 1, 1, 2, 2, 3)
    if g.chance(0.2):
        # onnxruntime has no dilations here, and crops where a stride exceeds its window.
        strides = list(map(min, strides, sizes))
        mode = g.one_of("SAME_UPPER", "SAME_LOWER")
        return {"kernel_shape": sizes, "strides": strides, "auto_pad": mode}

    dilations = [g.one_of(1, 1, 1, 2, 3) if may_dilate and n > 2 else 1 for n in extents]
    is_padded = g.chance(0.7)
    pads = [g.between(0, size - 1) * is_padded for size in sizes * 2]
    for axis, extent in enumerate(extents):
        while (sizes[axis] - 1) * dilations[axis] >= extent + sum(pads[axis :: len(extents)]):
            sizes[axis] -= 1
            pads[axis :: len(extents)] = [
                min(n, sizes[axis] - 1) for n in pads[axis :: len(extents)]
            ]
    padding = {"pads": pads} if is_padded else {"auto_pad": g.maybe("VALID")}
    dilating = {"dilations": dilations} if may_dilate else {}
    return {"kernel_shape": sizes, "strides": strides, **dilating, **padding}


def filter_for(g, x):
    """The shape of a convolution's weights, and its attributes."""
    channels, attributes = x.shape[1], window(g, x.shape[2:])
    groups = g.one_of(1, 1, 1, channels, g.one_of(*divisors(channels)))
    count = g.one_of(1, 2, 3, 4, 5, 8, 16) if groups == 1 else groups * g.one_of(1, 1, 2, 3)
    return (count, channels // groups, *attributes["kernel_shape"]), {**attributes, "group": groups}


def convolve(g, name):
    x = pick_float(g, IMAGES)
    shape, attributes = filter_for(g, x)
    taps = weights(g, shape, math.prod(shape[1:]), axis=0)
    return g.node(name, x, taps, bias(g, shape[0]), **attributes)


def spread(g, name):
    x = pick_float(g, IMAGES)
    channels, rank = x.shape[1], x.rank - 2
    groups, count = g.one_of(1, 1, g.one_of(*divisors(channels))), g.between(1, 4)
    sizes, strides = g.each(rank, 1, 2, 3, 4), g.each(rank, 1, 2, 2, 3)
    attributes = {
        "dilations": g.maybe(g.each(rank, 1, 1, 2)),
        "output_padding": g.maybe([g.random.randrange(stride) for stride in strides]),
    }
    match g.one_of("pads", "pads", "auto_pad", "output_shape"):
        case "pads":
            attributes["pads"] = [g.between(0, size // 2) for size in sizes * 2]
        case "auto_pad":
            # Where a stride exceeds its window, onnxruntime's result is smaller than ONNX says.
            sizes = list(map(max, sizes, strides))
            attributes = {"auto_pad": g.one_of("SAME_UPPER", "SAME_LOWER", "VALID")}
        case _:
            full = (np.array(x.shape[2:]) - 1) * strides + sizes
            attributes = {"output_shape": (full - g.each(rank, 0, 1, 2)).clip(x.shape[2:])}

    taps = weights(g, (channels, count, *sizes), channels // groups * max(sizes), axis=1)
    return g.node(
        name, x, taps, bias(g, groups * count), group=groups, strides=strides, **attributes
    )


def pool_attributes(g, x, may_dilate):
    attributes = window(g, x.shape[2:], may_dilate)
    # With auto_pad, ONNX's text, its inference and onnxruntime disagree on ceil_mode.
    return attributes if attributes.get("auto_pad") else {**attributes, "ceil_mode": g.maybe(1)}


def max_pool(g, name):
    x = pick(g, name, IMAGES)
    attributes = pool_attributes(g, x, g.opset >= 10)
    if g.opset < 8 or g.chance(0.8):
        return g.node(name, x, **attributes)
    return g.node(name, x, **attributes, storage_order=g.maybe(1), outputs=2)


def average_pool(g, name):
    x = pick_float(g, IMAGES)
    attributes, counts = pool_attributes(g, x, g.opset >= 19), g.maybe(1)
    # ONNX and onnxruntime disagree on the three together, so snugnet refuses them.
    g.require(
        not (counts and attributes.get("ceil_mode") and max(attributes.get("dilations", [1])) > 1)
    )
    return g.node(name, x, **attributes, count_include_pad=counts)


def lp_pool(g, name):
    x = pick_float(g, IMAGES)
    return g.node(name, x, **pool_attributes(g, x, g.opset >= 18), p=g.one_of(None, 1, 3))


def unpool(g, name):
    x = pick_float(g, IMAGES)
    sizes = [g.one_of(*divisors(extent)[:3]) for extent in x.shape[2:]]
    largest, places = g.node("MaxPool", x, kernel_shape=sizes, strides=sizes, outputs=2)
    return g.node(name, largest, places, g.maybe(x.shape), kernel_shape=sizes, strides=sizes)


def global_pool(g, name):
    power = {"p": g.one_of(None, 1, 3)} if name == "GlobalLpPool" else {}
    return g.node(name, pick_float(g, IMAGES), **power)


STEPS = {
    **dict.fromkeys(["GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool"], global_pool),
    "AveragePool": average_pool,
    "Conv": convolve,
    "ConvTranspose": spread,
    "LpPool": lp_pool,
    "MaxPool": max_pool,
    "MaxUnpool": unpool,
}
