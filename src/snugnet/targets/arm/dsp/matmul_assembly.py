"""The GEMM inner loop for one tile of pixels, in SMLAD."""

from collections.abc import Callable

from snugnet.ir.function import Native
from snugnet.targets.arm.assembler import SP, Register
from snugnet.targets.arm.dsp.assembler import Thumb2Routine
from snugnet.targets.arm.dsp.matmul_layout import (
    LARGEST_TILE,
    MERGE_SHIFT,
    NIBBLE_BITS,
    SLIDING_TAPS,
    MatmulLayout,
    WeightForm,
)


class MatmulAssembly:
    """Only the weights' pointer keeps its register. The others wait on the stack in turn."""

    def __init__(self, shape: MatmulLayout, is_piecewise: bool, is_aligned: bool) -> None:
        self._shape, self._is_aligned = shape, is_aligned
        roles = ["output", "constants", "inputs", "next weights"]
        roles += ["channels", "passes"] * shape.takes_sizes
        self._asm = asm = Thumb2Routine(*roles, is_piecewise=is_piecewise)
        self._output, self._constants, self._input, self._stream, *sizes = asm.arguments

        values, weights = shape.words_per_load
        others = [*sizes, *asm.take("", values + weights - 2 - len(sizes))]
        self._values = [self._output, self._constants, *others[: values - 2]]
        self._weights = others[values - 2 :]
        asm.name(weights=self._weights)
        self._temporaries = [*self._values, *self._weights]
        free = [self._input, *self._temporaries[2:]]
        self._layer_words = free[: shape.layer_words]
        self._scaling = free[shape.layer_words :][: shape.endings[0].loads]
        asm.name(pairs_of_inputs=self._values)
        asm.name(requantization_constants=[*self._layer_words, *self._scaling])
        self._totals = [
            asm.take(f"accumulators of pixel {pixel}", shape.block_size)
            for pixel in range(shape.pixels)
        ]
        self._uppers = asm.take("accumulators' upper words", shape.bias_words - shape.block_size)

        self._counter = asm.take("loop counter", 1)[0] if shape.has_counter else None

        # One LDM takes the first slots.
        self._output_slot, self._constants_slot = asm.slot("output"), asm.slot("constants")
        self._layer_slots = [asm.slot(f"layer's word {n}") for n in range(shape.layer_words)]
        self._end_slot = asm.slot("end of output")
        asm.slot("inputs")  # It is loaded and stored as a pair with the one before.
        self._bias_slot = asm.slot("biases") if shape.has_one_scale else 0
        self._size_slots = [asm.slot(role) for role in roles[4:]]
        watches_input = shape.unrolled_pairs and self._counter is None
        self._loop_end_slot = asm.slot("end of the loop's inputs") if watches_input else 0

        self._spare = self._weights[-1]
        self._last_spare = self._uppers[0] if self._uppers else self._spare
        """It is free while the results are requantized."""
        if not shape.shares_halves:
            # Separating plain weights needs a register, which is then not there to load into.
            self._weights.pop()
        self._addends: list[list[Register]] = []

    def native(self) -> Native:
        asm, shape, end = self._asm, self._shape, self._spare
        self._enter()
        with asm.repeat_while("ne", f"block of {shape.block_size} channels"):
            self._accumulate()
            if shape.shares_halves:
                self._separate()

            asm.load_first_slots([self._output, self._constants, *self._layer_words])
            in_last_block = (shape.channels - 1) % shape.block_size + 1
            for channel in range(in_last_block):
                self._finish_channel(channel)
            if in_last_block < shape.block_size:
                spent = self._totals[-1][0]
                asm.load(spent, SP, self._end_slot)
                asm.compare(self._output, spent)
                with asm.skip_if("eq"):
                    for channel in range(in_last_block, shape.block_size):
                        self._finish_channel(channel)

            asm.load_slots(end, self._input, self._end_slot)
            asm.compare(self._output, end)
        return asm.finish()

    def _enter(self) -> None:
        asm, shape, spare = self._asm, self._shape, self._totals[0][0]
        if shape.takes_sizes:
            self._keep_sizes(spare)
        else:
            asm.add(spare, self._output, shape.channels * shape.element.bytes)
            asm.store_slots(spare, self._input, self._end_slot)
            if self._loop_end_slot:
                passes = shape.pairs // shape.unrolled_pairs
                asm.add(spare, self._input, passes * shape.input_bytes(shape.unrolled_pairs))
                asm.store(spare, SP, self._loop_end_slot)

        words = self._temporaries[2:][: shape.layer_words]
        asm.load_next(words, self._constants)
        if len(words) == 2:
            asm.store_slots(words[0], words[1], self._layer_slots[0])
        elif words:
            asm.store(words[0], SP, self._layer_slots[0])
        if shape.has_one_scale:
            asm.store(self._constants, SP, self._constants_slot)
            asm.add(spare, self._constants, 4 * shape.scaling_words)
            asm.store(spare, SP, self._bias_slot)

    def _keep_sizes(self, spare: Register) -> None:
        """The output's pointer stays one value behind, since each channel starts by moving it."""
        asm, shape, (channels, passes) = self._asm, self._shape, self._asm.arguments[4:]
        asm.shift_left(channels, shape.element.bytes.bit_length() - 1)
        asm.store_slots(channels, passes, self._size_slots[0])
        asm.add(self._output, self._output, -shape.element.bytes)
        asm.add(spare, self._output, channels)
        asm.store_slots(spare, self._input, self._end_slot)
        if self._loop_end_slot:
            asm.set(spare, shape.input_bytes(shape.unrolled_pairs))
            asm.multiply(spare, spare, passes)
            asm.add(spare, spare, self._input)
            asm.store(spare, SP, self._loop_end_slot)

    def _separate(self) -> None:
        asm = self._asm
        asm.phase("Separate the merged channels' accumulators")
        for totals in self._totals:
            for couple, (first, second) in enumerate(zip(totals[0::2], totals[1::2], strict=True)):
                if self._uppers:
                    asm.subtract_long(second, self._uppers[couple], first)
                    asm.shift_right_long(second, self._uppers[couple], MERGE_SHIFT)
                else:
                    asm.subtract(second, second, first)

    def _accumulate(self) -> None:
        asm, bias = self._asm, self._totals[-1]
        asm.phase("Start from the biases, and accumulate the products")
        if self._shape.has_one_scale:
            asm.load(self._constants, SP, self._bias_slot)
            asm.load_next([*bias, *self._uppers], self._constants)
            asm.store(self._constants, SP, self._bias_slot)
            asm.store(self._output, SP, self._output_slot)
        else:
            asm.load_next([*bias, *self._uppers], self._constants)
            asm.store_slots(self._output, self._constants, self._output_slot)
        if not self._shape.slides:
            self._add_pairs(bias, self._multiply)
            return

        # Sliding keeps one weight word ahead, and so ends by loading a word that is no weight.
        asm.load_next([self._spare], self._stream)
        self._add_pairs(bias, self._slide)
        asm.add(self._stream, self._stream, -4)

    def _add_pairs(self, bias: list[Register], multiply: Callable[[int], None]) -> None:
        asm, pairs, unrolled = self._asm, self._shape.pairs, self._shape.unrolled_pairs
        if not unrolled:
            # The biases enter as the first addends. The last pixel overwrites them last.
            self._addends = [bias] * len(self._totals)
            multiply(pairs)
            return

        self._addends = self._totals
        for totals in self._totals[:-1]:
            for total, value in zip(totals, bias, strict=True):
                asm.move(total, value)

        item = f"{unrolled} pairs of inputs"
        if self._counter is None:
            with asm.repeat_while("ne", item):
                multiply(unrolled)
                asm.load(self._values[0], SP, self._loop_end_slot)
                asm.compare(self._input, self._values[0])
        else:
            if self._shape.takes_sizes:
                asm.load(self._counter, SP, self._size_slots[1])
            else:
                asm.set(self._counter, pairs // unrolled)
            with asm.repeat_while("ne", item):
                multiply(unrolled)
                asm.count_down(self._counter)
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
            asm.load_next([word], self._stream)
            self._multiply_word(word, columns[1:][:pixels], 0)
            asm.load_next([second, word], self._stream)
            self._multiply_word(second, [*rest, first][:pixels], 0)

    def _load_weights(self, number: int, count: int) -> Register:
        asm = self._asm
        if self._shape.form is not WeightForm.NIBBLES:
            if number % len(self._weights) == 0:
                asm.load_next(self._weights[: count - number], self._stream)
            return self._weights[number % len(self._weights)]

        # No register is free to keep the word for its second pair, so it is loaded twice.
        word = self._weights[0]
        if number % 2 == 0:
            asm.load_next([word], self._stream)
        else:
            asm.load(word, self._stream, -4)
            asm.shift_left(word, NIBBLE_BITS)
        asm.keep_upper_nibbles(word)
        return word

    def _load_inputs(self, values: list[Register]) -> None:
        """The weights of the pairs before are used up, so the spare is free."""
        asm = self._asm
        if self._shape.reads_bytes:
            for odd in values[1::2]:
                asm.load_next_packed(odd, self._input, 1, self._spare)
            for even, odd in zip(values[0::2], values[1::2], strict=True):
                asm.widen_even_bytes(even, odd)
                asm.widen_odd_bytes(odd, odd)
        elif self._shape.reads_in_place and not self._is_aligned:
            for value in values:
                asm.load_next_packed(value, self._input, 2, self._spare)
        else:
            asm.load_next(values, self._input)

    def _multiply_word(self, word: Register, values: list[Register], couple: int) -> None:
        asm = self._asm

        def multiply(channel: int, weights: Register) -> None:
            for totals, addends, value in zip(self._totals, self._addends, values, strict=True):
                asm.multiply_pairs(totals[channel], value, weights, addends[channel])

        if self._uppers:
            second = self._totals[0][2 * couple + 1]
            asm.multiply_pairs_long(second, self._uppers[couple], values[0], word)
        elif self._shape.merged:
            multiply(2 * couple + 1, word)
        else:
            asm.widen_odd_bytes(self._spare, word)
            multiply(2 * couple + 1, self._spare)
        asm.widen_even_bytes(word, word)
        multiply(2 * couple, word)

    def _finish_channel(self, channel: int) -> None:
        asm, shape = self._asm, self._shape
        ending = shape.endings[channel % 2]
        asm.phase(f"Requantize and store the block's channel {channel}")
        if ending.has_own_shift:
            asm.load_next([self._last_spare], self._constants)
        for totals in self._totals:
            shift = asm.shift_left if ending.shift >= 0 else asm.shift_right
            shift(totals[channel], abs(ending.shift))
            asm.shift_left(totals[channel], self._last_spare if ending.has_own_shift else 0)

        asm.load_next(self._scaling[: ending.loads], self._constants)
        constants = [*self._scaling, *self._layer_words]
        for pixel in range(shape.pixels)[:: 1 if shape.takes_sizes else -1]:
            total = self._totals[pixel][channel]
            result = ending.requantizer.assemble(asm, total, constants, self._last_spare)
            self._store(result, pixel, channel)

    def _store(self, result: Register, pixel: int, channel: int) -> None:
        asm, shape, size = self._asm, self._shape, self._shape.element.bytes
        pitch = self._totals[0][0]
        if not shape.takes_sizes and pixel:
            offset = pixel * shape.groups * shape.channels * size
            asm.store_narrow(result, self._output, offset, size)
        elif not shape.takes_sizes:
            asm.store_next_narrow(result, self._output, size)
        elif pixel:
            asm.store_indexed(result, self._output, pitch, pixel, size)
        else:
            asm.store_after_step(result, self._output, size)
            if channel == 0 and shape.pixels > 1:
                asm.load(pitch, SP, self._size_slots[0])
