"""Import rules for the QOperator form. Most are a float operator between two quantizations."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto

from snugnet.importers.onnx.lookahead import byte_coding
from snugnet.importers.onnx.operation import Operation, Rule
from snugnet.importers.onnx.operators.filters import correlated
from snugnet.importers.onnx.operators.matrices import as_matrices, product
from snugnet.importers.onnx.types import INT32
from snugnet.importers.onnx.value import Value, channels_last, coding_of
from snugnet.importers.onnx.windows import windows_of
from snugnet.importers.refusals import MalformedError

_CONTRIB = "com.microsoft::"


def _real(op: Operation, first: int, axis: int = 1) -> Value:
    """The input at a position, by the scale and the zero point after it."""
    value, scale, zero_point = op.input(first), op.input(first + 1), op.optional_input(first + 2)
    return op.call("DequantizeLinear", value, scale, zero_point, axis=axis)


def _between(
    op: Operation, name: str, operands: Sequence[Value | None], result: int, **attributes: Any
) -> Value:
    """Apply a float operator, and quantize by the scale and zero point at the position `result`."""
    first = op.input(2 if name == "Concat" else 0)
    scale = op.input(result)
    zero_point = op.optional_input(result + 1) or Value.constant(np.zeros((), first.dtype))
    real = op.call(name, *operands, coding=byte_coding(scale, zero_point), **attributes)
    return op.call("QuantizeLinear", real, scale, zero_point)


def _bias(op: Operation, position: int, factor: float = 1) -> Value | None:
    """It is in steps of the input's scale times the weights'."""
    if (bias := op.optional_input(position)) is None:
        return None
    scale = op.call("Mul", op.call("Mul", op.input(1), op.input(4)), np.float32(factor))
    return op.call("Mul", op.call("Cast", bias, to=TensorProto.FLOAT), scale)


def convolution(op: Operation) -> Value:
    operands = [_real(op, 0), _real(op, 3, axis=0), _bias(op, 8)]
    return _between(op, "Conv", operands, 6, **op.attributes)


def matrix_product(op: Operation) -> Value:
    return _between(op, "MatMul", [_real(op, 0, axis=-2), _real(op, 3, axis=-1)], 6)


def general_product(op: Operation) -> Value:
    weights = _real(op, 3, axis=0 if op.attributes.get("transB") else 1)
    operands = [_real(op, 0), weights, _bias(op, 6, op.attributes.get("alpha", 1))]
    if op.optional_input(7) is None:
        return op.call("Gemm", *operands, **op.attributes)
    return _between(op, "Gemm", operands, 7, **op.attributes)


def of_two(name: str, op: Operation) -> Value:
    return _between(op, name, [_real(op, 0), _real(op, 3)], 6)


def of_one(name: str, op: Operation) -> Value:
    attributes, source = dict(op.attributes), _real(op, 0)
    if not attributes.pop("channels_last", 0):
        return _between(op, name, [source], 3, **attributes)
    first = (0, source.rank - 1, *range(1, source.rank - 1))
    result = _between(op, name, [source.transposed(first)], 3, **attributes)
    return result.transposed(channels_last(source.rank))


def softmax(op: Operation) -> Value:
    source, axis = _real(op, 0), op.axis(op.attributes.get("axis", -1))
    if op.attributes.get("opset", 13) < 13:
        source = op.net.reshaped(source, (*source.shape[:axis], math.prod(source.shape[axis:])))
    return op.net.reshaped(_between(op, "Softmax", [source], 3, axis=axis), op.input().shape)


def concatenate(op: Operation) -> Value:
    parts = [_real(op, first) for first in range(2, len(op.items), 3)]
    return _between(op, "Concat", parts, 0, **op.attributes)


def _centred(op: Operation, position: int, axis: int) -> Value:
    """An integer input less its zero point. `axis` is the one that a vector of those runs along."""
    value, zero_point = op.net.plain(op.input(position)), op.optional_input(position + 2)
    if zero_point is None:
        return value
    if zero_point.data is not None and np.ptp(zero_point.data.astype(INT32)) == 0:
        coding = coding_of(1, zero_point.data.flat[0])
        return value.holding(op.net.recoded(value.stored, coding))

    if zero_point.rank == 1 and value.rank > 1:
        zero_point = op.net.reshaped(zero_point, (zero_point.count, *[1] * (-1 - axis)))
    wide = (op.call("Cast", part, to=TensorProto.INT16) for part in (value, zero_point))
    return op.call("Sub", *wide)


def integer_convolution(op: Operation) -> Value:
    source, weights = _centred(op, 0, -1), _centred(op, 1, -op.input(1).rank)
    if source.shape[1] != weights.shape[1] * op.attributes["group"]:
        raise MalformedError(f"its weights do not fit {source.shape[1]} input channels")
    return correlated(op, source, weights, None, windows_of(op, weights.shape[2:]))


def integer_product(op: Operation) -> Value:
    left, right = as_matrices(op.net, _centred(op, 0, -2), _centred(op, 1, -1))
    return op.net.reshaped(Value.of(product(op.net, left, right, INT32)), op.shape)


def _as_standard(name: str, op: Operation) -> Value:
    return op.call(name, *op.inputs, **op.attributes)


_POOLS_AND_CURVES = ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid")

RULES = {
    "ConvInteger": Rule(integer_convolution),
    "MatMulInteger": Rule(integer_product),
    "QLinearConv": Rule(convolution),
    "QLinearMatMul": Rule(matrix_product),
    **{f"{_CONTRIB}QLinear{name}": Rule(partial(of_one, name)) for name in _POOLS_AND_CURVES},
    **{f"{_CONTRIB}QLinear{name}": Rule(partial(of_two, name)) for name in ("Add", "Mul")},
    **{
        f"{_CONTRIB}{name}": Rule(partial(_as_standard, name))
        for name in ("DequantizeLinear", "Gelu", "QuantizeLinear")
    },
    f"{_CONTRIB}QGemm": Rule(general_product),
    f"{_CONTRIB}QLinearConcat": Rule(concatenate),
    f"{_CONTRIB}QLinearSoftmax": Rule(softmax),
}
