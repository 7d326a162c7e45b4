"""A cell's products of its input, taken out of the loop a few steps at a time.

The core's GEMM then uses each weight for several steps. Every step ahead costs a row of
accumulators, so a small core does this only in sequences beside which those rows are small.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from snugnet.graph.graph import Node
from snugnet.graph.tensor import Tensor
from snugnet.ir import Buffer, Expr
from snugnet.ir.expr import const, minimum
from snugnet.ir.types import FLOAT32
from snugnet.kernels.filters.driver import write_row
from snugnet.kernels.filters.micro_kernel import FilterMicroKernel, TileCall
from snugnet.kernels.filters.problem import FilterProblem
from snugnet.kernels.kernel import RowFrame, require
from snugnet.kernels.recurrent.sweep import Core, TiledSweep
from snugnet.numerics.filter import Filter
from snugnet.ops.recurrent.rows import RecurrentRows

StepInput = Callable[[Buffer, Expr], Buffer]
"""From a step's input and its number to the accumulators that the input gives."""

_LEAST_STEPS, _MOST_STEPS = 3, 12
_SHARE_OF_RAM = 0.03
"""Of the longer of the node's two sequences. The step by which its history leads counts too."""
_SHARE_OF_UNCACHED_WEIGHTS = 1 / 8


class InputsAhead:
    """The constructor raises `Declined` where this does not pay."""

    def __init__(
        self, core: Core, node: Node, operator: RecurrentRows, plans: Sequence[TiledSweep]
    ) -> None:
        plans = [plan for plan in plans if plan.input_sums]
        require(all(plan.is_plain_sum for plan in plans), "its sums are not plain floats")
        require(operator.is_dense, "its steps do not lie end to end")
        parts = [plan.input_layer() for plan in plans]
        matrix, bias = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))

        room = _SHARE_OF_RAM * max(node.inputs[0].bytes, node.output.bytes)
        room -= operator.states[0].bytes // operator.whole.batch
        if is_uncached := matrix.nbytes > core.cached_bytes:
            room = max(room, _SHARE_OF_UNCACHED_WEIGHTS * matrix.nbytes)
        self._most_steps = min(operator.whole.steps, _MOST_STEPS, int(room // bias.nbytes))
        require(self._most_steps >= _LEAST_STEPS, "its sequence is too short to spare the RAM")

        source, weights = node.inputs[0], Tensor.constant("weights", matrix[:, None, None])
        self._layer = Filter(source, weights, Tensor.constant("bias", bias), source)
        self._core, self._operator, self._rows = core, operator, node.domain.height
        self._sums_bytes, self._step_cycles = bias.nbytes, sum(plan.input_cycles for plan in plans)
        self._micro = cache(self._micro_for)
        require(
            self.saved_cycles(self._rows) or is_uncached, "its GEMM is no faster than its matvec"
        )

    def saved_cycles(self, rows: int) -> float:
        """In a call of some rows. One that is too short to look ahead is better off without."""
        if (steps := self._steps_in_turns_of(rows)) < _LEAST_STEPS:
            return -1
        micro, total = self._micro(steps), min(rows, self._rows) * self._operator.steps_per_row
        product = sum(tile.repeats * micro.cycles(tile) for tile in micro.row_tiles())
        saved = max(total * self._step_cycles - math.ceil(total / steps) * product, 0)
        return saved * max(rows / self._rows, 1)

    def scratch_bytes(self, rows: int) -> int:
        if (steps := self._steps_in_turns_of(rows)) < _LEAST_STEPS:
            return 0
        return steps * self._sums_bytes + _panel_bytes(self._micro(steps))

    def prepare(self, frame: RowFrame) -> StepInput | None:
        if (steps := self._steps_within(min(frame.counts))) < _LEAST_STEPS:
            return None
        b, micro = frame.builder, self._micro(steps)
        total = frame.count * self._operator.steps_per_row
        micro.prepare(b, _panel_bytes(micro))
        sums = b.scratch("ahead", FLOAT32, (steps, micro.problem.channels))

        def step_input(x: Buffer, step: Expr) -> Buffer:
            # The last steps overlap those before, so that all products have one size.
            first = b.bind("first", step / steps * steps)
            place = step - minimum(first, total - steps)
            row = b.bind("row", steps - 1 - place if self._operator.whole.is_reversed else place)
            with b.when(step.equals(first)):
                rows = b.local("rows", x.pointer, [1])
                b.store(rows, 0, x.data.advanced(-row * x.count))
                write_row(b, micro, rows, const(0), sums.data)
            return b.view("products", sums.address((row, 0)), [micro.problem.channels])

        return step_input

    def _steps_within(self, rows: int) -> int:
        """Of each product, so that as few as possible are taken twice."""
        total = rows * self._operator.steps_per_row
        return math.ceil(total / math.ceil(total / self._most_steps))

    def _steps_in_turns_of(self, rows: int) -> int:
        """The shortest call decides, which is the last."""
        return self._steps_within(self._rows % rows or rows)

    def _micro_for(self, steps: int) -> FilterMicroKernel:
        """The steps are the pixels of one row. Its stride keeps tiles from spanning rows."""
        problem = FilterProblem(self._layer, input_width=steps, row_stride=2)
        return self._core.matmul_for(problem).for_call(TileCall(steps, FLOAT32.bytes))


def _panel_bytes(micro: FilterMicroKernel) -> int:
    return max(map(micro.scratch_bytes, micro.row_tiles()))
