"""Operators that move values to places known at compile time, and those that give constants."""

import math

import numpy as np
from onnx import numpy_helper

from fuzz.onnx_graphs.operands import (
    SOME_AXES,
    TYPES,
    broadcast_shape,
    noise,
    operand,
    pick,
    pick_float,
    random_shape,
)
from fuzz.onnx_graphs.tensor import FLOAT, code_of


def divisors(number):
    return [n for n in range(1, number + 1) if number % n == 0]


def parts_of(g, extent):
    cuts = sorted(g.random.sample(range(1, extent), min(extent - 1, g.between(1, 2))))
    return np.diff([0, *cuts, extent])


def transpose(g, name):
    x = pick(g, name, SOME_AXES)
    return g.node(name, x, perm=g.shuffled(range(x.rank)) if g.chance(0.9) else None)


def reshape(g, name):
    x = pick(g, name, SOME_AXES)
    shape, at = list(x.shape), g.random.randrange(x.rank)
    split = [*[0] * at, g.one_of(*divisors(shape[at])), -1, *shape[at + 1 :]]
    merged = [*shape[:at], -1, *shape[at + 2 :]]
    if g.chance(0.2):
        kept = g.node("Gather", g.node("Shape", x), [at])
        return g.node(name, x, g.node("Concat", *g.shuffled([kept, [-1]]), axis=0))
    return g.node(name, x, g.one_of(split, merged, g.shuffled(shape)))


def flatten(g, name):
    x = pick(g, name, SOME_AXES)
    return g.node(name, x, axis=g.one_of(None, x.rank, g.axis(x.rank)))


def squeeze(g, name):
    x = pick(g, name, SOME_AXES, lambda t: 1 in t.shape, (3, 1, 2))
    axes = [g.either_end(axis, x.rank) for axis in range(x.rank) if x.shape[axis] == 1]
    return g.node(name, x, axes=g.maybe(g.shuffled(axes)[: g.between(1, 2)]))


def unsqueeze(g, name):
    x, count = pick(g, name), g.between(1, 2)
    axes = g.random.sample(range(x.rank + count), count)
    return g.node(name, x, axes=[g.either_end(axis, x.rank + count) for axis in axes])


def concatenate(g, name):
    x = pick(g, name, SOME_AXES)
    axis, parts = g.axis(x.rank), [x]
    for _ in range(g.one_of(0, 1, 1, 1, 2, 3)):
        shape = list(x.shape)
        shape[axis] = g.one_of(shape[axis], shape[axis], 1, 3)
        parts.append(operand(g, shape, x.dtype))
    if g.chance(0.1):
        parts.append(x.runs[0].take([], axis))
    return g.node(name, *g.shuffled(parts), axis=axis)


def split(g, name):
    x = pick(g, name, SOME_AXES)
    extent = x.shape[axis := g.axis(x.rank)]
    if g.chance(0.6):
        sizes = parts_of(g, extent)
        return g.node(name, x, axis=axis, split=sizes, outputs=len(sizes))
    count = g.between(1, 3) if g.opset >= 18 else g.one_of(*divisors(extent)[:3])
    return g.node(name, x, axis=axis, num_outputs=count, outputs=count)


def cut(g, name):
    x = pick(g, name, SOME_AXES)
    axes, starts, ends = g.axes(x.rank, 3), [], []
    steps = g.each(len(axes), 1, 1, 1, 2, 3, -1, -2) if g.opset >= 10 else [1] * len(axes)
    for axis, step in zip(axes, steps, strict=True):
        extent = x.shape[axis]
        first, last = sorted(g.each(2, 0, extent - 1, *range(extent)), reverse=step < 0)
        starts.append(first - g.one_of(0, extent))
        ends.append(g.one_of(step * 10**6, last + 1 if step > 0 else last - 1 - extent))
    return g.node(name, x, starts=starts, ends=ends, axes=axes, steps=steps)


