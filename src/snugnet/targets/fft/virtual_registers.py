"""Straight-line assembly on as many registers as it likes, fitted to those that a core has.

This is for a loop body that is generated, and not laid out by hand. Operations are reordered a
little, so that few wait for the one before. Then each value gets a register. When none is free,
the value that is needed latest gives way: a constant is made again, and another goes to the stack.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from snugnet.support.errors import InternalError

Write = Callable[..., None]
"""Emits instructions, given real registers."""

_LONGEST_DELAY = 3


@dataclass(frozen=True, eq=False)
class RegisterBank:
    """Registers of one kind, and how their values move."""

    copy: Write
    """`(to, value)`"""
    new_slot: Callable[[], int]
    spill: Write
    """`(value, slot)`"""
    reload: Write
    """`(to, slot)`"""

    @staticmethod
    def of_words(asm: Any, stack: object) -> "RegisterBank":
        """The general registers, where any of them can be loaded and stored."""
        return RegisterBank(
            asm.move,
            lambda: asm.slot("a value"),
            lambda value, slot: asm.store(value, stack, slot),
            lambda to, slot: asm.load(to, stack, slot),
        )


@dataclass(frozen=True, eq=False)
class Virtual:
    """A value that is written once."""

    bank: RegisterBank
    make: Write | None = None
    """Puts the value into a register from nothing, wherever it is needed."""
    role: str = ""
    """Only a value that every trip shares has one. It may keep a register throughout."""


class Pipe(Enum):
    """The part of the core that an operation keeps busy."""

    ACCESS = auto()
    """A load or a store. These keep their order."""
    TABLE = auto()
    """A load of constants."""
    MULTIPLIER = auto()
    ADDER = auto()


class Overlap(Enum):
    """Which operand's register a result may take."""

    ANY = auto()
    NONE = auto()
    FIRST = auto()
    """It must take the first's, which `write` is then not given twice."""
    EITHER = auto()
    """The same for two operands that commute."""


@dataclass(frozen=True, eq=False)
class VirtualOperation:
    write: Write
    """Takes the result's register, if there is one, and then the operands'."""
    result: Virtual | None
    operands: tuple[Virtual, ...]
    pipe: Pipe = Pipe.ADDER
    overlap: Overlap = Overlap.ANY

    @property
    def is_load(self) -> bool:
        return self.result is not None and self.pipe in (Pipe.ACCESS, Pipe.TABLE)


Delay = Callable[[VirtualOperation, VirtualOperation], int]
"""The cycles that the second would wait if it came straight after the first."""


def reordered(
    operations: Sequence[VirtualOperation], delay: Delay, lookahead: int
) -> list[VirtualOperation]:
    """Of the next few operations, the first of those that would wait least goes next."""
    done: list[VirtualOperation] = []
    waiting = list(operations)

    def is_ready(position: int) -> bool:
        own = waiting[position]
        return not any(
            earlier.result in own.operands or earlier.pipe is own.pipe is Pipe.ACCESS
            for earlier in waiting[:position]
        )

    def wait(position: int) -> int:
        recent = enumerate(reversed(done[-_LONGEST_DELAY:]))
        return max([0, *(delay(earlier, waiting[position]) - since for since, earlier in recent)])

    while waiting:
        ready = filter(is_ready, range(min(len(waiting), lookahead)))
        done.append(waiting.pop(min(ready, key=wait)))
    return done


