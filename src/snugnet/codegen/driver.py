"""The driver: the public functions, and the only code that knows about pools."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from snugnet.codegen.addresses import Addresses
from snugnet.codegen.calls import PhaseWriter, layer_names
from snugnet.codegen.columns import ColumnReader
from snugnet.codegen.cycles import ModelledCycles
from snugnet.codegen.hooks import NO_HOOKS, LayerHooks
from snugnet.codegen.names import MODEL, NamedNumber
from snugnet.codegen.other_core import outline_shares
from snugnet.codegen.program import Program, PushedRows, RunError, Stepping
from snugnet.codegen.state import write_reset, write_update
from snugnet.codegen.stepping.mark import PAUSED
from snugnet.codegen.stepping.step import StepWriter
from snugnet.graph.structure import Receive
from snugnet.graph.tensor import Tensor
from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import Operand
from snugnet.ir.function import Function
from snugnet.ir.types import INT32, UINT32, DType, Pointer
from snugnet.kernels.kernel import Port, Role
from snugnet.schedule.layer_functions import DriverKernel
from snugnet.schedule.memories import ONE_OF_EACH, Memories
from snugnet.schedule.placed import PlacedSchedule
from snugnet.schedule.step_table import Phase
from snugnet.schedule.steps import Layer
from snugnet.schedule.workspace import CURSOR
from snugnet.support import limits
from snugnet.targets.registry import GENERIC
from snugnet.targets.target import Target

_BLOCK = MODEL.then("cursor_block").number(0)
_ROWS_PUSHED = MODEL.then("cursor_rows_pushed").number(1)
"""The words of the cursor: which block of rows is now arriving, and how many of its rows have."""


class _Arrival(NamedTuple):
    """The block that the cursor is in, and how many of its rows have come."""

    block: Expr
    pushed: Expr
    rows: Expr
    columns: ColumnReader


def build_program(
    schedule: PlacedSchedule,
    memories: Memories = ONE_OF_EACH,
    hooks: LayerHooks = NO_HOOKS,
    code_bytes: int = 0,
    target: Target = GENERIC,
    *,
    steps: bool = False,
) -> Program:
    """The constants leave `code_bytes` free in the pool that holds the code, if they can.

    With `steps` it can run in those too, whose length depends on the `target`.
    """
    limits.POOL_BYTES.check(schedule.ram_bytes, "the model's workspace would take")
    driver = _Driver(schedule, Addresses(schedule, memories, code_bytes), hooks, target)
    return replace(driver.program(), stepping=driver.stepping() if steps else None)


class _Driver:
    def __init__(
        self, schedule: PlacedSchedule, addresses: Addresses, hooks: LayerHooks, target: Target
    ) -> None:
        self._hooks, self._target = hooks, target
        self._schedule, self._graph = schedule, schedule.graph
        self._phases = schedule.phases
        self._addresses, self._names = addresses, layer_names(schedule)
        self._cycles = ModelledCycles(schedule, target.platform)
        self._steps = StepWriter(schedule, addresses, self._cycles)

    def program(self) -> Program:
        graph, pushed, first_row = self._graph, None, None
        if graph.streams_input:
            node = self._receiver.node
            assert isinstance(node.operator, Receive)
            pushed = PushedRows(node.output.rows, node.output.row_bytes, node.operator.is_planar)
            first_row = self._addresses.place_of(self._first_row_offset().value)
            run, inputs = self._push(), [self._next_row(node.output)]
        else:
            run, inputs = self._run(), self._accessors("input", graph.inputs)

        accessors = (self._reset(), *inputs, *self._accessors("output", graph.outputs))
        static = [pool.buffer.data for pool in self._addresses.pools if not pool.is_callers]
        return Program(
            self._addresses.pools,
            outline_shares(run, static),
            accessors,
            graph.inputs,
            graph.outputs,
            self._cycles,
            pushed,
            graph.keeps_inputs,
            self._hooks.names,
            first_row,
            tuple(
                (layer.node.origin, each.kernels[layer].function)
                for each in self._schedule.with_subgraphs()
                for layer in each.layers
                if not isinstance(layer.kernel, DriverKernel)
            ),
        )

    def stepping(self) -> Stepping:
        is_pushed = self._graph.streams_input
        write_run = partial(self._push, in_steps=True) if is_pushed else self._run
        stepping = self._steps.stepping(write_run, self._hooks, self._target)
        return replace(stepping, is_last_row=self._is_last_row()) if is_pushed else stepping

    def _run(self) -> Function:
        b = Builder()
        with b.function("run", linkage="public"):
            self._finish(b, self._phases)
            b.give(0)
        return b.result

    def _finish(self, b: Builder, phases: Sequence[Phase]) -> None:
        for phase in phases:
            self._writer(b, phase).write()
        if self._graph.state:
            b.comment("Keep the state for the next run.")
        write_update(b, self._graph.state, self._addresses)

    def _accessors(self, side: str, tensors: Sequence[Tensor]) -> list[Function]:
        functions = []
        for number, tensor in enumerate(tensors):
            b, pointer = Builder(), Pointer(DType.of(tensor.dtype), readonly=side == "output")
            with b.function(f"{side}_{number}", linkage="public"):
                b.give(self._addresses.of_tensor(tensor, MODEL.then(f"{side}_{number}"), pointer))
            functions.append(b.result)
        return functions

    def _reset(self) -> Function:
        b = Builder()
        with b.function("reset", linkage="public"):
            write_reset(b, self._graph.state, self._addresses)
            if self._graph.streams_input:
                cursor = self._cursor(b)
                b.store(cursor, _BLOCK, 0)
                b.store(cursor, _ROWS_PUSHED, 0)
            elif not self._graph.state:
                b.comment("This model keeps nothing from one run to the next.")
            if not self._graph.streams_input and self._steps.mark is not None:
                self._steps.mark.write_removal(b, self._addresses)
        return b.result

    def _writer(self, b: Builder, phase: Phase) -> PhaseWriter:
        kernels = self._schedule.kernels
        return PhaseWriter(b, phase, kernels, self._addresses, self._names, self._hooks)

    # A streamed input. The first phase holds a step for each block of rows that arrives.

    def _next_row(self, rows: Tensor) -> Function:
        b, pointer = Builder(), Pointer(DType.of(rows.dtype))
        with b.function("input_0_row", linkage="public"):
            first_row = self._addresses.of_workspace(self._first_row_offset(), pointer)
            arrival = self._arrival(b, self._cursor(b), give_if_lost=first_row)
            block = self._arrival_value(Role.OUTPUT, arrival.block, arrival.columns)
            among = self._phases[0].fields[self._receiver][Port(Role.OUTPUT)].values
            offset = b.bind("offset", block + arrival.pushed * rows.row_bytes)
            b.give(self._addresses.of_workspace(offset, pointer, among))
        return b.result

    def _is_last_row(self) -> Function:
        b = Builder()
        with b.function("input_0_is_last_row", linkage="public"):
            block, pushed, rows, _ = self._arrival(b, self._cursor(b), give_if_lost=0)
            b.give((block.equals(self._blocks - 1) & (pushed + 1).equals(rows)).cast(INT32))
        return b.result

    def _push(self, *, in_steps: bool = False) -> Function:
        """While it computes `in_steps`, the cursor is marked, so that another push fails."""
        b, (first, *later) = Builder(), self._phases
        with b.function("push", linkage="public"):
            cursor = self._cursor(b)
            arrival = self._arrival(b, cursor, give_if_lost=RunError.NOT_RESET.named)
            with b.when(arrival.pushed + 1 < arrival.rows):
                b.store(cursor, _ROWS_PUSHED, arrival.pushed + 1)
                b.give(0)

            b.comment("The block is full. Run the steps that were waiting for it.")
            b.store(cursor, _ROWS_PUSHED, 0)
            if in_steps:
                b.store(cursor, _BLOCK, PAUSED)
            if first.arrivals is not None:
                step = arrival.columns.read(first.arrivals, MODEL.then("arrival"), arrival.block)
                after = b.bind("after", step.value + 1)
                steps = self._arrival_value(Role.STEPS_AFTER, arrival.block, arrival.columns)
                self._writer(b, first).write_steps(after, b.bind("stop", after + steps))
            with b.when(arrival.block + 1 < self._blocks):
                b.store(cursor, _BLOCK, arrival.block + 1)
                b.give(0)

            b.comment("That was the last row.")
            if not in_steps:
                b.store(cursor, _BLOCK, 0)
            self._finish(b, later)
            if in_steps:
                b.store(cursor, _BLOCK, 0)
            b.give(0)
        return b.result

    def _cursor(self, b: Builder) -> Buffer:
        offset = MODEL.then("cursor").offset(self._schedule.workspace.offsets[CURSOR], CURSOR.bytes)
        return b.view("cursor", self._addresses.of_workspace(offset, Pointer(INT32)), [2])

    def _arrival(self, b: Builder, cursor: Buffer, give_if_lost: Operand) -> _Arrival:
        """The cursor holds counts and no pointer, so range checks catch all harmful garbage."""
        b.comment("Before the first reset, the cursor may hold anything.")
        block, pushed = b.bind("block", cursor[_BLOCK]), b.bind("pushed", cursor[_ROWS_PUSHED])
        with b.when(block.cast(UINT32) >= self._blocks):
            b.give(give_if_lost)

        columns = self._writer(b, self._phases[0]).open_table()
        rows = b.bind("rows", self._arrival_value(Role.COUNT, block, columns))
        with b.when(pushed.cast(UINT32) >= rows.cast(UINT32)):
            b.give(give_if_lost)
        return _Arrival(block, pushed, rows, columns)

    @property
    def _blocks(self) -> int:
        return self._phases[0].blocks

    @property
    def _receiver(self) -> Layer:
        return self._schedule.steps[0].layer

    def _arrival_value(self, role: Role, block: Expr, columns: ColumnReader) -> Expr:
        writer = self._writer(columns.b, self._phases[0])
        return writer.value(self._receiver, Port(role), block, columns)

    def _first_row_offset(self) -> NamedNumber:
        offset = self._schedule.workspace.row_offset(self._receiver.node.output, 0)
        return MODEL.then("input_0_first_row").offset(offset)