def pad(g, name):
    x = pick(g, name, SOME_AXES)
    mode = g.one_of(None, "constant", "edge", "reflect", "wrap" if g.opset >= 19 else "edge")
    axes = g.axes(x.rank, 2) if g.chance(0.6) or x.rank < 3 else list(range(2, x.rank))
    is_constant = mode in (None, "constant")
    least = -1 if is_constant and g.chance(0.3) else 0
    amounts = [g.between(least, 2 if is_constant else min(x.shape[a] - 1, 2)) for a in axes * 2]
    if g.opset < 18 or g.chance(0.5):
        every = np.zeros((2, x.rank), int)
        every[:, axes] = np.reshape(amounts, (2, -1))
        axes, amounts = None, every.ravel()
    fill = operand(g, (), x.dtype, -2, 2, share=0.2) if is_constant and g.chance(0.5) else None
    return g.node(name, x, pads=amounts, axes=axes, mode=mode, constant_value=fill, value=fill)


def tile(g, name):
    x = pick(g, name, SOME_AXES)
    return g.node(name, x, g.each(x.rank, 1, 1, 2, 3))


def expand(g, name):
    x = pick(g, name)
    return g.node(name, x, np.int64(broadcast_shape(g, x.shape)))


def depth_to_space(g, name):
    x = pick(g, name, [4], lambda t: t.shape[1] % 4 == 0, (1, g.one_of(4, 8, 36), 3, 2))
    block = 3 if x.shape[1] % 9 == 0 else 2
    return g.node(name, x, blocksize=block, mode=g.one_of(None, "DCR", "CRD"))


def space_to_depth(g, name):
    x = pick(g, name, [4], lambda t: math.gcd(*t.shape[2:]) > 1, (1, 2, 6, g.one_of(3, 4)))
    block = divisors(math.gcd(*x.shape[2:]))[1]
    return g.node(name, x, blocksize=block, mode=g.one_of(None, "DCR", "CRD"))


def crop_or_pad(g, name):
    x = pick(g, name, SOME_AXES)
    axes = g.axes(x.rank, 2)
    return g.node(name, x, [max(x.shape[axis] + g.between(-3, 3), 1) for axis in axes], axes=axes)


def measure(g, name):
    x = pick(g, TYPES, SOME_AXES)
    ends = {"start": g.maybe(g.axis(x.rank)), "end": g.maybe(g.between(-1, 7))}
    return g.node(name, x, **(ends if name == "Shape" else {}))


def constant(g, name):
    x = pick(g, "Add")
    data = noise(g, broadcast_shape(g, x.shape), x.dtype)
    match name:
        case "Constant":
            other = g.node(name, value=numpy_helper.from_array(data))
        case "ConstantOfShape":
            value = numpy_helper.from_array(data.ravel()[:1])
            other = g.node(name, g.node("Shape", x), value=value)
        case _:
            g.require(x.rank and x.dtype in (FLOAT, "int32", "int64"))
            start, step = g.between(-3, 3), g.one_of(1, 2, -1, -3)
            ends = (start, start + step * x.shape[-1], step)
            other = g.node(name, *map(x.dtype.type, ends))
    return g.node("Add", x, other)


def eye(g, name):
    x = pick_float(g, [2])
    return g.node(name, x, k=g.between(-2, 2), dtype=g.maybe(code_of("int64")))


def window_function(g, name):
    (size,) = random_shape(g, 1)
    taper = g.node(name, np.int64(size + 1), periodic=g.one_of(None, 0))
    return g.node("Mul", pick_float(g, SOME_AXES, lambda t: t.shape[-1] == 1, (2, 1)), taper)


STEPS = {
    **dict.fromkeys(["BlackmanWindow", "HammingWindow", "HannWindow"], window_function),
    **dict.fromkeys(["Constant", "ConstantOfShape", "Range"], constant),
    **dict.fromkeys(["Shape", "Size"], measure),
    "CenterCropPad": crop_or_pad,
    "Concat": concatenate,
    "DepthToSpace": depth_to_space,
    "Expand": expand,
    "EyeLike": eye,
    "Flatten": flatten,
    "Pad": pad,
    "Reshape": reshape,
    "Slice": cut,
    "SpaceToDepth": space_to_depth,
    "Split": split,
    "Squeeze": squeeze,
    "Tile": tile,
    "Transpose": transpose,
    "Unsqueeze": unsqueeze,
}
