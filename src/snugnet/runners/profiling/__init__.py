"""What each layer costs, measured between the hooks of a build that has them."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from snugnet.runners import needs_qemu
from snugnet.runners.measurements import Profile
from snugnet.runners.profiling.timed import time_layers
from snugnet.runners.toolchain import needing_sim
from snugnet.targets.program import CompiledCode


def profile(plain: CompiledCode, hooked: CompiledCode, inputs: Sequence[NDArray[Any]]) -> Profile:
    """The whole run is measured on the `plain` build, so that the hooks add nothing to it."""
    if not plain.target.is_emulated:
        return time_layers(plain, hooked, inputs)
    with needing_sim(plain.target):
        from snugnet.runners.profiling.counted import count_layers
        from snugnet.runners.profiling.ticked import tick_layers
    return (tick_layers if needs_qemu(plain.target) else count_layers)(plain, hooked, inputs)
