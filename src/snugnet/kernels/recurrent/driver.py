"""The driver of recurrent cells. It poses their products to a core's matvec and matmul."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from snugnet.graph.graph import Node
from snugnet.ir import Buffer, Expr
from snugnet.kernels.copying import copy_run
from snugnet.kernels.kernel import RowFrame, RowKernel, require
from snugnet.kernels.recurrent.ahead import InputsAhead, StepInput
from snugnet.kernels.recurrent.narrow import NarrowSweep, plan_sweep
from snugnet.kernels.recurrent.sweep import Core, TiledSweep
from snugnet.kernels.recurrent.unit_vectors import LanesFor, vector_runs
from snugnet.ops.recurrent.rows import RecurrentRows, Rows
from snugnet.ops.recurrent.scope import CellScope, Sweep

_LEAST_CALLED_COPY = 8


def recurrent_kernel(core: Core, node: Node, *, looks_ahead: bool) -> RowKernel | None:
    """One that `looks_ahead` multiplies the inputs of several steps at once, into scratch."""
    operator = node.operator
    if not isinstance(operator, RecurrentRows):
        return None
    cell, operands = operator.whole.cell, operator.whole.operands
    layers = [layer for sweep in cell.sweeps() for each in sweep for layer in each.layers]
    require(not any(layer.operands for layer in layers), "its weights are not constant")

    lanes_for = core.lanes_for if cell.takes_vectors() else None
    plans = {sweep: plan_sweep(sweep, core, lanes_for) for sweep in cell.sweeps()}
    tiled = [plan for plan in plans.values() if isinstance(plan, TiledSweep)]
    require(len(tiled) == len(plans) or not looks_ahead, "its weights are codes")
    ahead = InputsAhead(core, node, operator, tiled) if looks_ahead else None

    def write(frame: RowFrame) -> None:
        b, inputs = frame.builder, frame.inputs
        step_input = ahead.prepare(frame) if ahead else None
        scope = _TiledScope(b, lambda t: inputs[operands.index(t)], plans, lanes_for, step_input)
        rows = Rows(frame.first_row, frame.count, inputs[0].data, frame.output.data)
        operator.write(scope, node, rows, frame.carried)

    steps = operator.steps_per_row * operator.items_per_row
    per_row = steps * sum(plan.cycles for plan in plans.values())
    scratch_bytes = sum(plan.scratch_bytes for plan in plans.values())
    return RowKernel(
        next(iter(plans.values())).name + "-ahead" * looks_ahead,
        write,
        cycles=lambda rows: rows * per_row - (ahead.saved_cycles(rows) if ahead else 0),
        scratch_bytes=lambda rows: ahead.scratch_bytes(rows) if ahead else scratch_bytes,
        passes=lambda rows: rows * steps,
        may_overtake=not looks_ahead,
    )


@dataclass(frozen=True)
class _TiledScope(CellScope):
    plans: Mapping[Sweep, TiledSweep | NarrowSweep]
    lanes_for: LanesFor | None
    ahead: StepInput | None

    def each(self, units: int) -> Iterator[Expr]:
        for run in vector_runs(units, self.lanes_for):
            with self.builder.serial(run.counter, run.vectors) as vector:
                yield run.units(vector)

    def copy(self, to: Buffer, source: Buffer) -> None:
        if self.lanes_for or to.count < _LEAST_CALLED_COPY:
            super().copy(to, source)
        else:
            copy_run(self.builder, to.count, to.data, source.data)

    def step_input(self, x: Buffer, step: Expr) -> Buffer:
        return x if self.ahead is None else self.ahead(x, step)

    def sums(self, sweep: Sweep, x: Buffer, hidden: Buffer) -> Iterator[tuple[Expr, list[Expr]]]:
        b, plan = self.builder, self.plans[sweep]
        if self.ahead is None or isinstance(plan, NarrowSweep) or not plan.input_sums:
            return plan.write(b, (x, hidden))
        earlier = list(self.plans.values())[: list(self.plans).index(sweep)]
        first = sum(each.input_sums for each in earlier if isinstance(each, TiledSweep))
        own = b.view("own", x.address(first), [plan.input_sums])
        return plan.write(b, (own, hidden), is_multiplied=True)
