"""A matrix times one vector, for dense layers and recurrent cells. Inputs of zero are skipped."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.function import Function, Native
from snugnet.ir.types import INT8, INT16, INT32, UINT8, UINT32, Pointer
from snugnet.kernels.filters.matvec import MatvecMicroKernel, MatvecProblem
from snugnet.kernels.kernel import require
from snugnet.kernels.tiling import each_block, full_and_rest
from snugnet.numerics.integer_filter import IntegerFilter
from snugnet.support.text import counted
from snugnet.targets.riscv.assembler import STACK, RiscvRoutine
from snugnet.targets.riscv.quads import (
    EXCESS,
    HEADROOM,
    QUAD,
    QuadAssembly,
    QuadBlock,
    is_unsigned,
    pack_quads,
)

_UNROLL, _SMALL_MATRIX = 4, 256
_LONGEST_RUN = 256
"""So many products of an int8 weight and an input less its zero point fit a quad's sums."""
_INSTRUCTIONS_PER_CALL, _INSTRUCTIONS_PER_SUM = 50, 9


def shared_excess(constants: IntegerFilter) -> int:
    """By how much the stored weights exceed the true ones."""
    zero_points = constants.weight_zero_points
    assert zero_points is not None
    require(np.all(zero_points == zero_points[0]), "its weights' zero points differ")
    return EXCESS + int(zero_points[0])


class RiscvMatvec(MatvecMicroKernel):
    name = "rv32-dense"

    def __init__(self, problem: MatvecProblem, excess: int = EXCESS) -> None:
        super().__init__(problem)
        require(problem.dtype in (INT8, INT16), "its inputs are not int8 or int16")
        self.input_offset = -problem.zero_point
        self.excess, self.block = excess, QuadBlock.most_channels(problem.dtype)
        longest = _LONGEST_RUN if excess == EXCESS else _LONGEST_RUN // 2
        self._runs = full_and_rest(problem.length, longest)

    def pack(self, matrix: NDArray[Any]) -> NDArray[Any]:
        blocks = np.split(matrix, range(self.block, len(matrix), self.block))
        return np.concatenate([pack_quads(block) for block in blocks])

    def cycles(self, density: float = 1.0) -> float:
        def of_run(width: int, length: int) -> float:
            products = self._shape(width).instructions(length, density)
            return products + _INSTRUCTIONS_PER_CALL + width * _INSTRUCTIONS_PER_SUM

        return sum(
            blocks * runs * of_run(width, length)
            for blocks, width in full_and_rest(self.problem.channels, self.block)
            for runs, length in self._runs
        )

    def accumulate(
        self, b: Builder, sums: Buffer, vector: Expr, packed: Expr, *, is_aligned: bool
    ) -> None:
        for first, width in each_block(b, self.problem.channels, self.block):
            own, weights = sums.address(first), packed.advanced(first * self.problem.length)
            self.add_block(b, own, own, width, vector, weights)

    def add_block(
        self, b: Builder, sums: Expr, starts: Expr, width: int, vector: Expr, weights: Expr
    ) -> None:
        """Make the sums the `starts` plus a block's products."""
        shape, start, runs = self._shape(width), 0, self._runs
        if starts is not sums and runs[0][0] > 1:
            runs = [(1, runs[0][1]), (runs[0][0] - 1, runs[0][1]), *runs[1:]]

        for count, length in runs:
            with b.serial("run", count) as run:
                first = run * length + start
                own = vector.advanced(first), weights.advanced(first * (QUAD * shape.quads))
                numbers = length, self.problem.zero_point, self.excess
                b.call(_summing(shape), sums, *own, *numbers, sums if start else starts)
            start += count * length

    def _shape(self, width: int) -> QuadBlock:
        """Each width takes a routine, so those that have little of the work are short."""
        if width < self.block or self.problem.channels * self.problem.length <= _SMALL_MATRIX:
            return QuadBlock(self.problem.dtype, width)
        dtype, has_rest = self.problem.dtype, self.problem.length % _UNROLL > 0
        loop = _UNROLL, has_rest, is_unsigned(dtype, self.problem.zero_point)
        return QuadBlock(dtype, width, *loop)


@lru_cache(maxsize=64)
def _summing(block: QuadBlock) -> Function:
    """The function `(sums, vector, weights, length, zero_point, excess, starts)`."""
    b = Builder()
    summary = f"Matrix by vector: add to {counted(block.channels, 'sum')}, skipping zeros."
    with b.function("add_products", summary=summary, natives=[_assemble(block)]):
        sums = b.output("sums", INT32, (block.channels,))
        vector = b.parameter("vector", Pointer(block.element, readonly=True))
        packed = b.parameter("packed", Pointer(UINT8, readonly=True))
        length, zero_point, excess = (
            b.parameter(name, INT32) for name in ("length", "zero_point", "excess")
        )
        starts = b.input("starts", INT32, (block.channels,))
        inputs = b.view("inputs", vector, (length,))
        weights = b.view("weights", packed, (length, QUAD * block.quads))

        with b.serial("channel", block.channels) as channel:
            total = b.variable("total", starts[channel], UINT32)
            with b.serial("i", length) as i:
                value, weight = inputs[i].cast(INT32), weights[i, channel].cast(INT32)
                product = (value - zero_point) * (weight - excess)
                b.assign(total, total.value + product.cast(UINT32))
            b.store(sums, channel, total.value)
    return b.result


def _assemble(block: QuadBlock) -> Native:
    asm = RiscvRoutine()
    results, vector, weights, length, zero_point, excess = asm.take_each(
        "sums", "vector", "weights", "length", "zero point", "excess of the weights"
    )
    (starts,) = asm.take("starts of the sums", 1)
    results_slot = asm.save(results, "sums")
    sums = QuadAssembly(asm, block, (weights, results, vector), zero_point)
    asm.move(sums.inputs, vector)
    asm.shift_left(length, length, block.element.bytes // 2)
    for total in sums.totals:
        asm.set(total, 0)

    (spare,) = asm.take("length, or a raised input", 1)
    asm.move(spare, length)
    sums.start()
    sums.add_run(spare, lambda: asm.move(spare, length))
    sums.remove_excess(excess)

    old = sums.idle[1]
    asm.phase("Add to the sums", sums=results, old_sum=old)
    asm.load(results, STACK, results_slot)
    for channel, value in zip(range(block.channels), sums.sums(), strict=False):
        asm.load(old, starts, 4 * channel)
        if block.element == INT8:
            asm.shift_right(value, value, HEADROOM)
        asm.add(old, old, value)
        asm.store(old, results, 4 * channel)
    return asm.finish()
