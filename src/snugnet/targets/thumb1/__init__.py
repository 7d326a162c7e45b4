"""Arm cores with only the 16-bit Thumb instructions: the Cortex-M0+."""

from functools import partial

from snugnet.targets.target import Floor, Frame, Target
from snugnet.targets.thumb1.add import offer_add
from snugnet.targets.thumb1.convolution import offer_convolution
from snugnet.targets.thumb1.dense import offer_dense, offer_dot_rows
from snugnet.targets.thumb1.depthwise import offer_depthwise
from snugnet.targets.thumb1.natives import NATIVES
from snugnet.targets.thumb1.pooling import offer_pool

CORTEX_M0PLUS = Target(
    name="cortex-m0plus",
    requirement=(
        "Its fast kernels need GCC or Clang with -mcpu=cortex-m0plus -mthumb. "
        "Any other build gives the same results more slowly."
    ),
    alignment=4,
    offers=(
        offer_depthwise,
        offer_convolution,
        partial(offer_convolution, is_lean=True),
        offer_dense,
        offer_dot_rows,
        offer_add,
        offer_pool,
    ),
    floor=Floor(dense=2.0, depthwise=3.0),
    natives=NATIVES,
    frame=Frame(fixed_bytes=136, word_bytes=4, library_bytes=192),
    cpu_flags=("-mthumb", "-mcpu=cortex-m0plus", "-mfloat-abi=soft"),
    zig_flags=("-target", "thumb-freestanding-eabi", "-mcpu=cortex_m0plus"),
)

TARGETS = [CORTEX_M0PLUS]
