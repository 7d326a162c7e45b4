"""How a filter's sums start, grow and become outputs, in each type. Weights stay as stored."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.operator import Element
from snugnet.graph.tensor import Tensor
from snugnet.ir import Builder, Expr
from snugnet.ir.expr import as_expr, const, maximum, minimum
from snugnet.ir.types import FLOAT32, INT32, INT64, UINT32, DType
from snugnet.ops.activation import Clamp
from snugnet.ops.fixed_point import INT32_MAX, rescale, rescale_once, rescale_wide
from snugnet.ops.integer_filter import IntegerFilter, channel_bias, scalings_of
from snugnet.ops.stored_weights import StoredWeights, store_weights

Finish = Callable[[Expr, Expr], Expr]
"""From a sum and its channel to the output."""

UINT64 = DType.of(np.dtype("uint64"))

_WIDEST_SUM = 2**47
"""Its product with a multiplier of 16 bits still fits 64."""


@dataclass(frozen=True)
class Arithmetic:
    weights: StoredWeights
    initial: Element
    product: Callable[[Expr, Expr], Expr]
    """From an input and a stored weight."""
    finish: Finish


def in_floats(
    b: Builder,
    weights: Tensor,
    bias: NDArray[np.float32],
    clamp: Clamp,
    output: Tensor,
    is_packed: bool = False,
) -> Arithmetic:
    """The weights may be floats, or integers with scales."""
    assert weights.data is not None
    stored = store_weights(b, weights.data, is_packed)
    offsets = b.constant("bias", bias)

    scales = None
    if weights.quantization is not None:
        scales = b.constant("scales", np.resize(weights.quantization.scales, len(bias)))

    def product(x: Expr, weight: Expr) -> Expr:
        steps = weight.cast(INT32) - weights.zero_point if weights.zero_point else weight
        return x * steps.cast(FLOAT32)

    def finish(total: Expr, channel: Expr) -> Expr:
        scaled = total if scales is None else total * scales[channel]
        return clamp.apply(scaled + offsets[channel], output)

    return Arithmetic(stored, lambda channel: const(0.0), product, finish)


def in_integers(
    b: Builder,
    weights: Tensor,
    constants: IntegerFilter,
    clamp: Clamp,
    output: Tensor,
    is_packed: bool = False,
) -> Arithmetic:
    values = constants.weights.astype(np.int32) + weights.zero_point
    stored = store_weights(b, values.astype(weights.dtype), is_packed)
    bias, dtype = _per_channel(b, "bias", constants.bias.astype(np.int32)), _sum_type(constants)

    def product(x: Expr, weight: Expr) -> Expr:
        steps = x.cast(INT32) - constants.input_zero_point
        return (steps * (weight.cast(INT32) - weights.zero_point)).cast(dtype)

    finish = requantizer(b, constants, clamp, output)
    return Arithmetic(stored, lambda channel: bias(channel).cast(dtype), product, finish)


def requantizer(b: Builder, constants: IntegerFilter, clamp: Clamp, output: Tensor) -> Finish:
    multiplier = _per_channel(b, "multipliers", constants.multipliers.astype(np.int32))
    shift = _per_channel(b, "shifts", constants.shifts.astype(np.int8))
    dtype = _sum_type(constants)

    def finish(total: Expr, channel: Expr) -> Expr:
        scaled = rescale(total.cast(INT32), multiplier(channel), shift(channel))
        shifted = scaled.cast(dtype) + as_expr(constants.output_zero_point).cast(dtype)
        return clamp.apply(shifted.cast(INT32), output)

    return finish


def in_wide_integers(
    b: Builder,
    source: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    clamp: Clamp,
    output: Tensor,
    is_packed: bool = False,
) -> Arithmetic:
    assert weights.data is not None
    stored = store_weights(b, weights.data, is_packed)
    offsets = b.constant("bias", channel_bias(weights, bias))
    multiplier, shift = _scaling_tables(b, source, weights, output)

    def product(x: Expr, weight: Expr) -> Expr:
        steps = x.cast(INT32) - source.zero_point
        return (steps * (weight.cast(INT32) - weights.zero_point)).cast(INT64)

    def finish(total: Expr, channel: Expr) -> Expr:
        scale = rescale_wide if output.dtype == np.int16 else partial(rescale_once, b)
        scaled = scale(total, multiplier(channel), shift(channel))
        return clamp.apply(scaled + output.zero_point, output)

    return Arithmetic(stored, lambda channel: offsets[channel], product, finish)


def factor_reader(b: Builder, tensor: Tensor, dtype: DType) -> Callable[[Expr, Expr], Expr]:
    """From a stored value and its channel to a factor in a sum of this type.

    An integer loses its zero point, and for a float sum it is scaled too.
    """
    if tensor.is_float or tensor.quantization is None:
        return lambda value, channel: value.cast(dtype)
    zero_point = _per_channel(b, "zero_points", tensor.quantization.zero_points.astype(np.int32))

    def steps(value: Expr, channel: Expr) -> Expr:
        return value.cast(dtype) - zero_point(channel).cast(dtype)

    if dtype != FLOAT32:
        return steps
    scale = _per_channel(b, "scales", tensor.quantization.scales)
    return lambda value, channel: steps(value, channel) * scale(channel)


def sum_finisher(
    b: Builder, source: Tensor, weights: Tensor, clamp: Clamp, output: Tensor
) -> Finish:
    """For a float sum, or an unsigned one of 32 or 64 bits whose range is not known."""
    if output.is_float:
        return lambda total, channel: clamp.apply(total, output)
    if output.quantization is None:
        return lambda total, channel: total.cast(DType.of(output.dtype))
    multiplier, shift = _scaling_tables(b, source, weights, output)

    def finish(total: Expr, channel: Expr) -> Expr:
        if total.dtype == UINT32:
            scaled = rescale(total.cast(INT32), multiplier(channel), shift(channel))
        else:
            bounded = minimum(maximum(total.cast(INT64), -_WIDEST_SUM), _WIDEST_SUM)
            scaled = rescale_wide(bounded, multiplier(channel), shift(channel))
        shifted = scaled.cast(UINT32) + as_expr(output.zero_point).cast(UINT32)
        return clamp.apply(shifted.cast(INT32), output)

    return finish


def _scaling_tables(
    b: Builder, source: Tensor, weights: Tensor, output: Tensor
) -> tuple[Element, Element]:
    """Each channel's multiplier and shift."""
    scalings = scalings_of(source, weights, output)
    return (
        _per_channel(b, "multipliers", np.array([s.multiplier for s in scalings], "i4")),
        _per_channel(b, "shifts", np.array([s.shift for s in scalings], "i1")),
    )


def _sum_type(constants: IntegerFilter) -> DType:
    """A sum that can overflow must wrap, as it does in TensorFlow Lite Micro."""
    return INT32 if constants.magnitudes.max() <= INT32_MAX else UINT32


def _per_channel(b: Builder, name: str, values: NDArray[Any]) -> Element:
    """An int32 or a float32 for each channel: from a table, unless all are equal."""
    if np.all(values == values[0]):
        return lambda channel: as_expr(values[0].item())
    table = b.constant(name, values)
    return lambda channel: table[channel].cast(FLOAT32 if values.dtype.kind == "f" else INT32)
