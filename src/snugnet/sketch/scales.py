"""Scales and zero points: checking them, choosing them, and converting between them."""

import math
from typing import Any, TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray

from snugnet.graph.builder import Like
from snugnet.graph.tensor import ElementType, Quantization, Tensor
from snugnet.numerics.fixed_point import is_modest_factor
from snugnet.sketch import checks
from snugnet.support.errors import InputError, UnsupportedError

QUANTIZED = ("int8", "uint8", "int16")

Range = tuple[float, float]
"""The least and the greatest real number."""


class ResultScale(TypedDict, total=False):
    """What the caller may say of a quantized result."""

    scale: float | None
    zero_point: int | None


def is_quantized(like: Like) -> bool:
    return like.quantization is not None and like.dtype.name in QUANTIZED


def checked(
    dtype: np.dtype[Any], scale: ArrayLike | None, zero_point: object
) -> Quantization | None:
    """Several scales are for the channels of weights."""
    if scale is None:
        if zero_point is not None:
            raise InputError("a zero point needs a scale.")
        return None
    if dtype.name not in QUANTIZED:
        raise InputError(f"only {', '.join(QUANTIZED)} have a scale, and not {dtype}.")

    scales, limits = checks.scales(scale), np.iinfo(dtype)
    low, high = (0, 0) if dtype == np.int16 else (limits.min, limits.max)
    zeros = {0} if zero_point is None else set(checks.integers("zero points", zero_point))
    if len(zeros) != 1:
        raise InputError("all channels must have the same zero point.")
    zero = checks.integer(f"the zero point of {dtype}", zeros.pop(), low, high)
    return Quantization(scales, np.array([zero], np.int64))


def check_keywords(wanted: ResultScale) -> None:
    if unknown := wanted.keys() - ResultScale.__annotations__.keys():
        raise InputError(f"it has no argument {min(unknown)!r}.")


def given_type(dtype: np.dtype[Any], wanted: ResultScale) -> ElementType | None:
    check_keywords(wanted)
    if (quantization := checked(dtype, wanted.get("scale"), wanted.get("zero_point"))) is None:
        return None
    if len(quantization.scales) > 1:
        raise InputError("only constant weights have a scale for each channel.")
    return ElementType(dtype, quantization)


def result_type(source: Like, wanted: ResultScale, reach: Range | None = None) -> ElementType:
    """The type that the caller gave, or else one that covers `reach`, or else the source's."""
    given = given_type(source.dtype, wanted)
    if given and not is_quantized(source):
        raise InputError("its input has no scale, so its result has none. Use `with_scale` first.")
    if given or reach is None or not is_quantized(source):
        return given or ElementType(source.dtype, source.quantization)
    return covering(source.dtype, reach)


def required_type(source: Like, wanted: ResultScale) -> ElementType:
    """For a result whose usual range is far smaller than its possible one."""
    if is_quantized(source) and wanted.get("scale") is None:
        raise InputError("the range of its result depends on the data. Give it a `scale`.")
    return result_type(source, wanted)


def covering(dtype: np.dtype[Any], reach: Range) -> ElementType:
    """The finest scale that holds a range and zero. Int16 is symmetric."""
    low, high, limits = min(reach[0], 0), max(reach[1], 0), np.iinfo(dtype)
    if not high - low <= float(np.finfo(np.float32).max):
        raise InputError(f"no scale covers {low:g} to {high:g}. Give the result a `scale`.")

    is_symmetric = dtype == np.int16
    step = max(-low, high) / limits.max if is_symmetric else (high - low) / 255
    scale = max(step, float(np.finfo(np.float32).tiny)) if step else 1.0
    zero_point = 0 if is_symmetric else limits.min - round(low / scale)
    return ElementType(dtype, Quantization.of(scale, zero_point))


def range_of(tensor: Tensor) -> Range:
    """Of the real numbers that a tensor can hold, or that a constant does hold."""
    if tensor.is_float and tensor.data is not None:
        return float(tensor.data.min()), float(tensor.data.max())
    if not is_quantized(tensor):
        return -math.inf, math.inf
    limits = np.iinfo(tensor.dtype)
    stored = np.array([limits.min, limits.max]) if tensor.data is None else tensor.data
    low, high = (int(end) - tensor.zero_point for end in (stored.min(), stored.max()))
    return low * tensor.scale, high * tensor.scale


def literal_type(reals: NDArray[Any], neighbour: Tensor) -> ElementType:
    """One number is a power of two of steps, so that its scale holds it exactly."""
    if not np.isfinite(reals).all():
        raise InputError(f"a quantized tensor cannot hold {reals[~np.isfinite(reals)][0]}.")
    dtype, low, high = neighbour.dtype, float(reals.min()), float(reals.max())
    if low != high:
        return covering(dtype, (low, high))
    scale = np.float32(abs(low) / 2 ** (8 * dtype.itemsize - 2))
    if scale < np.finfo(np.float32).tiny:
        return ElementType(dtype, neighbour.quantization)
    return ElementType(dtype, Quantization.of(float(scale), 128 * (dtype.kind == "u")))


def check_factor(factor: float, bits: int) -> None:
    """Scaling a number of so many bits to the result must not overflow."""
    if not is_modest_factor(factor, bits):
        raise UnsupportedError("the result's scale is far too small for the input's.")
