"""Import rules for the operators that read or write where indices say."""

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.tensor import Shape, Tensor
from snugnet.importers.onnx.moves import concatenated, picked, remapped, sliced
from snugnet.importers.onnx.network import Network
from snugnet.importers.onnx.operation import OnnxOp, OnnxRule, integers
from snugnet.importers.onnx.types import BOOL, FLOAT, INT8, INT64
from snugnet.importers.onnx.value import Value
from snugnet.importers.onnx.weights import for_floats
from snugnet.importers.refusals import MalformedError
from snugnet.ir import Expr
from snugnet.ir.expr import binary, const, select
from snugnet.ops.compose.indexing import embed, gather_along, gather_points, scatter_points
from snugnet.ops.compose.spectra import frames_at, gathered_frames
from snugnet.ops.elementwise import arithmetic
from snugnet.ops.movement.dynamic_slice import ReplaceSlice
from snugnet.ops.movement.embedding import Embedding
from snugnet.ops.movement.gather import GatherElements
from snugnet.ops.movement.scatter import Merge, ScatterElements, overwrite

_MERGES: dict[str, Merge] = {
    "none": overwrite,
    "add": arithmetic.add,
    "mul": arithmetic.multiply,
    "max": arithmetic.greatest,
    "min": arithmetic.least,
}
_CLAMPS = "An index out of range reads the nearest element"
_DROPS = "An update out of range is left out"


def gather(op: OnnxOp) -> Value:
    source, indices, axis, net = op.input(), op.input(1), op.axis(), op.net
    if indices.data is not None:
        extent = source.shape[axis]
        if np.any((indices.data < -extent) | (indices.data >= extent)):
            raise MalformedError(f"an index lies outside an axis of {extent}")
        if source.data is None and frames_at(indices.stored, source.shape[axis:]):
            frames = gathered_frames(net, net.arranged(source), indices.stored, axis)
            assert frames is not None
            return source.holding(frames, tuple(range(len(frames.shape))))
        positions = (indices.data.ravel() % extent).tolist()
        run = range(positions[0], positions[-1] + 1)
        if positions == list(run):
            return net.reshaped(sliced(net, source, {axis: run}), op.shape)
        return net.reshaped(remapped(net, source, {axis: positions}), op.shape)

    if source.is_packed and axis == 0 and (embedding := _embedding(op, source)):
        return replace(Value.of(embed(net, embedding, net.numbers(indices))), dtype=source.dtype)

    # A quantized embedding table stays int8.
    source = source.coded() or source
    result = gather_along(net, net.arranged(source), net.numbers(indices), axis)
    return source.holding(result, tuple(range(len(result.shape))))


def _embedding(op: OnnxOp, table: Value) -> Embedding | None:
    """Rows that are about to be quantized stay integers."""
    if op.coding and (coded := table.coded()):
        return Embedding(coded.stored, is_packed=True, gives_floats=False)
    if not table.is_float:
        is_bytes = table.dtype == INT8
        return Embedding(table.stored, is_packed=True, gives_floats=False) if is_bytes else None
    weights, blocks = for_floats(table)
    return Embedding(weights, is_packed=True, block_scales=blocks)


def gather_elements(op: OnnxOp) -> Value:
    axes = op.input().axes
    inputs = (op.net.numbers(value, axes) for value in op.present_inputs)
    return Value.of(op.net.add(GatherElements(axes.index(op.axis())), *inputs), axes)


def gather_nd(op: OnnxOp) -> Value:
    source, indices = map(op.net.numbers, op.present_inputs)
    return Value.of(gather_points(op.net, source, indices, op.attributes.get("batch_dims", 0)))


def compress(op: OnnxOp) -> Value:
    source, condition = op.input(), op.constant(1)
    assert condition is not None
    if "axis" not in op.attributes:
        source = op.net.reshaped(source, [source.count])
    return op.call("Gather", source, np.flatnonzero(condition), axis=op.attributes.get("axis", 0))


