"""Arm Cortex-M cores with the Helium vector extension."""

from dataclasses import replace
from functools import partial

from snugnet.kernels.camera import blend_kernel
from snugnet.kernels.maps.direct import VectorMap
from snugnet.kernels.narrow.decoding import Decoding
from snugnet.kernels.plain.fold import UnrolledFold
from snugnet.kernels.plain.lines import UnrolledLines
from snugnet.kernels.plain.product import LeanProduct
from snugnet.kernels.recurrent.ring_filter import RingMicroKernel
from snugnet.kernels.selection import KernelSet
from snugnet.ops.window.resize import ResizeBilinear
from snugnet.targets.arm.dsp import CORTEX_M4
from snugnet.targets.arm.dsp.assembler import HAS_DSP
from snugnet.targets.arm.dsp.floats.assembler import HAS_FPU
from snugnet.targets.arm.helium.assembler import HAS_FLOAT_HELIUM, HAS_HELIUM
from snugnet.targets.arm.helium.camera import HeliumBlend
from snugnet.targets.arm.helium.convolution import HeliumMatmul, HeliumMatvec, LeanHeliumMatmul
from snugnet.targets.arm.helium.copying import vector_copy
from snugnet.targets.arm.helium.depthwise import GROUP, HeliumDepthwise
from snugnet.targets.arm.helium.fft import helium_fft
from snugnet.targets.arm.helium.float_product import HeliumFloatDots, HeliumFloatProduct
from snugnet.targets.arm.helium.maps import HeliumAdd, HeliumLinearAdd, HeliumProduct, HeliumTable
from snugnet.targets.arm.helium.natives import GATHERED_BITS, LANES, NATIVES
from snugnet.targets.arm.helium.pooling import HeliumPool
from snugnet.targets.arm.helium.product import HeliumDots, HeliumPanels
from snugnet.targets.arm.helium.wide.kernels import (
    WideHeliumDepthwise,
    WideHeliumMatmul,
    WideHeliumMatvec,
)
from snugnet.targets.arm.platforms import M55_CODE, cortex_m
from snugnet.targets.target import Feature, Floor, MultiplyFloor


def _lanes_for(channels: int) -> int:
    return LANES


_KERNELS = KernelSet(
    "Helium",
    special={"blend": partial(blend_kernel, HeliumBlend)},
    depthwise=[HeliumDepthwise, WideHeliumDepthwise],
    matmul=[HeliumMatmul, LeanHeliumMatmul, WideHeliumMatmul],
    matvec=[HeliumMatvec, WideHeliumMatvec],
    map=[
        HeliumTable,
        HeliumLinearAdd,
        HeliumAdd,
        HeliumProduct,
        partial(VectorMap, _lanes_for),
    ],
    product=[HeliumPanels, HeliumDots, HeliumFloatProduct, HeliumFloatDots, LeanProduct],
    fold=[HeliumPool, partial(UnrolledFold, lanes_for=_lanes_for)],
    line=[partial(UnrolledLines, lanes_for=_lanes_for)],
    fft=[helium_fft],
    decoding=Decoding(LANES, GATHERED_BITS, slowness=1),
    lanes_for=_lanes_for,
    ring=[partial(RingMicroKernel, lanes_for=_lanes_for)],
    takes_vectors=lambda node: node.output.is_float or isinstance(node.operator, ResizeBilinear),
    fallback=CORTEX_M4.kernels,
)

_FLAGS = "-mcpu=cortex-m55 -mfloat-abi=hard"

CORTEX_M55 = replace(
    CORTEX_M4,
    name="cortex-m55",
    requirement=(
        f"Its fast kernels need GCC or Clang with {_FLAGS}. "
        "With other flags it gives the same results more slowly."
    ),
    kernels=_KERNELS,
    natives={**CORTEX_M4.natives, **NATIVES, "copy_forward": (vector_copy(),)},
    features=(
        Feature("Helium", HAS_HELIUM, _FLAGS),
        Feature("float Helium", HAS_FLOAT_HELIUM, _FLAGS),
        Feature("DSP", HAS_DSP, "-mcpu=cortex-m55 -mthumb"),
        Feature("FPU", HAS_FPU, _FLAGS),
    ),
    floor=Floor.of(
        MultiplyFloor(dense=0.1, depthwise=0.6),
        int16=MultiplyFloor(dense=0.2, depthwise=0.6),
        float32=MultiplyFloor(dense=0.3, depthwise=0.4),
        register_bytes=16,
    ),
    channel_group=GROUP,
    # Unicorn has no Helium.
    platform=cortex_m(_FLAGS, "cortex_m55+mve_fp", M55_CODE, "qemu"),
)

TARGETS = [CORTEX_M55]
