"""Import rules for the functions of one value."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from snugnet.graph.graph import Node
from snugnet.graph.operator import Operator
from snugnet.graph.structure import as_shape
from snugnet.importers.refusals import MalformedError, NotSupportedError
from snugnet.importers.tflite.operation import (
    BYTES,
    FLOAT,
    INT8_ONLY,
    INTEGERS,
    QUANTIZED,
    SIGNED,
    UNSCALED,
    Operation,
    Rule,
)
from snugnet.ir import Expr, libm
from snugnet.ir.expr import select
from snugnet.ops import arithmetic
from snugnet.ops.activation import Clamp
from snugnet.ops.curves import Curve, HardSwish, LeakyRelu, Logistic, Tanh
from snugnet.ops.extremes import Relu
from snugnet.ops.magnitudes import InverseRoot, QuantizedAbsolute, Root, root_factor
from snugnet.ops.sampled import sampled

Unary = Callable[[Expr], Expr]


def _checked(op: Operation, quantized: Sequence[str]) -> None:
    op.expect_one_type(op.input(0), quantized=quantized)
    op.expect_output_shape(op.input(0).shape)


def scaled(operator: Operator, op: Operation, quantized: Sequence[str] = QUANTIZED) -> list[Node]:
    """For an operator whose quantized form scales its input to the output."""
    _checked(op, quantized)
    op.expect_modest_ratio()
    return [op.node(operator, op.input(0))]


def of_floats(function: Unary, op: Operation, quantized: Sequence[str] = ()) -> list[Node]:
    """On quantized values it becomes a table."""
    _checked(op, quantized)
    source = op.input(0)
    operator = op.formula(function) if source.is_float else sampled(function, source, op.output)
    return [op.node(operator, source)]


def of_numbers(function: Unary, op: Operation) -> list[Node]:
    """For floats, and integers that have no scale."""
    if op.is_quantized:
        raise NotSupportedError("quantized values are not supported")
    op.expect_stored_type(op.input(0), types=(*FLOAT, *SIGNED, *INTEGERS))
    op.expect_output_shape(op.input(0).shape)
    return [op.node(op.formula(function), op.input(0))]


def absolute(op: Operation) -> list[Node]:
    if op.is_quantized:
        return scaled(QuantizedAbsolute(), op, SIGNED)
    return of_numbers(arithmetic.absolute, op)


def root(op: Operation) -> list[Node]:
    _checked(op, SIGNED)
    return [op.node(Root(), op.input(0))]


def inverse_root(op: Operation) -> list[Node]:
    _checked(op, SIGNED)
    op.expect_modest_factor(lambda: root_factor(op.input(0), op.output), bits=0)
    return [op.node(InverseRoot(), op.input(0))]


def elu(op: Operation) -> list[Node]:
    def curve(x: Expr) -> Expr:
        # TensorFlow Lite Micro fills its table by the less exact formula.
        return select(x < 0, libm("expm1", x) if op.output.is_float else libm("exp", x) - 1, x)

    return of_floats(curve, op, INT8_ONLY)


def gelu(op: Operation) -> list[Node]:
    is_approximate = bool(op.options.get("Approximate"))
    return of_floats(partial(arithmetic.gelu, is_approximate=is_approximate), op, QUANTIZED)


def relu6(op: Operation) -> list[Node]:
    (node,), source = scaled(Relu(Clamp(0, 6)), op), op.input(0)
    if source.dtype.name not in SIGNED or source.is_coded_like(op.output):
        return [node]
    # Unlike its RELU, TensorFlow Lite Micro's RELU6 does not rescale.
    unscaled = replace(op.output, quantization=source.quantization)
    return as_shape(replace(node, output=unscaled), op.output)


def leaky_relu(op: Operation) -> list[Node]:
    slope = op.options.get("Alpha", 0.0)
    if not math.isfinite(slope) or abs(slope) > 2**8:
        raise MalformedError(f"its slope of {slope} is out of range")
    return scaled(LeakyRelu(slope), op)


def bounded(curve: Curve, int8: tuple[int, int], op: Operation) -> list[Node]:
    source = op.input(0)
    if source.dtype.name == "uint8":
        return of_floats(curve.of_float, op, QUANTIZED)

    _checked(op, SIGNED)
    op.expect_output_coding(int8=int8, int16=(2**15, 0))
    if source.dtype.name == "int16" and source.scale > 2:
        raise MalformedError(f"its input's scale of {source.scale} is out of range")
    return [op.node(curve, source)]


def _library(name: str, quantized: Sequence[str] = (), note: str = "") -> Rule:
    convert = partial(of_floats, partial(libm, name), quantized=quantized)
    return Rule(convert, (*FLOAT, *quantized), note)


_TABLE = "On 8 bits, a table of 256 bytes."
_ALL = (*FLOAT, *QUANTIZED)

RULES = {
    "ABS": Rule(absolute, (*FLOAT, *SIGNED, *INTEGERS)),
    "CEIL": _library("ceil"),
    "COS": _library("cos"),
    "ELU": Rule(elu, (*FLOAT, *INT8_ONLY), _TABLE),
    "EXP": _library("exp", SIGNED, _TABLE),
    "FLOOR": _library("floor"),
    "GELU": Rule(gelu, _ALL, "Exact or approximate."),
    "HARD_SWISH": Rule(partial(scaled, HardSwish(), quantized=BYTES), (*FLOAT, *BYTES), _TABLE),
    "LEAKY_RELU": Rule(leaky_relu, _ALL, _TABLE),
    "LOG": _library("log", SIGNED, _TABLE),
    "LOGISTIC": Rule(partial(bounded, Logistic(), (256, -128)), _ALL, _TABLE),
    "NEG": Rule(partial(of_numbers, arithmetic.negate), UNSCALED),
    "RELU": Rule(partial(scaled, Relu(Clamp(0))), _ALL),
    "RELU6": Rule(relu6, _ALL, "As in Micro, int8 and int16 results keep the input's scale."),
    "RELU_0_TO_1": Rule(partial(scaled, Relu(Clamp(0, 1))), _ALL),
    "RELU_N1_TO_1": Rule(partial(scaled, Relu(Clamp(-1, 1))), _ALL),
    "ROUND": _library("nearbyint", note="Halves go to the even neighbour."),
    "RSQRT": Rule(
        inverse_root, (*FLOAT, *SIGNED), "A quantized value under zero gives the greatest result."
    ),
    "SIGN": Rule(partial(of_numbers, arithmetic.sign), UNSCALED),
    "SIN": _library("sin"),
    "SQRT": Rule(root, (*FLOAT, *SIGNED), "As in LiteRT, quantized results are rounded down."),
    "SQUARE": Rule(partial(of_floats, lambda x: x * x), FLOAT),
    "TANH": Rule(partial(bounded, Tanh(), (128, 0)), _ALL, _TABLE),
}
