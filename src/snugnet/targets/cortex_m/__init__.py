"""Arm Cortex-M cores with the DSP extension."""

from functools import partial

from snugnet.ir.function import Native
from snugnet.targets.cortex_m.assembler import HAS_DSP
from snugnet.targets.cortex_m.convolution import offer_convolution
from snugnet.targets.cortex_m.depthwise import offer_depthwise
from snugnet.targets.cortex_m.dot_rows import offer_dot_rows
from snugnet.targets.target import Frame, Target


def _one_instruction(instruction: str, inputs: str, result: str) -> tuple[Native, ...]:
    lines = (
        "int32_t result;",
        f'__asm__("{instruction}" : "=r"(result) : {inputs});',
        f"return {result};",
    )
    return (Native(HAS_DSP, lines),)


CORTEX_M4 = Target(
    name="cortex-m4",
    requirement=(
        "Its fast kernels need GCC or Clang with -mcpu=cortex-m4 -mthumb, and unaligned loads. "
        "Any other build gives the same results more slowly."
    ),
    alignment=4,
    offers=(
        offer_depthwise,
        offer_convolution,
        partial(offer_convolution, is_lean=True),
        offer_dot_rows,
    ),
    natives={
        "high_product_int32": _one_instruction("smmulr %0, %1, %2", '"r"(a), "r"(b)', "result"),
        "saturate_to_int8_int32": _one_instruction("ssat %0, #8, %1", '"r"(a)', "(int8_t)result"),
    },
    frame=Frame(fixed_bytes=104, word_bytes=4, library_bytes=96),
    cpu_flags=("-mthumb", "-mcpu=cortex-m4", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"),
    zig_flags=("-target", "thumb-freestanding-eabihf", "-mcpu=cortex_m4+vfp4d16sp"),
)

TARGETS = [CORTEX_M4]
