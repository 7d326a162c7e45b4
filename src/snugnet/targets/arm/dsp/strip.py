"""The routine that filters a strip of pixels, channel after channel."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from snugnet.graph.window import Window
from snugnet.ir import Expr
from snugnet.ir.expr import select
from snugnet.ir.function import Native
from snugnet.ir.types import DType
from snugnet.targets.arm.assembler import SP, Register
from snugnet.targets.arm.dsp.assembler import OFFSETS, Thumb2Routine
from snugnet.targets.arm.dsp.factors import FactorRequantizer
from snugnet.targets.arm.dsp.requantize import DspRequantizer

Places = tuple[tuple[int, int], ...]
"""The row and column of the one or two values in a register."""

SHARED_REGISTERS = 11
"""The registers that accumulators, weights and inputs share."""
_INPUT_REGISTERS, _FINISHING_REGISTERS = 2, 5
_WIDEST_STACKED, _MOST_WEIGHT_WORDS = 3, 4
_CYCLES_PER_CALL, _CYCLES_PER_CHANNEL, _CYCLES_PER_ROW = 36, 12, 3


@dataclass(frozen=True)
class TapPairs:
    """How the taps pair up. A band is the weight words of one row, or of two that are stacked."""

    rows: int
    columns: int

    @property
    def stacked_rows(self) -> int:
        return self.rows - self.rows % 2 if self.columns <= _WIDEST_STACKED else 0

    @cached_property
    def bands(self) -> list[list[Places]]:
        columns = range(self.columns)
        stacked: list[list[Places]] = [
            [((y, x), (y + 1, x)) for x in columns] for y in range(0, self.stacked_rows, 2)
        ]
        return stacked + [
            [tuple((y, x) for x in columns[first : first + 2]) for first in columns[::2]]
            for y in range(self.stacked_rows, self.rows)
        ]

    @property
    def words(self) -> int:
        return sum(map(len, self.bands))

    @property
    def words_as_bytes(self) -> int:
        """How many words can shrink to bytes. A last word of one weight holds the factor too."""
        return self.words - (self.words % 2 and len(self.bands[-1][-1]) == 1)

    @property
    def longest_strip(self) -> int:
        weights = min(len(self.bands[0]), _MOST_WEIGHT_WORDS)
        return SHARED_REGISTERS - max(weights + _INPUT_REGISTERS, _FINISHING_REGISTERS)

    def half_of(self, row: Expr, column: Expr) -> Expr:
        """Where a tap's weight is among the halves of all words."""
        stacked, even = self.stacked_rows, self.columns + self.columns % 2
        along = (row - stacked) * even + column + stacked * self.columns
        if not stacked:
            return along
        return select(row < stacked, ((row >> 1) * self.columns + column) * 2 + (row & 1), along)


@dataclass(frozen=True)
class Strip:
    taps: TapPairs
    window: Window
    """The window's columns count from the first that is not padding."""
    pixels: int
    reach: int
    """The columns from here on are padding, or unread."""
    channels: int
    multiplier: int
    """The outputs of neighbouring channels are this far apart."""
    padding: int | None
    """The padding's value, if the strip reads any."""
    requantizer: DspRequantizer
    input_type: DType

    @property
    def has_bytes(self) -> bool:
        """Whether two words of weights are stored as the even and the odd bytes of one."""
        return isinstance(self.requantizer, FactorRequantizer)

    @property
    def record_words(self) -> int:
        if self.has_bytes:
            return 3 + (self.taps.words_as_bytes + 1) // 2
        return 1 + self.taps.words + self.requantizer.words

    def operands(self, words: Sequence[Places]) -> dict[Places, list[tuple[int, int]]]:
        """The inputs for some weight words, each with the pixels and words that it meets.

        In this order, no more than two values are ever alive.
        """
        uses: dict[Places, list[tuple[int, int]]] = defaultdict(list)
        for pixel in range(self.pixels):
            columns = self.window.taps(pixel)
            for number, word in enumerate(words):
                uses[tuple((y, columns[x]) for y, x in word)].append((pixel, number))

        def order(places: Places) -> tuple[int, int, int]:
            return places[0][1] % self.window.dilation, places[0][1], len(places)

        return {places: uses[places] for places in sorted(uses, key=order)}

    @property
    def cycles(self) -> float:
        per_channel: float = _CYCLES_PER_CHANNEL + self.pixels * self.requantizer.cycles
        for band in self.taps.bands:
            operands = self.operands(band)
            loads = len({place for places in operands for place in places})
            packings = sum(len(places) - 1 for places in operands)
            per_channel += 1 + len(band) * (self.pixels + 1) + 1.5 * loads + packings
        per_channel += self.has_bytes * self.taps.words_as_bytes
        per_row = _CYCLES_PER_ROW * self.taps.rows
        return _CYCLES_PER_CALL + per_row + self.channels * (per_channel + per_row)


