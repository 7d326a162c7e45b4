"""Integer convolution whose time is the same for any data: gather a tile, then multiply it."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.ir import Builder, Expr
from snugnet.ir.types import INT8, INT16, UINT32
from snugnet.kernels.filters.gemm import GemmMicroKernel
from snugnet.kernels.filters.matvec import in_blocks
from snugnet.kernels.filters.micro_kernel import TileSite
from snugnet.kernels.filters.problem import FilterProblem
from snugnet.kernels.filters.tile_inputs import inputs_of
from snugnet.kernels.kernel import require
from snugnet.kernels.tiling import TileRun, full_and_rest, full_tiles_first, require_little_code
from snugnet.numerics.stored_weights import pack_nibbles
from snugnet.targets.riscv.assembler import LONGEST_BRANCH
from snugnet.targets.riscv.gather import LanePanel, gathering
from snugnet.targets.riscv.matmul import (
    densest_lanes,
    multiplication,
    pack_records,
    unrolled_inputs,
)
from snugnet.targets.riscv.matmul_block import ACCUMULATORS, GemmBlock

_MOST_WORDS, _MOST_CHANNELS = 4, 8
_SMALL_PANEL_BYTES = 1536
"""A larger panel holds one group of lanes, which is a twentieth slower."""
_REST_UNROLL, _INSTRUCTIONS_PER_CALL = 2, 60
_MOST_GATHERING_CODE = 3000
"""The instructions that all of a row's edge cases may take together."""


class RiscvMatmul(GemmMicroKernel):
    name = "rv32"
    unrolls_edges, reads_in_place, panel_type = True, False, UINT32

    def __init__(self, problem: FilterProblem) -> None:
        super().__init__(problem)
        self._constants = problem.require_bytes(INT8, INT16)
        require(problem.rows * problem.width > 1, "the dense kernel is faster for one pixel")
        self._lanes, self._scales = densest_lanes(self._constants, problem.output_type)

        self._has_zero_points = not self._constants.has_byte_weights
        inputs = problem.patch + self._has_zero_points
        self._per_byte = 1 + problem.filter.has_nibbles
        self._unroll, self._inputs = unrolled_inputs(inputs, self._per_byte)

        words = _MOST_WORDS if 4 * _MOST_WORDS * inputs <= _SMALL_PANEL_BYTES else 3
        self.most_pixels = words // self._lanes.words * self._lanes.pixels
        require_little_code(self._gathering_sizes(), _MOST_GATHERING_CODE)

    def _gathering_sizes(self) -> Iterator[int]:
        flat_tiles = map(self.flat_tile, range(1, self.most_pixels + 1))
        for tile in flat_tiles if self.is_flat else self.row_tiles():
            size = self._panel_of(tile).code_size
            require(size <= LONGEST_BRANCH, "a branch cannot reach across its im2col loop")
            yield size

    def cut_row(self) -> list[int]:
        return full_tiles_first(self.problem.width, self.tile_pixels)

    @property
    def _block(self) -> int:
        """The channels of a block. One fewer is worth it if that saves a routine for the rest."""
        channels = self.problem.group_channels
        most = min(ACCUMULATORS // self._lanes.words_for(self.most_pixels), _MOST_CHANNELS)
        return most - (most > _MOST_WORDS and channels % most > 0 and channels % (most - 1) == 0)

    def pack(self, channels: slice) -> Mapping[str, NDArray[Any]]:
        constants, problem = self._constants, self.problem
        weights = np.zeros((problem.group_channels, self._inputs), np.int8)
        weights[:, : problem.patch] = self.weight_bytes[channels].reshape(len(weights), -1)
        if self._has_zero_points:
            assert constants.weight_zero_points is not None
            weights[:, problem.patch] = constants.weight_zero_points[channels]
        if self._per_byte > 1:
            weights = pack_nibbles(weights[:, ::2], weights[:, 1::2])
        records = pack_records(constants, self._scales)[channels]
        return {"channel_records": records, "weights": in_blocks(weights, self._block)}

    def panel_bytes(self, tile: TileRun) -> int:
        return 4 * self._inputs * self._lanes.words_for(tile.pixels)

    def gather_cycles(self, tile: TileRun) -> float:
        return self._panel_of(tile).instructions

    def gather(self, tile: TileRun, site: TileSite, panel: Expr) -> None:
        site.builder.call(gathering(self._panel_of(tile)), panel, site.rows.data, site.offset)

    def multiply_cycles(self, pixels: int) -> float:
        return sum(
            _INSTRUCTIONS_PER_CALL + blocks * tile.instructions(self._inputs)
            for blocks, tile in self._blocks(pixels)
        )

    def multiply(
        self, b: Builder, pixels: int, output: Expr, panel: Expr, *packed: Expr, group: Expr
    ) -> None:
        (records, weights), first = packed, 0
        for blocks, tile in self._blocks(pixels):
            own = (
                records.advanced(first * tile.record_words),
                weights.advanced(first * self._inputs // self._per_byte),
            )
            sizes = self._inputs, blocks * tile.channels, self.problem.channels
            b.call(multiplication(tile), output.advanced(first), panel, *own, *sizes)
            first += blocks * tile.channels

    def _panel_of(self, tile: TileRun) -> LanePanel:
        inputs = inputs_of(self.problem, tile, self.problem.depth)
        return LanePanel(inputs, self._lanes, self._inputs, self._has_zero_points)

    def _blocks(self, pixels: int) -> Iterator[tuple[int, GemmBlock]]:
        finishing = self.problem.output_type, self._scales.requantizer if self._scales else None
        all_channels = self.problem.group_channels
        for blocks, channels in full_and_rest(all_channels, self._block):
            # What is left of the pixels or the channels is little work, so its code is short.
            is_rest = pixels < self.tile_pixels or channels < self._block < all_channels
            unroll = _REST_UNROLL if is_rest and self._unroll % _REST_UNROLL == 0 else self._unroll
            shape = self._lanes, pixels, channels, unroll
            yield blocks, GemmBlock(*shape, *finishing, self._per_byte, is_compact=is_rest)
