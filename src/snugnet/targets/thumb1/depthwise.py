"""Int8 depthwise convolution, one channel of up to four pixels at a time.

A channel's record holds its bias, its multiplier, a byte for its shift, and its weights plus 128:
only an unsigned byte can be loaded from a fixed offset.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.graph import Node
from snugnet.ir import Builder
from snugnet.ir.expr import as_expr
from snugnet.ir.function import Function, Native
from snugnet.ir.types import INT8, INT32, UINT8, UINT32, Pointer
from snugnet.ops.convolution import Convolution
from snugnet.ops.integer_filter import IntegerFilter
from snugnet.targets.kernel import Kernel, RowFrame
from snugnet.targets.thumb1.assembler import FIXED_OFFSETS, LONGEST_LOOP, LOW, SP, Routine
from snugnet.targets.thumb1.requantize import Requantizer, Scale, filter_requantizer
from snugnet.targets.thumb1.tile import LARGEST_TILE, Tap, Tile, taps_of
from snugnet.targets.tiling import tile_runs

_SHIFT_AT, _WEIGHTS_AT = 8, 9
_INSTRUCTIONS_PER_TILE, _INSTRUCTIONS_PER_CHANNEL = 40, 18
_MOST_CODE = 6000
"""In instructions, over all of a row's edge cases."""


def offer_depthwise(node: Node) -> Kernel | None:
    operator = node.operator
    if not isinstance(operator, Convolution) or not operator.is_depthwise(node):
        return None
    if not operator.multiplies_bytes(node) or operator.has_packed_weights:
        return None

    constants, window = operator.integer_filter(node), operator.columns
    _, _, width, channels = node.inputs[0].shape
    requantizer = filter_requantizer(constants)
    taps = operator.rows.size * window.size
    sizes = [n for n in range(1, LARGEST_TILE + 1) if _code_size(taps, n) <= LONGEST_LOOP]
    if requantizer is None or not sizes or channels == 1 or operator.rows.size > FIXED_OFFSETS:
        return None
    runs = tile_runs(window, width, max(sizes))
    if sum(_code_size(taps, run.pixels) for run in runs) > _MOST_CODE:
        return None

    def write(frame: RowFrame) -> None:
        b, rows, pitch = frame.builder, frame.tap_table(0), window.stride * channels
        records = b.constant("records", _pack_records(constants))
        with b.serial("row", frame.count) as row:
            for run in runs:
                columns = taps_of(run.columns, channels, window.stride)
                padding = constants.input_zero_point
                tile = Tile(operator.rows.size, columns, channels, pitch, padding)
                with b.serial("tile", run.repeats) as repeat:
                    first = repeat * run.pixels + run.first
                    start = repeat * (run.pixels * pitch) + run.origin * channels
                    b.call(
                        _filtering(tile, requantizer),
                        frame.output.address((row, first * channels)),
                        rows.data,
                        records.data,
                        row * frame.row_pitch(0) + start,
                    )

    def per_tile(pixels: int) -> int:
        per_channel = taps * (3 * pixels + 3) + pixels * (requantizer.instructions + 5)
        return _INSTRUCTIONS_PER_TILE + channels * (per_channel + _INSTRUCTIONS_PER_CHANNEL)

    per_row = sum(run.repeats * per_tile(run.pixels) for run in runs)
    return Kernel("thumb", write, lambda rows: rows * per_row)


def _code_size(taps: int, pixels: int) -> int:
    """At most how many instructions the loop over channels has."""
    return taps * (3 * pixels + 10) + 44 * pixels + 30


def _record_words(taps: int) -> int:
    return (_WEIGHTS_AT + taps + 3) // 4


def _pack_records(constants: IntegerFilter) -> NDArray[np.int32]:
    weights = constants.weights.reshape(len(constants.weights), -1).astype(np.int32)
    taps = weights.shape[1]
    records = np.zeros((len(weights), _record_words(taps)), "<i4")
    records[:, 0], records[:, 1] = constants.folded_bias().astype(np.int32), constants.multipliers
    records.view(np.uint8)[:, _SHIFT_AT] = constants.shifts
    records.view(np.uint8)[:, _WEIGHTS_AT : _WEIGHTS_AT + taps] = weights + 128
    return records


