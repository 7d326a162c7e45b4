"""Arm Cortex-M cores with the DSP extension."""

from functools import partial

from snugnet.ir.function import Native
from snugnet.targets.cortex_m.add import offer_add
from snugnet.targets.cortex_m.assembler import HAS_DSP
from snugnet.targets.cortex_m.convolution import offer_convolution
from snugnet.targets.cortex_m.depthwise import offer_depthwise
from snugnet.targets.cortex_m.dot_rows import offer_dot_rows
from snugnet.targets.cortex_m.floats import offer_float_convolution, offer_float_dot_rows
from snugnet.targets.cortex_m.max_pool import offer_max_pool
from snugnet.targets.cortex_m.pooling import offer_unrolled_fold, offer_unrolled_pool
from snugnet.targets.target import Floor, Frame, Target


def _one_instruction(instruction: str, inputs: str, result: str) -> tuple[Native, ...]:
    lines = (
        "int32_t result;",
        f'__asm__("{instruction}" : "=r"(result) : {inputs});',
        f"return {result};",
    )
    return (Native(HAS_DSP, lines),)


def _target(name: str, gcc_fpu: str, zig_cpu: str) -> Target:
    return Target(
        name=name,
        requirement=(
            f"Its fast kernels need GCC or Clang with -mcpu={name} -mthumb, and unaligned loads. "
            "Any other build gives the same results more slowly."
        ),
        alignment=4,
        offers=_OFFERS,
        natives=_NATIVES,
        floor=Floor(dense=0.7, depthwise=1.5),
        frame=Frame(fixed_bytes=104, word_bytes=4, library_bytes=96),
        cpu_flags=("-mthumb", f"-mcpu={name}", "-mfloat-abi=hard", f"-mfpu={gcc_fpu}"),
        zig_flags=("-target", "thumb-freestanding-eabihf", f"-mcpu={zig_cpu}"),
    )


_OFFERS = (
    offer_depthwise,
    offer_convolution,
    partial(offer_convolution, is_lean=True),
    offer_dot_rows,
    offer_add,
    offer_max_pool,
    offer_unrolled_pool,
    offer_unrolled_fold,
    offer_float_convolution,
    offer_float_dot_rows,
)
_NATIVES = {
    "high_product_int32": _one_instruction("smmulr %0, %1, %2", '"r"(a), "r"(b)', "result"),
    "saturate_to_int8_int32": _one_instruction("ssat %0, #8, %1", '"r"(a)', "(int8_t)result"),
    "saturate_to_int16_int32": _one_instruction("ssat %0, #16, %1", '"r"(a)', "(int16_t)result"),
}

CORTEX_M4 = _target("cortex-m4", "fpv4-sp-d16", "cortex_m4+vfp4d16sp")

TARGETS = [
    CORTEX_M4,
    _target("cortex-m7", "fpv5-sp-d16", "cortex_m7+fp_armv8d16sp"),
    _target("cortex-m33", "fpv5-sp-d16", "cortex_m33+dsp+fp_armv8d16sp"),
]
