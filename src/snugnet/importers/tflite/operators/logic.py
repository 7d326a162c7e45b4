"""Import rules for the operators that make, combine and act on truth values."""

from collections.abc import Callable
from functools import partial
from operator import and_, invert, or_

import numpy as np

from snugnet.graph.tensor import Tensor
from snugnet.importers.refusals import MalformedError
from snugnet.importers.tflite.operation import Rule, TfliteOp, expect_quantized
from snugnet.importers.tflite.requantizing import COPIES_STORED_VALUES, requantizing
from snugnet.importers.tflite.types import ANY, BOOL, NUMBERS, QUANTIZED
from snugnet.ir import Expr
from snugnet.ir.expr import binary, select
from snugnet.numerics.fixed_point import Scaling
from snugnet.ops.elementwise.compare import QuantizedComparison

_ROUNDS_FIRST = "the reference kernel rounds both sides to multiples of 1/256 first"


def compare(symbol: str, op: TfliteOp) -> Tensor:
    left, right = op.input(0), op.input(1)
    op.expect_stored_types([left, right], *((name, name, "bool") for name in op.types))
    if left.dtype.name in QUANTIZED and (left.quantization or right.quantization):
        expect_quantized(left, right)
        if reason := _reference_fault(symbol, left, right):
            op.depart(reason)
        return op.add(QuantizedComparison(symbol), left, right)
    return op.add(op.formula(partial(binary, symbol)), left, right)


def _reference_fault(symbol: str, left: Tensor, right: Tensor) -> str | None:
    """Why the reference kernel is wrong for some values that these inputs can take."""
    if left.dtype.name == "int16":
        if symbol == ">":
            return "Micro's int16 GREATER is always false"
        if not left.is_coded_like(right):
            return COPIES_STORED_VALUES if symbol not in ("==", "!=") else _ROUNDS_FIRST
        return _ROUNDS_FIRST if symbol in ("==", "!=") and left.scale < 1 / 256 else None

    reals, levels = [], []
    for tensor in (left, right):
        stored = np.arange(256) + tensor.lowest if tensor.data is None else np.unique(tensor.data)
        steps, scaling = stored.astype(np.int64) - tensor.zero_point, Scaling.nearest(tensor.scale)
        reals.append(steps * tensor.scale)
        levels.append(np.array([scaling(step * 256) for step in steps.tolist()], float))
    exact, rounded = (np.sign(np.subtract.outer(*sides)) for sides in (reals, levels))
    return None if np.array_equal(exact, rounded) else _ROUNDS_FIRST


def logical(function: Callable[..., Expr], count: int, op: TfliteOp) -> Tensor:
    inputs = [op.input(position) for position in range(count)]
    op.expect_stored_type(*inputs)
    return op.add(op.formula(function), *inputs)


def choose(op: TfliteOp, *, by_first_axis: bool) -> Tensor:
    condition, choices = op.input(0), (op.input(1), op.input(2))
    if condition.dtype.name != "bool":
        raise MalformedError(f"its condition is {condition.dtype}, not bool")
    op.expect_unchanged_type(*choices)

    if by_first_axis and len(condition.shape) == 1 and len(op.output.shape) > 1:
        condition = op.net.reshape(condition, (condition.count, *[1] * (len(op.output.shape) - 1)))
    return op.add(op.formula(select), condition, *choices)


def _comparison(symbol: str, types: tuple[str, ...] = NUMBERS) -> Rule:
    note = "Quantized values are compared as the real numbers that they stand for."
    return Rule(partial(compare, symbol), types, note)


RULES = {
    "EQUAL": _comparison("==", ANY),
    "GREATER": _comparison(">"),
    "GREATER_EQUAL": _comparison(">="),
    "LESS": _comparison("<"),
    "LESS_EQUAL": _comparison("<="),
    "LOGICAL_AND": Rule(partial(logical, and_, 2), BOOL),
    "LOGICAL_NOT": Rule(partial(logical, invert, 1), BOOL),
    "LOGICAL_OR": Rule(partial(logical, or_, 2), BOOL),
    "NOT_EQUAL": _comparison("!=", ANY),
    "SELECT": Rule(requantizing(partial(choose, by_first_axis=True), 1, 2), ANY),
    "SELECT_V2": Rule(requantizing(partial(choose, by_first_axis=False), 1, 2), ANY),
}
