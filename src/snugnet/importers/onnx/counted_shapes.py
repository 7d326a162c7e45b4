"""Arithmetic on the extents of counted values. They stay constants, each linear in the count."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from snugnet.importers.onnx.counts import Counted, CountedShape
from snugnet.importers.onnx.operation import OnnxOp
from snugnet.importers.onnx.types import INT64
from snugnet.importers.onnx.value import Value

_LINEAR_IN = {
    **dict.fromkeys(["Add", "Concat", "Sub"], slice(None)),
    **dict.fromkeys(["Cast", "Gather", "Identity", "Neg", "Reshape", "Slice"], slice(1)),
    **dict.fromkeys(["Squeeze", "Transpose", "Unsqueeze"], slice(1)),
    "Where": slice(1, None),
}
"""The inputs that may depend on the count."""

Shapes = dict[int, CountedShape]
"""By their positions among a node's inputs."""


def shape_of(op: OnnxOp, counted: Counted) -> Value:
    taken = slice(op.attributes.get("start"), op.attributes.get("end"))
    slope = (np.arange(op.input().rank)[taken] == counted.axis).astype(INT64)
    extents = _result(op)
    return _marked(op, extents, CountedShape(_data(extents) * (1 - slope), slope, counted.count))


def on_shapes(op: OnnxOp) -> Value | None:
    """None if only a run can tell the result."""
    name, marks = op.node.op_type, map(op.interpreter.counts.shape, op.items)
    shapes = {position: shape for position, shape in enumerate(marks) if shape}
    if len({shape.count for shape in shapes.values()}) != 1:
        return None
    if op.node.domain or not op.reads_only_constants:
        return None

    if name in _LINEAR_IN and set(shapes) <= set(range(len(op.items))[_LINEAR_IN[name]]):
        return _linear(op, shapes)
    if name in ("Equal", "Min") and len(shapes) == 1 and len(op.items) == 2:
        ((position, shape),) = shapes.items()
        return (_unequal if name == "Equal" else _capped)(op, shape, _data(op.input(1 - position)))
    return None


def _linear(op: OnnxOp, shapes: Shapes) -> Value | None:
    """The results for no box and for one give the line."""

    def at(count: int) -> NDArray[np.int64]:
        extents = {n: Value.constant(each.base + count * each.slope) for n, each in shapes.items()}
        items = [extents.get(n, item) for n, item in enumerate(op.items)]
        return _data(_result(replace(op, items=items)))

    if (result := _result(op)).dtype != INT64:
        return None
    base, (shape, *_) = at(0), shapes.values()
    return _marked(op, result, CountedShape(base, at(1) - base, shape.count))


def _unequal(op: OnnxOp, shape: CountedShape, other: NDArray[np.int64]) -> Value | None:
    """Exporters ask whether an extent is -1, which no count makes it."""
    is_decided = (shape.slope == 0) | ((shape.slope > 0) & (other < shape.base))
    return _result(op) if is_decided.all() else None


def _capped(op: OnnxOp, shape: CountedShape, limit: NDArray[np.int64]) -> Value | None:
    """The count of the first so many."""
    if not shape.is_count.all() or limit.shape not in ((), shape.base.shape) or limit.size != 1:
        return None
    if (most := limit.item()) < 0:
        return None
    count = op.interpreter.counts.at_most(shape.count, most)
    return _marked(op, _result(op), replace(shape, count=count))


def _marked(op: OnnxOp, extents: Value, shape: CountedShape) -> Value:
    return op.interpreter.counts.marked(extents, shape) if shape.slope.any() else extents


def _result(op: OnnxOp) -> Value:
    (result,) = op.interpreter.apply(op)
    assert isinstance(result, Value)
    return result


def _data(constant: Value) -> NDArray[np.int64]:
    assert constant.data is not None
    return constant.data
