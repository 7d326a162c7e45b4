"""The pools of a program, and pointers to what lies in them."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from itertools import pairwise

import numpy as np

from snugnet.graph.graph import Node, State
from snugnet.graph.tensor import Tensor
from snugnet.ir import Buffer, Expr
from snugnet.ir.expr import Cast, Operand, as_expr, known_value, select
from snugnet.ir.types import UINT8, Pointer, Type
from snugnet.lowering.constants import plan_constants
from snugnet.lowering.kernels import Constant
from snugnet.lowering.memories import Memories
from snugnet.lowering.placed import PlacedSchedule
from snugnet.lowering.step_table import Phase
from snugnet.schedule.banks import Bank
from snugnet.schedule.storage import NOWHERE
from snugnet.schedule.traffic import elements_loaded
from snugnet.targets.c.byte_arrays import quick_to_build
from snugnet.targets.kernel import Port
from snugnet.targets.program import PoolArray


class Addresses:
    def __init__(self, schedule: PlacedSchedule, memories: Memories) -> None:
        self._workspace = workspace = schedule.workspace
        self._borrowed: Mapping[Tensor, Buffer] = {}

        schedules = list(schedule.with_subgraphs())
        phases = [phase for each in schedules for phase in each.phases]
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

        others = [
            *self._tensors.values(),
            *self._initial.values(),
            *self._padding_rows.values(),
            *(phase.table for phase in phases if phase.table is not None),
        ]
        reads = {**_kernel_constants(schedules), **{other: other.data.nbytes for other in others}}
        self._constants = constants = plan_constants(reads, memories.constants)

        # The caller may want a word's alignment of any input or output.
        edges = (*schedule.graph.inputs, *schedule.graph.outputs)
        least = max([4, *(tensor.dtype.itemsize for tensor in edges)])
        banks = workspace.placed.banks
        if not memories.is_from_board:
            banks = (replace(banks[0], pool=memories.workspace[0]),)
        ram = [_array(bank, max(bank.alignment, least)) for bank in banks]
        flash = [
            _array(b, b.alignment, image)
            for b, image in zip(constants.banks, constants.images, strict=True)
        ]

        self.pools = (*ram, *flash)
        self._ram, self._flash = _starts(banks, ram), _starts(constants.banks, flash)

    def within(
        self, inner: PlacedSchedule, workspace: Buffer | None, inputs: Sequence[Buffer]
    ) -> "Addresses":
        """For a subgraph, given the bytes of its workspace, if it has one, and of its inputs."""
        addresses = copy(self)
        addresses._workspace = inner.workspace
        addresses._ram = self._ram if workspace is None else {0: workspace}
        addresses._borrowed = dict(zip(inner.graph.inputs, inputs, strict=True))
        return addresses

    def of_constant(self, constant: Constant, type: Type, offset: Operand = 0) -> Expr:
        return _typed(_address(self._flash, self._constants.offsets[constant], offset), type)

    def of_workspace(self, offset: Operand, type: Type, among: Iterable[int] = ()) -> Expr:
        """An offset that varies lies in a pool of those `among`, and is written once for each.

        A branch for any other pool would be out of its bounds, and GCC would warn of it.
        """
        if (known := known_value(as_expr(offset))) is not None:
            return _typed(_address(self._ram, int(known)), type)

        *earlier, last = sorted({_pool_start(self._ram, known) for known in among})
        address = self._ram[last].address(offset - last)
        for start, stop in reversed(list(pairwise([*earlier, last]))):
            address = select(
                as_expr(offset) < stop, self._ram[start].address(offset - start), address
            )
        return _typed(address, type)

    def of_rows(
        self, tensor: Tensor, offset: Operand, type: Type, among: Iterable[int] = ()
    ) -> Expr:
        """`offset` is what `Workspace.row_offset` gave."""
        region = self._workspace.regions.span(tensor).region
        if region in self._borrowed:
            return _typed(self._borrowed[region].address(offset), type)
        if region in self._tensors:
            return self.of_constant(self._tensors[region], type, offset)
        return self.of_workspace(offset, type, among)

    def of_tensor(self, tensor: Tensor, type: Type) -> Expr:
        if not tensor.count:
            return self.of_workspace(self._workspace.offsets[NOWHERE], type)
        return self.of_rows(tensor, self._workspace.row_offset(tensor, 0), type)

    def of_initial(self, state: State, type: Type) -> Expr:
        return self.of_constant(self._initial[state], type)

    def of_padding(self, node: Node, operand: int, type: Type) -> Expr:
        return self.of_constant(self._padding_rows[_fill_of(node, operand)], type)


def _array(bank: Bank, alignment: int, image: bytes | None = None) -> PoolArray:
    pointer = Pointer(UINT8, readonly=image is not None)
    if image is not None and bank.used_bytes != bank.pool.size_bytes:
        image = quick_to_build(image)
    buffer = Buffer.declare(bank.pool.name, pointer, [len(image or b"") or bank.used_bytes])
    return PoolArray(buffer, alignment, image, bank.pool, bank.moved_bytes)


def _starts(banks: Sequence[Bank], arrays: Sequence[PoolArray]) -> dict[int, Buffer]:
    """The pools that hold something, by their first offset."""
    pairs = zip(banks, arrays, strict=True)
    return {bank.start: array.buffer for bank, array in pairs if bank.used_bytes}


def _pool_start(pools: Mapping[int, Buffer], offset: int) -> int:
    return max(start for start in pools if start <= offset)


def _address(pools: Mapping[int, Buffer], known: int, further: Operand = 0) -> Expr:
    start = _pool_start(pools, known)
    return pools[start].address(further + (known - start))


def _kernel_constants(schedules: Sequence[PlacedSchedule]) -> dict[Constant, int]:
    """With the bytes that a run reads of each. A kernel's largest is taken for its weights."""
    reads = {}
    for layer, kernel in (pair for each in schedules for pair in each.kernels.items()):
        reads.update({constant: constant.data.nbytes for constant in kernel.constants})
        if weights := max(kernel.constants, key=lambda c: c.data.nbytes, default=None):
            node = layer.node
            loaded = elements_loaded(node, node.domain.rows) * node.inputs[0].dtype.itemsize
            reads[weights] = max(reads[weights], loaded)
    return reads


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
