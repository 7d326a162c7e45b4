"""Operators that read or write where indices say. All indices are in range."""

import math

import numpy as np

from fuzz.onnx_graphs.graph import MOST_AXES
from fuzz.onnx_graphs.operands import SOME_AXES, given, noise, operand, pick, random_shape
from fuzz.onnx_graphs.tensor import FLOAT

_MATRICES = range(2, MOST_AXES + 1)


def _positions(g, shape, extent):
    least = -extent if g.opset > 10 else 0
    return operand(g, shape, np.dtype(g.one_of("int32", "int64")), least, extent - 1)


def gather(g, name):
    x = pick(g, name, SOME_AXES)
    axis = g.axis(x.rank)
    indices = _positions(g, g.one_of((), (1,), (2,), (5,), (2, 2)), x.shape[axis])
    return g.node(name, x, indices, axis=axis)


def gather_elements(g, name):
    x = pick(g, name, SOME_AXES)
    axis, shape = g.axis(x.rank), [g.one_of(n, n, g.between(1, n)) for n in x.shape]
    shape[axis] = g.between(1, 5)
    return g.node(name, x, _positions(g, shape, x.shape[axis]), axis=axis)


def gather_points(g, name):
    x = pick(g, name, SOME_AXES)
    batch = g.between(0, x.rank - 1) if g.opset > 11 and g.chance(0.4) else 0
    extents = np.array(x.shape[batch : g.between(batch + 1, x.rank)])
    shape = (*x.shape[:batch], *g.one_of((), (3,), (2, 2)), len(extents))
    indices = given(g, lambda: g.numbers.integers(-extents, extents, shape))
    return g.node(name, x, indices, batch_dims=batch or None)


def compress(g, name):
    x = pick(g, name, SOME_AXES)
    axis = g.maybe(g.axis(x.rank))
    extent = x.size if axis is None else x.shape[axis]
    return g.node(name, x, noise(g, (g.one_of(extent, g.between(1, extent)),), bool), axis=axis)


def _reduction(g):
    newer = ["add", "mul"] * (g.opset >= 16) + ["max", "min"] * (g.opset >= 18)
    return g.one_of(None, None, *newer)


def scatter_elements(g, name):
    x = pick(g, name, SOME_AXES)
    axis, shape = g.axis(x.rank), [g.one_of(n, g.between(1, n)) for n in x.shape]
    extent, reduction = x.shape[axis], _reduction(g)

    def distinct():
        keys = g.numbers.random([extent if a == axis % x.rank else n for a, n in enumerate(shape)])
        return keys.argsort(axis).take(range(shape[axis]), axis)

    indices = _positions(g, shape, extent) if reduction else given(g, distinct)
    merging = {"reduction": reduction} if reduction else {}
    return g.node(name, x, indices, operand(g, shape, x.dtype), axis=axis, **merging)


def scatter_points(g, name):
    x = pick(g, name, SOME_AXES)
    extents, reduction = x.shape[: g.between(1, x.rank)], _reduction(g)
    count = g.between(1, min(math.prod(extents), 6))
    is_run = g.chance(0.3)

    def points():
        flat = g.numbers.choice(math.prod(extents), count, replace=bool(reduction))
        flat = np.arange(count) + flat[0] % (math.prod(extents) - count + 1) if is_run else flat
        return np.stack(np.unravel_index(flat, extents), -1) - g.one_of(0, np.array(extents))

    updates = operand(g, (count, *x.shape[len(extents) :]), x.dtype)
    return g.node(name, x, given(g, points), updates, reduction=reduction)


def tensor_scatter(g, name):
    x = pick(g, name, _MATRICES)
    axis, shape, mode = g.between(1, x.rank - 1), list(x.shape), g.one_of("linear", "circular")
    shape[axis] = g.between(1, shape[axis])
    last = x.shape[axis] - shape[axis] if mode == "linear" else 9
    starts = g.maybe(operand(g, x.shape[:1], np.dtype("int64"), 0, last))
    updates = operand(g, shape, x.dtype)
    return g.node(name, x, updates, starts, axis=g.either_end(axis, x.rank), mode=mode)


def one_hot(g, name):
    depth, shape = g.between(1, 5), random_shape(g, g.between(1, 3))
    indices = operand(g, shape, np.dtype("int64"), -7 if g.opset > 10 else 0, 7, share=0.9)
    values = operand(g, (2,), np.dtype(g.one_of(FLOAT, "int64")))
    return g.node(name, indices, np.int64(depth), values, axis=g.maybe(g.axis(len(shape) + 1)))


def triangle(g, name):
    diagonal = g.maybe(operand(g, (), np.dtype("int64"), -3, 3))
    return g.node(name, pick(g, name, _MATRICES), diagonal, upper=g.one_of(None, 0))


def reverse_sequence(g, name):
    x, (time, batch) = pick(g, name, _MATRICES), g.shuffled([0, 1])
    lengths = operand(g, [x.shape[batch]], np.dtype("int64"), 1, x.shape[time])
    return g.node(name, x, lengths, time_axis=time, batch_axis=batch)


STEPS = {
    "Compress": compress,
    "Gather": gather,
    "GatherElements": gather_elements,
    "GatherND": gather_points,
    "OneHot": one_hot,
    "ReverseSequence": reverse_sequence,
    "Scatter": scatter_elements,
    "ScatterElements": scatter_elements,
    "ScatterND": scatter_points,
    "TensorScatter": tensor_scatter,
    "Trilu": triangle,
}