@lru_cache(maxsize=256)
def _filtering(tile: Tile, requantizer: Requantizer) -> Function:
    """The function `(output, rows, records, offset)`, which reads each row from `offset`."""
    b, width, channels = Builder(), len(tile.taps), tile.depth
    words, native = _record_words(tile.rows * width), _Assembly(tile, requantizer).native()
    summary = f"{tile.pixels} pixels of a {tile.rows}x{width} filter on {channels} channels."

    with b.function("filter", summary=summary, natives=[native]):
        output = b.output("output", INT8, (tile.pixels, channels))
        rows = b.input("rows", Pointer(INT8, readonly=True), (tile.rows,))
        records = b.input("records", INT32, (channels, words))
        offset = b.parameter("offset", INT32)

        with b.serial("channel", channels) as channel:
            record = b.view("record", records.address((channel, 0)), (4 * words,), UINT8)
            totals = [b.variable("total", records[channel, 0], UINT32) for _ in range(tile.pixels)]
            with b.serial("tap_y", tile.rows) as tap_y:
                for tap_x, tap in enumerate(tile.taps):
                    stored = record[tap_y * width + (_WEIGHTS_AT + tap_x)]
                    weight = b.bind("weight", stored.cast(INT32) - 128)
                    for pixel, total in enumerate(totals):
                        value = as_expr(tile.padding)
                        if tap.is_inside[pixel]:
                            at = offset + channel + (tap.start + pixel * tile.pitch)
                            value = b.view("input", rows[tap_y].advanced(at), (1,))[0].cast(INT32)
                        b.assign(total, total.value + (value * weight).cast(UINT32))

            scaling = records[channel, 1], record[_SHIFT_AT].cast(INT32)
            for pixel, total in enumerate(totals):
                result = requantizer.define(total.value.cast(INT32), *scaling)
                b.store(output, (pixel, channel), result)
    return b.result


class _Assembly:
    def __init__(self, tile: Tile, requantizer: Requantizer) -> None:
        self._tile, self._requantizer, self._asm = tile, requantizer, Routine()
        self._table, self._offset = self._asm.take_high(2)
        self._totals = self._asm.take_high(tile.pixels)
        self._source, self._weight, self._record, *self._offsets, self._value = LOW
        self._moved = 0
        """How far the pointer to the record has advanced."""

    def native(self) -> Native:
        asm, tile, spare = self._asm, self._tile, self._value
        output, table, _, offset, *_ = LOW
        asm.move(self._table, table)
        asm.move(self._offset, offset)

        # Both offsets count the channels, so the output is kept as its distance from the input's.
        asm.subtract(output, offset)
        asm.advance(offset, tile.depth, spare)
        output_slot, end_slot = asm.save(output), asm.save(offset)

        with asm.repeat_until_equal():
            asm.load(spare, self._record)
            for total in self._totals:
                asm.move(total, spare)
            asm.move(self._offsets[0], self._offset)
            tile.spread(asm, self._offsets, spare)
            self._sum()
            self._finish_channel(output_slot)

            asm.advance(self._offset, 1, spare)
            asm.load(spare, SP, end_slot)
            asm.compare(spare, self._offset)
        return asm.finish()

    def _sum(self) -> None:
        asm, tile, source = self._asm, self._tile, self._source
        has_spare_register = tile.pixels < LARGEST_TILE
        table = self._offsets[-1] if has_spare_register else source

        for row in range(tile.rows):
            if row == 0 or not has_spare_register:
                asm.move(table, self._table)
            if has_spare_register:
                asm.load_next([source], table)
            else:
                asm.load(source, table, 4 * row)

            position = 0
            for column, tap in enumerate(tile.taps):
                if any(tap.is_inside):
                    asm.advance(source, tap.start - position, self._value)
                    position = tap.start
                self._load_weight(row * len(tile.taps) + column)
                self._add_products(tap)

    def _load_weight(self, number: int) -> None:
        asm, offset = self._asm, _WEIGHTS_AT + number - self._moved
        if offset == FIXED_OFFSETS:
            asm.add(self._record, offset)
            self._moved, offset = self._moved + offset, 0
        asm.load_unsigned_byte(self._weight, self._record, offset)
        asm.add(self._weight, -128)

    def _add_products(self, tap: Tap) -> None:
        asm, value = self._asm, self._value
        for total, offset, is_inside in zip(
            self._totals, self._offsets, tap.is_inside, strict=False
        ):
            if is_inside:
                asm.load_signed_byte(value, self._source, offset)
                asm.multiply(value, self._weight)
                asm.add(total, value)

        if self._tile.padding and not all(tap.is_inside):
            asm.set(value, self._tile.padding)
            asm.multiply(value, self._weight)
            for total, is_inside in zip(self._totals, tap.is_inside, strict=True):
                if not is_inside:
                    asm.add(total, value)

    def _finish_channel(self, output_slot: int) -> None:
        asm, tile = self._asm, self._tile
        output, value, record, *others = LOW
        scale = Scale(*others)
        asm.add(record, -self._moved)
        scale.load(asm, record, 4)
        asm.add(record, 4 * _record_words(tile.rows * len(tile.taps)))
        asm.load(output, SP, output_slot)
        asm.add(output, self._offset)

        for pixel, total in enumerate(self._totals):
            asm.move(value, total)
            self._requantizer.assemble(asm, value, scale)
            asm.advance(output, tile.depth if pixel else 0, scale.spare)
            asm.store_byte(value, output)