def _merge(op: OnnxOp) -> Merge:
    merge = _MERGES[op.attributes.get("reduction", "none")]
    if op.dtype == BOOL and merge is not overwrite:
        return operator.and_ if merge in (arithmetic.multiply, arithmetic.least) else operator.or_
    return merge


def _scatter(convert: Callable[[OnnxOp], Value], op: OnnxOp) -> Value:
    if op.attributes.get("reduction") != "mean":
        return convert(op)

    data, indices, updates = op.present_inputs
    attributes = {**op.attributes, "reduction": "add"}
    indices = op.cast(indices, INT64)
    wide = [op.cast(v, FLOAT if v.is_float else INT64) for v in (data, updates)]
    ones = [Value.constant(np.ones(value.shape, value.dtype)) for value in wide]
    sums = [
        op.call(op.node.op_type, first, indices, rest, **attributes) for first, rest in (wide, ones)
    ]
    divide = arithmetic.divide if data.is_float else arithmetic.floor_divide
    return op.net.formula("mean", divide, sums, op.dtype)


def scatter_along(op: OnnxOp) -> Value:
    data, indices, updates = op.present_inputs
    if not updates.count and indices.shape == updates.shape:
        return data
    inputs = map(op.net.numbers, op.present_inputs)
    line = op.net.add(ScatterElements(_merge(op), op.axis()), *inputs)
    return Value.of(op.net.reshape(line, data.shape))


def scatter_nd(op: OnnxOp) -> Value:
    data, indices, updates = op.present_inputs
    depth, net = indices.shape[-1], op.net
    if updates.count != math.prod((*indices.shape[:-1], *data.shape[depth:])) or depth > data.rank:
        raise MalformedError("the updates do not fit the indices and the data")
    if not updates.count:
        return data
    if indices.data is not None and _merge(op) is overwrite:
        points = indices.data.reshape(-1, depth)
        points = np.where(points < 0, points + data.shape[:depth], points)
        if (box := _box_of(points, data.shape)) is not None:
            sizes = (*map(len, box), *data.shape[depth:])
            return _with_box_replaced(net, data, box, net.reshaped(updates, sizes))

    return Value.of(scatter_points(net, _merge(op), *map(net.numbers, op.present_inputs)))


def _box_of(points: NDArray[np.int64], shape: Shape) -> list[range] | None:
    """PyTorch exports an assignment to a slice as a list of every position in it."""
    box = [range(first, last + 1) for first, last in zip(points[0], points[-1], strict=True)]
    is_inside = all(0 <= r.start < r.stop <= n for r, n in zip(box, shape, strict=False))
    if not is_inside or math.prod(map(len, box)) != len(points):
        return None
    grid = np.indices(list(map(len, box))).reshape(len(box), -1).T + points[0]
    return box if np.array_equal(grid, points) else None


def _with_box_replaced(net: Network, data: Value, box: list[range], updates: Value) -> Value:
    # A constant cannot be patched where it lies. And a join computes the updates in their place.
    cut = [axis for axis, positions in enumerate(box) if len(positions) < data.shape[axis]]
    is_one_run = math.prod(data.shape[: max(cut, default=0)]) == 1
    if data.data is not None or (is_one_run and 2 * updates.count >= data.count):
        return _joined_around(net, data, box, updates)

    if not data.stored.is_coded_like(updates.stored):
        data, updates = net.plain(data), net.plain(updates)
    tensors, axes = net.aligned([data, updates])
    corner = np.array([box[axis].start if axis < len(box) else 0 for axis in axes], np.int32)
    return data.holding(net.add(ReplaceSlice(), *tensors, Tensor.constant("corner", corner)), axes)


def _joined_around(net: Network, data: Value, box: list[range], updates: Value) -> Value:
    """From the innermost axis outward, the part before and the part after join the updates."""
    for axis in reversed(range(len(box))):
        outer = dict(enumerate(box[:axis]))
        before = sliced(net, data, {**outer, axis: range(box[axis].start)})
        after = sliced(net, data, {**outer, axis: range(box[axis].stop, data.shape[axis])})
        updates = concatenated(net, [before, updates, after], axis)
    return updates


