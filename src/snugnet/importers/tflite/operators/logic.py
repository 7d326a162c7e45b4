"""Import rules for the operators that make, combine and act on truth values."""

from collections.abc import Callable
from functools import partial
from operator import and_, invert, or_

from snugnet.graph.graph import Node
from snugnet.graph.structure import reshaped
from snugnet.importers.refusals import MalformedError, NotSupportedError
from snugnet.importers.tflite.operation import ANY, BOOL, BYTES, NUMBERS, QUANTIZED, Operation, Rule
from snugnet.ir import Expr
from snugnet.ir.expr import binary, select
from snugnet.ops.compare import QuantizedComparison


def compare(symbol: str, types: tuple[str, ...], op: Operation) -> list[Node]:
    left, right = op.input(0), op.input(1)
    op.expect_stored_types([left, right], *((name, name, "bool") for name in types))
    op.expect_broadcast(left, right)
    if left.dtype.name in QUANTIZED and (left.quantization or right.quantization):
        op.expect_quantized(left, right)
        if left.dtype.name in BYTES or symbol in ("==", "!="):
            return [op.node(QuantizedComparison(symbol), left, right)]
        # LiteRT orders int16 by its stored values.
        if not left.is_coded_like(right):
            raise NotSupportedError("int16 inputs must have the same scale")
    return [op.node(op.formula(partial(binary, symbol)), left, right)]


def logical(function: Callable[..., Expr], count: int, op: Operation) -> list[Node]:
    inputs = [op.input(position) for position in range(count)]
    op.expect_stored_type(*inputs, types=BOOL)
    op.expect_broadcast(*inputs)
    return [op.node(op.formula(function), *inputs)]


def choose(op: Operation, *, by_first_axis: bool) -> list[Node]:
    condition, choices = op.input(0), (op.input(1), op.input(2))
    if condition.dtype.name != "bool":
        raise MalformedError(f"its condition is {condition.dtype}, not bool")
    op.expect_unchanged_type(*choices)

    views = []
    if by_first_axis and len(condition.shape) == 1 and len(op.output.shape) > 1:
        column = (condition.count, *[1] * (len(op.output.shape) - 1))
        views.append(reshaped(condition, column, op.origin))
        condition = views[0].output
    op.expect_broadcast(condition, *choices)
    return [*views, op.node(op.formula(select), condition, *choices)]


def _comparison(symbol: str, types: tuple[str, ...] = NUMBERS) -> Rule:
    note = "As in Micro, 8-bit values are rounded to multiples of 1/256 first."
    return Rule(partial(compare, symbol, types), types, note)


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
    "SELECT": Rule(partial(choose, by_first_axis=True), ANY),
    "SELECT_V2": Rule(partial(choose, by_first_axis=False), ANY),
}
