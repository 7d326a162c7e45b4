"""Thumb-2 routines that are mostly branches, and so count their bytes as they are written.

Each branch and each load of a literal counts as a short one. The assembler lengthens it if it must.
"""

from dataclasses import replace

from snugnet.ir.function import Native
from snugnet.targets.arm.assembler import Register
from snugnet.targets.arm.dsp.assembler import Thumb2Routine
from snugnet.targets.assembly import AND_CODE_IS_READABLE, Label

REACH_IF, REACH = 240, 2000
"""Of a short branch, with a condition and without."""
_REACH_OF_LOAD = 1016
_POOL_AFTER = 850
"""Bytes from a pool's first load. A long load reaches 4,095."""


class BranchingRoutine(Thumb2Routine):
    def __init__(self, *arguments: str) -> None:
        super().__init__(*arguments)
        self._bytes = 0
        self._places: dict[Label, int] = {}
        """The most bytes before each label."""
        self._jumps: list[tuple[int, Label, int]] = []
        """Of each branch and load of a literal: the most bytes before it, its aim and its reach."""
        self._literals: list[int] = []
        """The bytes before each load that waits for the next pool."""
        self._pool = self.label()

    def place(self, label: Label) -> None:
        super().place(label)
        self._places[label] = self._most_bytes

    @property
    def _most_bytes(self) -> int:
        return self._bytes + 2 * len(self._jumps)

    def _counted(self, size: int, name: str, *operands: Register | int | str) -> None:
        self._emit(name, *operands)
        self._bytes += size

    def _branch(self, to: Label, condition: str = "") -> None:
        self._jumps.append((self._most_bytes, to, REACH_IF if condition else REACH))
        self._counted(2, f"b{condition}", f"{to.number}{'b' if to in self._places else 'f'}")

    def _load_literal(self, to: Register, value: int) -> None:
        self._literals.append(self._bytes)
        self._jumps.append((self._most_bytes, self._pool, _REACH_OF_LOAD))
        self._counted(2, "ldr", to, f"={value & 0xFFFFFFFF:#x}")

    def _offer_pool(self) -> None:
        """Nothing runs on to this place, so literals may lie here."""
        if self._literals and self._bytes - self._literals[0] > _POOL_AFTER:
            self._write_pool()

    def _write_pool(self) -> None:
        self._counted(2 + 4 * len(self._literals), ".ltorg")
        self._literals.clear()
        self._places[self._pool], self._pool = self._most_bytes, self.label()

    def _sized(self, guard: str, uncounted_bytes: int) -> Native:
        if self._literals:
            self._branch(after := self.label())
            self._write_pool()
            self.place(after)

        long = sum(abs(self._places[aim] - at) > reach for at, aim, reach in self._jumps)
        guard += AND_CODE_IS_READABLE * (".ltorg" in self._lines)
        native = self._native(guard, *self._saving())
        return replace(native, code_bytes=uncounted_bytes + self._bytes + 2 * long)
