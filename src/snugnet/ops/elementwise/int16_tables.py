"""Curves on int16, which TensorFlow Lite Micro interpolates linearly in tables.

Each entry is moved by half of the chord's error in the middle of the next segment.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import maximum, minimum
from snugnet.ir.intrinsics import look_up
from snugnet.ir.types import INT16, INT32
from snugnet.numerics.fixed_point import rounded

_LOGISTIC_ENTRIES, _LOGISTIC_ENTRIES_PER_UNIT = 256, 24
SEGMENTS, _SEGMENT_BITS = 512, 7


def centred_logistic(b: Builder, x: Expr, scale: float, is_tanh: bool) -> Expr:
    """The logistic less a half, with 25 fraction bits, or tanh with 23, of int16 values.

    Under zero, it is one less than the mirror image.
    """
    fraction_bits, last = 8 if is_tanh else 9, _LOGISTIC_ENTRIES - 1
    factor, shift = _logistic_scaling(scale, (1, 2) if is_tanh else (1,))
    x = b.bind("argument", (x.cast(INT32) * factor + ((1 << shift) >> 1)) >> shift)
    sign = b.bind("sign", x >> 31)
    size = b.bind("size", (x ^ sign) - sign)

    entry = size >> fraction_bits
    if ((2**15 * factor >> shift) + 1) >> fraction_bits > last:
        entry = minimum(entry, last)
    lines = b.constant("logistic", _logistic_lines(beyond=0xFFFF if is_tanh else 0xFFFE))
    line = b.bind("line", look_up(lines, entry))
    return (((line >> 16) << fraction_bits) + size * (line & 0xFFFF)) ^ sign


def _logistic_scaling(scale: float, powers_of_two: tuple[int, ...]) -> tuple[int, int]:
    """A factor and a shift to units of 1/12288. Scales near these multiples of 2**-12 are them."""
    factor = scale * 2**12
    factor = 3 * next((p for p in powers_of_two if 2**-0.001 < factor / p < 2**0.001), factor)
    shift = 0
    while factor <= 32767 / 2 and shift <= 30:
        factor, shift = factor * 2, shift + 1
    return (int(factor) >> shift, 0) if int(factor) % 2**shift == 0 else (int(factor), shift)


def _logistic_lines(beyond: int) -> NDArray[np.int32]:
    """Each segment as one word: its line's height over a half at zero, and then its slope.

    The last one is level at `beyond`.
    """

    def logistic(entry: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.asarray(2**16 / (1 + np.exp(-entry / _LOGISTIC_ENTRIES_PER_UNIT)))

    at = np.arange(_LOGISTIC_ENTRIES - 1.0)
    error = logistic(at + 0.5) - (logistic(at) + logistic(at + 1)) / 2
    starts = np.round(logistic(at) + error / 2)
    slopes = np.diff(starts, append=2**16 - 1)
    heights = np.append(starts - at * slopes, beyond) - 2**15
    return np.asarray(heights * 2**16 + np.append(slopes, 0), np.int32)


def interpolated(
    b: Builder, name: str, function: Callable[[float], float], low: float, high: float
) -> Callable[[Expr], Expr]:
    """A function from int16, standing for `low` to `high`, to results with 15 fraction bits."""

    # The entries depend on single precision's roundings.
    single = np.float32
    steps_in_one = single(2**16) / (
        single(2 / 65535) * single(32767) + single(2 / 65535) * single(32768)
    )

    def scaled(segment: float) -> np.float32:
        return single(function(low + (high - low) * segment / SEGMENTS)) * steps_in_one

    knots = np.array([scaled(at) for at in range(SEGMENTS + 1)])
    middles = np.array([scaled(at + 0.5) for at in range(SEGMENTS)])
    table = b.constant(name, interpolation_table(knots, middles))
    return lambda x: interpolate(b, table, minimum(maximum(x, INT16.limits[0]), INT16.limits[1]))


def interpolation_table(
    knots: NDArray[np.float32], middles: NDArray[np.float32]
) -> NDArray[np.int16]:
    """From a curve's values, in steps of the output, at the segments' ends and in their middles."""
    entries = []
    for start, middle, end in zip(knots[:-1], middles, knots[1:], strict=True):
        # NumPy 1 would add a Python number in double precision.
        chord = rounded((np.float32(rounded(start)) + end) / 2)
        entries.append(rounded(start) - rounded((chord - rounded(middle)) / 2))
    return np.array(np.clip([*entries, rounded(knots[-1])], *INT16.limits), np.int16)


def interpolate(b: Builder, table: Buffer, x: Expr) -> Expr:
    """`x` is an int32 in the range of int16."""
    x = b.bind("argument", x)
    entry = b.bind("entry", (x >> _SEGMENT_BITS) + SEGMENTS // 2)
    base = b.bind("base", look_up(table, entry))
    rise = (look_up(table, entry + 1) - base) * (x & ((1 << _SEGMENT_BITS) - 1))
    return base + ((rise + (1 << (_SEGMENT_BITS - 1))) >> _SEGMENT_BITS)
