"""Comparisons, choices and bit operations. Their inputs broadcast."""

from collections.abc import Callable
from functools import partial
from typing import Protocol, Unpack

import numpy as np

from snugnet.graph.tensor import ElementType, Tensor
from snugnet.ir import Expr
from snugnet.ir.expr import binary, select
from snugnet.ir.types import INT32
from snugnet.ops.elementwise import arithmetic
from snugnet.ops.elementwise.compare import QuantizedComparison
from snugnet.ops.elementwise.formula import Formula
from snugnet.ops.elementwise.quantize import dequantized
from snugnet.sketch import checks
from snugnet.sketch.builder import FLOAT, SketchBuilder, is_literal, own_literal
from snugnet.sketch.operators.arithmetic import on_one_scale
from snugnet.sketch.scales import ResultScale, is_quantized
from snugnet.sketch.tensors import Operand, SketchTensor
from snugnet.support.errors import InputError, UnsupportedError

_BOOL = ElementType(np.dtype(bool))


class OfTwoValues(Protocol):
    def __call__(self, g: SketchBuilder, left: Operand, right: Operand) -> Tensor: ...


def comparison(symbol: str) -> OfTwoValues:
    def operator(g: SketchBuilder, left: Operand, right: Operand) -> Tensor:
        """Quantized values are compared as the real numbers that they stand for."""
        x, y = (g.operands if symbol in ("==", "!=") else g.numbers)(left, right)
        if not is_quantized(x):
            return g.add(Formula("compare", partial(binary, symbol)), x, y, like=_BOOL)
        if not (is_literal(left) or is_literal(right)):
            return g.add(QuantizedComparison(symbol), x, y)

        def compare(*sides: Expr) -> Expr:
            return binary(symbol, *(v if v.dtype == INT32 else v.cast(INT32) * 2 for v in sides))

        if is_literal(left):
            x = _in_half_steps(g.unrounded(x), y)
        else:
            y = _in_half_steps(g.unrounded(y), x)
        return g.add(Formula("compare", compare), x, y, like=_BOOL)

    return operator


def _in_half_steps(reals: Tensor, like: Tensor) -> Tensor:
    """Twice the stored value that dequantizes to each number, or the odd number between two."""
    assert reals.data is not None
    limits = np.iinfo(like.dtype)
    levels = dequantized(np.arange(limits.min, limits.max + 1), like)
    places = levels.searchsorted(reals.data, "left") + levels.searchsorted(reals.data, "right")
    return Tensor.constant(reals.name, np.asarray(places - 1 + 2 * limits.min, np.int32))


def where(
    g: SketchBuilder,
    condition: Operand,
    if_true: Operand,
    if_false: Operand,
    **result: Unpack[ResultScale],
) -> Tensor:
    """Two numbers give int32 if both are integers, and otherwise float32."""
    checks.no_truth_value(condition)
    if (mask := g.value_or_literal(condition)).dtype.kind != "b":
        raise InputError(f"the condition must be bool, not {mask.dtype}.")

    if is_literal(if_true) and is_literal(if_false):
        dtype = np.result_type(own_literal(if_true).dtype, own_literal(if_false).dtype)
        narrow = FLOAT if dtype == np.float64 else dtype
        sides = [own_literal(if_true, narrow), own_literal(if_false, narrow)]
    else:
        sides = g.operands(if_true, if_false)
    first, second = on_one_scale(g, sides, result)
    return g.add(Formula("select", select), mask, first, second, like=first)


def bitwise(symbol: str) -> OfTwoValues:
    def operator(g: SketchBuilder, left: Operand, right: Operand) -> Tensor:
        """On bool, it is the logical operator."""
        checks.no_truth_value(left, right)
        return _of_bits(g, partial(binary, symbol), g.operands(left, right))

    return operator


def shift(function: Callable[[Expr, Expr], Expr]) -> OfTwoValues:
    def operator(g: SketchBuilder, left: Operand, right: Operand) -> Tensor:
        """An amount that is negative, or the type's width or more, shifts every bit out."""
        return _of_bits(g, function, g.numbers(left, right))

    return operator


left_shift, right_shift = shift(arithmetic.shift_left), shift(arithmetic.shift_right)


def invert(g: SketchBuilder, x: SketchTensor) -> Tensor:
    return _of_bits(g, Expr.__invert__, g.operands(x))


def _of_bits(g: SketchBuilder, function: Callable[..., Expr], inputs: list[Tensor]) -> Tensor:
    if inputs[0].is_float or is_quantized(inputs[0]):
        raise UnsupportedError("it takes integers with no scale. Cast them first.")
    return g.add(Formula(g.origin.name, function), *inputs)
