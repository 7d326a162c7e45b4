"""A typed builder of ARMv6-M routines.

Only the eight low registers can multiply, shift, load or store, and nearly every instruction sets
the flags. The high ones can be moved, added and compared, which leaves the flags alone except for
the comparison. So a routine gives the same low registers new names in each of its phases.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from snugnet.errors import InternalError
from snugnet.ir.function import Native

_IS_CORTEX_M = "defined(__GNUC__) && defined(__THUMBEL__) && __ARM_ARCH_PROFILE == 'M'"

LONGEST_LOOP = 1000
"""In instructions: as far as a branch reaches."""
_LONGEST_SHORT_LOOP = 126
"""As far as a conditional branch reaches."""

FIXED_OFFSETS = 32
"""How many elements a load or store reaches from its base."""

Condition = Literal["eq", "mi", "ls", "ge", "le"]


@dataclass(frozen=True, order=True)
class Register:
    number: int

    def __str__(self) -> str:
        return {13: "sp", 14: "lr"}.get(self.number, f"r{self.number}")

    @property
    def is_low(self) -> bool:
        return self.number < 8


LOW = tuple(map(Register, range(8)))
"""The arguments arrive in the first four."""
SP = Register(13)
_HIGH = tuple(map(Register, (12, 14, 8, 9, 10, 11)))
"""Those that cost nothing to save come first."""
_CALLEE_SAVED = range(8, 12)


@dataclass(frozen=True)
class Label:
    number: int


class Routine:
    """One leaf function."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._high = self._labels = self._slots = 0

    def take_high(self, count: int) -> Sequence[Register]:
        self._high += count
        if self._high > len(_HIGH):
            raise InternalError("a Cortex-M0+ kernel ran out of registers")
        return _HIGH[self._high - count : self._high]

    def save(self, value: Register) -> int:
        """Put a value in a new word of stack, and return its offset from SP."""
        self._slots += 1
        self.store(value, SP, 4 * (self._slots - 1))
        return 4 * (self._slots - 1)

    def finish(self) -> Native:
        # High registers reach the stack through low ones.
        high = [register for register in _HIGH[: self._high] if register.number in _CALLEE_SAVED]
        low = LOW[4 : 4 + len(high)]
        enter, leave = [], []
        if high:
            pairs = list(zip(low, high, strict=True))
            enter = [*(f"mov {to}, {value}" for to, value in pairs), f"push {_listed(low)}"]
            leave = [f"pop {_listed(low)}", *(f"mov {to}, {value}" for value, to in pairs)]
        if self._slots:
            enter.append(f"sub sp, #{4 * self._slots}")
            leave.insert(0, f"add sp, #{4 * self._slots}")

        lines = (".syntax unified", "push {r4-r7, lr}", *enter, *self._lines, *leave)
        stack_bytes = 4 * (5 + len(high) + self._slots)
        return Native(
            _IS_CORTEX_M, (*lines, "pop {r4-r7, pc}"), assembly=True, stack_bytes=stack_bytes
        )

    # Control

    def label(self) -> Label:
        self._labels += 1
        return Label(self._labels)

    def place(self, label: Label) -> None:
        self._lines.append(f"{label.number}:")

    def skip_to(self, label: Label, condition: Condition | None = None) -> None:
        self._emit(f"b{condition or ''}", f"{label.number}f")

    @contextmanager
    def skip_if(self, condition: Condition) -> Iterator[None]:
        after = self.label()
        self.skip_to(after, condition)
        yield
        self.place(after)

    @contextmanager
    def repeat_until_equal(self) -> Iterator[None]:
        """A loop whose body ends by setting the flags."""
        top, start = self.label(), len(self._lines)
        self.place(top)
        yield
        length = sum(not line.endswith(":") for line in self._lines[start:])
        if length <= _LONGEST_SHORT_LOOP:
            self._emit("bne", f"{top.number}b")
        elif length <= LONGEST_LOOP:
            with self.skip_if("eq"):
                self._emit("b", f"{top.number}b")
        else:
            raise InternalError(f"a Cortex-M0+ kernel has a loop of {length} instructions")

    def compare(self, a: Register, b: Register | int) -> None:
        self._emit("cmp", a, b)

    # Memory. Words and halves must be aligned.

    def load(self, to: Register, base: Register, offset: Register | int = 0) -> None:
        self._access("ldr", to, base, offset)

    def load_unsigned_half(self, to: Register, base: Register, offset: int) -> None:
        self._access("ldrh", to, base, offset)

    def load_unsigned_byte(self, to: Register, base: Register, offset: Register | int) -> None:
        self._access("ldrb", to, base, offset)

    def load_signed_byte(self, to: Register, base: Register, offset: Register) -> None:
        self._access("ldrsb", to, base, offset)

    def load_next(self, to: Sequence[Register], base: Register) -> None:
        """Load words into rising registers, and advance the base."""
        self._emit("ldmia", f"{base}!", _listed(to))

    def store(self, value: Register, base: Register, offset: int) -> None:
        self._access("str", value, base, offset)

    def store_byte(self, value: Register, base: Register, offset: Register | int = 0) -> None:
        self._access("strb", value, base, offset)

    # Arithmetic

    def move(self, to: Register, value: Register) -> None:
        self._emit("mov", to, value)

    def set(self, to: Register, value: int) -> None:
        """Build a number from its bytes, since a routine has no pool of literals."""
        size = abs(value)
        if size < 256:
            self._emit("movs", to, size)
        else:
            zeros = (size & -size).bit_length() - 1
            self.set(to, size >> (zeros or 8))
            self.shift_left(to, to, zeros or 8)
            if not zeros:
                self._emit("adds", to, size & 0xFF)
        if value < 0:
            self.negate(to)

    def advance(self, value: Register, distance: int, spare: Register) -> None:
        """Add any number to any register."""
        if value.is_low and abs(distance) < 256:
            self.add(value, distance)
        elif distance:
            self.set(spare, distance)
            self.add(value, spare)

    def add(self, value: Register, other: Register | int) -> None:
        """A number must fit a byte. Between low registers, this sets the flags."""
        if isinstance(other, Register):
            self._emit("adds" if value.is_low and other.is_low else "add", value, other)
        elif other:
            self._emit("adds" if other > 0 else "subs", value, abs(other))

    def sum(self, to: Register, a: Register, b: Register) -> None:
        self._emit("adds", to, a, b)

    def subtract(self, value: Register, other: Register) -> None:
        self._emit("subs", value, value, other)

    def negate(self, value: Register) -> None:
        self._emit("negs", value, value)

    def multiply(self, value: Register, by: Register) -> None:
        self._emit("muls", value, by, value)

    def add_rounded(self, total: Register, value: Register, bits: int, *, signed: bool) -> None:
        """Shift `value` right and add it. The last bit out is the carry, and rounds ties up."""
        self.shift_right(value, value, bits, signed=signed)
        self.add_with_carry(total, value)

    def add_with_carry(self, value: Register, other: Register) -> None:
        self._emit("adcs", value, other)

    def shift_left(self, to: Register, value: Register, by: int) -> None:
        self._emit("lsls", to, value, by)

    def shift_right(
        self, to: Register, value: Register, by: Register | int, *, signed: bool
    ) -> None:
        """A register shifts in place, and by its lowest byte."""
        self._emit("asrs" if signed else "lsrs", to, value, by)

    def lower_half(self, to: Register, value: Register, *, signed: bool) -> None:
        self._emit("sxth" if signed else "uxth", to, value)

    def clear_bits(self, value: Register, mask: Register) -> None:
        self._emit("bics", value, mask)

    def _access(self, name: str, value: Register, base: Register, offset: Register | int) -> None:
        self._emit(name, value, f"[{base}, {_operand(offset)}]")

    def _emit(self, name: str, *operands: Register | int | str) -> None:
        self._lines.append(f"{name} {', '.join(map(_operand, operands))}")


def _operand(value: Register | int | str) -> str:
    return f"#{value}" if isinstance(value, int) else str(value)


def _listed(registers: Sequence[Register]) -> str:
    return f"{{{', '.join(map(str, registers))}}}"
