"""The int16 FFT with a register for each part."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from snugnet.ir.function import Native
from snugnet.ir.types import INT16, UINT16
from snugnet.kernels.fft import FftMicroKernel
from snugnet.kernels.kernel import require
from snugnet.ops.signal.fft.plan import FftPlan
from snugnet.ops.signal.fft.sweep import RESULT
from snugnet.targets.fft.parts import IntegerPartsRoutine
from snugnet.targets.fft.virtual_registers import Pipe, RegisterBank, Virtual
from snugnet.targets.riscv.assembler import IMMEDIATES, STACK, ZERO, RiscvRegister, RiscvRoutine


class _RiscvSweep(IntegerPartsRoutine):
    page = IMMEDIATES.stop
    asm: RiscvRoutine

    def open(self, arguments: Sequence[str]) -> list[RiscvRegister]:
        asm = self.asm = RiscvRoutine()
        self.general = RegisterBank.of_words(asm, STACK)
        *pointers, self._distance = asm.take_each(*arguments, "a long distance")
        return pointers

    def repeat(self, item: str, times: int, is_innermost: bool) -> AbstractContextManager[None]:
        (counter,) = self.asm.take_each(f"{item}s left")
        return self._count_down(item, times, counter)

    @contextmanager
    def _count_down(self, item: str, times: int, counter: RiscvRegister) -> Iterator[None]:
        self.asm.set(counter, times)
        with self.asm.repeat_until_equal(item, counter, ZERO):
            yield
            self.asm.add(counter, counter, -1)

    def advance(self, to: RiscvRegister, pointer: RiscvRegister, distance: int) -> None:
        self.asm.add_far(to, pointer, distance, self._distance)

    def set(self, to: RiscvRegister, value: int) -> None:
        self.asm.set(to, value)

    def finish(self) -> Native:
        return self.asm.finish()

    def place_in_result(self, role: str) -> Virtual:
        entry = self.find(role, 0, self.page)
        place = self.compute(self.asm.load_unsigned, *entry, UINT16.bytes, pipe=Pipe.ACCESS)
        return self.compute("add", self.compute("slli", place, 2), self.pointer(RESULT)[0].register)

    def times(self, x: Virtual, y: Virtual) -> Virtual:
        return self.compute("mul", x, y, pipe=Pipe.MULTIPLIER)

    def rounded(self, product: Virtual) -> Virtual:
        return self.compute("srai", self.plus(product, self.number(1 << 14)), 15)

    def wrapped(self, x: Virtual) -> Virtual:
        return self.compute("srai", self.compute("slli", x, 16), 16)


def riscv_fft(plan: FftPlan) -> FftMicroKernel:
    require(plan.dtype == INT16, "only products of int16 fit a word")
    return FftMicroKernel("rv32", 9, [_RiscvSweep.writer()])
