"""Every output channel for a tile of up to three pixels, two channels at a time.

The constants are one stream of words. For each two channels it holds their biases, a word of
four weights for each pair of inputs, and each channel's multiplier, addend and shift.

A weight word holds both channels' weights for one input in each half. Plainly, those are two
bytes, and two SXTB16 separate them. Merged, a half is `256 * second + first`, which SMLAD takes as
it is; subtracting the first channel's sum afterwards leaves 256 times the second's.
Int4 weights share a plain word between two pairs of inputs, the first in the upper half of each
byte. They are multiplied from there, so the sums are 16 times too large until the end.
"""

from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.function import Function, Native
from snugnet.ir.types import INT8, INT16, INT32, UINT32
from snugnet.ops.integer_filter import IntegerFilter
from snugnet.targets.cortex_m.assembler import SP, Register, Routine
from snugnet.targets.cortex_m.requantize import ChannelScaling, Requantizer

LARGEST_TILE = 3

_MERGE_SHIFT = 8
_NIBBLE_BITS = 4
_UNROLL = 16
_PAIRS_PER_LOAD = {1: (4, 4), 2: (2, 2), 3: (1, 2)}
"""By tile size: how many pairs of inputs, and of weights, the free registers hold."""


class WeightForm(Enum):
    PLAIN = auto()
    MERGED = auto()
    NIBBLES = auto()


_INSTRUCTIONS_TO_SEPARATE = {WeightForm.PLAIN: 2, WeightForm.MERGED: 1, WeightForm.NIBBLES: 4}


@dataclass(frozen=True)
class Matmul:
    pixels: int
    pairs: int
    channels: int
    form: WeightForm
    requantizer: Requantizer
    reads_bytes: bool = False
    """One pixel may be read where it lies instead of widened first, which needs no scratch."""

    @property
    def merged(self) -> bool:
        return self.form is WeightForm.MERGED

    @property
    def weight_words(self) -> int:
        """For each block."""
        return (self.pairs + 1) // 2 if self.form is WeightForm.NIBBLES else self.pairs

    @property
    def blocks(self) -> int:
        return (self.channels + 1) // 2

    @property
    def instructions(self) -> float:
        """About how many one call takes."""
        inputs, weights = _PAIRS_PER_LOAD[self.pixels]
        loads = (1.5 if self.reads_bytes else 1 / inputs) + 1 / weights
        per_pair = 2 * self.pixels + _INSTRUCTIONS_TO_SEPARATE[self.form] + loads
        return self.blocks * (self.pairs * per_pair + 9 * self.pixels + 7)


def choose_form(constants: IntegerFilter, is_packed: bool) -> WeightForm | None:
    if is_packed:
        weights = constants.weights
        fits = constants.fits_shifted(_NIBBLE_BITS) and weights.min() >= -8 and weights.max() < 8
        return WeightForm.NIBBLES if fits else None
    return WeightForm.MERGED if _can_merge(constants) else WeightForm.PLAIN


def _can_merge(constants: IntegerFilter) -> bool:
    weights = constants.weights.astype(np.int32)
    first, second = weights[0:-1:2], weights[1::2]
    sums_fit = np.all(constants.magnitudes[1::2] < 2 ** (31 - _MERGE_SHIFT))
    return bool(sums_fit and np.all(256 * second + first >= -(2**15)))


def pack_constants(
    weights: NDArray[np.int8], bias: NDArray[np.int64], scaling: ChannelScaling, form: WeightForm
) -> NDArray[np.int32]:
    """`weights` are [channel, input], with the inputs in the order of the widened pairs."""

    def by_parity(values: NDArray[np.integer]) -> tuple[NDArray[np.integer], NDArray[np.integer]]:
        if len(values) % 2:
            values = np.concatenate([values, values[-1:] * 0])
        return values[0::2], values[1::2]

    merged = form is WeightForm.MERGED
    if form is WeightForm.NIBBLES:
        fours = np.pad(weights, ((0, 0), (0, -weights.shape[1] % 4))).reshape(len(weights), -1, 4)
        weights = (fours[..., :2] << _NIBBLE_BITS | fours[..., 2:] & 15).reshape(len(weights), -1)
        bias = bias << _NIBBLE_BITS

    first, second = by_parity(weights.astype(np.int16))
    halves = 256 * second + (first if merged else first & 0xFF)
    first_bias, second_bias = by_parity(bias)

    is_shared = scaling.requantizer.shared_shift is not None
    shifts = by_parity(scaling.left_shifts if is_shared else scaling.right_shifts)
    if merged:
        second_bias = 256 * second_bias + first_bias
        shifts = (shifts[0], _MERGE_SHIFT - shifts[1]) if is_shared else shifts

    columns = [first_bias, second_bias, halves.astype("<i2").view("<i4")]
    for scalings in zip(
        by_parity(scaling.multipliers), by_parity(scaling.addends), shifts, strict=True
    ):
        columns += scalings
    return np.column_stack([column.astype(np.int32) for column in columns])


