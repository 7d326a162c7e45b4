"""The machine that runs the compiler, with kernels tuned for its vector unit."""

from functools import partial

from snugnet.ir.types import INT8, UINT8
from snugnet.kernels.maps.direct import VectorMap
from snugnet.kernels.plain import plain_c
from snugnet.kernels.plain.fold import UnrolledFold
from snugnet.kernels.plain.lines import UnrolledLines
from snugnet.kernels.plain.maps import TableMap
from snugnet.kernels.recurrent.ring_filter import RingMicroKernel
from snugnet.kernels.selection import KernelSet
from snugnet.targets.host.add import VectorAdd
from snugnet.targets.host.convolution import VectorMatmul, multiplied_depthwise
from snugnet.targets.host.cpu import Cpu, detect_cpu, native_flags_and_macros
from snugnet.targets.host.depthwise import VectorDepthwise
from snugnet.targets.host.fft import vector_fft
from snugnet.targets.host.integer_matvec import VectorIntegerMatvec
from snugnet.targets.host.matvec import VectorMatvec
from snugnet.targets.host.natives import NATIVES
from snugnet.targets.host.product import VectorByteProduct, VectorFloatDots, VectorFloatProduct
from snugnet.targets.host.sparse_dense import offer_sparse_dense
from snugnet.targets.host.threads import threaded
from snugnet.targets.host.winograd import offer_winograd
from snugnet.targets.platform import Platform
from snugnet.targets.target import StackFrame, Target

OPENMP_FLAG = "-fopenmp"


def host_target(cpu: Cpu | None = None, threads: int = 1) -> Target:
    cpu = cpu or detect_cpu()
    kernels = KernelSet(
        "vector",
        special={
            "Winograd": partial(offer_winograd, cpu),
            "sparse dense": partial(offer_sparse_dense, cpu),
        },
        depthwise=[partial(VectorDepthwise, cpu), partial(multiplied_depthwise, cpu)],
        matmul=[partial(VectorMatmul, cpu)],
        matvec=[partial(VectorIntegerMatvec, cpu), partial(VectorMatvec, cpu)],
        map=[TableMap, partial(VectorAdd, cpu), partial(VectorMap, cpu.lanes_for)],
        product=[
            partial(micro, cpu)
            for micro in (VectorFloatProduct, VectorFloatDots, VectorByteProduct)
        ],
        fold=[partial(UnrolledFold, lanes_for=cpu.lanes_for)],
        line=[partial(UnrolledLines, lanes_for=cpu.lanes_for)],
        ring=[partial(RingMicroKernel, lanes_for=cpu.lanes_for)],
        fft=[partial(vector_fft, cpu)],
        lanes_for=cpu.lanes_for,
        cached_bytes=1 << 16,
        widens_weights=True,
        # C compilers vectorize the portable kernel's integer dot product.
        fallback=plain_c(without_gemm=[INT8, UINT8]),
    )
    flags = native_flags_and_macros()[0]
    requirement = (
        f"It is tuned for {cpu.name}: build it with GCC or Clang and -march=native. "
        "Built for any other CPU, it gives the same results more slowly."
    )
    if threads > 1:
        flags += (OPENMP_FLAG,)
        requirement += (
            f" With {OPENMP_FLAG} it runs on up to {threads} threads, for which the OpenMP library "
            "takes heap and stacks of its own. Without, one thread gives the same results."
        )

    return Target(
        name="host",
        requirement=requirement,
        alignment=4 * cpu.lanes,
        kernels=kernels,
        share=partial(threaded, threads),
        natives=NATIVES,
        goal="speed",
        frame=StackFrame(fixed_bytes=512),
        platform=Platform(flags=flags),
        channel_group=cpu.lanes,
        prefers_vectors=True,
    )
