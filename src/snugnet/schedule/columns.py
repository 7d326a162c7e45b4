"""A sequence of numbers, stored in few bytes and read by its index, with no state.

Where the sequence repeats, perhaps higher by a stride each time, a loop keeps only the first trip.
What is left is stored as multiples of a unit above a base, in the narrowest type that holds them.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from snugnet.ir.types import INT32, UINT8, UINT16, DType
from snugnet.schedule.layer_functions import Constant

Numbers = tuple[int | None, ...]
"""None stands for a row of padding."""

_LONGEST_PERIOD, _MOST_LOOPS = 2048, 4
_READ_BYTES, _SCALING_BYTES, _BOUND_BYTES, _DIVISION_BYTES = 8, 6, 16, 20
"""About the code that reads an entry, scales it, clamps a loop's trip, and finds that trip."""
_WORTH_DIVIDING_AGAIN = 128
"""The bytes that a further loop must save, since it adds a division to every read."""


class TableLoop(NamedTuple):
    """The `period` entries from `start` on stand for so many trips, each higher by the `stride`.

    The entries that follow are stored as they would be after one trip.
    """

    start: int
    period: int
    trips: int
    stride: int
    is_last: bool
    """No entry follows."""

    @property
    def code_bytes(self) -> int:
        bounds = (self.start > 0) + (not self.is_last)
        return _BOUND_BYTES * bounds + _DIVISION_BYTES * (self.period > 1)


class Coding(NamedTuple):
    """A number is `base + unit * entry`."""

    dtype: DType
    base: int = 0
    unit: int = 1

    @property
    def padding_mark(self) -> int:
        return -1 if self.dtype == INT32 else self.dtype.limits[1]


@dataclass(frozen=True, eq=False)
class Column:
    entries: Numbers
    loops: tuple[TableLoop, ...] = ()
    """Each applies to the index that those before it leave."""

    @property
    def is_stored(self) -> bool:
        return len(self.entries) > 1 or self.has_padding

    @cached_property
    def has_padding(self) -> bool:
        return None in self.entries

    @cached_property
    def coding(self) -> Coding:
        numbers = [entry for entry in self.entries if entry is not None] or [0]
        base, greatest = min(numbers), max(numbers)
        unit = math.gcd(*(number - base for number in numbers)) or 1
        plain, scaled = _narrowest(greatest), _narrowest((greatest - base) // unit)
        if base >= 0 and len(self.entries) * (plain.bytes - scaled.bytes) <= _SCALING_BYTES:
            return Coding(plain)
        # Scaling the mark of padding must not overflow.
        return (
            Coding(scaled, base, unit) if unit * scaled.limits[1] < 2**30 else Coding(INT32, base)
        )

    @cached_property
    def data(self) -> bytes:
        dtype, base, unit = self.coding
        mark = self.coding.padding_mark
        stored = [mark if x is None else (x - base) // unit for x in self.entries]
        return np.array(stored, np.dtype(str(dtype)).newbyteorder("<")).tobytes()

    @property
    def flash_bytes(self) -> int:
        stored = len(self.data) + _READ_BYTES if self.is_stored else 0
        return stored + sum(loop.code_bytes for loop in self.loops)


def column_of(
    numbers: Iterable[int | None],
    *,
    has_strides: bool = True,
    cost: Callable[[Column], int] = lambda column: column.flash_bytes,
) -> Column:
    """With the loops that pay for their code and their time."""
    column = Column(tuple(numbers))
    while len(column.loops) < _MOST_LOOPS and (loop := _longest_loop(column.entries, has_strides)):
        kept, skipped = loop.start + loop.period, (loop.trips - 1) * loop.period
        rise = (loop.trips - 1) * loop.stride
        later = (None if x is None else x - rise for x in column.entries[kept + skipped :])
        folded = Column((*column.entries[:kept], *later), (*column.loops, loop))
        divides_again = bool(column.loops) and loop.period > 1
        if cost(column) - cost(folded) <= _WORTH_DIVIDING_AGAIN * divides_again:
            break
        column = folded
    return column


def table_of(columns: Iterable[Column]) -> tuple[Constant | None, dict[Column, int]]:
    """The columns' bytes, and where each starts. One that lies within another takes no more."""
    table, starts = bytearray(), {}
    stored = (column for column in columns if column.is_stored)
    for column in sorted(stored, key=lambda each: (-each.coding.dtype.bytes, -len(each.data))):
        start = table.find(column.data)
        if start < 0 or start % column.coding.dtype.bytes:
            start = len(table)
            table += column.data
        starts[column] = start
    alignment = max((column.coding.dtype.bytes for column in starts), default=0)
    return Constant(np.frombuffer(table, np.uint8), alignment) if starts else None, starts


def _narrowest(greatest: int) -> DType:
    return next((dtype for dtype in (UINT8, UINT16) if greatest < dtype.limits[1]), INT32)


def _longest_loop(entries: Sequence[int | None], has_strides: bool) -> TableLoop | None:
    """The loop that leaves out the most entries."""
    numbers = np.array([math.nan if entry is None else entry for entry in entries], float)
    is_padding, best, most = np.isnan(numbers), None, 0

    for period in range(1, min(len(numbers) // 2, _LONGEST_PERIOD) + 1):
        if most >= len(numbers) - period:
            break
        rises = numbers[period:] - numbers[:-period]
        rises[is_padding[period:] & is_padding[:-period]] = 0
        if not has_strides:
            rises[rises != 0] = math.nan

        # No NaN equals its neighbour, so each is a run of its own, which counts for nothing.
        starts = np.flatnonzero(np.append(True, rises[1:] != rises[:-1]))
        lengths = np.diff(starts, append=len(rises)) * ~np.isnan(rises[starts])
        start, skipped = int(starts[lengths.argmax()]), int(lengths.max()) // period * period
        if skipped > most:
            is_last = start + period + skipped == len(numbers)
            best = TableLoop(start, period, skipped // period + 1, int(rises[start]), is_last)
            most = skipped
    return best
