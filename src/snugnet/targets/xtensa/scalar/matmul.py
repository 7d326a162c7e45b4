"""Integer convolutions and dense layers on MAC16."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.ir import Builder, Expr
from snugnet.ir.types import INT8, INT16, INT32
from snugnet.kernels.filters.gemm import GemmMicroKernel
from snugnet.kernels.filters.micro_kernel import TileSite
from snugnet.kernels.filters.problem import FilterProblem
from snugnet.kernels.kernel import Declined, require
from snugnet.kernels.plain.matmul import LeanPlainMatmul
from snugnet.kernels.tiling import TileRun, full_and_rest
from snugnet.numerics.integer_filter import IntegerFilter
from snugnet.targets.xtensa.scalar.gemm import LONGEST_TILE, MacTile, multiplication
from snugnet.targets.xtensa.scalar.im2col import im2col
from snugnet.targets.xtensa.scalar.mac16 import WORD
from snugnet.targets.xtensa.scalar.panel import LARGEST_TILE, MacCoding, MacPanel, Unpacking
from snugnet.targets.xtensa.scalar.patches import MacPatches
from snugnet.targets.xtensa.scalar.requantize import requantization

_FEWEST_PIXELS, _SPARE_INPUTS = 2, 384
"""A tile has more than the fewest pixels while those others add no more inputs than this."""
_WORTH_OF_CODE = 1.02
"""A second size of tile must save more than this share of the instructions."""


def shared_zero_point(constants: IntegerFilter) -> int:
    """What all channels add to their weights so that they fit int8."""
    assert constants.weight_zero_points is not None
    zero_point, *others = np.unique(constants.weight_zero_points).tolist()
    require(not others, "each of its channels has its own zero point of weights")
    return int(zero_point)


class MacMatmul(GemmMicroKernel):
    name, panel_type, reads_in_place = "mac16", INT32, False
    largest_tile = LARGEST_TILE

    def __init__(self, problem: FilterProblem) -> None:
        super().__init__(problem)
        self._constants = problem.require_bytes(INT8, INT16)
        self._has_one_scale = self._constants.has_one_scale
        require(problem.patch <= LONGEST_TILE, "its patches are too long for MAC16's accumulator")
        most_pixels = min(_FEWEST_PIXELS + _SPARE_INPUTS // problem.patch, self.largest_tile)
        self.most_pixels = min(most_pixels, LONGEST_TILE // problem.patch)

        unpacking = Unpacking.NIBBLES if problem.filter.has_nibbles else Unpacking.BYTES
        coding = MacCoding(unpacking, problem.input_type, shared_zero_point(self._constants))
        if unpacking is Unpacking.BYTES and problem.input_type == INT8:
            with suppress(Declined):
                self._use(replace(coding, unpacking=Unpacking.MERGED))
                return
        self._use(coding)

    def _use(self, coding: MacCoding) -> None:
        self._requantizer, self._scaling = requantization(
            self._constants, self.problem.output_type, coding.scaled_bits
        )
        self._coding = coding

    @property
    def tile_pixels(self) -> int:
        def cost(size: int) -> float:
            tiles = full_and_rest(self.call.pixels, size)
            instructions = sum(count * self.multiply_cycles(pixels) for count, pixels in tiles)
            return instructions * _WORTH_OF_CODE ** len(tiles)

        return min(range(1, super().tile_pixels + 1), key=cost)

    def pack(self, channels: slice) -> Mapping[str, NDArray[Any]]:
        constants, coding = self._constants, self._coding
        matrix = constants.weights[channels].reshape(self.problem.group_channels, -1)
        offsets = coding.input_offsets(matrix.shape[1]) + constants.input_zero_point
        bias = constants.bias[channels] - matrix @ offsets
        once = self._tile(1).layer_words
        weights = coding.pack(self.weights[channels].reshape(matrix.shape))
        parts = [bias << coding.scaled_bits, self._scaling[channels, once:], weights]
        words = np.append(self._scaling[0, :once], np.column_stack(parts))
        return {"channel_records": words.astype(np.int32)}

    @property
    def widens_in_order(self) -> bool:
        return self._patches(1, is_aligned=self.call.is_aligned).is_one_run

    def panel_bytes(self, tile: TileRun) -> int:
        """Rows are taken to be aligned where their size allows, as all but a few views' are."""
        return WORD * self._patches(tile.pixels, is_aligned=True).words

    def prepare(self, b: Builder, scratch_bytes: int) -> None:
        largest = self._patches(self.tile_pixels, is_aligned=self.call.is_aligned)
        super().prepare(b, WORD * largest.words)

    def gather_cycles(self, tile: TileRun) -> float:
        return self._patches(tile.pixels, is_aligned=True).instructions

    def gather(self, tile: TileRun, site: TileSite, panel: Expr) -> None:
        patches = self._patches(tile.pixels, is_aligned=self.call.is_aligned)
        window = patches.columns
        rows = [site.inputs(0)] if patches.taps_y == 1 else [site.rows.data, site.offset]
        column = [site.x * window.stride - window.before] if window.is_padded else []
        site.builder.call(im2col(patches), panel, *rows, *column)

    def multiply_cycles(self, pixels: int) -> float:
        return self._tile(pixels).instructions

    def multiply(
        self, b: Builder, pixels: int, output: Expr, panel: Expr, *packed: Expr, group: Expr
    ) -> None:
        b.call(multiplication(self._tile(pixels)), output, panel, *packed)

    def _tile(self, pixels: int) -> MacTile:
        problem = self.problem
        panel = MacPanel(self._coding, pixels, problem.patch)
        channels = problem.group_channels, problem.channels
        return MacTile(panel, *channels, self._requantizer, has_one_scale=self._has_one_scale)

    def _patches(self, pixels: int, *, is_aligned: bool) -> MacPatches:
        problem = self.problem
        return MacPatches(
            MacPanel(self._coding, pixels, problem.patch),
            is_aligned,
            problem.taps_y,
            replace(problem.columns, stride=0) if self.is_flat else problem.columns,
            problem.input_width * problem.columns.is_padded,
            problem.input_channels,
            problem.pitch,
            problem.padding * problem.columns.is_padded,
        )


class LeanMacMatmul(MacMatmul):
    """One pixel at a time, for less scratch."""

    name, largest_tile = "mac16-lean", 1


def matmul_in_place(problem: FilterProblem) -> LeanPlainMatmul:
    """Plain C, for a layer of MAC16's where there is no room for even one widened pixel."""
    MacMatmul(problem)
    require(problem.has_contiguous_patches, "its patches need gathering")
    return LeanPlainMatmul(problem)
