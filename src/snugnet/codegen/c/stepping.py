"""The functions for a run in steps: their part of the header, and their place in the code."""

from collections.abc import Sequence

from snugnet.codegen.c.byte_arrays import initializer
from snugnet.codegen.c.unit import UnitPrinter
from snugnet.codegen.program import MORE, Program, Stepping
from snugnet.codegen.stack import other_core_stack_bound
from snugnet.targets.target import Target

_STEP = """\
/* Does a short part of what {prefix}_{run} does. Returns {macro}_MORE until it is done, and then
 * what that would give. Until then, leave the inputs and outputs alone, and call nothing else but
 * {prefix}_reset, which abandons the run. */
#define {macro}_MORE ({more})"""

_PROGRESS = """\
/* Each instance needs its own int32_t progress[{macro}_PROGRESS_WORDS], which starts as zeros. */
#define {macro}_PROGRESS_WORDS {words}
int {prefix}_step_in(const {prefix}_pools *pools, int32_t *progress);"""

_LAST_ROW = """\
/* Whether the next push completes the input. That one does the most work, so an interrupt that
 * pushes rows may leave it to the main loop. */
int {prefix}_input_0_is_last_row{call};"""

_OTHER_CORE = """\
/* The other core's stack, for runs in steps. */
#define {macro}_STEP_OTHER_CORE_STACK_BYTES {stack_bytes}"""

_GUARD = """\
/* Only a run in steps needs what follows. If your linker keeps unused code, define this macro. */
#ifndef {macro}"""

_END_OF_GUARD = "#endif /* {macro} */"


def without_step_macro(prefix: str) -> str:
    return f"{prefix.upper()}_WITHOUT_STEP"


def step_sections(program: Program, prefix: str, target: Target, call: str) -> list[str]:
    if (stepping := program.stepping) is None:
        return []
    names = {"prefix": prefix, "macro": prefix.upper()}
    declaration = f"int {prefix}_step(void);"
    if program.callers_pools:
        declaration = _PROGRESS.format(**names, words=stepping.progress_words or 1)

    sections = [f"{_STEP.format(**names, run=program.run.name, more=MORE.value)}\n{declaration}"]
    if stepping.is_last_row:
        sections.append(_LAST_ROW.format(**names, call=call))
    if target.has_other_core:
        size = other_core_stack_bound(stepping.step or program.run, target.frame)
        sections.append(_OTHER_CORE.format(**names, stack_bytes=size))
    macro = without_step_macro(prefix)
    return [f"#ifndef {macro}", *sections, _END_OF_GUARD.format(macro=macro)]


def guarded_steps(
    program: Program, stepping: Stepping, unit: UnitPrinter, definitions: Sequence[str]
) -> list[str]:
    """`definitions` are those that a whole run does not need."""
    prefix, sections = unit.prefix, []
    if stepping.progress is not None and not program.callers_pools:
        name = unit.global_name(stepping.progress.data)
        note = "/* How far a paused run has come. */"
        sections.append(f"{note}\nstatic int32_t {name}[{stepping.progress_words}];")
    for array in stepping.constants:
        name, content = unit.global_name(array.buffer.data), initializer(array.image or b"")
        aligned = f"{unit.macro}_ALIGNED({array.alignment})"
        note = "/* Constants of a kernel with shorter calls, which steps use. */"
        sections.append(f"{note}\nstatic {aligned} const uint8_t {name}[] = {{\n{content}\n}};")

    sections += definitions
    if stepping.step is None:
        head, lines = f"int {prefix}_step(void)", [f"return {prefix}_{program.run.name}();"]
        if program.callers_pools:
            head = f"int {prefix}_step_in(const {prefix}_pools *pools, int32_t *progress)"
            lines = ["(void)progress;", f"return {prefix}_{program.run.name}_in(pools);"]
        body = "".join(f"    {line}\n" for line in lines)
        sections.append(f"/* One step does it all. */\n{head}\n{{\n{body}}}")
    macro = without_step_macro(prefix)
    return [_GUARD.format(macro=macro), *sections, _END_OF_GUARD.format(macro=macro)]
