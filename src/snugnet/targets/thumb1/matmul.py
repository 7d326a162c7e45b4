"""Every output channel for a tile of up to four pixels, with two products to a multiply.

A word holds two pixels, so its product with a weight holds both of theirs, and two such products
add up without either half overflowing. A channel sums these words as they are, and their upper
halves apart, rounded to undo what a negative lower half borrowed. The upper sum is the second
pixel's, and taking it out of the other leaves the first's.

Weights are [block of eight channels, input, channel]. They then lie as far apart as a full tile's
inputs do, so the pointer to the inputs serves for both.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from snugnet.ir import Builder
from snugnet.ir.expr import select
from snugnet.ir.function import Function, Native
from snugnet.ir.types import INT8, INT16, INT32, UINT32
from snugnet.ops.integer_filter import IntegerFilter
from snugnet.targets.thumb1.assembler import LOW, SP, Register, Routine
from snugnet.targets.thumb1.gather import words_for
from snugnet.targets.thumb1.requantize import Requantizer, Scale

_BLOCK = 8
_RECORD_WORDS = 3
"""A channel's bias, its multiplier, and where its weights start above a byte for its shift."""
_START_SHIFT = 8
_UNROLL = 4
_INSTRUCTIONS_PER_PAIR = {1: 8.5, 2: 10.5, 3: 14.5, 4: 16.5}
"""By tile size."""
_INSTRUCTIONS_PER_CHANNEL, _INSTRUCTIONS_PER_PIXEL = 22, 4


@dataclass(frozen=True)
class Matmul:
    pixels: int
    pairs: int
    channels: int
    requantizer: Requantizer

    @property
    def words(self) -> int:
        return words_for(self.pixels)

    @property
    def instructions(self) -> float:
        """About how many one call takes."""
        finishing = self.pixels * (_INSTRUCTIONS_PER_PIXEL + self.requantizer.instructions)
        summing = self.pairs * _INSTRUCTIONS_PER_PAIR[self.pixels]
        return self.channels * (summing + finishing + _INSTRUCTIONS_PER_CHANNEL)


def suits_matmul(constants: IntegerFilter) -> bool:
    """Two products fit an int16 unless both weights are -128."""
    weights = pack_weights(constants)
    overflows = (weights[:, 0::2] == -128) & (weights[:, 1::2] == -128)
    return weights.size < 2 ** (31 - _START_SHIFT) and not overflows.any()


def pack_weights(constants: IntegerFilter) -> NDArray[np.int8]:
    flat = constants.weights.reshape(len(constants.weights), -1)
    flat = np.pad(flat, ((0, -len(flat) % _BLOCK), (0, flat.shape[1] % 2)))
    return np.ascontiguousarray(flat.reshape(-1, _BLOCK, flat.shape[1]).swapaxes(1, 2))


def pack_records(constants: IntegerFilter, pairs: int) -> NDArray[np.int32]:
    block, lane = np.divmod(np.arange(len(constants.weights)), _BLOCK)
    starts = block * (2 * pairs * _BLOCK) + lane
    columns = (
        constants.folded_bias(),
        constants.multipliers,
        starts << _START_SHIFT | constants.shifts,
    )
    return np.column_stack(columns).astype(np.int32)


