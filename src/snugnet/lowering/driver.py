"""The driver: the public functions, and the only code that knows about pools."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from snugnet.graph.graph import Graph
from snugnet.graph.tensor import Tensor
from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import Operand, as_expr, select
from snugnet.ir.function import Function
from snugnet.ir.types import INT32, DType, Pointer, Type
from snugnet.lowering.addresses import Addresses
from snugnet.lowering.kernels import Argument, Constant, LoweredKernel
from snugnet.lowering.step_table import Field, Phase, build_phases
from snugnet.schedule.steps import Layer, Step
from snugnet.schedule.storage import Scratch, Workspace
from snugnet.targets.kernel import Role
from snugnet.targets.program import Program


def build_program(
    graph: Graph,
    steps: Sequence[Step],
    kernels: Mapping[Layer, LoweredKernel],
    workspace: Workspace,
) -> Program:
    phases = build_phases(steps, kernels, workspace)
    addresses = Addresses(graph, kernels, phases, workspace)

    b = Builder()
    with b.function("run", linkage="public"):
        for phase in phases:
            _PhaseWriter(b, phase, kernels, addresses).write()
        b.give(0)

    accessors = [
        _accessor(f"{side}_{number}", tensor, addresses, readonly=side == "output")
        for side, tensors in (("input", graph.inputs), ("output", graph.outputs))
        for number, tensor in enumerate(tensors)
    ]
    return Program(addresses.pools, b.result, (_reset(), *accessors), graph.inputs, graph.outputs)


def _accessor(name: str, tensor: Tensor, addresses: Addresses, *, readonly: bool) -> Function:
    b = Builder()
    with b.function(name, linkage="public"):
        b.give(addresses.of_tensor(tensor, Pointer(DType.of(tensor.dtype), readonly)))
    return b.result


def _reset() -> Function:
    b = Builder()
    with b.function("reset", linkage="public"):
        b.comment("This model keeps nothing from one run to the next.")
    return b.result


@dataclass(frozen=True)
class _PhaseWriter:
    b: Builder
    phase: Phase
    kernels: Mapping[Layer, LoweredKernel]
    addresses: Addresses

    def write(self) -> None:
        b, phase, layers = self.b, self.phase, list(self.phase.layouts)
        if len(layers) == 1:
            b.comment(_caption(layers[0]))
            with b.serial("step", phase.steps) as step:
                self._call(layers[0], self._record(step * phase.layouts[layers[0]].length))
            return

        b.comment(f"These {len(layers)} layers take turns, a few rows at a time.")
        with b.scope():
            position = b.variable("position", 0)
            with b.serial("step", phase.steps):
                record = self._record(position.value)
                assert record is not None
                with b.switch(record[0].cast(INT32)):
                    for number, layer in enumerate(layers):
                        with b.case(number):
                            b.comment(_caption(layer))
                            self._call(layer, record)
                            b.assign(position, position.value + phase.layouts[layer].length)

    def _record(self, position: Expr) -> Buffer | None:
        table = self.phase.table
        if table is None:
            return None
        entry = DType.of(table.data.dtype)
        pointer = self.addresses.of_constant(table, Pointer(entry, True), position * entry.bytes)
        return self.b.view("record", pointer, [max(x.length for x in self.phase.layouts.values())])

    def _call(self, layer: Layer, record: Buffer | None) -> None:
        kernel = self.kernels[layer]
        pairs = zip(kernel.function.parameters, kernel.arguments, strict=True)
        arguments = [self._argument(layer, argument, var.type, record) for var, argument in pairs]
        self.b.call(kernel.function, *arguments)

    def _argument(
        self, layer: Layer, argument: Argument, type: Type, record: Buffer | None
    ) -> Expr:
        if isinstance(argument, Constant):
            return self.addresses.of_constant(argument, type)

        field = self.phase.layouts[layer].fields[argument]
        if isinstance(argument, Scratch) or argument.role is Role.OUTPUT:
            return self.addresses.of_workspace(_number(field, record), type)
        if not isinstance(type, Pointer):
            return _number(field, record)
        if not isinstance(type.element, Pointer):
            return self._row(layer, argument.operand, field, _number(field, record), type)

        access = layer.node.row_access(argument.operand)
        assert access is not None
        rows = self.b.local("rows", type.element, [access.window.size])
        with self.b.serial("tap", access.window.size) as tap:
            offset = self.b.bind("offset", _number(field, record, tap))
            self.b.store(rows, tap, self._row(layer, argument.operand, field, offset, type.element))
        return rows.data

    def _row(self, layer: Layer, operand: int, field: Field, offset: Expr, type: Type) -> Expr:
        row = self.addresses.of_rows(layer.node.inputs[operand], offset, type)
        if not field.has_padding:
            return row
        padding = self.addresses.of_padding(layer.node, operand, type)
        return select(offset.equals(self.phase.padding_mark), padding, row)


def _number(field: Field, record: Buffer | None, tap: Operand = 0) -> Expr:
    if field.fixed is not None:
        return as_expr(tap * (field.tap_pitch or 0) + field.fixed)
    assert record is not None
    if field.tap_pitch is None:
        return record[tap + field.position].cast(INT32)
    return record[field.position].cast(INT32) + tap * field.tap_pitch


def _caption(layer: Layer) -> str:
    return f"Operator {layer.node.origin.index}, {layer.node.origin.name}"
