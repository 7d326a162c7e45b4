"""Import rules for the functions of one value."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from snugnet.graph.operator import Operator
from snugnet.graph.tensor import Tensor
from snugnet.importers.refusals import MalformedError, NotSupportedError
from snugnet.importers.tflite.operation import Rule, TfliteOp
from snugnet.importers.tflite.requantizing import needs_requantizing
from snugnet.importers.tflite.tensorflow_attributes import under_both_names
from snugnet.importers.tflite.types import (
    BYTES,
    FLOAT,
    INT8_ONLY,
    INTEGERS,
    REALS,
    SIGNED,
    UNSCALED,
)
from snugnet.ir import Expr, libm
from snugnet.ir.expr import select
from snugnet.numerics import float_curves
from snugnet.numerics.activation import Clamp
from snugnet.ops.elementwise import arithmetic
from snugnet.ops.elementwise.abs_sqrt import InverseRoot, QuantizedAbsolute, Root, root_factor
from snugnet.ops.elementwise.activations import Curve, HardSwish, LeakyRelu, Logistic, Tanh
from snugnet.ops.elementwise.lookup_tables import sampled
from snugnet.ops.elementwise.min_max import Relu

Unary = Callable[[Expr], Expr]

_COARSEST_FIXED_POINT_SCALE = 4
"""From here on, Micro's int8 logistic and tanh take one step, or even none, for infinity."""


def scaled(operator: Operator, op: TfliteOp) -> Tensor:
    """For an operator whose quantized form scales its input to the output."""
    source = op.input(0)
    op.expect_one_type(source)
    op.expect_modest_ratio(source, 8 * source.dtype.itemsize)
    return op.add(operator, source)


def of_floats(function: Unary, op: TfliteOp) -> Tensor:
    """On quantized values, the function becomes a table."""
    source = op.input(0)
    op.expect_one_type(source)
    operator = op.formula(function) if source.is_float else sampled(function, source, op.output)
    return op.add(operator, source)


def of_numbers(function: Unary, op: TfliteOp) -> Tensor:
    """For floats, and integers that have no scale."""
    if op.is_quantized:
        raise NotSupportedError("quantized values are not supported")
    op.expect_stored_type(op.input(0), types=(*FLOAT, *SIGNED, *INTEGERS))
    return op.add(op.formula(function), op.input(0))


def absolute(op: TfliteOp) -> Tensor:
    if op.is_quantized:
        return scaled(QuantizedAbsolute(), op)
    return of_numbers(arithmetic.absolute, op)


def root(op: TfliteOp) -> Tensor:
    op.expect_one_type(op.input(0))
    return op.add(Root(), op.input(0))


def inverse_root(op: TfliteOp) -> Tensor:
    op.expect_one_type(op.input(0))
    op.expect_modest_factor(lambda: root_factor(op.input(0), op.output), bits=0)
    return op.add(InverseRoot(), op.input(0))


def elu(op: TfliteOp) -> Tensor:
    def curve(x: Expr) -> Expr:
        # TensorFlow Lite Micro fills its table by the less exact formula.
        return select(x < 0, libm("exp", x) - 1, x)

    return of_floats(partial(arithmetic.elu, alpha=1) if op.output.is_float else curve, op)


def gelu(op: TfliteOp) -> Tensor:
    is_approximate = bool(op.options.get("Approximate"))
    if op.output.dtype.name == "int16":
        op.depart("LiteRT rounds a few entries of its table the other way")
    return of_floats(float_curves.tanh_gelu if is_approximate else float_curves.gelu, op)


def relu6(op: TfliteOp) -> Tensor:
    source, relu = op.input(0), Relu(Clamp(0, 6))
    op.expect_one_type(source)
    op.expect_modest_ratio(source, 8 * source.dtype.itemsize)
    if source.dtype.name not in SIGNED or source.is_coded_like(op.output):
        return op.add(relu, source)
    if needs_requantizing(source, op.output):
        op.depart("Micro keeps the input's scale")
        return op.add(relu, source)

    # Micro does not requantize, which between scales this close is only another way to round.
    return op.net.view(op.net.add(relu, source), replace(op.output, shape=source.shape))


