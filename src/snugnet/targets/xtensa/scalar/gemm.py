"""The GEMM on MAC16: a chunk of a channel's weights stays in registers for all pixels of a tile.

Each multiply is one instruction, and every other one loads two more inputs. Sums wrap in the
accumulator's low 32 bits. A channel's record is its bias, its requantization and its weights.
With one scale, the requantization comes once, before the first record.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from snugnet.ir import Builder
from snugnet.ir.function import Function, Native
from snugnet.ir.types import INT16, INT32, UINT32
from snugnet.support.text import counted
from snugnet.targets.xtensa.assembler import MovingPointer
from snugnet.targets.xtensa.control import STACK, AddressRegister
from snugnet.targets.xtensa.scalar.mac16 import FIRST_FACTORS, HIGH, LOW, WORD, Mac16Routine
from snugnet.targets.xtensa.scalar.panel import MacPanel
from snugnet.targets.xtensa.scalar.requantize import MulshRequantizer

LONGEST_TILE = 50_000
"""The most inputs of all pixels together. A product is under 2^23, and the accumulator's high bits
count the carries of all of a channel's sums, so they stay in range."""
_INSTRUCTIONS_PER_CALL, _INSTRUCTIONS_PER_CHANNEL = 28, 21


@dataclass(frozen=True)
class MacTile:
    panel: MacPanel
    channels: int
    pitch: int
    """The output's elements from one pixel to the next."""
    requantizer: MulshRequantizer
    accumulates: bool = False
    """The sums are added to the output, and the records have no bias."""
    has_one_scale: bool = False

    @property
    def layer_words(self) -> int:
        return self.requantizer.words * self.has_one_scale

    @property
    def head_words(self) -> int:
        return 0 if self.accumulates else 1 + self.requantizer.words - self.layer_words

    @property
    def record_words(self) -> int:
        return self.head_words + self.panel.weight_words

    @property
    def instructions(self) -> float:
        panel = self.panel
        unpacking = 1 if panel.coding.is_merged else 2
        per_word = 2 * panel.pixels + unpacking + panel.pixels / panel.chunk_words
        finishing = panel.pixels * (3 + self.requantizer.instructions)
        per_channel = panel.pixel_words * per_word + finishing + _INSTRUCTIONS_PER_CHANNEL
        return _INSTRUCTIONS_PER_CALL + self.channels * per_channel


@lru_cache(maxsize=256)
def multiplication(tile: MacTile) -> Function:
    """The function `(output, panel, records)`."""
    b, panel, coding = Builder(), tile.panel, tile.panel.coding
    sizes = f"{counted(panel.pixels, 'pixel')} of {panel.patch} inputs"
    summary = f"Multiply {sizes} by the weights of {counted(tile.channels, 'channel')}."

    with b.function("gemm", summary=summary, natives=[_GemmAssembly(tile).native()]):
        extent = (panel.pixels - 1) * tile.pitch + tile.channels
        output = b.output("output", tile.requantizer.element, (extent,))
        words = b.input("panel", INT32, (panel.words,))
        size = tile.layer_words + tile.channels * tile.record_words
        records = b.input("records", INT32, (size,))
        values = b.view("values", words.data, (panel.value_words, 2), INT16)

        with b.grid(channel=tile.channels, pixel=panel.pixels) as (channel, pixel):
            start = records.address(channel * tile.record_words + tile.layer_words)
            record = b.view("record", start, (tile.record_words,))
            total = b.variable("total", words[pixel + panel.corrections].cast(UINT32))
            with b.serial("i", panel.weight_words) as i:
                stored = b.bind("stored", record[i + tile.head_words].cast(UINT32))
                first = b.bind("first", panel.place(pixel, i * coding.registers))
                for register in range(coding.registers):
                    weights = b.bind("weights", coding.unpacked(stored, register))
                    for half in (LOW, HIGH):
                        weight = (weights >> 16 * half).cast(INT16).cast(INT32)
                        product = values[first + register, half].cast(INT32) * weight
                        b.assign(total, total.value + product.cast(UINT32))

            at = b.bind("at", pixel * tile.pitch + channel)
            if tile.accumulates:
                added = tile.requantizer.define(b, total.value, record, 0).cast(UINT32)
                b.store(output, at, (output[at].cast(UINT32) + added).cast(INT32))
            else:
                biased = total.value + record[0].cast(UINT32)
                scaling = (records, 0) if tile.has_one_scale else (record, 1)
                b.store(output, at, tile.requantizer.define(b, biased, *scaling))
    return b.result


