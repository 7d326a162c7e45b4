"""Curves on int16, which TensorFlow Lite Micro interpolates linearly in tables.

Each entry is moved by half of the chord's error in the middle of the next segment.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import maximum, minimum
from snugnet.ir.types import INT16, INT32
from snugnet.ops.fixed_point import rounded

_LOGISTIC_ENTRIES, _LOGISTIC_ENTRIES_PER_UNIT = 256, 24
SEGMENTS, _SEGMENT_BITS = 512, 7


def upper_logistic(b: Builder, x: Expr, fraction_bits: int, beyond: int) -> Expr:
    """The logistic of |x|, where x counts table entries with some fraction bits.

    The result has 16 fraction bits more. Past the table it is `beyond`.
    """
    table, last = b.constant("logistic", _logistic_table()), _LOGISTIC_ENTRIES - 1
    size = b.bind("size", maximum(x, -x))
    entry, result = b.bind("entry", size >> fraction_bits), b.variable("upper", beyond)
    with b.when(entry < last):
        low, high = table[entry].cast(INT32), table[entry + 1].cast(INT32)
        b.assign(result, (low << fraction_bits) + (size & (2**fraction_bits - 1)) * (high - low))
    return result.value


def logistic_argument(x: Expr, scale: float, powers_of_two: tuple[int, ...]) -> Expr:
    """Stored inputs in units of 1/12288. Scales near these multiples of 2**-12 count as them."""
    factor = scale * 2**12
    factor = 3 * next((p for p in powers_of_two if 2**-0.001 < factor / p < 2**0.001), factor)
    shift = 0
    while factor <= 32767 / 2 and shift <= 30:
        factor, shift = factor * 2, shift + 1
    return (x.cast(INT32) * int(factor) + ((1 << shift) >> 1)) >> shift


def _logistic_table() -> NDArray[np.uint16]:
    def logistic(entry: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.asarray(2**16 / (1 + np.exp(-entry / _LOGISTIC_ENTRIES_PER_UNIT)))

    at = np.arange(_LOGISTIC_ENTRIES - 1.0)
    error = logistic(at + 0.5) - (logistic(at) + logistic(at + 1)) / 2
    return np.append(np.round(logistic(at) + error / 2), 2**16 - 1).astype(np.uint16)


def interpolated(
    b: Builder, name: str, function: Callable[[float], float], low: float, high: float
) -> Callable[[Expr], Expr]:
    """What maps the range of int16, standing for `low` to `high`, to 15 fraction bits."""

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
        chord = rounded((rounded(start) + end) / 2)
        entries.append(rounded(start) - rounded((chord - rounded(middle)) / 2))
    return np.array(np.clip([*entries, rounded(knots[-1])], *INT16.limits), np.int16)


def interpolate(b: Builder, table: Buffer, x: Expr) -> Expr:
    """For an int32 in the range of int16."""
    x = b.bind("argument", x)
    entry = b.bind("entry", (x >> _SEGMENT_BITS) + SEGMENTS // 2)
    base = b.bind("base", table[entry].cast(INT32))
    rise = (table[entry + 1].cast(INT32) - base) * (x & ((1 << _SEGMENT_BITS) - 1))
    return base + ((rise + (1 << (_SEGMENT_BITS - 1))) >> _SEGMENT_BITS)
