"""Arithmetic on two inputs, which broadcast as in NumPy."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import product, starmap
from numbers import Real
from typing import Unpack

import numpy as np

from snugnet.graph.builder import GraphBuilder
from snugnet.graph.graph import Node
from snugnet.graph.operator import Operator
from snugnet.graph.tensor import ElementType, Tensor
from snugnet.ir import Expr, libm
from snugnet.numerics.fixed_point import is_modest_factor
from snugnet.ops.elementwise import arithmetic
from snugnet.ops.elementwise.add import Add, output_factor
from snugnet.ops.elementwise.affine import Affine
from snugnet.ops.elementwise.divide import QuantizedDivide, quotient_factor
from snugnet.ops.elementwise.formula import Formula
from snugnet.ops.elementwise.min_max import MAXIMUM, MINIMUM, Extreme
from snugnet.ops.elementwise.multiply import Multiply, product_factor
from snugnet.sketch import scales
from snugnet.sketch.builder import FLOAT, SketchBuilder, is_literal
from snugnet.sketch.operators.curves import curve
from snugnet.sketch.scales import Range, ResultScale, is_quantized, range_of, result_type
from snugnet.sketch.tensors import Operand
from snugnet.support.errors import UnsupportedError

Binary = Callable[[Expr, Expr], Expr]


def add(g: SketchBuilder, left: Operand, right: Operand, **result: Unpack[ResultScale]) -> Tensor:
    x, y = g.numbers(*_tensor_first(left, right))
    like = result_type(x, result, _reach(g, operator.add, x, y))
    if _are_channel_terms(x, y, left, right):
        return _affine(g, x, offsets=y)
    return _real_or_plain(g, Add(), output_factor, 30, arithmetic.add, (x, y), like)


def sub(g: SketchBuilder, left: Operand, right: Operand, **result: Unpack[ResultScale]) -> Tensor:
    x, y = g.numbers(left, right)
    like = result_type(x, result, _reach(g, operator.sub, x, y))
    if y.data is not None and _are_channel_terms(x, y, right):
        return _affine(g, x, offsets=replace(y, data=np.asarray(-y.data)))
    return _real_or_plain(g, Add(True), output_factor, 30, arithmetic.subtract, (x, y), like)


def mul(g: SketchBuilder, left: Operand, right: Operand, **result: Unpack[ResultScale]) -> Tensor:
    x, y = g.numbers(*_tensor_first(left, right))
    like = result_type(x, result, _reach(g, operator.mul, x, y))
    if _are_channel_terms(x, y, left, right):
        return _affine(g, x, factors=y)
    bits = min(16 * x.dtype.itemsize, 30)
    return _real_or_plain(g, Multiply(), product_factor, bits, arithmetic.multiply, (x, y), like)


def div(g: SketchBuilder, left: Operand, right: Operand, **result: Unpack[ResultScale]) -> Tensor:
    """True division. Integers with no scale take `floor_div`."""
    x, y = g.reals(left, right)
    if x.is_float:
        return g.add(Formula("divide", arithmetic.divide), x, y, like=result_type(x, result))
    if is_literal(right) and np.all(divisors := np.asarray(right, float)):
        return mul(g, left, 1 / divisors, **result)

    low, high = range_of(g.unrounded(y))
    if low <= 0 <= high:
        like = scales.required_type(x, result)
    else:
        like = result_type(x, result, _reach(g, operator.truediv, x, y))
    return _real_or_plain(g, QuantizedDivide(), quotient_factor, 0, arithmetic.divide, (x, y), like)


def floor_div(g: SketchBuilder, left: Operand, right: Operand) -> Tensor:
    """An integer over zero gives zero."""
    return _unscaled(g, "floor_divide", arithmetic.floor_divide, left, right)


def mod(g: SketchBuilder, left: Operand, right: Operand) -> Tensor:
    """The result has the sign of `right`, as in Python."""
    return _unscaled(g, "modulo", arithmetic.modulo, left, right)


def power(g: SketchBuilder, left: Operand, right: Operand, **result: Unpack[ResultScale]) -> Tensor:
    """A quantized base needs a number as its exponent."""
    base, _ = g.numbers(left, right)
    if isinstance(right, Real) and (base.is_float or is_quantized(base)):
        exponent = float(right)

        def raised(x: Expr) -> Expr:
            return x * x if exponent == 2 else libm("pow", x, exponent)

        return curve(g, "power", raised, left, result)
    result_type(base, result)
    return _unscaled(g, "power", arithmetic.power, left, right)


def atan2(g: SketchBuilder, y: Operand, x: Operand) -> Tensor:
    return g.add(Formula("angle", partial(libm, "atan2")), *g.floats(y, x))


def minimum(
    g: SketchBuilder, left: Operand, right: Operand, **result: Unpack[ResultScale]
) -> Tensor:
    return _extreme(g, MINIMUM, arithmetic.least, min, g.numbers(left, right), result)


def maximum(
    g: SketchBuilder, left: Operand, right: Operand, **result: Unpack[ResultScale]
) -> Tensor:
    return _extreme(g, MAXIMUM, arithmetic.greatest, max, g.numbers(left, right), result)


def _extreme(
    g: SketchBuilder,
    of_integers: Extreme,
    of_floats: Binary,
    pick: Callable[[float, float], float],
    inputs: Sequence[Tensor],
    result: ResultScale,
) -> Tensor:
    """Saturating keeps the order of values, so the inputs may take the result's scale first."""
    parts = on_one_scale(g, inputs, result, _reach(g, pick, *inputs))
    return g.add(Formula(of_integers.name, of_floats) if parts[0].is_float else of_integers, *parts)


