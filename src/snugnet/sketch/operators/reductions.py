"""Operators that combine values along axes, with NumPy's `axis` and `keepdims`."""

import math
from collections.abc import Sequence
from typing import Unpack

import numpy as np

from snugnet.graph.builder import Like
from snugnet.graph.tensor import ElementType, Tensor
from snugnet.ir.expr import maximum, minimum
from snugnet.ops.compose.indexing import cumulate, top_elements
from snugnet.ops.elementwise import arithmetic
from snugnet.ops.movement.transpose import Transpose
from snugnet.ops.reduction.cumulative import Cumulate
from snugnet.ops.reduction.log_sum_exp import LogSumExp
from snugnet.ops.reduction.reduce import (
    Largest,
    Mean,
    PlainFold,
    PositionOfExtreme,
    Reduction,
    Sum,
)
from snugnet.sketch import checks, scales
from snugnet.sketch.builder import SketchBuilder
from snugnet.sketch.checks import Axes
from snugnet.sketch.scales import QUANTIZED, ResultScale, is_quantized, range_of, result_type
from snugnet.sketch.tensors import SketchTensor
from snugnet.support.errors import InputError, UnsupportedError


def total(
    g: SketchBuilder,
    x: SketchTensor,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    **result: Unpack[ResultScale],
) -> Tensor:
    """Bool, and integers of under 32 bits with no scale, give int32, or int64 if that is needed."""
    axes = _axes(source := g.value(x), axis)
    terms, (low, high) = math.prod(source.shape[each] for each in axes), range_of(source)
    if not (source.is_float or is_quantized(source)):
        result_type(source, result)
        fold = PlainFold(axes, arithmetic.add, 0)
        return _reduced(g, fold, source, keepdims, _widened(source, terms))

    like = result_type(source, result, (terms * low, terms * high))
    return _scaled(g, Sum(axes), x, keepdims, like)


def mean(
    g: SketchBuilder,
    x: SketchTensor,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    **result: Unpack[ResultScale],
) -> Tensor:
    source = g.value(x)
    return _scaled(g, Mean(_axes(source, axis)), x, keepdims, result_type(source, result))


def _scaled(g: SketchBuilder, operator: Sum, x: SketchTensor, keepdims: bool, like: Like) -> Tensor:
    if is_quantized(source := g.reals(x)[0]):
        scales.check_factor(source.scale / g.tensor((), like).scale, 8 * source.dtype.itemsize)
    return _reduced(g, operator, source, keepdims, like)


