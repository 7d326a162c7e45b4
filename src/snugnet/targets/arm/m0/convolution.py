"""Integer convolution: gather a tile's inputs once, then multiply every channel."""

from collections.abc import Iterator, Mapping
from typing import Any

from numpy.typing import NDArray

from snugnet.ir import Builder, Expr
from snugnet.ir.types import INT8, INT16, UINT32
from snugnet.kernels.filters.gemm import GemmMicroKernel
from snugnet.kernels.filters.micro_kernel import TileSite
from snugnet.kernels.filters.problem import FilterProblem
from snugnet.kernels.filters.tile_inputs import inputs_of
from snugnet.kernels.kernel import require
from snugnet.kernels.tiling import TileRun, require_little_code
from snugnet.targets.arm.m0.assembler import LONGEST_LOOP
from snugnet.targets.arm.m0.gather import (
    INSTRUCTIONS_PER_WORD,
    gathering,
    gathering_size,
    pixels_per_word,
)
from snugnet.targets.arm.m0.matmul import (
    PairedTile,
    multiplication,
    pack_records,
    pack_weights,
    suits_matmul,
    summing,
)
from snugnet.targets.arm.m0.requantize import filter_requantizer
from snugnet.targets.arm.m0.tile import LARGEST_TILE

_INSTRUCTIONS_PER_TILE, _INSTRUCTIONS_PER_ROW = 70, 10
_MOST_GATHERING_CODE = 8000
"""The instructions that all of a row's edge cases may take together."""


class ThumbMatmul(GemmMicroKernel):
    name, most_words = "thumb", LARGEST_TILE // 2
    unrolls_edges, reads_in_place, panel_type = True, False, UINT32

    def __init__(self, problem: FilterProblem) -> None:
        super().__init__(problem)
        self._constants = problem.require_bytes(INT8, INT16)
        problem.require_unpacked_weights()
        self.most_pixels = self.most_words * pixels_per_word(problem.input_type)
        is_one_pixel = problem.rows * problem.width == 1 or self.most_pixels == 1
        suits_dense = problem.has_contiguous_patches or problem.input_type == INT16
        require(not (is_one_pixel and suits_dense), "the dense kernel is faster")

        self._requantizer = filter_requantizer(self._constants)
        self._pairs = (problem.patch + 1) // 2
        self._has_zero_points = not self._constants.has_byte_weights
        require(suits_matmul(self._constants), "two of its products may overflow an int16")
        require_little_code(self._gathering_sizes(), _MOST_GATHERING_CODE)

    def _gathering_sizes(self) -> Iterator[int]:
        flat_tiles = map(self.flat_tile, range(1, self.most_pixels + 1))
        for tile in flat_tiles if self.is_flat else self.row_tiles():
            size = gathering_size(inputs_of(self.problem, tile, self.problem.depth))
            require(size <= LONGEST_LOOP, "a branch cannot reach across its im2col loop")
            yield size

    def pack(self, channels: slice) -> Mapping[str, NDArray[Any]]:
        records = pack_records(self._constants, channels, self._shape(1).stored_pairs)
        return {
            "channel_records": records,
            "weights": pack_weights(self._constants, self.weight_bytes[channels], channels),
        }

    def panel_bytes(self, tile: TileRun) -> int:
        shape = self._shape(tile.pixels)
        return 8 * shape.stored_pairs * shape.words

    def gather_cycles(self, tile: TileRun) -> float:
        calls = _INSTRUCTIONS_PER_TILE + _INSTRUCTIONS_PER_ROW * self.problem.taps_y
        return calls + 2 * self._pairs * self._shape(tile.pixels).words * INSTRUCTIONS_PER_WORD

    def gather(self, tile: TileRun, site: TileSite, panel: Expr) -> None:
        gather = gathering(inputs_of(self.problem, tile, self.problem.depth))
        site.builder.call(gather, panel, site.rows.data, site.offset)
        if self._has_zero_points:
            site.builder.call(summing(self._pairs, self._shape(tile.pixels).words), panel)

    def multiply_cycles(self, pixels: int) -> float:
        return self._shape(pixels).instructions

    def multiply(
        self, b: Builder, pixels: int, output: Expr, panel: Expr, *packed: Expr, group: Expr
    ) -> None:
        b.call(multiplication(self._shape(pixels)), output, panel, *packed)

    def _shape(self, pixels: int) -> PairedTile:
        problem = self.problem
        sizes = (pixels, self._pairs, problem.group_channels, problem.channels)
        return PairedTile(*sizes, self._requantizer, problem.input_type, self._has_zero_points)


class LeanThumbMatmul(ThumbMatmul):
    """Two pixels at a time, for half the scratch."""

    name, most_words = "thumb-lean", 1
