"""A float matrix times a vector, a few vectors of channels at a time."""

from functools import lru_cache, reduce
from itertools import groupby
from operator import add
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import as_expr, const, ramp
from snugnet.ir.float16 import storable
from snugnet.ir.function import Function
from snugnet.ir.intrinsics import multiply_add
from snugnet.ir.types import FLOAT32, DType
from snugnet.kernels.filters.matvec import MatvecMicroKernel, MatvecProblem
from snugnet.kernels.kernel import require
from snugnet.kernels.tiling import tile_sizes
from snugnet.targets.host.cpu import Cpu
from snugnet.targets.host.intrinsics import widen_weights
from snugnet.targets.host.tiles import SUMS_IN_FLIGHT

_CYCLES_PER_CALL = 10


class VectorMatvec(MatvecMicroKernel):
    """A last vector that would pass the last channel overlaps the one before, in the same block."""

    name = "vector"

    def __init__(self, cpu: Cpu, problem: MatvecProblem) -> None:
        super().__init__(problem)
        require(problem.dtype == FLOAT32, "its inputs are not float32")
        self._lanes = lanes = cpu.lanes_for(problem.channels)
        require(problem.channels >= lanes, "its channels do not fill a vector")
        self._stored, self.alignment = problem.weight_type, 4 * lanes

        starts = np.minimum(np.arange(0, problem.channels, lanes), problem.channels - lanes)
        self._blocks = np.split(starts, np.cumsum(tile_sizes(len(starts), SUMS_IN_FLIGHT))[:-1])

    def pack(self, matrix: NDArray[Any]) -> NDArray[Any]:
        lanes = np.arange(self._lanes)
        blocks = [matrix[(starts[:, None] + lanes).ravel()].T.ravel() for starts in self._blocks]
        return storable(np.concatenate(blocks).astype(self.problem.compressed or "float32"))

    def cycles(self) -> float:
        return sum(
            len(starts) * self.problem.length / 2 + _CYCLES_PER_CALL for starts in self._blocks
        )

    def accumulate(
        self, b: Builder, sums: Buffer, vector: Expr, packed: Expr, *, is_aligned: bool
    ) -> None:
        lanes, length, done = self._lanes, self.problem.length, 0
        for starts, alike in groupby(
            self._blocks, lambda block: tuple((block - block[0]).tolist())
        ):
            firsts, size = [int(block[0]) for block in alike], len(starts) * lanes
            with b.serial("block", len(firsts)) as block:
                first = sums.address(block * size + firsts[0])
                weights = packed.advanced((block * size + done) * length)
                b.call(_gemv(self._stored, lanes, starts, length), first, vector, weights)
            done += len(firsts) * size


@lru_cache(maxsize=256)
def _gemv(stored: DType, lanes: int, starts: tuple[int, ...], length: int) -> Function:
    """Few vectors get several partial sums each, which take the inputs in turn."""
    b, floats, channels = Builder(), FLOAT32.with_lanes(lanes), starts[-1] + lanes
    ways = max(min(SUMS_IN_FLIGHT // len(starts), length // 4), 1)
    summary = f"Matrix by vector: add {length} products to each of {channels} accumulators."

    with b.function(f"gemv_{channels}", summary=summary):
        sums = b.output("sums", FLOAT32, (channels,))
        vector = b.input("vector", FLOAT32, (length,))
        matrix = b.input("matrix", stored, (length, len(starts), lanes))
        totals = [
            [b.variable(f"total_{way}_{n}", const(0.0, floats)) for n in range(len(starts))]
            for way in range(ways)
        ]

        def add_input(way: int, i: Expr | int) -> None:
            value = b.bind(f"input_{way}", as_expr(vector[i], floats))
            for number, total in enumerate(totals[way]):
                weights = widen_weights(matrix.vload((i, number, 0), lanes))
                b.assign(total, multiply_add(floats)(total.value, value, weights))

        with b.serial("step", length // ways) as step:
            for way in range(ways):
                add_input(way, step * ways + way)
        for way in range(length % ways):
            add_input(way, length - length % ways + way)

        results = [
            b.bind("result", reduce(add, (part.value for part in parts), sums.vload(start, lanes)))
            for start, parts in zip(starts, zip(*totals, strict=True), strict=True)
        ]
        for start, result in zip(starts, results, strict=True):
            b.store(sums, ramp(start, lanes), result)
    return b.result
