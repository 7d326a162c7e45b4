"""Import rules that go to and from quantized integers."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from snugnet.importers.onnx.lookahead import byte_coding
from snugnet.importers.onnx.moves import remapped, requantized
from snugnet.importers.onnx.operation import Imported, Operation, Rule
from snugnet.importers.onnx.types import FLOAT, INT8
from snugnet.importers.onnx.value import Value
from snugnet.ir import Expr
from snugnet.ir.expr import as_expr, maximum, minimum, select
from snugnet.ir.intrinsics import saturate
from snugnet.ir.types import DType
from snugnet.ops import arithmetic
from snugnet.ops.formula import Formula


def _zero_point(op: Operation, dtype: np.dtype[Any]) -> Value:
    return op.optional_input(2) or Value.constant(np.zeros(op.input(1).shape, dtype))


def _spread(op: Operation, parameter: Value) -> Value:
    """A scale or a zero point, shaped to broadcast against the input."""
    if parameter.count == 1:
        return op.net.reshaped(parameter, ())
    source, axis = op.input(), op.axis(op.attributes.get("axis", 1))
    if block := op.attributes.get("block_size"):
        return remapped(
            op.net, parameter, {axis: [at // block for at in range(source.shape[axis])]}
        )
    return op.net.reshaped(parameter, (source.shape[axis], *[1] * (source.rank - axis - 1)))


def _quantized(x: Expr, scale: Expr | float, zero_point: Expr | int, dtype: DType) -> Expr:
    # Clamping comes first, and catches NaN: C cannot convert a float that is out of range.
    low, high = dtype.limits
    reach = float(high - low)
    steps = x.cast("float32") / scale
    whole = arithmetic.round_half_even(select(steps > -reach, minimum(steps, reach), -reach))
    return saturate(whole + as_expr(zero_point).cast("int32"), dtype)


def quantize(op: Operation) -> Value:
    source, net, zero_point = op.input(), op.net, _zero_point(op, op.dtype)
    net.tensor((), op.dtype)
    if (coding := byte_coding(op.input(1), zero_point)) is None:
        operands = [source, _spread(op, op.input(1)), _spread(op, zero_point)]
        return net.formula(
            "quantize", partial(_quantized, dtype=DType.of(op.dtype)), operands, op.dtype
        )

    result = requantized(net, source, coding) if source.is_coded else None
    if result is None:
        scale, stored_zero = coding.scale, coding.zero_point
        convert = Formula("quantize", lambda x: _quantized(x, scale, stored_zero, DType.of(INT8)))
        result = net.elementwise(convert, [net.plain(source)], FLOAT, coding)
    return replace(result, dtype=op.dtype)


def dequantize(op: Operation) -> Value:
    source, net = op.input(), op.net
    scale, zero_point = _spread(op, op.input(1)), _spread(op, _zero_point(op, source.dtype))

    if source.data is not None and scale.data is not None and zero_point.data is not None:
        steps = np.broadcast_to(scale.data.astype(FLOAT), source.shape)
        whole = (source.data.astype(float) - zero_point.data.astype(float)).astype(FLOAT)
        is_whole = "float" not in source.dtype.name
        with np.errstate(all="ignore"):
            return Value.constant(whole * steps, source.name, steps if is_whole else None)

    if (coding := byte_coding(scale, zero_point)) is not None:
        stored = (
            source.stored if source.stored.dtype == INT8 else net.with_other_sign(source.stored)
        )
        return Value(net.recoded(stored, coding), source.axes, FLOAT)

    def real(x: Expr, scale: Expr, zero_point: Expr) -> Expr:
        return (
            arithmetic.subtract(x.cast("int32"), zero_point.cast("int32")).cast("float32") * scale
        )

    return net.formula("dequantize", real, [source, scale, zero_point], FLOAT)


def dynamic_quantize(op: Operation) -> Imported:
    source = op.net.plain(op.input())
    low, high = (op.call(name, source, keepdims=0) for name in ("ReduceMin", "ReduceMax"))

    def scale_of(low: Expr, high: Expr) -> Expr:
        span = maximum(high, 0) - minimum(low, 0)
        return select(span > 0, span / 255, 1)

    scale = op.net.formula("scale", scale_of, [low, high], FLOAT)
    zero_point = op.call("QuantizeLinear", op.call("Neg", low), scale)
    return [op.call("QuantizeLinear", source, scale, zero_point), scale, zero_point]


RULES = {
    "DequantizeLinear": Rule(dequantize, takes_constants=True),
    "DynamicQuantizeLinear": Rule(dynamic_quantize),
    "QuantizeLinear": Rule(quantize, "To integers of 8 or 16 bits"),
}
