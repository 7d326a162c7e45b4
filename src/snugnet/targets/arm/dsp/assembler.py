"""A typed builder of Thumb-2 routines, with the DSP extension."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Literal

from snugnet.ir.function import Native
from snugnet.support.errors import InternalError
from snugnet.targets.arm.assembler import LINK, SP, Condition, Register, Routine, address, listed

HAS_DSP = "defined(__GNUC__) && defined(__thumb2__) && defined(__ARM_FEATURE_DSP)"
HAS_UNALIGNED_DSP = f"{HAS_DSP} && defined(__ARM_FEATURE_UNALIGNED)"

_USABLE = (*range(9), 10, 11, 12, LINK.number)
_RESTORED = (*range(4, 12), LINK.number)
"""A routine saves these itself, since a compiler refuses to give up its frame pointer."""
OFFSETS = range(-255, 4096)
"""What a load or store can add to its base."""

Half = Literal["b", "t"]
_NARROW = {1: "b", 2: "h", 4: ""}
"""The suffix of a load or store, by its size in bytes."""


def for_any_alignment(assemble: Callable[[bool], Native], *, is_aligned: bool) -> list[Native]:
    """The versions of a routine that moves words of activations. `assemble` gets `is_piecewise`.

    Where those words may be misaligned, a second version serves the builds that forbid that.
    """
    whole = assemble(False)
    piecewise = whole if is_aligned else assemble(True)
    return [whole] if piecewise == whole else [replace(whole, guard=HAS_UNALIGNED_DSP), piecewise]


class Thumb2Routine(Routine):
    """Registers are taken in rising order, as LDM and STM want them."""

    def __init__(self, *arguments: str, is_piecewise: bool = False) -> None:
        super().__init__(_USABLE)
        self.is_piecewise = is_piecewise
        """Whether words of activations go value by value, and so need no alignment."""
        self.arguments = self.take_each(*arguments)

    def finish(self) -> Native:
        return self._native(HAS_DSP, *self._saving())

    def _saving(self) -> tuple[list[str], list[str], list[Register], int]:
        others = self._taken[len(self.arguments) :]
        saved = [register for register in others if register.number in _RESTORED]
        changed = [register for register in self._taken if register not in saved]
        # A fifth argument comes on the stack, and the compiler saves the register that it gets.
        passed = 8 * len(self.arguments[4:])
        if not saved:
            return [], [], changed, passed
        return [f"push {listed(saved)}"], [f"pop {listed(saved)}"], changed, 4 * len(saved) + passed

    # Control. A loop's `item` is what one iteration handles, for the comments.

    @contextmanager
    def repeat_while(self, condition: Condition, item: str) -> Iterator[None]:
        """A loop whose body ends by setting the flags."""
        top = self._start_loop(item)
        yield
        self._end_loop(top, f"b{condition}")

    @contextmanager
    def repeat(self, times: int, counter: Register, item: str) -> Iterator[None]:
        if times == 1:
            yield
            return
        self.set(counter, times)
        with self.repeat_while("ne", item):
            yield
            self.count_down(counter)

    def repeat_unrolled(
        self, times: int, copies: int, counter: Register, item: str, body: Callable[[], None]
    ) -> None:
        """A loop with so many copies of the body, and then the copies that are left over."""
        trips, rest = divmod(times, copies)
        if trips:
            with self.repeat(trips, counter, item + f", {copies} at a time" * (copies > 1)):
                for _ in range(copies):
                    body()
        for _ in range(rest):
            body()

    def count_down(self, counter: Register) -> None:
        self._emit("subs", counter, counter, 1)

    # Memory

    def load(self, to: Register, base: Register, offset: int = 0) -> None:
        self._load("ldr", to, base, offset)

    def load_slots(self, first: Register, second: Register, slot: int) -> None:
        """Load a word of stack and the next."""
        self._emit("ldrd", first, second, address(SP, slot))

    def load_first_slots(self, to: Sequence[Register]) -> None:
        """Load the lowest words of stack, into two or more registers in rising order."""
        self._emit("ldmia", SP, listed(to))

    def store_slots(self, first: Register, second: Register, slot: int) -> None:
        self._emit("strd", first, second, address(SP, slot))

    def load_words(self, to: Sequence[Register], base: Register, offset: int) -> None:
        """One or two aligned words."""
        self._emit("ldrd" if len(to) == 2 else "ldr", *to, address(base, offset))

    def load_narrow(self, to: Register, base: Register, offset: int, size: int) -> None:
        """Load a byte or a halfword, and extend its sign."""
        self._load(f"ldrs{_NARROW[size]}", to, base, offset)

    def load_next_narrow(self, to: Register, base: Register, size: int) -> None:
        self._emit(f"ldrs{_NARROW[size]}", to, f"[{base}]", size)

    def load_packed(
        self, to: Register, base: Register, offset: int, size: int, spare: Register
    ) -> None:
        """Load a word of activations, which have `size` bytes each."""
        if not self.is_piecewise:
            self.load(to, base, offset)
            return
        self._load(f"ldr{_NARROW[size]}", to, base, offset)
        for at in range(size, 4, size):
            self._load(f"ldr{_NARROW[size]}", spare, base, offset + at)
            self._emit("orr", to, to, spare, f"lsl #{8 * at}")

    def load_next_packed(self, to: Register, base: Register, size: int, spare: Register) -> None:
        if self.is_piecewise:
            self.load_packed(to, base, 0, size, spare)
            self.add(base, base, 4)
        else:
            self.load_next([to], base)

    def store_next_packed(self, value: Register, base: Register, size: int) -> None:
        """Store a word of activations. This may destroy `value`."""
        if not self.is_piecewise:
            self.store_next([value], base)
            return
        for at in range(0, 4, size):
            self.shift_right(value, 8 * size if at else 0)
            self.store_next_narrow(value, base, size)

    def load_indexed(self, to: Register, base: Register, offset: Register) -> None:
        self._emit("ldr", to, address(base, offset))

    def load_next(self, to: Sequence[Register], base: Register) -> None:
        """Load aligned words, and advance the base."""
        self._transfer("ldr", "ldmia", to, base)

    def store_next(self, values: Sequence[Register], base: Register) -> None:
        self._transfer("str", "stmia", values, base)

    def store(self, value: Register, base: Register, offset: int) -> None:
        self._emit("str", value, address(base, offset))

    def store_narrow(self, value: Register, base: Register, offset: int, size: int) -> None:
        if offset not in OFFSETS:
            raise InternalError(f"a Cortex-M kernel stores at the offset {offset}")
        self._emit(f"str{_NARROW[size]}", value, address(base, offset))

    def store_after_step(self, value: Register, base: Register, size: int) -> None:
        """Advance the base by the value's size first."""
        self._emit(f"str{_NARROW[size]}", value, f"{address(base, size)}!")

    def store_indexed(
        self, value: Register, base: Register, index: Register, scale: int, size: int
    ) -> None:
        place = f"[{base}, {index}, lsl #{scale.bit_length() - 1}]"
        self._emit(f"str{_NARROW[size]}", value, place)

    def store_next_narrow(self, value: Register, base: Register, size: int) -> None:
        self._emit(f"str{_NARROW[size]}", value, f"[{base}]", size)

    # Arithmetic

    def set(self, to: Register, value: int) -> None:
        value &= 0xFFFFFFFF
        for name, bits in (("mov", value), ("mvn", value ^ 0xFFFFFFFF)):
            if bits in ((bits & 0xFF) * 0x01010101, (bits & 0xFF) * 0x00010001):
                self._emit(name, to, f"#{bits:#x}")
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

    def add_shifted_right(self, to: Register, a: Register, b: Register, shift: int) -> None:
        self._emit("add", to, a, b, *([f"asr #{shift}"] if shift else []))

    def subtract(self, to: Register, a: Register, b: Register) -> None:
        self._emit("sub", to, a, b)

    def negate(self, value: Register) -> None:
        self._emit("rsb", value, value, 0)

    def multiply(self, to: Register, a: Register, b: Register) -> None:
        self._emit("mul", to, a, b)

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

    def widen_even_bytes(self, to: Register, word: Register, *, signed: bool = True) -> None:
        self._emit("sxtb16" if signed else "uxtb16", to, word)

    def widen_odd_bytes(self, to: Register, word: Register, *, signed: bool = True) -> None:
        self._emit("sxtb16" if signed else "uxtb16", to, word, "ror #8")

    def add_widened_bytes(
        self, to: Register, halves: Register, word: Register, *, signed: bool, is_odd: bool
    ) -> None:
        self._emit("sxtab16" if signed else "uxtab16", to, halves, word, *["ror #8"] * is_odd)

    def pack_low_halves(self, to: Register, first: Register, second: Register) -> None:
        self._emit("pkhbt", to, first, second, "lsl #16")

    def pack_high_halves(self, to: Register, first: Register, second: Register) -> None:
        self._emit("pkhtb", to, second, first, "asr #16")

    def multiply_pairs(
        self, to: Register, a: Register, b: Register, addend: Register | None
    ) -> None:
        self._emit("smlad" if addend else "smuad", to, a, b, *([addend] if addend else []))

    def multiply_pairs_long(self, low: Register, high: Register, a: Register, b: Register) -> None:
        """Add both products to an accumulator of 64 bits."""
        self._emit("smlald", low, high, a, b)

    def subtract_long(self, low: Register, high: Register, value: Register) -> None:
        """Subtract a signed word from 64 bits."""
        self._emit("subs", low, low, value)
        self._emit("sbc", high, high, value, "asr #31")

    def shift_right_long(self, low: Register, high: Register, by: int) -> None:
        """Only the lower word of the result is kept."""
        self._emit("lsr", low, low, by)
        self._emit("orr", low, low, high, f"lsl #{32 - by}")

    def subtract_pairs(self, to: Register, a: Register, b: Register) -> None:
        self._emit("ssub16", to, a, b)

    def multiply_halves(
        self, to: Register, a: Register, b: Register, addend: Register, half: Half = "b"
    ) -> None:
        self._emit(f"smla{half}{half}", to, a, b, addend)

    def multiply_by_half(
        self, to: Register, word: Register, b: Register, addend: Register, half: Half
    ) -> None:
        """Add the upper 32 bits of a product of 48."""
        self._emit(f"smlaw{half}", to, word, b, addend)

    def multiply_long(self, low: Register, high: Register, a: Register, b: Register) -> None:
        self._emit("smlal", low, high, a, b)

    def keep_larger(self, best: Register, value: Register, spare: Register, bits: int) -> None:
        """The maximum, in each signed byte or halfword."""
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
        self._emit(name, to, address(base, offset))

    def _transfer(self, one: str, many: str, registers: Sequence[Register], base: Register) -> None:
        if list(registers) != sorted(set(registers)):
            raise InternalError(f"{many} needs its registers in rising order")
        if len(registers) == 1:
            self._emit(one, registers[0], f"[{base}]", 4)
        elif registers:
            self._emit(many, f"{base}!", listed(registers))
