"""Products of two int8 matrices, as in attention. A strip of the right one stands in for weights.

With zero points p and q, a sum is `Σ ab - Σ pb - Σ aq + depth * pq`. The second term is what a row
of p gives, and the third what a column of q gives.
"""

import math
from dataclasses import replace

import numpy as np

from snugnet.ir import Builder, Expr
from snugnet.ir.expr import Operand, minimum
from snugnet.ir.types import INT8, INT32, Pointer
from snugnet.kernels.kernel import require
from snugnet.kernels.products.micro_kernel import ProductMicroKernel, ProductStrip
from snugnet.kernels.products.problem import ProductProblem
from snugnet.targets.xtensa.pie.assembler import VECTOR_BYTES
from snugnet.targets.xtensa.pie.gemm.dot_sums import DotSums
from snugnet.targets.xtensa.pie.gemm.lane_sums import ANY_CHUNK, LaneSums
from snugnet.targets.xtensa.pie.gemm.product_ending import StripEnding, plan_scaling, strip_ending
from snugnet.targets.xtensa.pie.gemm.routine import BlockProduct, block_product
from snugnet.targets.xtensa.pie.gemm.run_copy import RunCopy, run_copy
from snugnet.targets.xtensa.pie.gemm.sums import BLOCK, READ_AHEAD, BlockSums

_MOST_ROWS = 4
"""Their plain sums wait in scratch."""
_DEEPEST = 2**14
"""Each of a sum's four terms then stays under 2^28."""


class PieProduct(ProductMicroKernel):
    """Columns that lie end to end are summed as dot products, and rows in lanes.

    So the panel is a plain copy either way.
    """

    name, most_columns = "pie", BLOCK

    def __init__(self, problem: ProductProblem) -> None:
        super().__init__(problem)
        problem.require_bytes()
        require(problem.left.dtype == problem.right.dtype == INT8, "its matrices are not int8")
        require(problem.depth < _DEEPEST, "its sums may pass 32 bits")
        self._is_by_rows = problem.right.step == 1
        self._scales = plan_scaling(problem)

        self._rows = min(problem.rows, _MOST_ROWS)
        self._panel_bytes = self._sums(min(problem.columns, BLOCK)).weight_bytes + READ_AHEAD
        terms = (self._rows + 1) * BLOCK * INT32.bytes + self._rows * VECTOR_BYTES
        self.scratch_bytes = self._panel_bytes + terms

    def _sums(self, columns: int) -> BlockSums:
        depth = self.problem.depth
        if self._is_by_rows:
            return LaneSums(depth, BLOCK, min(depth, ANY_CHUNK))
        return DotSums(depth, columns)

    def _product(self, sums: BlockSums, alignment: int = 1) -> BlockProduct:
        return BlockProduct(sums, self.problem.left.pitch, alignment)

    def _ending(self, columns: int, alignment: int = 1) -> StripEnding:
        strip = replace(self.problem, rows=1, columns=columns)
        requantizer = self._scales.requantizer if self._scales else None
        return StripEnding(strip, self._is_by_rows, requantizer, alignment)

    def cycles(self, rows: int, columns: int) -> float:
        depth, product = self.problem.depth, self._product(self._sums(columns))
        steps = product, self._product(DotSums(depth, 1)), self._ending(columns)
        tiles = -(-rows // self._rows)
        copying = 30 + (depth * 8 if self._is_by_rows else columns * (6 + depth / 4))
        return copying + product.cycles(1) + tiles * sum(s.cycles(-(-rows // tiles)) for s in steps)

    def prepare(self, b: Builder) -> None:
        problem, depth = self.problem, self.problem.depth
        self._panel = b.scratch("panel", INT8, (self._panel_bytes,), VECTOR_BYTES)
        self._totals = b.scratch("sums", INT32, (self._rows * BLOCK,), VECTOR_BYTES)
        self._column_terms = b.scratch("column_terms", INT32, (BLOCK,), VECTOR_BYTES)
        self._row_terms = b.scratch("row_terms", INT32, (self._rows, 4), VECTOR_BYTES)

        row = np.full(depth + -depth % VECTOR_BYTES, problem.left.zero_point, np.int8)
        column = DotSums(depth, 1).pack(np.full((1, depth), problem.right.zero_point, np.int8))
        self._zero_row = b.constant("zero_row", row, VECTOR_BYTES)
        self._zero_column = b.constant("zero_column", np.pad(column, (0, READ_AHEAD)), VECTOR_BYTES)

    def write_strip(self, b: Builder, strip: ProductStrip) -> None:
        left_alignment, _, output_alignment = strip.alignments
        sums, panel = self._sums(strip.columns), self._panel.data
        product = block_product(self._product(sums, left_alignment))
        by_zero_column = block_product(self._product(DotSums(sums.depth, 1), left_alignment))
        ending = self._ending(strip.columns, output_alignment)

        scales: list[Operand] = []
        if self._scales and ending.requantizer:
            packed = self._scales.pack(np.zeros(ending.scaler.channels, np.int64))
            scales = [b.constant("scales", packed, VECTOR_BYTES).data, self._scales.last_shift]

        self._copy_strip(b, strip, sums)
        b.call(product, self._column_terms.data, self._zero_row.data, panel, 1)
        with b.serial("tile", (strip.rows + (self._rows - 1)) / self._rows) as tile:
            rows = b.bind("tile_rows", minimum(strip.rows - tile * self._rows, self._rows))
            output, left = self.rows_from(strip, tile * self._rows)
            b.call(product, self._totals.data, left, panel, rows)
            b.call(by_zero_column, self._row_terms.data, left, self._zero_column.data, rows)
            terms = self._totals.data, self._column_terms.data, self._row_terms.data
            b.call(strip_ending(ending), output, *terms, rows, *scales)

    def _copy_strip(self, b: Builder, strip: ProductStrip, sums: BlockSums) -> None:
        right = self.problem.right
        alignment = math.gcd(strip.alignments[1], right.pitch if self._is_by_rows else right.step)
        source = b.local("source", Pointer(INT8, readonly=True), [1])
        b.store(source, 0, strip.right)
        if self._is_by_rows:
            copy = RunCopy(INT8, 1, strip.columns, BLOCK, right.pitch, 0, BLOCK, alignment, BLOCK)
            b.call(run_copy(copy), self._panel.data, source.data, 0, sums.depth)
            return

        def copy_chunk(chunk: Operand, length: int) -> None:
            pitch = length + -length % VECTOR_BYTES
            first = self._panel.address(chunk * sums.chunk * strip.columns)
            if pitch > length:
                _clear_last_vectors(b, first, strip.columns, pitch)
            alignments = alignment, math.gcd(length, VECTOR_BYTES)
            copy = RunCopy(INT8, 1, length, length, right.step, 0, -pitch, *alignments)
            last = first.advanced((strip.columns - 1) * pitch)
            b.call(run_copy(copy), last, source.data, chunk * sums.chunk, strip.columns)

        if sums.early_chunks:
            with b.serial("chunk", sums.early_chunks) as chunk:
                copy_chunk(chunk, sums.chunk)
        copy_chunk(sums.early_chunks, sums.last_chunk)


def _clear_last_vectors(b: Builder, first: Expr, columns: int, pitch: int) -> None:
    """Zeros meet whatever follows a row of the left matrix."""
    words = b.view("words", first, (columns, pitch // INT32.bytes), INT32)
    with b.serial("column", columns) as column:
        for word in range(pitch - VECTOR_BYTES, pitch, INT32.bytes):
            b.store(words, (column, word // INT32.bytes), 0)
