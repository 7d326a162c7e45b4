"""Routines with a register for each real or imaginary part, on cores that add offsets to a base."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from snugnet.ops.signal.fft.complex_math import Complex, PartwiseMath
from snugnet.targets.fft.routine import TWIDDLES, SweepRoutine
from snugnet.targets.fft.virtual_registers import Overlap, Pipe, RegisterBank, Virtual


class PartwiseRoutine(PartwiseMath, SweepRoutine):
    alignment, reach = 1, 2**31
    page: ClassVar[int]
    """An access adds offsets below so many bytes."""

    @property
    def part_bank(self) -> RegisterBank:
        return self.general

    @abstractmethod
    def load_part(self, to: Any, base: Any, offset: int) -> None: ...

    @abstractmethod
    def store_part(self, value: Any, base: Any, offset: int) -> None: ...

    @abstractmethod
    def place_in_result(self, role: str) -> Virtual:
        """The address that the entry of a table of places stands for."""

    def load(self, role: str) -> Complex:
        return self._load_parts(role, 0, Pipe.ACCESS)

    def store(self, role: str, value: Complex) -> None:
        for number, part in enumerate(value):
            self.put(self.store_part, part, *self.find(role, number * self.dtype.bytes, self.page))

    def scatter(self, role: str, values: Sequence[Complex]) -> None:
        first = self.place_in_result(role)
        for number, part in enumerate(part for value in values for part in value):
            self.put(self.store_part, part, first, number * self.dtype.bytes)

    def twiddle(self, number: int) -> Complex:
        return self._load_parts(TWIDDLES, 2 * number, Pipe.TABLE)

    def _load_parts(self, role: str, first: int, pipe: Pipe) -> Complex:
        places = [self.find(role, n * self.dtype.bytes, self.page) for n in (first, first + 1)]
        return [self.compute(self.load_part, *at, bank=self.part_bank, pipe=pipe) for at in places]


class IntegerPartsRoutine(PartwiseRoutine):
    """Int16 in the general registers. RV32 and Xtensa spell these instructions alike."""

    asm: Any

    def load_part(self, to: Any, base: Any, offset: int) -> None:
        self.asm.load(to, base, offset, self.dtype.bytes)

    def store_part(self, value: Any, base: Any, offset: int) -> None:
        self.asm.store(value, base, offset, self.dtype.bytes)

    def constant_part(self, value: float) -> Virtual:
        return self.number(int(value))

    def plus(self, x: Virtual, y: Virtual) -> Virtual:
        return self.compute("add", x, y)

    def minus(self, x: Virtual, y: Virtual) -> Virtual:
        return self.compute("sub", x, y)

    def halved(self, x: Virtual) -> Virtual:
        return self.compute("srai", x, 1)


class FloatMnemonics(NamedTuple):
    add: str
    subtract: str
    negate: str
    multiply: str
    add_product: str
    subtract_product: str


class FloatPartsRoutine(PartwiseRoutine):
    """For an FPU with registers of its own, and a multiply that adds."""

    mnemonics: ClassVar[FloatMnemonics]
    floats: RegisterBank

    @property
    def part_bank(self) -> RegisterBank:
        return self.floats

    @abstractmethod
    def set_float(self, to: Any, value: float) -> None: ...

    def constant_part(self, value: float) -> Virtual:
        make, role = partial(self.set_float, value=value), f"the number {np.float32(value)}"
        return self.once(role, lambda: Virtual(self.floats, make, role))

    def plus(self, x: Virtual, y: Virtual) -> Virtual:
        return self._apply(self.mnemonics.add, x, y)

    def minus(self, x: Virtual, y: Virtual) -> Virtual:
        return self._apply(self.mnemonics.subtract, x, y)

    def negated(self, x: Virtual) -> Virtual:
        return self._apply(self.mnemonics.negate, x)

    def times(self, x: Virtual, y: Virtual) -> Virtual:
        return self._apply(self.mnemonics.multiply, x, y)

    def rounded(self, product: Virtual) -> Virtual:
        return product

    def halved(self, x: Virtual) -> Virtual:
        return self.times(x, self.constant_part(0.5))

    def wrapped(self, x: Virtual) -> Virtual:
        return x

    def multiply(self, x: Complex, twiddle: Complex, may_wrap: bool = False) -> Complex:
        (re, im), (cos, sin) = x, twiddle
        real, imaginary = self.times(re, cos), self.times(re, sin)
        return (
            self._apply(self.mnemonics.subtract_product, real, im, sin, overlap=Overlap.FIRST),
            self._apply(self.mnemonics.add_product, imaginary, im, cos, overlap=Overlap.FIRST),
        )

    def _apply(self, name: str, *operands: Virtual, overlap: Overlap = Overlap.ANY) -> Virtual:
        return self.compute(name, *operands, pipe=Pipe.MULTIPLIER, overlap=overlap)
