"""How a filter's sums start, grow and become outputs, in each type. Weights stay as stored."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.operator import Element
from snugnet.graph.tensor import Tensor
from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import as_expr, const, maximum, minimum
from snugnet.ir.types import FLOAT32, INT32, INT64, UINT32, DType
from snugnet.ops.activation import Clamp
from snugnet.ops.fixed_point import INT32_MAX, rescale, rescale_once, rescale_wide
from snugnet.ops.integer_filter import IntegerFilter, channel_bias, channel_scalings

Finish = Callable[[Expr, Expr], Expr]
"""From a sum and its channel to the output."""

UINT64 = DType.of(np.dtype("uint64"))

_HALF_FRACTION_BITS = 10
_WIDEST_SUM = 2**47
"""Its product with a multiplier of 16 bits still fits 64."""


@dataclass(frozen=True)
class Arithmetic:
    weights: Buffer
    initial: Element
    product: Callable[[Expr, Expr], Expr]
    """From an input and a stored weight."""
    finish: Finish


def in_floats(
    b: Builder, weights: Tensor, bias: NDArray[np.float32], clamp: Clamp, output: Tensor
) -> Arithmetic:
    """The weights may be float32, float16, or int8 with scales."""
    assert weights.data is not None
    is_half = weights.dtype == np.float16
    stored = b.constant("weights", weights.data.view(np.uint16) if is_half else weights.data)
    decode = _half_decoder(b) if is_half else lambda weight: weight.cast(FLOAT32)
    offsets = b.constant("bias", bias)

    scales = None
    if weights.quantization is not None:
        scales = b.constant("scales", np.resize(weights.quantization.scales, len(bias)))

    def finish(total: Expr, channel: Expr) -> Expr:
        scaled = total if scales is None else total * scales[channel]
        return clamp.apply(scaled + offsets[channel], output)

    return Arithmetic(stored, lambda channel: const(0.0), lambda x, w: x * decode(w), finish)


def _half_decoder(b: Builder) -> Element:
    """C99 has no float16. A table gives the step for each sign and exponent."""
    exponents = np.maximum(np.arange(32), 1) - 15 - _HALF_FRACTION_BITS
    steps = b.constant("steps", np.outer([1, -1], 2.0**exponents).astype(np.float32).ravel())
    one = 1 << _HALF_FRACTION_BITS

    def decode(half: Expr) -> Expr:
        bits = b.bind("bits", half.cast(INT32))
        significand = (bits & (one - 1)) | minimum(bits & (31 * one), one)
        return significand.cast(FLOAT32) * steps[bits >> _HALF_FRACTION_BITS]

    return decode


def in_integers(
    b: Builder, weights: Tensor, constants: IntegerFilter, clamp: Clamp, output: Tensor
) -> Arithmetic:
    values = constants.weights.astype(np.int32) + weights.zero_point
    stored = b.constant("weights", values.astype(weights.dtype))
    bias, dtype = per_channel(b, "bias", constants.bias.astype(np.int32)), _sum_type(constants)

    def product(x: Expr, weight: Expr) -> Expr:
        steps = x.cast(INT32) - constants.input_zero_point
        return (steps * (weight.cast(INT32) - weights.zero_point)).cast(dtype)

    finish = requantizer(b, constants, clamp, output)
    return Arithmetic(stored, lambda channel: bias(channel).cast(dtype), product, finish)


def requantizer(b: Builder, constants: IntegerFilter, clamp: Clamp, output: Tensor) -> Finish:
    multiplier = per_channel(b, "multipliers", constants.multipliers.astype(np.int32))
    shift = per_channel(b, "shifts", constants.shifts.astype(np.int8))
    dtype = _sum_type(constants)

    def finish(total: Expr, channel: Expr) -> Expr:
        scaled = rescale(total.cast(INT32), multiplier(channel), shift(channel))
        shifted = scaled.cast(dtype) + as_expr(constants.output_zero_point).cast(dtype)
        return clamp.apply(shifted.cast(INT32), output)

    return finish


def in_wide_integers(
    b: Builder, source: Tensor, weights: Tensor, bias: Tensor | None, clamp: Clamp, output: Tensor
) -> Arithmetic:
    assert weights.data is not None
    stored, offsets = (
        b.constant("weights", weights.data),
        b.constant("bias", channel_bias(weights, bias)),
    )
    multiplier, shift = _scaling_tables(b, source, weights, output)

    def product(x: Expr, weight: Expr) -> Expr:
        steps = x.cast(INT32) - source.zero_point
        return (steps * (weight.cast(INT32) - weights.zero_point)).cast(INT64)

    def finish(total: Expr, channel: Expr) -> Expr:
        scale = rescale_wide if output.dtype == np.int16 else partial(rescale_once, b)
        scaled = scale(total, multiplier(channel), shift(channel))
        return clamp.apply(scaled + output.zero_point, output)

    return Arithmetic(stored, lambda channel: offsets[channel], product, finish)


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
    scalings = channel_scalings(source, weights, output)
    return (
        per_channel(b, "multipliers", np.array([s.multiplier for s in scalings], "i4")),
        per_channel(b, "shifts", np.array([s.shift for s in scalings], "i1")),
    )


def _sum_type(constants: IntegerFilter) -> DType:
    """A sum that can overflow must wrap, as it does in TensorFlow Lite Micro."""
    return INT32 if constants.magnitudes.max() <= INT32_MAX else UINT32


def per_channel(b: Builder, name: str, values: NDArray[Any]) -> Element:
    """An int32 for each channel: from a table, unless all are equal."""
    if np.all(values == values[0]):
        return lambda channel: as_expr(int(values[0]))
    table = b.constant(name, values)
    return lambda channel: table[channel].cast(INT32)
