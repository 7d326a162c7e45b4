"""Convolutions and dense layers of int8 weights. A patch that is one run is read in place."""

import math
import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.ir import Builder, Expr
from snugnet.ir.expr import Operand
from snugnet.ir.types import INT8, INT32
from snugnet.kernels.filters.gemm import GemmMicroKernel
from snugnet.kernels.filters.micro_kernel import TileSite
from snugnet.kernels.filters.problem import FilterProblem
from snugnet.kernels.filters.side_by_side import side_by_side
from snugnet.kernels.kernel import Declined, require
from snugnet.kernels.tiling import TileRun
from snugnet.targets.xtensa.pie.assembler import VECTOR_BYTES
from snugnet.targets.xtensa.pie.gemm.blocks import BlockedFilter
from snugnet.targets.xtensa.pie.gemm.finishing import finishing
from snugnet.targets.xtensa.pie.gemm.im2col import PatchPanel, im2col
from snugnet.targets.xtensa.pie.gemm.routine import BlockProduct, Earlier, block_product
from snugnet.targets.xtensa.pie.gemm.sums import BLOCK, BlockSums
from snugnet.targets.xtensa.pie.gemm.vectors import planes_of

_SCRATCH_BYTES = 512
"""Enough to make the calls cheap."""
_LEAST_PIXELS = 6
"""Each tile brings all the weights through the cache, so long patches take more scratch."""
_LONGEST_JOINT_PATCH = 128
"""This bounds the flash that the copies of several pixels' weights take."""
_CYCLES_PER_GATHER, _CYCLES_PER_SUM = 30, 8


