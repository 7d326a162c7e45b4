"""How a filter's accumulators start, grow and are requantized, in floats and in integers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.operator import Element
from snugnet.graph.tensor import Tensor
from snugnet.ir import Builder, Expr
from snugnet.ir.expr import Operand, as_expr, const, maximum, minimum
from snugnet.ir.types import FLOAT32, INT32, INT64, UINT32, DType
from snugnet.numerics.activation import Clamp
from snugnet.numerics.filter import Filter
from snugnet.numerics.fixed_point import (
    INT32_MAX,
    rescale,
    rescale_once,
    rescale_short,
    rescale_wide,
)
from snugnet.numerics.integer_filter import IntegerFilter, Rounding, channel_bias, scalings_of
from snugnet.numerics.stored_weights import StoredWeights, store_weights

Finish = Callable[[Expr, Expr], Expr]
"""From an accumulator and its channel to the output element."""

Rescale = Callable[[Expr, Expr, Expr], Expr]
"""From an int32 accumulator, a multiplier and a shift to the steps of the result."""


Arrange = Callable[[NDArray[Any]], NDArray[Any]]
"""From the weights as a filter has them to those that a kernel stores."""

_WIDEST_SUM = 2**47
"""An accumulator this large, times a 16-bit multiplier, still fits an int64."""


@dataclass(frozen=True)
class Arithmetic:
    weights: StoredWeights
    initial: Element
    product: Callable[[Expr, Expr], Expr]
    """From an input and a stored weight to the term that is added to the accumulator."""
    finish: Finish


def arithmetic_of(b: Builder, layer: Filter, arrange: Arrange = np.asarray) -> Arithmetic:
    """Declare the filter's constants, with the weights as they are stored."""
    if layer.result.is_float:
        return _in_floats(b, layer, arrange)
    return (_in_wide_integers if layer.has_wide_sums else _in_integers)(b, layer, arrange)


def _in_floats(b: Builder, layer: Filter, arrange: Arrange) -> Arithmetic:
    """The weights may be floats, or integers with scales."""
    weights = layer.weights
    assert weights.data is not None
    stored = store_weights(b, arrange(weights.data), layer.has_packed_weights, layer.block_scales)

    def product(x: Expr, weight: Expr) -> Expr:
        steps = weight.cast(INT32) - weights.zero_point if weights.zero_point else weight
        return x * steps.cast(FLOAT32)

    return Arithmetic(stored, lambda channel: const(0.0), product, float_finisher(b, layer))


def float_finisher(b: Builder, layer: Filter) -> Finish:
    """For a float accumulator without the bias, and without the scales of integer weights."""
    bias, scales = b.constant("bias", layer.float_bias), None
    if layer.weight_scales is not None:
        scales = b.constant("scales", layer.weight_scales)

    def finish(total: Expr, channel: Expr) -> Expr:
        scaled = total if scales is None else total * scales[channel]
        return layer.clamp.apply(scaled + bias[channel], layer.result)

    return finish


def _in_integers(b: Builder, layer: Filter, arrange: Arrange) -> Arithmetic:
    constants, dtype = layer.integer, _sum_type(layer.integer)
    values = constants.weights.astype(np.int32) + layer.weights.zero_point
    stored = store_weights(b, arrange(values.astype(layer.weights.dtype)), layer.has_packed_weights)
    bias = per_channel(b, "bias", constants.bias.astype(np.int32))

    product, finish = partial(_integer_product, layer, dtype), requantizer(b, layer)
    return Arithmetic(stored, lambda channel: bias(channel).cast(dtype), product, finish)


def requantizer(b: Builder, layer: Filter) -> Finish:
    """For a 32-bit accumulator that includes the bias of `layer.integer`."""
    constants, dtype = layer.integer, _sum_type(layer.integer)
    if (scale := rescale_of(layer)) is None:
        return lambda total, channel: total.cast(INT32)
    multiplier = per_channel(b, "multipliers", constants.multipliers.astype(np.int32))
    shift = per_channel(b, "shifts", constants.shifts.astype(np.int8))

    def finish(total: Expr, channel: Expr) -> Expr:
        scaled = scale(total.cast(INT32), multiplier(channel), shift(channel))
        shifted = scaled.cast(dtype) + as_expr(constants.output_zero_point).cast(dtype)
        return layer.clamp.apply(shifted.cast(INT32), layer.result)

    return finish


def rescale_of(layer: Filter) -> Rescale | None:
    """For an accumulator that fits 32 bits. None if the accumulator is the result."""
    constants = layer.integer
    if not constants.rounds_once:
        return None if constants.rounding is Rounding.NEVER else rescale
    if layer.result.dtype != np.int16:
        return _rescale_word_once
    return rescale_short if constants.shifts.min() >= 2 else _rescale_word_wide


