"""Import rules for the operators that combine values along axes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from snugnet.graph.operator import Operator
from snugnet.graph.tensor import Quantization
from snugnet.importers.onnx.network import Network
from snugnet.importers.onnx.operation import Imported, Operation, Rule, integers
from snugnet.importers.onnx.operators.indexing import positions_along
from snugnet.importers.onnx.types import FLOAT, INT64, type_code
from snugnet.importers.onnx.value import Value
from snugnet.importers.refusals import MalformedError
from snugnet.ir import Expr
from snugnet.ops import arithmetic
from snugnet.ops.cumulate import Cumulate, cumulated
from snugnet.ops.log_sum_exp import LogSumExp
from snugnet.ops.ranking import TopPositions
from snugnet.ops.reduce import Fold, Largest, Mean, PlainFold, PositionOfExtreme, Sum

Axed = Callable[[Operation, Value, list[int]], Value]
"""A reduction that keeps its axes."""

_WIDEST_RATIO = 2**8
_MOST_SUMMED = 2**15
"""Int8 values, so that their sum can still be scaled up in 32 bits."""


def _folded(
    net: Network,
    source: Value,
    axes: Sequence[int],
    make: Callable[[frozenset[int]], Operator],
    dtype: np.dtype[Any] | None = None,
    coding: Quantization | None = None,
) -> Value:
    stored = net.arranged(source, source.axes)
    taken = frozenset(source.axes.index(axis) for axis in axes)
    shape = [1 if axis in taken else extent for axis, extent in enumerate(stored.shape)]
    if dtype is not None:
        return Value.of(net.add(make(taken), [stored], net.tensor(shape, dtype)), source.axes)
    output = net.tensor(shape, stored.dtype, coding or stored.quantization)
    return source.holding(net.add(make(taken), [stored], output))


def _plainly(
    function: Callable[[Expr, Expr], Expr],
    initial: float,
    op: Operation,
    source: Value,
    axes: list[int],
) -> Value:
    return _folded(
        op.net, op.net.plain(source), axes, lambda taken: PlainFold(taken, function, initial)
    )


def _summed(kind: type[Fold], op: Operation, source: Value, axes: list[int]) -> Value:
    count = math.prod(source.shape[axis] for axis in axes)
    if not source.is_float:
        total = _plainly(arithmetic.add, 0, op, source, axes)
        return op.call("Div", total, np.array(count, source.dtype)) if kind is Mean else total

    coding = (
        op.coding if source.is_coded and source is op.input() and count <= _MOST_SUMMED else None
    )
    if coding and 1 / _WIDEST_RATIO < source.stored.scale / coding.scale < _WIDEST_RATIO:
        return _folded(op.net, source, axes, kind, coding=coding)
    return _folded(op.net, op.net.plain(source), axes, kind)


def _total(op: Operation, source: Value, axes: list[int]) -> Value:
    """A sum that is not yet the operator's result."""
    return op.call("ReduceSum", source, integers(*axes), noop_with_empty_axes=1)


def largest(op: Operation, source: Value, axes: list[int]) -> Value:
    if source.is_coded:
        return _folded(op.net, source, axes, Largest)
    return _plainly(arithmetic.greatest, arithmetic.extremes(source.dtype)[0], op, source, axes)


def smallest(op: Operation, source: Value, axes: list[int]) -> Value:
    return _plainly(arithmetic.least, arithmetic.extremes(source.dtype)[1], op, source, axes)


def _sum_of_sizes(op: Operation, source: Value, axes: list[int]) -> Value:
    return _total(op, op.call("Abs", source), axes)


def _sum_of_squares(op: Operation, source: Value, axes: list[int]) -> Value:
    return _total(op, op.call("Mul", source, source), axes)


def _in_floats(op: Operation, name: str, source: Value) -> Value:
    result = op.call(name, op.call("Cast", source, to=type_code(FLOAT)))
    return op.call("Cast", result, to=type_code(source.dtype))


def _length(op: Operation, source: Value, axes: list[int]) -> Value:
    return _in_floats(op, "Sqrt", _sum_of_squares(op, source, axes))


def _log_of_sum(op: Operation, source: Value, axes: list[int]) -> Value:
    return _in_floats(op, "Log", _total(op, source, axes))


def _log_of_exponentials(op: Operation, source: Value, axes: list[int]) -> Value:
    floats = op.net.plain(op.call("Cast", source, to=type_code(FLOAT)))
    return op.call("Cast", _folded(op.net, floats, axes, LogSumExp), to=type_code(source.dtype))


