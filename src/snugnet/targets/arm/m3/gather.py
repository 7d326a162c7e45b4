"""im2col: gather a tile's inputs as [input, word]. Those of int8 are packed into one word."""

from functools import lru_cache

from snugnet.ir import Builder
from snugnet.ir.function import Function, Native
from snugnet.ir.types import INT8, INT32, UINT32
from snugnet.kernels.filters.tile_inputs import Tap, TapRun, TileInputs
from snugnet.support.text import counted
from snugnet.targets.arm.assembler import Register
from snugnet.targets.arm.m3.assembler import M3Routine
from snugnet.targets.arm.m3.lanes import pack, packed, packed_offsets

_AT_ONCE = 2
"""So many inputs are loaded together, and stored with one STM."""
_UNROLL = 4


def gathering_size(tile: TileInputs) -> int:
    """About how many instructions the routine's loop over rows has."""
    return sum(6 * min(run.length, _UNROLL + run.length % _UNROLL) + 4 for run in tile.runs)


def _input_words(tile: TileInputs) -> int:
    return 1 if tile.element == INT8 else tile.pixels


@lru_cache(maxsize=256)
def lane_gathering(tile: TileInputs) -> Function:
    """The function `(words, rows, offset)`, which reads each row from `offset`."""
    b, length = Builder(), len(tile.taps) * tile.depth
    summary = f"im2col: gather {tile.rows * length} inputs for {counted(tile.pixels, 'pixel')}."

    with b.function("im2col", summary=summary, natives=[_LaneGathering(tile).native()]):
        words = b.output("words", UINT32, (tile.rows * length, _input_words(tile)))
        for at, values in tile.each_input(b):
            for number, word in enumerate([packed(values)] if tile.element == INT8 else values):
                b.store(words, (at, number), word.cast(INT32).cast(UINT32))
    return b.result


class _LaneGathering:
    def __init__(self, tile: TileInputs) -> None:
        self._tile, self._size, self._count = tile, tile.element.bytes, _input_words(tile)
        self._asm = asm = M3Routine("output", "table of rows", "offset")
        self._output, self._table, self._offset = asm.arguments
        self._source, self._counter = asm.take_each("row pointer", "loop counter")
        self._words = asm.take("inputs", _AT_ONCE * self._count)
        self._others = asm.take("other pixels' inputs", _AT_ONCE * (tile.pixels - self._count))
        self._offsets = asm.take("inputs' offsets", 1)[0] if tile.element == INT8 else None
        self._position = 0
        """The elements by which the row pointer has advanced."""

    def native(self) -> Native:
        asm, tile = self._asm, self._tile
        (rows_left,) = asm.take("rows left", 1) if tile.rows > 1 else [self._counter]
        if self._offsets:
            asm.set(self._offsets, packed_offsets(tile.pixels))
        with asm.repeat(tile.rows, rows_left, "row"):
            asm.load_next([self._source], self._table)
            asm.add_shifted(self._source, self._source, self._offset, self._size - 1)
            for run in tile.runs:
                self._run(run)
        return asm.finish()

    def _run(self, run: TapRun) -> None:
        asm, tap = self._asm, run.first
        trips = run.length // _UNROLL if run.length >= 2 * _UNROLL else 0
        if trips:
            start = tap.start - self._position
            with asm.repeat(trips, self._counter, f"{_UNROLL} inputs"):
                self._inputs(tap, start, _UNROLL)
                asm.add(self._source, self._source, _UNROLL * self._size)
            self._position += trips * _UNROLL
        done = trips * _UNROLL
        self._inputs(tap, tap.start + done - self._position, run.length - done)

    def _inputs(self, tap: Tap, start: int, count: int) -> None:
        asm, tile = self._asm, self._tile
        for first in range(0, count, _AT_ONCE):
            inputs = [self._registers_of(i) for i in range(min(_AT_ONCE, count - first))]
            for i, registers in enumerate(inputs):
                for pixel, to in enumerate(registers):
                    if tap.is_inside[pixel]:
                        at = start + first + i + pixel * tile.pitch
                        asm.load_narrow(to, self._source, at * self._size, self._size)
                    else:
                        asm.set(to, tile.padding)
            if self._offsets:
                for registers in inputs:
                    pack(asm, registers, self._offsets)
            asm.store_next(self._words[: len(inputs) * self._count], self._output)

    def _registers_of(self, number: int) -> list[Register]:
        """For each pixel of one of the inputs that are loaded together."""
        words = self._words[number * self._count :][: self._count]
        return [*words, *self._others[number::_AT_ONCE]]
