"""Micro-kernels in plain C. They are all of `generic`, and every other core falls back on them."""

from collections.abc import Collection
from functools import partial

from snugnet.ir.types import DType
from snugnet.kernels.branches import branches_kernel
from snugnet.kernels.fft import plain_fft
from snugnet.kernels.filter_bank import halved_filter_bank
from snugnet.kernels.filters.driver import faster_of
from snugnet.kernels.filters.problem import FilterProblem
from snugnet.kernels.kernel import require
from snugnet.kernels.maps.direct import ScalarMap
from snugnet.kernels.move import move_kernel
from snugnet.kernels.plain.bilinear import bilinear_kernel
from snugnet.kernels.plain.coded_matmul import CodedMatmul, LeanCodedMatmul
from snugnet.kernels.plain.depthwise import PlainDepthwise
from snugnet.kernels.plain.fold import UnrolledFold
from snugnet.kernels.plain.lines import UnrolledLines
from snugnet.kernels.plain.long_depthwise import LoopedDepthwise
from snugnet.kernels.plain.maps import LinearAdd, ShortProduct, TableMap
from snugnet.kernels.plain.matmul import LeanPlainMatmul, PlainMatmul
from snugnet.kernels.plain.matvec import PlainMatvec
from snugnet.kernels.plain.product import PlainProduct
from snugnet.kernels.recurrent.ring_filter import RingMicroKernel
from snugnet.kernels.selection import KernelSet


def plain_c(without_gemm: Collection[DType] = ()) -> KernelSet:
    """For the types `without_gemm`, the core runs the portable kernel as fast, with no scratch."""

    def gemm(micro: type[PlainMatmul], problem: FilterProblem) -> PlainMatmul:
        dtype = problem.input_type
        require(dtype not in without_gemm, f"the portable kernel is as fast for {dtype} here")
        return micro(problem)

    return KernelSet(
        "plain C",
        special={
            "move": move_kernel,
            "bilinear": bilinear_kernel,
            "branches": branches_kernel,
            "filter bank": halved_filter_bank,
        },
        depthwise=[faster_of(PlainDepthwise, LoopedDepthwise)],
        matmul=[partial(gemm, PlainMatmul), partial(gemm, LeanPlainMatmul)],
        coded=[CodedMatmul, LeanCodedMatmul],
        matvec=[PlainMatvec],
        map=[TableMap, LinearAdd, ShortProduct, ScalarMap],
        product=[PlainProduct],
        fold=[UnrolledFold],
        line=[UnrolledLines],
        ring=[RingMicroKernel],
        fft=[plain_fft],
    )


PLAIN_C = plain_c()
