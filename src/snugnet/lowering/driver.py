"""The driver: the public functions, and the only code that knows about pools."""

from collections.abc import Sequence

from snugnet import limits
from snugnet.graph.structure import Receive
from snugnet.graph.tensor import Tensor
from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.function import Function
from snugnet.ir.types import INT32, DType, Pointer
from snugnet.lowering.addresses import Addresses
from snugnet.lowering.calls import PhaseWriter, field_value
from snugnet.lowering.hooks import NO_HOOKS, LayerHooks
from snugnet.lowering.memories import Memories
from snugnet.lowering.placed import PlacedSchedule
from snugnet.lowering.state import write_reset, write_update
from snugnet.lowering.step_table import Field, Phase
from snugnet.schedule.storage import CURSOR
from snugnet.targets.kernel import Port, Role
from snugnet.targets.program import Program, PushedRows

_ONE_OF_EACH = Memories()
_POSITION, _ROWS_PUSHED = 0, 1
"""The words of the cursor: the table's record for the rows now arriving, and how many have."""


def build_program(
    schedule: PlacedSchedule, memories: Memories = _ONE_OF_EACH, hooks: LayerHooks = NO_HOOKS
) -> Program:
    limits.POOL_BYTES.check(schedule.ram_bytes, "the model's workspace would take")
    return _Driver(schedule, memories, hooks).program()


class _Driver:
    def __init__(self, schedule: PlacedSchedule, memories: Memories, hooks: LayerHooks) -> None:
        self._hooks = hooks
        self._schedule, self._graph = schedule, schedule.graph
        self._phases = schedule.phases
        self._addresses = Addresses(schedule, memories)

    def program(self) -> Program:
        graph, pushed = self._graph, None
        if graph.streams_input:
            node = self._schedule.steps[0].layer.node
            assert isinstance(node.operator, Receive)
            pushed = PushedRows(node.output.rows, node.output.row_bytes, node.operator.is_planar)
            run, inputs = self._push(), [self._next_row(node.output)]
        else:
            run, inputs = self._run(), self._accessors("input", graph.inputs)

        accessors = (self._reset(), *inputs, *self._accessors("output", graph.outputs))
        return Program(
            self._addresses.pools,
            run,
            accessors,
            graph.inputs,
            graph.outputs,
            pushed,
            graph.keeps_inputs,
            tuple(f"{x.node.origin.index} {x.node.origin.name}" for x in self._hooks.numbers),
        )

    def _run(self) -> Function:
        b = Builder()
        with b.function("run", linkage="public"):
            self._finish(b, self._phases)
        return b.result

    def _finish(self, b: Builder, phases: Sequence[Phase]) -> None:
        for phase in phases:
            self._writer(b, phase).write()
        if self._graph.state:
            b.comment("Keep the state for the next run.")
        for state in self._graph.state:
            write_update(b, state, self._addresses)
        b.give(0)

    def _accessors(self, side: str, tensors: Sequence[Tensor]) -> list[Function]:
        functions = []
        for number, tensor in enumerate(tensors):
            b, pointer = Builder(), Pointer(DType.of(tensor.dtype), readonly=side == "output")
            with b.function(f"{side}_{number}", linkage="public"):
                b.give(self._addresses.of_tensor(tensor, pointer))
            functions.append(b.result)
        return functions

    def _reset(self) -> Function:
        b = Builder()
        with b.function("reset", linkage="public"):
            for state in self._graph.state:
                write_reset(b, state, self._addresses)
            if self._graph.streams_input:
                cursor = self._cursor(b)
                b.store(cursor, _POSITION, 0)
                b.store(cursor, _ROWS_PUSHED, 0)
            elif not self._graph.state:
                b.comment("This model keeps nothing from one run to the next.")
        return b.result

    def _writer(self, b: Builder, phase: Phase) -> PhaseWriter:
        return PhaseWriter(b, phase, self._schedule.kernels, self._addresses, self._hooks)

    # A streamed input. The first phase holds a record for each block of rows that arrives.

    def _next_row(self, rows: Tensor) -> Function:
        b = Builder()
        with b.function("input_0_row", linkage="public"):
            cursor = self._cursor(b)
            (block,) = self._arrival(b, cursor, Role.OUTPUT)
            offset = block + cursor[_ROWS_PUSHED] * rows.row_bytes
            blocks = self._arrival_field(Role.OUTPUT).values
            b.give(self._addresses.of_workspace(offset, Pointer(DType.of(rows.dtype)), blocks))
        return b.result

    def _push(self) -> Function:
        b, (first, *later) = Builder(), self._phases
        with b.function("push", linkage="public"):
            cursor = self._cursor(b)
            roles = [Role.COUNT, Role.STEPS_AFTER] if len(first.layouts) > 1 else [Role.COUNT]
            rows, *steps = self._arrival(b, cursor, *roles)
            b.store(cursor, _ROWS_PUSHED, cursor[_ROWS_PUSHED] + 1)
            with b.when(cursor[_ROWS_PUSHED] < rows):
                b.give(0)

            b.comment("The block is full. Run the steps that were waiting for it.")
            b.store(cursor, _ROWS_PUSHED, 0)
            record_length = next(iter(first.layouts.values())).length
            position = b.variable("position", cursor[_POSITION] + record_length)
            if steps:
                self._writer(b, first).write_steps(position, steps[0])
            with b.when(position.value < (0 if first.table is None else first.table.data.size)):
                b.store(cursor, _POSITION, position.value)
                b.give(0)

            b.comment("That was the last row.")
            b.store(cursor, _POSITION, 0)
            self._finish(b, later)
        return b.result

    def _cursor(self, b: Builder) -> Buffer:
        pointer = self._addresses.of_workspace(
            self._schedule.workspace.offsets[CURSOR], Pointer(INT32)
        )
        return b.view("cursor", pointer, [2])

    def _arrival_field(self, role: Role) -> Field:
        return next(iter(self._phases[0].layouts.values())).fields[Port(role)]

    def _arrival(self, b: Builder, cursor: Buffer, *roles: Role) -> list[Expr]:
        """Fields of the record for the rows that are now arriving."""
        phase, fields = self._phases[0], list(map(self._arrival_field, roles))
        is_needed = any(field.fixed is None for field in fields)
        record = self._writer(b, phase).record(cursor[_POSITION]) if is_needed else None
        return [field_value(field, record) for field in fields]
