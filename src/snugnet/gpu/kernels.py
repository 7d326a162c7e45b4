"""Write each group's kernel, and learn from its IR what it needs."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from snugnet.gpu.depthwise import suits_depthwise, write_depthwise
from snugnet.gpu.fusion import Group
from snugnet.gpu.grid import Grid
from snugnet.gpu.plain import write_plain
from snugnet.gpu.products import as_product
from snugnet.gpu.thin import write_thin
from snugnet.gpu.tiled import FEWEST_ROWS, write_tiled
from snugnet.gpu.traits import Traits
from snugnet.gpu.values import Values
from snugnet.graph.graph import Node
from snugnet.graph.regions import Regions, Span
from snugnet.ir import Builder
from snugnet.ir.expr import Var
from snugnet.ir.function import Function
from snugnet.ir.node import Node as IrNode
from snugnet.ir.stmt import AllocateConst, For, Scope
from snugnet.ir.types import size_of
from snugnet.ir.visit import rewrite
from snugnet.lowering.kernels import Constant
from snugnet.schedule.storage import Scratch

Memory = Span | Constant | Scratch


@dataclass(frozen=True)
class FusedKernel:
    """Each parameter of the function is a pointer."""

    group: Group
    function: Function
    grid: Grid
    arguments: tuple[Memory, ...]


def write_kernel(group: Group, regions: Regions, traits: Mapping[Node, Traits]) -> FusedKernel:
    b, values, anchor = Builder(), Values(group, regions), group.first
    names = " + ".join(node.operator.name for node in group.members)
    with b.function(anchor.operator.name, summary=names):
        if make_product := as_product(b, anchor, values):
            product = make_product()
            grid = (write_thin if product.rows < FEWEST_ROWS else write_tiled)(b, product, values)
        elif suits_depthwise(anchor, values):
            grid = write_depthwise(b, anchor, values)
        else:
            grid = write_plain(b, values, traits[anchor])
    function = values.closed(_with_own_scratch(b.result) if grid.kind == "lines" else b.result)

    meanings: dict[Var, Memory] = dict(values.spans)
    shared = []
    for allocation in values.allocations:
        buffer = allocation.buffer
        if isinstance(allocation, AllocateConst):
            meanings[buffer.data] = Constant(allocation.data, allocation.alignment)
        elif buffer.scope == "shared":
            shared.append(allocation)
        else:
            meanings[buffer.data] = Scratch(
                buffer.count * size_of(buffer.element), allocation.alignment
            )

    pointers = tuple(var for var in function.parameters if var in meanings)
    function = replace(function, parameters=pointers, body=(*shared, *function.body))
    return FusedKernel(group, function, grid, tuple(meanings[var] for var in pointers))


def _with_own_scratch(function: Function) -> Function:
    """Each thread needs its own, and hoisting makes a copy for each turn of a parallel loop."""

    def as_parallel(node: IrNode) -> IrNode:
        return replace(node, kind="parallel") if isinstance(node, For) and node.thread else node

    return replace(function, body=rewrite(Scope(function.body), as_parallel).body)
