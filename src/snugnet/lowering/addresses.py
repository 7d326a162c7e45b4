"""The two pools of a program, and pointers to what lies in them."""

from collections.abc import Sequence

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
    def __init__(self, schedule: PlacedSchedule, phases: Sequence[Phase]) -> None:
        self._workspace = workspace = schedule.workspace
        kernels = schedule.kernels
        read = [*schedule.graph.results, *(t for layer in kernels for t in layer.node.inputs)]
        self._tensors = {
            region: Constant(region.data, region.dtype.itemsize)
            for region in (workspace.regions.span(tensor).region for tensor in read)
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
                *(constant for kernel in kernels.values() for constant in kernel.constants),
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

    def of_constant(self, constant: Constant, type: Type, offset: Operand = 0) -> Expr:
        return _typed(self._flash.address(offset + self._constants.offsets[constant]), type)

    def of_workspace(self, offset: Operand, type: Type) -> Expr:
        return _typed(self._ram.address(offset), type)

    def of_rows(self, tensor: Tensor, offset: Operand, type: Type) -> Expr:
        """`offset` is what `Workspace.row_offset` gave."""
        constant = self._tensors.get(self._workspace.regions.span(tensor).region)
        if constant is None:
            return self.of_workspace(offset, type)
        return self.of_constant(constant, type, offset)

    def of_tensor(self, tensor: Tensor, type: Type) -> Expr:
        if not tensor.count:
            return self.of_workspace(0, type)
        return self.of_rows(tensor, self._workspace.row_offset(tensor, 0), type)

    def of_initial(self, state: State, type: Type) -> Expr:
        return self.of_constant(self._initial[state], type)

    def of_padding(self, node: Node, operand: int, type: Type) -> Expr:
        return self.of_constant(self._padding_rows[_fill_of(node, operand)], type)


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
