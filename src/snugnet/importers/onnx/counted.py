"""Carry counts through the operators that follow a selection of boxes.

An operator that treats the positions along a counted axis alike and apart runs on all of them, and
its result is counted too. Any other is refused.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.importers.onnx.counted_shapes import on_shapes, shape_of
from snugnet.importers.onnx.counts import Counted, CountedShape
from snugnet.importers.onnx.graphs import names_read, subgraphs
from snugnet.importers.onnx.operation import OnnxOp
from snugnet.importers.onnx.scope import Item
from snugnet.importers.onnx.value import Value
from snugnet.importers.refusals import NotSupportedError
from snugnet.ir.expr import Expr, select

_ELEMENTWISE = """
    Abs Add And Cast Ceil Clip Div Equal Exp Floor Greater GreaterOrEqual Identity Less LessOrEqual
    Log Max Min Mod Mul Neg Not Or Pow Reciprocal Relu Round Sigmoid Sign Sqrt Sub Sum Tanh
    Where Xor
"""
_TAKE_COUNTS = ("NonMaxSuppression", "NonZero")
"""Their own rules read the counts of their inputs."""
_REFUSAL = (
    "its result would depend on how many boxes are selected, other than by having a place for "
    "each. End the exported model before it"
)

Results = list[Item | None]


def apply_with_counts(op: OnnxOp) -> Results:
    """As `Interpreter.apply`, for a node that the file itself has."""
    counts, name = op.interpreter.counts, op.node.op_type
    if subgraphs(op.node):
        return _control(op)
    if not any(map(counts.is_marked, op.items)):
        return op.interpreter.apply(op)

    first = None if op.node.domain else counts.counted(op.items[0])
    if name == "Shape" and first:
        return [shape_of(op, first)]
    if extents := on_shapes(op):
        return [extents]
    if name == "Pad" and first:
        return _padded_to_a_length(op, first)
    if name == "TopK" and first and op.axis() == first.axis:
        return _ranked(op, first)
    if not (name in ("Expand", "Reshape") and first):
        op = replace(op, items=list(map(counts.at_run_time, op.items)))

    found = {n: counted for n, item in enumerate(op.items) if (counted := counts.counted(item))}
    if not found or (name in _TAKE_COUNTS and not op.node.domain):
        return op.interpreter.apply(op)
    if op.node.domain or name not in _RULES:
        raise NotSupportedError(_REFUSAL)
    if name in ("Gather", "GatherND") and len(found) == 2:
        op = _picking_among_used(op, found.pop(0))
    results = op.interpreter.apply(op)
    if (counted := _RULES[name](op, found, results[0])) is None:
        raise NotSupportedError(_REFUSAL)
    return _marked(op, results, counted)


def _control(op: OnnxOp) -> Results:
    """A branch that constants decide is inlined, so its own nodes answer for their counts."""
    counts = op.interpreter.counts
    known, results = len(counts.marks), op.interpreter.apply(op)
    if op.node.op_type == "If" and op.input().data is not None:
        return results
    read = map(op.scope.items.get, names_read(op.node))
    if len(counts.marks) > known or any(map(counts.is_marked, read)):
        raise NotSupportedError(_REFUSAL)
    return results


def _padded_to_a_length(op: OnnxOp, counted: Counted) -> Results:
    """The padding takes the unused places too, so the result needs no count."""
    counts, fill = op.interpreter.counts, op.constant(2)
    amounts, axes = counts.shape(op.optional_input(1)), op.integers(3) or range(op.input().rank)
    if amounts is None or amounts.count is not counted.count or op.attributes["mode"] != "constant":
        raise NotSupportedError(_REFUSAL)

    is_axis = np.array([op.axis(axis) == counted.axis for axis in axes])
    shrinks = amounts.slope.tolist() == [0] * len(axes) + [-int(each) for each in is_axis]
    if not shrinks or any(map(counts.is_marked, op.items[2:])):
        raise NotSupportedError(_REFUSAL)
    filled = counts.filled(op.input(), fill.item() if fill is not None and fill.size else 0)
    return op.interpreter.apply(replace(op, items=[filled, *op.items[1:]]))


def _ranked(op: OnnxOp, counted: Counted) -> Results:
    """A sort of all the scores in use, or of so many of them. The unused places rank last."""
    counts = op.interpreter.counts
    taken = counts.shape(op.optional_input(1))
    if not (taken and taken.is_count.all() and counts.is_within(taken.count, counted.count)):
        raise NotSupportedError(_REFUSAL)
    if not op.input().is_float:
        raise NotSupportedError(_REFUSAL)

    filled = counts.filled(op.input(), -math.inf if op.attributes.get("largest", 1) else math.inf)
    results = op.interpreter.apply(replace(op, items=[filled, *op.items[1:]]))
    return _marked(op, results, replace(counted, count=taken.count))


def _marked(op: OnnxOp, results: Results, counted: Counted) -> Results:
    counts = op.interpreter.counts
    return [counts.marked(each, counted) if isinstance(each, Value) else each for each in results]


def _picking_among_used(op: OnnxOp, counted: Counted) -> OnnxOp:
    """Counted indices into a counted axis. A negative one goes back from the count."""
    indices = op.input(1)
    if op.node.op_type == "Gather":
        is_along = np.array(op.axis() == counted.axis)
    else:
        is_along = np.arange(indices.shape[-1]) + op.attributes.get("batch_dims", 0) == counted.axis
    if not is_along.any():
        raise NotSupportedError(_REFUSAL)

    def from_start(index: Expr, is_counted: Expr, count: Expr) -> Expr:
        return select(is_counted & (index < 0), index + count.cast(index.dtype), index)

    operands = [indices, Value.constant(is_along), op.net.reshaped(counted.count, ())]
    positions = op.net.formula("position", from_start, operands, indices.dtype)
    return replace(op, items=[op.input(), positions])


# Each rule gets the counted inputs by their positions, and the first result. It says how that is
# counted, or gives None.

Found = dict[int, Counted]
_Rule = Callable[[OnnxOp, Found, Any], Counted | None]


def _elementwise(op: OnnxOp, found: Found, result: Value) -> Counted | None:
    """The other inputs must broadcast along the axis."""
    ways = {replace(c, axis=c.axis + result.rank - op.input(n).rank) for n, c in found.items()}
    counted, *others = ways
    plain = (value for n, value in enumerate(op.inputs) if value and n not in found)
    extents = (((1,) * result.rank + value.shape)[counted.axis - result.rank] for value in plain)
    return None if others or any(extent > 1 for extent in extents) else counted


def _conversion(op: OnnxOp, found: Found, result: Value) -> Counted | None:
    return found[0] if found.keys() == {0} and op.input(1).count == 1 else None


def _along_other_axes(op: OnnxOp, found: Found, result: Value) -> Counted | None:
    """Every input that has the axis must have its count."""
    counted, *others = set(found.values())
    operands = range(len(op.items) if op.node.op_type == "Concat" else 1)
    is_apart = not others and found.keys() == set(operands) and op.axis() != counted.axis
    return counted if is_apart else None


def _reduction(op: OnnxOp, found: Found, result: Value) -> Counted | None:
    """For an operator that folds or drops some axes."""
    given = [op.attributes["axis"]] if "axis" in op.attributes else op.integers(1, "axes")
    axes, counted = [op.axis(axis) for axis in given or ()], found.get(0)
    if not axes or counted is None or len(found) > 1 or counted.axis in axes:
        return None
    dropped = sum(axis < counted.axis for axis in axes) if result.rank < op.input().rank else 0
    return replace(counted, axis=counted.axis - dropped)


def _unsqueeze(op: OnnxOp, found: Found, result: Value) -> Counted | None:
    new = {op.axis(axis, result.rank) for axis in op.integers(1, "axes") or ()}
    old = [axis for axis in range(result.rank) if axis not in new]
    return replace(found[0], axis=old[found[0].axis])


def _flatten(op: OnnxOp, found: Found, result: Value) -> Counted | None:
    cut, axis = op.attributes["axis"], found[0].axis
    new = int(axis >= (cut + op.input().rank if cut < 0 else cut))
    return replace(found[0], axis=new) if _keeps_axis(op.input(), axis, result, new) else None


def _transpose(op: OnnxOp, found: Found, result: Value) -> Counted | None:
    order = list(op.attributes.get("perm", reversed(range(result.rank))))
    return replace(found[0], axis=order.index(found[0].axis))


def _gather(op: OnnxOp, found: Found, result: Value) -> Counted | None:
    if found.keys() == {1}:
        return replace(found[1], axis=op.axis() + found[1].axis)
    if len(found) > 1 or (axis := found[0].axis) == op.axis():
        return None
    return replace(found[0], axis=axis if axis < op.axis() else axis + op.input(1).rank - 1)


def _gather_points(op: OnnxOp, found: Found, result: Value) -> Counted | None:
    if found.keys() != {1}:
        return None
    is_of_picks = op.attributes.get("batch_dims", 0) <= found[1].axis < op.input(1).rank - 1
    return found[1] if is_of_picks else None


def _slice(op: OnnxOp, found: Found, result: Value) -> Counted | None:
    """Along the axis, only the first so many positions can be taken."""
    starts, counted = op.integers(1, "starts") or [], found[0]
    axes = [op.axis(axis) for axis in op.integers(3, "axes") or range(len(starts))]
    if counted.axis not in axes:
        return counted

    at, capacity = axes.index(counted.axis), result.shape[counted.axis]
    stops, steps = op.integers(2, "ends") or [], op.integers(4) or [1] * len(starts)
    if starts[at] != 0 or stops[at] < 1 or steps[at] != 1:
        return None
    return replace(counted, count=op.interpreter.counts.at_most(counted.count, capacity))


def _expand(op: OnnxOp, found: Found, result: Value) -> Counted | None:
    """The new shape has the count for the axis, or 1, or does not reach it."""
    counted, asked = found[0], np.array(op.integers(1))
    shape, from_end = op.interpreter.counts.shape(op.input(1)), op.input().rank - counted.axis
    is_axis = np.arange(len(asked), 0, -1) == from_end
    if shape:
        is_kept = shape.count is counted.count and _has_count_at(shape, is_axis)
    else:
        is_kept = bool((asked[is_axis] == 1).all())
    return replace(counted, axis=result.rank - from_end) if is_kept else None


def _has_count_at(shape: CountedShape, places: NDArray[np.bool_]) -> bool:
    """And no other extent depends on it."""
    return np.array_equal(shape.is_count, places) and np.array_equal(shape.slope, places)


def _reshape(op: OnnxOp, found: Found, result: Value) -> Counted | None:
    """The new shape names the axis by the count, by the 0 that copies an extent, or by -1."""
    counted, asked = found[0], np.array(op.integers(1))
    shape = op.interpreter.counts.shape(op.input(1))
    if shape and not (shape.count is counted.count and _has_count_at(shape, shape.is_count)):
        return None
    copies = (asked == 0) & (np.arange(len(asked)) == counted.axis)
    axes = np.flatnonzero(shape.is_count if shape else copies if copies.any() else asked == -1)
    is_kept = len(axes) == 1 and _keeps_axis(op.input(), counted.axis, result, axes[0])
    return replace(counted, axis=int(axes[0])) if is_kept else None


def _keeps_axis(source: Value, axis: int, result: Value, new: int) -> bool:
    """Whether a reshape leaves an axis between the same elements."""
    before, after = source.shape[: axis + 1], result.shape[: new + 1]
    return before[-1] == after[-1] and math.prod(before) == math.prod(after)


_RULES: dict[str, _Rule] = {
    **dict.fromkeys(_ELEMENTWISE.split(), _elementwise),
    **dict.fromkeys(["DequantizeLinear", "QuantizeLinear"], _conversion),
    **dict.fromkeys(["Concat", "Split"], _along_other_axes),
    **dict.fromkeys(["ArgMax", "ArgMin", "Squeeze"], _reduction),
    **dict.fromkeys(
        [f"Reduce{kind}" for kind in ("Max", "Mean", "Min", "Prod", "Sum")], _reduction
    ),
    "Expand": _expand,
    "Flatten": _flatten,
    "Gather": _gather,
    "GatherND": _gather_points,
    "Reshape": _reshape,
    "Slice": _slice,
    "Transpose": _transpose,
    "Unsqueeze": _unsqueeze,
}
