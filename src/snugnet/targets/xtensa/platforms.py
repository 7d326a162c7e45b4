"""What the platforms of the Xtensa chips share."""

from snugnet.targets.platform import CodeCosts, CrossToolchain, FloatCycles, Platform

_NARROW = (
    r"(add|mov) .*",
    r"[ls]32i \w+, \w+, [1-5]?\d",
    r"movi \w+, [1-8]?\d",
    r"addi \w+, \w+, (-1|[1-9]|1[0-5])",
)
_WITH_LOAD_OR_STORE = r"ee\.(?!v?(ld|st))\S+\.(ld|st)\S* .*"
_ONLY_FOR_CLANG = ".*;.*"
_CODE = CodeCosts(
    c_margin=1.05,
    float_operation=6,
    instructions=(
        (_ONLY_FOR_CLANG, 0),
        ("|".join(_NARROW), 2),
        (_WITH_LOAD_OR_STORE, 4),
        (".*", 3),
    ),
    routine=16,
    soft_floats=512,
    soft_division=0,
)
_FLOATS = FloatCycles(multiply=3, divide=30, other=2, library=135)
"""Compiled C mostly waits for each product."""


def xtensa_platform(chip: str) -> Platform:
    toolchain = CrossToolchain(
        link_flags=("-nostdlib", "-lm", "-lc", "-lgcc"),
        esp_idf_gcc=(f"xtensa-{chip.replace('-', '')}-elf-gcc", "-mlongcalls"),
    )
    return Platform(
        "xtensa", ("-mlongcalls",), toolchain, "xtensa", chip, code=_CODE, floats=_FLOATS
    )