def on_one_scale(
    g: SketchBuilder, parts: Sequence[Tensor], result: ResultScale, reach: Range | None = None
) -> list[Tensor]:
    """For an operator that picks among stored values. A part's own scale is kept if it suffices."""
    lows, highs = zip(*(range_of(g.unrounded(part)) for part in parts), strict=True)
    low, high = reach or (min(lows), max(highs))
    like = result_type(parts[0], result, (low, high))
    if not is_quantized(like):
        return list(parts)

    def suffices(part: Tensor) -> bool:
        least, greatest = range_of(replace(part, data=None))
        return least - part.scale / 2 <= low and high <= greatest + part.scale / 2

    computed = [part for part in parts if part.data is None] or parts
    if result.get("scale") is None and (fitting := list(filter(suffices, computed))):
        like = ElementType(like.dtype, min(fitting, key=lambda part: part.scale).quantization)
    return [g.recoded(part, like) for part in parts]


def _real_or_plain(
    g: SketchBuilder,
    of_reals: Operator,
    factor: Callable[[Node], float],
    bits: int,
    of_integers: Binary,
    inputs: Sequence[Tensor],
    like: ElementType,
) -> Tensor:
    """`factor` requantizes a result of so many bits.

    Floats serve where that would overflow, or where an array has no scale that is fine enough.
    """
    if like.dtype.kind == "f":
        return g.add(of_reals, *inputs)
    formula = Formula(of_reals.name, of_integers)
    if not is_quantized(like):
        return g.add(formula, *inputs)

    scratch = GraphBuilder(g.origin)
    scratch.add(of_reals, *inputs, like=like)
    (trial,) = scratch.nodes
    is_precise = _rounding_error(g, of_integers, *inputs) <= trial.output.scale / 2
    if is_precise and is_modest_factor(factor(trial), bits):
        return g.add(of_reals, *inputs, like=like)
    return g.recoded(g.add(formula, *map(g.as_floats, inputs)), like)


def _rounding_error(g: SketchBuilder, function: Binary, x: Tensor, y: Tensor) -> float:
    """A bound on what quantizing a literal changes in a result. A factor's literal is `y`."""
    error = g.rounding_of(x) + g.rounding_of(y)
    if function is arithmetic.multiply:
        return error * max(map(abs, range_of(x)))
    return math.inf if error and function is arithmetic.divide else error


def _unscaled(g: SketchBuilder, name: str, function: Binary, *given: Operand) -> Tensor:
    if is_quantized((inputs := g.numbers(*given))[0]):
        raise UnsupportedError("it takes no quantized tensors. Dequantize them first.")
    return g.add(Formula(name, function), *inputs)


def _reach(g: SketchBuilder, function: Callable[[float, float], float], *inputs: Tensor) -> Range:
    """For a function whose extremes lie at those of its inputs."""
    corners = list(starmap(function, product(*(range_of(g.unrounded(x)) for x in inputs))))
    return min(corners), max(corners)


def _tensor_first(left: Operand, right: Operand) -> tuple[Operand, Operand]:
    return (right, left) if is_literal(left) and not is_literal(right) else (left, right)


def _are_channel_terms(x: Tensor, terms: Tensor, *given: Operand) -> bool:
    """Whether a literal is one float32, or has one for each channel."""
    if terms.data is None or terms.dtype != FLOAT or not any(map(is_literal, given)):
        return False
    return terms.shape in ((), x.shape[-1:]) and bool(np.isfinite(terms.data).all())


def _affine(
    g: SketchBuilder, x: Tensor, factors: Tensor | None = None, offsets: Tensor | None = None
) -> Tensor:
    """In this form, the terms can fold into the convolution before them."""
    terms = factors or offsets
    assert terms is not None and terms.data is not None
    number, operands = (terms.data.item(), []) if terms.count == 1 else (None, [terms])
    return g.add(Affine(number, 0) if factors else Affine(1, number), x, *operands)
