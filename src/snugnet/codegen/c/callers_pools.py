"""Pools that the caller passes in: their part of the header, and the checks before their use."""

from collections.abc import Collection, Mapping, Sequence

from snugnet.codegen.c.expressions import INDENT
from snugnet.codegen.c.identifiers import Namespace, word
from snugnet.codegen.c.spelling import result_name
from snugnet.codegen.c.statements import indented
from snugnet.codegen.c.unit import UnitPrinter
from snugnet.codegen.program import PoolArray, Program, RunError
from snugnet.ir.expr import Var
from snugnet.ir.function import Function
from snugnet.ir.types import Pointer

_LINE_LENGTH = 96

_NOTE = """\
/*
 * You provide these pools. One of no bytes may be NULL. Once the outputs are read, only
 * `state` must keep its contents, so other models may use the rest. With pools of its
 * own, a second instance may run at the same time.
 */"""

_CHECK = """\
/* Returns 0, or the error that a run would give for these pools. If one that they need is NULL,
 * the functions that return pointers return NULL. A reset does nothing with bad pools. */
int {prefix}_check_pools(const {prefix}_pools *pools);"""


def pool_macros(program: Program, prefix: str) -> dict[PoolArray, str]:
    """What the names of each pool's macros start with."""
    names = Namespace()
    return {
        pool: names.claim_as_spelled(word(f"{prefix}_pool_{pool.name}").upper())
        for pool in program.callers_pools.values()
    }


def pools_sections(program: Program, prefix: str) -> list[str]:
    macros, members, starts = [], [], pool_macros(program, prefix)
    for member, pool in program.callers_pools.items():
        macro = starts[pool]
        macros += [
            f"#define {macro}_BYTES {pool.used_bytes}",
            f"#define {macro}_ALIGNMENT {pool.alignment}",
        ]
        members.append(f"    {'const ' * (pool.image is not None)}void *{member};")

    return [
        "\n".join([_NOTE, *macros]),
        "\n".join(["typedef struct {", *members, f"}} {prefix}_pools;"]),
        _CHECK.format(prefix=prefix),
    ]


def check_function(program: Program, prefix: str) -> str:
    pools = {member: pool for member, pool in program.callers_pools.items() if pool.used_bytes}
    body = [
        line
        for status, conditions in _faults(pools).items()
        for line in _leave_if(conditions, f"return {status.macro(prefix)};")
    ]
    head = f"int {prefix}_check_pools(const {prefix}_pools *pools)"
    return "\n".join([head, "{", *indented([*body, "return 0;"]), "}"])


def opening_lines(
    program: Program, unit: UnitPrinter, function: Function, read: Collection[Var]
) -> list[str]:
    """A public function returns early on bad pools, and otherwise unpacks the pools in `read`."""
    pools = {name: pool for name, pool in program.callers_pools.items() if pool.buffer.data in read}
    null, misaligned, wrong = _faults(pools).values()
    if function.name in (program.run.name, "step"):
        status = f"{unit.prefix}_status"
        lines = [
            f"const int {status} = {unit.prefix}_check_pools(pools);",
            f"if ({status}) return {status};",
        ]
        missing = [f"!{parameter.name}" for parameter in function.parameters]
        lines += _leave_if(missing, f"return {RunError.NULL_POOL.macro(unit.prefix)};")
    elif not pools:
        return ["(void)pools;"]
    elif isinstance(function.result, Pointer):
        lines = _leave_if(null, "return 0;")
    else:
        lines = _leave_if(
            [*null, *misaligned, *wrong], "return 0;" if function.result else "return;"
        )

    for member, pool in pools.items():
        var = pool.buffer.data
        declaration = unit.types.declaration(var.type, unit.global_name(var))
        lines.append(f"{declaration} = ({unit.types.value(var.type)})pools->{member};")

    if program.first_row is not None and function.name == "input_0_row":
        buffer, offset = program.first_row
        row = f"({result_name(function.result)})&{unit.global_name(buffer.data)}[{offset}]"
        lines += ["", "/* With bad pools a row can still be written, and its push says why. */"]
        lines += _leave_if([*misaligned, *wrong], f"return {row};")
    return lines


def _leave_if(conditions: Sequence[str], statement: str) -> list[str]:
    line = f"if ({' || '.join(conditions)}) {statement}"
    if len(line) <= _LINE_LENGTH:
        return [line] if conditions else []
    head = "if (" + f" ||\n{INDENT}".join(conditions) + ") {"
    return [*head.splitlines(), f"{INDENT}{statement}", "}"]


def _faults(pools: Mapping[str, PoolArray]) -> dict[RunError, list[str]]:
    """The C conditions for each error. A condition is safe once all before it are false."""
    return {
        RunError.NULL_POOL: ["!pools", *(f"!pools->{member}" for member in pools)],
        RunError.MISALIGNED_POOL: [
            f"(uintptr_t)pools->{member} % {pool.alignment} != 0"
            for member, pool in pools.items()
            if pool.alignment > 1
        ],
        RunError.WRONG_CONSTANTS: [
            f"((const uint8_t *)pools->{member})[{at}] != {pool.image[at]}"
            for member, pool in pools.items()
            if pool.image is not None
            for at in pool.tag
        ],
    }
