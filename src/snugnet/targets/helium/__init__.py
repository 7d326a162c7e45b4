"""Arm Cortex-M cores with the Helium vector extension."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from snugnet.graph.graph import Node
from snugnet.targets.cortex_m import CORTEX_M4
from snugnet.targets.helium.add import offer_add
from snugnet.targets.helium.convolution import offer_convolution, offer_dot_rows
from snugnet.targets.helium.depthwise import GROUP, offer_depthwise
from snugnet.targets.helium.floats.convolution import offer_float_convolution, offer_float_dot_rows
from snugnet.targets.helium.floats.depthwise import offer_float_depthwise
from snugnet.targets.helium.pooling import offer_fold_rows, offer_pool
from snugnet.targets.kernel import Kernel
from snugnet.targets.target import Floor

_OFFERS: tuple[Callable[[Node], Kernel | None], ...] = (
    offer_depthwise,
    offer_convolution,
    partial(offer_convolution, is_lean=True),
    offer_dot_rows,
    offer_add,
    offer_pool,
    offer_fold_rows,
    offer_float_depthwise,
    offer_float_convolution,
    offer_float_dot_rows,
)


def _as_fallback(offer: Callable[[Node], Kernel | None], node: Node) -> Kernel | None:
    """The core has the DSP extension too, for the nodes that no Helium kernel takes."""
    return None if any(helium(node) for helium in _OFFERS) else offer(node)


CORTEX_M55 = replace(
    CORTEX_M4,
    name="cortex-m55",
    requirement=(
        "Its fast kernels need GCC or Clang with -mcpu=cortex-m55 -mfloat-abi=hard, and unaligned "
        "loads. Any other build gives the same results more slowly."
    ),
    offers=(*_OFFERS, *(partial(_as_fallback, offer) for offer in CORTEX_M4.offers)),
    floor=Floor(dense=0.1, depthwise=0.6),
    channel_group=GROUP,
    cpu_flags=("-mthumb", "-mcpu=cortex-m55", "-mfloat-abi=hard"),
    zig_flags=("-target", "thumb-freestanding-eabihf", "-mcpu=cortex_m55+mve_fp"),
)

TARGETS = [CORTEX_M55]
