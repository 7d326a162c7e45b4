"""Reading and replacing a block of fixed size whose start is known only at run time.

A start that would put the block out of range is moved to the nearest one that does not.
"""

from dataclasses import dataclass
from functools import reduce
from operator import and_

from snugnet.graph.graph import Node
from snugnet.graph.operator import Element, Operator, RowAccess, Site
from snugnet.graph.tensor import Shape
from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import as_expr, maximum, minimum, select
from snugnet.ir.types import INT32
from snugnet.ops.reading import reader


@dataclass(frozen=True)
class SliceAt(Operator):
    """The inputs are the data and the start on each axis."""

    name = "slice_at"

    def define(self, node: Node, site: Site) -> Element:
        starts = _starts(site.builder, site.whole(1), node.inputs[0].shape, node.output.shape)
        return lambda channel: site.whole(0)[
            [at + start for at, start in zip((*site.index, channel), starts, strict=True)]
        ]


@dataclass(frozen=True)
class ReplaceSlice(Operator):
    """The inputs are the data, the new block, and its start on each axis."""

    name = "replace_slice"

    def row_access(self, node: Node, operand: int) -> RowAccess | None:
        return None if operand else RowAccess()

    def define(self, node: Node, site: Site) -> Element:
        b, old, block = site.builder, reader(node, site, 0), node.inputs[1].shape
        starts = _starts(b, site.whole(2), node.output.shape, block)

        def element(channel: Expr) -> Expr:
            index = (*site.index, channel)
            place = [b.bind("at", at - start) for at, start in zip(index, starts, strict=True)]
            checks = ((at >= 0) & (at < n) for at, n in zip(place, block, strict=True))
            return select(reduce(and_, checks), site.whole(1)[place], old(index))

        return element


def _starts(b: Builder, given: Buffer, whole: Shape, block: Shape) -> list[Expr]:
    def start(axis: int, latest: int) -> Expr:
        if latest == 0:
            return as_expr(0)
        return b.bind("start", minimum(maximum(given[axis], 0), latest).cast(INT32))

    return [start(axis, whole[axis] - extent) for axis, extent in enumerate(block)]
