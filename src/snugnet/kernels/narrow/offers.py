"""Which kernels a filter with packed weights gets, and in what order."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Protocol

from snugnet.graph.graph import Node
from snugnet.ir.types import INT8, INT16
from snugnet.kernels.filters.divisions import with_divisions
from snugnet.kernels.filters.driver import FilterFactory, matmul_kernel, pose_filter
from snugnet.kernels.filters.micro_kernel import FilterMicroKernel
from snugnet.kernels.filters.problem import FilterProblem
from snugnet.kernels.kernel import Declined, RowKernel
from snugnet.kernels.narrow.decoding import Decoding
from snugnet.kernels.narrow.driver import expanding_kernels

CodedFactory = Callable[[Decoding, FilterProblem], FilterMicroKernel]

_USUAL_PIXELS = 8
"""What a call of a streamed layer is taken to have, at least."""
_LEAST_GAIN = 1.3
"""Expanding takes scratch and code, so it must clearly beat a micro-kernel that reads int4."""
_WORTH_OF_SPEED = 1.5
"""How many hundredths of a model's RAM the best kernel may spend on one of the layer's speed."""
_LEAST_RAM_BYTES, _MOST_RAM_BYTES = 2048, 16384
"""That RAM is not known yet. Within these bounds, it is taken to be the layer's own tensors."""


class Gemms(Protocol):
    """The parts of a `KernelSet` that serve convolutions."""

    @property
    def matmul(self) -> Sequence[FilterFactory]: ...

    @property
    def coded(self) -> Sequence[CodedFactory]: ...

    @property
    def decoding(self) -> Decoding: ...


def narrow_kernels(node: Node, sets: Sequence[Gemms]) -> list[RowKernel] | None:
    """The best, and then those with less scratch. None if the layer's usual kernels serve.

    A depthwise filter's are usual: its few weights are less than its channels' other constants.
    """
    problem = pose_filter(node)
    if problem is None or (problem.depth == 1 and problem.groups > 1):
        return None
    numbers = problem.filter
    if numbers.codes is None or (numbers.has_nibbles and numbers.result.is_float):
        return None
    if (problem.input_type, problem.output_type) == (INT8, INT16):
        return None  # No GEMM gives these. The kernel of a cell does, from a GEMM's accumulators.

    def direct(own: Gemms) -> Iterator[RowKernel]:
        coded = [partial(factory, sets[0].decoding) for factory in own.coded]
        for factory in own.matmul if numbers.has_nibbles else coded:
            with suppress(Declined):
                yield from filter(None, [with_divisions(matmul_kernel, factory, node)])

    def expanded(own: Gemms) -> Iterator[RowKernel]:
        for factory in own.matmul:
            yield from expanding_kernels(factory, own.decoding, problem)

    def of_first_set(offer: Callable[[Gemms], Iterable[RowKernel]]) -> list[RowKernel]:
        return next(filter(None, map(list, map(offer, sets))), [])

    rows = min(-(-_USUAL_PIXELS // problem.width), problem.rows)
    kernels, expanding = of_first_set(direct), of_first_set(expanded)
    if numbers.has_nibbles and kernels:
        fastest = min(kernel.cycles(rows) for kernel in kernels)
        expanding = [each for each in expanding if each.cycles(rows) * _LEAST_GAIN < fastest]
        if not expanding:
            return None
    return list(_in_order(kernels + expanding, problem, rows))


def _in_order(kernels: list[RowKernel], problem: FilterProblem, rows: int) -> Iterator[RowKernel]:
    tensors = problem.filter.source.bytes + problem.filter.result.bytes
    other_bytes = min(max(tensors, _LEAST_RAM_BYTES), _MOST_RAM_BYTES)

    def cost(kernel: RowKernel) -> float:
        size = kernel.scratch_bytes(rows) + other_bytes
        return float(size * kernel.cycles(rows) ** _WORTH_OF_SPEED)

    while kernels:
        yield (best := min(kernels, key=cost))
        kernels = [each for each in kernels if each.scratch_bytes(rows) < best.scratch_bytes(rows)]
