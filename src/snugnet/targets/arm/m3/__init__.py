"""Arm cores with Thumb-2, but neither the DSP extension nor an FPU: the Cortex-M3.

MLA takes two cycles, as a multiply and an addition do, so speed comes from fewer of them and fewer
loads. The kernels share the Cortex-M0+'s layouts and the DSP extension's requantization.
"""

from snugnet.ir.types import FLOAT32
from snugnet.kernels.filter_bank import long_filter_bank
from snugnet.kernels.filters.driver import faster_of
from snugnet.kernels.maps.direct import ScalarMap
from snugnet.kernels.maps.soft_floats import SoftFloatConversion
from snugnet.kernels.narrow.decoding import Decoding
from snugnet.kernels.plain import plain_c
from snugnet.kernels.plain.fold import UnrolledFold
from snugnet.kernels.plain.maps import LinearAdd, ShortProduct, TableMap
from snugnet.kernels.plain.product import LeanProduct
from snugnet.kernels.selection import KernelSet
from snugnet.targets.arm.copying import byte_copy, word_copy
from snugnet.targets.arm.dsp.maps import SaturatingMap, saturating_natives
from snugnet.targets.arm.m0.add import ThumbAdd
from snugnet.targets.arm.m0.pooling import ThumbPool
from snugnet.targets.arm.m3.assembler import HAS_THUMB2
from snugnet.targets.arm.m3.convolution import LaneMatmul, LeanPairedMatmul, PairedMatmul
from snugnet.targets.arm.m3.dense import M3Dense, M3Matvec
from snugnet.targets.arm.m3.depthwise import SingleTapDepthwise
from snugnet.targets.arm.m3.product import M3Dots, M3Panels
from snugnet.targets.arm.platforms import M3_CODE, M3_CYCLES, M3_FLOATS, cortex_m
from snugnet.targets.arm.ring_filter import PairedRing
from snugnet.targets.arm.trees import thumb2_branches
from snugnet.targets.target import Feature, Floor, MultiplyFloor, StackFrame, Target


class _M3Add(SaturatingMap, LinearAdd):
    name, guard, cycles_per_step = "thumb2", HAS_THUMB2, 10


class _M3Product(SaturatingMap, ShortProduct):
    name, guard, cycles_per_step = "thumb2", HAS_THUMB2, 15


_KERNELS = KernelSet(
    "Thumb-2",
    special={"filter bank": long_filter_bank, "branches": thumb2_branches(HAS_THUMB2)},
    depthwise=[SingleTapDepthwise],
    matmul=[faster_of(PairedMatmul, LaneMatmul), LeanPairedMatmul, M3Dense],
    matvec=[M3Matvec],
    map=[TableMap, _M3Add, ThumbAdd, _M3Product, SoftFloatConversion, ScalarMap],
    product=[M3Panels, M3Dots, LeanProduct],
    fold=[UnrolledFold, ThumbPool],
    ring=[lambda problem: PairedRing(problem, block=4)],
    # Software floats spend their time in the library, whatever the loop.
    decoding=Decoding(slowness=1),
    fallback=plain_c(without_gemm=[FLOAT32]),
)


_NATIVES = {
    "copy_words": (word_copy(HAS_THUMB2, has_thumb2=True),),
    "copy_forward": (
        byte_copy(
            f"{HAS_THUMB2} && defined(__ARM_FEATURE_UNALIGNED)", has_thumb2=True, may_misalign=True
        ),
        byte_copy(HAS_THUMB2, has_thumb2=True),
    ),
    **saturating_natives(HAS_THUMB2),
}

_ADVICE = "-mcpu=cortex-m3 -mthumb"

CORTEX_M3 = Target(
    name="cortex-m3",
    requirement=(
        f"Its fast kernels need GCC or Clang with {_ADVICE}. "
        "Any other build gives the same results more slowly."
    ),
    alignment=4,
    kernels=_KERNELS,
    natives=_NATIVES,
    features=(Feature("Thumb-2", HAS_THUMB2, _ADVICE),),
    floor=Floor.of(MultiplyFloor(dense=1.05, depthwise=1.7), int16=MultiplyFloor(1.6, 1.7)),
    frame=StackFrame(fixed_bytes=104, word_bytes=4, library_bytes=192),
    platform=cortex_m(
        "-mcpu=cortex-m3 -mfloat-abi=soft",
        "cortex_m3",
        M3_CODE,
        "unicorn",
        "cortex-m3",
        M3_CYCLES,
        M3_FLOATS,
    ),
)

TARGETS = [CORTEX_M3]
