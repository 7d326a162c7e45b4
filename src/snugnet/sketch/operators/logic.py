"""Comparisons, choices and bit operations. Their inputs broadcast."""

from collections.abc import Callable
from functools import partial
from typing import Protocol, Unpack

import numpy as np

from snugnet.graph.tensor import ElementType, Tensor
from snugnet.ir import Expr
from snugnet.ir.expr import binary, select
from snugnet.ops.elementwise import arithmetic
from snugnet.ops.elementwise.compare import QuantizedComparison
from snugnet.ops.elementwise.formula import Formula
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
        inputs = (g.operands if symbol in ("==", "!=") else g.numbers)(left, right)
        if is_quantized(inputs[0]):
            return g.add(QuantizedComparison(symbol), *inputs)
        return g.add(Formula("compare", partial(binary, symbol)), *inputs, like=_BOOL)

    return operator


def where(
    g: SketchBuilder,
    condition: Operand,
    if_true: Operand,
    if_false: Operand,
    **result: Unpack[ResultScale],
) -> Tensor:
    """Two numbers give int32 if both are integers, and otherwise float32."""
    mask = own_literal(condition) if is_literal(condition) else g.value(condition)
    if mask.dtype.kind != "b":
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
