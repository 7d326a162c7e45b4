"""The pools of a program, and pointers to what lies in them."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from hashlib import sha256
from itertools import pairwise

import numpy as np

from snugnet.codegen.c.byte_arrays import quick_to_build
from snugnet.codegen.constants import TAG_BYTES, plan_constants
from snugnet.codegen.names import MODEL, Name, NamedNumber
from snugnet.codegen.program import PoolArray
from snugnet.graph.graph import Node, State
from snugnet.graph.tensor import Tensor
from snugnet.ir import Buffer, Expr
from snugnet.ir.expr import Cast, Operand, binary, select
from snugnet.ir.types import UINT8, Pointer, Type
from snugnet.kernels.kernel import Port
from snugnet.schedule.banks import Bank
from snugnet.schedule.cost import elements_loaded
from snugnet.schedule.layer_functions import Constant
from snugnet.schedule.memories import Memories
from snugnet.schedule.placed import PlacedSchedule
from snugnet.schedule.step_table import Phase
from snugnet.schedule.workspace import NOWHERE


class Addresses:
    def __init__(self, schedule: PlacedSchedule, memories: Memories, code_bytes: int = 0) -> None:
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
            state: Constant(np.frombuffer(state.pattern, np.uint8), alignment=1)
            for state in schedule.graph.state
            if len(state.pattern) > 1
        }
        self._padding_rows = _padding_rows(phases, max(workspace.preferred_alignment, 4))

        others = [
            *self._tensors.values(),
            *self._initial.values(),
            *self._padding_rows.values(),
            *(phase.table for phase in phases if phase.table is not None),
        ]
        reads = {**_kernel_constants(schedules), **{other: other.data.nbytes for other in others}}
        self._constants, constant_banks = plan_constants(reads, memories, code_bytes)

        # The caller may want a word's alignment of any input or output.
        edges = (*schedule.graph.inputs, *schedule.graph.outputs)
        least = max([4, *(tensor.dtype.itemsize for tensor in edges)])
        # The plan knew the pools only by the room that they had for it.
        described = {pool.name: pool for pool in memories.workspace}
        banks = [replace(x, pool=described.get(x.pool.name, x.pool)) for x in workspace.banks]
        ram = [_array(bank, memories, max(bank.alignment, least)) for bank in banks]
        flash = [_array(bank, memories, bank.alignment) for bank in constant_banks]

        self.pools = (*ram, *flash)
        self._ram, self._flash = _starts(banks, ram), _starts(constant_banks, flash)

    def within(
        self, inner: PlacedSchedule, workspace: Buffer | None, inputs: Sequence[Buffer]
    ) -> "Addresses":
        """The addresses inside a subgraph, given its workspace, if it has one, and its inputs."""
        addresses = copy(self)
        addresses._workspace = inner.workspace
        addresses._ram = self._ram if workspace is None else {0: workspace}
        addresses._borrowed = dict(zip(inner.graph.inputs, inputs, strict=True))
        return addresses

    def place_of(self, offset: int) -> tuple[Buffer, int]:
        """The pool that an offset of the workspace lies in, and the offset within that."""
        start = _pool_start(self._ram, offset)
        return self._ram[start], offset - start

    def of_constant(self, constant: Constant, name: Name, type: Type, further: Operand = 0) -> Expr:
        offset = name.offset(self._constants[constant], constant.data.nbytes)
        return _typed(_address(self._flash, further + offset, [offset.value]), type)

    def of_workspace(self, offset: Expr, type: Type, among: Iterable[int] = ()) -> Expr:
        """An offset that varies takes one of the values `among`, or a later one in that pool."""
        among = [offset.value] if isinstance(offset, NamedNumber) else among
        return _typed(_address(self._ram, offset, among), type)

    def of_rows(
        self, tensor: Tensor, name: Name, offset: Expr, type: Type, among: Iterable[int] = ()
    ) -> Expr:
        """`offset` is what `Workspace.row_offset` gave."""
        region = self._workspace.regions.span(tensor).region
        within = offset.value if isinstance(offset, NamedNumber) else offset
        if region in self._borrowed:
            return _typed(self._borrowed[region].address(within), type)
        if region in self._tensors:
            return self.of_constant(self._tensors[region], name.then("data"), type, within)
        return self.of_workspace(offset, type, among)

    def of_tensor(self, tensor: Tensor, name: Name, type: Type) -> Expr:
        if not tensor.count:
            return self.of_workspace(name.offset(self._workspace.offsets[NOWHERE], 0), type)
        offset = name.offset(self._workspace.row_offset(tensor, 0), tensor.bytes)
        return self.of_rows(tensor, name, offset, type)

    def of_initial(self, state: State, name: Name, type: Type) -> Expr:
        return self.of_constant(self._initial[state], name.then("initial"), type)

    def of_padding(self, node: Node, operand: int, name: Name, type: Type) -> Expr:
        row = self._padding_rows[_fill_of(node, operand)]
        return self.of_constant(row, name.then("padding"), type)


def _array(bank: Bank, memories: Memories, alignment: int) -> PoolArray:
    image = bank.image
    pointer = Pointer(UINT8, readonly=image is not None)
    tag = range(0)
    if image and bank.pool.owner == "caller":
        tag = range(len(image), len(image) + TAG_BYTES)
        image += sha256(image).digest()[:TAG_BYTES]
    if image is not None and len(image) != bank.pool.size_bytes:
        image = quick_to_build(image)
    buffer = Buffer.declare(bank.pool.name, pointer, [len(image or b"") or bank.used_bytes])
    needs_fragment = (
        memories.board is not None and bank.pool.name in memories.board.needing_fragment
    )
    return PoolArray(buffer, alignment, image, bank.pool, bank.moved_bytes, tag, needs_fragment)


def _starts(banks: Sequence[Bank], arrays: Sequence[PoolArray]) -> dict[int, Buffer]:
    """The pools that hold something, by their first offset."""
    pairs = zip(banks, arrays, strict=True)
    return {bank.start: array.buffer for bank, array in pairs if bank.used_bytes}


def _pool_start(pools: Mapping[int, Buffer], offset: int) -> int:
    return max(start for start in pools if start <= offset)


def _address(pools: Mapping[int, Buffer], offset: Expr, among: Iterable[int]) -> Expr:
    """Choose among only the pools that the offset can lie in. GCC would warn of any other."""

    def first_of(start: int) -> Operand:
        return start and MODEL.then(f"pool_{pools[start].name}_start").number(start)

    *earlier, last = sorted({_pool_start(pools, known) for known in among})
    address = pools[last].address(offset - first_of(last))
    for start, stop in reversed(list(pairwise([*earlier, last]))):
        inside = pools[start].address(offset - first_of(start))
        address = select(binary("<", offset, first_of(stop)), inside, address)
    return address


def _kernel_constants(schedules: Sequence[PlacedSchedule]) -> dict[Constant, int]:
    """The bytes that a run reads of each constant. A kernel's largest counts as its weights."""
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


def _padding_rows(phases: Sequence[Phase], alignment: int) -> dict[tuple[str, float], Constant]:
    """For each value that pads, one row as long as the longest that needs it."""
    lengths: dict[tuple[str, float], int] = {}
    for phase in phases:
        for layer, fields in phase.fields.items():
            for port, field in fields.items():
                if isinstance(port, Port) and field.has_padding:
                    fill = _fill_of(layer.node, port.operand)
                    tensor = layer.node.inputs[port.operand]
                    lengths[fill] = max(lengths.get(fill, 0), tensor.row_elements)
    return {
        (dtype, value): Constant(
            np.full(length, value, dtype), max(np.dtype(dtype).itemsize, alignment)
        )
        for (dtype, value), length in lengths.items()
    }