def prod(g: SketchBuilder, x: SketchTensor, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    operator = PlainFold(_axes(source := _unscaled(g, x), axis), arithmetic.multiply, 1)
    return _reduced(g, operator, source, keepdims, _widened(source))


def largest(
    g: SketchBuilder, x: SketchTensor, axis: Axes = None, *, keepdims: bool = False
) -> Tensor:
    """Of floats, it starts at the least finite float32, and skips NaN."""
    axes = _axes(source := g.numbers(x)[0], axis)
    takes_vectors = source.is_float or source.dtype.name in QUANTIZED
    operator = Largest(axes) if takes_vectors else PlainFold(axes, maximum, source.lowest)
    return _reduced(g, operator, source, keepdims)


def smallest(
    g: SketchBuilder, x: SketchTensor, axis: Axes = None, *, keepdims: bool = False
) -> Tensor:
    axes = _axes(source := g.numbers(x)[0], axis)
    _, greatest = arithmetic.extremes(source.dtype)
    return _reduced(g, PlainFold(axes, minimum, greatest), source, keepdims)


def every(
    g: SketchBuilder, x: SketchTensor, axis: Axes = None, *, keepdims: bool = False
) -> Tensor:
    source = _truths(g, x)
    return _reduced(g, PlainFold(_axes(source, axis), arithmetic.least, True), source, keepdims)


def some(g: SketchBuilder, x: SketchTensor, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    source = _truths(g, x)
    return _reduced(g, PlainFold(_axes(source, axis), arithmetic.greatest, False), source, keepdims)


def logsumexp(
    g: SketchBuilder, x: SketchTensor, axis: Axes = None, *, keepdims: bool = False
) -> Tensor:
    (source,) = g.floats(x)
    return _reduced(g, LogSumExp(_axes(source, axis)), source, keepdims)


def argmax(
    g: SketchBuilder, x: SketchTensor, axis: int | None = None, *, keepdims: bool = False
) -> Tensor:
    """An int32. Of equal values the first counts, and with no axis all elements are one line."""
    return _position(g, x, axis, keepdims, is_largest=True)


def argmin(
    g: SketchBuilder, x: SketchTensor, axis: int | None = None, *, keepdims: bool = False
) -> Tensor:
    return _position(g, x, axis, keepdims, is_largest=False)


def _position(
    g: SketchBuilder, x: SketchTensor, axis: int | None, keepdims: bool, *, is_largest: bool
) -> Tensor:
    rank = len((source := g.numbers(x)[0]).shape)
    if axis is None:
        source = g.reshape(source, (source.count,))
    along = checks.axis(0 if axis is None else axis, len(source.shape))
    result = _reduced(g, PositionOfExtreme(frozenset([along]), is_largest), source, keepdims)
    return g.reshape(result, (1,) * rank) if keepdims and axis is None else result


def top_k(
    g: SketchBuilder, x: SketchTensor, k: int, axis: int = -1, *, largest: bool = True
) -> Sequence[Tensor]:
    """The values and their int32 positions. The best comes first, and of equal ones the first."""
    order = list(range(len((source := g.numbers(x)[0]).shape)))
    along = checks.axis(axis, len(order))
    order[along], order[-1] = order[-1], order[along]

    swap, count = Transpose(tuple(order)), checks.integer("k", k, 1, source.shape[along])
    results = top_elements(g, g.add(swap, source), count, checks.flag("largest", largest))
    return [g.add(swap, result) for result in results]


def cumsum(
    g: SketchBuilder, x: SketchTensor, axis: int, *, exclusive: bool = False, reverse: bool = False
) -> Tensor:
    """An exclusive sum leaves out the value at its own position."""
    along = checks.axis(axis, len((source := _unscaled(g, x)).shape))
    flags = checks.flag("exclusive", exclusive), checks.flag("reverse", reverse)
    operator = Cumulate(lambda so_far, v: arithmetic.add(so_far, v.cast(so_far.dtype)), 0, *flags)
    return cumulate(g, operator, source, along, _widened(source, source.shape[along]))


def _reduced(
    g: SketchBuilder, operator: Reduction, source: Tensor, keepdims: bool, like: Like | None = None
) -> Tensor:
    result = g.add(operator, source, like=like)
    if checks.flag("keepdims", keepdims):
        return result
    return g.reshape(
        result, [n for axis, n in enumerate(result.shape) if axis not in operator.axes]
    )


def _axes(source: Tensor, given: Axes) -> frozenset[int]:
    if not (axes := frozenset(checks.axes(given, len(source.shape)))):
        raise InputError("it has no axis to reduce.")
    return axes


def _widened(source: Tensor, terms: int = 1) -> ElementType:
    """For narrow integers, a type that holds any sum of so many."""
    if source.is_float or source.dtype.itemsize >= 4:
        return ElementType(source.dtype)
    _, greatest = arithmetic.extremes(source.dtype)
    return ElementType(np.dtype(np.int32 if terms * (greatest + 1) <= 2**31 else np.int64))


def _unscaled(g: SketchBuilder, x: SketchTensor) -> Tensor:
    if is_quantized(source := g.value(x)):
        raise UnsupportedError("it takes no quantized tensor. Dequantize it first.")
    return source


def _truths(g: SketchBuilder, x: SketchTensor) -> Tensor:
    if (source := g.value(x)).dtype.kind != "b":
        raise UnsupportedError(f"it takes bool, not {source.dtype}. Compare it first.")
    return source
