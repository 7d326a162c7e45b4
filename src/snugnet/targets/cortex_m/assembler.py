"""A typed builder of Thumb-2 routines.

Inner loops that need all fourteen registers are whole functions in assembly, because C compilers
spill in them, and reserve a frame pointer at some optimization levels.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from snugnet.errors import InternalError
from snugnet.ir.function import Native

HAS_DSP = "defined(__GNUC__) && defined(__thumb2__) && defined(__ARM_FEATURE_DSP)"
_HAS_UNALIGNED_DSP = f"{HAS_DSP} && defined(__ARM_FEATURE_UNALIGNED)"

_LINK = 14
_USABLE = (*range(13), _LINK)
_CALLEE_SAVED = range(4, 12)
OFFSETS = range(-255, 4096)
"""What a load or store can add to its base."""

Condition = Literal["eq", "ne", "lt", "gt"]
Half = Literal["b", "t"]
_NARROW = {1: "b", 2: "h"}
"""The suffix of a load or store, by its size in bytes."""


@dataclass(frozen=True, order=True)
class Register:
    number: int

    def __str__(self) -> str:
        return {13: "sp", _LINK: "lr"}.get(self.number, f"r{self.number}")


SP = Register(13)


class Routine:
    """One leaf function. Its arguments arrive in the first registers."""

    def __init__(self, arguments: int) -> None:
        self._free = [Register(number) for number in _USABLE]
        self._taken: list[Register] = []
        self._lines: list[str] = []
        self._labels = 0
        self._slots = 0
        self.arguments = self.take(arguments)

    def take(self, count: int) -> list[Register]:
        """Claim registers, in rising order as LDM and STM want them."""
        if count > len(self._free):
            raise InternalError("a Cortex-M kernel ran out of registers")
        taken, self._free = self._free[:count], self._free[count:]
        self._taken += taken
        return taken

    def slot(self) -> int:
        """Claim a word of stack, and return its offset from SP."""
        self._slots += 1
        return 4 * (self._slots - 1)

    def finish(self) -> Native:
        saved = [str(register) for register in self._taken if register.number in _CALLEE_SAVED]
        enter, leave = [], ["bx lr"]
        if saved:
            enter = [f"push {{{', '.join([*saved, 'lr'])}}}"]
            leave = [f"pop {{{', '.join([*saved, 'pc'])}}}"]
        if self._slots:
            enter.append(f"sub sp, sp, #{4 * self._slots}")
            leave.insert(0, f"add sp, sp, #{4 * self._slots}")

        stack_bytes = 4 * (len(saved) + bool(saved) + self._slots)
        lines = (*enter, *self._lines, *leave)
        return Native(_HAS_UNALIGNED_DSP, lines, assembly=True, stack_bytes=stack_bytes)

    # Control

    @contextmanager
    def repeat_while(self, condition: Condition) -> Iterator[None]:
        """A loop whose body ends by setting the flags."""
        label = self._new_label()
        self._lines.append(f"{label}:")
        yield
        self._emit(f"b{condition}", f"{label}b")

    @contextmanager
    def repeat(self, times: int, counter: Register) -> Iterator[None]:
        if times == 1:
            yield
            return
        self.set(counter, times)
        with self.repeat_while("ne"):
            yield
            self.count_down(counter)

    @contextmanager
    def skip_if(self, condition: Condition) -> Iterator[None]:
        label = self._new_label()
        self._emit(f"b{condition}", f"{label}f")
        yield
        self._lines.append(f"{label}:")

    def count_down(self, counter: Register) -> None:
        self._emit("subs", counter, counter, 1)

    def compare(self, a: Register, b: Register) -> None:
        self._emit("cmp", a, b)

    # Memory

    def load(self, to: Register, base: Register, offset: int = 0) -> None:
        self._load("ldr", to, base, offset)

    def load_narrow(self, to: Register, base: Register, offset: int, size: int) -> None:
        """Load a byte or a halfword, and extend its sign."""
        self._load(f"ldrs{_NARROW[size]}", to, base, offset)

    def load_next_narrow(self, to: Register, base: Register, size: int) -> None:
        self._emit(f"ldrs{_NARROW[size]}", to, f"[{base}]", size)

    def load_next_unaligned(self, to: Sequence[Register], base: Register) -> None:
        for register in to:
            self.load_next([register], base)

    def load_indexed(self, to: Register, base: Register, offset: Register) -> None:
        self._emit("ldr", to, f"[{base}, {offset}]")

    def load_next(self, to: Sequence[Register], base: Register) -> None:
        """Load words and advance the base. More than one must be aligned."""
        self._transfer("ldr", "ldmia", to, base)

    def store_next(self, values: Sequence[Register], base: Register) -> None:
        self._transfer("str", "stmia", values, base)

    def store(self, value: Register, base: Register, offset: int) -> None:
        self._emit("str", value, f"[{base}, #{offset}]")

    def store_narrow(self, value: Register, base: Register, offset: int, size: int) -> None:
        if offset not in OFFSETS:
            raise InternalError(f"a Cortex-M kernel stores at the offset {offset}")
        self._emit(f"str{_NARROW[size]}", value, f"[{base}, #{offset}]")

    def store_next_narrow(self, value: Register, base: Register, size: int) -> None:
        self._emit(f"str{_NARROW[size]}", value, f"[{base}]", size)

    # Arithmetic

    def move(self, to: Register, value: Register) -> None:
        self._emit("mov", to, value)

    def set(self, to: Register, value: int) -> None:
        value &= 0xFFFFFFFF
        if value == (value & 0xFF) * 0x01010101:
            self._emit("mov", to, f"#{value:#x}")
            return
        self._emit("movw", to, value & 0xFFFF)
        if value >> 16:
            self._emit("movt", to, value >> 16)

    def add(self, to: Register, a: Register, b: Register | int) -> None:
        if isinstance(b, Register):
            self._emit("add", to, a, b)
            return

        # One instruction adds up to twelve bits, or any eight neighbouring bits.
        name, size = ("add", b) if b >= 0 else ("sub", -b)
        for part in (size & 0xFFF, size & 0xFF000, size & 0xFF00000, size & 0xF0000000):
            if part:
                self._emit(f"{name}w" if 0xFF < part <= 0xFFF else name, to, a, part)
                a = to
        if a != to:
            self.move(to, a)

    def subtract(self, to: Register, a: Register, b: Register) -> None:
        self._emit("sub", to, a, b)

    def keep_upper_nibbles(self, value: Register) -> None:
        self._emit("and", value, value, "#0xf0f0f0f0")

    def add_sign(self, to: Register, of: Register) -> None:
        """Subtract one if `of` is negative."""
        self._emit("add", to, to, of, "asr #31")

    def shift_left(self, value: Register, by: Register | int) -> None:
        if by != 0:
            self._emit("lsl", value, value, by)

    def shift_right(self, value: Register, by: Register | int) -> None:
        if by != 0:
            self._emit("asr", value, value, by)

    def limit(self, value: Register, condition: Condition, bound: int, spare: Register) -> None:
        """Replace a value that is less or greater than a bound with that bound."""
        if abs(bound) > 0xFF:
            self.set(spare, bound)
            self.compare(value, spare)
            self._emit("it", condition)
            self._emit(f"mov{condition}", value, spare)
            return
        self._emit("cmp" if bound >= 0 else "cmn", value, abs(bound))
        self._emit("it", condition)
        self._emit(f"{'mov' if bound >= 0 else 'mvn'}{condition}", value, max(bound, ~bound))

    # The DSP extension

    def widen_even_bytes(self, to: Register, word: Register) -> None:
        self._emit("sxtb16", to, word)

    def widen_odd_bytes(self, to: Register, word: Register) -> None:
        self._emit("sxtb16", to, word, "ror #8")

    def pack_low_halves(self, to: Register, first: Register, second: Register) -> None:
        self._emit("pkhbt", to, first, second, "lsl #16")

    def pack_high_halves(self, to: Register, first: Register, second: Register) -> None:
        self._emit("pkhtb", to, second, first, "asr #16")

    def multiply_pairs(self, to: Register, a: Register, b: Register, addend: Register) -> None:
        self._emit("smlad", to, a, b, addend)

    def multiply_halves(
        self, to: Register, a: Register, b: Register, addend: Register, half: Half = "b"
    ) -> None:
        self._emit(f"smla{half}{half}", to, a, b, addend)

    def keep_larger(self, best: Register, value: Register, spare: Register, bits: int) -> None:
        """In each signed byte or halfword."""
        self._emit(f"ssub{bits}", spare, value, best)
        self._emit("sel", best, value, best)

    def high_product(
        self, to: Register, a: Register, b: Register, addend: Register, *, rounded: bool
    ) -> None:
        self._emit("smmlar" if rounded else "smmla", to, a, b, addend)

    def saturate(self, value: Register, bits: int, shift: int = 0, *, signed: bool = True) -> None:
        name = "ssat" if signed else "usat"
        self._emit(name, value, bits, value, *([f"asr #{shift}"] if shift else []))

    def _load(self, name: str, to: Register, base: Register, offset: int) -> None:
        if offset not in OFFSETS:
            self.add(to, base, offset & ~0xFFF)
            base, offset = to, offset & 0xFFF
        self._emit(name, to, f"[{base}, #{offset}]")

    def _transfer(self, one: str, many: str, registers: Sequence[Register], base: Register) -> None:
        if list(registers) != sorted(set(registers)):
            raise InternalError(f"{many} needs its registers in rising order")
        if len(registers) == 1:
            self._emit(one, registers[0], f"[{base}]", 4)
        else:
            self._emit(many, f"{base}!", f"{{{', '.join(map(str, registers))}}}")

    def _new_label(self) -> int:
        self._labels += 1
        return self._labels

    def _emit(self, name: str, *operands: Register | int | str) -> None:
        texts = (f"#{value}" if isinstance(value, int) else str(value) for value in operands)
        self._lines.append(f"{name} {', '.join(texts)}")
