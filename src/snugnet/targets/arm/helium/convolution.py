"""Int8 convolution and dense layers. A window of one row is read in place, and others staged."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.types import INT8, INT32
from snugnet.kernels.filters.gemm import GemmMicroKernel
from snugnet.kernels.filters.matvec import MatvecMicroKernel, MatvecProblem
from snugnet.kernels.filters.micro_kernel import TileSite
from snugnet.kernels.filters.problem import FilterProblem
from snugnet.kernels.kernel import require
from snugnet.kernels.tiling import TileRun, full_tiles_first
from snugnet.targets.arm.helium.matmul import multiplication
from snugnet.targets.arm.helium.matmul_layout import SLACK_WORDS, DotTile, pack_constants
from snugnet.targets.arm.helium.requantize import choose_requantizer
from snugnet.targets.arm.helium.staging import StagedColumns, staging

_STAGING_BYTES = 512
"""Enough to make the calls cheap. A tile takes more only where two pixels need it."""
_LONGEST_INT4_PATCH = 2**17


class HeliumMatmul(GemmMicroKernel):
    """The assembly loops over a tile's pixels itself: in pairs, and then the one left over."""

    name, panel_alignment = "helium", 4

    def __init__(self, problem: FilterProblem) -> None:
        super().__init__(problem)
        self._constants = problem.require_bytes(INT8)
        problem.require_no_dilation()
        gives_sums, has_nibbles = problem.output_type == INT32, problem.filter.has_nibbles
        requantizer = None if gives_sums else choose_requantizer(self._constants)
        if has_nibbles:
            require(problem.patch < _LONGEST_INT4_PATCH, "its int4 accumulators may pass 2^27")

        if self.reads_in_place:
            self.most_pixels, pitch = sys.maxsize, problem.pitch
        else:
            window, column_bytes = problem.columns, problem.taps_y * problem.depth
            fitting = (_STAGING_BYTES // column_bytes - window.size) // window.stride + 1
            self.most_pixels, pitch = max(fitting - fitting % 2, 2), window.stride * column_bytes
            self.spans_rows, self.unrolls_edges = False, True

        is_dense = problem.rows * problem.width == 1
        self._single = DotTile(
            1,
            0,
            problem.patch,
            problem.group_channels,
            requantizer,
            skipped_channels=problem.channels - problem.group_channels,
            gives_sums=gives_sums,
            has_zero_points=not self._constants.has_byte_weights,
            has_nibbles=has_nibbles,
            has_one_scale=is_dense and self._constants.has_one_scale,
            has_weights_apart=is_dense and problem.filter.shares_weights,
        )
        self._pair = replace(self._single, pixels=2, pitch=pitch)

    def cut_row(self) -> list[int]:
        return full_tiles_first(self.problem.width, self.tile_pixels)

    def pack(self, channels: slice) -> Mapping[str, NDArray[Any]]:
        weights = self.weight_bytes[channels].swapaxes(1, 2)
        matrix = weights.reshape(len(weights), -1)
        return pack_constants(self._single, matrix, self._constants, channels.start)

    def multiply_cycles(self, pixels: int) -> float:
        return self._pair.instructions(pixels // 2) + self._single.instructions(pixels % 2)

    def multiply(
        self, b: Builder, pixels: int, output: Expr, panel: Expr, *packed: Expr, group: Expr
    ) -> None:
        if pixels > 1:
            b.call(multiplication(self._pair), pixels // 2, panel, *packed, output)
        if pixels % 2:
            inputs = panel.advanced((pixels - 1) * self._pair.pitch)
            last = output.advanced((pixels - 1) * self.problem.channels)
            b.call(multiplication(self._single), 1, inputs, packed[0], last, *packed[1:])

    # Staging, in place of im2col

    @property
    def reads_in_place(self) -> bool:
        return self.problem.has_contiguous_patches

    def panel_bytes(self, tile: TileRun) -> int:
        return self._staged(tile).bytes

    def gather_cycles(self, tile: TileRun) -> float:
        return self._staged(tile).instructions

    def gather(self, tile: TileRun, site: TileSite, panel: Expr) -> None:
        site.builder.call(staging(self._staged(tile)), panel, site.rows.data, site.offset)

    def _staged(self, tile: TileRun) -> StagedColumns:
        problem, window = self.problem, self.problem.columns
        columns = (tile.pixels - 1) * window.stride + window.size
        before = tile.origin - window.taps(tile.first)[0] if tile.reach else columns
        after = columns - before - tile.reach
        column = (problem.taps_y, problem.depth, problem.padding)
        gap = problem.input_channels - problem.depth
        return StagedColumns(before, tile.reach, after, *column, gap)


class LeanHeliumMatmul(HeliumMatmul):
    """Stages one pixel at a time."""

    name = "helium-lean"

    def __init__(self, problem: FilterProblem) -> None:
        super().__init__(problem)
        require(problem.width > 1 and not self.reads_in_place, "it would save no scratch")
        self.most_pixels = 1


class HeliumMatvec(MatvecMicroKernel):
    name, slack = "helium", SLACK_WORDS

    def __init__(self, problem: MatvecProblem) -> None:
        super().__init__(problem)
        problem.require_type(INT8)
        self._shape = DotTile(1, 0, problem.length, problem.channels, None)

    def pack(self, matrix: NDArray[Any]) -> NDArray[Any]:
        return pack_constants(self._shape, matrix)["constants"]

    def cycles(self) -> float:
        return self._shape.instructions(1)

    def accumulate(
        self, b: Builder, sums: Buffer, vector: Expr, packed: Expr, *, is_aligned: bool
    ) -> None:
        b.call(multiplication(self._shape), 1, vector, packed, sums.data)
