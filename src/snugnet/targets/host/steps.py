"""A float formula for TensorFlow Lite Micro's scaling, proved to step at the same sums."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from snugnet.numerics.integer_filter import IntegerFilter
from snugnet.numerics.staircase import LARGEST_SHIFT, Integers, least_sums

Floats = NDArray[np.float32]

_NUDGES = (0, 1, -1, 2, -2, 3, -3)


@dataclass(frozen=True)
class FloatScaling:
    """A channel's result is `fma(sum, factor, addend)` in float32, truncated."""

    factors: Floats
    addends: Floats
    negative_addends: Floats
    """For sums below zero."""


_PROVED: WeakKeyDictionary[IntegerFilter, FloatScaling | None] = WeakKeyDictionary()


def float_scaling(constants: IntegerFilter) -> FloatScaling | None:
    """Floats that give every channel's exact result for every sum, if some can be found."""
    if constants not in _PROVED:
        is_tame = constants.shifts.max() <= LARGEST_SHIFT and constants.multipliers.min() > 0
        _PROVED[constants] = _search(constants) if is_tame else None
    return _PROVED[constants]


def _search(constants: IntegerFilter) -> FloatScaling | None:
    multipliers, shifts, zero = constants.multipliers, constants.shifts, constants.output_zero_point
    rising = least_sums(multipliers, shifts, np.arange(1, constants.high - zero + 1))
    falling = 1 - least_sums(multipliers, shifts, -np.arange(zero - constants.low))
    nearest = np.ldexp(1.0 * multipliers, -31 - shifts.astype(np.int32)).astype(np.float32)

    found, pending = np.zeros((3, len(shifts)), np.float32), np.arange(len(shifts))
    for nudge in _NUDGES:
        factors = (nearest[pending].view(np.int32) + nudge).view(np.float32)
        reach = constants.magnitudes[pending]
        addends, rises = _addends(factors, rising[pending], reach)
        negated, falls = _addends(factors, falling[pending], reach)
        found[:, pending] = factors, addends, -negated
        pending = pending[~(rises & falls)]
        if not len(pending):
            return FloatScaling(*found)
    return None


def _addends(factors: Floats, steps: Integers, reach: Integers) -> tuple[Floats, NDArray[np.bool_]]:
    """The best addend for the sums from zero to `reach`, and whether it steps where it should."""
    results = np.arange(1, steps.shape[1] + 1, dtype=np.float32)
    is_reached = steps <= reach[:, None]
    at, before = (
        sums.astype(np.float32).astype(np.float64) * factors[:, None]
        for sums in (steps, np.minimum(steps - 1, reach[:, None]))
    )

    # Anything above this rounds to the result. Doubles hold all these sums exactly.
    edges = (results.astype(np.float64) + np.nextafter(results, np.float32(0))) / 2
    least = np.max(edges - at, axis=1, where=is_reached, initial=0)
    most = np.min(edges - before, axis=1, initial=1)
    addends = (np.round(np.clip((least + most) / 2, 0, 1) * 2**24) / 2**24).astype(np.float32)

    has_stepped = (at + addends[:, None]).astype(np.float32) >= results
    has_waited = (before + addends[:, None]).astype(np.float32) < results
    return addends, np.all((has_stepped | ~is_reached) & has_waited, axis=1)