class RegisterAllocation:
    """Registers are numbered within their banks, until `write` is told the real ones."""

    def __init__(
        self,
        operations: Sequence[VirtualOperation],
        sizes: Mapping[RegisterBank, int],
        kept: Sequence[Virtual] = (),
    ) -> None:
        self.kept = kept
        """The constants that have registers of their own, outside the numbered ones."""
        self.used: Counter[RegisterBank] = Counter()
        self.cost: float = 0
        """The instructions that were added. It is infinite if an operation does not fit."""
        self._sizes = Counter(sizes) - Counter(value.bank for value in kept)
        self._steps: list[tuple[Write, list[_Place]]] = []
        self._held: dict[Virtual, _Numbered] = {}
        self._slots: dict[Virtual, _Slot] = {}
        self._free_slots: dict[RegisterBank, list[_Slot]] = defaultdict(list)
        self._uses: dict[Virtual, list[int]] = defaultdict(list)
        for time, operation in enumerate(operations):
            for value in dict.fromkeys(operation.operands):
                self._uses[value].append(time)
        for operation in operations:
            self._place(operation)

    def write(
        self, registers: Mapping[RegisterBank, Sequence[Any]], kept: Mapping[Virtual, Any]
    ) -> None:
        offsets: dict[_Slot, int] = {}

        def real(place: _Place) -> Any:
            if isinstance(place, _Slot):
                if place not in offsets:
                    offsets[place] = place.bank.new_slot()
                return offsets[place]
            return (
                kept[place] if isinstance(place, Virtual) else registers[place.bank][place.number]
            )

        for write, places in self._steps:
            write(*map(real, places))

    def _place(self, operation: VirtualOperation) -> None:
        operands, overlap, result = operation.operands, operation.overlap, operation.result
        places = [self._fetch(value, operands) for value in operands]
        for value in dict.fromkeys(operands):
            self._uses[value].pop(0)
        if overlap is Overlap.EITHER and not self._is_dying(operands[0]):
            operands, places = operands[::-1], places[::-1]

        if result is None:
            self._release(operands)
        elif overlap in (Overlap.FIRST, Overlap.EITHER):
            places[0] = self._held[result] = self._writable(operands[0], places[0], operands)
        else:
            if overlap is Overlap.ANY:
                self._release(operands)
            busy = operands if overlap is Overlap.NONE else ()
            places.insert(0, self._claim(result, busy))
        self._release(operands)
        self._steps.append((operation.write, places))

    def _is_dying(self, value: Virtual) -> bool:
        return value in self._held and not self._uses[value]

    def _writable(self, value: Virtual, place: "_Place", busy: Sequence[Virtual]) -> "_Numbered":
        """A register with the value, which nothing else needs there."""
        if self._is_dying(value):
            return self._held.pop(value)
        copy = Virtual(value.bank)
        self._add(value.bank.copy, self._claim(copy, busy), place)
        return self._held.pop(copy)

    def _fetch(self, value: Virtual, busy: Sequence[Virtual]) -> "_Place":
        if value in self.kept:
            return value
        if value not in self._held:
            register = self._claim(value, busy)
            if value.make:
                self._add(value.make, register)
            else:
                self._add(value.bank.reload, register, self._slots[value])
        return self._held[value]

    def _claim(self, value: Virtual, busy: Sequence[Virtual]) -> "_Numbered":
        bank = value.bank
        holders = [each for each in self._held if each.bank is bank]
        if len(holders) >= self._sizes[bank]:
            if idle := [each for each in holders if each not in busy]:
                self._evict(max(idle, key=lambda each: self._uses[each][0]))
            else:
                self.cost = math.inf

        taken = {register.number for register in self._held.values() if register.bank is bank}
        number = min(set(range(len(taken) + 1)) - taken)
        self.used[bank] = max(self.used[bank], number + 1)
        self._held[value] = _Numbered(bank, number)
        return self._held[value]

    def _evict(self, value: Virtual) -> None:
        register, free = self._held.pop(value), self._free_slots[value.bank]
        if not value.make and value not in self._slots:
            self._slots[value] = free.pop() if free else _Slot(value.bank)
            self._add(value.bank.spill, register, self._slots[value])

    def _release(self, values: Sequence[Virtual]) -> None:
        for value in values:
            if not self._uses[value]:
                self._held.pop(value, None)
                if value in self._slots:
                    self._free_slots[value.bank].append(self._slots.pop(value))

    def _add(self, write: Write, *places: "_Place") -> None:
        self._steps.append((write, list(places)))
        self.cost += 1


def allocated(
    operations: Sequence[VirtualOperation], sizes: Mapping[RegisterBank, int]
) -> RegisterAllocation:
    """The most used constants keep registers, as long as that makes a trip shorter."""
    uses = Counter(value for each in operations for value in each.operands if value.role)
    best = RegisterAllocation(operations, sizes)
    for constant, _ in uses.most_common():
        tried = RegisterAllocation(operations, sizes, [*best.kept, constant])
        best = tried if tried.cost < best.cost else best
    if best.cost == math.inf:
        raise InternalError("an operation needs more registers than there are")
    return best


@dataclass(frozen=True)
class _Numbered:
    bank: RegisterBank
    number: int


@dataclass(frozen=True, eq=False)
class _Slot:
    bank: RegisterBank


_Place = Virtual | _Numbered | _Slot
