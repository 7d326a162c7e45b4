"""Operators whose positions may be known only at run time."""

import numpy as np

from fuzz.tflite_graphs.drawing import ANY, NUMBERS, require, step
from fuzz.tflite_graphs.moves import move
from fuzz.tflite_graphs.records import Value
from fuzz.tflite_graphs.weights import small_floats, small_integers


def _indices(d, shape, extent):
    return d.fed_or_filled(Value(tuple(shape), "int32"), (0, extent - 1))


@step(ANY)
def gather(d, x):
    axis = d.axis(x)
    batch = d.one_of(0, 0, d.random.randint(0, axis))
    own = d.one_of((), (1,), (3,), (2, 2))
    indices = _indices(d, x.shape[:batch] + own, x.shape[axis])
    shape, options = x.shape[:axis] + own + x.shape[axis + 1 :], {"axis": axis, "batchDims": batch}
    return move(d, "GATHER", [x, indices], x, shape, "GatherOptions", options)


@step(ANY)
def gather_nd(d, x):
    depth, own = d.axis(x) + 1, d.one_of((1,), (4,), (2, 3))
    indices = _indices(d, (*own, depth), min(x.shape[:depth]))
    return move(d, "GATHER_ND", [x, indices], x, own + x.shape[depth:])


@step("float32 int8")
def embedding(d, x):
    require(x.rank > 1)
    indices = _indices(d, [d.one_of(1, 5)], x.shape[0])
    return move(d, "EMBEDDING_LOOKUP", [indices, x], x, indices.shape + x.shape[1:])


@step("float32 int8")
def small_embedding(d, x):
    """A constant table of a few bits, whose rows are coded like `x`."""
    require(x.rank > 1)
    table = x.like((d.one_of(3, 20), *x.shape[1:]))
    table = small_integers(d, table) if x.is_quantized else small_floats(d, d.filled(table))
    indices = _indices(d, x.shape[:1], table.shape[0])
    if d.chance(0.5):
        return move(d, "GATHER", [table, indices], x, x.shape, "GatherOptions")
    return move(d, "EMBEDDING_LOOKUP", [indices, table], x, x.shape)


@step(NUMBERS)
def scatter(d, x):
    require(x.rank)
    extents = [d.one_of(2, 5)] * d.one_of(1, 2)
    indices = _indices(d, (x.shape[0], len(extents)), extents[0])
    shape = (*extents, *x.shape[1:])
    return d.apply("SCATTER_ND", [indices, x, d.integers(shape)], x.like(shape))


@step("int32 int64", weight=2)
def one_hot(d, x):
    depth, axis = d.one_of(1, 3, 8), d.random.randint(0, x.rank)
    on = d.filled(d.coded((), d.one_of(*ANY.split()), 1))
    inputs = [x, d.integers(depth), on, d.filled(on.like())]
    shape = (*x.shape[:axis], depth, *x.shape[axis:])
    return move(d, "ONE_HOT", inputs, on, shape, "OneHotOptions", {"axis": axis})


@step(ANY, weight=2)
def block(d, x):
    require(x.rank)
    shape = [d.one_of(extent, d.random.randint(1, extent)) for extent in x.shape]
    room = np.subtract(x.shape, shape)
    if d.chance(0.4):
        inputs = [x, d.fed_or_filled(x.like(shape)), _indices(d, [x.rank], max(x.shape))]
        return move(d, "DYNAMIC_UPDATE_SLICE", inputs, x, x.shape)
    start = d.fed_or_filled(Value((x.rank,), "int32"), (room * 0, room)) if room.any() else None
    require(start)
    return move(d, "SLICE", [x, start, d.integers(shape)], x, shape)