def _rescale_word_once(total: Expr, multiplier: Expr, shift: Expr) -> Expr:
    return rescale_once(total.cast(INT64), multiplier, shift)


def _rescale_word_wide(total: Expr, multiplier: Expr, shift: Expr) -> Expr:
    return rescale_wide(total.cast(INT64), multiplier, shift)


def _in_wide_integers(b: Builder, layer: Filter, arrange: Arrange) -> Arithmetic:
    weights, output = layer.weights, layer.result
    assert weights.data is not None
    stored = store_weights(b, arrange(weights.data), layer.has_packed_weights)
    bias = b.constant("bias", channel_bias(weights, layer.bias))
    multiplier, shift = _scaling_tables(b, layer.source, weights, output)

    def finish(total: Expr, channel: Expr) -> Expr:
        scale = rescale_wide if output.dtype == np.int16 else rescale_once
        scaled = scale(total, multiplier(channel), shift(channel))
        return layer.clamp.apply(scaled + output.zero_point, output)

    product = partial(_integer_product, layer, INT64)
    return Arithmetic(stored, lambda channel: bias[channel], product, finish)


def _integer_product(layer: Filter, dtype: DType, x: Expr, weight: Expr) -> Expr:
    steps = x.cast(INT32) - layer.source.zero_point
    return (steps * (weight.cast(INT32) - layer.weights.zero_point)).cast(dtype)


def factor_reader(b: Builder, tensor: Tensor, dtype: DType) -> Callable[[Expr, Expr], Expr]:
    """From a stored value and its channel to a factor, in the accumulator's type.

    An integer has its zero point subtracted. For a float accumulator it is dequantized.
    """
    if tensor.is_float or tensor.quantization is None:
        return lambda value, channel: value.cast(dtype)
    zero_point = per_channel(b, "zero_points", tensor.quantization.zero_points.astype(np.int32))

    def steps(value: Expr, channel: Expr) -> Expr:
        return value.cast(dtype) - zero_point(channel).cast(dtype)

    if dtype != FLOAT32:
        return steps
    scale = per_channel(b, "scales", tensor.quantization.scales)
    return lambda value, channel: steps(value, channel) * scale(channel)


def sum_finisher(
    b: Builder, source: Tensor, weights: Tensor, clamp: Clamp, output: Tensor
) -> Finish:
    """Finishes a float accumulator, or an unsigned one of 32 or 64 bits whose range is unknown."""
    if output.is_float:
        return lambda total, channel: clamp.apply(total, output)
    if output.quantization is None:
        return lambda total, channel: total.cast(DType.of(output.dtype))
    multiplier, shift = _scaling_tables(b, source, weights, output)

    def finish(total: Expr, channel: Expr) -> Expr:
        scaled = rescale_sum(total, multiplier(channel), shift(channel))
        shifted = scaled.cast(UINT32) + as_expr(output.zero_point).cast(UINT32)
        return clamp.apply(shifted.cast(INT32), output)

    return finish


def rescale_sum(total: Expr, multiplier: Operand, shift: Operand, magnitude: int = 2**63) -> Expr:
    """Requantize an accumulator of 32 or 64 bits, whose absolute value is at most `magnitude`."""
    if total.dtype.bits == 32:
        return rescale(total.cast(INT32), multiplier, shift)
    total = total.cast(INT64)
    if magnitude > _WIDEST_SUM:
        total = minimum(maximum(total, -_WIDEST_SUM), _WIDEST_SUM)
    return rescale_wide(total, multiplier, shift)


def _scaling_tables(
    b: Builder, source: Tensor, weights: Tensor, output: Tensor
) -> tuple[Element, Element]:
    """Each channel's multiplier and shift."""
    scalings = scalings_of(source, weights, output)
    return (
        per_channel(b, "multipliers", np.array([s.multiplier for s in scalings], "i4")),
        per_channel(b, "shifts", np.array([s.shift for s in scalings], "i1")),
    )


def _sum_type(constants: IntegerFilter) -> DType:
    """An accumulator that can overflow must wrap, as it does in TensorFlow Lite Micro."""
    return INT32 if constants.magnitudes.max() <= INT32_MAX else UINT32


def per_channel(b: Builder, name: str, values: NDArray[Any]) -> Element:
    """An int32 or a float32 for each channel: from a table, unless all are equal."""
    if np.all(values == values[0]):
        return lambda channel: as_expr(values[0].item())
    table = b.constant(name, values)
    return lambda channel: table[channel].cast(FLOAT32 if values.dtype.kind == "f" else INT32)
