"""A core's micro-kernels, and which of them take a layer."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from snugnet.graph.graph import Node
from snugnet.kernels.banded import banded_kernel
from snugnet.kernels.fft import FftFactory, fft_kernel
from snugnet.kernels.filters.divisions import with_divisions
from snugnet.kernels.filters.driver import (
    FilterFactory,
    depthwise_kernel,
    matmul_kernel,
    rivals_apart,
)
from snugnet.kernels.filters.matvec import (
    MatvecFactory,
    MatvecMicroKernel,
    MatvecProblem,
    matvec_kernel,
)
from snugnet.kernels.filters.micro_kernel import FilterMicroKernel
from snugnet.kernels.filters.over_input import over_input_kernel
from snugnet.kernels.filters.problem import FilterProblem
from snugnet.kernels.fold import FoldFactory, fold_kernel
from snugnet.kernels.frames import frames_kernel
from snugnet.kernels.kernel import Declined, RowKernel, first_taker
from snugnet.kernels.lines import LineFactory, line_kernel
from snugnet.kernels.magnitudes import magnitude_kernel
from snugnet.kernels.maps.driver import map_kernel
from snugnet.kernels.maps.micro_kernel import MapFactory
from snugnet.kernels.narrow.decoding import Decoding
from snugnet.kernels.narrow.offers import CodedFactory, narrow_kernels
from snugnet.kernels.portable import portable_kernel, vector_kernel
from snugnet.kernels.products.driver import ProductFactory, product_kernel
from snugnet.kernels.recurrent.dense import shared_dense_kernel, widening_dense_kernel
from snugnet.kernels.recurrent.driver import recurrent_kernel
from snugnet.kernels.recurrent.ring_filter import RingFactory, ring_kernel

Offer = Callable[[Node], RowKernel | None]
"""Gives None for a layer of another kind, and raises `Declined` for one that it cannot take."""


@dataclass(frozen=True)
class KernelSet:
    """What a core supplies for each driver. Of each kind, the fastest comes first."""

    name: str
    special: Mapping[str, Offer] = field(default_factory=dict)
    """Whole kernels that no driver serves, by name. They come before all others."""
    depthwise: Sequence[FilterFactory] = ()
    matmul: Sequence[FilterFactory] = ()
    """Convolutions and dense layers."""
    coded: Sequence[CodedFactory] = ()
    """The same, for weights that they read as codes."""
    matvec: Sequence[MatvecFactory] = ()
    """Recurrent cells, and dense layers that take their input a row at a time."""
    product: Sequence[ProductFactory] = ()
    """Products of two matrices, as in attention."""
    map: Sequence[MapFactory] = ()
    fold: Sequence[FoldFactory] = ()
    line: Sequence[LineFactory] = ()
    """Passes along the last axis."""
    ring: Sequence[RingFactory] = ()
    """The filter over time of an SVDF."""
    fft: Sequence[FftFactory] = ()
    decoding: Decoding = Decoding()
    lanes_for: Callable[[int], int] | None = None
    """The width of vector for so many channels, if channelwise operators are to take vectors."""
    takes_vectors: Callable[[Node], bool] = lambda node: True
    """Which of them do. The fallback may serve the others better."""
    interleaves_constants: bool = False
    """Whether `matmul` packs scales among the weights, so that layers cannot share those."""
    cached_bytes: float = math.inf
    """More weights than this come slowly enough that using them several times is worth RAM."""
    widens_weights: bool = False
    """Whether the core wants speed alone, and so stores even packed weights at their full width."""
    fallback: "KernelSet | None" = None
    """For the layers that nothing in this set takes."""

    def kernels_for(self, node: Node) -> list[RowKernel]:
        """A node's kernels, the fastest first. Later ones take less scratch, and the last none."""
        if node.operator.needs_partial_sums(node):
            reason = "all tuned kernels: so long a float sum must be added in blocks"
            return [replace(portable_kernel(node), declined=(reason,))]

        if not self.widens_weights and (narrow := narrow_kernels(node, self._chain())) is not None:
            return [*narrow, portable_kernel(node)]

        kernels, reasons = [], []
        for kind, offer in self._offers(node):
            try:
                if kernel := offer(node):
                    kernels.append(kernel)
            except Declined as reason:
                reasons.append(f"{self.name} {kind}: {reason}")
        if kernels:
            return [*kernels, portable_kernel(node)]

        inherited = self.fallback.kernels_for(node) if self.fallback else [portable_kernel(node)]
        own = tuple(dict.fromkeys(reasons))
        return [replace(kernel, declined=own + kernel.declined) for kernel in inherited]

    def every_kernel_for(self, node: Node) -> Iterator[RowKernel]:
        """Also those that are slower and save no scratch, since they may take less flash."""
        for own in self._chain():
            depthwise, matmul = rivals_apart(own.depthwise), rivals_apart(own.matmul)
            apart = replace(
                own, depthwise=depthwise, matmul=matmul, map=own.map[-1:], fallback=None
            )
            yield from apart.kernels_for(node)[:-1]
        yield portable_kernel(node)

    def matvec_for(self, problem: MatvecProblem) -> MatvecMicroKernel:
        return first_taker([each for own in self._chain() for each in own.matvec], problem)

    def matmul_for(self, problem: FilterProblem) -> FilterMicroKernel:
        return first_taker([each for own in self._chain() for each in own.matmul], problem)

    def _chain(self) -> list["KernelSet"]:
        return [self, *self.fallback._chain()] if self.fallback else [self]

    def _offers(self, node: Node) -> Iterator[tuple[str, Offer]]:
        yield from self.special.items()
        if self.interleaves_constants:
            yield "shared dense", partial(shared_dense_kernel, self)
        families: dict[str, tuple[Callable[[Any, Node], RowKernel | None], Sequence[Any]]] = {
            "depthwise": (partial(with_divisions, depthwise_kernel), self.depthwise),
            "matmul": (partial(with_divisions, matmul_kernel), self.matmul),
            "matvec": (matvec_kernel, self.matvec),
            "map": (map_kernel, [self.map]),
            "product": (product_kernel, self.product),
            "fold": (fold_kernel, self.fold),
            "line": (line_kernel, self.line),
            "ring": (ring_kernel, self.ring),
            "fft": (fft_kernel, self.fft),
        }
        for kind, (driver, factories) in families.items():
            yield from ((kind, partial(driver, factory)) for factory in factories)
        for looks_ahead in (True, False):
            yield "recurrent", partial(recurrent_kernel, self, looks_ahead=looks_ahead)
        yield "banded", partial(banded_kernel, self.lanes_for is not None)
        yield "magnitude", magnitude_kernel
        yield "frames", partial(frames_kernel, self.lanes_for)
        yield "over its input", partial(over_input_kernel, self.matmul_for)
        yield "widening dense", partial(widening_dense_kernel, self)
        if self.lanes_for and self.takes_vectors(node):
            yield "channelwise", partial(vector_kernel, self.lanes_for)
