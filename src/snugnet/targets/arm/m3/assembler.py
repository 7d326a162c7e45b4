"""A typed builder of Thumb-2 routines for a core without the DSP extension."""

from snugnet.ir.function import Native
from snugnet.targets.arm.assembler import SP, Register
from snugnet.targets.arm.dsp.assembler import OFFSETS, Thumb2Routine
from snugnet.targets.arm.m0.assembler import IS_CORTEX_M

HAS_THUMB2 = f"{IS_CORTEX_M} && defined(__thumb2__)"


class M3Routine(Thumb2Routine):
    """Only `compare`, `count_down` and the methods that say so change the flags."""

    low_word: Register
    """Where `high_product` may leave the half that it has no use for."""

    def finish(self) -> Native:
        return self._native(HAS_THUMB2, *self._saving())

    # Memory

    def save(self, value: Register, role: str) -> int:
        """Put a value in a new word of stack, and return its offset from SP."""
        slot = self.slot(role)
        self.store(value, SP, slot)
        return slot

    def load_next_unsigned(self, to: Register, base: Register, size: int) -> None:
        self._emit({1: "ldrb", 2: "ldrh", 4: "ldr"}[size], to, f"[{base}]", size)

    def store_far(
        self, value: Register, base: Register, offset: int, size: int, spare: Register
    ) -> None:
        if offset not in OFFSETS:
            self.add(spare, base, offset - offset % OFFSETS.stop)
            base = spare
        self.store_narrow(value, base, offset % OFFSETS.stop, size)

    # Arithmetic. A positive `shift` moves the last operand left, and a negative one right.

    def add_shifted(self, to: Register, a: Register, b: Register, shift: int) -> None:
        """A right shift keeps the sign."""
        self._emit("add", to, a, b, *_shifted(shift, "asr"))

    def subtract_shifted(self, to: Register, a: Register, b: Register, shift: int) -> None:
        """A right shift brings in zeros."""
        self._emit("sub", to, a, b, *_shifted(shift, "lsr"))

    def subtract_and_test(self, value: Register, number: int) -> None:
        """The number must fit a byte without its sign. This sets the flags."""
        self._emit("subs" if number >= 0 else "adds", value, value, abs(number))

    def shift_out(self, value: Register, bits: int) -> None:
        self._emit("lsr", value, value, bits)

    def shift_right_into(self, to: Register, value: Register, bits: int) -> None:
        self._emit("asr", to, value, bits)

    def clear_bits(self, value: Register, mask: int) -> None:
        """The mask's ones must lie within eight bits."""
        self._emit("bic", value, value, f"#{mask:#x}")

    def lowest_signed(self, to: Register, value: Register, bits: int) -> None:
        self._emit("sbfx", to, value, 0, bits)

    def keep_lower(self, value: Register, bound: Register) -> None:
        """The unsigned minimum. This changes the flags."""
        self.compare(value, bound)
        self._emit("it", "hi")
        self._emit("movhi", value, bound)

    def multiply_add(self, to: Register, a: Register, b: Register, addend: Register) -> None:
        self._emit("mla", to, a, b, addend)

    def add_long(self, low: Register, high: Register, value: Register) -> None:
        """Add a signed word to 64 bits. This changes the flags."""
        self._emit("adds", low, low, value)
        self._emit("adc", high, high, value, "asr #31")

    def high_product(
        self, to: Register, a: Register, b: Register, addend: Register, *, rounded: bool
    ) -> None:
        """What SMMLA and SMMLAR do."""
        if to == addend:
            self._emit("mov", self.low_word, f"#{rounded << 31:#x}")
            self.multiply_long(self.low_word, to, a, b)
            return

        self._emit("smull", self.low_word, to, a, b)
        if rounded:
            self._emit("add", to, to, self.low_word, "lsr #31")
        self.add(to, to, addend)


def _shifted(shift: int, right: str) -> list[str]:
    return [f"{'lsl' if shift > 0 else right} #{abs(shift)}"] if shift else []
