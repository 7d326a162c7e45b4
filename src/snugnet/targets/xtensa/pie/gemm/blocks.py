"""A filter's channels in blocks: how each block is summed and scaled, and its constants."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.ir.types import INT8, INT16
from snugnet.kernels.filters.problem import FilterProblem
from snugnet.kernels.kernel import Declined, require
from snugnet.kernels.plain.arithmetic import IntegerForm, form_of
from snugnet.numerics.fixed_point import INT32_MAX
from snugnet.targets.xtensa.pie.gemm.dot_sums import DotSums
from snugnet.targets.xtensa.pie.gemm.lane_sums import LaneSums, safe_chunk
from snugnet.targets.xtensa.pie.gemm.one_scale import plan_one_scale
from snugnet.targets.xtensa.pie.gemm.routine import sums_for
from snugnet.targets.xtensa.pie.gemm.sums import BLOCK, READ_AHEAD, BlockSums
from snugnet.targets.xtensa.pie.gemm.vectors import LOW_BYTE_OFFSET
from snugnet.targets.xtensa.pie.requantize import plan_requantization

Arrangement = Callable[[NDArray[np.int8]], NDArray[np.int8]]
"""From [channel, row, column, input] to [channel, place among the inputs that the GEMM reads]."""


@dataclass(frozen=True)
class BlockRun:
    """Neighbouring blocks of a group's channels, which share a routine."""

    first: int
    count: int
    sums: BlockSums


class BlockedFilter:
    """The constructor raises `Declined`. Without `scales`, C makes results of the plain sums."""

    def __init__(self, problem: FilterProblem, arrange: Arrangement) -> None:
        require(problem.input_type in (INT8, INT16), "its inputs are not int8 or int16")
        problem.require_unpacked_weights()
        form = form_of(problem)
        assert isinstance(form, IntegerForm)
        self.form, self._problem, self._arrange = form, problem, arrange
        self._constants = problem.filter.integer
        self._input_offset = LOW_BYTE_OFFSET * (problem.input_type == INT16)

        self.zero_point = self._weight_zero_point()
        self._matrix = arrange(self._constants.weight_bytes)
        self.depth = self._matrix.shape[1]
        self.runs = self._cut_channels()

        weights = int(np.abs(self._matrix.astype(np.int32)).sum(axis=1).max())
        reach = 128 * (weights + abs(self.zero_point) * problem.patch)
        require(reach <= INT32_MAX, "its accumulators may pass 32 bits")

        self.scales = plan_one_scale(self._constants) if self._may_share_scales(reach) else None
        self.shares_scales = self.scales is not None
        """Whether a block has only its biases, and all blocks the same scales."""
        joins_planes = problem.input_type == INT8 or 257 * reach <= INT32_MAX
        if problem.output_type == problem.input_type and joins_planes and not self.scales:
            with suppress(Declined):
                self.scales = plan_requantization(problem.filter, self._input_offset)

    def _weight_zero_point(self) -> int:
        zero_points = self._constants.weight_zero_points
        require(zero_points is not None, "its weights do not fit a byte")
        assert zero_points is not None
        require(np.ptp(zero_points) == 0, "its weights have several zero points")
        is_plain = self._problem.input_type == INT8 or not zero_points[0]
        require(is_plain, "its inputs are int16, and its weights have a zero point")
        return int(zero_points[0])

    def _cut_channels(self) -> list[BlockRun]:
        channels, chunk = self._problem.group_channels, safe_chunk(self._matrix)
        full, rest = divmod(channels, BLOCK)
        runs = [BlockRun(0, full, sums_for(self.depth, BLOCK, chunk))] if full else []
        if rest:
            last = sums_for(self.depth, rest, chunk)
            if full and isinstance(last, LaneSums):
                # All lanes cost the same, so a block that overlaps the one before saves a routine.
                last = runs[0].sums
            runs.append(BlockRun(channels - last.channels, 1, last))
        return runs

    def _may_share_scales(self, reach: int) -> bool:
        """That takes a few more instructions, so it is for layers that use each constant once."""
        problem = self._problem
        is_dense = problem.rows * problem.width == 1 and problem.channels > 2 * BLOCK
        has_room = reach + np.abs(self._constants.folded_bias()).max() <= INT32_MAX
        return bool(is_dense and has_room and problem.input_type == problem.output_type == INT8)

    def pack(self, weights: NDArray[np.int8], channels: slice) -> Mapping[str, NDArray[Any]]:
        """The constants of one group."""
        constants, matrix, parts = self._constants, self._arrange(weights), []
        bias = constants.folded_bias(self._input_offset)
        for run in self.runs:
            for block in range(run.count):
                own = np.arange(run.sums.channels) + (channels.start + run.first + block * BLOCK)
                parts.append(run.sums.pack(matrix[own - channels.start]))
                if self.shares_scales:
                    biases = np.pad(bias[own], (0, -len(own) % 4))
                    parts.append(biases.astype("<i4").view(np.int8))
                elif self.scales:
                    lanes = self.scales.requantizer.for_channels(len(own)).channels
                    parts.append(self.scales.pack(np.resize(own, lanes)))

        blocks = np.concatenate(parts)
        if self.scales and not self.shares_scales:
            return {"constants": blocks}
        packed: dict[str, NDArray[Any]] = {"constants": np.pad(blocks, (0, READ_AHEAD))}
        if not self.scales:
            columns = [bias, constants.multipliers, constants.shifts][: self.form.record_length]
            records = np.column_stack(columns)[channels]
            packed["channel_records"] = records.astype(str(self.form.record_type))
        return packed

    @property
    def zero_point_sums(self) -> DotSums:
        """One more channel, all of whose weights are the zero point."""
        return DotSums(self.depth, 1)

    def pack_zero_point(self) -> NDArray[np.int8]:
        same = np.full((1, *self._constants.weights.shape[1:]), self.zero_point, np.int8)
        return np.pad(self.zero_point_sums.pack(self._arrange(same)), (0, READ_AHEAD))
