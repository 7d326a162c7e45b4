"""Arm cores with only the 16-bit Thumb instructions: the Cortex-M0+."""

from dataclasses import replace

from snugnet.ir.types import FLOAT32
from snugnet.kernels.maps.direct import ScalarMap
from snugnet.kernels.maps.soft_floats import SoftFloatConversion
from snugnet.kernels.narrow.decoding import Decoding
from snugnet.kernels.plain import plain_c
from snugnet.kernels.plain.maps import LinearAdd, ShortProduct, TableMap
from snugnet.kernels.plain.product import LeanProduct
from snugnet.kernels.selection import KernelSet
from snugnet.targets.arm.m0.add import ThumbAdd
from snugnet.targets.arm.m0.assembler import IS_CORTEX_M
from snugnet.targets.arm.m0.convolution import LeanThumbMatmul, ThumbMatmul
from snugnet.targets.arm.m0.dense import ThumbDense, ThumbMatvec
from snugnet.targets.arm.m0.depthwise import ThumbDepthwise
from snugnet.targets.arm.m0.fft import thumb_fft
from snugnet.targets.arm.m0.maps import ThumbLinearAdd, ThumbProduct
from snugnet.targets.arm.m0.natives import NATIVES
from snugnet.targets.arm.m0.pooling import ThumbPool
from snugnet.targets.arm.m0.product import ThumbDots, ThumbPanels
from snugnet.targets.arm.platforms import M0PLUS_CODE, M0PLUS_CYCLES, M0PLUS_FLOATS, cortex_m
from snugnet.targets.arm.ring_filter import PairedRing
from snugnet.targets.target import Feature, Floor, MultiplyFloor, StackFrame, Target

_KERNELS = KernelSet(
    "Thumb",
    depthwise=[ThumbDepthwise],
    matmul=[ThumbMatmul, LeanThumbMatmul, ThumbDense],
    matvec=[ThumbMatvec],
    map=[
        TableMap,
        ThumbLinearAdd,
        LinearAdd,
        ThumbAdd,
        ThumbProduct,
        ShortProduct,
        SoftFloatConversion,
        ScalarMap,
    ],
    product=[ThumbPanels, ThumbDots, LeanProduct],
    fold=[ThumbPool],
    ring=[lambda problem: PairedRing(problem, block=2)],
    fft=[thumb_fft],
    # Software floats spend their time in the library, whatever the loop.
    decoding=Decoding(slowness=2),
    fallback=plain_c(without_gemm=[FLOAT32]),
)

_FLAGS = "-mcpu=cortex-m0plus -mfloat-abi=soft"

_PLATFORM = cortex_m(
    _FLAGS, "cortex_m0plus", M0PLUS_CODE, "unicorn", "cortex-m4", M0PLUS_CYCLES, M0PLUS_FLOATS
)

CORTEX_M0PLUS = Target(
    name="cortex-m0plus",
    requirement=(
        "Its fast kernels need GCC or Clang with -mcpu=cortex-m0plus -mthumb. "
        "Any other build gives the same results more slowly."
    ),
    alignment=4,
    kernels=_KERNELS,
    floor=Floor.of(MultiplyFloor(dense=2.0, depthwise=3.0), int16=MultiplyFloor(3.0, 4.0)),
    natives=NATIVES,
    features=(Feature("Thumb", IS_CORTEX_M, "-mcpu=cortex-m0plus -mthumb"),),
    frame=StackFrame(fixed_bytes=136, word_bytes=4, library_bytes=192),
    platform=replace(_PLATFORM, cycles_per_estimate=1.3),
)

TARGETS = [CORTEX_M0PLUS]