@lru_cache(maxsize=256)
def multiplication(shape: Matmul) -> Function:
    """The function `(output, words, records, weights)`."""
    b, inputs = Builder(), 2 * shape.pairs
    summary = f"{shape.channels} channels of {shape.pixels} pixels, from {inputs} inputs each."

    with b.function("multiply", summary=summary, natives=[_Assembly(shape).native()]):
        output = b.output("output", INT8, (shape.pixels, shape.channels))
        words = b.input("words", UINT32, (shape.pairs, shape.words, 2))
        records = b.input("records", INT32, (shape.channels, _RECORD_WORDS))
        weights = b.input("weights", INT8, (-(-shape.channels // _BLOCK) * inputs * _BLOCK,))

        with b.grid(channel=shape.channels, pixel=shape.pixels) as (channel, pixel):
            total = b.variable("total", records[channel, 0], UINT32)
            start = b.bind("start", records[channel, 2] >> _START_SHIFT)
            with b.serial("i", inputs) as i:
                word = b.bind("word", words[i >> 1, pixel >> 1, i & 1])
                half = select((pixel & 1).equals(0), word, (word + 0x8000) >> 16)
                product = half.cast(INT16).cast(INT32) * weights[start + i * _BLOCK].cast(INT32)
                b.assign(total, total.value + product.cast(UINT32))

            scaling = records[channel, 1], records[channel, 2] & 0xFF
            result = shape.requantizer.define(total.value.cast(INT32), *scaling)
            b.store(output, (pixel, channel), result)
    return b.result


class _Assembly:
    def __init__(self, shape: Matmul) -> None:
        self._shape, self._asm = shape, Routine()
        self._record, self._output, self._end = self._asm.take_high(3)
        self._wholes = self._asm.take_high(shape.words)
        self._uppers = LOW[6:][: shape.pixels // 2]
        """A pixel without a partner has only the whole sum."""
        self._cursor, self._distance, *working = LOW[:6]
        self._weights, self._values = working[:2], working[2:]

    def native(self) -> Native:
        asm, shape = self._asm, self._shape
        output, words, records, weights, spare, *_ = LOW
        asm.move(self._output, output)
        asm.move(self._record, records)
        asm.move(self._end, words)
        asm.advance(self._end, shape.pairs // _UNROLL * _UNROLL * 8 * shape.words, spare)
        asm.subtract(weights, words)
        asm.advance(records, 4 * _RECORD_WORDS * shape.channels, spare)
        words_slot, distance_slot, last_slot = map(asm.save, (words, weights, records))

        with asm.repeat_until_equal():
            self._begin_channel(words_slot, distance_slot)
            if shape.pairs < 2 * _UNROLL:
                self._multiply(shape.pairs)
            else:
                with asm.repeat_until_equal():
                    self._multiply(_UNROLL)
                    asm.compare(self._cursor, self._end)
                self._multiply(shape.pairs % _UNROLL)
            self._finish_channel()
            asm.load(spare, SP, last_slot)
            asm.compare(spare, self._record)
        return asm.finish()

    def _begin_channel(self, words_slot: int, distance_slot: int) -> None:
        asm, (record, spare), bias = self._asm, self._weights, LOW[6]
        asm.move(record, self._record)
        asm.load(bias, record)
        asm.load(self._distance, record, 8)
        asm.shift_right(self._distance, self._distance, _START_SHIFT, signed=False)
        asm.load(spare, SP, distance_slot)
        asm.add(self._distance, spare)
        asm.load(self._cursor, SP, words_slot)

        if self._uppers:
            asm.shift_left(spare, bias, 16)
            asm.add(spare, bias)
        for word, whole in enumerate(self._wholes):
            asm.move(whole, spare if word < len(self._uppers) else bias)
        for upper in self._uppers[1:]:
            asm.move(upper, bias)

    def _multiply(self, pairs: int) -> None:
        asm, cursor, distance = self._asm, self._cursor, self._distance
        for _ in range(pairs):
            asm.load_signed_byte(self._weights[0], cursor, distance)
            asm.load_next(self._values, cursor)
            asm.load_signed_byte(self._weights[1], cursor, distance)
            self._add_pair(0)
            if self._shape.words == 1:
                asm.add(distance, _BLOCK)
            else:
                asm.load_next(self._values, cursor)
                self._add_pair(1)

    def _add_pair(self, word: int) -> None:
        asm, (first, second) = self._asm, self._values
        asm.multiply(first, self._weights[0])
        asm.multiply(second, self._weights[1])
        asm.add(first, second)
        asm.add(self._wholes[word], first)
        if word < len(self._uppers):
            asm.add_rounded(self._uppers[word], first, 16, signed=True)

    def _finish_channel(self) -> None:
        asm, shape = self._asm, self._shape
        scale, output, value = Scale(*LOW[:5]), LOW[5], LOW[6]
        asm.move(output, self._record)
        scale.load(asm, output, 4)
        asm.add(output, 4 * _RECORD_WORDS)
        asm.move(self._record, output)
        asm.move(output, self._output)
        asm.advance(self._output, 1, scale.spare)

        position = 0
        for pixel, total in self._totals(value, scale):
            shape.requantizer.assemble(asm, total, scale)
            asm.advance(output, (pixel - position) * shape.channels, scale.spare)
            asm.store_byte(total, output)
            position = pixel

    def _totals(self, value: Register, scale: Scale) -> Iterator[tuple[int, Register]]:
        """Bring each pixel's sum into a low register. An upper sum goes first, to free `value`."""
        asm = self._asm
        for word, whole in enumerate(self._wholes):
            if word < len(self._uppers):
                asm.shift_left(scale.spare, self._uppers[word], 16)
                asm.negate(scale.spare)
                asm.add(whole, scale.spare)
                yield 2 * word + 1, self._uppers[word]
            asm.move(value, whole)
            yield 2 * word, value
