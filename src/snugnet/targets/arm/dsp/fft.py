"""The int16 FFT with a complex number in each register, and its parts in the two halves."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

from snugnet.ir.function import Native
from snugnet.ir.types import INT16, INT32
from snugnet.kernels.fft import FftMicroKernel
from snugnet.kernels.kernel import require
from snugnet.ops.signal.fft.plan import FftPlan
from snugnet.ops.signal.fft.sweep import RESULT
from snugnet.targets.arm.assembler import SP, Register, address
from snugnet.targets.arm.dsp.assembler import HAS_UNALIGNED_DSP, OFFSETS, Thumb2Routine
from snugnet.targets.fft.routine import TWIDDLES, SweepRoutine
from snugnet.targets.fft.virtual_registers import Pipe, RegisterBank, Virtual, VirtualOperation

_HALF = 1 << 14
_LONGEST_STEP = -OFFSETS[0]


class Thumb2Sweep(SweepRoutine):
    """The frame of a routine in Thumb-2."""

    asm: Thumb2Routine

    def open(self, arguments: Sequence[str]) -> list[Register]:
        asm = self.asm = self.new_routine(arguments)
        self.general = RegisterBank.of_words(asm, SP)
        return asm.arguments

    def new_routine(self, arguments: Sequence[str]) -> Thumb2Routine:
        return Thumb2Routine(*arguments)

    def repeat(self, item: str, times: int, is_innermost: bool) -> AbstractContextManager[None]:
        (counter,) = self.asm.take_each(f"{item}s left")
        return self.asm.repeat(times, counter, item)

    def advance(self, to: Register, pointer: Register, distance: int) -> None:
        self.asm.add(to, pointer, distance)

    def finish(self) -> Native:
        return self.asm.finish()

    def set(self, to: Register, value: int) -> None:
        self.asm.set(to, value)

    def place_in_result(self, role: str) -> Virtual:
        place = self.compute(self._move, "ldrh", role, 0, pipe=Pipe.ACCESS)
        scaling = f"lsl #{self.dtype.bytes.bit_length()}"
        return self.compute("add", self.pointer(RESULT)[0].register, place, scaling)

    def _move(self, value: Register, name: str, role: str, distance: int) -> None:
        pointer, offset = self.pointer(role)
        offset, step = pointer.access(offset + distance, _LONGEST_STEP)
        place = f"[{pointer.register}], #{step}" if step else address(pointer.register, offset)
        self.asm.instruction(name, value, place)


class DspSweep(Thumb2Sweep):
    alignment, reach = INT16.bytes, OFFSETS[-1] - _LONGEST_STEP

    def finish(self) -> Native:
        lines = (cursor.line for cursor in self.sweep.cursors.values())
        if all(line.data_alignment >= INT32.bytes for line in lines if line.dtype == INT16):
            return super().finish()
        return replace(super().finish(), guard=HAS_UNALIGNED_DSP)

    def delay(self, first: VirtualOperation, second: VirtualOperation) -> int:
        """A load takes one cycle less straight after another."""
        return first.is_load and not second.is_load

    def load(self, role: str) -> Virtual:
        return self.compute(self._move, "ldr", role, 0, pipe=Pipe.ACCESS)

    def store(self, role: str, value: Virtual) -> None:
        self.put(self._move, value, "str", role, 0)

    def scatter(self, role: str, values: Sequence[Virtual]) -> None:
        first = self.place_in_result(role)
        for number, value in enumerate(values):
            self.put(self.asm.store, value, first, INT32.bytes * number)

    def twiddle(self, number: int) -> Virtual:
        return self.compute(self._move, "ldr", TWIDDLES, INT32.bytes * number, pipe=Pipe.TABLE)

    def zero(self) -> Virtual:
        return self.number(0)

    def add(self, x: Virtual, y: Virtual) -> Virtual:
        return self.compute("sadd16", x, y)

    def subtract(self, x: Virtual, y: Virtual) -> Virtual:
        return self.compute("ssub16", x, y)

    def add_turned(self, x: Virtual, y: Virtual) -> Virtual:
        return self.compute("sasx", x, y)

    def subtract_turned(self, x: Virtual, y: Virtual) -> Virtual:
        return self.compute("ssax", x, y)

    def conjugate(self, x: Virtual) -> Virtual:
        return self.compute("pkhbt", x, self.subtract(self.zero(), x))

    def scale(self, x: Virtual, factor: float) -> Virtual:
        # Twice the factor leaves each rounded part in an upper half, if it still fits a half.
        doubling = 2 if abs(factor) < _HALF else 1
        operands = x, self.number(int(doubling * factor) & 0xFFFF), self.number(doubling * _HALF)
        re, im = self.compute("smlabb", *operands), self.compute("smlatb", *operands)
        return self.compute("pkhtb", im, re, "asr #16") if doubling > 1 else self._pack(re, im)

    def multiply(self, x: Virtual, twiddle: Virtual, may_wrap: bool = False) -> Virtual:
        operands = x, twiddle, self.number(_HALF)
        return self._pack(self.compute("smlsd", *operands), self.compute("smladx", *operands))

    def halve(self, x: Virtual) -> Virtual:
        return self.half_sum(x, self.zero())

    def half_sum(self, x: Virtual, y: Virtual) -> Virtual:
        return self.compute("shadd16", x, y)

    def mirrored_half_difference(self, x: Virtual, y: Virtual) -> Virtual:
        return self.compute("pkhbt", self.compute("shsub16", x, y), self.compute("shsub16", y, x))

    def _pack(self, re: Virtual, im: Virtual) -> Virtual:
        """Bits 15 to 30 of each."""
        return self.compute("pkhtb", self.compute("lsl", im, 1), re, "asr #15")


def dsp_fft(plan: FftPlan) -> FftMicroKernel:
    require(plan.dtype == INT16, "only int16 parts share a register")
    return FftMicroKernel("dsp", 4.5, [DspSweep.writer()])
