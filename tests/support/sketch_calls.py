"""Random arguments for each method of a sketch, given a tensor to apply it to."""

import math

import numpy as np

from support.sketch_reference import Difference, PoolingModel

FLOATS, SCALED = ("float32", "float32", "float16"), ("int8 scaled", "uint8 scaled", "int16 scaled")
INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64")
REALS, UNSCALED, BITS = (*FLOATS, *SCALED), (*FLOATS, *INTEGERS), (*INTEGERS, "bool")
NUMBERS = (*REALS, *REALS, *INTEGERS)
ANY = (*NUMBERS, "bool")

MAKERS = {}
"""By method: what makes its arguments, and the kinds and the rank of the tensor that it takes."""


class Dice:
    rng: np.random.Generator

    def number(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def pair(self, low, high):
        return self.number(low, high), self.number(low, high)

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def chance(self, probability):
        return bool(self.rng.random() < probability)


def _makes(methods, kinds, rank=None):
    def register(maker):
        MAKERS.update(dict.fromkeys(methods.split(), (maker, kinds, rank)))
        return maker

    return register


def call(*arguments, **attributes):
    return arguments, attributes


def _axis(r, x):
    return r.number(-len(x.shape), len(x.shape) - 1)


def _positive(r, x):
    return r.apply("add", r.apply("abs", x), 1)


def _partner(r, x):
    """A number, or a tensor of the same kind that broadcasts."""
    if r.chance(0.35) and x.dtype != bool:
        return r.pick(0, 1, 3) if r.kind(x) in INTEGERS else r.pick(0, 2, -0.75, 0.3)
    if r.kind(x) in FLOATS and r.chance(0.2):
        return r.rng.uniform(-1, 1, x.shape[-1]).astype(x.dtype)
    if x.scale and r.chance(0.4):
        return np.float32(r.rng.uniform(-1, 1, x.shape[-1]) * r.rng.choice([1, 50], x.shape[-1]))
    return r.operand(r.pick(x.shape, x.shape, x.shape[-1:]), r.kind(x))


@_makes("add sub mul minimum maximum less less_equal greater greater_equal", NUMBERS)
@_makes("equal not_equal", ANY)
@_makes("bitwise_and bitwise_or bitwise_xor", BITS)
@_makes("floor_div mod", INTEGERS)
@_makes("atan2", FLOATS)
def _binary(r, x):
    return call(*[x, _partner(r, x)][:: r.pick(1, -1)])


@_makes("neg abs sign", NUMBERS)
@_makes("floor ceil round sin cos erf silu softplus sigmoid tanh hard_sigmoid hard_swish", REALS)
@_makes("l2_normalize", REALS)
@_makes("invert", BITS)
def _unary(r, x):
    return call(x)


@_makes("sum", ANY)
@_makes("max min", NUMBERS)
@_makes("mean", REALS)
@_makes("all any", ("bool",))
@_makes("logsumexp", FLOATS)
def _reduction(r, x):
    axes = tuple(a for a in range(len(x.shape)) if r.chance(0.5)) or None
    return call(x, axis=r.pick(axes, _axis(r, x)), keepdims=r.chance(0.5))


@_makes("concatenate stack", ANY)
def _join(r, x):
    return call([x, *(r.operand(x.shape, r.kind(x)) for _ in range(r.number(0, 2)))], _axis(r, x))


def _window(r, most_padding):
    return {"stride": r.pair(1, 2), "padding": (r.pair(0, most_padding), r.pair(0, most_padding))}


def _layer(r, x, shape, axis=0):
    weights = r.weights(x, shape, axis)
    bias = r.rng.uniform(-1, 1, shape[axis]).astype("float16")
    return x, weights, bias if r.chance(0.7) else np.zeros_like(bias)


@_makes("conv2d", REALS, 4)
def _conv2d(r, x):
    groups = r.pick(1, 1, math.gcd(x.shape[3], 2))
    shape = (groups * r.pick(1, 4, 5), *(r.number(1, min(n, 3)) for n in x.shape[1:3]))
    return call(*_layer(r, x, (*shape, x.shape[3] // groups)), groups=groups, **_window(r, 1))


@_makes("depthwise_conv2d", REALS, 4)
def _depthwise(r, x):
    shape = (*(r.number(1, min(n, 3)) for n in x.shape[1:3]), x.shape[3] * r.pick(1, 1, 2))
    return call(*_layer(r, x, shape, 2), **_window(r, 1))


@_makes("transposed_conv2d", REALS, 4)
def _transposed(r, x):
    return call(*_layer(r, x, (r.pick(1, 4), *r.pair(3, 4), x.shape[3])), **_window(r, 1))


@_makes("conv1d", REALS, 3)
def _conv1d(r, x):
    shape = (r.pick(3, 8), r.number(1, 3), x.shape[2])
    return call(*_layer(r, x, shape), stride=r.number(1, 2), padding=r.pair(1, 2))


@_makes("conv3d", REALS, 4)
def _conv3d(r, x):
    shape = (r.pick(1, 4), *(r.number(1, min(n, 3)) for n in x.shape[:3]), x.shape[3])
    volume = r.apply("reshape", x, (1, *x.shape))
    stride, padding = [r.number(1, 2) for _ in range(3)], [r.pair(0, 1) for _ in range(3)]
    return call(*_layer(r, volume, shape), stride=stride, padding=padding)


@_makes("model", REALS, 4)
def _model(r, x):
    dtype = np.dtype(r.pick("float32", "int8", "uint8"))
    coding = {} if dtype.kind == "f" else r.coding(dtype, r.rng.uniform(1, 4))
    return call(PoolingModel(x.shape, dtype, **coding), x)


@_makes("custom", ("float32",), 4)
def _custom(r, x):
    return call(Difference, x, r.operand(x.shape, "float32"))


@_makes("update", ANY)
def _update(r, x):
    return call(r.state(x.shape, r.pick(*REALS) if r.kind(x) in REALS else r.kind(x)), x)


@_makes("matmul", REALS, 3)
def _matmul(r, x):
    shape = (*r.pick((), x.shape[:1]), x.shape[2], r.pick(1, 5, 8))
    return call(x, r.weights(x, shape, -1) if r.chance(0.5) else r.operand(shape, r.kind(x)))


def _recurrent(gates, biases):
    def maker(r, x):
        units = r.pick(1, 4, 5)
        matrices = [r.weights(x, (gates * units, depth), 0) for depth in (x.shape[2], units)]
        offsets = r.rng.uniform(-1, 1, (biases, gates * units)).astype("float32")
        hidden = r.operand((x.shape[0], units), "float32")
        return call(x, *matrices, *offsets, hidden=hidden, reverse=r.chance(0.3))

    return maker


@_makes("slice", ANY)
def _slice(r, x):
    def item(n):
        start, step = r.number(0, n - 1), r.pick(1, 2, -1, -2)
        return r.pick(slice(None), slice(start, None, step), start - n)

    items = [item(extent) for extent in x.shape]
    return call(x, r.pick((*items[:1], None), (..., items[-1]), (*items, None)))


@_makes("pad", ANY)
def _pad(r, x):
    mode = r.pick("constant", "constant", "edge", "reflect", "symmetric", "wrap")
    widths = [r.pick((0, 0), r.pair(0, 2)) for _ in x.shape]
    return call(x, widths, mode, value=0 if x.scale else 1)


def _indices(r, shape, extent):
    indices = r.rng.integers(-extent, extent, shape)
    return indices if r.chance(0.3) else r.given(indices.astype(r.pick("int32", "int64")))


@_makes("gather", ANY)
def _gather(r, x):
    axis = _axis(r, x)
    return call(x, _indices(r, r.pick((), (3,), (2, 2)), x.shape[axis]), axis)


@_makes("gather_elements", ANY)
def _gather_elements(r, x):
    return call(x, _indices(r, (*x.shape[:-1], 3), x.shape[-1]), -1)


@_makes("scatter_nd", NUMBERS)
def _scatter(r, x):
    updates = r.operand((3, *x.shape[1:]), r.kind(x))
    merge = "replace" if x.scale else r.pick("replace", "add")
    return call(x, _indices(r, (3, 1), x.shape[0]), updates, merge)


def _block(r, x):
    return tuple(r.number(1, extent) for extent in x.shape), _indices(r, (len(x.shape),), 4)


@_makes("replace_slice", ANY)
def _replace_slice(r, x):
    shape, starts = _block(r, x)
    return call(x, r.operand(shape, r.kind(x)), starts)


def _pairs(r, x):
    x = x if len(x.shape) < 4 else r.apply("reshape", x, (-1, x.shape[-1]))
    return r.apply("stack", [x, r.operand(x.shape, r.kind(x))], -1)


def _channels(r, x):
    return r.rng.uniform(-1, 1, x.shape[-1]).astype("float16")


def _magnitudes(r, x):
    return np.float16(10 ** r.rng.uniform(0, 3, x.shape[-1]))


def _divisors(r, *extents):
    return tuple(math.gcd(extent, r.pick(2, 3, 6)) for extent in extents)


for methods, kinds, rank, maker in [
    ("cast", ANY, None, lambda r, x: call(x, r.pick("float32", *BITS))),
    ("quantize", REALS, None, lambda r, x: call(x, r.pick("int8", "uint8", "int16"))),
    ("dequantize", SCALED, None, lambda r, x: call(x, r.pick(*FLOATS))),
    ("with_scale", ("int8", "uint8"), None, lambda r, x: call(x, 1 / 64, r.number(0, 99))),
    ("div", REALS, None, lambda r, x: call(x, r.pick(-3, _magnitudes(r, x), _positive(r, x)))),
    ("pow", REALS, None, lambda r, x: call(_positive(r, x), r.pick(2, 0.5, -1.5))),
    ("sqrt rsqrt log", REALS, None, lambda r, x: call(_positive(r, x))),
    ("exp", REALS, None, lambda r, x: call(r.apply("minimum", x, 2))),
    ("clamp", NUMBERS, None, lambda r, x: call(x, r.pick(0, 1), r.pick(2, 100))),
    ("relu", NUMBERS, None, lambda r, x: call(x, r.pick(1, 100))),
    ("leaky_relu", REALS, None, lambda r, x: call(x, _partner(r, x))),
    ("elu", REALS, None, lambda r, x: call(x, 0.5)),
    ("gelu", REALS, None, lambda r, x: call(x, approximate=r.chance(0.5))),
    ("where", ANY, None, lambda r, x: call(r.operand(x.shape, "bool"), x, _partner(r, x))),
    ("left_shift right_shift", INTEGERS, None, lambda r, x: call(x, r.pick(1, 5, 70, x))),
    ("dense", REALS, None, lambda r, x: call(*_layer(r, x, (r.pick(1, 8), x.shape[-1])))),
    (
        "pool2d",
        REALS,
        4,
        lambda r, x: call(
            x, r.pick("max", "average"), size=(2, 2), stride=r.pair(1, 2), padding=((1, 0), (0, 1))
        ),
    ),
    (
        "resize",
        REALS,
        4,
        lambda r, x: call(
            x, r.pair(1, 9), r.pick("nearest", "bilinear"), sampling="center", align_corners=False
        ),
    ),
    ("rnn", ("float32",), 3, _recurrent(1, 1)),
    ("gru", ("float32",), 3, _recurrent(3, 2)),
    ("lstm", ("float32",), 3, _recurrent(4, 1)),
    ("prod", UNSCALED, None, lambda r, x: call(r.apply("clamp", x, 1, 2), -1)),
    (
        "argmax argmin",
        NUMBERS,
        None,
        lambda r, x: call(x, r.pick(None, _axis(r, x)), keepdims=r.chance(0.5)),
    ),
    (
        "top_k",
        NUMBERS,
        None,
        lambda r, x: call(x, min(2, *x.shape), _axis(r, x), largest=r.chance(0.5)),
    ),
    (
        "cumsum",
        (*UNSCALED, "bool"),
        None,
        lambda r, x: call(x, _axis(r, x), exclusive=r.chance(0.5), reverse=r.chance(0.5)),
    ),
    ("softmax", REALS, None, lambda r, x: call(x, beta=r.pick(1, 0.5, -2), log=r.chance(0.3))),
    (
        "layer_norm",
        REALS,
        None,
        lambda r, x: call(x, _channels(r, x), _channels(r, x), epsilon=0.01),
    ),
    ("rms_norm", REALS, None, lambda r, x: call(x, _channels(r, x), epsilon=0.01)),
    ("reshape", ANY, None, lambda r, x: call(x, r.pick((-1,), (1, -1, x.shape[-1])))),
    ("transpose", ANY, None, lambda r, x: call(x, r.rng.permutation(len(x.shape)).tolist())),
    ("split", ANY, None, lambda r, x: call(x, *_divisors(r, x.shape[-1]), -1)),
    ("flip", ANY, None, lambda r, x: call(x, r.pick(None, _axis(r, x)))),
    ("tile", ANY, None, lambda r, x: call(x, r.pair(1, 2))),
    ("broadcast_to", ANY, 3, lambda r, x: call(x, (2, *(max(n, 2) for n in x.shape)))),
    (
        "depth_to_space",
        ANY,
        4,
        lambda r, x: call(x, (*_divisors(r, x.shape[3]), 1)[:: r.pick(1, -1)]),
    ),
    ("space_to_depth", ANY, 4, lambda r, x: call(x, _divisors(r, *x.shape[1:3]))),
    (
        "embedding",
        ("float32",),
        None,
        lambda r, x: call(r.weights(x, (5, 4), 0, is_constant=True), _indices(r, (2, 3), 5)),
    ),
    ("gather_nd", ANY, 3, lambda r, x: call(x, _indices(r, (3, 2), min(x.shape)))),
    ("slice_at", ANY, None, lambda r, x: call(x, *_block(r, x)[::-1])),
    ("frames", ANY, None, lambda r, x: call(x, r.number(1, x.shape[-1]), r.number(1, 3))),
    ("rfft", FLOATS, 3, lambda r, x: call(x, r.pick(None, 8, 5))),
    ("irfft", FLOATS, None, lambda r, x: call(_pairs(r, x), r.pick(8, 5))),
    ("fft ifft", FLOATS, None, lambda r, x: call(_pairs(r, x), r.pick(None, 8, 5))),
    ("magnitude", FLOATS, None, lambda r, x: call(_pairs(r, x))),
    ("complex_mul", FLOATS, None, lambda r, x: call(_pairs(r, x), _pairs(r, x))),
]:
    _makes(methods, kinds, rank)(maker)
