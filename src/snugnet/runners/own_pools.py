"""Make a build runnable anywhere: without its sections, and with what its caller must provide."""

from dataclasses import replace

from snugnet.codegen.c.spelling import result_name
from snugnet.codegen.c.stepping import without_step_macro
from snugnet.codegen.program import CpuCode

_HOOKS, _GLUE, _CORES = "layer-hooks.c", "own-pools.c", "other-core.c"

_IN_TURN = """\
#include "{prefix}.h"

void {prefix}_other_core_start(void (*work)(void *), void *argument) {{ work(argument); }}
void {prefix}_other_core_wait(void) {{}}
"""


def with_hooks(code: CpuCode, source: str) -> CpuCode:
    """`source` defines the layer hooks. Otherwise a build that calls them gets empty ones."""
    return replace(code, files={**code.files, _HOOKS: source})


def with_other_core(code: CpuCode, source: str) -> CpuCode:
    """`source` defines the other core's hooks. Otherwise one core does both shares in turn."""
    return replace(code, files={**code.files, _CORES: source})


def with_steps(code: CpuCode) -> CpuCode:
    """Otherwise a runner leaves them out, as the linker does in firmware that makes whole runs."""
    return replace(code, program=replace(code.program, links_steps=True))


def self_contained(code: CpuCode) -> CpuCode:
    program, files = code.program, dict(code.files)
    if not program.links_steps:
        leaving_out = f"#define {without_step_macro(code.name)}\n"
        files = {name: leaving_out * (name == f"{code.name}.c") + x for name, x in files.items()}
    if any(pool.section for pool in program.pools):
        unplaced = f"#define {code.name.upper()}_SECTION(name)\n"
        files = {name: unplaced * name.endswith(".c") + text for name, text in files.items()}
    if program.callers_pools:
        files[_GLUE] = _glue(code)
    if program.layer_names and _HOOKS not in files:
        hooks = (
            f"void {code.name}_layer_{side}(int32_t n) {{ (void)n; }}" for side in ("begin", "end")
        )
        files[_HOOKS] = "\n".join([f'#include "{code.name}.h"', *hooks, ""])
    if code.target.has_other_core:
        files.setdefault(_CORES, _IN_TURN.format(prefix=code.name))
    return replace(code, files=files)


def _glue(code: CpuCode) -> str:
    prefix, lines, members = code.name, [f'#include "{code.name}.h"'], []
    for number, pool in enumerate(code.program.callers_pools.values()):
        array = (
            f"uint8_t pool_{number}[{pool.used_bytes}] __attribute__((aligned({pool.alignment})))"
        )
        members.append(f"pool_{number}" if pool.used_bytes else "0")
        if pool.image:
            lines.append(f"static const {array} = {{{','.join(map(str, pool.image))}}};")
        elif pool.used_bytes:
            lines.append(f"static {array};")

    lines.append(f"static const {prefix}_pools pools = {{{', '.join(members)}}};")
    functions = [code.program.run, *code.program.accessors]
    if code.program.links_steps and code.program.stepping and code.program.stepping.is_last_row:
        functions.append(code.program.stepping.is_last_row)
    for function in functions:
        name, gives = f"{prefix}_{function.name}", "return " * (function.result is not None)
        lines.append(f"{result_name(function.result)} {name}(void) {{ {gives}{name}_in(&pools); }}")
    if code.program.links_steps:
        lines += [
            f"static int32_t progress[{prefix.upper()}_PROGRESS_WORDS];",
            f"int {prefix}_step(void) {{ return {prefix}_step_in(&pools, progress); }}",
        ]
    return "\n".join(lines) + "\n"