def log_of_summed_exponentials(op: Operation) -> Value | None:
    """For a `Log` that ends this idiom: the same in one step, with nothing lost."""
    total = op.producer("ReduceSum")
    if total is None or (exponential := total.producer("Exp")) is None:
        return None
    return over_axes(
        _log_of_exponentials, replace(total, items=[exponential.input(), *total.items[1:]])
    )


def over_axes(reduction: Axed, op: Operation) -> Value:
    source, given = op.input(), op.integers(1, "axes")
    every = [] if op.attributes.get("noop_with_empty_axes") else range(source.rank)
    axes = [op.axis(axis) for axis in given or every]
    return op.net.reshaped(reduction(op, source, axes), op.shape)


def over_space(reduction: Axed, op: Operation) -> Value:
    return reduction(op, op.input(), list(range(2, op.input().rank)))


def _lp_norm(op: Operation, source: Value, axes: list[int]) -> Value:
    p = op.order_of_norm()
    return op.call("Pow", _total(op, op.call("Pow", op.call("Abs", source), p), axes), 1 / p)


def position_of_extreme(op: Operation, *, is_largest: bool) -> Value:
    prefers_last = bool(op.attributes.get("select_last_index"))

    def make(taken: frozenset[int]) -> Operator:
        return PositionOfExtreme(taken, is_largest, prefers_last)

    return op.net.reshaped(_folded(op.net, op.input(), [op.axis()], make, INT64), op.shape)


def hardmax(op: Operation) -> Value:
    source, axis = along_one_axis(op)
    positions = op.call("ArgMax", source, axis=axis)
    is_best = op.call("Equal", positions, positions_along(axis, source.shape))
    return op.net.reshaped(op.call("Cast", is_best, to=type_code(FLOAT)), op.shape)


def along_one_axis(op: Operation) -> tuple[Value, int]:
    """Before opset 13, softmax and its kin take all axes from the given one on as one."""
    source, axis = op.input(), op.axis()
    if op.opset >= 13:
        return source, axis
    return op.net.reshaped(source, (*source.shape[:axis], math.prod(source.shape[axis:]))), axis


def top_k(op: Operation) -> Imported:
    source, axis, (count,) = op.input(), op.axis(), op.integers(1, "k") or []
    if not 0 < count <= source.shape[axis]:
        raise MalformedError(f"it cannot take {count} of {source.shape[axis]}")
    axes = source.with_last(axis)
    stored = op.net.arranged(source, axes)

    ranking = TopPositions(bool(op.attributes.get("largest", 1)))
    best = op.net.add(ranking, [stored], op.net.tensor((*stored.shape[:-1], count), INT64))
    positions = Value.of(best, axes)
    return [
        op.call("GatherElements", source.holding(stored, axes), positions, axis=axis),
        positions,
    ]


def running(combine: Callable[[Expr, Expr], Expr], initial: int, op: Operation) -> Value:
    source, (axis,) = op.net.plain(op.input()), op.integers(1) or []
    form = Cumulate(
        combine, initial, bool(op.attributes["exclusive"]), bool(op.attributes["reverse"])
    )
    stored, at = source.stored, source.axes.index(op.axis(axis))
    nodes = cumulated(form, stored, at, op.net.like(stored, stored.shape), op.net.origin)
    return source.holding(op.net.extend(nodes))


_REDUCTIONS: dict[str, Axed] = {
    "L1": _sum_of_sizes,
    "L2": _length,
    "LogSum": _log_of_sum,
    "LogSumExp": _log_of_exponentials,
    "Max": largest,
    "Mean": partial(_summed, Mean),
    "Min": smallest,
    "Prod": partial(_plainly, arithmetic.multiply, 1),
    "Sum": partial(_summed, Sum),
    "SumSquare": _sum_of_squares,
}

RULES = {
    **{f"Reduce{name}": Rule(partial(over_axes, form)) for name, form in _REDUCTIONS.items()},
    "ArgMax": Rule(partial(position_of_extreme, is_largest=True)),
    "ArgMin": Rule(partial(position_of_extreme, is_largest=False)),
    "CumProd": Rule(partial(running, arithmetic.multiply, 1)),
    "CumSum": Rule(partial(running, arithmetic.add, 0)),
    "GlobalAveragePool": Rule(partial(over_space, _REDUCTIONS["Mean"])),
    "GlobalLpPool": Rule(partial(over_space, _lp_norm)),
    "GlobalMaxPool": Rule(partial(over_space, largest)),
    "Hardmax": Rule(hardmax),
    "TopK": Rule(top_k),
}
