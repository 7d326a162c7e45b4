"""Import rules for the operators that work element by element."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import product

import numpy as np

from snugnet.graph.graph import Node
from snugnet.graph.operator import Operator
from snugnet.importers.refusals import MalformedError, NotSupportedError
from snugnet.importers.tflite.operation import (
    INT8_ONLY,
    QUANTIZED,
    SIGNED,
    Imported,
    Operation,
    Rule,
)
from snugnet.ops.activation import Clamp
from snugnet.ops.add import Add, output_factor
from snugnet.ops.curves import Curve, HardSwish, LeakyRelu, Logistic, Tanh
from snugnet.ops.extremes import Maximum, Minimum, Relu
from snugnet.ops.multiply import Multiply, product_factor
from snugnet.ops.prelu import Prelu
from snugnet.ops.quantize import Dequantize, Quantize, Requantize

_TO_INT32 = (("int8", "int32"), ("int16", "int32"))


def binary(operator: Operator, op: Operation, quantized: Sequence[str] = SIGNED) -> list[Node]:
    left, right = op.input(0), op.input(1)
    op.expect_one_type(left, right, quantized=quantized)
    try:
        op.expect_output_shape(np.broadcast_shapes(left.shape, right.shape))
    except ValueError:
        raise MalformedError(f"{[*left.shape]} and {[*right.shape]} do not broadcast") from None
    return [op.node(operator, left, right)]


def add(op: Operation, *, subtracts: bool = False) -> list[Node]:
    nodes = binary(Add(op.clamp(), subtracts), op, QUANTIZED)
    op.expect_modest_factor(lambda: output_factor(nodes[0]), bits=30)
    return nodes


def multiply(op: Operation) -> list[Node]:
    nodes = binary(Multiply(op.clamp()), op)
    op.expect_modest_factor(
        lambda: product_factor(nodes[0]), min(16 * op.output.dtype.itemsize, 30)
    )
    return nodes


def prelu(op: Operation) -> list[Node]:
    nodes = binary(Prelu(), op, INT8_ONLY)
    op.expect_modest_factor(lambda: product_factor(nodes[0]), bits=16)
    op.expect_modest_ratio()
    return nodes


def unary(operator: Operator, op: Operation, quantized: Sequence[str] = SIGNED) -> list[Node]:
    source = op.input(0)
    op.expect_one_type(source, quantized=quantized)
    op.expect_output_shape(source.shape)
    op.expect_modest_ratio()
    return [op.node(operator, source)]


def relu6(op: Operation) -> list[Node]:
    # Unlike its RELU, TensorFlow Lite Micro's RELU6 does not rescale.
    if not op.input(0).is_coded_like(op.output):
        raise NotSupportedError("the input and output must have the same scale and zero point")
    return unary(Relu(Clamp(0, 6)), op)


def leaky_relu(op: Operation) -> list[Node]:
    slope = op.options.get("Alpha", 0.0)
    if not math.isfinite(slope) or abs(slope) > 2**8:
        raise MalformedError(f"its slope of {slope} is out of range")
    return unary(LeakyRelu(slope), op)


def logistic(op: Operation) -> list[Node]:
    return _bounded(Logistic(), op, (256, -128))


def tanh(op: Operation) -> list[Node]:
    return _bounded(Tanh(), op, (128, 0))


def _bounded(curve: Curve, op: Operation, int8: tuple[int, int]) -> list[Node]:
    source = op.input(0)
    op.expect_one_type(source)
    op.expect_output_shape(source.shape)
    op.expect_output_coding(int8=int8, int16=(2**15, 0))
    if source.dtype.name == "int16" and source.scale > 2:
        raise MalformedError(f"its input's scale of {source.scale} is out of range")
    return [op.node(curve, source)]


def quantize(op: Operation) -> list[Node]:
    source = op.input(0)
    op.expect_types([source], *product(("float32", *QUANTIZED), QUANTIZED), *_TO_INT32)
    op.expect_output_shape(source.shape)
    if source.is_float:
        return [op.node(Quantize(), source)]
    op.expect_modest_ratio()
    return [op.node(Requantize(), source)]


def dequantize(op: Operation) -> Imported:
    source = op.input(0)
    if source.dtype.name == "float16" and source.data is not None and op.output.is_float:
        return source.data

    op.expect_types([source], *product(QUANTIZED, ["float32"]))
    op.expect_output_shape(source.shape)
    return [op.node(Dequantize(), source)]


RULES = {
    "ADD": Rule(add),
    "DEQUANTIZE": Rule(dequantize),
    "HARD_SWISH": Rule(partial(unary, HardSwish(), quantized=INT8_ONLY)),
    "LEAKY_RELU": Rule(leaky_relu),
    "LOGISTIC": Rule(logistic),
    "MAXIMUM": Rule(partial(binary, Maximum())),
    "MINIMUM": Rule(partial(binary, Minimum())),
    "MUL": Rule(multiply),
    "PRELU": Rule(prelu),
    "QUANTIZE": Rule(quantize),
    "RELU": Rule(partial(unary, Relu(Clamp(0)))),
    "RELU6": Rule(relu6),
    "SUB": Rule(partial(add, subtracts=True)),
    "TANH": Rule(tanh),
}
