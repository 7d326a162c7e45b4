"""What the platforms of all Cortex-M cores share."""

from dataclasses import replace

from snugnet.targets.platform import CodeCosts, CrossToolchain, CycleModel, FloatCycles, Platform

M0PLUS_CYCLES = CycleModel("Cortex-M0+", load=2, load_after_load=2, store=2, taken_branch=1)
M3_CYCLES = CycleModel(
    "Cortex-M3", load=2, load_after_load=1, store=1, taken_branch=2, multiply_add=2, long_multiply=4
)
"""A long multiply ends early on small operands, and takes three to five cycles."""
M4_CYCLES = CycleModel("Cortex-M4", load=2, load_after_load=1, store=1, taken_branch=2)
"""Also stands in for the Cortex-M7 and M33."""

M0PLUS_FLOATS = FloatCycles(add=88, multiply=118, divide=450, other=48, library=3100)
M3_FLOATS = FloatCycles(add=58, multiply=32, divide=160, other=50, library=1350)
"""These two have no FPU, and call libgcc."""
M4_FLOATS = FloatCycles(fused=2, divide=10, other=1.5, library=115)

_LOW = "r[0-7]"
_NARROW_IN_THUMB_2 = (
    rf"(adds|subs|muls) {_LOW}, {_LOW}, {_LOW}",
    rf"(adds|subs|movs|cmp) {_LOW}, #1?\d?\d",
    rf"(lsls|lsrs|asrs) {_LOW}, {_LOW}, #\d+",
    r"(mov|cmp|add) (r\d+|lr), (r\d+|lr)",
    r"it[te]* \w+",
    rf"(ldr|str) {_LOW}, \[sp, #\d?\d?\d\]",
    rf"(ldr|str)[bh]? {_LOW}, \[{_LOW}(, #[12]?\d)?\]",
    rf"(ldmia|stmia) {_LOW}!, \{{{_LOW}(, {_LOW})*\}}",
)
WITH_FPU_CODE = CodeCosts(
    c_margin=1.05,
    float_operation=5,
    instructions=(("|".join(_NARROW_IN_THUMB_2), 2), (".*", 4)),
    routine=6,
    soft_floats=0,
    soft_division=0,
)
M55_CODE = replace(WITH_FPU_CODE, c_margin=1.12)
M3_CODE = replace(WITH_FPU_CODE, c_margin=1.12, float_operation=9, soft_floats=2048)
M0PLUS_CODE = CodeCosts(c_margin=1.6, instructions=((".*", 2),), routine=6, soft_floats=4096)


def cortex_m(
    flags: str,
    zig_cpu: str,
    code: CodeCosts,
    runner: str,
    cpu_model: str = "",
    cycles: CycleModel | None = None,
    floats: FloatCycles = Platform.floats,
) -> Platform:
    abi = "eabihf" if "-mfloat-abi=hard" in flags else "eabi"
    toolchain = CrossToolchain(
        gcc="arm-none-eabi-gcc",
        c_library="nano.specs",
        link_flags=("-nostartfiles", "--specs=nano.specs", "-lm"),
        zig_flags=("-target", f"thumb-freestanding-{abi}", f"-mcpu={zig_cpu}"),
    )
    return Platform(
        runner, ("-mthumb", *flags.split()), toolchain, "thumb", cpu_model, cycles, code, floats
    )