class StripAssembly:
    """The pointers live on the stack, which leaves their registers to the accumulators."""

    routine = Thumb2Routine

    def __init__(self, strip: Strip) -> None:
        self._strip, self._size = strip, strip.input_type.bytes
        self._output_size = strip.requantizer.element.bytes
        self._asm = asm = self.routine("output", "table of rows", "constants", "offset")
        self._pointer, first, self._constants, second = asm.arguments
        shared = [first, second, *asm.take("", SHARED_REGISTERS - 2)]
        self._fresh, self._temporaries = shared[: strip.pixels], shared[strip.pixels :]
        asm.name(accumulators=self._fresh)
        asm.name(weights_and_inputs=self._temporaries, requantization_constants=self._temporaries)
        self._bias = first
        self._totals: dict[int, Register] = {}

        self._output_slot, self._end_slot = asm.slot("output"), asm.slot("end of output")
        self._addend_slot = asm.slot("addend") if strip.has_bytes else 0
        self._padding_slot, self._constants_slot = asm.slot("padding"), asm.slot("constants")
        self._row_slots = [asm.slot(f"input row {row}") for row in range(strip.taps.rows)]
        self._advanced: set[int] = set()
        """The rows whose pointer has moved on to the next channel."""
        self._next_word = 0
        """The first word of weights that is still to come."""
        self._position = 0
        """The word of a channel's record at which the constants' pointer stands."""

    def native(self) -> Native:
        self._enter()
        with self._asm.repeat_while("ne", "channel"):
            for band in self._strip.taps.bands:
                self._add_band(band)
            self._finish()
        return self._asm.finish()

    def _enter(self) -> None:
        asm, strip, spare = self._asm, self._strip, self._temporaries[-1]
        output, table, _, offset = asm.arguments
        asm.store(output, SP, self._output_slot)
        asm.add(spare, output, strip.channels * strip.multiplier * self._output_size)
        asm.store(spare, SP, self._end_slot)
        if strip.has_bytes:
            asm.load_next([spare], self._constants)
            asm.store(spare, SP, self._addend_slot)
        if strip.padding is not None:
            asm.set(spare, (strip.padding & 0xFFFF) * 0x10001)
            asm.store(spare, SP, self._padding_slot)

        asm.shift_left(offset, self._size - 1)
        for row, slot in enumerate(self._row_slots):
            asm.load(spare, table, 4 * row)
            asm.add(spare, spare, offset)
            asm.store(spare, SP, slot)

    def _add_band(self, band: Sequence[Places]) -> None:
        asm, rows = self._asm, sorted({row for row, _ in band[0]})
        pointers = {rows[0]: self._pointer}
        if len(rows) == 2:
            # In a full strip the second row borrows the register of the constants.
            is_full = len(self._temporaries) == len(band) + _INPUT_REGISTERS
            pointers[rows[1]] = self._constants if is_full else self._temporaries[-1]
        borrows = self._constants in pointers.values()
        title = f"Accumulate filter row {' and '.join(map(str, rows))}"
        asm.phase(title, row_pointer=pointers.values())

        for first in range(0, len(band), _MOST_WEIGHT_WORDS):
            words = band[first : first + _MOST_WEIGHT_WORDS]
            weights = self._temporaries[: len(words)]
            self._load_weights(weights)
            if borrows:
                asm.store(self._constants, SP, self._constants_slot)
            if len(rows) == 2:
                asm.load_slots(pointers[rows[0]], pointers[rows[1]], self._row_slots[rows[0]])
            elif first == 0:
                asm.load(self._pointer, SP, self._row_slots[rows[0]])
            self._add_words(words, weights, pointers)

        if len(rows) == 2:
            asm.store_slots(pointers[rows[0]], pointers[rows[1]], self._row_slots[rows[0]])
        else:
            asm.store(self._pointer, SP, self._row_slots[rows[0]])
        if borrows:
            asm.load(self._constants, SP, self._constants_slot)

    def _load_weights(self, weights: Sequence[Register]) -> None:
        """The next words of weights, and with the first of them the bias."""
        asm, first = self._asm, self._next_word
        words = range(first, first + len(weights))
        narrow = self._strip.has_bytes * self._strip.taps.words_as_bytes
        places = [1 + (word // 2 if self._strip.has_bytes else word) for word in words]
        self._next_word = words.stop

        loaded = list(weights[: places[-1] + 1 - places[0]])
        self._load_record(loaded if first else [self._bias, *loaded], places[0] if first else 0)
        for word, place, to in reversed(list(zip(words, places, weights, strict=True))):
            source = loaded[place - places[0]]
            if word < narrow:
                (asm.widen_odd_bytes if word % 2 else asm.widen_even_bytes)(to, source)
            elif to != source:
                asm.move(to, source)

    def _load_record(self, to: Sequence[Register], place: int, *, is_last: bool = False) -> None:
        """A word that two loads share is behind the pointer at the second."""
        asm, distance = self._asm, 4 * (place - self._position)
        if distance and len(to) <= 2 and not is_last:
            asm.load_words(to, self._constants, distance)
            return
        asm.add(self._constants, self._constants, distance)
        asm.load_next(to, self._constants)
        self._position = place + len(to)

    def _add_words(
        self, words: Sequence[Places], weights: Sequence[Register], pointers: Mapping[int, Register]
    ) -> None:
        asm, operands = self._asm, self._strip.operands(words)
        free = [r for r in self._temporaries[len(weights) :] if r not in pointers.values()]
        last_use = {place: places for places in operands for place in places}
        waiting, held = list(last_use), dict[tuple[int, int], Register]()
        # The word of padding fills both halves, so a column of it takes one load.
        unread = {p[1] for p in operands if p[0][1] == p[-1][1] and len(p) == 2}
        unread = {place for place in unread if not self._is_inside(place[1])}

        for places, uses in operands.items():
            # Loads that follow each other take a cycle less, so they fill every free register.
            if any(place not in held for place in places):
                while free and waiting:
                    place = waiting.pop(0)
                    held[place] = free.pop()
                    if place not in unread:
                        self._load(held[place], pointers[place[0]], *place)

            # Packing keeps the lower half, which is all that later uses read.
            value = held[places[0]]
            if len(places) == 2 and any(self._is_inside(column) for _, column in places):
                asm.pack_low_halves(value, value, held[places[1]])
            for pixel, number in uses:
                addend = self._totals.get(pixel, self._bias)
                if pixel not in self._totals:
                    self._totals[pixel] = self._fresh.pop()  # The bias's register is the last.
                self._multiply(places, self._totals[pixel], value, weights[number], addend)
            free += [held.pop(place) for place in places if last_use[place] == places]

    def _multiply(
        self, places: Places, to: Register, value: Register, weight: Register, addend: Register
    ) -> None:
        multiply = self._asm.multiply_pairs if len(places) == 2 else self._asm.multiply_halves
        multiply(to, value, weight, addend)

    def _load_padding(self, to: Register) -> None:
        self._asm.load(to, SP, self._padding_slot)

    def _is_inside(self, column: int) -> bool:
        return 0 <= column < self._strip.reach

    def _load(self, to: Register, pointer: Register, row: int, column: int) -> None:
        asm = self._asm
        if not self._is_inside(column):
            self._load_padding(to)
        elif column == 0 and row not in self._advanced:
            asm.load_next_narrow(to, pointer, self._size)
            self._advanced.add(row)
        else:
            offset = column * self._strip.channels - (row in self._advanced)
            asm.load_narrow(to, pointer, offset * self._size, self._size)

    def _finish(self) -> None:
        asm, strip, output = self._asm, self._strip, self._pointer
        end, spare = self._temporaries[-2:]
        asm.phase("Requantize and store")
        if strip.has_bytes:
            factors, multiplier, end, addend, *_ = self._temporaries
            self._load_record([factors, multiplier], strip.record_words - 2, is_last=True)
            asm.load_first_slots([output, end, addend])
            constants = [multiplier, factors, addend]
        else:
            constants = self._temporaries[: strip.requantizer.words]
            asm.load_next(constants, self._constants)
            asm.load_slots(output, end, self._output_slot)

        step = strip.multiplier * self._output_size
        for pixel in reversed(range(strip.pixels)):
            result = strip.requantizer.assemble(asm, self._totals[pixel], constants, spare)
            base, offset = output, pixel * strip.channels * step
            if offset not in OFFSETS:
                base = self._totals[pixel] if result == spare else spare
                asm.add(base, output, offset - offset % OFFSETS.stop)
            if pixel:
                asm.store_narrow(result, base, offset % OFFSETS.stop, self._output_size)
            else:
                asm.store_next_narrow(result, output, self._output_size)

        asm.add(output, output, step - self._output_size)
        asm.store(output, SP, self._output_slot)
        asm.compare(output, end)
