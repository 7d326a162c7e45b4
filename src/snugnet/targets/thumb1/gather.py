"""Gather a tile's inputs, two pixels to a word as `first + 65536 * second`.

The words are [pair of inputs, pair of pixels, input in the pair], so one LDM fetches a pair.
"""

from dataclasses import dataclass
from functools import lru_cache

from snugnet.ir import Builder
from snugnet.ir.expr import as_expr
from snugnet.ir.function import Function, Native
from snugnet.ir.types import INT8, INT32, UINT32, Pointer
from snugnet.targets.thumb1.assembler import LOW, Register, Routine
from snugnet.targets.thumb1.tile import Tap, Tile

INSTRUCTIONS_PER_WORD = 6
_UNROLL = 4


@dataclass(frozen=True)
class _Stretch:
    """Neighbouring taps that lie end to end, and meet padding alike."""

    first: Tap
    length: int


def _stretches(tile: Tile) -> list[_Stretch]:
    found = [_Stretch(tile.taps[0], tile.depth)]
    for tap in tile.taps[1:]:
        last = found[-1]
        follows = tap.start == last.first.start + last.length or not any(tap.is_inside)
        if follows and tap.is_inside == last.first.is_inside:
            found[-1] = _Stretch(last.first, last.length + tile.depth)
        else:
            found.append(_Stretch(tap, tile.depth))
    return found


def words_for(pixels: int) -> int:
    return (pixels + 1) // 2


def gathering_size(tile: Tile) -> int:
    """At most how many instructions its loop over rows has."""
    per_input = 7 * words_for(tile.pixels) + 2
    per_row = sum(
        min(stretch.length, _UNROLL + stretch.length % _UNROLL) * per_input + 20
        for stretch in _stretches(tile)
    )
    return _rows_at_once(tile) * per_row + 10


def _rows_at_once(tile: Tile) -> int:
    """Each pass of the loop must fill whole pairs."""
    return 1 + len(tile.taps) * tile.depth % 2


@lru_cache(maxsize=256)
def gathering(tile: Tile) -> Function:
    """The function `(words, rows, offset)`, which reads each row from `offset`."""
    b, length, count = Builder(), len(tile.taps) * tile.depth, words_for(tile.pixels)
    inputs = tile.rows * length
    summary = f"Gather {inputs} bytes for each of {tile.pixels} pixels."

    with b.function("gather", summary=summary, natives=[_Assembly(tile).native()]):
        words = b.output("words", UINT32, ((inputs + 1) // 2, count, 2))
        rows = b.input("rows", Pointer(INT8, readonly=True), (tile.rows,))
        offset = b.parameter("offset", INT32)

        with b.serial("tap_y", tile.rows) as tap_y:
            row, done = b.view("row", rows[tap_y].advanced(offset), (tile.reach,)), 0
            for stretch in _stretches(tile):
                with b.serial("i", stretch.length) as i:
                    at, tap = b.bind("at", tap_y * length + i + done), stretch.first
                    values = [
                        row[i + (tap.start + pixel * tile.pitch)].cast(INT32)
                        if is_inside
                        else as_expr(tile.padding)
                        for pixel, is_inside in enumerate(tap.is_inside)
                    ]
                    for word in range(count):
                        first, *second = (v.cast(UINT32) for v in values[2 * word :][:2])
                        both = first + (second[0] << 16) if second else first
                        b.store(words, (at >> 1, word, at & 1), both)
                done += stretch.length

        for word in range(count if inputs % 2 else 0):
            b.store(words, (inputs // 2, word, 1), 0)
    return b.result


class _Assembly:
    def __init__(self, tile: Tile) -> None:
        self._tile, self._asm = tile, Routine()
        self._words, self._source, *self._offsets, self._first, self._second = LOW
        self._table, self._end = self._asm.take_high(2)
        self._count = words_for(tile.pixels)
        self._done = 0
        """The inputs stored since the pointer to the words last moved."""

    def native(self) -> Native:
        asm, tile, spare = self._asm, self._tile, self._first
        asm.move(self._table, self._source)
        tile.spread(asm, self._offsets, spare)

        at_once = _rows_at_once(tile)
        passes = tile.rows // at_once if tile.rows >= 2 * at_once else 0
        if passes:
            (table_end,) = asm.take_high(1)
            asm.move(table_end, self._table)
            asm.advance(table_end, 4 * passes * at_once, spare)
            with asm.repeat_until_equal():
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
            for stretch in _stretches(self._tile):
                if any(stretch.first.is_inside):
                    asm.advance(self._source, stretch.first.start - position, spare)
                    position = stretch.first.start + stretch.length
                self._stretch(stretch)

    def _stretch(self, stretch: _Stretch) -> None:
        asm, passes = self._asm, stretch.length // _UNROLL
        if passes < 2:
            self._inputs(stretch.first, stretch.length)
            return

        self._move_on()
        asm.move(self._end, self._words)
        asm.advance(self._end, passes * _UNROLL * 4 * self._count, self._first)
        with asm.repeat_until_equal():
            self._inputs(stretch.first, _UNROLL)
            self._move_on()
            asm.compare(self._words, self._end)
        self._inputs(stretch.first, stretch.length % _UNROLL)

    def _inputs(self, tap: Tap, count: int) -> None:
        asm, first, second = self._asm, self._first, self._second
        for _ in range(count):
            if self._done > 2 * _UNROLL:
                self._move_on()
            for word in range(self._count):
                self._load(first, tap, 2 * word)
                if 2 * word + 1 < self._tile.pixels:
                    self._load(second, tap, 2 * word + 1)
                    asm.shift_left(second, second, 16)
                    asm.add(first, second)
                self._store(first, word)
            asm.add(self._source, int(any(tap.is_inside)))
            self._done += 1

    def _load(self, to: Register, tap: Tap, pixel: int) -> None:
        if tap.is_inside[pixel]:
            self._asm.load_signed_byte(to, self._source, self._offsets[pixel])
        else:
            self._asm.set(to, self._tile.padding)

    def _store(self, value: Register, word: int) -> None:
        pair, side = divmod(self._done, 2)
        self._asm.store(value, self._words, 4 * (2 * (pair * self._count + word) + side))

    def _move_on(self) -> None:
        pairs, self._done = divmod(self._done, 2)
        self._asm.add(self._words, pairs * 8 * self._count)