@lru_cache(maxsize=256)
def multiplication(shape: Matmul) -> Function:
    """The function `(output, inputs, constants)`."""
    b = Builder()
    summary = (
        f"{shape.channels} channels of {shape.pixels} pixels, from {2 * shape.pairs} inputs each."
    )
    with b.function("multiply", summary=summary, natives=[_Assembly(shape).native()]):
        output = b.output("output", INT8, (shape.pixels, shape.channels))
        if shape.reads_bytes:
            inputs = b.input("inputs", INT8, (2 * shape.pairs,))
        else:
            inputs = b.input("inputs", INT16, (shape.pairs, shape.pixels, 2))
        constants = b.input("constants", INT32, (shape.blocks, shape.weight_words + 8))

        with b.grid(block=shape.blocks, pixel=shape.pixels) as (block, pixel):
            words = b.view("words", constants.address((block, 0)), (shape.weight_words + 8,))
            totals = _define_sums(b, shape, words, inputs, pixel)
            for side, total in enumerate(totals):
                with b.when(block * 2 + side < shape.channels):
                    value = _define_result(b, shape, words, side, total)
                    b.store(output, (pixel, block * 2 + side), value)
    return b.result


def _define_sums(
    b: Builder, shape: Matmul, words: Buffer, inputs: Buffer, pixel: Expr
) -> tuple[Expr, Expr]:
    halves = b.view("halves", words.address(2), (shape.weight_words, 2), INT16)
    first, second = b.variable("first", words[0], UINT32), b.variable("second", words[1], UINT32)
    with b.grid(pair=shape.pairs, half=2) as (pair, half):
        if shape.reads_bytes:
            value = inputs[(pair >> 1) * 4 + (pair & 1) + half * 2]
        else:
            value = inputs[pair, pixel, half]
        if shape.form is WeightForm.NIBBLES:
            raised = halves[pair >> 1, half].cast(INT32) << (pair & 1) * _NIBBLE_BITS
            both = (raised & 0xF0F0).cast(INT16)
        else:
            both = halves[pair, half]
        x, both = b.bind("x", value.cast(INT32)), b.bind("both", both.cast(INT32))
        b.assign(first, first.value + (x * both.cast(INT8).cast(INT32)).cast(UINT32))
        b.assign(second, second.value + (x * (both if shape.merged else both >> 8)).cast(UINT32))

    upper = second.value - first.value if shape.merged else second.value
    totals = first.value.cast(INT32), upper.cast(INT32)
    if shape.form is WeightForm.NIBBLES:
        return totals[0] >> _NIBBLE_BITS, totals[1] >> _NIBBLE_BITS
    return totals


def _define_result(b: Builder, shape: Matmul, words: Buffer, side: int, total: Expr) -> Expr:
    constants = [words[shape.weight_words + 2 + 3 * side + at] for at in range(3)]
    is_shared, is_scaled = shape.requantizer.shared_shift is not None, shape.merged and side == 1
    if is_scaled:
        value = total >> (constants[2] if is_shared else _MERGE_SHIFT - 1)
    else:
        value = total << (constants[2] if is_shared else 1)
    return shape.requantizer.define(b, value, constants)


