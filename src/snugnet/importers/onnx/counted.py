"""Carry counts through the operators that follow a selection of boxes.

An operator that treats the positions along a counted axis alike and apart runs on all of them, and
its result is counted too. A few others run once the unused positions hold what changes nothing.
The rest are refused.
"""

import math
from dataclasses import replace

import numpy as np
from onnx import GraphProto

from snugnet.graph.shapes import with_extent
from snugnet.importers.onnx.counted_axes import AXIS_RULES, named_axes
from snugnet.importers.onnx.counted_shapes import on_shapes, shape_of
from snugnet.importers.onnx.counts import Counted
from snugnet.importers.onnx.graphs import names_read, subgraphs
from snugnet.importers.onnx.nesting import as_condition, as_tensor
from snugnet.importers.onnx.operation import OnnxOp
from snugnet.importers.onnx.scope import Item
from snugnet.importers.onnx.value import Value
from snugnet.importers.refusals import NotSupportedError
from snugnet.ir.expr import Expr, select

_TAKE_COUNTS = ("NonMaxSuppression", "NonZero")
"""Their own rules read the counts of their inputs."""
_NEUTRAL = {"ReduceMax": -math.inf, "ReduceMin": math.inf, "ReduceSum": 0}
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
    if name in _NEUTRAL and first and _folds_away(op, first):
        return op.interpreter.apply(_with_first(op, counts.filled(op.input(), _NEUTRAL[name])))
    if name == "Slice" and not op.node.domain and (stop := _count_as_stop(op)):
        return _up_to(op, stop, first)
    if name == "ScatterND" and not op.node.domain and (used := counts.counted(op.input(1))):
        return _scattered(op, used)
    if not (name in ("Expand", "Reshape") and first):
        op = replace(op, items=list(map(counts.at_run_time, op.items)))
    elif (shape := counts.shape(op.optional_input(1))) and shape.count is not first.count:
        raise NotSupportedError(
            f"it may get {op.input().shape[first.axis]} selected boxes, but its new shape follows "
            "another count. Cut the selection to fit first, as in `keep[:10]`"
        )

    found = {n: counted for n, item in enumerate(op.items) if (counted := counts.counted(item))}
    if not found or (name in _TAKE_COUNTS and not op.node.domain):
        return op.interpreter.apply(op)
    if op.node.domain or name not in AXIS_RULES:
        raise NotSupportedError(_REFUSAL)
    if name in ("Gather", "GatherND") and len(found) == 2:
        op = _picking_among_used(op, found.pop(0))
    results = op.interpreter.apply(op)
    if (counted := AXIS_RULES[name](op, found, results[0])) is None:
        raise NotSupportedError(_REFUSAL)
    return _marked(op, results, counted)


def _control(op: OnnxOp) -> Results:
    """A branch that constants decide is inlined, so its own nodes answer for their counts."""
    if op.node.op_type == "If" and op.input().data is None and (chosen := _unless_empty(op)):
        return chosen
    counts = op.interpreter.counts
    known, results = len(counts.marks), op.interpreter.apply(op)
    if op.node.op_type == "If" and op.input().data is not None:
        return results
    read = map(op.scope.items.get, names_read(op.node))
    if len(counts.marks) > known or any(map(counts.is_marked, read)):
        raise NotSupportedError(_REFUSAL)
    return results


