"""Moves and reductions straight after a layer that streams, where each has a form by rows."""

import math

import numpy as np

from fuzz.tflite_graphs import elementwise, filters, indexing, moves, reductions
from fuzz.tflite_graphs.drawing import REAL, require, step
from fuzz.tflite_graphs.matrices import multiplied
from fuzz.tflite_graphs.weights import draw_layer


def _reshaped(d, x, shape):
    return moves.move(d, "RESHAPE", [x, d.integers(shape)], x, shape)


def _projected(d, x, channels):
    weights, bias, y = draw_layer(d, x, (channels, x.shape[-1]), 0, (*x.shape[:-1], channels))
    options = {"keepNumDims": True}
    return d.apply("FULLY_CONNECTED", [x, weights, bias], y, "FullyConnectedOptions", options)


@step(REAL, weight=5)
def after_a_stream(d, x):
    require(x.rank == 4 and x.size > 128)
    x = d.take(filters.convolution, x, keeps_shape=True)
    rearrangements = (moves.transpose, moves.transpose, moves.reshape, moves.unit_axes)
    in_any_shape = (elementwise.arithmetic, elementwise.clamp, moves.pad, moves.mirror_pad)
    for _ in range(d.one_of(1, 2, 3)):
        x = d.attempt(d.one_of(*rearrangements), x) or x
        x = (d.chance(0.4) and d.attempt(d.one_of(*in_any_shape), x)) or x
    endings = [reductions.reduction, reductions.position_of_extreme, reductions.softmax]
    endings += [indexing.gather, indexing.gather_nd, moves.transpose, moves.join]
    return d.attempt(d.one_of(*endings), x) or x


@step(REAL)
def resized_signal(d, x):
    require(x.rank > 1 and x.size > 128)
    length = x.size // x.shape[-1]
    signal = _projected(d, _reshaped(d, x, (1, 1, length, x.shape[-1])), d.one_of(2, 8, 20))
    size = [1, d.one_of(2 * length, 3 * length, -(-length // 2), 3 * length // 2, length + 1)]
    return d.take(filters.resize, signal, size=size)


@step("float32")
def separable_block(d, x):
    """Wide enough to run in groups of channels."""
    require(x.rank > 1 and 12 <= (pixels := math.prod(x.shape[:-1])) <= 90)
    width = d.one_of(*(n for n in (1, 2, 3, 4) if not pixels % n))
    x = _reshaped(d, x, (1, pixels // width, width, x.shape[-1]))

    def filtered(name, table, x, shape, axis, **options):
        extents = -(-x.shape[1] // options["strideH"]), x.shape[2]
        weights, bias, y = draw_layer(d, x, shape, axis, (1, *extents, shape[axis]))
        options |= {"padding": filters.SAME, "strideW": 1, **d.activation()}
        return d.apply(name, [x, weights, *filter(None, [bias])], y, table, options)

    def pointwise(x, channels):
        return filtered("CONV_2D", "Conv2DOptions", x, (channels, 1, 1, x.shape[3]), 0, strideH=1)

    taps = (1, d.one_of(2, 3, 3, 5), d.one_of(1, 3), 64)
    options = {"strideH": d.one_of(2, 2, 3), "depthMultiplier": 1}
    x = filtered(
        "DEPTHWISE_CONV_2D", "DepthwiseConv2DOptions", pointwise(x, 64), taps, 3, **options
    )
    return pointwise(x, d.one_of(3, 64)) if d.chance(0.8) else x


@step("float32 int8 int16")
def looked_up_words(d, x):
    require(x.rank == 2)
    words = d.fed_or_filled(d.coded((1, d.one_of(24, 35, 64)), "int32", 1), (0, x.shape[0] - 1))
    shape, options = (*words.shape, x.shape[1]), {"axis": 0}
    rows = moves.move(d, "GATHER", [x, words], x, shape, "GatherOptions", options)
    return d.take(reductions.reduction, rows)


@step("float32 int8", weight=2)
def transformer_block(d, x):
    """With its projections, so that it can run by heads."""
    require(x.rank > 1 and 8 <= (tokens := math.prod(x.shape[:-1])) <= 36)
    heads, depth = d.one_of(2, 3, 4), d.one_of(8, 9, 16)
    x = _projected(d, _reshaped(d, x, (1, tokens, x.shape[-1])), heads * depth)
    normal = d.take(elementwise.clamp, x) if d.chance(0.6) else x

    def swapped(value):
        shape = np.take(value.shape, [0, 2, 1, 3])
        return moves.move(d, "TRANSPOSE", [value, d.integers([0, 2, 1, 3])], value, shape)

    query, key, value = (
        swapped(_reshaped(d, _projected(d, normal, heads * depth), (1, tokens, heads, depth)))
        for _ in "qkv"
    )
    scores = multiplied(d, query, key, adjY=True)
    scores = d.take(elementwise.arithmetic, scores) if d.chance(0.5) else scores
    shares = d.take(reductions.softmax, scores)
    require(shares.shape == (1, heads, tokens, tokens))
    joined = _reshaped(d, swapped(multiplied(d, shares, value)), x.shape)
    result = _projected(d, joined, heads * depth)
    total = d.suiting(x.real + result.real, x.dtype)
    return d.apply("ADD", [x, result], total, "AddOptions")
