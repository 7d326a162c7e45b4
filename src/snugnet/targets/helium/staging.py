"""Copy the input under a tile's windows into [column, row, channel] order.

Then each pixel's window is one run of bytes, and neighbouring windows share their columns. That
copies less than a patch for each pixel would.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from snugnet.ir import Builder
from snugnet.ir.expr import select
from snugnet.ir.function import Function, Native
from snugnet.ir.types import INT8, INT32, Pointer
from snugnet.targets.helium.assembler import VECTOR_BYTES, VectorRoutine

_MOST_UNROLLED = 4
_LARGEST_SCATTER_OFFSET = 255
_SHORTEST_PLAIN_COPY = 8
"""A scatter takes a cycle or so for each byte, so longer pixels are copied one by one."""


@dataclass(frozen=True)
class Strip:
    """Some columns of padding, of the input, and of padding again."""

    before: int
    inside: int
    after: int
    taps_y: int
    depth: int
    padding: int

    @property
    def columns(self) -> int:
        return self.before + self.inside + self.after

    @property
    def column_bytes(self) -> int:
        return self.taps_y * self.depth

    @property
    def bytes(self) -> int:
        """Padding is written in whole vectors."""
        slack = VECTOR_BYTES - 1 if self.before or self.after else 0
        return self.columns * self.column_bytes + slack

    @property
    def columns_at_once(self) -> int:
        if self.depth >= _SHORTEST_PLAIN_COPY:
            return 1
        within_reach = (_LARGEST_SCATTER_OFFSET + 1 - self.depth) // self.column_bytes + 1
        return max(min(VECTOR_BYTES // self.depth, within_reach, self.inside), 1)

    @property
    def instructions(self) -> float:
        copies = -(-self.inside // self.columns_at_once) * -(-self.depth // VECTOR_BYTES)
        return 25 + self.taps_y * (8 + 3 * copies)


@lru_cache(maxsize=256)
def staging(strip: Strip) -> Function:
    """The function `(staged, rows, offset)`, which reads each row from `offset`."""
    b, summary = Builder(), f"Interleave {strip.columns} columns of {strip.taps_y} rows."
    with b.function("stage", summary=summary, natives=[_Assembly(strip).native()]):
        staged = b.output("staged", INT8, (strip.bytes,))
        rows = b.input("rows", Pointer(INT8, readonly=True), (strip.taps_y,))
        offset = b.parameter("offset", INT32)

        with b.grid(x=strip.columns, y=strip.taps_y, i=strip.depth) as (x, y, i):
            row = b.view("row", rows[y].advanced(offset), (max(strip.inside, 1), strip.depth))
            is_inside = (x >= strip.before) & (x < strip.before + strip.inside)
            value = select(is_inside, row[x - strip.before, i], strip.padding)
            b.store(staged, (x * strip.taps_y + y) * strip.depth + i, value)
    return b.result


class _Assembly:
    def __init__(self, strip: Strip) -> None:
        self._strip = strip
        self._asm = asm = VectorRoutine(registers=7, vectors=2)
        self._staged, self._rows, self._offset, self._from, self._to = asm.registers[:5]
        self._taps, self._spare = asm.registers[5:]
        self._value, self._places = asm.vectors

    def native(self) -> Native:
        asm, strip = self._asm, self._strip
        self._pad(0, strip.before)
        self._pad(strip.before + strip.inside, strip.after)
        if not strip.inside:
            return asm.finish()

        if strip.columns_at_once > 1:
            self._set_places()
        asm.add(self._staged, self._staged, strip.before * strip.column_bytes)
        with asm.repeat(strip.taps_y, self._taps):
            asm.load_next([self._from], self._rows)
            asm.add(self._from, self._from, self._offset)
            asm.move(self._to, self._staged)
            asm.add(self._staged, self._staged, strip.depth)
            if strip.depth < VECTOR_BYTES:
                self._copy_short_pixels()
            else:
                self._copy_long_pixels()
        return asm.finish()

    def _pad(self, first: int, columns: int) -> None:
        asm, strip = self._asm, self._strip
        if columns:
            asm.fill_bytes(self._value, strip.padding)
            asm.add(self._to, self._staged, first * strip.column_bytes)
            asm.unroll(
                -(-columns * strip.column_bytes // VECTOR_BYTES),
                _MOST_UNROLLED,
                lambda: asm.store_vector(self._value, self._to, step=VECTOR_BYTES),
            )

    def _set_places(self) -> None:
        column, channel = np.divmod(np.arange(VECTOR_BYTES), self._strip.depth)
        places = (column * self._strip.column_bytes + channel).astype(np.uint8)
        words = places.view("<u4").tolist()
        for first in range(2):
            self._asm.set(self._from, words[first])
            self._asm.set(self._to, words[first + 2])
            self._asm.set_words(self._places, first, self._from, self._to)

    def _copy_short_pixels(self) -> None:
        asm, strip, at_once = self._asm, self._strip, self._strip.columns_at_once

        def copy() -> None:
            asm.masked(2)
            asm.load_vector(self._value, self._from, step=at_once * strip.depth)
            if at_once == 1:
                asm.store_vector(self._value, self._to, step=strip.column_bytes)
            else:
                asm.scatter_bytes(self._value, self._to, self._places)
                asm.add(self._to, self._to, at_once * strip.column_bytes)

        full, rest = divmod(strip.inside, at_once)
        for times, columns in ((full, at_once), (1, rest)):
            if columns:
                asm.select_lanes(columns * strip.depth, 8, self._spare)
                asm.unroll(times, _MOST_UNROLLED, copy)

    def _copy_long_pixels(self) -> None:
        """Where the depth is no multiple of a vector, the first two copies overlap."""
        asm, strip = self._asm, self._strip
        whole, ragged = divmod(strip.depth, VECTOR_BYTES)

        def copy(step: int = VECTOR_BYTES, gap: int = 0) -> None:
            asm.load_vector(self._value, self._from, step=step)
            asm.store_vector(self._value, self._to, step=step + gap)

        def copy_pixel() -> None:
            if ragged:
                copy(ragged)
            asm.unroll(whole - 1, _MOST_UNROLLED, copy, self._spare)
            copy(gap=strip.column_bytes - strip.depth)

        asm.unroll(strip.inside, max(_MOST_UNROLLED // whole, 1), copy_pixel)
