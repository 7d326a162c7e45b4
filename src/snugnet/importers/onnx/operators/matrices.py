"""Import rules for products of matrices."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from snugnet.graph.tensor import Quantization, Tensor
from snugnet.importers.onnx.lookahead import addition_ahead, coding_ahead
from snugnet.importers.onnx.network import Network
from snugnet.importers.onnx.operation import Operation, Rule
from snugnet.importers.onnx.types import FLOAT, INT8
from snugnet.importers.onnx.value import Value
from snugnet.importers.onnx.weights import constant_filter
from snugnet.importers.refusals import MalformedError
from snugnet.ops.matmul import MatrixProduct


def _swapped(value: Value) -> Value:
    return value.transposed((*range(value.rank - 2), value.rank - 1, value.rank - 2))


def _is_weights(value: Value) -> bool:
    return value.data is not None and value.is_float and math.prod(value.shape[:-2]) == 1


def _dense(
    net: Network, source: Value, weights: Value, bias: Value | None, coding: Quantization | None
) -> Value:
    depth, channels = weights.shape[-2:]
    by_channel = net.reshaped(_swapped(weights), (channels, 1, 1, depth))
    found = constant_filter(net, source, by_channel, bias, coding)

    axes = source.with_last(source.rank - 1)
    stored = net.arranged(found.source, axes)
    pixels = stored.shape[:-1] if source.rank == 4 else (1, stored.count // depth, 1)
    output = found.output(net, (*pixels, channels))
    net.add(found.operator, [net.view(stored, (*pixels, depth))], output)
    return Value(net.view(output, (*stored.shape[:-1], channels)), axes, FLOAT)


def _is_bias(value: Value, channels: int, rank: int) -> bool:
    fits = value.count == 1 or value.count == value.shape[-1] == channels
    return value.data is not None and value.rank <= rank and fits


def as_matrices(net: Network, left: Value, right: Value) -> tuple[Value, Value]:
    """Both with the result's axes, a vector being a row on the left and a column on the right."""
    shapes = [(1, *left.shape)[-max(left.rank, 2) :], (*right.shape, 1)[: max(right.rank, 2)]]
    if shapes[0][-1] != shapes[1][-2]:
        raise MalformedError("its matrices do not fit each other")
    rank = max(map(len, shapes))
    left, right = (
        net.reshaped(value, (*[1] * (rank - len(shape)), *shape))
        for value, shape in zip((left, right), shapes, strict=True)
    )
    return left, right


def product(
    net: Network,
    left: Value,
    right: Value,
    dtype: np.dtype[Any],
    coding: Quantization | None = None,
) -> Tensor:
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    output = net.tensor((*batch, left.shape[-2], right.shape[-1]), dtype, coding)
    return net.add(MatrixProduct(), [net.arranged(left), net.arranged(right)], output)


def matrix_product(op: Operation) -> Value:
    net, coding = op.net, op.coding
    left, right = as_matrices(net, op.input(), op.input(1))

    if _is_weights(right):
        # Exporters quantize a dense layer only after the addition of its bias.
        name, bias = op.node.output[0], None
        added = addition_ahead(op.scope, name) if left.is_coded and op.input(1).rank > 1 else None
        if added and _is_bias(added.constant, right.shape[-1], len(op.shape)):
            op.scope.aliases[added.result] = name
            bias, coding = added.constant, coding_ahead(op.scope, added.result)
        result = _dense(net, left, right, bias, coding)
    elif _is_weights(left):
        result = _swapped(_dense(net, _swapped(right), _swapped(left), None, coding))
    elif (
        coding
        and (one := left.coded())
        and (other := right.coded())
        and _is_modest(one, other, coding)
    ):
        result = replace(Value.of(product(net, one, other, INT8, coding)), dtype=FLOAT)
    else:
        result = Value.of(product(net, net.plain(left), net.plain(right), op.dtype))
    return net.reshaped(result, op.shape)


def _is_modest(left: Value, right: Value, coding: Quantization) -> bool:
    """Whether the largest sum still fits 32 bits when it is scaled."""
    factor = left.stored.scale * right.stored.scale / coding.scale
    return left.shape[-1] * 255**2 * max(2 * factor, 1) < 2**31


def general_product(op: Operation) -> Value:
    left, right, bias = op.input(), op.input(1), op.optional_input(2)
    left = _swapped(left) if op.attributes["transA"] else left
    right = _swapped(right) if op.attributes["transB"] else right
    alpha, beta = op.attributes["alpha"], op.attributes["beta"]
    if bias is not None and beta != 1:
        bias = op.call("Mul", bias, np.array(beta).astype(op.dtype)) if beta else None

    has_plain_bias = bias is None or _is_bias(bias, right.shape[-1], 2)
    if _is_weights(right) and alpha == 1 and has_plain_bias:
        return _dense(op.net, *as_matrices(op.net, left, right), bias, op.coding)

    result = op.call("MatMul", left, right)
    if alpha != 1:
        result = op.call("Mul", result, np.array(alpha).astype(op.dtype))
    return result if bias is None else op.call("Add", result, bias)


RULES = {
    "Gemm": Rule(general_product),
    "MatMul": Rule(matrix_product, "With constant weights, a dense layer"),
}
