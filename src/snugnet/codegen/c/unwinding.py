"""What a debugger needs to find the caller of an assembly routine, derived from its instructions.

A compiler describes its own frame, but not what inline assembly pushes. The macros add that to its
description, which must count from the stack pointer. Xtensa needs none: its debuggers follow the
register windows, and MOVSP takes the caller's spilled registers along.
"""

import re
from collections.abc import Iterator, Sequence

# The assembler refuses a directive unless the compiler describes the function too.
# - With -flto, GCC decides that only when it links. Its debug information starts with .Ltext0.
# - Clang also defines __GCC_HAVE_DWARF2_CFI_ASM for exception tables, which may be Arm's own, or
#   leave the function out. And no macro tells of its frame pointer, with which the offsets mislead.
UNWIND_MACROS = r"""/*
 * These tell a debugger what the assembly keeps on the stack, and add no code. GCC needs -g, and
 * Clang -g -fomit-frame-pointer -D{M}_UNWIND=1. Arm's exception tables learn the same from
 * GCC with -funwind-tables -D{M}_UNWIND_TABLES.
 */
#if !defined({M}_UNWIND) && defined(__GCC_HAVE_DWARF2_CFI_ASM)
#if !defined(__clang__)
#define {M}_CFI(text) ".ifdef .Ltext0; .cfi_" text "; .endif\n"
#elif defined(__riscv) && !defined(__EXCEPTIONS)
#define {M}_CFI(text) ".cfi_undefined ra\n" /* The backtrace ends here. */
#endif
#elif defined({M}_UNWIND) && {M}_UNWIND
#define {M}_CFI(text) ".cfi_" text "\n"
#endif

#if (defined({M}_CFI) || defined({M}_UNWIND_TABLES)) && !defined(__clang__) && \
    (defined(__thumb__) || defined(__riscv))
#define {M}_MOVES_STACK __attribute__((optimize("omit-frame-pointer")))
#else
#define {M}_MOVES_STACK
#endif

#ifndef {M}_CFI
#define {M}_CFI(text)
#endif

#if defined({M}_UNWIND_TABLES) && !defined(__clang__)
#define {M}_EHABI(text) text "\n"
#else
#define {M}_EHABI(text)
#endif

#define {M}_CFI_PUSHED(bytes) {M}_CFI("remember_state") {M}_CFI_GREW(bytes)
#define {M}_CFI_POPPED {M}_CFI("restore_state")
#define {M}_CFI_GREW(bytes) {M}_CFI("adjust_cfa_offset " #bytes)
#define {M}_CFI_SAVED(name, offset) {M}_CFI("rel_offset " #name ", " #offset)
#define {M}_CFI_HELD(name, other) {M}_CFI("register " #name ", " #other)"""

_STACK_INSTRUCTION = re.compile(r"(v?push|v?pop) \{(.*)\}|(sub|add|addi) sp, (?:#|sp, )(-?\d+)")
_COPY = re.compile(r"mov (r\d+), (r\d+)")
_WORD = 4
_FIRST_DWARF_NUMBER = {"s": 64, "d": 256}
"""Of Arm's float registers, whose names not every assembler takes in a directive."""


def moves_stack(lines: Sequence[str]) -> bool:
    return any(map(_STACK_INSTRUCTION.match, lines))


class FrameDescriber:
    """Reads a routine in order. The stack is as deep on every path to a label."""

    def __init__(self, prefix: str) -> None:
        self._macro = prefix.upper()
        self._copies: dict[str, str] = {}
        """For a register that the last few instructions set, the one whose value it holds."""
        self._pushes: list[list[str]] = []
        """For each push that is not yet popped, the registers whose values it saved."""

    def after(self, instruction: str) -> list[str]:
        """The macros that describe what an instruction has changed."""
        return [f"{self._macro}_{macro}" for macro in self._changes(instruction)]

    def _changes(self, instruction: str) -> Iterator[str]:
        if copy := _COPY.match(instruction):
            self._copies[copy[1]] = copy[2]
            return

        copies, self._copies = self._copies, {}
        if not (found := _STACK_INSTRUCTION.match(instruction)):
            return
        if found[3]:
            growth = int(found[4]) if found[3] == "sub" else -int(found[4])
            yield f"CFI_GREW({growth})"
            yield from [f'EHABI(".pad #{growth}")'] * (found[3] == "sub")
        elif found[1].endswith("push"):
            yield from self._pushed([copies.get(name, name) for name in _expanded(found[2])])
        else:
            yield from self._popped(_expanded(found[2]))

    def _pushed(self, saved: list[str]) -> Iterator[str]:
        self._pushes.append(saved)
        bank = saved[0][0]
        width = 2 * _WORD if bank == "d" else _WORD
        size, first = width * len(saved), _FIRST_DWARF_NUMBER.get(bank)

        yield f"CFI_PUSHED({size})"
        for number, name in enumerate(saved):
            yield f"CFI_SAVED({first + int(name[1:]) if first else name}, {width * number})"
        # No exception passes through a routine, so the tables need not restore float registers.
        yield f'EHABI(".pad #{size}")' if first else f'EHABI(".save {{{", ".join(saved)}}}")'

    def _popped(self, holders: list[str]) -> Iterator[str]:
        yield "CFI_POPPED"
        for name, holder in zip(self._pushes.pop(), holders, strict=True):
            if name != holder:
                yield f"CFI_HELD({name}, {holder})"


def _expanded(listed: str) -> list[str]:
    """Every register of a list such as `r4-r7, lr`."""
    names = []
    for item in listed.split(", "):
        first, _, last = item.partition("-")
        numbers = range(int(first[1:]), int(last[1:]) + 1) if last else ()
        names += [f"{first[0]}{number}" for number in numbers] or [first]
    return names