class PieMatmul(GemmMicroKernel):
    """All of a tile's pixels pass over one block of weights before the next block comes."""

    name = "pie"
    panel_alignment = constant_alignment = VECTOR_BYTES

    def __init__(self, problem: FilterProblem) -> None:
        super().__init__(problem)
        self._planes, self._patches = planes_of(problem.input_type), PatchPanel.of(problem)
        self._filter = BlockedFilter(problem, self._arrange)

        each = self._pixel_bytes
        self.most_pixels = max(_SCRATCH_BYTES // each, _LEAST_PIXELS) if each else sys.maxsize

    def pack(self, channels: slice) -> Mapping[str, NDArray[Any]]:
        return self._filter.pack(self.weight_bytes[channels], channels)

    # Scratch

    @property
    def _kept_sums(self) -> int:
        """How many of a pixel's plain sums wait for a later pass, or for C."""
        return BLOCK * (len(self._planes) - bool(self._filter.scales))

    @property
    def _patch_bytes(self) -> int:
        return 0 if self.reads_in_place else self._patches.pitch * self.panel_type.bytes

    @property
    def _pixel_bytes(self) -> int:
        offset = VECTOR_BYTES * bool(self._filter.zero_point)
        return self._patch_bytes + self._kept_sums * INT32.bytes + offset

    def scratch_bytes(self, tile: TileRun) -> int:
        return tile.pixels * self._pixel_bytes

    def prepare(self, b: Builder, scratch_bytes: int) -> None:
        pixels = scratch_bytes and scratch_bytes // self._pixel_bytes
        super().prepare(b, pixels * self._patch_bytes)
        if self._kept_sums:
            self._sums = b.scratch("sums", INT32, (pixels * self._kept_sums,), VECTOR_BYTES)
        if self._filter.zero_point:
            self._offsets = b.scratch("offsets", INT32, (pixels, 4), VECTOR_BYTES)
            self._zero_point = b.constant("zeros", self._filter.pack_zero_point(), VECTOR_BYTES)

    # Im2col

    @property
    def reads_in_place(self) -> bool:
        return self.problem.has_contiguous_patches

    def _arrange(self, weights: NDArray[np.int8]) -> NDArray[np.int8]:
        if self.reads_in_place:
            return weights.reshape(len(weights), -1)
        return self._patches.spread(weights)

    def gather_cycles(self, tile: TileRun) -> float:
        return _CYCLES_PER_GATHER + self._patches.cycles(tile.pixels, self.problem.width)

    def gather(self, tile: TileRun, site: TileSite, panel: Expr) -> None:
        patches = replace(self._patches, input_alignment=self._input_alignment(self.problem.depth))
        site.builder.call(im2col(patches), panel, site.rows.data, site.offset, site.x, tile.pixels)

    def _input_alignment(self, step: int) -> int:
        return math.gcd(self.call.input_alignment, step * self.panel_type.bytes)

    # The products

    def multiply_cycles(self, pixels: int) -> float:
        blocked = self._filter
        cycles = sum(
            run.count * each.cycles(pixels)
            for run in blocked.runs
            for each in self._passes(run.sums)
        )
        if blocked.zero_point:
            cycles += self._plain_pass(blocked.zero_point_sums).cycles(pixels)
        if not blocked.scales:
            each = _CYCLES_PER_SUM + blocked.form.cycles_to_finish
            cycles += pixels * self.problem.group_channels * each
        return cycles

    def multiply(
        self, b: Builder, pixels: int, output: Expr, panel: Expr, *packed: Expr, group: Expr
    ) -> None:
        blocked, start = self._filter, 0
        if blocked.zero_point:
            offsets = block_product(self._plain_pass(blocked.zero_point_sums))
            b.call(offsets, self._offsets.data, panel, self._zero_point.data, pixels)

        for run in blocked.runs:
            *early, last = self._passes(run.sums)
            further = self._further_arguments(b, last)
            with b.serial("block", run.count) as block:
                first = block * BLOCK + run.first
                operands = panel, packed[0].advanced(block * last.constant_bytes + start), pixels
                for shape in early:
                    b.call(block_product(shape), self._sums.data, *operands)

                if blocked.scales:
                    b.call(block_product(last), output.advanced(first), *operands, *further)
                else:
                    sums = self._sums.address(len(early) * pixels * last.sums_pitch)
                    b.call(block_product(last), sums, *operands, *further)
                    records = packed[1].advanced(first * blocked.form.record_length)
                    self._finish(b, last, output.advanced(first), records, pixels)
            start += run.count * last.constant_bytes

    def _further_arguments(self, b: Builder, shape: BlockProduct) -> list[Operand]:
        arguments: list[Operand] = []
        if (scales := self._filter.scales) and shape.requantizer:
            arguments.append(scales.last_shift)
            if shape.shares_scales:
                packed = scales.pack(np.zeros(shape.requantizer.channels, np.int64))
                arguments.append(b.constant("scales", packed, VECTOR_BYTES).data)
        if shape.earlier:
            arguments.append((self._offsets if self._filter.zero_point else self._sums).data)
        return arguments

    def _finish(
        self, b: Builder, shape: BlockProduct, output: Expr, records: Expr, pixels: int
    ) -> None:
        form, problem = self._filter.form, self.problem
        sizes = pixels, shape.sums.channels, problem.channels
        finish = finishing(form, shape.sums_pitch)
        b.call(finish, output, self._sums.data, records, *sizes, *form.arguments(problem.filter))

    def _plain_pass(self, sums: BlockSums) -> BlockProduct:
        problem = self.problem
        if not self.reads_in_place:
            return BlockProduct(sums, self._patches.pitch, VECTOR_BYTES)
        step = problem.pitch if problem.groups == 1 else problem.depth
        return BlockProduct(sums, problem.pitch, self._input_alignment(step))

    def _passes(self, sums: BlockSums) -> list[BlockProduct]:
        """One for each byte of an input."""
        problem, blocked = self.problem, self._filter
        *early, last = (replace(self._plain_pass(sums), plane=plane) for plane in self._planes)
        if blocked.zero_point:
            last = replace(last, earlier=Earlier.OFFSETS)
        if blocked.scales:
            group_bytes = problem.group_channels * problem.output_type.bytes
            last = replace(
                last,
                earlier=Earlier.UPPER_SUMS if early else last.earlier,
                requantizer=blocked.scales.requantizer.for_channels(sums.channels),
                shares_scales=blocked.shares_scales,
                output_pitch=problem.channels,
                output_alignment=math.gcd(self.call.output_alignment, group_bytes),
            )
        return [*early, last]


def several_pixels(problem: FilterProblem) -> PieMatmul:
    """Where a pixel's channels leave half of a block empty, its neighbours fill that."""
    require(problem.input_type == INT8 and problem.groups == 1, "it is not one group of int8")
    require(not problem.is_expanded, "its weights are codes")
    require(problem.filter.weights.quantization, "its weights have no scale")
    problem.require_no_dilation()
    window, column = problem.columns, problem.taps_y * problem.depth
    for pixels in range(BLOCK // problem.channels, 1, -1):
        patch = (window.size + (pixels - 1) * window.stride) * column
        if not problem.width % pixels and patch <= _LONGEST_JOINT_PATCH:
            return PieMatmul(side_by_side(problem, pixels))
    raise Declined("its pixels cannot share a block")


class LeanPieMatmul(PieMatmul):
    """One pixel at a time, for the least scratch."""

    name = "pie-lean"

    def __init__(self, problem: FilterProblem) -> None:
        super().__init__(problem)
        require(self._pixel_bytes and problem.width * problem.rows > 1, "it would save no scratch")
        self.most_pixels = 1
