"""A matrix times a vector, with a block of channels sharing each load of the vector."""

from functools import cache
from typing import Any

from numpy.typing import NDArray

from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.float16 import storable
from snugnet.ir.function import Function
from snugnet.ir.types import FLOAT32, INT32, UINT32, DType
from snugnet.kernels.filters.matvec import (
    MatvecMicroKernel,
    in_blocks,
)
from snugnet.kernels.tiling import each_block
from snugnet.numerics.stored_weights import widen

_BLOCK = 8
_CYCLES_PER_PRODUCT, _CYCLES_PER_INPUT = 3, 4


class PlainMatvec(MatvecMicroKernel):
    name = "tiled"

    def pack(self, matrix: NDArray[Any]) -> NDArray[Any]:
        return storable(in_blocks(matrix, _BLOCK))

    def cycles(self) -> float:
        channels, blocks = self.problem.channels, -(-self.problem.channels // _BLOCK)
        return self.problem.length * (channels * _CYCLES_PER_PRODUCT + blocks * _CYCLES_PER_INPUT)

    def accumulate(
        self, b: Builder, sums: Buffer, vector: Expr, packed: Expr, *, is_aligned: bool
    ) -> None:
        element, weight, length = self.problem.dtype, self.problem.weight_type, self.problem.length
        for first, size in each_block(b, self.problem.channels, _BLOCK):
            matrix = packed.advanced(first * length)
            b.call(_gemv(element, weight, length, size), sums.address(first), vector, matrix)


@cache
def _gemv(element: DType, weight: DType, length: int, channels: int) -> Function:
    factor, accumulator = (FLOAT32, FLOAT32) if element == FLOAT32 else (INT32, UINT32)
    b, summary = Builder(), f"Add {length} products to each of {channels} accumulators."

    with b.function(f"gemv_{channels}", summary=summary):
        sums = b.output("sums", factor, (channels,))
        vector = b.input("vector", element, (length,))
        matrix = b.input("matrix", weight, (length, channels))

        totals = [b.variable(f"sum_{n}", sums[n], accumulator) for n in range(channels)]
        with b.serial("i", length) as i:
            value = b.bind("x", vector[i].cast(factor))
            for lane, total in enumerate(totals):
                stored = matrix[i, lane]
                product = value * (widen(stored) if factor == FLOAT32 else stored.cast(factor))
                b.assign(total, total.value + product.cast(accumulator))
        for lane, total in enumerate(totals):
            b.store(sums, lane, total.value)
    return b.result
