"""Write each group's kernel, and learn from its IR what it needs."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from snugnet.gpu.depthwise import suits_depthwise, write_depthwise
from snugnet.gpu.dialects import Dialect
from snugnet.gpu.fusion import Group
from snugnet.gpu.grid import BLOCK_THREADS, Grid
from snugnet.gpu.one_block import in_one_block
from snugnet.gpu.one_thread import with_own_scratch
from snugnet.gpu.plain import write_only_line, write_plain
from snugnet.gpu.products import as_product
from snugnet.gpu.split import write_split
from snugnet.gpu.teams import with_teams
from snugnet.gpu.tiled import FEWEST_ROWS, write_tiled
from snugnet.gpu.traits import Traits
from snugnet.gpu.values import KernelValues
from snugnet.graph.graph import Node
from snugnet.graph.regions import Regions, Span
from snugnet.ir import Builder
from snugnet.ir.expr import Var
from snugnet.ir.function import Function
from snugnet.ir.stmt import AllocateConst
from snugnet.ir.types import size_of
from snugnet.numerics.float_curves import with_library_curves
from snugnet.schedule.layer_functions import Constant, Scratch

Pointee = Span | Constant | Scratch


@dataclass(frozen=True)
class FusedKernel:
    """Each parameter of the function is a pointer."""

    group: Group
    function: Function
    grid: Grid
    arguments: tuple[Pointee, ...]


def write_kernel(
    group: Group, regions: Regions, traits: Mapping[Node, Traits], dialect: Dialect
) -> FusedKernel:
    b, values, anchor = Builder(), KernelValues(group, regions), group.first
    names = " + ".join(node.operator.name for node in group.members)
    with b.function(anchor.operator.name, summary=names):
        if product := as_product(b, anchor, values, is_staged=dialect.stages_products):
            is_staged = dialect.stages_products and product.sizes.rows >= FEWEST_ROWS
            grid = (write_tiled if is_staged else write_split)(b, product, values)
        elif suits_depthwise(anchor):
            grid = write_depthwise(b, anchor, values)
        elif traits[anchor].suits_one_block:
            grid = write_only_line(b, values, traits[anchor])
        else:
            grid = write_plain(b, values, traits[anchor], dialect.warp)

    function = with_library_curves(with_teams(b.result))
    if grid.kind == "block":
        function, threads = in_one_block(function, dialect.warp)
        grid = grid._replace(threads=threads)
    elif grid.kind == "lines":
        function = with_own_scratch(function)
    function = values.closed(replace(function, attributes={BLOCK_THREADS: grid.threads}))

    meanings: dict[Var, Pointee] = dict(values.spans)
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
