"""Import rules for arithmetic on several inputs, which broadcast."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce

from snugnet.graph.graph import Node
from snugnet.graph.operator import Operator
from snugnet.importers.refusals import NotSupportedError
from snugnet.importers.tflite.operation import (
    BYTES,
    FLOAT,
    INT8_ONLY,
    INTEGERS,
    NUMBERS,
    QUANTIZED,
    SIGNED,
    UNSCALED,
    Operation,
    Rule,
)
from snugnet.ir import Expr, libm
from snugnet.ir.expr import maximum, minimum
from snugnet.ir.types import INT32
from snugnet.ops import arithmetic
from snugnet.ops.add import Add, output_factor, total_factor, total_to_output
from snugnet.ops.divide import QuantizedDivide, quotient_factor
from snugnet.ops.extremes import Maximum, Minimum
from snugnet.ops.multiply import Multiply, product_factor
from snugnet.ops.prelu import Prelu
from snugnet.ops.squared_difference import QuantizedSquaredDifference, square_factor

Binary = Callable[[Expr, Expr], Expr]


def _scaled(operator: Operator, op: Operation, quantized: Sequence[str] = QUANTIZED) -> list[Node]:
    """For an operator on floats or on quantized values."""
    left, right = op.input(0), op.input(1)
    op.expect_one_type(left, right, quantized=quantized)
    op.expect_broadcast(left, right)
    return [op.node(operator, left, right)]


def _stored(operator: Operator, op: Operation, types: Sequence[str] = NUMBERS) -> list[Node]:
    """For an operator on stored values, whatever they mean."""
    left, right = op.input(0), op.input(1)
    op.expect_stored_type(left, right, types=types)
    op.expect_broadcast(left, right)
    return [op.node(operator, left, right)]


def plain(function: Binary, op: Operation, types: Sequence[str] = NUMBERS) -> list[Node]:
    """For numbers that have no scale. The fused activation applies to integers too."""
    if op.is_quantized:
        raise NotSupportedError("quantized values are not supported")
    clamp = op.clamp()

    def clamped(left: Expr, right: Expr) -> Expr:
        result = function(left, right)
        low, high = arithmetic.extremes(op.output.dtype)
        result = maximum(result, clamp.low) if clamp.low > low else result
        return minimum(result, clamp.high) if clamp.high < high else result

    return _stored(op.formula(clamped), op, types)


def add(op: Operation, *, subtracts: bool = False) -> list[Node]:
    if op.output.dtype.name == "int32" and not subtracts:
        op = replace(op, options={})  # Micro leaves out the fused activation.
    if op.output.dtype.name in INTEGERS:
        return plain(arithmetic.subtract if subtracts else arithmetic.add, op)
    nodes = _scaled(Add(op.clamp(), subtracts), op)
    op.expect_modest_factor(lambda: output_factor(nodes[0]), bits=30)
    return nodes


def add_many(op: Operation) -> list[Node]:
    first, *others = terms = op.all_inputs()
    for term in terms:
        op.expect_output_shape(term.shape)
    if first.dtype.name not in QUANTIZED:
        op.expect_stored_type(*terms, types=NUMBERS)
        return [op.node(op.formula(lambda *values: reduce(arithmetic.add, values)), *terms)]

    op.expect_one_type(*terms, quantized=INT8_ONLY)
    op.expect_modest_factor(lambda: total_factor(first, op.output), bits=30)
    if not all(first.is_coded_like(other) for other in others):
        raise NotSupportedError("all inputs must have the same scale and zero point")

    def total(*values: Expr) -> Expr:
        stored = reduce(Expr.__add__, (value.cast(INT32) for value in values))
        return total_to_output(stored - len(values) * first.zero_point, first, op.output)

    return [op.node(op.formula(total), *terms)]


def multiply(op: Operation) -> list[Node]:
    if op.output.dtype.name in INTEGERS:
        return plain(arithmetic.multiply, op)
    nodes = _scaled(Multiply(op.clamp()), op)
    op.expect_modest_factor(
        lambda: product_factor(nodes[0]), min(16 * op.output.dtype.itemsize, 30)
    )
    return nodes


def divide(op: Operation) -> list[Node]:
    if op.output.dtype.name not in QUANTIZED:
        return plain(arithmetic.divide, op)
    nodes = _scaled(QuantizedDivide(op.clamp()), op)
    op.expect_modest_factor(lambda: quotient_factor(nodes[0]), bits=0)
    return nodes


def squared_difference(op: Operation) -> list[Node]:
    def squared(left: Expr, right: Expr) -> Expr:
        difference = arithmetic.subtract(left, right)
        return arithmetic.multiply(difference, difference)

    if op.output.dtype.name not in QUANTIZED:
        return plain(squared, op)
    nodes = _scaled(QuantizedSquaredDifference(), op, SIGNED)
    op.expect_modest_factor(lambda: square_factor(nodes[0]), bits=8)
    return nodes


def prelu(op: Operation) -> list[Node]:
    source, slopes = op.input(0), op.input(1)
    alike = ([name] * 3 for name in (*FLOAT, *BYTES))
    op.expect_types([source, slopes], *alike, ("int16", "int8", "int16"))
    op.expect_broadcast(source, slopes)
    node = op.node(Prelu(), source, slopes)
    op.expect_modest_factor(lambda: product_factor(node), 8 * source.dtype.itemsize + 8)
    op.expect_modest_ratio()
    return [node]


RULES = {
    "ADD": Rule(
        add,
        NUMBERS,
        "It broadcasts, as all arithmetic does. Plain integers wrap. "
        "As in Micro, int32 ignores a fused activation.",
    ),
    "ADD_N": Rule(
        add_many,
        (*FLOAT, *INT8_ONLY, *INTEGERS),
        "Int8 inputs share one scale, and as in Micro their zero point is taken off once more.",
    ),
    "ATAN2": Rule(partial(plain, partial(libm, "atan2"), types=FLOAT), FLOAT),
    "DIV": Rule(
        divide, NUMBERS, "Over zero, a plain integer gives 0 and a quantized one saturates."
    ),
    "FLOOR_DIV": Rule(partial(plain, arithmetic.floor_divide), UNSCALED),
    "FLOOR_MOD": Rule(partial(plain, arithmetic.modulo), UNSCALED),
    "MAXIMUM": Rule(partial(_stored, Maximum()), NUMBERS, "It compares stored values."),
    "MINIMUM": Rule(partial(_stored, Minimum()), NUMBERS, "It compares stored values."),
    "MUL": Rule(multiply, NUMBERS),
    "POW": Rule(partial(plain, arithmetic.power), UNSCALED),
    "PRELU": Rule(prelu, (*FLOAT, *QUANTIZED), "Int16 takes int8 slopes."),
    "SQUARED_DIFFERENCE": Rule(squared_difference, (*FLOAT, *SIGNED, *INTEGERS)),
    "SUB": Rule(partial(add, subtracts=True), NUMBERS),
}
