"""A debugger's step from a function to its caller, checked against an emulated core's history."""

import re
from functools import partial

from elftools.dwarf.callframe import FDE, RegisterRule
from elftools.elf.elffile import ELFFile
from unicorn import UC_HOOK_CODE, arm_const, riscv_const

_WORD = 2**32
_SINGLES, _DOUBLES = 64, 256
_RETURN = re.compile(rb"\x70\x47|.\xbd|\x82\x80", re.DOTALL)
"""BX LR, POP with PC, and RET. Some compilers do not describe their own epilogue."""

_ARM = {
    **{n: getattr(arm_const, f"UC_ARM_REG_R{n}") for n in range(15)},
    **{_SINGLES + n: getattr(arm_const, f"UC_ARM_REG_S{n}") for n in range(16, 32)},
}
_RISCV = {n: getattr(riscv_const, f"UC_RISCV_REG_X{n}") for n in range(32)}

_CONVENTIONS = {
    "thumb": (_ARM, 13, [*range(4, 12), 14, *range(_SINGLES + 16, _SINGLES + 32)]),
    "riscv32": (_RISCV, 2, [1, 8, 9, *range(18, 28)]),
}
"""By DWARF's numbers: Unicorn's registers, the stack pointer, and what a caller gets back."""


class Unwinder:
    """On the first visit to each instruction of some functions, it works out the caller's state.

    `wrong` gets the instructions where that is not the state in which the function was entered,
    and `ended` those where the description says that the caller is unknown.
    """

    def __init__(self, runner, image, functions):
        self._cpu = runner.cpu
        convention = _CONVENTIONS[runner.code.target.platform.instruction_set]
        self._ids, self._stack_pointer, self._kept = convention
        self._entered = None
        self.visited, self.wrong, self.ended = set(), [], []

        starts = {runner.symbols[name] & ~1: name for name in functions if name in runner.symbols}
        with image.open("rb") as file:
            entries = ELFFile(file).get_dwarf_info().CFI_entries()
            for entry in (each for each in entries if isinstance(each, FDE)):
                start = entry["initial_location"] & ~1
                if start in starts:
                    check = partial(self._check, starts[start], start, entry.get_decoded().table)
                    last = start + entry["address_range"] - 1
                    self._cpu.hook_add(UC_HOOK_CODE, check, begin=start, end=last)

    def _check(self, name, start, table, cpu, address, size, _):
        if address == start:
            self._entered = {n: self._register(n) for n in (self._stack_pointer, *self._kept)}
        if address not in self.visited and not _RETURN.fullmatch(cpu.mem_read(address, size)):
            self.visited.add(address)
            row = [row for row in table if row["pc"] & ~1 <= address][-1]
            if any(row[n].type == RegisterRule.UNDEFINED for n in self._kept if n in row):
                self.ended.append(f"{name}+{address - start}")
            elif self._callers(row) != self._entered:
                self.wrong.append(f"{name}+{address - start}")

    def _callers(self, row):
        frame = (self._register(row["cfa"].reg) + row["cfa"].offset) % _WORD
        return {self._stack_pointer: frame} | {n: self._value(row, n, frame) for n in self._kept}

    def _value(self, row, number, frame):
        rule, within = row.get(number), 0
        if rule is None and number >= _SINGLES:
            double, half = divmod(number - _SINGLES, 2)
            rule, within = row.get(_DOUBLES + double), 4 * half

        if rule is None or rule.type == RegisterRule.SAME_VALUE:
            return self._register(number)
        if rule.type == RegisterRule.REGISTER:
            return self._register(rule.arg)
        return int.from_bytes(self._cpu.mem_read(frame + rule.arg + within, 4), "little")

    def _register(self, number):
        return self._cpu.reg_read(self._ids[number]) % _WORD


def mark_registers(runner):
    """Give each register a value of its own, so that none can pass for another."""
    ids, _, kept = _CONVENTIONS[runner.code.target.platform.instruction_set]
    for number in kept:
        runner.cpu.reg_write(ids[number], 0x5A5A_0000 + number)


def assembly_functions(source):
    definitions = re.findall(r"\n\w+_KERNEL [^(]*?(\w+)\(.*?\n\{(.*?)\n\}", source, re.DOTALL)
    return [name for name, body in definitions if "Registers and stack slots" in body]
