"""Arm Cortex-M cores with the Helium vector extension."""

from dataclasses import replace

from snugnet.targets.cortex_m import CORTEX_M4

CORTEX_M55 = replace(
    CORTEX_M4,
    name="cortex-m55",
    requirement=(
        "Its fast kernels need GCC or Clang with -mcpu=cortex-m55 -mfloat-abi=hard, and unaligned "
        "loads. Any other build gives the same results more slowly."
    ),
    cpu_flags=("-mthumb", "-mcpu=cortex-m55", "-mfloat-abi=hard"),
    zig_flags=("-target", "thumb-freestanding-eabihf", "-mcpu=cortex_m55+mve_fp"),
)

TARGETS = [CORTEX_M55]
