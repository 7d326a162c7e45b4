"""What all builders of assembly share: registers with roles, stack slots, labels and comments.

Inner loops that need every register are assembly, because C compilers spill in them, and reserve a
frame pointer at some optimization levels.

A register gets its role when it is taken, and the legend above a routine is printed from those.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

from snugnet.ir.function import Native
from snugnet.support.errors import InternalError

AND_CODE_IS_READABLE = " && !defined($EXECUTE_ONLY)"
"""Ends the guard of a routine with literals. No compiler's macro tells of `-mpure-code`."""


@dataclass(frozen=True, order=True)
class MachineRegister:
    """A subclass spells its name in `__str__`."""

    number: int
    bank: ClassVar[int] = 0
    """The legend lists general registers first, and those of further banks after them."""


Registers = MachineRegister | Iterable[MachineRegister]
_General = TypeVar("_General", bound=MachineRegister)


@dataclass(frozen=True)
class Label:
    number: int
    note: str


class AssemblyRoutine(Generic[_General]):
    """The body of one leaf function. An instruction set's subclass adds the instructions."""

    immediate_prefix = ""

    def __init__(self, free: Iterable[_General]) -> None:
        self._free = list(free)
        self._taken: list[_General] = []
        self._roles: list[tuple[MachineRegister, str]] = []
        self._slots: dict[str, str] = {}
        """The role of each word of stack, by its address in an instruction."""
        self._lines: list[str] = []
        self._labels = self._instructions = 0

    @property
    def free_registers(self) -> int:
        return len(self._free)

    def take(self, role: str, count: int) -> list[_General]:
        """Claim the next free registers. Without a role, the kernel must `name` them later."""
        if count > len(self._free):
            raise InternalError("a kernel ran out of registers")
        taken, self._free = self._free[:count], self._free[count:]
        self._taken += taken
        if role:
            self.name(**{role: taken})
        return taken

    def take_each(self, *roles: str) -> list[_General]:
        return [self.take(role, 1)[0] for role in roles]

    def name(self, **roles: Registers) -> None:
        """Add to the legend the roles of registers that the kernel picks itself, or reuses."""
        self._roles += _pairs(roles)

    def phase(self, title: str, **roles: Registers) -> None:
        """Say what the next instructions do, and which registers have a new role in them."""
        self._lines += [f"// {line}" for line in (f"{title}.", *_legend(_pairs(roles)))]

    def instruction(self, name: str, *operands: MachineRegister | int | str) -> None:
        """For code on virtual registers, which names its instructions itself."""
        self._emit(name, *operands)

    def label(self, note: str = "") -> Label:
        self._labels += 1
        return Label(self._labels, note)

    def place(self, label: Label) -> None:
        self._lines.append(_noted(f"{label.number}:", label.note))

    def _start_loop(self, item: str) -> Label:
        top = self.label(f"For each {item}")
        self.place(top)
        return top

    def _end_loop(self, top: Label, branch: str, *operands: _General | int) -> None:
        self._emit(branch, *operands, f"{top.number}b")
        self._lines[-1] = _noted(self._lines[-1], top.note.replace("For each", "Next", 1))

    def _emit(self, name: str, *operands: MachineRegister | int | str) -> None:
        texts = [f"{self.immediate_prefix * isinstance(each, int)}{each}" for each in operands]
        slot = self._slots.get(texts[-1], "") if texts else ""
        self._lines.append(_noted(f"{name} {', '.join(texts)}".strip(), slot))
        self._instructions += 1

    def _assembled(
        self,
        guard: str,
        enter: Iterable[str],
        leave: Iterable[str],
        changed: Iterable[MachineRegister | str],
        stack_bytes: int,
    ) -> Native:
        """The arguments arrive in the first of `changed`. `leave` restores any other register."""
        legend = ["Registers and stack slots:", *_legend(self._roles, self._slots)]
        lines = (*(f"// {line}" for line in legend), *enter, *self._lines, *leave)
        return Native(guard, lines, registers=tuple(map(str, changed)), stack_bytes=stack_bytes)


def _noted(line: str, note: str) -> str:
    return f"{line} // {note}" if note else line


def _pairs(roles: Mapping[str, Registers]) -> list[tuple[MachineRegister, str]]:
    return [
        (register, role.replace("_", " "))
        for role, registers in roles.items()
        for register in ([registers] if isinstance(registers, MachineRegister) else registers)
    ]


def _legend(
    roles: Iterable[tuple[MachineRegister, str]], slots: Mapping[str, str] = {}
) -> list[str]:
    """A table of registers and stack slots. Registers with the same roles share a line."""
    by_register: dict[MachineRegister, list[str]] = defaultdict(list)
    for register, role in roles:
        by_register[register].append(role)

    by_roles: dict[str, list[str]] = defaultdict(list)
    for register in sorted(by_register, key=lambda each: (each.bank, each.number)):
        by_roles["; ".join(by_register[register])].append(str(register))

    rows = {**{", ".join(names): text for text, names in by_roles.items()}, **slots}
    width = max(map(len, rows), default=0)
    return [f"  {place:{width}}  {text}" for place, text in rows.items()]
