"""The machine that runs the compiler, with kernels tuned for its vector unit."""

from functools import partial

from snugnet.graph.graph import Node
from snugnet.targets.host.convolution import offer_convolution
from snugnet.targets.host.cpu import Cpu, detect_cpu, native_flags_and_macros
from snugnet.targets.host.depthwise import offer_depthwise
from snugnet.targets.host.natives import NATIVES
from snugnet.targets.kernel import Kernel
from snugnet.targets.portable import portable_kernel
from snugnet.targets.target import Frame, Target


def host_target(cpu: Cpu | None = None, threads: int = 1) -> Target:
    cpu = cpu or detect_cpu()
    offers = (offer_depthwise, offer_convolution, _offer_channelwise)
    return Target(
        name="host",
        requirement=(
            f"It is tuned for {cpu.name}: build it with GCC or Clang and -march=native. "
            "Built for any other CPU, it gives the same results more slowly."
        ),
        alignment=4 * cpu.lanes,
        offers=tuple(partial(offer, cpu) for offer in offers),
        natives=NATIVES,
        goal="speed",
        frame=Frame(fixed_bytes=512),
        cpu_flags=native_flags_and_macros()[0],
    )


def _offer_channelwise(cpu: Cpu, node: Node) -> Kernel | None:
    channels = node.output.row_shape[-1]
    lanes = cpu.lanes_for(channels)
    if node.operator.is_channelwise(node) and channels >= lanes:
        return portable_kernel(node, lanes)
    return None