def leaky_relu(op: TfliteOp) -> Tensor:
    slope = op.options.get("Alpha", 0.0)
    if not math.isfinite(slope) or abs(slope) > 2**8:
        raise MalformedError(f"its slope of {slope} is out of range")
    return scaled(LeakyRelu(slope), op)


def bounded(curve: Curve, int8: tuple[int, int], op: TfliteOp) -> Tensor:
    source = op.input(0)
    if source.dtype.name == "uint8":
        return of_floats(curve.of_float, op)

    op.expect_one_type(op.input(0))
    op.expect_output_range(int8=int8, int16=(2**15, 0))
    if source.dtype.name == "int16" and source.scale > 2:
        raise NotSupportedError(f"its input's scale of {source.scale:g} is over 2")
    if source.dtype.name == "int8" and source.scale >= _COARSEST_FIXED_POINT_SCALE:
        op.depart("Micro saturates too early on an input this coarse")
        return of_floats(curve.of_float, op)
    return op.add(curve, source)


def _library(name: str, quantized: Sequence[str] = (), note: str = "") -> Rule:
    return Rule(partial(of_floats, partial(libm, name)), (*FLOAT, *quantized), note)


_OF_THE_LIBRARY = ("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cosh", "Sinh", "Tan")
_OF_TENSORFLOW: dict[str, Unary] = {
    **{name: partial(libm, name.lower()) for name in _OF_THE_LIBRARY},
    "Erf": float_curves.erf,
    "Softsign": lambda x: x / (libm("fabs", x) + 1),
}

_TABLE = "On 8 bits, a table of 256 bytes."

RULES = {
    "ABS": Rule(absolute, (*FLOAT, *SIGNED, *INTEGERS)),
    "CEIL": _library("ceil"),
    "COS": _library("cos"),
    "ELU": Rule(elu, (*FLOAT, *INT8_ONLY), _TABLE),
    "EXP": Rule(partial(of_floats, float_curves.exp), (*FLOAT, *SIGNED), _TABLE),
    "FLOOR": _library("floor"),
    "GELU": Rule(gelu, REALS, "Exact or approximate."),
    "HARD_SWISH": Rule(partial(scaled, HardSwish()), (*FLOAT, *BYTES), _TABLE),
    "LEAKY_RELU": Rule(leaky_relu, REALS, _TABLE),
    "LOG": _library("log", SIGNED, _TABLE),
    "LOGISTIC": Rule(partial(bounded, Logistic(), (256, -128)), REALS, _TABLE),
    "NEG": Rule(partial(of_numbers, arithmetic.negate), UNSCALED),
    "RELU": Rule(partial(scaled, Relu(Clamp(0))), REALS),
    "RELU6": Rule(relu6, REALS),
    "RELU_0_TO_1": Rule(partial(scaled, Relu(Clamp(0, 1))), REALS),
    "RELU_N1_TO_1": Rule(partial(scaled, Relu(Clamp(-1, 1))), REALS),
    "ROUND": _library("nearbyint", note="Halves go to the even neighbour."),
    "RSQRT": Rule(
        inverse_root, (*FLOAT, *SIGNED), "A quantized value under zero gives the greatest result."
    ),
    "SIGN": Rule(partial(of_numbers, arithmetic.sign), UNSCALED),
    "SIN": _library("sin"),
    "SQRT": Rule(root, (*FLOAT, *SIGNED), "Quantized results are rounded down, as in LiteRT."),
    "SQUARE": Rule(partial(of_floats, lambda x: x * x), FLOAT),
    "TANH": Rule(partial(bounded, Tanh(), (128, 0)), REALS, _TABLE),
    **{
        name: Rule(partial(of_floats, function), FLOAT, "TensorFlow's own.")
        for name, function in under_both_names(_OF_TENSORFLOW).items()
    },
}
