"""Write each layer's kernel, and learn from its IR what it needs."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from snugnet.graph.structure import Receive
from snugnet.graph.tensor import describe_type
from snugnet.ir import Builder
from snugnet.ir.expr import Var
from snugnet.ir.function import Function
from snugnet.ir.passes.hoist import hoist_allocations
from snugnet.ir.passes.prune import prune_unused
from snugnet.ir.stmt import AllocateConst
from snugnet.ir.types import DType
from snugnet.schedule.steps import Layer, Step
from snugnet.schedule.storage import Scratch
from snugnet.targets.kernel import Kernel, Port, Role, RowFrame, scratch_for_each

if TYPE_CHECKING:
    from snugnet.lowering.placed import PlacedSchedule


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
    threads: int = 1
    """Each of them calls the function, and has an equal part of every scratch to itself."""

    @property
    def scratch(self) -> list[Scratch]:
        return [argument for argument in self.arguments if isinstance(argument, Scratch)]

    @property
    def constants(self) -> list[Constant]:
        return [argument for argument in self.arguments if isinstance(argument, Constant)]


@dataclass(frozen=True, eq=False, kw_only=True)
class ControlKernel(Kernel):
    """Stands for a node's subgraphs, which the driver runs itself. Their workspace is scratch."""

    schedules: Sequence["PlacedSchedule"]
    workspace: Scratch


class KernelWriter:
    """Remembers what it has written, since candidate schedules share most of their kernels."""

    def __init__(self) -> None:
        self._lower = cache(_lower)

    def lower(self, steps: Sequence[Step]) -> dict[Layer, LoweredKernel]:
        counts: dict[Layer, set[int]] = defaultdict(set)
        for step in steps:
            counts[step.layer].add(step.count)
        return {layer: self._lower(layer, frozenset(used)) for layer, used in counts.items()}


def _lower(layer: Layer, counts: frozenset[int]) -> LoweredKernel:
    node, b = layer.node, Builder()
    if isinstance(node.operator, Receive):
        ports = tuple(map(Port, (Role.OUTPUT, Role.COUNT, Role.STEPS_AFTER)))
        return LoweredKernel(Function(node.operator.name, (), ()), ports)

    if isinstance(layer.kernel, ControlKernel):
        inputs = (Port(Role.WHOLE, operand) for operand in range(len(node.inputs)))
        scratch = [layer.kernel.workspace] if layer.kernel.workspace.bytes else []
        arguments: tuple[Argument, ...] = (Port(Role.OUTPUT), *inputs, *scratch)
        return LoweredKernel(Function(node.operator.name, (), ()), arguments)

    reads = " and ".join(describe_type(tensor.dtype, tensor.row_shape) for tensor in node.inputs)
    writes = describe_type(node.output.dtype, node.output.row_shape)
    with b.function(node.operator.name, summary=f"Rows of {writes} from rows of {reads}."):
        frame = RowFrame(b, node, counts)
        layer.kernel.write(frame)

    function, allocations = hoist_allocations(b.result)
    meanings: dict[Var, Argument] = dict(frame.ports)
    threads = layer.kernel.threads(max(counts))
    for allocation in allocations:
        buffer, alignment = allocation.buffer, allocation.alignment
        assert isinstance(buffer.element, DType)
        if isinstance(allocation, AllocateConst):
            meanings[buffer.data] = Constant(allocation.data, alignment)
        else:
            size = scratch_for_each(threads, buffer.count * buffer.element.bytes, alignment)
            meanings[buffer.data] = Scratch(size, alignment)

    function = prune_unused(function)
    return LoweredKernel(function, tuple(meanings[var] for var in function.parameters), threads)
