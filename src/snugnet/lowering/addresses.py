"""The two pools of a program, and pointers to what lies in them."""

from collections.abc import Mapping, Sequence
from copy import copy

import numpy as np

from snugnet.graph.graph import Node, State
from snugnet.graph.tensor import Tensor
from snugnet.ir import Buffer, Expr
from snugnet.ir.expr import Cast, Operand
from snugnet.ir.types import UINT8, Pointer, Type
from snugnet.lowering.constants import CONSTANTS, plan_constants
from snugnet.lowering.kernels import Constant
from snugnet.lowering.placed import PlacedSchedule
from snugnet.lowering.step_table import Phase
from snugnet.schedule.storage import WORKSPACE
from snugnet.targets.kernel import Port
from snugnet.targets.program import PoolArray


class Addresses:
    def __init__(self, schedule: PlacedSchedule) -> None:
        self._workspace = workspace = schedule.workspace
        self._borrowed: Mapping[Tensor, Buffer] = {}

        schedules = list(schedule.with_subgraphs())
        phases = [phase for each in schedules for phase in each.phases]
        kernels = [kernel for each in schedules for kernel in each.kernels.values()]
        self._tensors = {
            region: Constant(region.data, region.dtype.itemsize)
            for each in schedules
            for region in _regions_read(each)
            if region.data is not None
        }
        self._initial = {
            state: Constant(state.initial, alignment=1)
            for state in schedule.graph.state
            if not state.is_filled_with_one_byte
        }
        self._padding_rows = _padding_rows(phases)

        self._constants = plan_constants(
            [
                *(constant for kernel in kernels for constant in kernel.constants),
                *self._tensors.values(),
                *self._initial.values(),
                *self._padding_rows.values(),
                *(phase.table for phase in phases if phase.table is not None),
            ]
        )

        image = self._constants.image
        self._ram = Buffer.declare(WORKSPACE.name, Pointer(UINT8), [schedule.ram_bytes])
        self._flash = Buffer.declare(CONSTANTS.name, Pointer(UINT8, readonly=True), [len(image)])
        edges = (*schedule.graph.inputs, *schedule.graph.outputs)
        self.pools = (
            PoolArray(self._ram, max(workspace.alignment, 4, *(t.dtype.itemsize for t in edges))),
            PoolArray(self._flash, self._constants.alignment, image),
        )

    def within(
        self, inner: PlacedSchedule, workspace: Buffer | None, inputs: Sequence[Buffer]
    ) -> "Addresses":
        """For a subgraph, given the bytes of its workspace, if it has one, and of its inputs."""
        addresses = copy(self)
        addresses._workspace = inner.workspace
        addresses._ram = self._ram if workspace is None else workspace
        addresses._borrowed = dict(zip(inner.graph.inputs, inputs, strict=True))
        return addresses

    def of_constant(self, constant: Constant, type: Type, offset: Operand = 0) -> Expr:
        return _typed(self._flash.address(offset + self._constants.offsets[constant]), type)

    def of_workspace(self, offset: Operand, type: Type) -> Expr:
        return _typed(self._ram.address(offset), type)

    def of_rows(self, tensor: Tensor, offset: Operand, type: Type) -> Expr:
        """`offset` is what `Workspace.row_offset` gave."""
        region = self._workspace.regions.span(tensor).region
        if region in self._borrowed:
            return _typed(self._borrowed[region].address(offset), type)
        if region in self._tensors:
            return self.of_constant(self._tensors[region], type, offset)
        return self.of_workspace(offset, type)

    def of_tensor(self, tensor: Tensor, type: Type) -> Expr:
        if not tensor.count:
            return self.of_workspace(0, type)
        return self.of_rows(tensor, self._workspace.row_offset(tensor, 0), type)

    def of_initial(self, state: State, type: Type) -> Expr:
        return self.of_constant(self._initial[state], type)

    def of_padding(self, node: Node, operand: int, type: Type) -> Expr:
        return self.of_constant(self._padding_rows[_fill_of(node, operand)], type)


def _regions_read(schedule: PlacedSchedule) -> list[Tensor]:
    read = [*schedule.graph.results, *(t for layer in schedule.kernels for t in layer.node.inputs)]
    return [schedule.workspace.regions.span(tensor).region for tensor in read]


def _typed(address: Expr, type: Type) -> Expr:
    return address if address.type == type else Cast(type, address)


def _fill_of(node: Node, operand: int) -> tuple[str, float]:
    access = node.row_access(operand)
    assert access is not None
    return node.inputs[operand].dtype.name, access.fill


def _padding_rows(phases: Sequence[Phase]) -> dict[tuple[str, float], Constant]:
    """For each value that pads, one row as long as the longest that needs it."""
    lengths: dict[tuple[str, float], int] = {}
    for phase in phases:
        for layer, layout in phase.layouts.items():
            for port, field in layout.fields.items():
                if isinstance(port, Port) and field.has_padding:
                    fill, tensor = (
                        _fill_of(layer.node, port.operand),
                        layer.node.inputs[port.operand],
                    )
                    lengths[fill] = max(lengths.get(fill, 0), tensor.row_elements)
    return {
        (dtype, value): Constant(np.full(length, value, dtype), max(np.dtype(dtype).itemsize, 4))
        for (dtype, value), length in lengths.items()
    }
