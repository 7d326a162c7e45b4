"""im2col: gather a tile's inputs, two pixels to a word as `first + 65536 * second`.

The words are [pair of inputs, pair of pixels, input in the pair], so one LDM fetches a pair.
An int16 pixel has a word to itself.
"""

from functools import lru_cache

from snugnet.ir import Builder
from snugnet.ir.function import Function, Native
from snugnet.ir.types import UINT32, DType
from snugnet.kernels.filters.tile_inputs import Tap, TapRun, TileInputs
from snugnet.support.text import counted
from snugnet.targets.arm.assembler import Register
from snugnet.targets.arm.m0.assembler import LOW, Thumb1Routine
from snugnet.targets.arm.m0.tile import spread

INSTRUCTIONS_PER_WORD = 6
_UNROLL = 4


def pixels_per_word(element: DType) -> int:
    return 2 // element.bytes


def words_for(pixels: int, element: DType) -> int:
    return -(-pixels // pixels_per_word(element))


def gathering_size(tile: TileInputs) -> int:
    """At most how many instructions the routine's loop over rows has."""
    per_input = 7 * words_for(tile.pixels, tile.element) + 2
    per_row = sum(
        min(run.length, _UNROLL + run.length % _UNROLL) * per_input + 20 for run in tile.runs
    )
    return _rows_at_once(tile) * per_row + 10


def _rows_at_once(tile: TileInputs) -> int:
    """Each pass of the loop must fill whole pairs."""
    return 1 + len(tile.taps) * tile.depth % 2


@lru_cache(maxsize=256)
def gathering(tile: TileInputs) -> Function:
    """The function `(words, rows, offset)`, which reads each row from `offset`."""
    b, length = Builder(), len(tile.taps) * tile.depth
    count, per_word = words_for(tile.pixels, tile.element), pixels_per_word(tile.element)
    inputs = tile.rows * length
    summary = (
        f"im2col: gather {inputs} inputs for {counted(tile.pixels, 'pixel')}, {per_word} to a word."
    )

    with b.function("im2col", summary=summary, natives=[_GatheringAssembly(tile).native()]):
        words = b.output("words", UINT32, ((inputs + 1) // 2, count, 2))
        for at, values in tile.each_input(b):
            for word in range(count):
                first, *second = (x.cast(UINT32) for x in values[per_word * word :][:per_word])
                b.store(
                    words, (at >> 1, word, at & 1), first + (second[0] << 16) if second else first
                )

        for word in range(count if inputs % 2 else 0):
            b.store(words, (inputs // 2, word, 1), 0)
    return b.result


class _GatheringAssembly:
    def __init__(self, tile: TileInputs) -> None:
        self._tile, self._asm = tile, Thumb1Routine()
        self._words, self._source, *self._offsets, self._first, self._second = LOW
        self._table, self._end = self._asm.take_each("table of rows", "end of the loop's output")
        self._asm.name(output=self._words, row_pointer=self._source, inputs=LOW[-2:])
        self._asm.name(offset_of_each_pixel=self._offsets[: tile.pixels])
        self._count, self._size = words_for(tile.pixels, tile.element), tile.element.bytes
        self._done = 0
        """The inputs stored since the pointer to the words last moved."""

    def native(self) -> Native:
        asm, tile, spare = self._asm, self._tile, self._first
        asm.move(self._table, self._source)
        if self._size > 1:
            asm.add(self._offsets[0], self._offsets[0])
        spread(asm, tile, self._offsets, spare)

        at_once = _rows_at_once(tile)
        passes = tile.rows // at_once if tile.rows >= 2 * at_once else 0
        if passes:
            (table_end,) = asm.take("end of the table", 1)
            asm.move(table_end, self._table)
            asm.advance(table_end, 4 * passes * at_once, spare)
            with asm.repeat_until_equal("row" if at_once == 1 else "two rows"):
                self._rows(at_once, is_last=False)
                self._move_on()
                asm.compare(self._table, table_end)
        self._rows(tile.rows - passes * at_once, is_last=True)

        if self._done % 2:
            asm.set(spare, 0)
            for word in range(self._count):
                self._store(spare, word)
        return asm.finish()

    def _rows(self, count: int, *, is_last: bool) -> None:
        asm, spare = self._asm, self._first
        for row in range(count):
            asm.move(spare, self._table)
            asm.load_next([self._source], spare)
            if not is_last or row < count - 1:
                asm.move(self._table, spare)

            position = 0
            for run in self._tile.runs:
                if any(run.first.is_inside):
                    asm.advance(self._source, (run.first.start - position) * self._size, spare)
                    position = run.first.start + run.length
                self._run(run)

    def _run(self, run: TapRun) -> None:
        asm, passes = self._asm, run.length // _UNROLL
        if passes < 2:
            self._inputs(run.first, run.length)
            return

        self._move_on()
        asm.move(self._end, self._words)
        asm.advance(self._end, passes * _UNROLL * 4 * self._count, self._first)
        with asm.repeat_until_equal(f"{_UNROLL} inputs"):
            self._inputs(run.first, _UNROLL)
            self._move_on()
            asm.compare(self._words, self._end)
        self._inputs(run.first, run.length % _UNROLL)

    def _inputs(self, tap: Tap, count: int) -> None:
        asm, first, second = self._asm, self._first, self._second
        per_word = pixels_per_word(self._tile.element)
        for _ in range(count):
            if self._done > 2 * _UNROLL:
                self._move_on()
            for word in range(self._count):
                self._load(first, tap, per_word * word)
                if per_word > 1 and 2 * word + 1 < self._tile.pixels:
                    self._load(second, tap, 2 * word + 1)
                    asm.shift_left(second, second, 16)
                    asm.add(first, second)
                self._store(first, word)
            asm.add(self._source, self._size * any(tap.is_inside))
            self._done += 1

    def _load(self, to: Register, tap: Tap, pixel: int) -> None:
        if tap.is_inside[pixel]:
            self._asm.load_signed(to, self._source, self._offsets[pixel], self._size)
        else:
            self._asm.set(to, self._tile.padding)

    def _store(self, value: Register, word: int) -> None:
        pair, side = divmod(self._done, 2)
        self._asm.store(value, self._words, 4 * (2 * (pair * self._count + word) + side))

    def _move_on(self) -> None:
        pairs, self._done = divmod(self._done, 2)
        self._asm.add(self._words, pairs * 8 * self._count)
