"""Every output channel for a tile of up to four pixels, with two products to a multiply.

A word holds two pixels, so its product with a weight holds both of theirs, and two such products
add up without either half overflowing. A channel sums these words as they are, and their upper
halves apart, rounded to undo what a negative lower half borrowed. The upper accumulator is the
second pixel's, and taking it out of the other leaves the first's. An int16 pixel fills a word,
so a tile has two of those, and no upper accumulators.

Weights are [block of eight channels, input, channel]. They then lie as far apart as a full tile's
inputs do, so the pointer to the inputs serves for both.

Weights with zero points end in a further pair, which holds the zero point twice. Its inputs are
what both accumulators would be with weights of -1.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from snugnet.ir import Builder, Expr
from snugnet.ir.expr import select
from snugnet.ir.function import Function, Native
from snugnet.ir.types import INT8, INT16, INT32, UINT32, DType
from snugnet.numerics.integer_filter import IntegerFilter
from snugnet.support.text import counted
from snugnet.targets.arm.assembler import SP, Register
from snugnet.targets.arm.m0.assembler import LOW, Thumb1Routine
from snugnet.targets.arm.m0.gather import pixels_per_word, words_for
from snugnet.targets.arm.m0.requantize import Scale, ThumbRequantizer

_BLOCK = 8
_RECORD_WORDS = 3
"""A channel's bias, its multiplier, and where its weights start above a byte for its shift."""
_START_SHIFT = 8
_UNROLL = 4
_INSTRUCTIONS_PER_PAIR = {(1, 0): 8.5, (1, 1): 10.5, (2, 0): 12.5, (2, 1): 14.5, (2, 2): 16.5}
"""The cost of a pair of inputs, by the tile's words and those of them that hold two pixels."""
_INSTRUCTIONS_PER_CHANNEL, _INSTRUCTIONS_PER_PIXEL = 22, 4


@dataclass(frozen=True)
class PairedTile:
    pixels: int
    pairs: int
    channels: int
    output_pitch: int
    """The elements from one pixel's results to the next one's."""
    requantizer: ThumbRequantizer
    element: DType
    has_zero_points: bool

    @property
    def stored_pairs(self) -> int:
        return self.pairs + self.has_zero_points

    @property
    def words(self) -> int:
        return words_for(self.pixels, self.element)

    @property
    def full_words(self) -> int:
        """The words that hold two pixels."""
        return self.pixels - self.words

    @property
    def instructions(self) -> float:
        """About how many instructions one call takes."""
        finishing = self.pixels * (_INSTRUCTIONS_PER_PIXEL + self.requantizer.instructions)
        products = self.stored_pairs * _INSTRUCTIONS_PER_PAIR[self.words, self.full_words]
        return self.channels * (products + finishing + _INSTRUCTIONS_PER_CHANNEL)


def suits_matmul(constants: IntegerFilter) -> bool:
    """Two products fit an int16 unless both weights are -128."""
    weights = pack_weights(constants, constants.weight_bytes, slice(None))
    multiplied = weights if constants.has_byte_weights else weights[:, :-2]
    overflows = (multiplied[:, 0::2] == -128) & (multiplied[:, 1::2] == -128)
    return weights.size < 2 ** (31 - _START_SHIFT) and not overflows.any()


def pack_weights(
    constants: IntegerFilter, weights: NDArray[np.int8], channels: slice
) -> NDArray[np.int8]:
    flat = weights.reshape(len(weights), -1)
    flat = np.pad(flat, ((0, 0), (0, flat.shape[1] % 2)))
    if not constants.has_byte_weights:
        assert constants.weight_zero_points is not None
        flat = np.column_stack(
            [flat, *[constants.weight_zero_points[channels].astype(np.int8)] * 2]
        )
    flat = np.pad(flat, ((0, -len(flat) % _BLOCK), (0, 0)))
    return np.ascontiguousarray(flat.reshape(-1, _BLOCK, flat.shape[1]).swapaxes(1, 2))


def pack_records(constants: IntegerFilter, channels: slice, pairs: int) -> NDArray[np.int32]:
    block, lane = np.divmod(np.arange(len(constants.weights[channels])), _BLOCK)
    starts = block * (2 * pairs * _BLOCK) + lane
    columns = (
        constants.folded_bias()[channels],
        constants.multipliers[channels],
        starts << _START_SHIFT | constants.shifts[channels],
    )
    return np.column_stack(columns).astype(np.int32)


@lru_cache(maxsize=256)
def summing(pairs: int, count: int) -> Function:
    """The function `(words)`, which appends the pair that meets the weights' zero points.

    Each input takes `count` words.
    """
    b, summary = Builder(), f"Subtract each pixel's {2 * pairs} inputs from zero."
    with b.function("negated_sums", summary=summary):
        words = b.output("words", UINT32, (pairs + 1, count, 2))
        with b.serial("word", count) as word:
            whole, upper = b.variable("whole", 0, UINT32), b.variable("upper", 0, UINT32)
            with b.serial("pair", pairs) as pair:
                both = b.bind("both", words[pair, word, 0] + words[pair, word, 1])
                b.assign(whole, whole.value - both)
                b.assign(upper, upper.value - ((both + 0x8000).cast(INT32) >> 16).cast(UINT32))
            b.store(words, (pairs, word, 0), whole.value)
            b.store(words, (pairs, word, 1), upper.value)
    return b.result


