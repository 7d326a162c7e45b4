"""Import rules for functions of several values, which broadcast."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.operator import Operator
from snugnet.importers.onnx.network import Network
from snugnet.importers.onnx.operation import OnnxOp, OnnxRule
from snugnet.importers.onnx.operators.gelu import spelled_out_gelu
from snugnet.importers.onnx.types import FLOAT, INT8
from snugnet.importers.onnx.value import Value
from snugnet.ir import Expr, libm
from snugnet.ir.expr import binary, select
from snugnet.ops.elementwise import arithmetic
from snugnet.ops.elementwise.add import Add
from snugnet.ops.elementwise.affine import Affine
from snugnet.ops.elementwise.multiply import Multiply
from snugnet.ops.elementwise.prelu import Prelu

_COMPARISONS = {
    "Equal": "==",
    "Greater": ">",
    "GreaterOrEqual": ">=",
    "Less": "<",
    "LessOrEqual": "<=",
}
_OF_BITS = {"And": "&", "Or": "|", "Xor": "^"}
_WIDEST_RATIO = 2**12
"""Between the scales of a quantized result and its inputs, for the fixed-point arithmetic."""
_WIDEST_INT16_PRODUCT = 2**-4
"""Such a product loses its two lowest bits, which must be a small part of the result's step."""


def affine(
    net: Network, source: Value, factors: NDArray[Any] | None, offsets: NDArray[Any] | None
) -> Value | None:
    """`source * factors + offsets`, if the constants vary only along the last stored axis."""
    terms, operands = [], []
    for array in (factors, offsets):
        if array is None or array.ndim > source.rank or not np.isfinite(array).all():
            return None
        shape = (*[1] * (source.rank - array.ndim), *array.shape)
        if array.size > 1 and not array.size == shape[source.axes[-1]] == source.stored.shape[-1]:
            return None
        terms.append(array.astype(FLOAT).item() if array.size == 1 else None)
        operands += [] if array.size == 1 else [Value.constant(array.astype(FLOAT))]
    operator = Affine(terms[0], terms[1])
    return net.elementwise(operator, [net.plain(source), *operands], FLOAT) if source.rank else None


def _with_constant(op: OnnxOp) -> Value | None:
    """In this form a bias or a scale can fold into the convolution before it."""
    left, right = op.present_inputs
    source, other = (right, left) if left.data is not None else (left, right)
    if other.data is None:
        return None

    one, zero = np.ones(()), np.zeros(())
    match op.node.op_type:
        case "Mul":
            return affine(op.net, source, other.data, zero)
        case "Sub":
            signs = (one, -other.data) if source is left else (-one, other.data)
            return affine(op.net, source, *signs)
    return affine(op.net, source, one, other.data)


def _in_integers(op: OnnxOp, operator: Operator) -> Value | None:
    if (result := op.quantized) is None or (coding := result.quantization) is None:
        return None
    left, right = (value.coded(result.dtype) for value in op.present_inputs)
    if left is None or right is None:
        return None

    scales, is_product = (left.stored.scale, right.stored.scale), isinstance(operator, Multiply)
    scale = math.prod(scales) if is_product else max(scales)
    widest = _WIDEST_INT16_PRODUCT if is_product and result.dtype != INT8 else _WIDEST_RATIO
    if scale / coding.scale >= widest:
        return None
    return op.net.elementwise(operator, [left, right], FLOAT, coding, result.dtype)


def arithmetic_rule(operator: Operator, of_integers: Callable[..., Expr], op: OnnxOp) -> Value:
    if op.dtype != FLOAT:
        return op.formula(of_integers)
    return (
        _in_integers(op, operator)
        or _with_constant(op)
        or op.net.elementwise(operator, list(map(op.net.plain, op.present_inputs)), FLOAT)
    )


def of_any_number(name: str, op: OnnxOp) -> Value:
    return reduce(partial(op.call, name), op.present_inputs)


def mean(op: OnnxOp) -> Value:
    return op.call("Div", of_any_number("Add", op), np.float32(len(op.items)))


def extreme(function: Callable[[Expr, Expr], Expr], op: OnnxOp) -> Value:
    if len(op.items) == 2:
        return op.formula(function)
    return of_any_number(op.node.op_type, op)


def power(op: OnnxOp) -> Value:
    base, exponent = op.present_inputs
    if base.is_float and exponent.data is not None and exponent.rank <= base.rank:
        number = exponent.data.item() if exponent.count == 1 else None
        if number in (1, 2, 3):
            factors = int(number)
            return op.net.formula(
                "power", lambda x: reduce(operator.mul, [x] * factors), [base], FLOAT
            )
    return op.formula(arithmetic.power)


def modulo(op: OnnxOp) -> Value:
    if op.attributes["fmod"]:
        return op.formula(arithmetic.remainder)
    if op.dtype != FLOAT:
        return op.formula(arithmetic.modulo)
    return op.formula(lambda a, b: libm("copysign", arithmetic.modulo(a, b), b))


def bit_shift(op: OnnxOp) -> Value:
    is_left = op.attributes["direction"] == "LEFT"
    return op.formula(arithmetic.shift_left if is_left else arithmetic.shift_right)


def _prelu(x: Expr, slope: Expr) -> Expr:
    return x if x.dtype.kind == "uint" else select(x < 0, arithmetic.multiply(x, slope), x)


def prelu(op: OnnxOp) -> Value:
    source, slopes = (value.coded() for value in op.present_inputs)
    if source and slopes and (coding := op.coding):
        ratio = source.stored.scale / coding.scale
        if max(ratio, ratio * slopes.stored.scale) < _WIDEST_RATIO:
            return op.net.elementwise(Prelu(), [source, slopes], FLOAT, coding)
    return op.formula(_prelu)


def _of(function: Callable[..., Expr]) -> OnnxRule:
    return OnnxRule(lambda op: op.formula(function))


def multiply(op: OnnxOp) -> Value:
    return spelled_out_gelu(op) or arithmetic_rule(Multiply(), arithmetic.multiply, op)


RULES = {
    **{name: _of(partial(binary, symbol)) for name, symbol in (_COMPARISONS | _OF_BITS).items()},
    **{f"Bitwise{name}": _of(partial(binary, symbol)) for name, symbol in _OF_BITS.items()},
    "Add": OnnxRule(partial(arithmetic_rule, Add(), arithmetic.add)),
    "BitShift": OnnxRule(bit_shift),
    "Div": OnnxRule(
        lambda op: op.formula(arithmetic.divide), "An integer divided by zero gives zero"
    ),
    "Max": OnnxRule(partial(extreme, arithmetic.greatest)),
    "Mean": OnnxRule(mean),
    "Min": OnnxRule(partial(extreme, arithmetic.least)),
    "Mod": OnnxRule(modulo),
    "Mul": OnnxRule(multiply),
    "Pow": OnnxRule(power),
    "PRelu": OnnxRule(prelu),
    "Sub": OnnxRule(partial(arithmetic_rule, Add(subtracts=True), arithmetic.subtract)),
    "Sum": OnnxRule(partial(of_any_number, "Add")),
    "Where": _of(select),
}
