"""Integer convolution: gather a tile's inputs into lanes once, then multiply every channel."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from snugnet.ir import Builder, Expr
from snugnet.ir.types import INT8, INT16, UINT32
from snugnet.kernels.filters.gemm import GemmMicroKernel
from snugnet.kernels.filters.micro_kernel import TileSite
from snugnet.kernels.filters.problem import FilterProblem
from snugnet.kernels.filters.tile_inputs import TileInputs, inputs_of
from snugnet.kernels.kernel import require
from snugnet.kernels.tiling import TileRun, full_tiles_first, require_little_code
from snugnet.targets.arm.dsp.requantize import scaling_of
from snugnet.targets.arm.m0.convolution import LeanThumbMatmul, ThumbMatmul
from snugnet.targets.arm.m3.gather import gathering_size, lane_gathering
from snugnet.targets.arm.m3.lane_tile import LaneTile
from snugnet.targets.arm.m3.lanes import LANES, WORDS, longest_chunk
from snugnet.targets.arm.m3.matmul import lane_multiplication, pack_blocks

_LARGEST_LEFT_SHIFT = 24
_SHORT_STEP, _LONG_STEP, _LONG_PATCH = 4, 8, 64
_CYCLES_PER_TILE, _CYCLES_PER_ROW = 60, 8
_MOST_GATHERING_CODE = 4000
"""The instructions that all of a row's edge cases may take together."""
_CYCLES_PER_THUMB_INSTRUCTION = 1.35


class LaneMatmul(GemmMicroKernel):
    name, unrolls_edges, reads_in_place, panel_type = "thumb2", True, False, UINT32

    def __init__(self, problem: FilterProblem) -> None:
        super().__init__(problem)
        self._constants = problem.require_bytes(INT8, INT16)
        self._scaling = scaling_of(problem, _LARGEST_LEFT_SHIFT)
        require(problem.rows * problem.width > 1, "the dense kernel is faster")
        is_packed = problem.input_type == INT8
        self.most_pixels = LANES if is_packed else WORDS

        weights = self._constants.weights.reshape(problem.channels, -1)
        bits = 4 if problem.filter.has_nibbles else 8
        least, greatest = min(int(weights.min()), 0), max(int(weights.max()), 0)
        require(greatest - least < 2**bits, "its weights do not share a zero point")
        excess = min(max(2 ** (bits - 1), -least), 2**bits - 1 - greatest)
        step = _LONG_STEP if problem.patch >= _LONG_PATCH else _SHORT_STEP
        self._full = LaneTile(
            self.most_pixels,
            is_packed,
            problem.patch,
            step,
            longest_chunk(weights, step),
            problem.group_channels,
            problem.channels,
            bits,
            excess,
            self._scaling.requantizer,
        )

        flat_tiles = map(self.flat_tile, range(1, self.most_pixels + 1))
        tiles = flat_tiles if self.is_flat else self.row_tiles()
        require_little_code(map(gathering_size, map(self._inputs, tiles)), _MOST_GATHERING_CODE)

    def cut_row(self) -> list[int]:
        """Two pixels cost as much as three."""
        return full_tiles_first(self.problem.width, self.tile_pixels)

    def pack(self, channels: slice) -> Mapping[str, NDArray[Any]]:
        return {
            "constants": pack_blocks(
                self._full, self._constants, self.weights, self._scaling, channels
            )
        }

    def panel_bytes(self, tile: TileRun) -> int:
        return UINT32.bytes * self._tile(tile.pixels).panel_words

    def gather_cycles(self, tile: TileRun) -> float:
        rows = _CYCLES_PER_ROW * self.problem.taps_y
        return _CYCLES_PER_TILE + rows + self.problem.patch * (2.5 * tile.pixels + 2)

    def gather(self, tile: TileRun, site: TileSite, panel: Expr) -> None:
        site.builder.call(lane_gathering(self._inputs(tile)), panel, site.rows.data, site.offset)

    def multiply_cycles(self, pixels: int) -> float:
        return self._tile(pixels).cycles

    def multiply(
        self, b: Builder, pixels: int, output: Expr, panel: Expr, *packed: Expr, group: Expr
    ) -> None:
        b.call(lane_multiplication(self._tile(pixels)), output, panel, *packed)

    def _inputs(self, tile: TileRun) -> TileInputs:
        return inputs_of(self.problem, tile, self.problem.depth)

    def _tile(self, pixels: int) -> LaneTile:
        """A smaller tile is rarer, so it is unrolled less. It has no chunks."""
        if pixels == self.most_pixels:
            return self._full
        return replace(self._full, pixels=pixels, step=_SHORT_STEP, chunk=_SHORT_STEP)


class PairedMatmul(ThumbMatmul):
    """The Cortex-M0+'s kernel, which wastes less on very few channels. It counts instructions."""

    def cycles(self, tile: TileRun) -> float:
        return _CYCLES_PER_THUMB_INSTRUCTION * super().cycles(tile)


class LeanPairedMatmul(PairedMatmul, LeanThumbMatmul):
    """Two pixels at a time, for half the scratch."""