class _Assembly:
    def __init__(self, shape: Matmul) -> None:
        self._shape = shape
        self._asm = asm = Routine(arguments=3)
        self._output, self._input, self._constants = asm.arguments

        self._input_pairs, self._weight_pairs = _PAIRS_PER_LOAD[shape.pixels]
        self._values = asm.take(self._input_pairs * shape.pixels)
        self._weights = asm.take(self._weight_pairs)
        self._totals = [asm.take(2) for _ in range(shape.pixels)]

        # A tile of three leaves no register over, so its counter borrows the output's.
        self._is_full = shape.pixels == LARGEST_TILE
        self._counter = self._output if self._is_full else asm.take(1)[0]
        self._spare = self._weights[-1]
        if not shape.merged:
            # Separating plain weights needs a register, which is then not there to load into.
            self._weight_pairs -= 1
            self._weights.pop()
        self._addends: list[list[Register]] = []

    def native(self) -> Native:
        asm, shape, end = self._asm, self._shape, self._values[0]
        end_slot = asm.slot()
        asm.add(end, self._output, shape.channels)
        asm.store(end, SP, end_slot)

        def compare_with_end() -> None:
            asm.load(end, SP, end_slot)
            asm.compare(self._output, end)

        with asm.repeat_while("ne"):
            self._accumulate()
            if shape.merged:
                for first, second in self._totals:
                    asm.subtract(second, second, first)

            self._finish_channel(0)
            if shape.channels % 2:
                compare_with_end()
                with asm.skip_if("eq"):
                    self._finish_channel(1)
            else:
                self._finish_channel(1)

            pair_bytes = 2 if shape.reads_bytes else 4 * shape.pixels
            asm.add(self._input, self._input, -shape.pairs * pair_bytes)
            compare_with_end()
        return asm.finish()

    def _accumulate(self) -> None:
        asm, pairs, bias = self._asm, self._shape.pairs, self._totals[-1]
        asm.load_next(bias, self._constants)
        if pairs <= 2 * _UNROLL:
            # The biases enter as the first addends. The last pixel overwrites them last.
            self._addends = [bias] * len(self._totals)
            self._multiply(pairs)
            return

        self._addends = self._totals
        for totals in self._totals[:-1]:
            for total, value in zip(totals, bias, strict=True):
                asm.move(total, value)

        saved = asm.slot() if self._is_full else None
        if saved is not None:
            asm.store(self._output, SP, saved)
        with asm.repeat(pairs // _UNROLL, self._counter):
            self._multiply(_UNROLL)
        if saved is not None:
            asm.load(self._output, SP, saved)
        self._multiply(pairs % _UNROLL)

    def _multiply(self, pairs: int) -> None:
        pixels = self._shape.pixels
        for pair in range(pairs):
            word = self._load_weights(pair, pairs)
            if pair % self._input_pairs == 0:
                self._load_inputs(self._values[: (pairs - pair) * pixels])

            values = self._values[pair % self._input_pairs * pixels :][:pixels]
            self._multiply_word(word, values)
            self._addends = self._totals

    def _load_weights(self, pair: int, pairs: int) -> Register:
        asm = self._asm
        if self._shape.form is not WeightForm.NIBBLES:
            if pair % self._weight_pairs == 0:
                asm.load_next(self._weights[: pairs - pair], self._constants)
            return self._weights[pair % self._weight_pairs]

        # No register is free to keep the word for its second pair, so it is loaded twice.
        word = self._weights[0]
        if pair % 2 == 0:
            asm.load_next([word], self._constants)
        else:
            asm.load(word, self._constants, -4)
            asm.shift_left(word, _NIBBLE_BITS)
        asm.keep_upper_nibbles(word)
        return word

    def _load_inputs(self, values: list[Register]) -> None:
        if not self._shape.reads_bytes:
            self._asm.load_next(values, self._input)
            return
        for even, odd in zip(values[0::2], values[1::2], strict=True):
            self._asm.load_next([odd], self._input)
            self._asm.widen_even_bytes(even, odd)
            self._asm.widen_odd_bytes(odd, odd)

    def _multiply_word(self, word: Register, values: list[Register]) -> None:
        asm = self._asm

        def multiply(side: int, weights: Register) -> None:
            for totals, addends, value in zip(self._totals, self._addends, values, strict=True):
                asm.multiply_pairs(totals[side], value, weights, addends[side])

        if self._shape.merged:
            multiply(1, word)
        else:
            asm.widen_odd_bytes(self._spare, word)
            multiply(1, self._spare)
        asm.widen_even_bytes(word, word)
        multiply(0, word)

    def _finish_channel(self, side: int) -> None:
        asm, shape, constants = self._asm, self._shape, self._values[:3]
        is_shared = shape.requantizer.shared_shift is not None
        asm.load_next(constants, self._constants)

        for pixel in reversed(range(shape.pixels)):
            total = self._totals[pixel][side]
            if shape.form is WeightForm.NIBBLES:
                asm.shift_right(total, _NIBBLE_BITS)
            if shape.merged and side == 1:
                asm.shift_right(total, constants[2] if is_shared else _MERGE_SHIFT - 1)
            else:
                asm.shift_left(total, constants[2] if is_shared else 1)

            result = shape.requantizer.assemble(asm, total, constants, self._spare)
            if pixel:
                asm.store_byte(result, self._output, pixel * shape.channels)
            else:
                asm.store_next_byte(result, self._output)
