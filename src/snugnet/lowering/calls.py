"""Write the calls of one phase, with their arguments taken from its table."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import Operand, as_expr, select
from snugnet.ir.types import INT32, DType, Pointer, Type, size_of
from snugnet.lowering.addresses import Addresses
from snugnet.lowering.byte_runs import BYTES, READ_ONLY_BYTES
from snugnet.lowering.control import ControlWriter
from snugnet.lowering.hooks import NO_HOOKS, LayerHooks
from snugnet.lowering.kernels import Argument, Constant, ControlKernel, LoweredKernel
from snugnet.lowering.placed import PlacedSchedule
from snugnet.lowering.step_table import Field, Phase
from snugnet.schedule.steps import Layer
from snugnet.schedule.storage import Scratch
from snugnet.targets.kernel import Port, Role


@dataclass(frozen=True)
class PhaseWriter:
    b: Builder
    phase: Phase
    kernels: Mapping[Layer, LoweredKernel]
    addresses: Addresses
    hooks: LayerHooks = NO_HOOKS

    def write(self) -> None:
        b, phase, layers = self.b, self.phase, list(self.phase.layouts)
        if len(layers) == 1:
            b.comment(_caption(layers[0]))
            self._write_alone(layers[0])
            return

        b.comment(f"These {len(layers)} layers take turns, a few rows at a time.")
        with b.scope():
            self.write_steps(b.variable("position", 0), phase.steps)

    def write_steps(self, position: Buffer, count: Operand) -> None:
        """Run some steps from a position in the table, and move it past them."""
        b = self.b
        with b.serial("step", count):
            record = self.record(position.value)
            assert record is not None
            with b.switch(record[0].cast(INT32)):
                for number, (layer, layout) in enumerate(self.phase.layouts.items()):
                    if layer.node.inputs:
                        with b.case(number):
                            b.comment(_caption(layer))
                            self._call(layer, record)
                            b.assign(position, position.value + layout.length)

    def record(self, position: Expr) -> Buffer | None:
        table = self.phase.table
        if table is None:
            return None
        entry = DType.of(table.data.dtype)
        pointer = self.addresses.of_constant(table, Pointer(entry, True), position * entry.bytes)
        return self.b.view("record", pointer, [max(x.length for x in self.phase.layouts.values())])

    def _write_alone(self, layer: Layer) -> None:
        steps, length = self.b.serial("step", self.phase.steps), self.phase.layouts[layer].length
        if self.kernels[layer].threads > 1 and self.phase.is_one_turn:
            # One team makes all the calls, so that the rows at the edges are computed side by side.
            with self.hooks.around(self.b, layer), self._team(layer) as thread, steps as step:
                self._kernel(layer, self.record(step * length), thread)
        else:
            with steps as step:
                self._call(layer, self.record(step * length))

    def _call(self, layer: Layer, record: Buffer | None) -> None:
        with self.hooks.around(self.b, layer):
            if isinstance(layer.kernel, ControlKernel):
                self._control(layer, layer.kernel, record)
            else:
                with self._team(layer) as thread:
                    self._kernel(layer, record, thread)

    def _team(self, layer: Layer) -> AbstractContextManager[Expr]:
        threads = self.kernels[layer].threads
        if threads == 1:
            return nullcontext(as_expr(0))
        return self.b.parallel("thread", threads, annotations={"threads": threads})

    def _kernel(self, layer: Layer, record: Buffer | None, thread: Expr) -> None:
        kernel = self.kernels[layer]

        def value(argument: Argument, type: Type) -> Expr:
            if argument == Port(Role.THREAD):
                return thread
            shared = self._argument(layer, argument, type, record)
            if isinstance(argument, Scratch) and kernel.threads > 1:
                assert isinstance(type, Pointer)
                return shared.advanced(
                    thread * (argument.bytes // kernel.threads // size_of(type.element))
                )
            return shared

        pairs = zip(kernel.function.parameters, kernel.arguments, strict=True)
        self.b.call(kernel.function, *(value(argument, var.type) for var, argument in pairs))

    def _control(self, layer: Layer, kernel: ControlKernel, record: Buffer | None) -> None:
        b, node = self.b, layer.node

        def view(name: str, argument: Argument, type: Type, size: int) -> Buffer:
            return b.view(name, self._argument(layer, argument, type, record), [size])

        results = view("results", Port(Role.OUTPUT), BYTES, node.output.bytes)
        inputs = [
            view("operand", Port(Role.WHOLE, operand), READ_ONLY_BYTES, tensor.bytes)
            for operand, tensor in enumerate(node.inputs)
        ]
        size = kernel.workspace.bytes
        workspace = view("workspace", kernel.workspace, BYTES, size) if size else None

        def run(inner: PlacedSchedule, borrowed: Sequence[Buffer]) -> list[Expr]:
            addresses = self.addresses.within(inner, workspace, borrowed)
            for phase in inner.phases:
                PhaseWriter(b, phase, inner.kernels, addresses).write()
            return [addresses.of_tensor(t, READ_ONLY_BYTES) for t in inner.graph.outputs]

        ControlWriter(b, kernel.schedules, inputs, results, run).write(node.operator)

    def _argument(
        self, layer: Layer, argument: Argument, type: Type, record: Buffer | None
    ) -> Expr:
        if isinstance(argument, Constant):
            return self.addresses.of_constant(argument, type)

        field = self.phase.layouts[layer].fields[argument]
        if isinstance(argument, Scratch) or argument.role is Role.OUTPUT:
            return self.addresses.of_workspace(field_value(field, record), type, field.values)
        if not isinstance(type, Pointer):
            return field_value(field, record)
        if not isinstance(type.element, Pointer):
            return self._row(layer, argument.operand, field, record, type)

        access = layer.node.row_access(argument.operand)
        assert access is not None
        rows = self.b.local("rows", type.element, [access.window.size])
        with self.b.serial("tap", access.window.size) as tap:
            self.b.store(
                rows, tap, self._row(layer, argument.operand, field, record, type.element, tap)
            )
        return rows.data

    def _row(
        self,
        layer: Layer,
        operand: int,
        field: Field,
        record: Buffer | None,
        type: Type,
        tap: Operand = 0,
    ) -> Expr:
        b = self.b
        if not field.values:
            return self.addresses.of_padding(layer.node, operand, type)
        if field.is_split:
            assert record is not None and field.tap_pitch is not None
            first, split, second = (record[field.position + at].cast(INT32) for at in range(3))
            start = b.bind("start", select(tap < split, first, second))
            offset = (
                start + b.bind("distance", select(tap < split, tap, tap - split)) * field.tap_pitch
            )
        else:
            start = offset = b.bind("offset", field_value(field, record, tap))

        row = self.addresses.of_rows(layer.node.inputs[operand], offset, type, field.values)
        if not field.has_padding:
            return row
        padding = self.addresses.of_padding(layer.node, operand, type)
        return select(start.equals(self.phase.padding_mark), padding, row)


def field_value(field: Field, record: Buffer | None, tap: Operand = 0) -> Expr:
    if field.fixed is not None:
        return as_expr(tap * (field.tap_pitch or 0) + field.fixed)
    assert record is not None
    if field.tap_pitch is None:
        return record[tap + field.position].cast(INT32)
    return record[field.position].cast(INT32) + tap * field.tap_pitch


def _caption(layer: Layer) -> str:
    origin = layer.node.origin
    return f"Operator {origin.index}{origin.within and f' of {origin.within}'}, {origin.name}"