def positions_along(axis: int, shape: Shape) -> NDArray[np.int64]:
    """Each position's number on one axis, ready to broadcast against the shape."""
    return np.arange(shape[axis], dtype=np.int64).reshape(-1, *[1] * (len(shape) - axis - 1))


def one_hot(op: OnnxOp) -> Value:
    axis = op.axis(rank=op.input().rank + 1)
    depth, values = int(np.ravel(op.constant(1))[0]), op.input(2)  # type: ignore[arg-type]
    indices = op.call("Unsqueeze", op.cast(op.input(), INT64), integers(axis))
    positions = positions_along(axis, (*indices.shape[:axis], depth, *indices.shape[axis + 1 :]))

    def value(index: Expr, position: Expr, off: Expr, on: Expr) -> Expr:
        return select(index.equals(position) | index.equals(position - depth), on, off)

    off, on = (picked(op.net, values, 0, position) for position in range(2))
    return op.net.formula("one_hot", value, [indices, Value.constant(positions), off, on], op.dtype)


def triangle(op: OnnxOp) -> Value:
    source, diagonal = op.input(), op.optional_input(1) or Value.constant(np.int64(0))
    rows, columns = source.shape[-2:]
    symbol = ">=" if op.attributes["upper"] else "<="

    def value(x: Expr, row: Expr, column: Expr, first: Expr) -> Expr:
        return select(binary(symbol, column - row, first), x, const(0, x.dtype))

    places = map(Value.constant, (positions_along(0, (rows, 1)), positions_along(0, (columns,))))
    return op.net.formula(
        "triangle", value, [source, *places, op.net.reshaped(diagonal, ())], op.dtype
    )


def reverse_sequence(op: OnnxOp) -> Value:
    source, time, batch = op.input(), op.attributes["time_axis"], op.attributes["batch_axis"]
    moments = Value.constant(positions_along(time, source.shape))
    lengths = op.net.reshaped(op.input(1), positions_along(batch, source.shape).shape)
    mirrored = op.net.formula(
        "mirror",
        lambda at, length: select(at < length, length - 1 - at, at),
        [moments, lengths],
        INT64,
    )
    indices = op.call("Expand", mirrored, integers(*source.shape))
    return op.call("GatherElements", source, indices, axis=time)


def tensor_scatter(op: OnnxOp) -> Value:
    cache, updates, axis = op.input(), op.input(1), op.axis()
    starts = op.optional_input(2) or Value.constant(np.zeros(cache.shape[0], INT64))
    starts = op.net.reshaped(starts, positions_along(0, cache.shape).shape)
    places = op.call("Add", starts, positions_along(axis, updates.shape))
    if op.attributes["mode"] == "circular":
        places = op.call("Mod", places, np.int64(cache.shape[axis]))
    places = op.call("Expand", places, integers(*updates.shape))
    return op.call("ScatterElements", cache, places, updates, axis=axis)


RULES = {
    "Compress": OnnxRule(compress, "With a constant condition"),
    "Gather": OnnxRule(gather, _CLAMPS, takes_constants=True),
    "GatherElements": OnnxRule(gather_elements, _CLAMPS),
    "GatherND": OnnxRule(gather_nd, _CLAMPS),
    "OneHot": OnnxRule(one_hot),
    "ReverseSequence": OnnxRule(reverse_sequence),
    "Scatter": OnnxRule(partial(_scatter, scatter_along), _DROPS),
    "ScatterElements": OnnxRule(partial(_scatter, scatter_along), _DROPS),
    "ScatterND": OnnxRule(partial(_scatter, scatter_nd), _DROPS),
    "TensorScatter": OnnxRule(tensor_scatter),
    "Trilu": OnnxRule(triangle),
}
