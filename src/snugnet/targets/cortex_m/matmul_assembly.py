"""The routine that multiplies a tile."""

import math
from collections.abc import Callable

from snugnet.ir.function import Native
from snugnet.targets.cortex_m.assembler import SP, Register, Routine
from snugnet.targets.cortex_m.matmul_layout import (
    LARGEST_TILE,
    NIBBLE_BITS,
    SLIDING_TAPS,
    WORDS_PER_LOAD,
    Matmul,
    WeightForm,
    left_shift_of,
)


class MatmulAssembly:
    def __init__(self, shape: Matmul) -> None:
        self._shape = shape
        self._asm = asm = Routine(arguments=3)
        self._output, self._input, self._constants = asm.arguments

        self._values, self._weights = map(asm.take, WORDS_PER_LOAD[shape.pixels, shape.block_size])
        self._temporaries = [*self._values, *self._weights]
        self._totals = [asm.take(shape.block_size) for _ in range(shape.pixels)]

        # A tile of three leaves no register over, so its counter borrows the output's.
        self._is_full = shape.pixels == LARGEST_TILE
        self._counter = self._output if self._is_full else asm.take(1)[0]
        self._spare = self._weights[-1]
        if not shape.merged:
            # Separating plain weights needs a register, which is then not there to load into.
            self._weights.pop()
        self._addends: list[list[Register]] = []

    def native(self) -> Native:
        asm, shape, end = self._asm, self._shape, self._values[0]
        size, end_slot = shape.requantizer.element.bytes, asm.slot()
        asm.add(end, self._output, shape.channels * size)
        asm.store(end, SP, end_slot)

        def compare_with_end() -> None:
            asm.load(end, SP, end_slot)
            asm.compare(self._output, end)

        with asm.repeat_while("ne"):
            self._accumulate()
            if shape.merged:
                for totals in self._totals:
                    for first, second in zip(totals[0::2], totals[1::2], strict=True):
                        asm.subtract(second, second, first)

            in_last_block = (shape.channels - 1) % shape.block_size + 1
            for channel in range(in_last_block):
                self._finish_channel(channel)
            if in_last_block < shape.block_size:
                compare_with_end()
                with asm.skip_if("eq"):
                    for channel in range(in_last_block, shape.block_size):
                        self._finish_channel(channel)

            read = 2 * shape.pairs if shape.reads_bytes else 4 * math.prod(shape.input_words)
            asm.add(self._input, self._input, -read)
            compare_with_end()
        return asm.finish()

    def _accumulate(self) -> None:
        asm, bias = self._asm, self._totals[-1]
        asm.load_next(bias, self._constants)
        if not self._shape.slides:
            self._add_pairs(bias, self._multiply)
            return

        # Sliding keeps one weight word ahead, and so ends by loading a word that is none.
        asm.load_next([self._spare], self._constants)
        self._add_pairs(bias, self._slide)
        asm.add(self._constants, self._constants, -4)

    def _add_pairs(self, bias: list[Register], multiply: Callable[[int], None]) -> None:
        asm, pairs, unrolled = self._asm, self._shape.pairs, self._shape.unrolled_pairs
        if pairs <= 2 * unrolled:
            # The biases enter as the first addends. The last pixel overwrites them last.
            self._addends = [bias] * len(self._totals)
            multiply(pairs)
            return

        self._addends = self._totals
        for totals in self._totals[:-1]:
            for total, value in zip(totals, bias, strict=True):
                asm.move(total, value)

        saved = asm.slot() if self._is_full else None
        if saved is not None:
            asm.store(self._output, SP, saved)
        with asm.repeat(pairs // unrolled, self._counter):
            multiply(unrolled)
        if saved is not None:
            asm.load(self._output, SP, saved)
        multiply(pairs % unrolled)

    def _multiply(self, pairs: int) -> None:
        pixels, couples = self._shape.pixels, self._shape.block_size // 2
        per_load = len(self._values) // pixels
        for pair in range(pairs):
            if pair % per_load == 0:
                self._load_inputs(self._values[: (pairs - pair) * pixels])
            values = self._values[pair % per_load * pixels :][:pixels]
            for couple in range(couples):
                word = self._load_weights(pair * couples + couple, pairs * couples)
                self._multiply_word(word, values, couple)
            self._addends = self._totals

    def _slide(self, pairs: int) -> None:
        asm, pixels, word = self._asm, self._shape.pixels, self._spare
        columns = self._temporaries[: min(pixels + SLIDING_TAPS - 1, 4)]
        first, second, *rest = columns
        for _ in range(pairs // SLIDING_TAPS):
            asm.load_next(columns, self._input)
            self._multiply_word(word, columns[:pixels], 0)
            self._addends = self._totals

            # The columns that have been used up make room for the fifth, and for more weights.
            if pixels == LARGEST_TILE:
                asm.load_next([first], self._input)
            asm.load_next([word], self._constants)
            self._multiply_word(word, columns[1:][:pixels], 0)
            asm.load_next([second, word], self._constants)
            self._multiply_word(second, [*rest, first][:pixels], 0)

    def _load_weights(self, number: int, count: int) -> Register:
        asm = self._asm
        if self._shape.form is not WeightForm.NIBBLES:
            if number % len(self._weights) == 0:
                asm.load_next(self._weights[: count - number], self._constants)
            return self._weights[number % len(self._weights)]

        # No register is free to keep the word for its second pair, so it is loaded twice.
        word = self._weights[0]
        if number % 2 == 0:
            asm.load_next([word], self._constants)
        else:
            asm.load(word, self._constants, -4)
            asm.shift_left(word, NIBBLE_BITS)
        asm.keep_upper_nibbles(word)
        return word

    def _load_inputs(self, values: list[Register]) -> None:
        asm = self._asm
        if self._shape.reads_bytes:
            asm.load_next_unaligned(values[1::2], self._input)
            for even, odd in zip(values[0::2], values[1::2], strict=True):
                asm.widen_even_bytes(even, odd)
                asm.widen_odd_bytes(odd, odd)
        elif self._shape.reads_in_place:
            asm.load_next_unaligned(values, self._input)
        else:
            asm.load_next(values, self._input)

    def _multiply_word(self, word: Register, values: list[Register], couple: int) -> None:
        asm = self._asm

        def multiply(channel: int, weights: Register) -> None:
            for totals, addends, value in zip(self._totals, self._addends, values, strict=True):
                asm.multiply_pairs(totals[channel], value, weights, addends[channel])

        if self._shape.merged:
            multiply(2 * couple + 1, word)
        else:
            asm.widen_odd_bytes(self._spare, word)
            multiply(2 * couple + 1, self._spare)
        asm.widen_even_bytes(word, word)
        multiply(2 * couple, word)

    def _finish_channel(self, channel: int) -> None:
        asm, shape = self._asm, self._shape
        size, constants = shape.requantizer.element.bytes, self._temporaries[: shape.scaling_words]
        asm.load_next(constants, self._constants)
        goes_right, shared = left_shift_of(shape, channel)
        shift = asm.shift_right if goes_right else asm.shift_left

        for pixel in reversed(range(shape.pixels)):
            total = self._totals[pixel][channel]
            if shape.form is WeightForm.NIBBLES:
                asm.shift_right(total, NIBBLE_BITS)
            shift(total, constants[-1] if shared is None else shared)

            result = shape.requantizer.assemble(asm, total, constants, self._spare)
            if pixel:
                offset = pixel * shape.groups * shape.channels * size
                asm.store_narrow(result, self._output, offset, size)
            else:
                asm.store_next_narrow(result, self._output, size)
