"""Where a counted axis goes in an operator that treats its positions alike and apart.

Each rule gets the counted inputs by their positions, and the first result. It says how that is
counted, or gives None.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.importers.onnx.counts import Counted, CountedShape
from snugnet.importers.onnx.operation import OnnxOp
from snugnet.importers.onnx.value import Value

_ELEMENTWISE = """
    Abs Add And Cast Ceil Clip Div Equal Exp Floor Greater GreaterOrEqual Identity Less LessOrEqual
    Log Max Min Mod Mul Neg Not Or Pow Reciprocal Relu Round Sigmoid Sign Sqrt Sub Sum Tanh
    Where Xor
"""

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


def named_axes(op: OnnxOp) -> list[int]:
    given = [op.attributes["axis"]] if "axis" in op.attributes else op.integers(1, "axes")
    return [op.axis(axis) for axis in given or ()]


def _reduction(op: OnnxOp, found: Found, result: Value) -> Counted | None:
    """For an operator that folds or drops some axes."""
    axes, counted = named_axes(op), found.get(0)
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
    is_kept = _has_count_at(shape, is_axis) if shape else (asked[is_axis] == 1).all()
    return replace(counted, axis=result.rank - from_end) if is_kept else None


def _has_count_at(shape: CountedShape, places: NDArray[np.bool_]) -> bool:
    """And no other extent depends on it."""
    return np.array_equal(shape.is_count, places) and np.array_equal(shape.slope, places)


def _reshape(op: OnnxOp, found: Found, result: Value) -> Counted | None:
    """The new shape names the axis by the count, by the 0 that copies an extent, or by -1."""
    counted, asked = found[0], np.array(op.integers(1))
    shape = op.interpreter.counts.shape(op.input(1))
    if shape and not _has_count_at(shape, shape.is_count):
        return None
    copies = (asked == 0) & (np.arange(len(asked)) == counted.axis)
    axes = np.flatnonzero(shape.is_count if shape else copies if copies.any() else asked == -1)
    is_kept = len(axes) == 1 and _keeps_axis(op.input(), counted.axis, result, axes[0])
    return replace(counted, axis=int(axes[0])) if is_kept else None


def _keeps_axis(source: Value, axis: int, result: Value, new: int) -> bool:
    """Whether a reshape leaves an axis between the same elements."""
    before, after = source.shape[: axis + 1], result.shape[: new + 1]
    return before[-1] == after[-1] and math.prod(before) == math.prod(after)


AXIS_RULES: dict[str, _Rule] = {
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
