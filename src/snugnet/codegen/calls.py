"""Write the calls of one phase, with their arguments taken from its table."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from snugnet.codegen.addresses import Addresses
from snugnet.codegen.byte_runs import BYTES, READ_ONLY_BYTES
from snugnet.codegen.c.identifiers import Namespace
from snugnet.codegen.columns import ColumnReader, Reading
from snugnet.codegen.control import ControlWriter
from snugnet.codegen.hooks import NO_HOOKS, LayerHooks
from snugnet.codegen.names import MODEL, Name
from snugnet.codegen.other_core import SHARE
from snugnet.graph.graph import Node
from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import Operand, as_expr, select
from snugnet.ir.types import Pointer, Type, size_of
from snugnet.kernels.kernel import Port, Role, Team, input_port
from snugnet.schedule.layer_functions import Argument, Constant, LoweredKernel, Scratch
from snugnet.schedule.placed import ControlKernel, PlacedSchedule
from snugnet.schedule.step_table import Field, Phase
from snugnet.schedule.steps import Layer


def layer_names(schedule: PlacedSchedule) -> dict[Layer, Name]:
    """`op3` for operator 3, and `op3_2` if it became a second layer."""
    names, taken = {}, Namespace()
    for number, each in enumerate(schedule.with_subgraphs()):
        for layer, kernel in each.kernels.items():
            origin = layer.node.origin
            stem, heading = f"op{origin.index}", str(origin)
            if origin.index < 0:
                stem, heading = layer.node.operator.name, f"for the {origin.name}"
            stem = taken.claim(f"sub{number}_{stem}" if number else stem)
            names[layer] = Name(stem, f"{heading[0].upper()}{heading[1:]}: {kernel.function.name}")
    return names


class _LayerCall(NamedTuple):
    """One of a layer's calls, and the table that holds its arguments."""

    number: Expr
    columns: ColumnReader


