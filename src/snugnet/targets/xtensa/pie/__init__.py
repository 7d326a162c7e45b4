"""The ESP32-S3's Xtensa LX7, with its PIE vector instructions."""

from dataclasses import replace
from functools import partial

from snugnet.kernels.filters.driver import faster_of
from snugnet.kernels.kernel import first_taker
from snugnet.kernels.narrow.decoding import Decoding
from snugnet.kernels.selection import KernelSet
from snugnet.targets.target import Feature, FlashCache, Floor, MultiplyFloor
from snugnet.targets.xtensa import ESP32
from snugnet.targets.xtensa.pie.assembler import HAS_PIE, VECTOR_BYTES
from snugnet.targets.xtensa.pie.copying import with_pie_copies
from snugnet.targets.xtensa.pie.depthwise import PieDepthwise
from snugnet.targets.xtensa.pie.fft import lean_pie_fft, pie_fft
from snugnet.targets.xtensa.pie.fields import LANES, field_natives
from snugnet.targets.xtensa.pie.floats import quad_matmul, quad_matvec
from snugnet.targets.xtensa.pie.gemm.matmul import LeanPieMatmul, PieMatmul, several_pixels
from snugnet.targets.xtensa.pie.gemm.matvec import PieMatvec
from snugnet.targets.xtensa.pie.gemm.product import PieProduct
from snugnet.targets.xtensa.pie.gemm.wide_dots import PieDots
from snugnet.targets.xtensa.pie.maps import pie_map
from snugnet.targets.xtensa.pie.pooling import PiePool
from snugnet.targets.xtensa.pie.ring import PieRing
from snugnet.targets.xtensa.pie.totals import PieTotals
from snugnet.targets.xtensa.platforms import xtensa_platform

_KERNELS = KernelSet(
    "PIE",
    depthwise=[PieDepthwise],
    ring=[PieRing],
    matmul=[faster_of(several_pixels, PieMatmul), LeanPieMatmul, quad_matmul],
    matvec=[PieMatvec, quad_matvec],
    decoding=Decoding(LANES),
    interleaves_constants=True,
    product=[PieProduct, PieDots],
    map=[pie_map],
    fold=[partial(first_taker, [PiePool, PieTotals])],
    fft=[pie_fft, lean_pie_fft],
    fallback=ESP32.kernels,
)

_BUILD = "the ESP32-S3 as the target of ESP-IDF or Arduino"

_FIND_CHIP = """\
/* Clang, and GCC before 13, do not tell an ESP32-S3 from an ESP32. ESP-IDF's settings do. */
#if defined(__XTENSA__) && defined(__has_include) && !defined(__XCHAL_MAX_INSTRUCTION_SIZE)
#if __has_include("sdkconfig.h")
#include "sdkconfig.h"
#endif
#endif"""

ESP32_S3 = replace(
    ESP32,
    name="esp32-s3",
    requirement=(
        f"Its fast kernels need GCC or Clang with {_BUILD}. "
        "Elsewhere it gives the same results more slowly."
    ),
    alignment=VECTOR_BYTES,
    platform=xtensa_platform("esp32-s3"),
    kernels=_KERNELS,
    natives={**with_pie_copies(ESP32.natives), **field_natives()},
    features=(Feature("PIE", HAS_PIE, _BUILD, _FIND_CHIP), *ESP32.features),
    floor=Floor.of(
        MultiplyFloor(dense=0.07, depthwise=0.13),
        int16=MultiplyFloor(dense=0.13, depthwise=0.25),
        float32=MultiplyFloor(dense=1.2, depthwise=1.5),
        register_bytes=VECTOR_BYTES,
    ),
    channel_group=VECTOR_BYTES,
    flash_cache=FlashCache(32 * 1024, cycles_per_byte=9.5, holds_code=False),
)

TARGETS = [ESP32_S3]