class _GemmAssembly:
    def __init__(self, tile: MacTile) -> None:
        self._tile, self._panel, self._asm = tile, tile.panel, Mac16Routine()
        asm, panel = self._asm, tile.panel
        self._output, self._inputs, self._record, self._mask = asm.take_each(
            "output", "panel", "record", "mask of weights"
        )
        self._waiting = asm.take("sums of the pixels whose turn it is not", panel.pixels - 1)
        asm.name(inputs=FIRST_FACTORS)

        # The last sum, a correction and the requantizer's constants take the weights' registers.
        count = max(panel.chunk_words, 2 + tile.requantizer.registers)
        self._is_crowded = asm.free_registers <= count
        """Whether the output's pointer and the records' end wait on the stack."""
        self._weights = asm.take("weights", count - self._is_crowded)
        if self._is_crowded:
            self._weights.append(self._output)
            asm.name(weights=self._output)
        self._end = self._weights[0] if self._is_crowded else asm.take("end of the records", 1)[0]
        self._position = 0
        """The bytes from the channel's record to its pointer."""
        self._rereads_record = tile.head_words > 1

    def native(self) -> Native:
        asm, tile, end = self._asm, self._tile, self._end
        self._scale_slots = []
        for word in range(tile.layer_words):
            asm.load(end, self._record, WORD * word)
            self._scale_slots.append(asm.save(end, f"requantization constant {word}"))
        asm.advance(self._record, WORD * tile.layer_words)

        asm.set(end, WORD * tile.channels * tile.record_words)
        asm.add(end, end, self._record)
        if self._is_crowded:
            self._end_slot = asm.save(end, "end of the records")
            self._output_slot = asm.save(self._output, "output")
        asm.set(self._mask, self._panel.coding.mask)
        asm.advance(self._inputs, -WORD)

        with asm.repeat_while("channel", "ne", self._record, end):
            self._start()
            self._accumulate()
            self._finish()
        return asm.finish()

    def _start(self) -> None:
        asm, start = self._asm, self._weights[0]
        if not self._tile.accumulates:
            asm.load(start, self._record)
        for register in FIRST_FACTORS:
            asm.load_next(register, self._inputs)
        if self._tile.accumulates:
            asm.clear_accumulator(start)
            return

        # The mask's low byte is near zero, whichever it is.
        asm.write_accumulator(self._mask, HIGH)
        for waiting in self._waiting:
            asm.move(waiting, start)
        asm.write_accumulator(start)

    def _accumulate(self) -> None:
        asm, panel = self._asm, self._panel
        step, position = WORD * panel.chunk_words // panel.coding.registers, 0
        if panel.full_chunks > 1:
            asm.set(self._weights[0], panel.full_chunks)
            with asm.repeat(f"{2 * panel.chunk_words} inputs", self._weights[0]):
                self._chunk(panel.chunk_words, 0, step)
            position = panel.full_chunks * step
        else:
            self._chunk(panel.chunk_words, 0)
        if panel.last_words:
            self._chunk(panel.last_words, panel.full_chunks * step - position)
        self._position = position

    def _chunk(self, words: int, offset: int, step: int = 0) -> None:
        asm, weights = self._asm, self._weights[:words]
        self._unpack(weights, WORD * self._tile.head_words + offset, step)
        for turn in range(self._panel.pixels):
            if turn:
                asm.exchange_accumulator(self._waiting[turn - 1])
            for number, weight in enumerate(weights):
                inputs = FIRST_FACTORS[number % 2]
                asm.multiply((inputs, LOW), (weight, LOW))
                asm.multiply((inputs, HIGH), (weight, HIGH), then_load=(inputs, self._inputs))

    def _unpack(self, weights: Sequence[AddressRegister], offset: int, step: int) -> None:
        asm, coding = self._asm, self._panel.coding
        groups = [weights[n:][: coding.registers] for n in range(0, len(weights), coding.registers)]
        for number, group in enumerate(groups):
            asm.load(group[0], self._record, offset + WORD * number)
        asm.advance(self._record, step)

        for word, *others in groups:
            for number, other in enumerate(others, 1):
                if not coding.is_merged:
                    asm.shift_right(other, word, coding.bits * number, signed=False)
                asm.compute("and", other, word if coding.is_merged else other, self._mask)
            if not coding.is_merged:
                asm.compute("and", word, word, self._mask)

    def _finish(self) -> None:
        asm, tile, panel, requantizer = self._asm, self._tile, self._panel, self._tile.requantizer
        last, spare, *held = self._weights
        by_turn, chunks = [*self._waiting, last], panel.full_chunks + bool(panel.last_words)
        sums = [by_turn[(pixel + chunks - 1) % panel.pixels] for pixel in range(panel.pixels)]
        asm.phase("Correct the sums, and finish them", sums=sums)

        # Two registers take turns, so that no addition waits for its load.
        corrections = (spare, held[0]) if held else (spare,)
        for first in range(0, panel.pixels, len(corrections)):
            pairs = list(zip(sums[first:], corrections, strict=False))
            for pixel, (_, correction) in enumerate(pairs, first):
                asm.load(correction, self._inputs, WORD * pixel)
            if not first:
                asm.advance(self._record, -self._position * self._rereads_record)
                asm.read_accumulator(last)
            for total, correction in pairs:
                asm.add(total, total, correction)

        scaling = (STACK, self._scale_slots[0]) if self._scale_slots else (self._record, WORD)
        requantizer.prepare(asm, *scaling, held)
        asm.advance(self._inputs, -WORD * (panel.corrections + 1))
        output = spare if self._is_crowded else self._output
        if self._is_crowded:
            asm.load(output, STACK, self._output_slot)
        if tile.accumulates:
            asm.load(spare, output)
        requantizer.assemble(asm, sums, held)
        if tile.accumulates:
            asm.add(last, last, spare)
        self._store(sums, output)

    def _store(self, results: Sequence[AddressRegister], output: AddressRegister) -> None:
        asm, tile = self._asm, self._tile
        size, pointer = tile.requantizer.element.bytes, MovingPointer(asm, output)
        for pixel, result in enumerate(results):
            pointer.store(result, pixel * tile.pitch * size, size)
        if self._is_crowded:
            asm.load(self._end, STACK, self._end_slot)
        pointer.move_origin(size)
        if self._is_crowded:
            asm.store(output, STACK, self._output_slot)
        passed = 0 if self._rereads_record else self._position
        asm.advance(self._record, WORD * tile.record_words - passed)
