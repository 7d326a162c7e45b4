"""Arm Cortex-M cores with the DSP extension."""

from functools import partial

from snugnet.ir.function import Native
from snugnet.kernels.camera import blend_kernel
from snugnet.kernels.filter_bank import long_filter_bank
from snugnet.kernels.filters.driver import faster_of
from snugnet.kernels.maps.direct import ScalarMap
from snugnet.kernels.narrow.decoding import Decoding
from snugnet.kernels.plain import PLAIN_C
from snugnet.kernels.plain.maps import TableMap
from snugnet.kernels.plain.product import LeanProduct
from snugnet.kernels.selection import KernelSet
from snugnet.numerics.rounding import REACH
from snugnet.targets.arm.copying import byte_copy, word_copy
from snugnet.targets.arm.dsp.assembler import HAS_DSP, HAS_UNALIGNED_DSP
from snugnet.targets.arm.dsp.camera import DspBlend
from snugnet.targets.arm.dsp.convolution import DspMatmul, LeanDspMatmul
from snugnet.targets.arm.dsp.depthwise_quads import QuadDepthwise
from snugnet.targets.arm.dsp.depthwise_strips import StripDepthwise
from snugnet.targets.arm.dsp.fft import dsp_fft
from snugnet.targets.arm.dsp.floats.assembler import HAS_FPU
from snugnet.targets.arm.dsp.floats.depthwise import fpu_depthwise
from snugnet.targets.arm.dsp.floats.fft import fpu_fft
from snugnet.targets.arm.dsp.floats.matmul import FpuMatmul, FpuMatvec
from snugnet.targets.arm.dsp.floats.product import FpuProduct
from snugnet.targets.arm.dsp.maps import DspAdd, DspProduct, one_instruction, saturating_natives
from snugnet.targets.arm.dsp.matvec import DspMatvec
from snugnet.targets.arm.dsp.max_pool import DspMaxPool
from snugnet.targets.arm.dsp.product import DspDots, DspPanels
from snugnet.targets.arm.platforms import M4_CYCLES, M4_FLOATS, WITH_FPU_CODE, cortex_m
from snugnet.targets.arm.ring_filter import PairedRing
from snugnet.targets.arm.trees import thumb2_branches
from snugnet.targets.target import Feature, Floor, MultiplyFloor, StackFrame, Target


def _target(name: str, gcc_fpu: str, zig_cpu: str) -> Target:
    return Target(
        name=name,
        requirement=(
            f"Its fast kernels need GCC or Clang with -mcpu={name} -mthumb. "
            "Any other build gives the same results more slowly."
        ),
        alignment=4,
        kernels=_KERNELS,
        natives=_NATIVES,
        features=(
            Feature("DSP", HAS_DSP, f"-mcpu={name} -mthumb"),
            Feature("FPU", HAS_FPU, f"-mcpu={name} -mfloat-abi=hard -mfpu={gcc_fpu}"),
        ),
        floor=_FLOOR,
        frame=StackFrame(fixed_bytes=104, word_bytes=4, library_bytes=96),
        platform=cortex_m(
            f"-mcpu={name} -mfloat-abi=hard -mfpu={gcc_fpu}",
            zig_cpu,
            WITH_FPU_CODE,
            "unicorn",
            name,
            M4_CYCLES,
            M4_FLOATS,
        ),
    )


# SMLAD makes two products of halfwords, and VFMA one of floats.
_OF_HALFWORDS = MultiplyFloor(dense=0.7, depthwise=1.5)
_FLOOR = Floor.of(_OF_HALFWORDS, int16=_OF_HALFWORDS, float32=MultiplyFloor(1.05, 1.2))

_KERNELS = KernelSet(
    "DSP",
    special={
        "filter bank": long_filter_bank,
        "branches": thumb2_branches(HAS_DSP),
        "blend": partial(blend_kernel, DspBlend),
    },
    depthwise=[faster_of(QuadDepthwise, StripDepthwise), fpu_depthwise],
    matmul=[DspMatmul, LeanDspMatmul, FpuMatmul],
    matvec=[DspMatvec, FpuMatvec],
    map=[TableMap, DspAdd, DspProduct, ScalarMap],
    product=[DspPanels, DspDots, FpuProduct, LeanProduct],
    fold=[DspMaxPool],
    ring=[lambda problem: PairedRing(problem, block=4)],
    fft=[dsp_fft, fpu_fft],
    decoding=Decoding(slowness=1),
    fallback=PLAIN_C,
)

# GCC takes __builtin_fmaf for a call, and keeps fewer pointers in registers around it.
_MULTIPLY_ADD = (
    '__asm__("vfma.f32 %0, %1, %2" : "+t"(total) : "t"(inputs), "t"(weights));',
    "return total;",
)


def _nearest_steps(conversion: str, bits: int, result: str) -> tuple[Native, ...]:
    """A conversion saturates, so only a NaN needs a comparison."""
    lines = (
        "float steps = x / scale;",
        "int32_t whole;",
        f"if (!(steps > -{REACH}.0f)) steps = -{REACH}.0f;",
        f'__asm__("{conversion}" : "+t"(steps));',
        f'__asm__("vmov %0, %1\\n\\tssat %0, #{bits}, %0" : "=r"(whole) : "t"(steps));',
        f"return {result};",
    )
    return (Native(HAS_FPU, lines),)


_WIDEN_HALF = (
    "float value;",
    '__asm__("vmov %0, %1\\n vcvtb.f32.f16 %0, %0" : "=t"(value) : "r"(bits));',
    "return value;",
)
_FOUR_ENERGIES = tuple(
    f"{{ uint32_t bin; __builtin_memcpy(&bin, spectrum + {2 * at}, 4); "
    f'__asm__("smuad %0, %0, %0" : "+r"(bin)); energies[{at}] = bin; }}'
    for at in range(4)
)
_NATIVES = {
    "copy_words": (word_copy(HAS_DSP, has_thumb2=True),),
    "copy_forward": (
        byte_copy(HAS_UNALIGNED_DSP, has_thumb2=True, may_misalign=True),
        byte_copy(HAS_DSP, has_thumb2=True),
    ),
    "steps_ties_even_float32": _nearest_steps("vcvtr.s32.f32 %0, %0", 18, "whole"),
    "steps_ties_away_float32": _nearest_steps(
        "vcvt.s32.f32 %0, %0, #1", 19, "(whole + (whole >> 31) + 1) >> 1"
    ),
    "four_energies": (Native(HAS_UNALIGNED_DSP, _FOUR_ENERGIES),),
    "widen_half": (Native(HAS_FPU, _WIDEN_HALF),),
    "multiply_add_float32": (Native(HAS_FPU, _MULTIPLY_ADD),),
    "high_product_int32": one_instruction("smmulr %0, %1, %2", '"r"(a), "r"(b)'),
    **saturating_natives(HAS_DSP),
}

CORTEX_M4 = _target("cortex-m4", "fpv4-sp-d16", "cortex_m4+vfp4d16sp")

TARGETS = [
    CORTEX_M4,
    _target("cortex-m7", "fpv5-sp-d16", "cortex_m7+fp_armv8d16sp"),
    _target("cortex-m33", "fpv5-sp-d16", "cortex_m33+dsp+fp_armv8d16sp"),
]