def _unless_empty(op: OnnxOp) -> Results | None:
    """A branch between no boxes and some, as in torchvision's `batched_nms`, only decides a count.

    The other arm then always runs, which is harmless since it has no loop.
    """
    counts, net, condition = op.interpreter.counts, op.net, as_condition(op.input())
    then, otherwise = map(op.attributes.get, ("then_branch", "else_branch"))
    if not (isinstance(then, GraphProto) and isinstance(otherwise, GraphProto)):
        return None
    empty, other = (then, otherwise) if (is_empty := _gives_nothing(then)) else (otherwise, then)
    if not _gives_nothing(empty) or _gives_nothing(other) or any(map(subgraphs, other.node)):
        return None

    def chosen(holds: Expr, count: Expr) -> Expr:
        return select(holds, 0, count) if is_empty else select(holds, count, 0)

    results: Results = []
    new: dict[Value, Value] = {}
    nothing, some = (op.interpreter.run_graph(arm, [], op.scope) for arm in (empty, other))
    if len(nothing) != len(some):
        return None
    for none, item in zip(map(as_tensor, nothing), map(as_tensor, some), strict=True):
        counted = counts.counted(item)
        if not counted or none.shape != with_extent(item.shape, counted.axis, 0):
            return None
        if counted.count not in new:
            operands = [net.reshaped(condition, ()), counted.count]
            new[counted.count] = net.formula("count", chosen, operands, counted.count.dtype)
        results.append(counts.marked(item, replace(counted, count=new[counted.count])))
    return results


def _gives_nothing(arm: GraphProto) -> bool:
    """Whether it only makes empty constants."""
    values = (each.t for node in arm.node if node.op_type == "Constant" for each in node.attribute)
    return 0 < len(arm.node) == sum(0 in value.dims for value in values)


def _folds_away(op: OnnxOp, counted: Counted) -> bool:
    axes = named_axes(op)
    is_folded = counted.axis in axes if axes else not op.attributes.get("noop_with_empty_axes")
    return is_folded and op.input().is_float


def _count_as_stop(op: OnnxOp) -> Value | None:
    """The count, if a slice is `x[:count]`."""
    counts, (source, *others) = op.interpreter.counts, op.inputs
    stop = counts.shape(op.optional_input(2))
    if not stop or stop.is_count.tolist() != [True] or counts.shape(source):
        return None
    del others[1]
    if any(each and (each.data is None or counts.is_marked(each)) for each in others):
        return None
    return stop.count if op.integers(1) == [0] and op.integers(4) in (None, [1]) else None


def _up_to(op: OnnxOp, stop: Value, counted: Counted | None) -> Results:
    counts = op.interpreter.counts
    axis = op.axis((op.integers(3) or [0])[0])
    if counted and not (counted.axis == axis and counts.is_within(stop, counted.count)):
        raise NotSupportedError(_REFUSAL)

    result = as_tensor(op.interpreter.apply(op)[0])
    taken = Counted(axis, counts.at_most(stop, result.shape[axis]))
    if result.data is not None:
        # Other rules take a constant for all that it holds.
        result = counts.filled(counts.marked(result, taken))
    return [counts.marked(result, taken)]


def _scattered(op: OnnxOp, counted: Counted) -> Results:
    """The unused updates get indices out of range, and so are left out."""
    counts, (data, indices, updates) = op.interpreter.counts, map(op.input, range(3))
    is_of_updates = counted == counts.counted(updates) and counted.axis < indices.rank - 1
    if counts.is_marked(data) or not is_of_updates:
        raise NotSupportedError(_REFUSAL)
    inside = counts.filled(indices, max(data.shape))
    return op.interpreter.apply(replace(op, items=[data, inside, updates]))


def _with_first(op: OnnxOp, value: Value) -> OnnxOp:
    return replace(op, items=[value, *op.items[1:]])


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
    return op.interpreter.apply(_with_first(op, filled))


def _ranked(op: OnnxOp, counted: Counted) -> Results:
    """A sort of all the scores in use, or of so many of them. The unused places rank last."""
    counts = op.interpreter.counts
    taken = counts.shape(op.optional_input(1))
    if not (taken and taken.is_count.all() and counts.is_within(taken.count, counted.count)):
        raise NotSupportedError(_REFUSAL)
    if not op.input().is_float:
        raise NotSupportedError(_REFUSAL)

    filled = counts.filled(op.input(), -math.inf if op.attributes.get("largest", 1) else math.inf)
    results = op.interpreter.apply(_with_first(op, filled))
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
