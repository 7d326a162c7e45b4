"""Write each layer's kernel, and learn from its IR what it needs."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from numpy.typing import NDArray

from snugnet.graph.graph import Node
from snugnet.graph.tensor import Tensor, describe_type
from snugnet.ir import Builder
from snugnet.ir.expr import Var
from snugnet.ir.function import Function
from snugnet.ir.passes.hoist import hoist_allocations
from snugnet.ir.passes.prune import prune_unused
from snugnet.ir.stmt import AllocateConst
from snugnet.ir.types import DType
from snugnet.kernels.kernel import ALONE, Port, RowFrame, RowKernel, Sharing
from snugnet.schedule.steps import Layer, Step
from snugnet.support.text import counted


@dataclass(frozen=True, eq=False)
class Scratch:
    """Bytes that a kernel needs during each of its calls. They may move from turn to turn."""

    bytes: int
    alignment: int


@dataclass(frozen=True, eq=False)
class Constant:
    data: NDArray[Any]
    alignment: int


Argument = Port | Scratch | Constant


@dataclass(frozen=True)
class LoweredKernel:
    function: Function
    arguments: tuple[Argument, ...]
    """What each parameter stands for."""
    sharing: Sharing = ALONE
    """Each thread calls the function. The copies of a scratch are equal parts of it."""
    is_in_place: bool = False
    """The function counts on finding its first input in its output."""
    alignments: frozenset[tuple[Tensor, int]] = frozenset()
    """Those of the rows, on which it counts too."""

    @cached_property
    def scratch(self) -> list[Scratch]:
        return [argument for argument in self.arguments if isinstance(argument, Scratch)]

    @property
    def scratch_bytes(self) -> int:
        return sum(scratch.bytes for scratch in self.scratch)

    @property
    def constants(self) -> list[Constant]:
        return [argument for argument in self.arguments if isinstance(argument, Constant)]


@dataclass(frozen=True, eq=False, kw_only=True)
class DriverKernel(RowKernel):
    """Stands for work that the driver does itself, so it has arguments and no function."""

    arguments: tuple[Argument, ...]


class KernelWriter:
    """Caches the kernels that it writes, since candidate schedules share most of them."""

    def __init__(self) -> None:
        self._lower = cache(_lower)

    def lower(
        self, steps: Sequence[Step], alignments: Mapping[Tensor, int], in_place: set[Node]
    ) -> dict[Layer, LoweredKernel]:
        counts: dict[Layer, set[int]] = defaultdict(set)
        for step in steps:
            counts[step.layer].add(step.count)

        def lower(layer: Layer) -> LoweredKernel:
            tensors = (*layer.node.inputs, layer.node.output)
            known = frozenset((t, alignments[t]) for t in tensors if t in alignments)
            return self._lower(layer, frozenset(counts[layer]), known, layer.node in in_place)

        return {layer: lower(layer) for layer in counts}


def lowered_like(planned: LoweredKernel, layer: Layer, counts: frozenset[int]) -> LoweredKernel:
    """A layer's kernel, written for the places that were `planned` for another."""
    return _lower(layer, counts, planned.alignments, planned.is_in_place)


def distinct_constants(layer: Layer) -> frozenset[bytes]:
    """Of the kernel as it is written for one row. Equal constants are stored once."""
    constants = _lower(layer, frozenset([1]), frozenset(), False).constants
    return frozenset(constant.data.tobytes() for constant in constants)


def _summary(layer: Layer, counts: frozenset[int]) -> str:
    node, most = layer.node, counted(max(counts), "row")
    reads = " and ".join(describe_type(tensor.dtype, tensor.row_shape) for tensor in node.inputs)
    writes = describe_type(node.output.dtype, node.output.row_shape)
    rows = most if len(counts) == 1 else f"up to {most}"
    if node.operator.accumulates:
        return f"The {layer.kernel.name} kernel that folds {rows} of {reads} into {writes}."
    return f"The {layer.kernel.name} kernel that computes {rows} of {writes} from rows of {reads}."


def _lower(
    layer: Layer,
    counts: frozenset[int],
    alignments: frozenset[tuple[Tensor, int]],
    is_in_place: bool,
) -> LoweredKernel:
    node, b = layer.node, Builder()
    if isinstance(layer.kernel, DriverKernel):
        return LoweredKernel(Function(node.operator.name, (), ()), layer.kernel.arguments)

    with b.function(node.operator.kernel_name(node), summary=_summary(layer, counts)):
        frame = RowFrame(b, node, counts, dict(alignments), is_in_place)
        layer.kernel.write(frame)

    function, allocations = hoist_allocations(b.result)
    meanings: dict[Var, Argument] = dict(frame.ports)
    sharing = layer.kernel.sharing(max(counts))
    for allocation in allocations:
        buffer, alignment = allocation.buffer, allocation.alignment
        assert isinstance(buffer.element, DType)
        if isinstance(allocation, AllocateConst):
            meanings[buffer.data] = Constant(allocation.data, alignment)
        else:
            size = sharing.scratch_bytes(buffer.count * buffer.element.bytes, alignment)
            meanings[buffer.data] = Scratch(size, alignment)

    function = prune_unused(function)
    arguments = tuple(meanings[var] for var in function.parameters)
    return LoweredKernel(function, arguments, sharing, is_in_place, alignments)
