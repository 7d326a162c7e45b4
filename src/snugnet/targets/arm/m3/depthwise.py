"""Integer depthwise convolution in the DSP extension's strips, with one MLA for each tap."""

from snugnet.ir.function import Native
from snugnet.kernels.tiling import TileRun
from snugnet.targets.arm.assembler import SP, Register
from snugnet.targets.arm.dsp.depthwise_strips import StripDepthwise
from snugnet.targets.arm.dsp.strip import SHARED_REGISTERS, Places, StripAssembly
from snugnet.targets.arm.m3.assembler import M3Routine

_INPUT_REGISTERS = 2
_CYCLES_PER_CALL, _CYCLES_PER_CHANNEL, _CYCLES_PER_ROW, _MORE_CYCLES_THAN_DSP = 40, 16, 3, 4


class _SingleTapAssembly(StripAssembly):
    routine = M3Routine
    _asm: M3Routine

    def native(self) -> Native:
        asm, strip = self._asm, self._strip
        places = (word for band in strip.taps.bands for word in band)
        self._offsets = {
            place: 4 + 4 * number + 2 * half
            for number, word in enumerate(places)
            for half, place in enumerate(word)
        }
        requantizer = strip.requantizer
        asm.low_word = self._temporaries[requantizer.words if requantizer.rounds_negatives else -1]

        self._enter()
        with asm.repeat_while("ne", "channel"):
            asm.load(self._bias, self._constants)
            for row in range(strip.taps.rows):
                self._add_row(row)
            asm.add(self._constants, self._constants, 4 + 4 * strip.taps.words)
            self._finish()
        return asm.finish()

    def _add_row(self, row: int) -> None:
        asm, columns = self._asm, self._strip.taps.columns
        at_once = len(self._temporaries) - _INPUT_REGISTERS
        asm.phase(f"Accumulate filter row {row}", row_pointer=self._pointer)
        asm.load(self._pointer, SP, self._row_slots[row])
        for first in range(0, columns, at_once):
            taps = [(row, column) for column in range(first, min(first + at_once, columns))]
            weights = self._temporaries[: len(taps)]
            for weight, tap in zip(weights, taps, strict=True):
                asm.load_narrow(weight, self._constants, self._offsets[tap], 2)
            self._add_words([(tap,) for tap in taps], weights, {row: self._pointer})
        asm.store(self._pointer, SP, self._row_slots[row])

    def _load_padding(self, to: Register) -> None:
        self._asm.load_narrow(to, SP, self._padding_slot, 2)

    def _multiply(
        self, places: Places, to: Register, value: Register, weight: Register, addend: Register
    ) -> None:
        self._asm.multiply_add(to, value, weight, addend)


class SingleTapDepthwise(StripDepthwise):
    name, assembly, widens_bytes = "thumb2", _SingleTapAssembly, False

    def _longest_strip(self) -> int:
        requantizer = self._scaling.requantizer
        weights = min(self.problem.columns.size, 3)
        finishing = requantizer.words + requantizer.rounds_negatives + 2
        return SHARED_REGISTERS - max(weights + _INPUT_REGISTERS, finishing)

    def cycles(self, tile: TileRun) -> float:
        problem, strip = self.problem, self._strip(tile)
        columns = {x for pixel in range(tile.pixels) for x in strip.window.taps(pixel)}
        per_row = problem.columns.size * (2 * tile.pixels + 1) + 1.5 * len(columns)
        finishing = tile.pixels * (strip.requantizer.cycles + _MORE_CYCLES_THAN_DSP)
        per_channel = _CYCLES_PER_CHANNEL + problem.taps_y * (per_row + _CYCLES_PER_ROW) + finishing
        return problem.group_channels * (_CYCLES_PER_CALL + problem.groups * per_channel)