@lru_cache(maxsize=256)
def multiplication(shape: PairedTile) -> Function:
    """The function `(output, words, records, weights)`."""
    b, inputs = Builder(), 2 * shape.pairs
    summary = (
        f"GEMM: requantized outputs for {shape.channels} channels of "
        f"{counted(shape.pixels, 'pixel')}, from {inputs} inputs each."
    )

    with b.function("matmul_tile", summary=summary, natives=[_PairedTileAssembly(shape).native()]):
        output = b.output("output", shape.element, (shape.pixels, shape.output_pitch))
        words = b.input("words", UINT32, (shape.stored_pairs, shape.words, 2))
        records = b.input("records", INT32, (shape.channels, _RECORD_WORDS))
        blocks = -(-shape.channels // _BLOCK)
        weights = b.input("weights", INT8, (blocks * 2 * shape.stored_pairs * _BLOCK,))

        with b.grid(channel=shape.channels, pixel=shape.pixels) as (channel, pixel):
            total = b.variable("total", records[channel, 0], UINT32)
            start = b.bind("start", records[channel, 2] >> _START_SHIFT)
            zero_point: Expr | int = 0
            if shape.has_zero_points:
                zero_point = b.bind("zero_point", weights[start + inputs * _BLOCK].cast(INT32))
            with b.serial("i", inputs) as i:
                if shape.element == INT8:
                    word = b.bind("word", words[i >> 1, pixel >> 1, i & 1])
                    half = select((pixel & 1).equals(0), word, (word + 0x8000) >> 16)
                else:
                    half = words[i >> 1, pixel, i & 1]
                weight = weights[start + i * _BLOCK].cast(INT32) - zero_point
                product = half.cast(INT16).cast(INT32) * weight
                b.assign(total, total.value + product.cast(UINT32))

            scaling = records[channel, 1], records[channel, 2] & 0xFF
            result = shape.requantizer.define(total.value.cast(INT32), *scaling)
            b.store(output, (pixel, channel), result)
    return b.result


class _PairedTileAssembly:
    def __init__(self, shape: PairedTile) -> None:
        self._shape, self._asm = shape, Thumb1Routine()
        self._record, self._output, self._end = self._asm.take_each(
            "channel's record", "output", "end of the loop's inputs"
        )
        self._wholes = self._asm.take("accumulators, of two pixels each", shape.words)
        self._uppers = LOW[6:][: shape.full_words]
        """A pixel without a partner has no upper accumulator."""
        self._cursor, self._distance, *working = LOW[:6]
        self._weights, self._values = working[:2], working[2:]

    def native(self) -> Native:
        asm, shape = self._asm, self._shape
        output, words, records, weights, spare, *_ = LOW
        asm.name(arguments=LOW[:4], temporary=spare)
        asm.move(self._output, output)
        asm.move(self._record, records)
        asm.move(self._end, words)
        asm.advance(self._end, shape.pairs // _UNROLL * _UNROLL * 8 * shape.words, spare)
        asm.subtract(weights, words)
        asm.advance(records, 4 * _RECORD_WORDS * shape.channels, spare)
        words_slot, distance_slot = asm.save(words, "inputs"), asm.save(weights, "weights - inputs")
        last_slot = asm.save(records, "end of records")

        with asm.repeat_until_equal("channel"):
            self._begin_channel(words_slot, distance_slot)
            if shape.pairs < 2 * _UNROLL:
                self._multiply(shape.pairs)
            else:
                with asm.repeat_until_equal(f"{_UNROLL} pairs of inputs"):
                    self._multiply(_UNROLL)
                    asm.compare(self._cursor, self._end)
                self._multiply(shape.pairs % _UNROLL)
            if shape.has_zero_points:
                self._correct()
            self._finish_channel()
            asm.load(spare, SP, last_slot)
            asm.compare(spare, self._record)
        return asm.finish()

    def _begin_channel(self, words_slot: int, distance_slot: int) -> None:
        asm, (record, spare), bias = self._asm, self._weights, LOW[6]
        asm.phase(
            "Start from the bias, and accumulate the products",
            input_pointer=self._cursor,
            distance_to_the_weights=self._distance,
            weights=self._weights,
            inputs_of_two_pixels=self._values,
            bias=bias,
            upper_accumulators=self._uppers,
        )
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

    def _correct(self) -> None:
        asm, zero_point = self._asm, self._weights[0]
        asm.phase("Add the zero point times the negated sums of the inputs")
        asm.load_signed_byte(zero_point, self._cursor, self._distance)
        for word, whole in enumerate(self._wholes):
            asm.load_next(self._values, self._cursor)
            for total, value in zip([whole, *self._uppers[word:]], self._values, strict=False):
                asm.multiply(value, zero_point)
                asm.add(total, value)

    def _finish_channel(self) -> None:
        asm, shape, size = self._asm, self._shape, self._shape.element.bytes
        scale, output, value = Scale(*LOW[:5]), LOW[5], LOW[6]
        asm.phase("Requantize and store", output=output, result=value, **scale.roles)
        asm.move(output, self._record)
        scale.load(asm, output, 4)
        asm.add(output, 4 * _RECORD_WORDS)
        asm.move(self._record, output)
        asm.move(output, self._output)
        asm.advance(self._output, size, scale.spare)

        position = 0
        for pixel, total in self._totals(value, scale):
            shape.requantizer.assemble(asm, total, scale)
            asm.advance(output, (pixel - position) * shape.output_pitch * size, scale.spare)
            asm.store_narrow(total, output, size)
            position = pixel

    def _totals(self, value: Register, scale: Scale) -> Iterator[tuple[int, Register]]:
        """Bring each accumulator into a low register. The upper goes first, to free `value`."""
        asm = self._asm
        for word, whole in enumerate(self._wholes):
            if word < len(self._uppers):
                asm.shift_left(scale.spare, self._uppers[word], 16)
                asm.negate(scale.spare)
                asm.add(whole, scale.spare)
                yield 2 * word + 1, self._uppers[word]
            asm.move(value, whole)
            yield pixels_per_word(self._shape.element) * word, value
