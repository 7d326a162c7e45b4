"""The Thumb-2 builder, with Helium's instructions and loops."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Literal

from snugnet.errors import InternalError
from snugnet.ir.function import Native
from snugnet.targets.cortex_m.assembler import Register, Routine

HAS_HELIUM = (
    "defined(__GNUC__) && defined(__ARM_FEATURE_MVE) && defined(__ARM_FEATURE_UNALIGNED) "
    "&& !defined(__ARM_BIG_ENDIAN)"
)
HAS_FLOAT_HELIUM = f"{HAS_HELIUM} && (__ARM_FEATURE_MVE & 2)"

VECTOR_BYTES = 16
REACH = 127
"""How many elements a vector load or store can add to its base, either way."""

LINK = Register(14)
_LOW_REGISTERS = 8
_CALLER_SAVED_VECTORS = 4
_SIZE_LETTERS = {8: "b", 16: "h", 32: "w"}

Bits = Literal[8, 16, 32]
Half = Literal["b", "t"]
"""The even lanes, or the odd ones."""
HALVES: tuple[Half, Half] = ("b", "t")
Operation = Literal["add", "qadd", "max", "min", "qrdmulh", "shl", "rshl", "and"]


class Vector(Register):
    def __str__(self) -> str:
        return f"q{self.number}"


class VectorRoutine(Routine):
    """It has the first so many core registers and vectors.

    Helium wants low registers for widening loads, and even ones for sums. So a kernel picks its
    own by number.
    """

    def __init__(self, registers: int, vectors: int, guard: str = HAS_HELIUM) -> None:
        # Taking r4 makes the routine save the link register, in which loops count.
        super().__init__(arguments=max(registers, 5))
        self.registers = self.arguments[:registers]
        self.vectors = [Vector(number) for number in range(vectors)]
        self._guard = guard
        self._saved_bytes = VECTOR_BYTES * max(vectors - _CALLER_SAVED_VECTORS, 0)
        self._predicated = 0

    def slot(self) -> int:
        return super().slot() + self._saved_bytes

    def finish(self) -> Native:
        if self._saved_bytes:
            saved = f"{{d8-d{2 * len(self.vectors) - 1}}}"
            self._lines = [f"vpush {saved}", *self._lines, f"vpop {saved}"]
        native = super().finish()
        return replace(
            native, guard=self._guard, stack_bytes=native.stack_bytes + self._saved_bytes
        )

    # Control

    @contextmanager
    def loop(self, times: int) -> Iterator[None]:
        """An innermost loop, which the core runs without overhead."""
        if times == 1:
            yield
            return
        self.set(LINK, times)
        self._emit("dls", LINK, LINK)
        label = self._new_label()
        self._lines.append(f"{label}:")
        yield
        self._emit("le", LINK, f"{label}b")

    @contextmanager
    def loop_over_lanes(self, count: Register, bits: Bits) -> Iterator[None]:
        """An innermost loop over at least one element. Its last trip masks the lanes left over."""
        self._emit(f"dlstp.{bits}", LINK, count)
        label = self._new_label()
        self._lines.append(f"{label}:")
        yield
        self._emit("letp", LINK, f"{label}b")

    def unroll(
        self, times: int, most: int, body: Callable[[], None], counter: Register | None = None
    ) -> None:
        """Repeat with few copies of the body. Without a counter, it is an innermost loop."""
        copies = min(range(1, most + 1), key=lambda n: (times % n + most // n, -n))
        trips, rest = divmod(times, copies) if times > most else (0, times)
        if trips:
            with self.repeat(trips, counter) if counter else self.loop(trips):
                for _ in range(copies):
                    body()
        for _ in range(rest):
            body()

    def select_lanes(self, count: int, bits: Bits, spare: Register) -> None:
        """Choose the first lanes for `masked`."""
        self.set(spare, count)
        self._emit(f"vctp.{bits}", spare)

    def masked(self, instructions: int) -> None:
        """The next loads and stores touch only the chosen lanes. A load clears the others."""
        self._emit(f"vps{'t' * instructions}")
        self._predicated = instructions

    # Memory

    def load_vector(
        self,
        to: Vector,
        base: Register,
        *,
        offset: int = 0,
        step: int = 0,
        bits: Bits = 8,
        lanes: Bits | None = None,
    ) -> None:
        """Load elements of `bits` into wider `lanes`, if given, and then advance by `step`."""
        self._access("vldr", to, base, offset, step, bits, lanes or bits)

    def store_vector(
        self,
        value: Vector,
        base: Register,
        *,
        offset: int = 0,
        step: int = 0,
        bits: Bits = 8,
        lanes: Bits | None = None,
    ) -> None:
        """Store the low `bits` of each lane, and then advance by `step`."""
        self._access("vstr", value, base, offset, step, bits, lanes or bits)

    def scatter_bytes(self, value: Vector, base: Register, offsets: Vector) -> None:
        self._emit(f"vstrb{self._mask_suffix()}.8", value, f"[{base}, {offsets}]")

    # Moves

    def fill_bytes(self, to: Vector, value: int) -> None:
        self._emit("vmov.i8", to, value & 0xFF)

    def copy(self, to: Vector, value: Vector) -> None:
        self._emit("vmov", to, value)

    def broadcast(self, to: Vector, value: Register) -> None:
        self._emit("vdup.32", to, value)

    def set_words(self, to: Vector, first: int, low: Register, high: Register) -> None:
        """Set the words `first` and `first + 2`."""
        self._emit("vmov", f"{to}[{first + 2}]", f"{to}[{first}]", low, high)

    def swap_halves(self, value: Vector) -> None:
        self._emit("vrev32.16", value, value)

    def narrow(self, to: Vector, value: Vector, bits: Bits, half: Half) -> None:
        """Saturate lanes of `bits` into one half of each lane of `to`."""
        self._emit(f"vqmovn{half}.s{bits}", to, value)

    # Arithmetic

    def apply(
        self, operation: Operation, to: Vector, a: Vector, b: Register, bits: Bits = 32
    ) -> None:
        """On signed lanes. A core register as `b` counts for every lane."""
        self._emit(f"v{operation}.{'i' if operation == 'add' else 's'}{bits}", to, a, b)

    def signs(self, to: Vector, value: Vector) -> None:
        self._emit("vshr.s32", to, value, 31)

    def shift_right_rounding(self, value: Vector, by: int) -> None:
        self._emit("vrshr.s32", value, value, by)

    def multiply_and_offset(self, value: Vector, factor: Vector, offset: Register) -> None:
        self._emit("vmlas.s32", value, factor, offset)

    def multiply_widening(self, to: Vector, a: Vector, b: Vector, half: Half) -> None:
        """From lanes of 16 bits to 32."""
        self._emit(f"vmull{half}.s16", to, a, b)

    def dot_bytes(self, total: Register, a: Vector, b: Vector, *, accumulate: bool) -> None:
        self._emit("vmladava.s8" if accumulate else "vmladav.s8", total, a, b)

    def add_float_product(self, total: Vector, a: Vector, b: Register) -> None:
        self._emit("vfma.f32", total, a, b)

    def limit_floats(self, operation: Literal["max", "min"], value: Vector, bound: Vector) -> None:
        """VMAXNM and VMINNM would save an instruction, but turn a NaN into the bound."""
        greater, lesser = (bound, value) if operation == "max" else (value, bound)
        self._emit("vpt.f32", "gt", greater, lesser)
        self._emit("vorrt", value, bound, bound)

    def _access(
        self,
        name: str,
        vector: Vector,
        base: Register,
        offset: int,
        step: int,
        bits: Bits,
        lanes: Bits,
    ) -> None:
        reach = REACH * bits // 8
        if abs(offset) > reach or (lanes != bits and base.number >= _LOW_REGISTERS):
            raise InternalError(f"a Helium kernel cannot address [{base}, #{offset}]")

        is_free = step and not offset and abs(step) <= reach
        address = f"[{base}], #{step}" if is_free else f"[{base}, #{offset}]"
        sign = "" if name == "vstr" else "u" if lanes == bits else "s"
        self._emit(
            f"{name}{_SIZE_LETTERS[bits]}{self._mask_suffix()}.{sign}{lanes}", vector, address
        )
        if not is_free:
            self.add(base, base, step)

    def _mask_suffix(self) -> str:
        is_masked = self._predicated > 0
        self._predicated -= is_masked
        return "t" if is_masked else ""