@dataclass(frozen=True)
class PhaseWriter:
    b: Builder
    phase: Phase
    kernels: Mapping[Layer, LoweredKernel]
    addresses: Addresses
    names: Mapping[Layer, Name]
    hooks: LayerHooks = NO_HOOKS

    def write(self) -> None:
        b, phase, layers = self.b, self.phase, list(self.phase.fields)
        if len(layers) == 1:
            b.comment(self.names[layers[0]].heading)
            self._write_alone(layers[0])
            return

        b.comment(f"These {len(layers)} layers take turns, a few rows at a time.")
        self.write_steps(0, phase.steps)

    def write_steps(self, start: Operand, stop: Operand) -> None:
        b = self.b
        with b.serial("step", stop, start=start) as step:
            number, call = self._layer_and_call(step)
            with b.switch(number):
                for case, layer in enumerate(self.phase.fields):
                    if layer.node.inputs:
                        with b.case(case):
                            b.comment(self.names[layer].heading)
                            self._call(layer, call)

    def value(self, layer: Layer, port: Port, call: Expr, columns: ColumnReader) -> Expr:
        """An offset or a count of one of the layer's calls."""
        meaning = port.role.name.lower()
        return self._reader(layer, port, meaning, _LayerCall(call, columns)).first().value

    def open_table(self) -> ColumnReader:
        return ColumnReader(self.b, self.phase, self.addresses, self._table_name)

    @property
    def _table_name(self) -> Name:
        return self.names[next(iter(self.phase.fields))].then("step_table")

    def _layer_and_call(self, step: Expr) -> tuple[Expr, _LayerCall]:
        b, order, columns, name = self.b, self.phase.order, self.open_table(), self._table_name
        assert order is not None
        if order.layers.loops:
            b.comment("The layers' order has a loop, of which the table keeps the first trip.")
        index, trips = columns.unwound(order.layers, MODEL.then("order"), step)
        index = b.bind("index", index)
        number = b.bind("layer", columns.stored(order.layers, name.then("layer"), index).value)

        call = columns.stored(order.calls, name.then("call"), index).value
        for trip, per_trip in zip(trips, order.calls_per_trip, strict=True):
            call += trip * columns.stored(per_trip, name.then("calls_per_trip"), number).value
        return number, _LayerCall(b.bind("call", call), columns)

    def _reader(
        self, layer: Layer, argument: Port | Scratch, meaning: str, call: _LayerCall
    ) -> "_FieldReader":
        field = self.phase.fields[layer][argument]
        name = self.names[layer].then(meaning)
        return _FieldReader(call.columns, argument, field, name, call.number)

    def _write_alone(self, layer: Layer) -> None:
        calls = self.b.serial("call", self.phase.steps)
        if self.kernels[layer].sharing.team and self.phase.is_one_turn:
            # One team makes all the calls, so that the rows at the edges are computed side by side.
            with self.hooks.around(self.b, layer), self._team(layer) as thread, calls as call:
                self._kernel(layer, _LayerCall(call, self.open_table()), thread)
        else:
            with calls as call:
                self._call(layer, _LayerCall(call, self.open_table()))

    def _call(self, layer: Layer, call: _LayerCall) -> None:
        with self.hooks.around(self.b, layer):
            if isinstance(layer.kernel, ControlKernel):
                self._control(layer, layer.kernel, call)
            else:
                with self._team(layer) as thread:
                    self._kernel(layer, call, thread)

    @contextmanager
    def _team(self, layer: Layer) -> Iterator[Expr]:
        b, sharing = self.b, self.kernels[layer].sharing
        if sharing.team is None:
            yield as_expr(0)
            return

        notes: dict[str, int | str] = {"threads": sharing.threads}
        if sharing.team is Team.HOOKS:
            notes[SHARE] = self.names[layer].then("share").stem
        with (
            b.parallel("thread", sharing.threads, annotations=notes) as thread,
            self.hooks.around_share(b, layer, thread),
        ):
            yield thread

    def _kernel(self, layer: Layer, call: _LayerCall, thread: Expr) -> None:
        kernel = self.kernels[layer]
        copies = kernel.sharing.scratch_copies

        def value(argument: Argument, name: str, type: Type) -> Expr:
            if argument == Port(Role.THREAD):
                return thread
            shared = self._argument(layer, argument, name, type, call)
            if isinstance(argument, Scratch) and copies > 1:
                assert isinstance(type, Pointer)
                return shared.advanced(thread * (argument.bytes // copies // size_of(type.element)))
            return shared

        pairs = zip(kernel.function.parameters, kernel.arguments, strict=True)
        self.b.call(kernel.function, *(value(given, var.name, var.type) for var, given in pairs))

    def _control(self, layer: Layer, kernel: ControlKernel, call: _LayerCall) -> None:
        b, node = self.b, layer.node

        def view(name: str, argument: Argument, type: Type, size: int) -> Buffer:
            return b.view(name, self._argument(layer, argument, name, type, call), [size])

        results = view("results", Port(Role.OUTPUT), BYTES, node.output.bytes)
        inputs = [
            view(f"input_{operand}", input_port(node, operand), READ_ONLY_BYTES, tensor.bytes)
            for operand, tensor in enumerate(node.inputs)
        ]
        carried = [
            view(f"carried_{number}", Port(Role.CARRIED, number), BYTES, tensor.bytes)
            for number, tensor in enumerate(node.carried)
        ]
        first_row, rows = (self.value(layer, Port(x), *call) for x in (Role.FIRST_ROW, Role.COUNT))
        size = kernel.workspace.bytes
        workspace = view("workspace", kernel.workspace, BYTES, size) if size else None

        def run(inner: PlacedSchedule, borrowed: Sequence[Buffer]) -> list[Expr]:
            addresses = self.addresses.within(inner, workspace, borrowed)
            with self.hooks.around_subgraph(b, layer, inner):
                for phase in inner.phases:
                    PhaseWriter(b, phase, inner.kernels, addresses, self.names, self.hooks).write()
            name = self.names[layer].then("subgraph_output")
            return [
                addresses.of_tensor(tensor, name.then(str(number)), READ_ONLY_BYTES)
                for number, tensor in enumerate(inner.graph.outputs)
            ]

        ControlWriter(b, kernel.schedules, inputs, results, carried, first_row, rows, run).write(
            node
        )

    def _argument(
        self, layer: Layer, argument: Argument, meaning: str, type: Type, call: _LayerCall
    ) -> Expr:
        if isinstance(argument, Constant):
            return self.addresses.of_constant(argument, self.names[layer].then(meaning), type)

        reader = self._reader(layer, argument, meaning.removesuffix("_rows"), call)
        if isinstance(argument, Scratch) or argument.role in (Role.OUTPUT, Role.CARRIED):
            offset = self.b.bind(reader.name.stem, reader.first().value)
            return self.addresses.of_workspace(offset, type, reader.field.values)
        if not isinstance(type, Pointer):
            return reader.first().value

        node, operand = layer.node, argument.operand
        row_at = self._rows(node, operand, reader)
        if not isinstance(type.element, Pointer):
            return row_at(0, type)

        access = node.row_access(operand)
        assert access is not None
        rows = self.b.local("rows", type.element, [access.window.size])
        with self.b.serial("tap", access.window.size) as tap:
            self.b.store(rows, tap, row_at(tap, type.element))
        return rows.data

    def _rows(
        self, node: Node, operand: int, reader: "_FieldReader"
    ) -> Callable[[Operand, Type], Expr]:
        """From a tap to a pointer to its row."""
        name, among, addresses = reader.name, reader.field.values, self.addresses
        if not among:
            return lambda tap, type: addresses.of_padding(node, operand, name, type)
        at_tap = reader.window()

        def row_at(tap: Operand, type: Type) -> Expr:
            offset, is_padding = at_tap(tap)
            row = addresses.of_rows(node.inputs[operand], name, offset, type, among)
            if is_padding is None:
                return row
            return select(is_padding, addresses.of_padding(node, operand, name, type), row)

        return row_at


@dataclass(frozen=True)
class _FieldReader:
    """Finds one argument of a call: in the table, unless every call has the same."""

    columns: ColumnReader
    argument: Port | Scratch
    field: Field
    name: Name
    call: Expr

    def first(self) -> Reading:
        """The number, or the offset of the first of some evenly spaced rows."""
        if self.field.fixed is not None:
            return Reading(self._fixed(self.field.fixed))
        return self.columns.read(self.field.column, self.name, self.call)

    def window(self) -> Callable[[Operand], Reading]:
        """Read what all taps share. The function gives a tap's row."""
        b, field, name, read = self.columns.b, self.field, self.name, self.columns.read
        if field.starts is not None:
            start = b.bind("start", read(field.starts, name.then("start"), self.call).value)
            return lambda tap: read(field.column, name, start + tap).bound(b, name)

        pitch = field.tap_pitch and name.then("pitch").number(field.tap_pitch, "from tap to tap")
        if field.split is None:
            first = self.first().bound(b, name)
            return lambda tap: Reading(tap * pitch + first.value, first.is_padding)

        split = b.bind("split", read(field.split[0], name.then("split"), self.call).value)
        before = b.bind("before_split", self.first().marked)
        after = b.bind("after_split", read(field.split[1], name.then("second"), self.call).marked)

        def at_tap(tap: Operand) -> Reading:
            start = b.bind("start", select(tap < split, before, after))
            distance = b.bind("distance", select(tap < split, tap, tap - split))
            return Reading(start + distance * pitch, start < 0 if field.has_padding else None)

        return at_tap

    def _fixed(self, value: int) -> Expr:
        if isinstance(self.argument, Scratch):
            return self.name.offset(value, self.argument.bytes)
        is_offset = self.argument.role in (Role.OUTPUT, Role.ROWS, Role.WHOLE, Role.CARRIED)
        return self.name.offset(value) if is_offset else self.name.number(value)
