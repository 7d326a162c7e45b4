"""Operators whose every result depends on its whole line along the last axis."""

from snugnet.graph.graph import Node
from snugnet.graph.operator import Element, Operator, RowAccess, Site
from snugnet.graph.tensor import Tensor
from snugnet.ir import Builder, Expr
from snugnet.ir.expr import as_expr, maximum
from snugnet.ir.types import INT32


class AlongLines(Operator):
    def row_access(self, node: Node, operand: int) -> RowAccess:
        return RowAccess()

    def along_height(self, node: Node) -> Operator:
        return self

    def reader(self, node: Node, site: Site) -> Element:
        """What gives the input's element at a channel of this line."""
        row, line = site.row(0), site.index[len(node.output.row_grid) :]
        return lambda channel: row[(*line, channel)]


def largest_of(b: Builder, source: Tensor, read: Element) -> Expr:
    """The largest element of a line, as a float or an int32."""
    largest = b.variable("largest", read(as_expr(0)), None if source.is_float else INT32)
    if source.row_shape[-1] > 1:
        with b.serial("i", source.row_shape[-1], start=1) as i:
            b.assign(largest, maximum(largest.value, read(i).cast(largest.value.dtype)))
    return largest.value
