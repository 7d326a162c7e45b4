"""Finds the one or two straight lines that give every entry of a table of bytes."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from snugnet.ir import Expr
from snugnet.ir.types import INT64
from snugnet.kernels.kernel import Declined

_SHIFTS = (0, 7, 15, 23)
"""Each step costs a digit."""
_STEEPEST = 256
_INPUTS = np.arange(-128, 128, dtype=np.int64)


@dataclass(frozen=True)
class TableLine:
    slope: int
    offset: int
    shift: int

    def at(self, x: Expr) -> Expr:
        return ((x.cast(INT64) * self.slope + self.offset) >> self.shift).cast(x.dtype)


def lines_of_table(results: NDArray[np.int64], knee: int) -> tuple[TableLine, TableLine]:
    """For inputs below the knee, and for the others. `results` is in the order of int8 inputs.

    A line may pass the least and the greatest result, since a clamp follows.
    """
    is_below = knee > _INPUTS
    for parts in ([np.full_like(is_below, True)], [is_below, ~is_below]):
        for shift in _SHIFTS:
            lines = [_line(results, part, shift) for part in parts]
            if lines[0] and lines[-1]:
                return lines[0], lines[-1]
    raise Declined("its table is not made of one or two straight lines")


def _line(results: NDArray[np.int64], part: NDArray[np.bool_], shift: int) -> TableLine | None:
    """The flattest one that is on or above each result's floor, and below each one's ceiling."""
    has_floor, has_ceiling = part & (results > results.min()), part & (results < results.max())
    if not (has_floor.any() and has_ceiling.any()):
        level = results.max() if has_floor.any() else results.min()
        return TableLine(0, int(level) << shift, shift)

    # From each floor to each ceiling, the line may rise by at most so much.
    floors, ceilings = results[has_floor] << shift, ((results[has_ceiling] + 1) << shift) - 1
    rises = np.subtract.outer(ceilings, floors)
    runs = np.subtract.outer(_INPUTS[has_ceiling], _INPUTS[has_floor])
    most = np.min(rises[runs > 0] // runs[runs > 0], initial=_STEEPEST << shift)
    least = np.max(-(-rises[runs < 0] // runs[runs < 0]), initial=-_STEEPEST << shift)
    if least > most:
        return None

    slope = int(np.clip(0, least, most))
    return TableLine(slope, int(np.max(floors - slope * _INPUTS[has_floor])), shift)
