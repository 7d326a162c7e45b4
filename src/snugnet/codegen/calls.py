"""Write the calls of one phase, with their arguments taken from its table."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from snugnet.codegen.addresses import Addresses
from snugnet.codegen.byte_runs import BYTES, READ_ONLY_BYTES
from snugnet.codegen.c.identifiers import Namespace
from snugnet.codegen.control import ControlWriter
from snugnet.codegen.hooks import NO_HOOKS, LayerHooks
from snugnet.codegen.names import MODEL, Name
from snugnet.codegen.other_core import SHARE
from snugnet.graph.graph import Node
from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import Operand, as_expr, select
from snugnet.ir.types import INT32, DType, Pointer, Type, size_of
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


@dataclass(frozen=True)
class PhaseWriter:
    b: Builder
    phase: Phase
    kernels: Mapping[Layer, LoweredKernel]
    addresses: Addresses
    names: Mapping[Layer, Name]
    hooks: LayerHooks = NO_HOOKS

    def write(self) -> None:
        b, phase, layers = self.b, self.phase, list(self.phase.layouts)
        if len(layers) == 1:
            b.comment(self.names[layers[0]].heading)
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
            with b.switch(record[MODEL.then("layer").field(0)].cast(INT32)):
                for number, layer in enumerate(self.phase.layouts):
                    if layer.node.inputs:
                        with b.case(number):
                            b.comment(self.names[layer].heading)
                            self._call(layer, record)
                            b.assign(position, position.value + self.record_length(layer))

    def record(self, position: Expr) -> Buffer | None:
        table = self.phase.table
        if table is None:
            return None
        entry, layouts = DType.of(table.data.dtype), self.phase.layouts
        name = self.names[next(iter(layouts))].then("step_table")
        start = self.addresses.of_constant(
            table, name, Pointer(entry, True), position * entry.bytes
        )
        return self.b.view("record", start, [max(layout.length for layout in layouts.values())])

    def record_length(self, layer: Layer) -> Expr:
        return self.names[layer].then("record_length").number(self.phase.layouts[layer].length)

    def value(self, layer: Layer, port: Port, record: Buffer | None) -> Expr:
        """An offset or a count of the current step."""
        return self._reader(layer, port, port.role.name.lower(), record).value()

    def _reader(
        self, layer: Layer, argument: Port | Scratch, meaning: str, record: Buffer | None
    ) -> "_FieldReader":
        field = self.phase.layouts[layer].fields[argument]
        return _FieldReader(argument, field, self.names[layer].then(meaning), record)

    def _write_alone(self, layer: Layer) -> None:
        steps, length = self.b.serial("step", self.phase.steps), self.record_length(layer)
        if self.kernels[layer].sharing.team and self.phase.is_one_turn:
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

    def _kernel(self, layer: Layer, record: Buffer | None, thread: Expr) -> None:
        kernel = self.kernels[layer]
        copies = kernel.sharing.scratch_copies

        def value(argument: Argument, name: str, type: Type) -> Expr:
            if argument == Port(Role.THREAD):
                return thread
            shared = self._argument(layer, argument, name, type, record)
            if isinstance(argument, Scratch) and copies > 1:
                assert isinstance(type, Pointer)
                return shared.advanced(thread * (argument.bytes // copies // size_of(type.element)))
            return shared

        pairs = zip(kernel.function.parameters, kernel.arguments, strict=True)
        self.b.call(kernel.function, *(value(given, var.name, var.type) for var, given in pairs))

    def _control(self, layer: Layer, kernel: ControlKernel, record: Buffer | None) -> None:
        b, node = self.b, layer.node

        def view(name: str, argument: Argument, type: Type, size: int) -> Buffer:
            return b.view(name, self._argument(layer, argument, name, type, record), [size])

        results = view("results", Port(Role.OUTPUT), BYTES, node.output.bytes)
        inputs = [
            view(f"input_{operand}", input_port(node, operand), READ_ONLY_BYTES, tensor.bytes)
            for operand, tensor in enumerate(node.inputs)
        ]
        carried = [
            view(f"carried_{number}", Port(Role.CARRIED, number), BYTES, tensor.bytes)
            for number, tensor in enumerate(node.carried)
        ]
        first_row, rows = (self.value(layer, Port(x), record) for x in (Role.FIRST_ROW, Role.COUNT))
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
        self, layer: Layer, argument: Argument, meaning: str, type: Type, record: Buffer | None
    ) -> Expr:
        if isinstance(argument, Constant):
            return self.addresses.of_constant(argument, self.names[layer].then(meaning), type)

        reader = self._reader(layer, argument, meaning.removesuffix("_rows"), record)
        if isinstance(argument, Scratch) or argument.role in (Role.OUTPUT, Role.CARRIED):
            return self.addresses.of_workspace(reader.value(), type, reader.field.values)
        if not isinstance(type, Pointer):
            return reader.value()
        if not isinstance(type.element, Pointer):
            return self._row(layer.node, argument.operand, reader, type)

        access = layer.node.row_access(argument.operand)
        assert access is not None
        rows = self.b.local("rows", type.element, [access.window.size])
        with self.b.serial("tap", access.window.size) as tap:
            row = self._row(layer.node, argument.operand, reader, type.element, tap)
            self.b.store(rows, tap, row)
        return rows.data

    def _row(
        self, node: Node, operand: int, reader: "_FieldReader", type: Type, tap: Operand = 0
    ) -> Expr:
        b, field, name = self.b, reader.field, reader.name
        if not field.values:
            return self.addresses.of_padding(node, operand, name, type)
        if field.is_split:
            first, split, second = map(reader.entry, ("first", "split", "second"), range(3))
            start = b.bind("start", select(tap < split, first, second))
            distance = b.bind("distance", select(tap < split, tap, tap - split))
            offset = start + distance * reader.pitch
        else:
            start = offset = b.bind("offset", reader.value(tap))

        row = self.addresses.of_rows(node.inputs[operand], name, offset, type, field.values)
        if not field.has_padding:
            return row
        mark = self.phase.padding_mark
        named_mark = MODEL.then("padding_mark").number(mark, "a record's offset for a padding row")
        padding = self.addresses.of_padding(node, operand, name, type)
        return select(start.equals(named_mark), padding, row)


@dataclass(frozen=True)
class _FieldReader:
    """Finds one argument of the current step: in its record, unless every step has the same."""

    argument: Port | Scratch
    field: Field
    name: Name
    record: Buffer | None

    @property
    def pitch(self) -> Operand:
        pitch = self.field.tap_pitch
        return self.name.then("pitch").number(pitch, "bytes from tap to tap") if pitch else 0

    def value(self, tap: Operand = 0) -> Expr:
        if self.field.fixed is not None:
            return tap * self.pitch + self._fixed(self.field.fixed)
        if self.field.tap_pitch is None:
            return self.entry(further=tap)
        return self.entry() + tap * self.pitch

    def entry(self, part: str = "", index: int = 0, further: Operand = 0) -> Expr:
        assert self.record is not None
        name = self.name.then(part) if part else self.name
        return self.record[further + name.field(self.field.position + index)].cast(INT32)

    def _fixed(self, value: int) -> Expr:
        if isinstance(self.argument, Scratch):
            return self.name.offset(value, self.argument.bytes)
        is_offset = self.argument.role in (Role.OUTPUT, Role.ROWS, Role.WHOLE, Role.CARRIED)
        return self.name.offset(value) if is_offset else self.name.number(value)
