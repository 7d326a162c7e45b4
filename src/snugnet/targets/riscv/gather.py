"""im2col: gather a tile's inputs into a panel of [input, word], with the pixels in their lanes.

Weights with zero points meet one more input, which is the negated sum of the others.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeVar

from snugnet.ir import Builder
from snugnet.ir.function import Function, Native
from snugnet.ir.types import UINT32
from snugnet.kernels.filters.tile_inputs import Tap, TapRun, TileInputs
from snugnet.support.text import counted
from snugnet.targets.riscv.assembler import (
    IMMEDIATES,
    ZERO,
    FollowingPointer,
    RiscvRegister,
    RiscvRoutine,
)
from snugnet.targets.riscv.lanes import PixelLanes

_UNROLL = 4
_INSTRUCTIONS_PER_RUN, _INSTRUCTIONS_PER_ROW, _INSTRUCTIONS_PER_CALL = 6, 5, 20

_Value = TypeVar("_Value")


@dataclass(frozen=True)
class LanePanel:
    tile: TileInputs
    lanes: PixelLanes
    length: int
    """The panel's inputs. Any after the patch and its negated sum are zero."""
    has_sums: bool

    @property
    def words(self) -> int:
        return self.lanes.words_for(self.tile.pixels)

    @property
    def row_length(self) -> int:
        return len(self.tile.taps) * self.tile.depth

    @property
    def patch(self) -> int:
        return self.tile.rows * self.row_length

    @property
    def instructions(self) -> float:
        """About how many one call takes."""
        per_row = _INSTRUCTIONS_PER_ROW + self.row_length * (self._per_input + 3 / _UNROLL)
        return _INSTRUCTIONS_PER_CALL + self.tile.rows * per_row

    @property
    def code_size(self) -> int:
        """At most how many instructions the routine has."""
        per_run = _INSTRUCTIONS_PER_RUN * (1 + self.tile.pixels)
        unrolled = (min(run.length, _UNROLL + run.length % _UNROLL) for run in self.tile.runs)
        return 2 * _INSTRUCTIONS_PER_CALL + sum(n * self._per_input + per_run for n in unrolled)

    @property
    def _per_input(self) -> int:
        packing = 2 * (self.tile.pixels // self.lanes.pixels) * len(self.lanes.guest_shifts)
        return self.tile.pixels + packing + self.words * (1 + self.has_sums)

    def grouped(self, pixels: Sequence[_Value]) -> Iterator[tuple[PixelLanes, Sequence[_Value]]]:
        for group in self.lanes.groups(len(pixels)):
            yield group, pixels[: group.pixels]
            pixels = pixels[group.pixels :]


@lru_cache(maxsize=256)
def gathering(panel: LanePanel) -> Function:
    """The function `(words, rows, offset)`, which reads each row from `offset`."""
    b, tile = Builder(), panel.tile
    summary = (
        f"im2col: gather {panel.patch} inputs for {counted(tile.pixels, 'pixel')}, "
        f"in {counted(panel.words, 'word')} each."
    )

    with b.function("im2col", summary=summary, natives=[_PanelAssembly(panel).native()]):
        words = b.output("words", UINT32, (panel.length, panel.words))
        sums = [b.variable("sum", 0, UINT32) for _ in range(panel.words * panel.has_sums)]

        for at, values in tile.each_input(b):
            packed = (x for group, own in panel.grouped(values) for x in group.pack(own))
            for number, word in enumerate(packed):
                b.store(words, (at, number), word)
            for number, total in enumerate(sums):
                b.assign(total, total.value - words[at, number])

        for extra in range(panel.patch, panel.length):
            for number in range(panel.words):
                is_sum = extra == panel.patch and panel.has_sums
                b.store(words, (extra, number), sums[number].value if is_sum else 0)
    return b.result


class _PanelAssembly:
    def __init__(self, panel: LanePanel) -> None:
        self._panel, self._tile, self._asm = panel, panel.tile, RiscvRoutine()
        asm, tile, self._size = self._asm, panel.tile, panel.tile.element.bytes
        words, self._table, self._offset = asm.take_each("panel", "table of rows", "offset")
        self._values = asm.take("inputs, and then their words", tile.pixels)
        self._spare, self._end, self._table_end = asm.take_each(
            "temporary", "end of the loop's words", "end of the table"
        )
        self._sums = asm.take("negated sums", panel.words * panel.has_sums)

        self._pitch = tile.pitch * self._size
        self._sharing = max(IMMEDIATES.stop // 2 // max(self._pitch, 1), 1)
        """How many neighbouring pixels read through one pointer."""
        sources = asm.take("pointers into the row", -(-tile.pixels // self._sharing))
        self._sources = [FollowingPointer(asm, source, self._spare) for source in sources]
        self._words, self._done = FollowingPointer(asm, words, self._spare), 0

    def native(self) -> Native:
        asm, panel, rows = self._asm, self._panel, self._tile.rows
        asm.shift_left(self._offset, self._offset, self._size // 2)
        for total in self._sums:
            asm.set(total, 0)

        if rows == 1:
            self._row()
        else:
            asm.add_far(self._table_end, self._table, 4 * rows, self._spare)
            with asm.repeat_until_equal("row", self._table, self._table_end):
                self._row()
                self._words.move_to(self._done)
                asm.add(self._table, self._table, 4)

        zeros = [ZERO] * ((panel.length - panel.patch) * panel.words - len(self._sums))
        for word in (*self._sums, *zeros):
            asm.store(word, *self._words.reach(self._done))
            self._done += 4
        return asm.finish()

    def _row(self) -> None:
        asm, (first, *others) = self._asm, self._sources
        asm.load(first.register, self._table)
        asm.add(first.register, first.register, self._offset)
        for number, source in enumerate(others, 1):
            source.position = number * self._sharing * self._pitch
            asm.add_far(source.register, first.register, source.position, self._spare)
        for run in self._tile.runs:
            self._run(run)

    def _run(self, run: TapRun) -> None:
        asm, start, passes = self._asm, run.first.start * self._size, run.length // _UNROLL
        if passes < 2:
            self._inputs(run.first, start, run.length)
            return

        step, read = _UNROLL * self._size, any(run.first.is_inside)
        pitches = [(self._words, self._done, _UNROLL * 4 * self._panel.words)]
        for number, source in enumerate(self._sources if read else ()):
            pitches.append((source, start + number * self._sharing * self._pitch, step))
        for pointer, first, _ in pitches:
            pointer.move_to(first)

        asm.add_far(self._end, self._words.register, passes * pitches[0][2], self._spare)
        with asm.repeat_until_equal(f"{_UNROLL} inputs", self._words.register, self._end):
            self._inputs(run.first, start, _UNROLL)
            for pointer, first, pitch in pitches:
                pointer.move_to(first + pitch)

        for pointer, first, pitch in pitches:
            pointer.position = first + passes * pitch
        self._done = self._words.position
        self._inputs(run.first, start + passes * step, run.length % _UNROLL)

    def _inputs(self, tap: Tap, start: int, count: int) -> None:
        asm = self._asm
        for at in range(start, start + count * self._size, self._size):
            for pixel, value in enumerate(self._values):
                if tap.is_inside[pixel]:
                    source = self._sources[pixel // self._sharing]
                    asm.load(value, *source.reach(at + pixel * self._pitch), self._size)
                else:
                    asm.set(value, self._tile.padding)

            words: list[RiscvRegister] = []
            for group, values in self._panel.grouped(self._values):
                group.assemble_packing(asm, values, self._spare)
                words += values[: group.words]
            for word in words:
                asm.store(word, *self._words.reach(self._done))
                self._done += 4
            for total, word in zip(self._sums, words, strict=False):
                asm.subtract(total, total, word)
