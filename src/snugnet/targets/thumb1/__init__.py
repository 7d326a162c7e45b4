"""Arm cores with only the 16-bit Thumb instructions: the Cortex-M0+."""

from snugnet.targets.target import Frame, Target
from snugnet.targets.thumb1.natives import NATIVES

CORTEX_M0PLUS = Target(
    name="cortex-m0plus",
    requirement=(
        "Its fast kernels need GCC or Clang with -mcpu=cortex-m0plus -mthumb. "
        "Any other build gives the same results more slowly."
    ),
    alignment=4,
    natives=NATIVES,
    frame=Frame(fixed_bytes=136, word_bytes=4, library_bytes=192),
    cpu_flags=("-mthumb", "-mcpu=cortex-m0plus", "-mfloat-abi=soft"),
    zig_flags=("-target", "thumb-freestanding-eabi", "-mcpu=cortex_m0plus"),
)

TARGETS = [CORTEX_M0PLUS]
