"""The int16 FFT with a register for each part. MAC16 would save no instruction, since all round."""

from collections.abc import Sequence
from contextlib import AbstractContextManager

from snugnet.ir.function import Native
from snugnet.ir.types import INT16, UINT16
from snugnet.kernels.fft import FftMicroKernel
from snugnet.kernels.kernel import require
from snugnet.ops.signal.fft.plan import FftPlan
from snugnet.ops.signal.fft.sweep import RESULT
from snugnet.targets.fft.parts import IntegerPartsRoutine
from snugnet.targets.fft.routine import SweepRoutine
from snugnet.targets.fft.virtual_registers import Pipe, RegisterBank, Virtual
from snugnet.targets.xtensa.assembler import FIXED_OFFSETS, XtensaRoutine
from snugnet.targets.xtensa.control import STACK, AddressRegister


class WindowedSweep(SweepRoutine):
    """The frame of a routine on either Xtensa core."""

    asm: XtensaRoutine

    def open(self, arguments: Sequence[str]) -> list[AddressRegister]:
        asm = self.asm = self.new_routine()
        self.general = RegisterBank.of_words(asm, STACK)
        return asm.take_each(*arguments)

    def new_routine(self) -> XtensaRoutine:
        return XtensaRoutine()

    def repeat(self, item: str, times: int, is_innermost: bool) -> AbstractContextManager[None]:
        return self.asm.times(item, times, *self.asm.take_each(f"{item}s left"))

    def advance(self, to: AddressRegister, pointer: AddressRegister, distance: int) -> None:
        self.asm.add(to, pointer, distance)

    def set(self, to: AddressRegister, value: int) -> None:
        self.asm.set(to, value)

    def finish(self) -> Native:
        return self.asm.finish()

    def place_in_result(self, role: str, distance: int = 0) -> Virtual:
        entry = self.find(role, distance, UINT16.bytes * FIXED_OFFSETS)
        place = self.compute(self.asm.load_unsigned_half, *entry, pipe=Pipe.ACCESS)
        return self.compute(f"addx{2 * self.dtype.bytes}", place, self.pointer(RESULT)[0].register)


class ScalarSweep(WindowedSweep, IntegerPartsRoutine):
    page = INT16.bytes * FIXED_OFFSETS

    def negated(self, x: Virtual) -> Virtual:
        return self.compute("neg", x)

    def times(self, x: Virtual, y: Virtual) -> Virtual:
        return self.compute("mull", x, y, pipe=Pipe.MULTIPLIER)

    def rounded(self, product: Virtual) -> Virtual:
        return self.compute("srai", self.compute("addmi", product, 1 << 14), 15)

    def wrapped(self, x: Virtual) -> Virtual:
        return self.compute(self.asm.extend_sign, x, 16)


def xtensa_fft(plan: FftPlan) -> FftMicroKernel:
    require(plan.dtype == INT16, "only products of int16 fit a word")
    return FftMicroKernel("xtensa", 9, [ScalarSweep.writer()])
