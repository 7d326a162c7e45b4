"""The assembly of `im2col`."""

from contextlib import nullcontext

from snugnet.ir.function import Native
from snugnet.ir.types import INT8
from snugnet.targets.xtensa.control import STACK, AddressRegister
from snugnet.targets.xtensa.scalar.mac16 import HIGH, LOW, WORD, Mac16Routine
from snugnet.targets.xtensa.scalar.patches import MacPatches

_MOST_UNROLLED, _UNROLL = 16, 8


class Im2colAssembly:
    def __init__(self, patches: MacPatches) -> None:
        self._patches, self._panel, self._coding = patches, patches.panel, patches.panel.coding
        self._size, self._asm = self._coding.element.bytes, Mac16Routine()
        asm = self._asm

        self._chunk, self._rows = asm.take_each("panel", "rows" if patches.taps_y > 1 else "row")
        self._offset = asm.take("offset in each row", 1)[0] if patches.taps_y > 1 else self._rows
        if patches.columns.is_padded:
            (self._column,) = asm.take("first column", 1)
        self._pixel, self._source, self._to, self._turn = asm.take_each(
            "pixel", "source", "destination", "turn"
        )
        self._mask, self._flips, self._zero_weights = asm.take_each(
            "mask of inputs", "bits to invert", "weights of zero"
        )
        self._values = asm.take("values", 3)

    def native(self) -> Native:
        asm, patches, panel, spare = self._asm, self._patches, self._panel, self._values[0]
        self._clear()
        if patches.taps_y > 1:
            asm.shift_left(self._offset, self._offset, self._size - 1)
        asm.advance(self._offset, -self._bytes(patches.columns.before), spare)

        # Gathering borrows the constants' registers.
        slots = {}
        for register, (role, value) in self._constants().items():
            asm.set(register, value)
            if not patches.is_one_run:
                slots[register] = asm.save(register, role)

        is_lone = panel.pixels == 1
        with (
            nullcontext() if is_lone else asm.repeat_while("pixel", "ne", self._pixel, panel.pixels)
        ):
            if patches.is_one_run:
                asm.move(self._source, self._rows)
            else:
                self._gather()
                for register, slot in slots.items():
                    asm.load(register, STACK, slot)
                asm.add(self._source, self._chunk, WORD * panel.staging)
            self._widen()
            if not is_lone:
                self._next_pixel()
        return asm.finish()

    def _bytes(self, columns: int) -> int:
        return columns * self._patches.input_channels * self._size

    def _constants(self) -> dict[AddressRegister, tuple[str, int]]:
        even, odd = self._coding.zero_weights
        constants = {self._zero_weights: ("weights of zero", even % 2**16 + (odd << 16))}
        if self._coding.element == INT8:
            constants[self._mask] = "mask of inputs", self._coding.input_mask
            constants[self._flips] = "bits to invert", self._coding.input_flips
        return constants

    def _clear(self) -> None:
        """Zero the pixel's number, the word that the GEMM only loads, and the end of a patch."""
        asm, panel = self._asm, self._panel
        asm.set(self._pixel, 0)
        unfilled = range(panel.patch * self._size // WORD, panel.patch_bytes // WORD)
        words = [panel.value_words] * (panel.pixels > 1) + [panel.staging + at for at in unfilled]
        for word in words:
            asm.add(self._to, self._chunk, WORD * word // 1024 * 1024)
            asm.store(self._pixel, self._to, WORD * word % 1024)

    def _next_pixel(self) -> None:
        asm, patches, spare = self._asm, self._patches, self._values[0]
        asm.advance(self._offset, patches.pitch * self._size, spare)
        if patches.columns.is_padded:
            asm.advance(self._column, patches.columns.stride, spare)
        asm.advance(self._pixel, 1)

    # Gathering

    def _gather(self) -> None:
        asm, patches, spare = self._asm, self._patches, self._values[0]
        asm.phase(
            "Gather the patch",
            table_of_rows=self._turn,
            counters=(self._mask, self._flips, self._zero_weights),
        )
        asm.add(self._to, self._chunk, WORD * self._panel.staging)
        if patches.taps_y > 1:
            asm.move(self._turn, self._rows)

        inner_columns = patches.input_width - patches.columns.span + 1
        if not patches.columns.is_padded or inner_columns <= 0:
            self._gather_rows(checks_columns=patches.columns.is_padded)
            return

        edge, done = asm.label("The window meets padding"), asm.label()
        asm.set(spare, inner_columns)
        asm.branch(edge, "geu", self._column, spare)
        self._gather_rows(checks_columns=False)
        asm.jump(done)
        asm.place(edge)
        self._gather_rows(checks_columns=True)
        asm.place(done)

    def _gather_rows(self, *, checks_columns: bool) -> None:
        asm, patches, source = self._asm, self._patches, self._source
        taps, step = patches.columns.size, self._bytes(patches.columns.dilation)
        with asm.times("row", patches.taps_y, self._mask):
            if patches.taps_y > 1:
                asm.load(source, self._turn)
                asm.advance(self._turn, WORD)
                asm.add(source, source, self._offset)
            else:
                asm.move(source, self._rows)

            if checks_columns:
                self._gather_edge(step)
            elif patches.has_joined_taps:
                self._copy(taps * patches.depth, self._values)
            else:
                with asm.times("tap", taps, self._flips):
                    passed = self._copy(patches.depth, self._values)
                    asm.advance(source, step - passed, self._values[0])

    def _gather_edge(self, step: int) -> None:
        asm, patches, (column, spare, other) = self._asm, self._patches, self._values
        outside, done = asm.label("Padding"), asm.label()
        asm.move(column, self._column)
        with asm.times("tap", patches.columns.size, self._flips):
            asm.set(spare, patches.input_width)
            asm.branch(outside, "geu", column, spare)
            passed = self._copy(patches.depth, [spare, other])
            asm.jump(done)

            asm.place(outside)
            copies = sum(1 << 8 * at for at in range(0, patches.unit, self._size))
            asm.set(spare, patches.padding % 256**self._size * copies)
            self._copy(patches.depth, [spare], fills=True)
            asm.advance(self._source, passed, spare)
            asm.place(done)
            asm.advance(self._source, step - passed, spare)
            asm.advance(column, patches.columns.dilation, spare)

    def _copy(self, elements: int, holders: list[AddressRegister], *, fills: bool = False) -> int:
        """Append elements to the patch. Returns the bytes by which the source has moved."""
        asm, unit = self._asm, self._patches.unit
        count = elements * self._size // unit

        def append(count: int) -> None:
            for first in range(0, count, len(holders)):
                pairs = list(zip(holders, range(first, count), strict=False))
                for holder, at in [] if fills else pairs:
                    asm.load(holder, self._source, unit * at, unit)
                for holder, at in pairs:
                    asm.store(holder, self._to, unit * at, unit)
            asm.advance(self._to, unit * count)

        trips = count // _UNROLL if count > _MOST_UNROLLED else 0
        if trips:
            with asm.times(f"{_UNROLL * unit} bytes", trips, self._zero_weights):
                append(_UNROLL)
                asm.advance(self._source, 0 if fills else _UNROLL * unit)
        append(count - trips * _UNROLL)
        return trips * _UNROLL * unit

    # Widening

    def _widen(self) -> None:
        asm, panel, spare = self._asm, self._panel, self._values[0]
        asm.phase("Widen the patch, and sum its correction")
        asm.clear_accumulator(spare)
        is_rotated = panel.pixels > 1 and panel.pixel_words > panel.chunk_words
        turn = self._turn if is_rotated else self._pixel
        asm.move(turn, self._pixel)

        step = WORD * panel.chunk_words * panel.pixels
        passed = step * panel.full_chunks if panel.pixel_words > panel.chunk_words else 0
        if panel.full_chunks > 1:
            asm.set(spare, panel.full_chunks)
        with asm.repeat("chunk", spare) if panel.full_chunks > 1 else nullcontext():
            read = self._widen_chunk(panel.chunk_words, turn)
            if passed:
                asm.advance(self._source, read)
                asm.advance(self._chunk, step)
            if is_rotated:
                asm.add(spare, turn, 1 - panel.pixels)
                asm.advance(turn, 1)
                asm.compute("minu", turn, turn, spare)
        if panel.last_words:
            self._widen_chunk(panel.last_words, turn)

        asm.compute("addx4", self._to, self._pixel, self._chunk)
        asm.read_accumulator(spare)
        if panel.pixels > 1:
            asm.advance(self._chunk, -passed)
        asm.store(spare, self._to, WORD * panel.corrections - passed)
        if panel.pixels == 1:
            # The word that the GEMM only loads is zeroed last, since the input may lie there.
            asm.store(self._pixel, self._to, WORD * panel.value_words - passed)

    def _widen_chunk(self, words: int, turn: AddressRegister) -> int:
        """Returns the bytes that it reads."""
        asm, (*holders, spare) = self._asm, self._values
        count = words * self._size // 2
        asm.load(holders[0], self._source)
        to = self._chunk if self._panel.pixels == 1 else self._to
        if self._panel.pixels > 1:
            asm.set(spare, WORD * words)
            asm.compute("mul16u", spare, spare, turn)

        for number in range(count):
            if number + 1 < count:
                asm.load(holders[(number + 1) % 2], self._source, WORD * (number + 1))
            if not number and self._panel.pixels > 1:
                asm.add(to, self._chunk, spare)
            made = self._split(holders[number % 2], spare)
            for word, value in enumerate(made, number * len(made)):
                asm.store(value, to, WORD * word)
                for half in (LOW, HIGH) if self._coding.zero_weights[word % 2] else ():
                    asm.multiply((value, half), (self._zero_weights, word % 2), "muls")
        return WORD * count

    def _split(self, word: AddressRegister, spare: AddressRegister) -> list[AddressRegister]:
        """The panel's words for a word of inputs."""
        asm = self._asm
        if self._coding.element != INT8:
            return [word]
        if self._coding.is_merged:
            asm.compute("and", spare, word, self._mask)
            asm.compute("xor", word, word, self._flips)
        else:
            asm.compute("xor", word, word, self._flips)
            asm.compute("and", spare, word, self._mask)
            asm.shift_right(word, word, 8, signed=False)
            asm.compute("and", word, word, self._mask)
        return [spare, word]
