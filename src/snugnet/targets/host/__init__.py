"""The machine that runs the compiler, with kernels tuned for its vector unit."""

from collections.abc import Callable
from functools import partial

from snugnet.graph.graph import Node
from snugnet.ops.custom.operator import Custom
from snugnet.targets.host.add import offer_add
from snugnet.targets.host.convolution import offer_convolution
from snugnet.targets.host.cpu import Cpu, detect_cpu, native_flags_and_macros
from snugnet.targets.host.depthwise import offer_depthwise
from snugnet.targets.host.natives import NATIVES
from snugnet.targets.host.sparse_dense import offer_sparse_dense
from snugnet.targets.host.threads import threaded
from snugnet.targets.host.winograd import offer_winograd
from snugnet.targets.kernel import Kernel
from snugnet.targets.portable import portable_kernel
from snugnet.targets.target import Frame, Target

OPENMP_FLAG = "-fopenmp"

_Offer = Callable[[Cpu, Node], Kernel | None]


def host_target(cpu: Cpu | None = None, threads: int = 1) -> Target:
    cpu = cpu or detect_cpu()
    offers: list[_Offer] = [
        offer_depthwise,
        offer_winograd,
        offer_sparse_dense,
        offer_convolution,
        offer_add,
        _offer_channelwise,
    ]
    flags = native_flags_and_macros()[0]
    requirement = (
        f"It is tuned for {cpu.name}: build it with GCC or Clang and -march=native. "
        "Built for any other CPU, it gives the same results more slowly."
    )
    if threads > 1:
        offers = [partial(_shared, offer, threads) for offer in (*offers, _offer_portable)]
        flags += (OPENMP_FLAG,)
        requirement += (
            f" With {OPENMP_FLAG} it runs on up to {threads} threads, for which the OpenMP library "
            "takes heap and stacks of its own. Without, one thread gives the same results."
        )

    return Target(
        name="host",
        requirement=requirement,
        alignment=4 * cpu.lanes,
        offers=tuple(partial(offer, cpu) for offer in offers),
        natives=NATIVES,
        goal="speed",
        frame=Frame(fixed_bytes=512),
        cpu_flags=flags,
        channel_group=cpu.lanes,
    )


def _shared(offer: _Offer, threads: int, cpu: Cpu, node: Node) -> Kernel | None:
    kernel = offer(cpu, node)

    # A custom operator may call C that is not safe to run twice at once.
    if kernel is None or isinstance(node.operator, Custom):
        return kernel
    return threaded(kernel, node, threads)


def _offer_portable(cpu: Cpu, node: Node) -> Kernel:
    return portable_kernel(node)


def _offer_channelwise(cpu: Cpu, node: Node) -> Kernel | None:
    channels = node.output.row_shape[-1]
    lanes = cpu.lanes_for(channels)
    if node.operator.is_channelwise(node) and channels >= lanes:
        return portable_kernel(node, lanes)
    return None
