"""Print an assembly routine as the body of a C function.

The body is one statement, which declares all that it changes. A naked function would not do:
compilers instrument it as if it had a frame, and GCC 7 assumes that it writes no register (GCC bug
85593).
"""

from collections.abc import Iterator, Sequence
from itertools import groupby

from snugnet.codegen.c.expressions import INDENT
from snugnet.codegen.c.identifiers import comment_text
from snugnet.codegen.c.spelling import TypeNames
from snugnet.codegen.c.unwinding import FrameDescriber
from snugnet.ir.function import Native
from snugnet.ir.types import Type

_NOTE_COLUMN = 36
_MACRO_COLUMNS = 88


def assembly_body(
    native: Native, arguments: Sequence[tuple[Type, str]], types: TypeNames, prefix: str
) -> list[str]:
    lines, operands = [], []
    for (type, name), register in zip(arguments, native.registers, strict=False):
        declaration = types.declaration(type, register)
        lines.append(f'register {declaration} __asm__("{register}") = {name};')
        operands.append(f'"+r"({register})')

    clobbers = [f'"{name}"' for name in (*native.registers[len(operands) :], "cc", "memory")]
    effects = [f": {', '.join(operands)}", ":", f": {', '.join(clobbers)});"]
    text = _text(native.lines, FrameDescriber(prefix))
    inside = (line and INDENT + line for line in (*text, *effects))
    return [*lines, "__asm__ __volatile__(", *inside]


def _text(lines: Sequence[str], frame: FrameDescriber) -> Iterator[str]:
    """Comments become C's own, so that the assembler gets none of their text."""
    groups = groupby(lines, lambda line: line.startswith("//"))
    for number, (is_comment, group) in enumerate(groups):
        if is_comment:
            text = "\n *".join(comment_text(line.removeprefix("//")) for line in group)
            yield from [""] * (number > 0) + f"/*{text} */".splitlines()
        else:
            for line in group:
                yield _instruction(line)
                yield from _in_rows(frame.after(line))


def _instruction(line: str) -> str:
    if line.startswith("#"):
        return line  # For the preprocessor.
    code, _, note = line.partition(" // ")
    string = f'"{code if code.endswith(":") else INDENT + code}\\n"'
    return f"{string:{_NOTE_COLUMN}} /* {comment_text(note)} */" if note else string


def _in_rows(macros: Sequence[str]) -> list[str]:
    rows: list[str] = []
    for macro in macros:
        if rows and len(rows[-1]) + len(macro) < _MACRO_COLUMNS:
            rows[-1] += f" {macro}"
        else:
            rows.append(macro)
    return rows
